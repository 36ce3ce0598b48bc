//! Watching the guards of other processes, to doubt and then delete those of dead ones.

use std::collections::BTreeMap;
use std::time::Duration;

use shardbridge_core::ports::cluster::{Change, Condition, LeaseId, Revision};
use shardbridge_core::time::Moment;

use crate::cluster::guard::Guard;
use crate::cluster::lease::is_overdue;
use crate::cluster::records::{Keys, Records, Stored};

/// The pause between two questions about a lease, however many replicas there are.
const INSPECT_PAUSE: Duration = Duration::from_millis(150);

#[derive(Default)]
pub(super) struct Watch {
    /// The guards of other locks, each with when its revision was first seen.
    guards: BTreeMap<LeaseId, (Stored<Guard>, Moment)>,
    /// The guard whose lease was asked about last, and whether that was overdue.
    inspected: Option<(LeaseId, Revision)>,
    is_overdue: bool,
    inspect_at: Moment,
}

impl Watch {
    /// Takes the records of a read that has just been answered.
    pub fn observe(&mut self, records: &Records, lock_id: &str, now: Moment) {
        let others = (records.guards.iter()).filter(|(_, guard)| guard.value.lock_id != lock_id);
        let others = others.map(|(&lease, guard)| {
            let known = (self.guards.remove(&lease)).filter(|(known, _)| known == guard);
            (lease, known.unwrap_or_else(|| (guard.clone(), now)))
        });
        self.guards = others.collect();
    }

    /// Whether another process may still have a fence for one of these sessions.
    pub fn is_guarded(&self, group: &[String]) -> bool {
        (self.guards.values()).any(|(guard, _)| guard.value.covers_any(group))
    }

    /// The next owner's lease to ask about. A doubt that begins at the first missed renewal has
    /// stood long enough at about the time that the lease ends.
    pub fn inspect(&mut self, now: Moment) -> Option<LeaseId> {
        let owners = (self.guards.iter())
            .filter(|(_, (guard, _))| !guard.value.is_doubted && !guard.value.sessions.is_empty())
            .map(|(&lease, (guard, _))| (lease, guard.revision));
        let last = self.inspected.map(|(lease, _)| lease);
        let next = (owners.clone().find(|(lease, _)| Some(*lease) > last))
            .or_else(|| owners.clone().next())
            .filter(|_| now >= self.inspect_at)?;
        (self.inspected, self.is_overdue) = (Some(next), false);
        Some(next.0)
    }

    /// Takes the answer: how long that lease has gone without renewal, if the store has said.
    pub fn note_age(&mut self, age: Option<Duration>, now: Moment) {
        let guard = (self.inspected).and_then(|(lease, _)| self.guards.get(&lease));
        self.is_overdue =
            (guard.zip(age)).is_some_and(|((guard, _), age)| is_overdue(age, guard.value.wait));
        self.inspect_at = now + INSPECT_PAUSE;
    }

    /// The next doubt or deletion, which holds only if that guard is unchanged.
    pub fn next_change(
        &self,
        records: &Records,
        keys: &Keys,
        now: Moment,
    ) -> Option<(Condition, Change)> {
        self.guards.iter().find_map(|(&lease, (stored, seen_at))| {
            let guard = &stored.value;
            let is_overdue = self.is_overdue && self.inspected == Some((lease, stored.revision));
            let change = if guard.is_doubted {
                (now >= *seen_at + guard.wait).then(|| Change::Delete(keys.guard(lease)))?
            } else if is_overdue || !records.has_member_with(lease) {
                let doubted = Guard {
                    is_doubted: true,
                    ..guard.clone()
                };
                Change::put(keys.guard(lease), doubted.encode(), None)
            } else {
                return None;
            };
            let unchanged = Condition::ModifiedAt(keys.guard(lease), stored.revision);
            Some((unchanged, change))
        })
    }
}
