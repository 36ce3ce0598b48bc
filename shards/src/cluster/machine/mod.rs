//! One replica's part in a cluster, without I/O, clock or thread.

mod decisions;
mod notary;
mod replies;
mod report;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::cluster::Request;
use shardbridge_core::time::Moment;

use self::notary::Notary;
use self::watch::Watch;
use super::Identity;
use super::lease::Lease;
use super::records::{Group, Keys, Records};
use super::tenures::Tenures;
use crate::engine::backlog::Backlog;
use crate::topology::fence::Fence;

/// How often a replica reads the store while there is a group that it could have to take.
const STANDBY_POLL: Duration = Duration::from_millis(100);
/// How often it does otherwise, when only a newcomer can concern it.
const OWNER_POLL: Duration = Duration::from_millis(500);
/// How often it looks whether the links of a fence are closed, which costs no request.
const VACATE_POLL: Duration = Duration::from_millis(5);
const CALL_LIMIT_MIN: Duration = Duration::from_millis(500);
const CALL_LIMIT_MAX: Duration = Duration::from_secs(2);
/// How long it may take to join before it says that it stands by. A live replica of the same name
/// answers sooner, so a process that is to be refused does not report itself ready.
const JOIN_PATIENCE: Duration = Duration::from_millis(1500);

/// What a [`Coordinator`] wants next.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Send this to the store, give it this long, and [`handle`](Coordinator::handle) the outcome.
    Call(Request, Duration),
    /// Poll again at this moment, or sooner.
    Wait(Moment),
    /// It has left the cluster.
    Done,
    /// It has left because it must not run, for this reason.
    Refused(String),
}

/// What the request under way is for.
enum Purpose {
    Lease,
    Read,
    Write,
    /// To put this process's guard, undoubted.
    Guard,
    /// To learn whether another owner has missed a renewal.
    Inspect,
    /// To take a group, whose token is the revision plus this offset.
    Claim(Arc<Fence>, u64),
    /// To delete the guard and leave a true backlog note, before the lease is given up.
    LastWrite,
    Farewell,
}

/// How far a replica has got in leaving.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Presence {
    Serving,
    /// It takes no more sessions.
    Leaving,
    /// Its shards have ended, and the last write is to come.
    Ended,
    /// Only the lease is left.
    Gone,
}

/// Keeps one replica's lease, and grants, extends, releases and revokes its fences.
///
/// Call [`poll`](Self::poll) and do as it says, one call at a time, until it is done.
/// [`wind_down`](Self::wind_down), [`leave`](Self::leave) and [`abandon`](Self::abandon) may come at any
/// time, also during a call.
pub struct Coordinator {
    keys: Keys,
    instance_id: String,
    lock_id: String,
    lease_ttl: Duration,
    lease: Option<Lease>,
    /// No other replica can delete this one's guard before this.
    guarded_until: Moment,
    tenures: Tenures,
    watch: Watch,
    notary: Notary,
    backlog: Backlog,
    /// The request under way, and when it was made.
    call: Option<(Purpose, Moment)>,
    started_at: Moment,

    records: Records,
    spread: BTreeMap<Group, String>,
    /// When the records arrived, unless a write or a failure has outdated them.
    read_at: Option<Moment>,
    changed_at: Moment,

    /// The store's revision and offset when last read, and the highest sum of the two.
    revision: u64,
    offset_seen: Option<u64>,
    token_horizon: u64,

    retry_at: Moment,
    claim_from: Moment,
    rebalance_from: Moment,
    store_error: Option<String>,
    presence: Presence,
    refusal: Option<String>,
}

impl Coordinator {
    /// A replica that has yet to join the others of `bridge_id`.
    pub fn new(bridge_id: &str, identity: Identity, lease_ttl: Duration, now: Moment) -> Self {
        Self {
            keys: Keys::new(bridge_id),
            notary: Notary::new(&identity),
            instance_id: identity.instance_id,
            lock_id: identity.lock_id,
            lease_ttl,
            lease: None,
            guarded_until: now,
            watch: Watch::default(),
            backlog: Backlog::default(),
            tenures: Tenures::default(),
            call: None,
            started_at: now,
            records: Records::default(),
            spread: BTreeMap::new(),
            read_at: None,
            changed_at: now,
            revision: 0,
            offset_seen: None,
            token_horizon: 0,
            retry_at: now,
            claim_from: now,
            rebalance_from: now,
            store_error: None,
            presence: Presence::Serving,
            refusal: None,
        }
    }

