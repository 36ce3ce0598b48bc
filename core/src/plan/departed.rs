//! The way out for copies that the outbox holds at the start for a bridge which is no longer listed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::bridges::{Destination, Kind};
use crate::ports::bridging::Side;
use crate::ports::{SenderPlan, Transport};
use crate::routing::{Binding, Route};
use crate::syntax::{Node, Report, Section};

/// Makes the binding of a deleted bridge from its id.
pub struct DepartedBridges {
    /// What such a binding delivers under. It has the bridges' policy, and receives nothing.
    pub route: Arc<Route>,
    pub(crate) router_id: String,
    /// Each side's section of the config, its transport and its sender.
    pub(crate) sides: BTreeMap<Kind, (Node, Arc<dyn Transport>, SenderPlan)>,
}

impl DepartedBridges {
    /// The binding with this id, if that is a bridge's and the config still has its target's side.
    pub fn binding(&self, id: &str) -> Option<Binding> {
        let (source, target) = id.rsplit_once("->")?;
        Destination::parse(source).ok()?;
        let target = Destination::parse(target).ok()?;
        let (node, transport, sender) = self.sides.get(&target.kind())?;
        let report = Report::new(Path::new(""));
        let side = Side {
            kind: target.kind(),
            section: Section::root(node, &report),
            router_id: &self.router_id,
        };
        let address = transport.bridging()?.address(&side, &target).ok()?;
        Binding::fixed(id.into(), sender, &address).ok()
    }
}
