//! `shardbridge status`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use clap::Args;

use super::remote::{self, Remote};
use super::table::Table;
use crate::base::failure::Output;
use crate::base::text::{counted, escape, escape_json, grouped};
use crate::control::{Access, Request};
use crate::observe::status::{
    self, Binding, Link, LinkState, Readiness, Route, RouteState, SharedOutbox, Status,
};

#[derive(Args)]
pub(super) struct Show {
    #[command(flatten)]
    remote: Remote,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Show {
    pub fn execute(self, data_dir: Option<&Path>) -> anyhow::Result<()> {
        let settings = self.remote.locate(data_dir)?;
        let mut answer = Vec::new();
        Access::open(&settings, "status")?.ask(&Request::Status, &mut answer)?;
        let out = &mut io::stdout().lock();
        // As it came, so that keys from a newer router are kept.
        let printed = if self.json {
            writeln!(out, "{}", escape_json(&String::from_utf8_lossy(&answer)))
        } else {
            print(&remote::parse_status(&answer)?, out)
        };
        Ok(printed.map_err(Output::from)?)
    }
}

fn print(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    print_summary(status, out)?;
    if !status.cluster.sessions.is_empty() {
        writeln!(out)?;
        print_sessions(status, out)?;
    }
    if !status.links.is_empty() {
        writeln!(out)?;
        print_links(status, out)?;
    }
    if !status.routes.is_empty() {
        writeln!(out)?;
        print_routes(status, out)?;
    }
    if bindings(status).next().is_some() {
        writeln!(out)?;
        print_bindings(bindings(status), out)?;
    }
    let troubles = troubles(status);
    if !troubles.is_empty() {
        writeln!(out, "\n{}", troubles.join("\n"))?;
    }
    if !status.outboxes.is_empty() {
        writeln!(out)?;
        print_outboxes(status, out)?;
    }
    if let Some(shared) = status
        .cluster
        .outbox
        .as_ref()
        .filter(|it| !it.backlogs.is_empty())
    {
        writeln!(out)?;
        print_shared_outbox(shared, out)?;
    }
    writeln!(out)?;
    print_shards(status, out)
}

fn print_summary(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let (instance, cluster) = (&status.instance, &status.cluster);
    let mut line = |label: &str, value: &str| writeln!(out, "{label:<10}{}", escape(value));
    line("bridge", &instance.bridge_id)?;
    let details = format!(
        "{} (version {}, pid {}, {}, up {})",
        instance.instance_id,
        instance.version,
        instance.pid,
        counted(instance.shards, "shard"),
        humantime::format_duration(Duration::from_secs(instance.uptime_seconds))
    );
    line("instance", &details)?;
    line("state", readiness(status))?;
    let in_cluster = (cluster.outbox.as_ref()).map(|shared| match &shared.error {
        Some(cause) => format!(" here; its database fails: {cause}"),
        None => format!(
            " here, {} in the cluster",
            grouped(shared.backlogs.iter().map(|it| it.messages).sum())
        ),
    });
    line(
        "outbox",
        &format!(
            "{} waiting{}",
            grouped(status.in_outbox),
            in_cluster.unwrap_or_default()
        ),
    )?;
    if let Some(entries) = status.in_dlq {
        line("dlq", &counted(entries as usize, "dead letter"))?;
    }
    if let Some(busiest) = &status.busiest {
        let remedy =
            (busiest.remedy.as_ref()).map(|remedy| format!(", which is the limit; {remedy}"));
        let (thread, percent) = (&busiest.thread, busiest.cpu_share * 100.0);
        line(
            "busiest",
            &format!(
                "thread {thread}, at {percent:.0}% of a core{}",
                remedy.unwrap_or_default()
            ),
        )?;
    }
    let store = &*cluster.store;
    match &cluster.store_error {
        Some(cause) => line(
            "leases",
            &format!("{store} fails, so owners may be out of date: {cause}"),
        )?,
        None => line("leases", store)?,
    }
    if store != "embedded" && !cluster.replicas.is_empty() {
        let names: Vec<_> = (cluster.replicas.iter())
            .map(|replica| {
                let remark = if replica.leaving { " (leaving)" } else { "" };
                format!("{}{remark}", replica.instance_id)
            })
            .collect();
        line("replicas", &names.join(", "))?;
    }
    Ok(())
}

fn print_sessions(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(out, ["EXCLUSIVE SESSION", "OWNER", "TOKEN"]);
    for session in &status.cluster.sessions {
        let owner = match &session.owner {
            Some(owner) if *owner == status.instance.instance_id => format!("{owner} (this one)"),
            Some(owner) => owner.clone(),
            None => "-".to_owned(),
        };
        let token = (session.token).map_or_else(|| "-".to_owned(), |token| token.to_string());
        table.row([&session.id, &owner, &token])?;
    }
    table.finish()
}

pub(super) fn print_links(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let headings = ["LINK", "SHARD", "UNACKNOWLEDGED", "UNDELIVERED", "STATE"];
    let mut table = Table::new(out, headings);
    for link in &status.links {
        let mut state = match link.state {
            LinkState::Up => "up",
            LinkState::Down => "down",
            LinkState::Standby => "standby",
            LinkState::Idle => "idle",
            LinkState::Broken => "broken",
        }
        .to_owned();
        if link.stand_in {
            state += ", as a stand-in";
        }
        if let Some(cause) = &link.cause {
            state = format!("{state}: {cause}");
        }
        let [shard, unacknowledged, undelivered] =
            [link.shard as u64, link.unacknowledged, link.undelivered].map(grouped);
        table.row([&link.name, &shard, &unacknowledged, &undelivered, &state])?;
    }
    table.finish()
}

fn print_routes(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let headings = [
        "ROUTE",
        "STATE",
        "IN FLIGHT",
        "RECEIVED",
        "DELIVERED",
        "FILTERED",
        "DEAD-LETTERED",
        "RETRIES",
        "ABANDONED",
    ];
    let mut table = Table::new(out, headings);
    for route in &status.routes {
        table.row([
            name(route),
            state(route),
            &grouped(route.in_flight),
            &grouped(route.received),
            &grouped(route.delivered),
            &grouped(route.filtered),
            &grouped(route.dead_lettered),
            &grouped(route.retries),
            &grouped(route.abandoned),
        ])?;
    }
    table.finish()
}

/// Every binding, with its route.
pub(super) fn bindings(status: &Status) -> impl Iterator<Item = (&Route, &Binding)> {
    let routes = status.routes.iter();
    routes.flat_map(|route| route.bindings.iter().map(move |binding| (route, binding)))
}

pub(super) fn print_bindings<'a>(
    bindings: impl Iterator<Item = (&'a Route, &'a Binding)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let headings = ["BINDING", "ROUTE", "PATH", "BACKLOG", "REFUSED", "STATE"];
    let mut table = Table::new(out, headings);
    for (route, binding) in bindings {
        let path = match binding.path {
            status::Path::Direct => "direct",
            status::Path::Outbox => "outbox",
        };
        let mut state = match route.state {
            RouteState::Paused => "paused",
            _ if binding.stall.is_some() => "stalled",
            _ => "running",
        }
        .to_owned();
        if binding.left_at_source {
            state += ", with the rest left at the source";
        }
        let [backlog, refused] = [binding.backlog, binding.refused].map(grouped);
        table.row([&binding.id, name(route), path, &backlog, &refused, &state])?;
    }
    table.finish()
}

