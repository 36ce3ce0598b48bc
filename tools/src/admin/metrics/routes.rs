//! The metrics of routes, their bindings and their outboxes.

use std::collections::{BTreeMap, HashSet};

use shardbridge_core::message::ReasonCode;
use shardbridge_core::plan::Plan;
use shardbridge_core::routing::DeliveryMode;

use super::Table;
use super::page::Page;
use crate::observe::status::{Binding, Outbox, Path, Route, RouteState, Status};

#[rustfmt::skip]
const OF_ROUTES: &Table<Route> = &[
    ("messages_received_total", "Messages taken from the source, or redriven.", |route| route.received as f64),
    ("messages_copied_total", "Deliveries beyond the first of a message that fans out.", |route| route.copies as f64),
    ("messages_resumed_total", "Deliveries taken up from the outbox of an earlier process.", |route| route.resumed as f64),
    ("messages_delivered_total", "Deliveries that a target accepted.", |route| route.delivered as f64),
    ("messages_abandoned_total", "Messages left to their source, because the lease ended.", |route| route.abandoned as f64),
    ("messages_in_flight", "Messages in memory or in the outbox.", |route| route.in_flight as f64),
    ("retries_total", "Sends that had to be repeated.", |route| route.retries as f64),
    ("route_stalled", "1 while the route holds messages and makes no progress.", |route| (route.state == RouteState::Stalled).into()),
    ("route_paused", "1 while the route is paused.", |route| (route.state == RouteState::Paused).into()),
];

#[rustfmt::skip]
const OF_BINDINGS: &Table<Binding> = &[
    ("binding_delivered_total", "Deliveries that the binding's target accepted.", |binding| binding.delivered as f64),
    ("binding_waiting_messages", "Deliveries in memory, for the target to take.", |binding| binding.waiting as f64),
    ("binding_backlog_messages", "Deliveries in memory or in the outbox, for the target to take.", |binding| binding.backlog as f64),
    ("binding_refused_messages", "Deliveries that the target has refused, and that wait for another attempt.", |binding| binding.refused as f64),
    ("binding_through_outbox", "1 while new messages go through the outbox, and 0 while they go direct.", |binding| (binding.path == Path::Outbox).into()),
    ("binding_left_at_source", "1 while further messages are left at their source.", |binding| binding.left_at_source.into()),
    ("binding_stalled", "1 while the binding's deliveries make no progress.", |binding| binding.stall.is_some().into()),
];

#[rustfmt::skip]
const OF_OUTBOXES: &Table<Outbox> = &[
    ("outbox_messages", "Deliveries in the binding's outbox.", |outbox| outbox.messages as f64),
    ("outbox_bytes", "What counts against the outbox's quota.", |outbox| outbox.bytes as f64),
    ("outbox_oldest_age_seconds", "The age of the outbox's oldest message.", |outbox| outbox.age_seconds),
    ("outbox_orphaned", "1 if the outbox holds messages that no route can deliver.", |outbox| outbox.orphaned.into()),
];

pub(super) fn write(page: &mut Page, status: &Status, plan: &Plan) {
    for (name, help, value) in OF_ROUTES {
        let mut family = page.metric(name, help);
        for route in &status.routes {
            family.sample(&[("route", &route.id)], value(route));
        }
    }
    let help = "Messages dropped on purpose.";
    write_reasons(page, "messages_filtered_total", help, status, |route| {
        &route.filtered_by_reason
    });
    let help = "Messages synced to the dead-letter queue.";
    write_reasons(
        page,
        "messages_dead_lettered_total",
        help,
        status,
        |route| &route.dead_lettered_by_reason,
    );

    for (name, help, value) in OF_BINDINGS {
        let mut family = page.metric(name, help);
        for route in &status.routes {
            for binding in route.bindings.iter().filter(|it| has_been_used(it)) {
                family.sample(
                    &[("route", &route.id), ("binding", &binding.id)],
                    value(binding),
                );
            }
        }
    }
    let outboxes = outboxes(status, plan);
    for (name, help, value) in OF_OUTBOXES {
        let mut family = page.metric(name, help);
        for (binding, outbox) in &outboxes {
            family.sample(&[("binding", binding)], outbox.map_or(0.0, value));
        }
    }
}

/// A config can have thousands of bridges that are idle, and each series costs the server memory.
fn has_been_used(binding: &Binding) -> bool {
    binding.delivered > 0 || binding.backlog > 0 || binding.stall.is_some()
}

/// Writes the zeros too, as `increase()` cannot see the first value of a new series.
fn write_reasons(
    page: &mut Page,
    name: &'static str,
    help: &str,
    status: &Status,
    counts: fn(&Route) -> &BTreeMap<String, u64>,
) {
    let mut family = page.metric(name, help);
    for route in &status.routes {
        for reason in ReasonCode::ALL.map(ReasonCode::name) {
            let count = counts(route).get(reason).unwrap_or(&0);
            family.sample(&[("route", &route.id), ("reason", reason)], count);
        }
    }
}

/// By binding. One that has drained is `None`, and stays listed so that its graph falls to zero.
fn outboxes<'a>(status: &'a Status, plan: &Plan) -> BTreeMap<&'a str, Option<&'a Outbox>> {
    let storing: HashSet<_> = (plan.routes.iter())
        .filter(|route| route.delivery_mode != DeliveryMode::DirectHold)
        .map(|route| &route.id)
        .collect();
    let used = (status.routes.iter())
        .filter(|route| storing.contains(&route.id))
        .flat_map(|route| &route.bindings)
        .filter(|binding| has_been_used(binding));
    let mut outboxes: BTreeMap<_, _> = used.map(|binding| (binding.id.as_str(), None)).collect();
    outboxes.extend((status.outboxes.iter()).map(|outbox| (outbox.binding.as_str(), Some(outbox))));
    outboxes
}
