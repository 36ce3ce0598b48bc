//! `/metrics`. It needs no key, so its labels are only names from the config and fixed words.

mod latency;
mod page;
mod routes;

use std::collections::BTreeMap;

use self::page::Page;
use super::reply::{self, Answer};
use crate::control::Running;
use crate::observe::status::{Cluster, Link, LinkState, Readiness, Shard, Status};

/// Metrics of one kind of thing: each one's name, its help, and how it is read.
type Table<T> = [(&'static str, &'static str, fn(&T) -> f64)];

#[rustfmt::skip]
const OF_THE_REPLICA: &Table<Status> = &[
    ("uptime_seconds", "The time since the start.", |status| status.instance.uptime_seconds as f64),
    ("ready", "1 while the readiness check passes.", |status| (status.readiness == Readiness::Ready).into()),
    ("replicas", "The replicas that this one knows of, with itself.", |status| status.cluster.replicas.len().max(1) as f64),
    ("lease_store_up", "0 while the lease store does not answer.", |status| status.cluster.store_error.is_none().into()),
];

#[rustfmt::skip]
const OF_LINKS: &Table<Link> = &[
    ("link_unacknowledged_messages", "Messages received on the link, and not yet acknowledged.", |link| link.unacknowledged as f64),
    ("link_undelivered_messages", "Deliveries that wait for the link, or for its target's answer.", |link| link.undelivered as f64),
];

#[rustfmt::skip]
const OF_SHARDS: &Table<Shard> = &[
    ("shard_cpu_seconds_total", "CPU time of the shard's thread.", |shard| shard.cpu_seconds),
    ("shard_received_total", "Messages read from the connections that live on the shard.", |shard| shard.received as f64),
    ("shard_routed_total", "Messages routed on the shard.", |shard| shard.routed as f64),
    ("shard_delivered_total", "Deliveries made from the shard.", |shard| shard.delivered as f64),
];

/// Worst first.
const LINK_STATES: [(LinkState, &str); 5] = [
    (LinkState::Broken, "broken"),
    (LinkState::Down, "down"),
    (LinkState::Up, "up"),
    (LinkState::Idle, "idle"),
    (LinkState::Standby, "standby"),
];

pub(super) fn answer(router: &Running) -> Answer {
    let snapshot = crate::observe::latency::whole_snapshot(&router.reporter)?;
    let (status, plan) = (router.reporter.status_of(&snapshot), router.reloader.plan());
    let mut page = Page::default();
    write_replica(&mut page, &status);
    routes::write(&mut page, &status, &plan);

    let dlq = router.engine.dead_letters().totals();
    let quota = plan.settings.dlq_bytes_max;
    for (name, help, value) in [
        (
            "dlq_messages",
            "Entries in the dead-letter queue.",
            dlq.entries,
        ),
        ("dlq_bytes", "The size of the dead-letter queue.", dlq.bytes),
        (
            "dlq_quota_bytes",
            "The size at which the dead-letter queue pushes back.",
            quota,
        ),
    ] {
        page.metric(name, help).sample(&[], value);
    }

    write_links(&mut page, &status.links);
    write_sessions(&mut page, &status.cluster, &status.instance.instance_id);
    write_stranded(&mut page, &status.cluster);
    for (name, help, value) in OF_SHARDS {
        let mut family = page.metric(name, help);
        for (number, shard) in status.shards.iter().enumerate() {
            family.sample(&[("shard", &number.to_string())], value(shard));
        }
    }
    latency::write(
        &mut page,
        &crate::observe::latency::parts(snapshot),
        plan.routes.len(),
        status.shards.len(),
    );
    Ok(reply::whole(page::MEDIA_TYPE, page.into_bytes()))
}

fn write_replica(page: &mut Page, status: &Status) {
    let labels = [
        ("bridge_id", status.instance.bridge_id.as_str()),
        ("instance_id", &status.instance.instance_id),
        ("version", &status.instance.version),
    ];
    page.metric("info", "Always 1.").sample(&labels, 1);
    for (name, help, value) in OF_THE_REPLICA {
        page.metric(name, help).sample(&[], value(status));
    }
}

fn write_links(page: &mut Page, links: &[Link]) {
    // A link and its replacement can share a name, and Prometheus refuses a series that comes twice.
    let namesakes = || {
        let groups =
            links.chunk_by(|one, other| one.name == other.name && one.shard == other.shard);
        groups.map(|group| (group[0].name.as_str(), group[0].shard.to_string(), group))
    };
    let mut family = page.metric("link_state", "1 for the state that the link is in.");
    for (name, shard, group) in namesakes() {
        let worst =
            (LINK_STATES.iter()).find(|(state, _)| group.iter().any(|link| link.state == *state));
        for entry @ (_, state) in &LINK_STATES {
            let labels = [("link", name), ("shard", &shard), ("state", state)];
            family.sample(&labels, u8::from(worst == Some(entry)));
        }
    }
    for (metric, help, value) in OF_LINKS {
        let mut family = page.metric(metric, help);
        for (name, shard, group) in namesakes() {
            family.sample(
                &[("link", name), ("shard", &shard)],
                group.iter().map(value).sum::<f64>(),
            );
        }
    }
    let mut family = page.metric(
        "broker_dropped_messages_total",
        "Messages that the link's broker says it has dropped, for any client, since the link opened.",
    );
    for (name, shard, group) in namesakes() {
        if let Some(count) = group.iter().filter_map(|link| link.broker_drops).max() {
            family.sample(&[("link", name), ("shard", &shard)], count);
        }
    }
}

fn write_stranded(page: &mut Page, cluster: &Cluster) {
    // One replica can have left several directories behind.
    let mut by_replica = BTreeMap::<&str, u64>::new();
    for backlog in &cluster.stranded {
        let messages = by_replica.entry(&backlog.instance_id).or_default();
        *messages = messages.saturating_add(backlog.messages);
    }
    let mut family = page.metric(
        "stranded_messages",
        "Deliveries in the outbox of a replica that is dead or stopped.",
    );
    for (replica, messages) in by_replica {
        family.sample(&[("replica", replica)], messages);
    }
}

fn write_sessions(page: &mut Page, cluster: &Cluster, own_id: &str) {
    let mut family = page.metric(
        "session_owned",
        "1 while this replica owns the exclusive session.",
    );
    for session in &cluster.sessions {
        let is_owned = session.owner.as_deref() == Some(own_id);
        family.sample(&[("session", &session.id)], u8::from(is_owned));
    }
    let mut family = page.metric(
        "session_has_owner",
        "1 while any replica owns the exclusive session.",
    );
    for session in &cluster.sessions {
        family.sample(
            &[("session", &session.id)],
            u8::from(session.owner.is_some()),
        );
    }
    let mut family = page.metric("session_fencing_token", "The token of the session's owner.");
    for session in &cluster.sessions {
        if let Some(token) = session.token {
            family.sample(&[("session", &session.id)], token);
        }
    }
}
