//! How much each binding has in the outboxes of all shards.
//!
//! Shards share the totals, but add to them once per turn. Only near a quota does each message
//! count at once, so that a quota is exceeded by less than a message per shard.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use shardbridge_core::routing::Policy;
use typed_index_collections::TiVec;

use crate::topology::{BindingIndex, Topology};

/// More than all other shards can add within one turn, at the usual settings.
const NEAR_MESSAGES: u64 = 1 << 18;
const NEAR_BYTES: u64 = 256 << 20;

struct Usage {
    messages: AtomicU64,
    bytes: AtomicU64,
    /// For each age below the youngest: the messages that have yet to reach their outlet.
    older: Box<[AtomicU64]>,
}

/// The totals, by binding.
pub(crate) struct Quotas {
    usage: TiVec<BindingIndex, Arc<Usage>>,
    /// The age of the drains that take new messages. A binding's drains go in order of age, from 0.
    youngest: u32,
    /// Whether some shard waits for room.
    is_awaited: Arc<AtomicBool>,
}

impl Quotas {
    pub fn new(binding_count: usize, youngest: u32) -> Self {
        let empty = Self {
            usage: TiVec::new(),
            youngest,
            is_awaited: Arc::default(),
        };
        empty.grown_to(binding_count)
    }

    /// The same totals, with room for more bindings.
    pub fn grown_to(&self, binding_count: usize) -> Self {
        let mut usage = self.usage.clone();
        usage.resize_with(binding_count, || {
            Arc::new(Usage {
                messages: 0.into(),
                bytes: 0.into(),
                older: (0..self.youngest).map(|_| 0.into()).collect(),
            })
        });
        Self {
            usage,
            youngest: self.youngest,
            is_awaited: self.is_awaited.clone(),
        }
    }

    pub fn youngest(&self) -> u32 {
        self.youngest
    }

    /// Counts a backlog that was found on disk.
    pub fn add_backlog(&self, binding: BindingIndex, age: u32, messages: u64, bytes: u64) {
        let usage = &self.usage[binding];
        usage.messages.fetch_add(messages, SeqCst);
        usage.bytes.fetch_add(bytes, SeqCst);
        self.await_older(binding, age, messages);
    }

    /// Makes the younger drains of `binding` wait for so many messages of this age.
    pub fn await_older(&self, binding: BindingIndex, age: u32, messages: u64) {
        if let Some(left) = self.usage[binding].older.get(age as usize) {
            left.fetch_add(messages, SeqCst);
        }
    }

    /// The messages and bytes that `binding` has waiting.
    pub fn usage(&self, binding: BindingIndex) -> (u64, u64) {
        let usage = &self.usage[binding];
        (usage.messages.load(SeqCst), usage.bytes.load(SeqCst))
    }

    /// The deliveries that wait, over all bindings.
    pub fn messages(&self) -> u64 {
        self.usage
            .iter()
            .map(|usage| usage.messages.load(SeqCst))
            .sum()
    }

    /// Whether nothing waits that `topology` can deliver.
    pub fn is_empty(&self, topology: &Topology) -> bool {
        let mut bindings = self.usage.iter().zip(&topology.bindings);
        bindings.all(|(usage, binding)| binding.legs.is_empty() || usage.messages.load(SeqCst) == 0)
    }
}

/// One shard's changes that the totals do not show yet. Each is a wrapping difference.
pub(crate) struct QuotaShare {
    quotas: Arc<Quotas>,
    changes: TiVec<BindingIndex, (u64, u64)>,
    touched: Vec<BindingIndex>,
    has_freed: bool,
    has_emptied_age: bool,
}

impl QuotaShare {
    pub fn new(quotas: Arc<Quotas>) -> Self {
        let changes = vec![(0, 0); quotas.usage.len()].into();
        Self {
            quotas,
            changes,
            touched: Vec::new(),
            has_freed: false,
            has_emptied_age: false,
        }
    }

    pub fn adopt(&mut self, quotas: Arc<Quotas>) {
        self.changes.resize(quotas.usage.len(), (0, 0));
        self.quotas = quotas;
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// Whether one more message fits. An empty outbox takes one of any size.
    #[inline]
    pub fn has_room(&self, binding: BindingIndex, size_bytes: u64, policy: &Policy) -> bool {
        let (messages, bytes) = self.usage(binding);
        messages == 0
            || (messages < policy.max_outbox_depth && bytes + size_bytes <= policy.max_outbox_bytes)
    }

    /// Asks to be woken when another shard makes room. Look again after asking.
    pub fn await_room(&self) {
        self.quotas.is_awaited.store(true, SeqCst);
    }

    #[inline]
    pub fn charge(&mut self, binding: BindingIndex, size_bytes: u64, policy: &Policy) {
        self.change(binding, 1, size_bytes);
        let (messages, bytes) = self.usage(binding);
        if messages + NEAR_MESSAGES > policy.max_outbox_depth
            || bytes + NEAR_BYTES > policy.max_outbox_bytes
        {
            self.post();
        }
    }

    #[inline]
    pub fn refund(&mut self, binding: BindingIndex, messages: u64, bytes: u64) {
        self.change(binding, messages.wrapping_neg(), bytes.wrapping_neg());
        self.has_freed = true;
    }

    /// Follows a message whose size has changed since it was charged.
    pub fn recharge(&mut self, binding: BindingIndex, old_bytes: u64, new_bytes: u64) {
        self.change(binding, 0, new_bytes.wrapping_sub(old_bytes));
    }

    /// Notes that younger drains need no longer wait for so many messages of this age.
    pub fn pass_older(&mut self, binding: BindingIndex, age: u32, messages: u64) {
        if let Some(left) = self.quotas.usage[binding].older.get(age as usize) {
            self.has_emptied_age |= left.fetch_sub(messages, SeqCst) == messages;
        }
    }

    /// Whether all that `binding` has in older files has reached its outlet, so that this age's may follow.
    #[inline]
    pub fn is_oldest(&self, binding: BindingIndex, age: u32) -> bool {
        let older = &self.quotas.usage[binding].older[..age as usize];
        older.iter().all(|left| left.load(SeqCst) == 0)
    }

    /// Brings the totals up to date. True if other shards may be waiting for that.
    pub fn publish(&mut self) -> bool {
        self.post();
        let made_awaited_room = std::mem::take(&mut self.has_freed)
            && self.quotas.is_awaited.load(SeqCst)
            && self.quotas.is_awaited.swap(false, Relaxed);
        std::mem::take(&mut self.has_emptied_age) || made_awaited_room
    }

    /// The messages and bytes that `binding` has waiting, with this shard's changes.
    #[inline]
    pub fn usage(&self, binding: BindingIndex) -> (u64, u64) {
        let ((messages, bytes), change) = (self.quotas.usage(binding), self.changes[binding]);
        (
            messages.wrapping_add(change.0),
            bytes.wrapping_add(change.1),
        )
    }

    #[inline]
    fn change(&mut self, binding: BindingIndex, messages: u64, bytes: u64) {
        let change = &mut self.changes[binding];
        if *change == (0, 0) {
            self.touched.push(binding);
        }
        *change = (
            change.0.wrapping_add(messages),
            change.1.wrapping_add(bytes),
        );
    }

    fn post(&mut self) {
        for binding in self.touched.drain(..) {
            let (messages, bytes) = std::mem::take(&mut self.changes[binding]);
            let usage = &self.quotas.usage[binding];
            usage.messages.fetch_add(messages, SeqCst);
            usage.bytes.fetch_add(bytes, SeqCst);
        }
    }
}
