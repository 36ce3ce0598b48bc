//! What the store's answers mean.

use std::time::Duration;

use shardbridge_core::ports::cluster::{Entry, Failure, LeaseId, Reply, Revision};
use shardbridge_core::time::Moment;

use super::{Coordinator, Purpose};
use crate::cluster::lease::{Lease, guarded_span};
use crate::cluster::records::Records;
use crate::cluster::spread::spread;

/// The pause after a failure, while a fence depends on the next try, and otherwise.
const OWNER_RETRY: Duration = Duration::from_millis(50);
const STANDBY_RETRY: Duration = Duration::from_millis(250);
/// A login costs the store a password hash, and a wrong one stays wrong for a while.
const REFUSED_RETRY: Duration = Duration::from_secs(1);
/// How long the replicas must have stayed the same before sessions are moved to even them out.
const SETTLE: Duration = Duration::from_secs(1);

impl Coordinator {
    /// Takes the outcome of the last [`Step::Call`](super::Step::Call).
    pub fn handle(&mut self, outcome: Result<Reply, Failure>, now: Moment) {
        let Some((purpose, sent)) = self.call.take() else {
            return;
        };
        if matches!(
            purpose,
            Purpose::Write | Purpose::Guard | Purpose::Claim(..)
        ) {
            self.read_at = None;
        }
        match (purpose, outcome) {
            (Purpose::LastWrite | Purpose::Farewell, Err(failure)) => {
                self.lease = None;
                tracing::warn!(
                    "cannot give up the lease ({failure}); other replicas take over when it expires"
                );
            }
            // The answer only hastens a failover, so there is no harm in having none.
            (Purpose::Inspect, Ok(Reply::Aged { age })) => self.watch.note_age(Some(age), now),
            (Purpose::Inspect, _) => self.watch.note_age(None, now),
            (_, Err(failure)) => self.fail(&failure, now),
            (Purpose::LastWrite | Purpose::Farewell, Ok(_)) => {}
            (_, Ok(Reply::LeaseGone)) => {
                (self.lease, self.read_at) = (None, None);
                self.tenures.lose_all("the lease has ended");
            }
            (Purpose::Lease, Ok(Reply::Granted { lease, ttl })) => {
                self.confirm(lease, ttl, sent, now);
            }
            (Purpose::Lease, Ok(Reply::Renewed { ttl })) if let Some(lease) = self.lease => {
                self.confirm(lease.id, ttl, sent, now);
            }
            (Purpose::Read, Ok(Reply::Entries { revision, entries })) => {
                self.observe(revision, &entries, now);
                if (self.own_guard()).is_some_and(|guard| !guard.value.is_doubted) {
                    self.confirm_guard(sent, now);
                }
            }
            (Purpose::Guard, Ok(Reply::Committed { .. })) => self.confirm_guard(sent, now),
            (Purpose::Claim(fence, offset), Ok(Reply::Committed { revision })) => {
                let token = revision.saturating_add(offset);
                self.token_horizon = self.token_horizon.max(token);
                self.confirm_guard(sent, now);
                if now < self.fences_end() && !self.is_leaving() {
                    (self.tenures).begin(fence, token, revision, self.fences_end());
                }
            }
            (
                Purpose::Write | Purpose::Guard | Purpose::Claim(..),
                Ok(Reply::Committed { .. } | Reply::Conflict),
            ) => {}
            (_, Ok(_)) => {
                let cause = "the answer does not fit the request".to_owned();
                self.fail(&Failure::Refused(cause), now);
            }
        }
    }

    fn confirm(&mut self, id: LeaseId, ttl: Duration, sent: Moment, now: Moment) {
        // A store may lengthen a lease, but the others count on the configured time after data loss.
        self.lease = Some(Lease::confirmed(id, ttl.min(self.lease_ttl), sent, now));
        self.tenures.extend(self.fences_end(), now);
    }

    /// The guard was undoubted at some time after `sent`, so any doubt began later than that.
    fn confirm_guard(&mut self, sent: Moment, now: Moment) {
        self.guarded_until = sent + guarded_span(self.lease_ttl);
        self.tenures.extend(self.fences_end(), now);
    }

    /// The lease counts too, as replicas of the first release know no guards.
    fn fences_end(&self) -> Moment {
        let leased_until = self.lease.map(|lease| lease.safe_until);
        self.guarded_until.min(leased_until.unwrap_or_default())
    }

    fn fail(&mut self, failure: &Failure, now: Moment) {
        let pause = match failure {
            _ if !self.tenures.is_empty() => OWNER_RETRY,
            Failure::Refused(_) => REFUSED_RETRY,
            _ => STANDBY_RETRY,
        };
        (self.retry_at, self.read_at) = (now + pause, None);
        if self.store_error.replace(failure.to_string()).is_none() {
            tracing::warn!(
                "cannot use the lease store ({failure}); exclusive sessions stop unless it is back \
                 within `lease_ttl`"
            );
        }
    }

    fn observe(&mut self, revision: Revision, entries: &[Entry], now: Moment) {
        let records = Records::decode(&self.keys, entries);
        let old = std::mem::replace(&mut self.records, records);
        let records = &self.records;
        if records.members != old.members {
            self.rebalance_from = self.rebalance_from.max(now + SETTLE);
        }
        if (&records.members, &records.owners) != (&old.members, &old.owners) {
            (self.spread, self.changed_at) = (spread(records), now);
        }
        // A group whose guard has just gone is as newly vacant.
        if (old.guards.keys()).any(|lease| !records.guards.contains_key(lease)) {
            self.changed_at = now;
        }
        self.watch.observe(records, &self.lock_id, now);
        self.notary.observe(revision);
        (self.revision, self.read_at) = (revision, Some(now));
        self.tenures.verify(&self.records, &self.instance_id);

        let offset = self.records.offset.as_ref().map(|offset| offset.value);
        if self.offset_seen.is_some() && (offset != self.offset_seen || self.is_store_behind()) {
            // It has forgotten leases, whose holders may not have heard and still have their fences.
            if now >= self.claim_from {
                tracing::warn!("the lease store has lost data; taking no session for `lease_ttl`");
            }
            self.claim_from = now + self.lease_ttl;
        }
        if let Some(offset) = offset {
            self.offset_seen = Some(offset);
            self.token_horizon = self.token_horizon.max(revision.saturating_add(offset));
        }
    }
}
