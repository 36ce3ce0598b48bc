//! Waking a shard from another thread, at the cost of a system call only if it sleeps.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Wake, Waker};

use atomic_waker::AtomicWaker;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

/// Aligned so that two shards' bells never share a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Doorbell {
    state: AtomicU8,
    sleeper: AtomicWaker,
}

impl Doorbell {
    /// Earns the shard a turn that sees everything written before this call.
    pub fn ring(&self) {
        if self.state.swap(RUNG, AcqRel) == ASLEEP {
            self.sleeper.wake();
        }
    }

    /// Whether it has rung since it was last answered.
    pub fn has_rung(&self) -> bool {
        self.state.load(Acquire) == RUNG
    }

    /// Called by the shard before each turn.
    pub fn answer(&self) {
        self.state.swap(AWAKE, AcqRel);
    }

    /// Called by the shard after a turn. False if the bell has rung since, and it must not sleep.
    pub fn try_sleep(&self, waker: &Waker) -> bool {
        self.sleeper.register(waker);
        self.state
            .compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire)
            .is_ok()
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
