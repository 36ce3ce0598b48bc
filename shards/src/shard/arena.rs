//! Numbered places for the messages in flight.
//!
//! A slab reuses the place that was freed last, which soon scatters a window all over its memory. This reuses
//! the one that was freed first. Messages mostly leave in order, so a batch walks through memory in order too.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use typed_index_collections::TiVec;

pub(super) struct Arena<I, T> {
    places: TiVec<I, Option<T>>,
    free: VecDeque<I>,
}

impl<I: Copy + From<usize> + Into<usize>, T> Arena<I, T> {
    pub fn new() -> Self {
        Self {
            places: TiVec::new(),
            free: VecDeque::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// Takes a closure, so that a large value is built in its place rather than copied there.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> I {
        let index = self.free.pop_front().unwrap_or_else(|| self.grow());
        if let place @ None = &mut self.places[index] {
            *place = Some(make());
        }
        index
    }

    #[cold]
    fn grow(&mut self) -> I {
        self.places.push_and_get_key(None)
    }

    #[inline]
    pub fn get_mut(&mut self, index: I) -> Option<&mut T> {
        self.places.get_mut(index)?.as_mut()
    }

    #[inline(always)]
    pub fn remove(&mut self, index: I) -> T {
        let value = self.places[index].take().expect(VACANT);
        self.free.push_back(index);
        value
    }

    /// As [`remove`](Self::remove), without moving the value.
    #[inline(always)]
    pub fn discard(&mut self, index: I) {
        let place = &mut self.places[index];
        assert!(place.is_some(), "{VACANT}");
        *place = None;
        self.free.push_back(index);
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        (self.places.iter_enumerated()).filter_map(|(index, place)| Some((index, place.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.places.iter_mut().flatten()
    }

    /// Gives back what a burst has made it take, unless a place is still taken.
    pub fn trim(&mut self) {
        if self.len() == 0 {
            *self = Self::new();
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.free.clear();
        self.places.raw.drain(..).flatten()
    }
}

const VACANT: &str = "an index is used only while its place is taken";

impl<I: Copy + From<usize> + Into<usize>, T> Index<I> for Arena<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: I) -> &T {
        self.places[index].as_ref().expect(VACANT)
    }
}

impl<I: Copy + From<usize> + Into<usize>, T> IndexMut<I> for Arena<I, T> {
    #[inline]
    fn index_mut(&mut self, index: I) -> &mut T {
        self.get_mut(index).expect(VACANT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_reused_in_the_order_of_their_release() {
        let mut arena = Arena::<usize, _>::new();
        assert_eq!(
            ['a', 'b', 'c'].map(|value| arena.insert_with(|| value)),
            [0, 1, 2]
        );
        assert_eq!(arena.remove(1), 'b');
        arena.discard(0);
        assert_eq!((arena.len(), arena.get_mut(0)), (1, None));

        assert_eq!(
            ['d', 'e', 'f'].map(|value| arena.insert_with(|| value)),
            [1, 0, 3]
        );
        assert_eq!(String::from_iter(arena.drain()), "edcf");
        assert_eq!((arena.len(), arena.insert_with(|| 'g')), (0, 0));
    }

    #[test]
    fn only_an_empty_arena_gives_its_memory_back() {
        let mut arena = Arena::<usize, _>::new();
        let [first, second] = ['a', 'b'].map(|value| arena.insert_with(|| value));
        arena.discard(first);
        arena.trim();
        assert_eq!(arena.remove(second), 'b');
        arena.trim();
        assert_eq!(arena.places.raw.capacity(), 0);
    }
}
