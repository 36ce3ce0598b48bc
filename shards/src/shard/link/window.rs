//! Ack sequencing: the messages of one source that are not acknowledged yet.
//!
//! Messages become safe in any order, on any shard. Where the protocol wants its acknowledgements
//! in order, a safe message keeps its slot until all before it are safe too.

use std::collections::VecDeque;

use shardbridge_core::ports::Receipt;
use shardbridge_core::time::Moment;
use smallvec::SmallVec;

use crate::shard::arena::Arena;
use crate::shard::work::SlotIndex;
use crate::topology::RouteIndex;

pub(in crate::shard) struct Slot {
    /// `None` once the link that gave it has gone.
    pub receipt: Option<Receipt>,
    pub received: Moment,
    pub size_bytes: usize,
    pub routes: SmallVec<[RouteIndex; 4]>,
    /// Completions still to come.
    pub awaited: u32,
}

pub(in crate::shard) struct Window {
    slots: Arena<SlotIndex, Slot>,
    ordered: bool,
    /// If ordered, every slot in order of arrival. If not, the safe ones.
    queue: VecDeque<SlotIndex>,
    size_bytes: usize,
}

impl Window {
    pub fn new(ordered: bool) -> Self {
        Self {
            slots: Arena::new(),
            ordered,
            queue: VecDeque::new(),
            size_bytes: 0,
        }
    }

    /// For a link whose transport has changed.
    pub fn set_ordered(&mut self, ordered: bool) {
        if ordered && !self.ordered {
            let open = self.slots.iter().filter(|(_, slot)| slot.awaited > 0);
            self.queue.extend(open.map(|(index, _)| index));
        } else if self.ordered && !ordered {
            self.queue.retain(|&index| self.slots[index].awaited == 0);
        }
        self.ordered = ordered;
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    #[inline(always)]
    pub fn open(&mut self, slot: Slot) -> SlotIndex {
        self.size_bytes += slot.size_bytes;
        let index = self.slots.insert_with(|| slot);
        if self.ordered {
            self.queue.push_back(index);
        }
        index
    }

    pub fn grow(&mut self, index: SlotIndex, size_bytes: usize) {
        self.slots[index].size_bytes += size_bytes;
        self.size_bytes += size_bytes;
    }

    #[inline]
    pub fn complete(&mut self, index: SlotIndex) {
        let slot = &mut self.slots[index];
        slot.awaited -= 1;
        if slot.awaited == 0 && !self.ordered {
            self.queue.push_back(index);
        }
    }

    pub fn trim(&mut self) {
        self.slots.trim();
        self.queue.shrink_to_fit();
    }

    /// Forgets every receipt, so that nothing which is open now is ever acknowledged.
    pub fn void(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.receipt = None);
    }

    pub fn is_void(&self, index: SlotIndex) -> bool {
        self.slots[index].receipt.is_none()
    }

    pub fn routes(&self) -> impl Iterator<Item = RouteIndex> {
        self.slots
            .iter()
            .flat_map(|(_, slot)| slot.routes.iter().copied())
    }

    pub fn check_invariants(&self) {
        let slots = || self.slots.iter().map(|(_, slot)| slot);
        let size_bytes: usize = slots().map(|slot| slot.size_bytes).sum();
        assert_eq!(
            self.size_bytes, size_bytes,
            "a window counts the bytes of its slots"
        );
        let due = slots()
            .filter(|slot| self.ordered || slot.awaited == 0)
            .count();
        assert_eq!(
            self.queue.len(),
            due,
            "a safe message is queued for its acknowledgement"
        );
    }

    /// Removes the next message that may be acknowledged.
    #[inline]
    pub fn pop_safe(&mut self) -> Option<Slot> {
        let index = self
            .queue
            .pop_front_if(|index| self.slots[*index].awaited == 0)?;
        let slot = self.slots.remove(index);
        self.size_bytes -= slot.size_bytes;
        Some(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens three slots, of which the first has two routes, and gives the acks after each completion.
    fn acks_after_each(ordered: bool, completions: [u32; 4]) -> [Vec<u64>; 4] {
        let mut window = Window::new(ordered);
        for (receipt, awaited) in [(0, 2), (1, 1), (2, 1)] {
            let (received, routes) = Default::default();
            window.open(Slot {
                receipt: Some(Receipt(receipt)),
                received,
                size_bytes: 10,
                routes,
                awaited,
            });
        }
        let acks = completions.map(|index| {
            window.complete(SlotIndex(index));
            std::iter::from_fn(|| window.pop_safe())
                .map(|slot| slot.receipt.unwrap().0)
                .collect()
        });
        assert_eq!((window.len(), window.size_bytes()), (0, 0));
        acks
    }

    #[test]
    fn ordered_acks_wait_for_every_route_of_every_earlier_message() {
        assert_eq!(
            acks_after_each(true, [2, 0, 0, 1]),
            [vec![], vec![], vec![0], vec![1, 2]]
        );
    }

    #[test]
    fn unordered_acks_wait_only_for_their_own_routes() {
        assert_eq!(
            acks_after_each(false, [2, 0, 0, 1]),
            [vec![2], vec![], vec![0], vec![1]]
        );
    }
}
