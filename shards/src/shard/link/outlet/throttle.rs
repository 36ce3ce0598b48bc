//! Deliveries that wait for their sender's `rate_limit`, out of the way of the link's other senders.

use std::collections::{BTreeMap, VecDeque};

use shardbridge_core::time::Moment;

use super::held::HeldIndex;

/// By when they may go. No later delivery of the same sender may go sooner, so none overtakes them.
#[derive(Default)]
pub(super) struct Throttle(BTreeMap<Moment, Vec<HeldIndex>>);

impl Throttle {
    pub fn hold(&mut self, index: HeldIndex, due: Moment) {
        self.0.entry(due).or_default().push(index);
    }

    pub fn deadline(&self) -> Moment {
        self.0
            .first_key_value()
            .map_or(Moment::NEVER, |(due, _)| *due)
    }

    /// Gives back what may go at `now`. True if there is some.
    #[inline]
    pub fn release(&mut self, now: Moment, queue: &mut VecDeque<HeldIndex>) -> bool {
        let length = queue.len();
        while let Some(first) = self.0.first_entry().filter(|first| *first.key() <= now) {
            queue.extend(first.remove());
        }
        queue.len() > length
    }
}
