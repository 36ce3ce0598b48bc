//! What to change in the store, given what it holds.
//!
//! Each transaction names the revisions that it was decided on, so one that is late, or made on
//! records that are out of date, changes nothing.

use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::cluster::{Change, Condition, LeaseId, Request};
use shardbridge_core::time::Moment;

use super::{Coordinator, Purpose, stand_by};
use crate::cluster::guard::Guard;
use crate::cluster::lease::guard_wait;
use crate::cluster::records::{Claim, Member, Stored};
use crate::cluster::token_floor;
use crate::topology::fence::Fence;

/// How long a vacant group is left to the replica whose turn it is, which may have just died.
const TURN: Duration = Duration::from_millis(400);
/// How late a store may notice that a lease has expired.
const EXPIRY_LAG: Duration = Duration::from_secs(1);
/// Well within what etcd takes in one transaction.
const DELETES_MAX: usize = 64;

type Decision = Option<(Purpose, Request)>;

impl Coordinator {
    /// The most pressing write. When there is none, it starts the hand-overs that are due.
    pub(super) fn decide(
        &mut self,
        fences: &[Arc<Fence>],
        lease: LeaseId,
        now: Moment,
    ) -> Decision {
        let member = self.records.members.get(&self.instance_id);
        if member.is_some_and(|member| !self.is_own_lease(member.lease)) {
            return self.knock(lease).or_else(|| self.oust(now));
        }
        let decision = (self.announce(fences, lease))
            .or_else(|| self.raise_offset(now))
            .or_else(|| self.keep_guard(lease))
            .or_else(|| self.free_sessions(|owner| owner == Some(lease)))
            .or_else(|| self.claim(fences, lease, now))
            .or_else(|| self.clear_estate())
            .or_else(|| self.oust(now))
            .or_else(|| self.note_backlog(lease, now));
        if decision.is_none() {
            stand_by(fences);
            self.rebalance(now);
        }
        decision
    }

    /// This process's own record, as last read.
    pub(super) fn membership(&self) -> Option<&Stored<Member>> {
        let lease = self.lease?.id;
        (self.records.members.get(&self.instance_id)).filter(|member| member.lease == Some(lease))
    }

    pub(super) fn own_guard(&self) -> Option<&Stored<Guard>> {
        self.records.guards.get(&self.lease?.id)
    }

    /// What was guarded under this lock and an earlier lease: by this process, or by one that
    /// has died, as the lock would otherwise not be ours.
    fn estate(&self) -> impl Iterator<Item = (LeaseId, &Stored<Guard>)> {
        let current = self.lease.map(|lease| lease.id);
        let guards = (self.records.guards.iter()).map(|(&lease, guard)| (lease, guard));
        guards.filter(move |(lease, guard)| {
            guard.value.lock_id == self.lock_id && Some(*lease) != current
        })
    }

    /// Whether it is the present lease, or one of the estate.
    fn is_own_lease(&self, lease: Option<LeaseId>) -> bool {
        lease == self.lease.map(|lease| lease.id) || self.estate().any(|(it, _)| Some(it) == lease)
    }

    /// Deletes the guard, and says what the outbox is left with.
    pub(super) fn last_write(&self, now: Moment) -> Option<Request> {
        // One that never joined may be a refused copy, whose note belongs to the original.
        let lease = self.membership()?.lease?;
        let note = (self.notary).change(&self.backlog.bindings, &self.keys, lease, now);
        Some(Request::Transaction {
            conditions: Vec::new(),
            changes: vec![Change::Delete(self.keys.guard(lease)), note],
        })
    }

