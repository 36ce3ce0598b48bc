//! Recycled layouts.
//!
//! An envelope is moved a dozen times on its way, so its layout lies behind a pointer. Each thread
//! keeps the layouts that it has dropped, and in steady state allocates none. It reuses the oldest first, which
//! keeps a batch's layouts in the order of their addresses.
//!
//! A thread that drops more envelopes than it makes passes the surplus on in bundles, to those that make more.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, PoisonError};

use super::layout::Layout;

/// Enough for the widest usual window, at about 250 bytes each.
const SPARES_MAX: usize = 16 << 10;
const BUNDLE: usize = 128;

type Layouts = VecDeque<Box<Layout>>;

static SURPLUS: Mutex<Layouts> = Mutex::new(VecDeque::new());

struct Pool {
    spares: Layouts,
    /// How many this thread has shown that it needs.
    needed: usize,
    /// The fewest spares since the last release. So many have not been needed since.
    fewest: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = const { RefCell::new(Pool { spares: VecDeque::new(), needed: 0, fewest: 0 }) };
}

impl Pool {
    #[cold]
    fn refill(&mut self) -> Box<Layout> {
        self.needed = (self.needed + BUNDLE).min(SPARES_MAX);
        let mut surplus = SURPLUS.lock().unwrap_or_else(PoisonError::into_inner);
        let count = surplus.len().min(BUNDLE);
        self.spares.extend(surplus.drain(..count));
        drop(surplus);
        self.spares.resize_with(BUNDLE, Box::default);
        self.spares.pop_front().unwrap_or_default()
    }

    #[cold]
    fn shed(&mut self) {
        let mut surplus = SURPLUS.lock().unwrap_or_else(PoisonError::into_inner);
        let room = SPARES_MAX.saturating_sub(surplus.len());
        surplus.extend(self.spares.drain(..BUNDLE).take(room));
    }
}

/// Frees the memory for envelopes that this thread has not needed since the last call.
pub fn release_spares() {
    POOL.with_borrow_mut(|pool| {
        let idle = pool.fewest.min(pool.spares.len());
        pool.spares.drain(..idle);
        pool.needed = pool.needed.saturating_sub(idle);
        pool.fewest = pool.spares.len();
    });
    let mut surplus = SURPLUS.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = surplus.len() / 2;
    surplus.truncate(kept);
}

/// A layout that returns to its thread's pool. It is `None` only while it is being dropped.
pub(super) struct PooledLayout(Option<Box<Layout>>);

impl Default for PooledLayout {
    #[inline]
    fn default() -> Self {
        let spare = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            pool.fewest = pool.fewest.min(pool.spares.len().saturating_sub(1));
            pool.spares.pop_front().unwrap_or_else(|| pool.refill())
        });
        Self(Some(spare.unwrap_or_default()))
    }
}

impl Clone for PooledLayout {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.fill_from(self);
        copy
    }
}

impl Drop for PooledLayout {
    #[inline]
    fn drop(&mut self) {
        let Some(mut layout) = self.0.take().filter(|layout| layout.is_worth_keeping()) else {
            return;
        };
        layout.clear();
        // A thread that is ending has no pool any more, and frees the layout.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            pool.spares.push_back(layout);
            if pool.spares.len() >= pool.needed + BUNDLE {
                pool.shed();
            }
        });
    }
}

impl Deref for PooledLayout {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        self.0.as_ref().expect("present until dropped")
    }
}

impl DerefMut for PooledLayout {
    #[inline]
    fn deref_mut(&mut self) -> &mut Layout {
        self.0.as_mut().expect("present until dropped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spares_of_a_burst_are_freed_and_those_in_use_are_kept() {
        let use_at_once = |count| drop(Vec::from_iter((0..count).map(|_| PooledLayout::default())));
        use_at_once(5000);
        release_spares();
        assert!(POOL.with_borrow(|pool| pool.spares.len()) >= 5000);
        use_at_once(300);
        release_spares();
        assert_eq!(POOL.with_borrow(|pool| pool.spares.len()), 300);
    }
}
