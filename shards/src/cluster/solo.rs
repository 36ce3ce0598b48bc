//! The only replica, whose lock on its data directory is all the lease that it needs.

use std::sync::Arc;

use shardbridge_core::time::Moment;

use super::{Owner, Ownership, Replica, SessionOwnership, token_floor};
use crate::topology::fence::Fence;

/// Grants every fence, for good.
pub struct Solo {
    instance_id: String,
}

impl Solo {
    /// The coordinator of the replica with this name.
    pub fn new(instance_id: &str) -> Self {
        let instance_id = instance_id.to_owned();
        Self { instance_id }
    }

    /// Grants the fences that have no token. If there are any, `reserve` is asked for a token of at
    /// least the given value, which exceeds all that it has ever returned.
    pub fn grant<E>(
        &self,
        fences: &[Arc<Fence>],
        now: Moment,
        reserve: impl FnOnce(u64) -> Result<u64, E>,
    ) -> Result<(), E> {
        let vacant = || fences.iter().filter(|fence| fence.token(now).is_none());
        if vacant().next().is_some() {
            let token = reserve(token_floor(now))?;
            vacant().for_each(|fence| fence.grant(token, Moment::NEVER));
        }
        Ok(())
    }

    /// This replica, and the tokens of its sessions.
    pub fn ownership(&self, fences: &[Arc<Fence>], now: Moment) -> Ownership {
        let mut sessions = Vec::new();
        for fence in fences {
            let owner = fence.token(now).map(|token| Owner {
                instance_id: self.instance_id.clone(),
                token,
                is_us: true,
            });
            sessions.extend(fence.sessions().iter().map(|session| SessionOwnership {
                session: session.clone(),
                owner: owner.clone(),
            }));
        }
        sessions.sort_by(|left, right| left.session.cmp(&right.session));
        Ownership {
            instance_id: self.instance_id.clone(),
            replicas: vec![Replica {
                instance_id: self.instance_id.clone(),
                is_us: true,
                is_leaving: false,
            }],
            sessions,
            stranded: Vec::new(),
            store_error: None,
        }
    }
}
