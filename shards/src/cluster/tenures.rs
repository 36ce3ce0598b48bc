//! The fences that this replica has granted, each until its links are closed.

use std::sync::Arc;

use shardbridge_core::ports::cluster::Revision;
use shardbridge_core::time::Moment;

use super::records::Records;
use crate::topology::fence::Fence;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Serving,
    Releasing,
    /// The fence is revoked, and the shards have yet to drop its links.
    Ended,
}

struct Tenure {
    fence: Arc<Fence>,
    token: u64,
    /// When its keys were put.
    revision: Revision,
    standing: Standing,
}

impl Tenure {
    fn lose(&mut self, cause: &str) {
        if std::mem::replace(&mut self.standing, Standing::Ended) != Standing::Ended {
            self.fence.revoke();
            let sessions = self.fence.sessions();
            tracing::warn!(?sessions, token = self.token, "ownership is lost: {cause}");
        }
    }
}

#[derive(Default)]
pub(super) struct Tenures(Vec<Tenure>);

impl Tenures {
    pub fn begin(&mut self, fence: Arc<Fence>, token: u64, revision: Revision, until: Moment) {
        tracing::info!(sessions = ?fence.sessions(), token, "this replica is now the owner");
        fence.grant(token, until);
        self.0.push(Tenure {
            fence,
            token,
            revision,
            standing: Standing::Serving,
        });
    }

    /// A fence that has lapsed stays so.
    pub fn extend(&self, until: Moment, now: Moment) {
        for tenure in &self.0 {
            tenure.fence.extend(until, now);
        }
    }

    /// Begins the graceful hand-over of the fences that `should_go` picks.
    pub fn release(&mut self, reason: &str, should_go: impl Fn(&Fence) -> bool) {
        for tenure in &mut self.0 {
            if tenure.standing == Standing::Serving && should_go(&tenure.fence) {
                let sessions = tenure.fence.sessions();
                tracing::info!(?sessions, token = tenure.token, "handing over {reason}");
                tenure.standing = Standing::Releasing;
                tenure.fence.release();
            }
        }
    }

    pub fn lose_all(&mut self, cause: &str) {
        self.0.iter_mut().for_each(|tenure| tenure.lose(cause));
    }

    /// Ends those whose keys are no longer as this replica put them.
    pub fn verify(&mut self, records: &Records, instance_id: &str) {
        for tenure in &mut self.0 {
            let is_ours = |session| {
                records.owners.get(session).is_some_and(|claim| {
                    claim.revision == tenure.revision && claim.value.instance_id == instance_id
                })
            };
            if !tenure.fence.sessions().iter().all(is_ours) {
                tenure.lose("the lease store no longer names this replica");
            }
        }
    }

    /// Notices lapses, and forgets those that are over or whose fence has left `fences`.
    pub fn sweep(&mut self, fences: &[Arc<Fence>], now: Moment) {
        self.0.retain_mut(|tenure| {
            if tenure.fence.token(now).is_none() {
                tenure.lose("the lease was not renewed in time");
            }
            let is_over = (tenure.standing != Standing::Serving && tenure.fence.is_vacated())
                || !fences.iter().any(|fence| Arc::ptr_eq(fence, &tenure.fence));
            if is_over {
                tenure.fence.revoke();
            }
            !is_over
        });
    }

    /// Ends all without waiting for their links.
    pub fn clear(&mut self) {
        self.0.drain(..).for_each(|tenure| tenure.fence.revoke());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether any waits for its links to close.
    pub fn is_any_ending(&self) -> bool {
        self.0
            .iter()
            .any(|tenure| tenure.standing != Standing::Serving)
    }

    /// The sessions whose links may be open.
    pub fn sessions(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|tenure| tenure.fence.sessions())
    }

    /// Whether a link of `session` may be open.
    pub fn covers(&self, session: &String) -> bool {
        self.sessions().any(|covered| covered == session)
    }
}
