//! `ordering: strict`: one delivery at a time for each key of each binding.
//!
//! A message that is refused again and again then keeps away the very messages that could show it to be poison.
//! So an *inquiry* sends those behind it as witnesses, one by one. If one is accepted, all before it are given up,
//! and so never arrive out of order.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::held::{HeldIndex, StrictKey};

const WITNESSES_MAX: usize = 8;

#[derive(Default)]
struct Line {
    behind: VecDeque<HeldIndex>,
    /// The refused delivery, and the position in `behind` of the witness that is being sent.
    inquiry: Option<(HeldIndex, usize)>,
}

/// The keys that have a delivery under way, each with those that wait behind it.
#[derive(Default)]
pub(super) struct StrictKeys {
    busy: HashMap<StrictKey, Line>,
    /// Keys whose delivery is on its way to the dead-letter queue, each with the count of synced letters
    /// that frees it. Until then a crash would bring that delivery back, behind its successors.
    burials: VecDeque<(u64, StrictKey)>,
}

impl StrictKeys {
    /// True if `delivery` may go now. If not, [`leave`](Self::leave) will return it in its turn.
    pub fn enter(&mut self, key: StrictKey, delivery: HeldIndex) -> bool {
        match self.busy.entry(key) {
            Entry::Occupied(mut line) => {
                line.get_mut().behind.push_back(delivery);
                false
            }
            Entry::Vacant(free) => {
                free.insert(Line::default());
                true
            }
        }
    }

    /// Keeps `key` busy until `letters` dead letters are synced.
    pub fn bury(&mut self, key: StrictKey, letters: u64) {
        self.burials.push_back((letters, key));
    }

    /// Queues the next delivery of each key that the sync of `letters` dead letters frees.
    #[inline]
    pub fn end_burials(&mut self, letters: u64, queue: &mut VecDeque<HeldIndex>) {
        while let Some((_, key)) = self.burials.pop_front_if(|(needed, _)| *needed <= letters) {
            queue.extend(self.leave(key));
        }
    }

    /// Forgets every delivery, and keeps the burials.
    pub fn clear(&mut self) {
        self.busy = self
            .burials
            .iter()
            .map(|(_, key)| (*key, Line::default()))
            .collect();
    }

    /// Ends the delivery under way for `key`, and gives the next.
    pub fn leave(&mut self, key: StrictKey) -> Option<HeldIndex> {
        let next = self.busy.get_mut(&key)?.behind.pop_front();
        if next.is_none() {
            self.busy.remove(&key);
        }
        next
    }

    /// Ends `key`. Returns the deliveries that waited, and the one under inquiry.
    pub fn dissolve(&mut self, key: StrictKey) -> (VecDeque<HeldIndex>, Option<HeldIndex>) {
        self.burials.retain(|(_, buried)| *buried != key);
        let Line {
            mut behind,
            inquiry,
        } = self.busy.remove(&key).unwrap_or_default();
        if let Some((_, position)) = inquiry {
            behind.remove(position);
        }
        (behind, inquiry.map(|(refused, _)| refused))
    }

    /// Whether the delivery of `key` that is being sent is a witness.
    pub fn has_inquiry(&self, key: StrictKey) -> bool {
        self.busy
            .get(&key)
            .is_some_and(|line| line.inquiry.is_some())
    }

    /// Follows the refusal of `delivery` with the next witness. With none left, the error is the delivery that
    /// the inquiry was about.
    pub fn call_witness(
        &mut self,
        key: StrictKey,
        delivery: HeldIndex,
    ) -> Result<HeldIndex, HeldIndex> {
        let line = self.busy.get_mut(&key).ok_or(delivery)?;
        let (refused, position) =
            (line.inquiry.take()).map_or((delivery, 0), |(refused, last)| (refused, last + 1));
        let witness = line
            .behind
            .get(position)
            .filter(|_| position < WITNESSES_MAX);
        let &witness = witness.ok_or(refused)?;
        line.inquiry = Some((refused, position));
        Ok(witness)
    }

    /// Follows the acceptance of a witness, which leaves the line. Returns all that it has passed, in order.
    pub fn close_inquiry(&mut self, key: StrictKey) -> Option<Vec<HeldIndex>> {
        let line = self.busy.get_mut(&key)?;
        let (refused, position) = line.inquiry.take()?;
        let passed = line.behind.drain(..=position).take(position);
        Some([refused].into_iter().chain(passed).collect())
    }
}
