//! The shards' parts of each route and binding, added up.

use std::collections::{BTreeMap, HashMap, HashSet};

use shardbridge_core::message::ReasonCode;
use shardbridge_core::plan::Plan;
use shardbridge_core::routing::DeliveryMode;
use shardbridge_shards::{OutboxUsage, Snapshot};

use super::{Binding, Outbox, Path, Route, RouteState};

pub(super) fn routes(snapshot: &Snapshot, usage: &[OutboxUsage], plan: &Plan) -> Vec<Route> {
    let (mut routes, mut positions) = (Vec::new(), HashMap::new());
    let parts = (snapshot.shards.iter().enumerate())
        .flat_map(|(number, shard)| shard.routes.iter().map(move |part| (number, part)));
    for (shard, part) in parts.filter(|(_, part)| !part.is_removed) {
        let position = *positions.entry(&part.id).or_insert_with(|| {
            routes.push(Route {
                id: part.id.clone(),
                routed_by_shard: vec![0; snapshot.shards.len()],
                ..Route::default()
            });
            routes.len() - 1
        });
        let (route, counts) = (&mut routes[position], &part.counts);
        route.received += counts.received;
        route.routed_by_shard[shard] += counts.routed;
        route.copies += counts.copies;
        route.resumed += counts.resumed;
        route.delivered += counts.delivered;
        route.retries += counts.retries;
        route.abandoned += counts.abandoned;
        route.filtered += add_reasons(&mut route.filtered_by_reason, &counts.filtered);
        route.dead_lettered +=
            add_reasons(&mut route.dead_lettered_by_reason, &counts.dead_lettered);
        route.stall = route.stall.take().or_else(|| part.obstacle.clone());
        if part.is_paused {
            route.state = RouteState::Paused;
        }
    }

    for ((route, id), binding) in bindings(snapshot, usage, plan) {
        let Some(&position) = positions.get(route) else {
            continue;
        };
        let route = &mut routes[position];
        let id = id.clone();
        let binding = Binding { id, ..binding };
        route.stall = route.stall.take().or_else(|| binding.named_stall());
        route.bindings.push(binding);
    }

    for route in &mut routes {
        // The shards answer one after another, so an end can be seen before its start.
        let ended = route.delivered + route.filtered + route.dead_lettered + route.abandoned;
        route.in_flight = (route.received + route.copies + route.resumed).saturating_sub(ended);
        if route.state != RouteState::Paused && route.stall.is_some() {
            route.state = RouteState::Stalled;
        }
    }
    // The shards list routes in the order that reloads added them.
    let ranks: HashMap<_, _> = plan.routes.iter().map(|route| &route.id).zip(0..).collect();
    routes.sort_by_key(|route| ranks.get(&route.id).copied().unwrap_or(usize::MAX));
    name_holdups(&mut routes, snapshot, plan);
    routes
}

/// A link acknowledges only what is safe on all of its routes, so one that cannot store its messages stops the others.
fn name_holdups(routes: &mut [Route], snapshot: &Snapshot, plan: &Plan) {
    let troubled = routes
        .iter()
        .filter(|route| route.state != RouteState::Running);
    let troubled: HashSet<_> = troubled.map(|route| route.id.clone()).collect();
    if troubled.is_empty() {
        return;
    }
    let shards = || snapshot.shards.iter();
    let cannot_store = shards()
        .flat_map(|shard| &shard.routes)
        .filter(|route| route.obstacle.is_some());
    let cannot_store: HashSet<_> = cannot_store.map(|route| &route.id).collect();
    let waiting = shards()
        .flat_map(|shard| &shard.links)
        .filter(|link| link.unacknowledged > 0);
    let waiting: HashSet<_> = waiting.map(|link| &link.name).collect();
    let link_of: HashMap<_, _> = (plan
        .links
        .iter()
        .filter(|link| waiting.contains(&link.name)))
    .flat_map(|link| {
        link.receivers
            .iter()
            .map(|receiver| (&receiver.id, &link.name))
    })
    .collect();
    let on_waiting_links = || {
        plan.routes
            .iter()
            .filter_map(|route| Some((*link_of.get(&route.receiver_id)?, route)))
    };
    let culprits: HashMap<_, _> = on_waiting_links()
        .filter(|(_, route)| troubled.contains(&route.id))
        .filter(|(_, route)| {
            route.delivery_mode == DeliveryMode::DirectHold || cannot_store.contains(&route.id)
        })
        .collect();
    let held: HashMap<_, _> = on_waiting_links()
        .filter_map(|(link, route)| Some((&route.id, &culprits.get(link)?.id)))
        .collect();
    for route in routes
        .iter_mut()
        .filter(|route| route.state == RouteState::Running)
    {
        route.held_up_by = held.get(&route.id).map(|&culprit| culprit.clone());
    }
}

/// By route and id: those of the config, and any that a reload has removed and that still had work.
fn bindings<'a>(
    snapshot: &'a Snapshot,
    usage: &[OutboxUsage],
    plan: &'a Plan,
) -> BTreeMap<(&'a String, &'a String), Binding> {
    let mut bindings = BTreeMap::<_, Binding>::new();
    for route in &plan.routes {
        for planned in route.bindings.iter() {
            let binding = bindings.entry((&route.id, &planned.id)).or_default();
            if route.delivery_mode == DeliveryMode::SharedOutbox {
                binding.path = Path::Outbox;
            }
        }
    }
    for part in snapshot.shards.iter().flat_map(|shard| &shard.targets) {
        let binding = bindings.entry((&part.route, &part.binding)).or_default();
        binding.delivered += part.delivered;
        binding.waiting += part.waiting;
        binding.backlog += part.waiting.saturating_sub(part.waiting_in_outbox);
        binding.refused += part.refused;
        binding.left_at_source |= part.is_left_at_source;
        binding.stall = binding.stall.take().or_else(|| part.stall.clone());
        if part.is_through_outbox {
            binding.path = Path::Outbox;
        }
    }
    let stored: HashMap<_, _> = usage.iter().map(|it| (&it.binding, it.messages)).collect();
    for ((_, id), binding) in &mut bindings {
        binding.backlog += stored.get(id).unwrap_or(&0);
    }
    bindings
}

pub(super) fn outboxes(usage: Vec<OutboxUsage>, snapshot: &Snapshot) -> Vec<Outbox> {
    let mut ages = HashMap::new();
    for part in snapshot.shards.iter().flat_map(|shard| &shard.targets) {
        let age = ages.entry(&part.binding).or_insert(part.outbox_age);
        *age = part.outbox_age.max(*age);
    }
    let outboxes = usage.into_iter().map(|usage| Outbox {
        age_seconds: ages
            .get(&usage.binding)
            .map_or(0.0, |age| age.as_secs_f64()),
        binding: usage.binding,
        messages: usage.messages,
        bytes: usage.bytes,
        orphaned: usage.is_orphaned,
    });
    outboxes.collect()
}

/// Adds the reasons that have occurred, and returns their sum.
fn add_reasons(by_reason: &mut BTreeMap<String, u64>, counts: &[u64]) -> u64 {
    for code in ReasonCode::ALL {
        let count = counts[code as usize];
        if count > 0 {
            *by_reason.entry(code.name().to_owned()).or_default() += count;
        }
    }
    counts.iter().sum()
}
