//! A shared store in memory and on virtual time, for tests and simulators.

use std::collections::BTreeMap;
use std::time::Duration;

use shardbridge_core::ports::cluster::{
    Change, Condition, Entry, LeaseId, Reply, Request, Revision,
};
use shardbridge_core::time::Moment;

/// Keys, revisions and leases as etcd keeps them. A clone is a backup.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    /// The length and the end of each.
    leases: BTreeMap<LeaseId, (Duration, Moment)>,
    last_lease: i64,
}

impl MemoryStore {
    /// Carries out `request`. Leases end only in [`expire`](Self::expire), so the caller sets the lag.
    pub fn apply(&mut self, request: &Request, now: Moment) -> Reply {
        match request {
            &Request::Grant { ttl } => {
                self.last_lease += 1;
                let lease = LeaseId(self.last_lease);
                self.leases.insert(lease, (ttl, now + ttl));
                Reply::Granted { lease, ttl }
            }
            Request::KeepAlive(lease) => match self.leases.get_mut(lease) {
                Some((ttl, end)) if now < *end => {
                    *end = now + *ttl;
                    Reply::Renewed { ttl: *ttl }
                }
                _ => {
                    self.revoke(*lease);
                    Reply::LeaseGone
                }
            },
            Request::Inspect(lease) => match self.leases.get(lease) {
                Some(&(ttl, end)) => Reply::Aged {
                    age: Duration::from_secs(ttl.saturating_sub(end - now).as_secs()),
                },
                None => Reply::LeaseGone,
            },
            Request::Revoke(lease) => {
                self.revoke(*lease);
                Reply::Revoked
            }
            Request::Range { prefix } => Reply::Entries {
                revision: self.revision,
                entries: (self.entries.values())
                    .filter(|entry| entry.key.starts_with(prefix))
                    .cloned()
                    .collect(),
            },
            Request::Transaction {
                conditions,
                changes,
            } => self.transact(conditions, changes),
        }
    }

    /// Ends the leases that have run out by `now`.
    pub fn expire(&mut self, now: Moment) {
        while let Some((&lease, _)) = self.leases.iter().find(|(_, (_, end))| *end <= now) {
            self.revoke(lease);
        }
    }

    /// Ends every lease before its time, as an etcd leader does that was stuck and has been replaced.
    pub fn revoke_all(&mut self) {
        self.expire(Moment::NEVER);
    }

    /// Gives every lease its full length again, as a restart or an election does.
    pub fn restart(&mut self, now: Moment) {
        (self.leases.values_mut()).for_each(|(ttl, end)| *end = now + *ttl);
    }

    /// Goes back to `backup`, which may be empty. No lease's name is used again.
    pub fn restore(&mut self, backup: Self, now: Moment) {
        *self = Self {
            last_lease: self.last_lease,
            ..backup
        };
        self.restart(now);
    }

    fn revoke(&mut self, lease: LeaseId) {
        let count = self.entries.len();
        self.leases.remove(&lease);
        self.entries.retain(|_, entry| entry.lease != Some(lease));
        self.revision += u64::from(self.entries.len() < count);
    }

    fn transact(&mut self, conditions: &[Condition], changes: &[Change]) -> Reply {
        let holds = |condition: &Condition| match condition {
            Condition::CreatedAt(key, at) => {
                self.entries.get(key).map_or(0, |it| it.create_revision) == *at
            }
            Condition::ModifiedAt(key, at) => {
                self.entries.get(key).map_or(0, |it| it.mod_revision) == *at
            }
        };
        if !conditions.iter().all(holds) {
            return Reply::Conflict;
        }
        let lacks_lease = |change: &Change| match change {
            Change::Put { lease, .. } => lease.is_some_and(|it| !self.leases.contains_key(&it)),
            Change::Delete(_) => false,
        };
        if changes.iter().any(lacks_lease) {
            return Reply::LeaseGone;
        }

        let next = self.revision + 1;
        for change in changes {
            let has_changed = match change {
                Change::Put { key, value, lease } => {
                    let entry = Entry {
                        key: key.clone(),
                        value: value.clone(),
                        create_revision: self
                            .entries
                            .get(key)
                            .map_or(next, |it| it.create_revision),
                        mod_revision: next,
                        lease: *lease,
                    };
                    self.entries.insert(key.clone(), entry);
                    true
                }
                Change::Delete(key) => self.entries.remove(key).is_some(),
            };
            if has_changed {
                self.revision = next;
            }
        }
        let revision = self.revision;
        Reply::Committed { revision }
    }
}
