//! What a coordinator knows, for people.

use std::collections::BTreeMap;
use std::sync::Arc;

use shardbridge_core::time::Moment;

use super::Coordinator;
use crate::cluster::{Owner, Ownership, Replica, SessionOwnership, StrandedBacklog};
use crate::topology::fence::Fence;

impl Coordinator {
    /// The replicas and owners as last read. Whether this replica owns a session is up to its fence.
    pub fn ownership(&self, fences: &[Arc<Fence>], now: Moment) -> Ownership {
        let is_ours = |lease| self.lease.is_some_and(|ours| Some(ours.id) == lease);
        let mut owners = BTreeMap::new();
        for (session, claim) in &self.records.owners {
            let owner = (!is_ours(claim.lease)).then(|| Owner {
                instance_id: claim.value.instance_id.clone(),
                token: claim.value.token,
                is_us: false,
            });
            owners.insert(session, owner);
        }
        for fence in fences {
            for session in fence.sessions() {
                let owner = owners.entry(session).or_default();
                if let Some(token) = fence.token(now) {
                    *owner = Some(Owner {
                        instance_id: self.instance_id.clone(),
                        token,
                        is_us: true,
                    });
                }
            }
        }

        let replicas = self.records.members.iter().map(|(id, member)| Replica {
            instance_id: id.clone(),
            is_us: is_ours(member.lease),
            is_leaving: member.value.is_leaving,
        });
        let sessions = owners.into_iter().map(|(session, owner)| SessionOwnership {
            session: session.clone(),
            owner,
        });
        let stranded = (self.records.stranded())
            .filter(|(author, _)| !self.notary.writes_as(author))
            .map(|(author, note)| StrandedBacklog::new(author, &note.value));
        Ownership {
            instance_id: self.instance_id.clone(),
            replicas: replicas.collect(),
            sessions: sessions.collect(),
            stranded: stranded.collect(),
            store_error: self.store_error.clone(),
        }
    }
}
