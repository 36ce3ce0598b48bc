//! What the shard of a source and the shard of a target know of each other.
//!
//! Each value has one kind of writer, and only steers when messages are fetched and stored, and where they are routed. A stale reading
//! costs a moment's delay or a needless write, never a message or its order.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use shardbridge_core::time::Moment;

use super::BindingIndex;

/// Which of a source's bindings take messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Takers {
    None,
    Only(BindingIndex),
    Several,
}

impl Takers {
    pub fn and(self, binding: BindingIndex) -> Self {
        match self {
            Self::None => Self::Only(binding),
            Self::Only(only) if only == binding => self,
            _ => Self::Several,
        }
    }

    pub fn has_other_than(self, binding: BindingIndex) -> bool {
        self != Self::None && self != Self::Only(binding)
    }

    fn code(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Several => 1,
            Self::Only(binding) => binding.0 + 2,
        }
    }

    fn of_code(code: u32) -> Self {
        match code {
            0 => Self::None,
            1 => Self::Several,
            _ => Self::Only(BindingIndex(code - 2)),
        }
    }
}

/// Of a link, for as long as the process runs.
#[derive(Default)]
pub(crate) struct LinkVitals {
    usable_on_shards: AtomicUsize,
    patience_ns: AtomicU64,
    takers: AtomicU32,
    is_worn: AtomicBool,
    is_left_alone: AtomicBool,
}

impl LinkVitals {
    /// Whether it is up, or closed only until there is something to send.
    pub fn is_usable(&self) -> bool {
        self.usable_on_shards.load(Relaxed) > 0
    }

    /// For a shard whose own answer has changed.
    pub fn turn_usable(&self, is_usable: bool) {
        count(&self.usable_on_shards, is_usable);
    }

    /// How long its messages may wait for a target, if its source cannot wait.
    pub fn patience(&self) -> Duration {
        Duration::from_nanos(self.patience_ns.load(Relaxed))
    }

    pub fn set_patience(&self, patience: Duration) {
        self.patience_ns.store(patience.as_nanos() as u64, Relaxed);
    }

    pub fn takers(&self) -> Takers {
        Takers::of_code(self.takers.load(Relaxed))
    }

    /// Whether it holds messages that have used up a delivery before.
    pub fn is_worn(&self) -> bool {
        self.is_worn.load(Relaxed)
    }

    /// Whether it fetches nothing, as none of its targets takes messages.
    pub fn is_left_alone(&self) -> bool {
        self.is_left_alone.load(Relaxed)
    }

    /// For the shard of a source that can wait. True if that is news.
    pub fn set_demand(&self, takers: Takers, is_worn: bool, is_left_alone: bool) -> bool {
        let is_news = (takers, is_worn, is_left_alone)
            != (self.takers(), self.is_worn(), self.is_left_alone());
        if is_news {
            self.takers.store(takers.code(), Relaxed);
            self.is_worn.store(is_worn, Relaxed);
            self.is_left_alone.store(is_left_alone, Relaxed);
        }
        is_news
    }
}

/// Of a binding, for as long as the process runs.
#[derive(Default)]
pub(crate) struct BindingVitals {
    stuck_on_shards: AtomicUsize,
    aside: AtomicUsize,
    aside_bytes: AtomicUsize,
}

impl BindingVitals {
    /// Whether deliveries have waited for a while with none accepted.
    pub fn is_stuck(&self) -> bool {
        self.stuck_on_shards.load(Relaxed) > 0
    }

    /// For a shard whose own answer has changed.
    pub fn turn_stuck(&self, is_stuck: bool) {
        count(&self.stuck_on_shards, is_stuck);
    }

    /// How many of its deliveries are set aside after a refusal, and so take no place in a window.
    #[inline]
    pub fn aside(&self) -> usize {
        self.aside.load(Relaxed)
    }

    #[inline]
    pub fn aside_bytes(&self) -> usize {
        self.aside_bytes.load(Relaxed)
    }

    pub fn set_aside(&self, size_bytes: usize) {
        self.aside.fetch_add(1, Relaxed);
        self.aside_bytes.fetch_add(size_bytes, Relaxed);
    }

    pub fn end_aside(&self, size_bytes: usize) {
        self.aside.fetch_sub(1, Relaxed);
        self.aside_bytes.fetch_sub(size_bytes, Relaxed);
    }
}

fn count(counter: &AtomicUsize, is_more: bool) {
    if is_more {
        counter.fetch_add(1, Relaxed);
    } else {
        counter.fetch_sub(1, Relaxed);
    }
}

/// How much of a core the messages that arrive on a shard need, wherever they are routed.
#[derive(Default)]
pub(crate) struct Demand {
    cores: AtomicU32,
    /// A shard that has fallen idle publishes nothing more.
    expiry_ns: AtomicU64,
}

impl Demand {
    pub fn cores(&self, now: Moment) -> f32 {
        match now.as_nanos() < self.expiry_ns.load(Relaxed) {
            true => f32::from_bits(self.cores.load(Relaxed)),
            false => 0.0,
        }
    }

    pub fn publish(&self, cores: f32, expiry: Moment) {
        self.cores.store(cores.to_bits(), Relaxed);
        self.expiry_ns.store(expiry.as_nanos(), Relaxed);
    }
}