    /// Advances to `now`. `fences` are those of the config in force, and may differ from call to call.
    pub fn poll(&mut self, fences: &[Arc<Fence>], now: Moment) -> Step {
        self.tenures.sweep(fences, now);
        let is_kept_out = self.store_error.is_some()
            || (self.membership().is_none() && now >= self.started_at + JOIN_PATIENCE);
        if (is_kept_out || self.is_leaving()) && self.refusal.is_none() {
            stand_by(fences);
        }
        if self.presence == Presence::Ended {
            self.presence = Presence::Gone;
            if let Some(request) = self.last_write(now) {
                return self.ask(Purpose::LastWrite, request, now);
            }
        }
        if self.presence == Presence::Gone {
            return match self.lease.take() {
                Some(lease) => self.ask(Purpose::Farewell, Request::Revoke(lease.id), now),
                None => self.refusal.clone().map_or(Step::Done, Step::Refused),
            };
        }
        if now < self.retry_at {
            return self.wait(self.retry_at, now);
        }

        let Some(lease) = self.lease else {
            let ttl = self.lease_ttl;
            return self.ask(Purpose::Lease, Request::Grant { ttl }, now);
        };
        if now >= lease.renew_at {
            return self.ask(Purpose::Lease, Request::KeepAlive(lease.id), now);
        }
        let has_all = self.membership().is_some() && self.tenures.len() == fences.len();
        let interval = if has_all { OWNER_POLL } else { STANDBY_POLL };
        // Each read that finds the guard undoubted extends the fences.
        let interval = interval.min(self.lease_ttl / 10);
        let Some(read_at) = self.read_at else {
            return self.read(now);
        };
        if let Some((purpose, request)) = self.decide(fences, lease.id, now) {
            return self.ask(purpose, request, now);
        }
        // Only now has every kind of request succeeded that was needed.
        if self.store_error.take().is_some() {
            tracing::info!("the lease store answers again");
        }
        if now >= read_at + interval {
            return self.read(now);
        }
        if let Some(other) = (!has_all).then(|| self.watch.inspect(now)).flatten() {
            return self.ask(Purpose::Inspect, Request::Inspect(other), now);
        }
        self.wait(lease.renew_at.min(read_at + interval), now)
    }

    /// Tells what waits in this replica's outbox. The others learn of it, and its groups stay here.
    pub fn set_backlog(&mut self, backlog: Backlog) {
        self.backlog = backlog;
    }

    /// Takes no more sessions, and keeps those that it has.
    pub fn wind_down(&mut self) {
        self.presence = self.presence.max(Presence::Leaving);
    }

    /// Hands every session over gracefully. It stays a member, whose backlog is not stranded.
    pub fn leave(&mut self) {
        self.wind_down();
        self.tenures.release("before stopping", |_| true);
    }

    /// Gives up the lease without waiting for the shards, for when they have ended.
    pub fn abandon(&mut self) {
        self.presence = self.presence.max(Presence::Ended);
        self.tenures.clear();
    }

    fn is_leaving(&self) -> bool {
        self.presence != Presence::Serving
    }

    fn read(&mut self, now: Moment) -> Step {
        let prefix = self.keys.prefix.clone();
        self.ask(Purpose::Read, Request::Range { prefix }, now)
    }

    fn ask(&mut self, purpose: Purpose, request: Request, now: Moment) -> Step {
        let limit = match request {
            // It may have to connect and log in first, and no fence waits for it.
            Request::Grant { .. } => CALL_LIMIT_MAX,
            _ => (self.lease_ttl / 5).clamp(CALL_LIMIT_MIN, CALL_LIMIT_MAX),
        };
        self.call = Some((purpose, now));
        Step::Call(request, limit)
    }

    fn wait(&self, until: Moment, now: Moment) -> Step {
        if self.tenures.is_any_ending() {
            return Step::Wait(until.min(now + VACATE_POLL));
        }
        Step::Wait(until)
    }
}

/// Tells the shards not to wait for the fences that are still undecided.
fn stand_by(fences: &[Arc<Fence>]) {
    for fence in fences.iter().filter(|fence| !fence.is_decided()) {
        tracing::info!(sessions = ?fence.sessions(), "standing by");
        fence.revoke();
    }
}