    /// Asks whether the holder of this replica's name is alive. If it is, it writes its record again;
    /// if not, the record goes with its lease. No timeout could tell: an election renews all leases.
    fn knock(&mut self, lease: LeaseId) -> Decision {
        let id = &self.instance_id;
        let Some(knock) = (self.records.knocks.iter()).find(|knock| knock.lease == Some(lease))
        else {
            tracing::info!("the instance id {id:?} still has a lease; waiting for that to end");
            let key = self.keys.knock(lease);
            let absent = Condition::ModifiedAt(key.clone(), 0);
            return write(
                vec![absent],
                vec![Change::put(key, id.clone(), Some(lease))],
            );
        };
        let holder = self.records.members.get(id)?;
        if holder.revision > knock.revision && !holder.value.is_leaving {
            self.refusal = Some(format!(
                "another live replica has the instance id {id:?}; give each replica its own \
                 `bridge.instance_id`, or remove instance.json from a data directory that was copied"
            ));
            self.abandon();
        }
        None
    }

    /// Joins, tells of a change of config or of leaving, or answers a knock.
    fn announce(&self, fences: &[Arc<Fence>], lease: LeaseId) -> Decision {
        let member = Member::new(fences, self.is_leaving());
        let stored = self.records.members.get(&self.instance_id);
        let revision = stored.map_or(0, |stored| stored.revision);
        let is_asked = (self.records.knocks.iter())
            .any(|knock| knock.value == self.instance_id && knock.revision > revision);
        if !is_asked && (self.membership()).is_some_and(|stored| stored.value == member) {
            return None;
        }
        let key = self.keys.replica(&self.instance_id);
        write(
            vec![Condition::ModifiedAt(key.clone(), revision)],
            vec![
                Change::put(key, member.encode(), Some(lease)),
                Change::Delete(self.keys.knock(lease)),
            ],
        )
    }

    /// Keeps tokens rising over a store that is new, or whose revisions have started again.
    fn raise_offset(&self, now: Moment) -> Decision {
        let stored = self.records.offset.as_ref();
        if stored.is_some() && !self.is_store_behind() {
            return None;
        }
        let floor = token_floor(now).max(self.token_horizon);
        let (key, offset) = (self.keys.offset(), floor.saturating_sub(self.revision));
        let unchanged = Condition::ModifiedAt(key.clone(), stored.map_or(0, |it| it.revision));
        write(
            vec![unchanged],
            vec![Change::put(key, offset.to_string(), None)],
        )
    }

    /// Whether a token made now could be one that was made before.
    pub(super) fn is_store_behind(&self) -> bool {
        let offset = self.records.offset.as_ref().map_or(0, |it| it.value);
        self.revision.saturating_add(offset) < self.token_horizon
    }

    /// Answers a doubt, or stops guarding the sessions whose links are closed.
    fn keep_guard(&self, lease: LeaseId) -> Decision {
        let guard = self.guard_with(&[]);
        if (self.own_guard()).is_some_and(|stored| stored.value == guard) {
            return None;
        }
        let (_, request) = write_one(self.put_guard(&guard, lease))?;
        Some((Purpose::Guard, request))
    }

    /// The guard for this replica's sessions, and for `more`.
    fn guard_with(&self, more: &[String]) -> Guard {
        let mut sessions: Vec<_> = self.tenures.sessions().chain(more).cloned().collect();
        sessions.sort_unstable();
        Guard {
            wait: guard_wait(self.lease_ttl),
            is_doubted: false,
            lock_id: self.lock_id.clone(),
            sessions,
        }
    }

    fn put_guard(&self, guard: &Guard, lease: LeaseId) -> (Condition, Change) {
        let revision = self.own_guard().map_or(0, |stored| stored.revision);
        let key = self.keys.guard(lease);
        let unchanged = Condition::ModifiedAt(key.clone(), revision);
        (unchanged, Change::put(key, guard.encode(), None))
    }

    /// Gives up what is left of the estate, once all that is wanted of it has been claimed.
    fn clear_estate(&self) -> Decision {
        // A group is claimed again only when its old links are closed.
        let (earlier, guard) = (self.estate().next()).filter(|_| !self.tenures.is_any_ending())?;
        self.free_sessions(|owner| owner == Some(earlier))
            .or_else(|| {
                let key = self.keys.guard(earlier);
                let unchanged = Condition::ModifiedAt(key.clone(), guard.revision);
                write_one((unchanged, Change::Delete(key)))
            })
    }

    fn oust(&self, now: Moment) -> Decision {
        write_one(self.watch.next_change(&self.records, &self.keys, now)?)
    }

