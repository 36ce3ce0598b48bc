//! What the routes make of each link's messages, which decides how it had best subscribe.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::Cycle;
use super::flows::Reader;
use crate::plan::PlannedLink;
use crate::ports::SourceUse;
use crate::ports::places::Site;
use crate::routing::Route;

/// Fits each link to its routes. Without `self_fed`, any receiver may be among those.
pub(super) fn fit_links(
    links: &mut [PlannedLink],
    routes: &[Arc<Route>],
    self_fed: Option<&HashSet<String>>,
) {
    let is_mirror = |route: &&Arc<Route>| {
        (route.bindings.iter()).any(|binding| binding.sender().mirrors_retained())
    };
    let mirrored: HashSet<_> = (routes.iter().filter(is_mirror))
        .map(|route| &route.receiver_id)
        .collect();
    for link in links {
        let ids = || link.receivers.iter().map(|receiver| &receiver.id);
        let usage = SourceUse {
            mirrors_retained: ids().any(|id| mirrored.contains(id)),
            needs_own_messages: ids().any(|id| self_fed.is_none_or(|fed| fed.contains(id))),
        };
        if let Some(fitted) = link.connector.fitted_to(usage) {
            link.plan.connector = fitted;
        }
    }
}

/// The receivers that get what their own session sends, unless all that their routes would do is send it back.
pub(super) fn self_fed(
    routes: &[Arc<Route>],
    readers: &[Reader<'_>],
    fed: &[BTreeMap<usize, &str>],
    cycles: &[Cycle],
) -> HashSet<String> {
    let cycle_of: HashMap<usize, usize> = (cycles.iter().enumerate())
        .flat_map(|(number, cycle)| cycle.routes.iter().map(move |&route| (route, number)))
        .collect();
    let mut receivers = HashSet::new();
    for (feeder, fed) in fed.iter().enumerate() {
        let origin = routes[feeder]
            .guard
            .reads
            .as_ref()
            .map(|reads| &reads.site.name);
        for reader in fed.keys().map(|&position| &readers[position]) {
            let own = &reader.reads.site;
            let sends_back = |&route: &usize| {
                origin != Some(&own.name)
                    && cycle_of
                        .get(&route)
                        .is_some_and(|cycle| Some(cycle) == cycle_of.get(&feeder))
                    && targets(&routes[route]).all(|site| site.map(|site| &site.name) == origin)
            };
            if !receivers.contains(reader.id)
                && targets(&routes[feeder])
                    .flatten()
                    .any(|site| site.session == own.session)
                && !reader.routes.iter().all(sends_back)
            {
                receivers.insert(reader.id.to_owned());
            }
        }
    }
    receivers
}

fn targets(route: &Route) -> impl Iterator<Item = Option<&Site>> {
    (route.bindings.iter()).map(|binding| Some(&binding.sender().writes()?.site))
}
