//! Finding the routes that can feed themselves, alone or through others, and having them mark
//! their messages. Rules and filters are not looked at: any binding counts as selected.

mod cycles;
mod flows;
mod usage;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use self::flows::Flows;
use crate::plan::PlannedLink;
use crate::ports::settings::Settings;
use crate::routing::Route;
use crate::routing::loops::Mode;
use crate::syntax::Section;

const NAMED_ROUTES_MAX: usize = 5;

/// Routes that all feed each other.
struct Cycle {
    /// In the order of the file, so the first is no bridge.
    routes: Vec<usize>,
    /// How the first feeds itself, in words.
    way: String,
}

/// What a search of the config has found.
#[derive(Default)]
struct Findings {
    cycles: Vec<Cycle>,
    /// The receivers with a route that is waiting for what their own session sends.
    self_fed: HashSet<String>,
}

/// Sets the loop mode of `routes`, fits `links` to them, and reports on `entries`, which has one for each route.
pub(super) fn guard(
    root: &Section<'_>,
    entries: &[&Section<'_>],
    routes: &mut [Arc<Route>],
    links: &mut [PlannedLink],
    settings: &Settings,
    guards_all: bool,
) {
    let findings = search(routes);
    usage::fit_links(
        links,
        routes,
        findings.as_ref().map(|found| &found.self_fed),
    );
    let (cycles, limits) = (findings.map(|found| found.cycles), settings.limits);
    let mut is_in_cycle = vec![false; routes.len()];
    if cycles.is_none() && !guards_all {
        root.warn(
            "there are too many wildcards and templates to search for loops, so every route marks \
             its messages; set `bridge.loop_guard: true` to confirm that",
        );
    }
    let marks_all = guards_all || cycles.is_none();
    for Cycle {
        routes: members,
        way,
    } in cycles.into_iter().flatten()
    {
        members
            .iter()
            .for_each(|&member| is_in_cycle[member] = true);
        let (entry, hops) = (entries[members[0]], limits.max_hops);
        let finding = format!(
            "it can feed itself{way}. The loop marker filters a copy for a place where the message \
             has been, and dead-letters the message after {hops} hops"
        );
        match entry.get("id").filter(|_| guards_all) {
            Some(id) => id.notice(finding),
            None => entry.warn(format!(
                "{finding}; change the address or the subscription, or set `bridge.loop_guard: true` if the loop is meant"
            )),
        }
    }
    let realm = realm(&settings.id, routes);
    for (route, is_in_cycle) in routes.iter_mut().zip(is_in_cycle) {
        let route = Arc::get_mut(route).expect("no route is shared before the plan is made");
        if (marks_all || is_in_cycle) && !route.has_bridges() {
            (route.guard.mode, route.guard.is_in_cycle) = (Mode::Guard, is_in_cycle);
        }
        route.guard.name_places(realm, &route.bindings);
    }
    if guards_all {
        warn_of_gaps(entries, routes);
    }
}

/// Stands for this deployment: replicas whose sources are exclusive share it, and no other router does.
fn realm(bridge_id: &str, routes: &[Arc<Route>]) -> u64 {
    let sites = routes
        .iter()
        .filter_map(|route| Some(&route.guard.reads.as_ref()?.site));
    let readers = BTreeSet::from_iter(sites.map(|site| (&site.name, &site.reader)));
    xxh3_64(format!("{bridge_id} {readers:?}").as_bytes())
}

/// `None` if the search takes too long.
fn search(routes: &[Arc<Route>]) -> Option<Findings> {
    if routes.iter().all(|route| route.has_bridges()) {
        return Some(Findings::default());
    }
    let mut flows = Flows::new(routes);
    let fed: Vec<_> = routes
        .iter()
        .map(|route| flows.fed_by(route))
        .collect::<Option<_>>()?;
    // The nodes are the routes, and behind them their receivers.
    let node_of = |reader: &usize| routes.len() + reader;
    let to_readers = fed.iter().map(|fed| fed.keys().map(node_of).collect());
    let to_routes = flows.readers.iter().map(|reader| reader.routes.clone());
    let edges: Vec<_> = to_readers.chain(to_routes).collect();

    let cycles = cycles::find(&edges).into_iter().map(|nodes| {
        let members = &nodes[..nodes.partition_point(|&node| node < routes.len())];
        let mut onward: BTreeMap<_, _> = fed[members[0]].clone();
        onward.retain(|reader, _| nodes.binary_search(&node_of(reader)).is_ok());
        let (reader, binding) = onward
            .pop_first()
            .expect("a route in a cycle feeds a receiver in it");
        Cycle {
            way: format!(
                "{}, as binding {binding:?} sends to where receiver {:?} reads",
                through(&members[1..], routes),
                flows.readers[reader].id
            ),
            routes: members.to_vec(),
        }
    });
    let cycles: Vec<_> = cycles.collect();
    let self_fed = usage::self_fed(routes, &flows.readers, &fed, &cycles);
    Some(Findings { cycles, self_fed })
}

fn through(others: &[usize], routes: &[Arc<Route>]) -> String {
    let named = others.iter().take(NAMED_ROUTES_MAX);
    let names: Vec<_> = named
        .map(|&other| format!("{:?}", routes[other].id))
        .collect();
    let names = names.join(", ");
    match others.len() {
        0 => String::new(),
        1 => format!(" through route {names}"),
        2..=NAMED_ROUTES_MAX => format!(" through routes {names}"),
        count => format!(
            " through routes {names} and {} more",
            count - NAMED_ROUTES_MAX
        ),
    }
}

/// Warns once for the routes and once for the bridges of each session that loses their marker.
fn warn_of_gaps(entries: &[&Section<'_>], routes: &[Arc<Route>]) {
    let mut warned = HashSet::new();
    for (entry, route) in entries.iter().zip(routes) {
        let harm = match route.guard.mode {
            Mode::Off => continue,
            Mode::Guard => "a loop through it and another router may never end",
            Mode::Bridge => "another router can bridge a copy again, even without end",
        };
        let written = route
            .bindings
            .iter()
            .filter_map(|binding| binding.sender().writes());
        let sites = (route.guard.reads.iter().map(|reads| &reads.site))
            .chain(written.map(|writes| &writes.site));
        for site in sites {
            if let Some(gap) = &site.marker_gap
                && warned.insert((&site.session, harm))
            {
                let session = site.session.as_deref().unwrap_or_default();
                entry.warn(format!(
                    "session {session:?} cannot carry the loop marker, so {harm}: {gap}"
                ));
            }
        }
    }
}
