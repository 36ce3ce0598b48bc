//! What a reload changes: the next topology, and what becomes of each link.

use std::sync::Arc;

use shardbridge_core::plan::Plan;
use typed_index_collections::TiVec;

use super::quota::Quotas;
use super::{LinkIndex, PlacedLink, Topology};

/// One step of a reload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// The links that will close stop receiving, and settle what they have received.
    StopSources,
    /// Nothing new is admitted or taken from an outbox, and all work moves one hop on.
    Hold,
    /// The links that will close finish their sends, and close.
    CloseLinks,
    Swap,
    /// Deliveries whose sender has gone move to their binding's new one.
    Move,
    Resume,
}

/// What a reload does to a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkChange {
    /// Nothing.
    Kept,
    /// It takes its new endpoints without reconnecting.
    Adjusted,
    /// It closes, and opens anew.
    Replaced,
    /// It closes.
    Removed,
    /// It opens.
    Added,
}

impl LinkChange {
    pub(crate) fn closes(self) -> bool {
        matches!(self, Self::Replaced | Self::Removed)
    }

    fn between(old: Option<&PlacedLink>, new: &PlacedLink) -> Self {
        let (old, new) = match (old.filter(|old| old.is_live), new.is_live) {
            (None, false) => return Self::Kept,
            (None, true) => return Self::Added,
            (Some(_), false) => return Self::Removed,
            (Some(old), true) => (old, new),
        };
        let fence = |link: &PlacedLink| link.fence.as_ref().map(Arc::as_ptr);
        let (before, after) = (old.plan.fingerprint, new.plan.fingerprint);
        // A link learns when it opens whether it receives, and its hold whether it is a source's.
        let changes_role = old.takes_arrivals() != new.takes_arrivals()
            || (new.fence.is_some() && old.receives() != new.receives());
        if before.session != after.session || fence(old) != fence(new) || changes_role {
            Self::Replaced
        } else if before.endpoints == after.endpoints {
            Self::Kept
        } else if old.plan.connector.can_become(&*new.plan.connector) {
            Self::Adjusted
        } else {
            Self::Replaced
        }
    }
}

/// What the shards change to.
pub(crate) struct Transition {
    pub topology: Arc<Topology>,
    pub quotas: Arc<Quotas>,
    pub changes: TiVec<LinkIndex, LinkChange>,
}

impl Transition {
    /// From `old` to `plan`. The error names an endpoint that has no link.
    pub fn new(old: &Topology, quotas: &Quotas, plan: &Plan) -> Result<Self, String> {
        let topology = Arc::new(old.with(plan)?);
        let links = topology.links.iter_enumerated();
        let changes = links.map(|(index, link)| LinkChange::between(old.links.get(index), link));
        Ok(Self {
            changes: changes.collect(),
            quotas: Arc::new(quotas.grown_to(topology.bindings.len())),
            topology,
        })
    }

    /// The name of a link that changes, and can do so only at a restart.
    pub fn needs_restart(&self) -> Option<&str> {
        let mut links = self.topology.links.iter().zip(&self.changes);
        let (link, _) = links.find(|(link, change)| {
            **change != LinkChange::Kept && link.plan.connector.needs_restart()
        })?;
        Some(&link.plan.name)
    }
}