    fn note_backlog(&mut self, lease: LeaseId, now: Moment) -> Decision {
        let (backlog, records) = (&self.backlog.bindings, &self.records);
        write_one((self.notary).next_change(backlog, records, &self.keys, lease, now)?)
    }

    /// Deletes this replica's keys that no fence stands on: after a hand-over, a lapse, or a claim
    /// whose answer was lost. Whoever takes them next gets a new token.
    fn free_sessions(&self, is_under: impl Fn(Option<LeaseId>) -> bool) -> Decision {
        let (conditions, changes): (Vec<_>, Vec<_>) = (self.records.owners.iter())
            .filter(|(session, claim)| is_under(claim.lease) && !self.tenures.covers(session))
            .take(DELETES_MAX)
            .map(|(session, claim)| {
                let key = self.keys.owner(session);
                let unchanged = Condition::ModifiedAt(key.clone(), claim.revision);
                (unchanged, Change::Delete(key))
            })
            .unzip();
        write(conditions, changes)
    }

    fn claim(&mut self, fences: &[Arc<Fence>], lease: LeaseId, now: Moment) -> Decision {
        if self.is_leaving() || now < self.claim_from {
            return None;
        }
        let is_free = |session| {
            (self.records.owners.get(session)).is_none_or(|claim| self.is_own_lease(claim.lease))
                && !self.tenures.covers(session)
        };
        let mut vacant = fences.iter().filter(|fence| {
            fence.sessions().iter().all(is_free) && !self.watch.is_guarded(fence.sessions())
        });
        let is_ours = |fence: &&Arc<Fence>| {
            (self.spread.get(fence.sessions())).is_some_and(|id| *id == self.instance_id)
                || (self.estate()).any(|(_, guard)| guard.value.covers_any(fence.sessions()))
        };
        let fence = match vacant.clone().find(is_ours) {
            Some(fence) => fence,
            None if now < self.changed_at.max(self.claim_from) + TURN => return None,
            None => {
                let fence = vacant.next()?;
                // Whoever missed its turn gets nothing handed to it before it can have expired.
                self.rebalance_from = now + self.lease_ttl + EXPIRY_LAG;
                fence
            }
        };

        let offset = self.records.offset.as_ref()?;
        let (guard_is_unchanged, guard) = self.put_guard(&self.guard_with(fence.sessions()), lease);
        // Writing the offset fails every claim that was decided without seeing this guard.
        let offset_is_unchanged = Condition::ModifiedAt(self.keys.offset(), offset.revision);
        let same_offset = Change::put(self.keys.offset(), offset.value.to_string(), None);
        let mut conditions = vec![offset_is_unchanged, guard_is_unchanged];
        let mut changes = vec![same_offset, guard];
        let value = Claim::encode(offset.value, &self.instance_id);
        for session in fence.sessions() {
            let revision = (self.records.owners.get(session)).map_or(0, |claim| claim.revision);
            let key = self.keys.owner(session);
            conditions.push(Condition::ModifiedAt(key.clone(), revision));
            changes.push(Change::put(key, value.clone(), Some(lease)));
        }
        let request = Request::Transaction {
            conditions,
            changes,
        };
        Some((Purpose::Claim(fence.clone(), offset.value), request))
    }

    /// A group with a backlog stays, as a new owner's messages would overtake that.
    fn rebalance(&mut self, now: Moment) {
        if now >= self.rebalance_from {
            self.tenures.release("to even out the replicas", |fence| {
                (self.spread.get(fence.sessions())).is_some_and(|id| *id != self.instance_id)
                    && !(self.backlog.fences.iter()).any(|it| it.sessions() == fence.sessions())
            });
        }
    }
}

fn write_one((condition, change): (Condition, Change)) -> Decision {
    write(vec![condition], vec![change])
}

fn write(conditions: Vec<Condition>, changes: Vec<Change>) -> Decision {
    (!changes.is_empty()).then_some((
        Purpose::Write,
        Request::Transaction {
            conditions,
            changes,
        },
    ))
}
