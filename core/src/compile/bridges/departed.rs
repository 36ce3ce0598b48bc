//! Compiling the route that delivers what deleted bridges have left.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::{Bridges, nodes};
use crate::compile::links::Links;
use crate::compile::policy;
use crate::plan::DepartedBridges;
use crate::ports::ReceiverPlan;
use crate::ports::settings::Settings;
use crate::routing::extension::Extensions;
use crate::routing::{Chain, Route, RouteContext};
use crate::syntax::{Position, Report, Section};

pub(super) fn read(
    bridges: &Bridges,
    root: &Section<'_>,
    links: &Links,
    settings: &Settings,
    extensions: &Extensions,
) -> DepartedBridges {
    let section = root.section("bridges").named("bridges");
    let sides = bridges.ends.iter().filter_map(|(kind, ends)| {
        let node = section.get(&format!("{}s", kind.name()))?.node.clone();
        let transport = (extensions.transports.iter()).find(|t| t.name() == ends.transport)?;
        let sender = links.senders_by_id.get(&ends.sender_id)?;
        Some((*kind, (node, transport.clone(), sender.clone())))
    });
    let sides = sides.collect();

    // The policy's problems are reported with the bridges' own routes.
    let unheard = Report::new(Path::new(""));
    let entry = json!({"delivery_mode": "shared_outbox", "dispatch_mode": "fan_out"});
    let mut entry = nodes::node(&entry, Position::default());
    if let Some(policy) = section.get("policy") {
        nodes::merge(&mut entry, nodes::entry("policy", policy.node.clone()));
    }
    let entry = Section::root(&entry, &unheard);
    let context = RouteContext {
        receiver: &ReceiverPlan::default(),
        bindings: Vec::new(),
        processors: Chain::default(),
        limits: settings.limits,
        policy: policy::read(&entry.section("policy")),
        extensions,
    };
    DepartedBridges {
        route: Arc::new(Route::read("bridges:deleted", &entry, context)),
        router_id: settings.id.clone(),
        sides,
    }
}
