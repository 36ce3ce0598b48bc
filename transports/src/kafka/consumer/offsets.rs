//! Which offsets are safe to commit. It counts the records received, since compaction and transactions leave holes.

use std::collections::BTreeMap;

/// A topic, by its position among the receiver's, and one of its partitions.
pub type Partition = (usize, i32);

#[derive(Default)]
pub struct Offsets {
    /// By tag, which is the order of arrival. No tag is used twice, so a late one moves nothing.
    unsettled: BTreeMap<u64, (Partition, i64)>,
    positions: BTreeMap<Partition, Position>,
    last_tag: u64,
}

struct Position {
    /// One past the last record received.
    next: i64,
    reported: Option<i64>,
}

impl Offsets {
    /// Notes a record, and gives its tag.
    pub fn receive(&mut self, partition: Partition, offset: i64) -> u64 {
        let position = self.positions.entry(partition).or_insert(Position {
            next: 0,
            reported: None,
        });
        position.next = offset + 1;
        self.last_tag += 1;
        self.unsettled.insert(self.last_tag, (partition, offset));
        self.last_tag
    }

    pub fn settle(&mut self, tag: u64) {
        self.unsettled.remove(&tag);
    }

    pub fn holds_any_of(&self, partitions: &[Partition]) -> bool {
        (self.unsettled.values()).any(|(partition, _)| partitions.contains(partition))
    }

    /// Forgets partitions that are no longer ours. Their records may still be delivered.
    pub fn revoke(&mut self, partitions: &[Partition]) {
        self.unsettled
            .retain(|_, (partition, _)| !partitions.contains(partition));
        self.positions
            .retain(|partition, _| !partitions.contains(partition));
    }

    /// Where each partition would resume, if that has changed since the last call.
    pub fn take_progress(&mut self) -> Vec<(Partition, i64)> {
        let mut oldest = BTreeMap::new();
        for (partition, offset) in self.unsettled.values() {
            oldest.entry(*partition).or_insert(*offset);
        }
        let changed = self
            .positions
            .iter_mut()
            .filter_map(|(partition, position)| {
                let safe = oldest.get(partition).copied().unwrap_or(position.next);
                (position.reported.replace(safe) != Some(safe)).then_some((*partition, safe))
            });
        changed.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Partition = (0, 0);
    const B: Partition = (0, 1);

    #[test]
    fn a_later_success_commits_nothing_past_an_open_record_and_holes_do_not_stall() {
        let mut offsets = Offsets::default();
        let [first, second, third] = [5, 9, 20].map(|offset| offsets.receive(A, offset));
        offsets.settle(first);
        offsets.settle(third);
        assert_eq!(offsets.take_progress(), [(A, 9)]);
        assert_eq!(offsets.take_progress(), []);
        offsets.settle(second);
        assert_eq!(offsets.take_progress(), [(A, 21)]);
    }

    #[test]
    fn an_ack_from_an_earlier_assignment_moves_nothing_and_other_partitions_keep_theirs() {
        let mut offsets = Offsets::default();
        let (late, staying) = (offsets.receive(A, 0), offsets.receive(B, 7));
        offsets.revoke(&[A]);
        assert!(!offsets.holds_any_of(&[A]) && offsets.holds_any_of(&[B]));
        offsets.receive(A, 0);
        offsets.settle(late);
        offsets.settle(staying);
        assert_eq!(offsets.take_progress(), [(A, 0), (B, 8)]);
    }
}
