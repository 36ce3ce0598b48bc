//! The warning that one route's dead target would stop another route.
//!
//! Under `direct_hold` a message keeps its place in the source's window until its target takes it.
//! Routes that share such a window therefore stall together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::plan::PlannedLink;
use crate::routing::{DeliveryMode, Route};
use crate::syntax::Section;

/// A window of unacknowledged messages: a whole link's if its acks are ordered, else a receiver's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Window<'a> {
    link: usize,
    receiver_id: Option<&'a str>,
}

pub(super) fn warn<'a>(
    routes: impl Iterator<Item = (&'a Section<'a>, &'a Arc<Route>)>,
    links: &[PlannedLink],
) {
    let mut windows_by_receiver = HashMap::new();
    let mut links_by_sender = HashMap::new();
    for (link, plan) in links.iter().enumerate() {
        for receiver in &plan.receivers {
            let receiver_id = (!plan.ordered_acks).then_some(receiver.id.as_str());
            windows_by_receiver.insert(receiver.id.as_str(), Window { link, receiver_id });
        }
        links_by_sender.extend(plan.senders.iter().map(|sender| (sender.id.as_str(), link)));
    }

    let mut sharers = BTreeMap::<Window<'_>, Vec<_>>::new();
    for (entry, route) in routes {
        let Some(window) = windows_by_receiver.get(route.receiver_id.as_str()) else {
            continue;
        };
        // The source's own link is left out: when that is down, nothing arrives anyway.
        let awaited: HashSet<usize> = route
            .bindings
            .iter()
            .filter(|_| route.delivery_mode == DeliveryMode::DirectHold)
            .filter_map(|binding| links_by_sender.get(binding.sender_id.as_str()).copied())
            .filter(|link| *link != window.link)
            .collect();
        sharers
            .entry(*window)
            .or_default()
            .push((entry, route, awaited));
    }

    for (window, routes) in sharers {
        let mut holders = BTreeMap::new();
        for (_, route, awaited) in &routes {
            for link in awaited {
                holders.entry(*link).or_insert(&route.id);
            }
        }
        // One warning makes the point for the whole window.
        let coupled = routes.iter().find_map(|(entry, route, awaited)| {
            Some((
                entry,
                route,
                holders.iter().find(|(link, _)| !awaited.contains(link))?,
            ))
        });
        if let Some((entry, route, (target, holder))) = coupled {
            let source = match window.receiver_id {
                Some(id) => format!("receiver \"{id}\""),
                None => links[window.link].name.clone(),
            };
            let (stopped, parted) = match route.has_bridges() {
                true => ("they stop", "the bridges a session of their own"),
                false => ("it stops", "each route its own source connection"),
            };
            entry.warn(format!(
                "{stopped} whenever {} is down, as route \"{holder}\" then holds up {source}, which both read from; give {parted}, or remove the `delivery_mode` of \"{holder}\"",
                links[*target].name
            ));
        }
    }
}