pub(super) fn print_outboxes(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(out, ["OUTBOX", "MESSAGES", "SIZE", "OLDEST"]);
    for outbox in &status.outboxes {
        let oldest = if outbox.orphaned {
            "no route has this binding".to_owned()
        } else {
            humantime::format_duration(Duration::from_secs(outbox.age_seconds as u64)).to_string()
        };
        let size = indicatif::HumanBytes(outbox.bytes).to_string();
        table.row([&outbox.binding, &grouped(outbox.messages), &size, &oldest])?;
    }
    table.finish()
}

fn print_shared_outbox(shared: &SharedOutbox, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(out, ["SHARED OUTBOX", "MESSAGES", "SIZE", "REPLICA"]);
    for backlog in &shared.backlogs {
        let replica = (backlog.instance_id.as_deref())
            .unwrap_or("none yet; one with this binding takes it over");
        let size = indicatif::HumanBytes(backlog.bytes).to_string();
        table.row([&backlog.binding, &grouped(backlog.messages), &size, replica])?;
    }
    table.finish()
}

fn print_shards(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(
        out,
        ["SHARD", "CPU TIME", "RECEIVED", "ROUTED", "DELIVERED"],
    );
    for (number, shard) in status.shards.iter().enumerate() {
        table.row([
            &number.to_string(),
            &format!("{:.1}s", shard.cpu_seconds),
            &grouped(shard.received),
            &grouped(shard.routed),
            &grouped(shard.delivered),
        ])?;
    }
    table.finish()
}

/// A line for each stall, each broker that drops messages and each stranded backlog. A table would
/// cut the causes.
pub(super) fn troubles(status: &Status) -> Vec<String> {
    let stalled = (status.routes.iter()).filter(|route| route.state == RouteState::Stalled);
    let stranded = status.cluster.stranded.iter().map(|backlog| {
        format!(
            "{backlog}; start a replica on its data directory {}, or if that is gone for good, run \
             `shardbridge forget-backlog` for it",
            backlog.data_dir
        )
    });
    let lines = (stalled.flat_map(stalls))
        .chain(drops(&status.links))
        .chain(stranded);
    lines.map(|line| escape(&line)).collect()
}

/// The route's own cause, and those of its other bindings.
fn stalls(route: &Route) -> impl Iterator<Item = String> {
    let others = (route.bindings.iter())
        .filter_map(Binding::named_stall)
        .filter(|cause| Some(cause) != route.stall.as_ref());
    let causes = route.stall.clone().into_iter().chain(others);
    causes.map(|cause| format!("{} is stalled: {cause}", name(route)))
}

/// Connections of one name go to one broker, and so report the same drops.
fn drops(links: &[Link]) -> impl Iterator<Item = String> {
    let namesakes = links.chunk_by(|one, other| one.name == other.name);
    namesakes.filter_map(|group| {
        let most = group.iter().filter_map(|link| link.broker_drops).max();
        Some(format!(
            "{}: its broker has dropped {} since the link opened, for this client or others; \
             raise the broker's queue limit or retention",
            group[0].name,
            counted(most.filter(|&count| count > 0)? as usize, "message")
        ))
    })
}

pub(super) fn readiness(status: &Status) -> &'static str {
    match status.readiness {
        Readiness::Starting => "starting",
        Readiness::Ready => "ready",
        Readiness::Degraded => "degraded",
        Readiness::Stopping => "stopping",
        Readiness::Redriving => "redriving",
    }
}

pub(super) fn name(route: &Route) -> &str {
    if route.id.is_empty() { "-" } else { &route.id }
}

pub(super) fn state(route: &Route) -> &'static str {
    match route.state {
        RouteState::Running => "running",
        RouteState::Paused => "paused",
        RouteState::Stalled => "stalled",
    }
}
