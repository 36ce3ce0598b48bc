//! Recycled layouts.
//!
//! An envelope is moved a dozen times on its way, so its layout lies behind a pointer. Each thread
//! keeps the layouts that it has dropped, and in steady state allocates none. It reuses the oldest first, which
//! keeps a batch's layouts in the order of their addresses.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use super::layout::Layout;

/// Enough for the widest usual window, at about 250 bytes each.
const SPARES_MAX: usize = 16 << 10;

thread_local! {
    static SPARES: RefCell<VecDeque<Box<Layout>>> = const { RefCell::new(VecDeque::new()) };
}

/// A layout that returns to its thread's pool. It is `None` only while it is being dropped.
pub(super) struct PooledLayout(Option<Box<Layout>>);

impl Default for PooledLayout {
    #[inline]
    fn default() -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop_front());
        Self(Some(spare.ok().flatten().unwrap_or_default()))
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
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < SPARES_MAX {
                spares.push_back(layout);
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
