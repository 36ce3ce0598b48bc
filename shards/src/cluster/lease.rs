//! A replica's lease, as far as the replica can vouch for it, and the times that follow from `lease_ttl`.

use std::time::Duration;

use shardbridge_core::ports::cluster::LeaseId;
use shardbridge_core::time::Moment;

/// One part in this many is given up, for clocks that run apart and for writes under way.
const MARGIN_DIVISOR: u32 = 10;
/// etcd counts in whole seconds, so a smaller age cannot be told from none.
const OVERDUE_MIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub id: LeaseId,
    /// A store that keeps time cannot have let it expire before this.
    pub safe_until: Moment,
    pub renew_at: Moment,
}

impl Lease {
    /// The store began counting `ttl` at some time after `sent`, however late its answer is.
    pub fn confirmed(id: LeaseId, ttl: Duration, sent: Moment, now: Moment) -> Self {
        let interval = (overdue_age(guard_wait(ttl)) / 2).min(ttl / 5);
        // A slow store must be left time for other requests.
        let respite = ((now - sent) * 3 / 2).clamp(interval / 4, ttl / 4);
        Self {
            id,
            safe_until: sent + (ttl - ttl / MARGIN_DIVISOR),
            renew_at: (sent + interval).max(now + respite),
        }
    }
}

/// How long a doubt of this replica's guard must stand.
pub(super) fn guard_wait(ttl: Duration) -> Duration {
    ttl - ttl / MARGIN_DIVISOR
}

/// How long its fences last from a request that found its guard undoubted.
pub(super) fn guarded_span(ttl: Duration) -> Duration {
    guard_wait(ttl) - ttl / MARGIN_DIVISOR
}

/// Whether the owner of a guard with this `wait` has missed a renewal.
pub(super) fn is_overdue(age: Duration, wait: Duration) -> bool {
    age >= overdue_age(wait)
}

/// With the wait, it comes to the whole `lease_ttl`.
fn overdue_age(wait: Duration) -> Duration {
    (wait / (MARGIN_DIVISOR - 1)).max(OVERDUE_MIN)
}
