//! The state of a running router as one document, which every view of it is drawn from.
//!
//! Scripts read it as JSON, so keys are added and never renamed.

mod busiest;
mod latency;
mod reporter;
mod routes;
mod stranded;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use busiest::Busiest;
pub(crate) use reporter::{CurrentPlan, Reporter};
pub(crate) use stranded::Stranded;

/// One replica at one moment. Counts start with its process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub instance: Instance,
    pub readiness: Readiness,
    /// Sorted by name and shard.
    pub links: Vec<Link>,
    /// In the config's order.
    pub routes: Vec<Route>,
    /// How far back the routes' latencies go.
    pub latency_seconds: f64,
    /// `bridge.record_latency`.
    #[serde(default)]
    pub records_latency: bool,
    /// Deliveries that wait in this replica's outbox.
    pub in_outbox: u64,
    /// The entries of the dead-letter queue, where a reader has asked for them. A shared one has those of all replicas.
    #[serde(default)]
    pub in_dlq: Option<u64>,
    /// The bindings that have deliveries in the outbox.
    pub outboxes: Vec<Outbox>,
    /// By number.
    pub shards: Vec<Shard>,
    #[serde(default)]
    pub busiest: Option<Busiest>,
    pub cluster: Cluster,
}

/// What `shardbridge health` is told.
#[derive(Serialize, Deserialize)]
pub(crate) struct Health {
    pub status: Readiness,
    pub is_ready: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub bridge_id: String,
    pub instance_id: String,
    pub version: String,
    pub pid: u32,
    pub shards: usize,
    pub uptime_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Readiness {
    /// Some receiver has yet to subscribe or to stand by.
    Starting,
    Ready,
    /// It has been ready, and now a link or the lease store is out of reach.
    Degraded,
    Stopping,
    /// It is a `dlq redrive`, which receives nothing.
    Redriving,
}

/// A connection, or what stands for one, on one shard.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Link {
    pub name: String,
    pub shard: usize,
    pub state: LinkState,
    /// Why it is down or broken.
    pub cause: Option<String>,
    /// Whether it sends under the `-drain-` identity, for a session that another replica has.
    pub stand_in: bool,
    pub unacknowledged: u64,
    pub undelivered: u64,
    /// Headers and properties that it had to re-encode or leave out.
    pub fields_adapted: u64,
    /// What its broker says it has dropped, for any client, since the link opened.
    pub broker_drops: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LinkState {
    Up,
    Down,
    /// Closed, because this replica does not own its work.
    Standby,
    /// It waits for a client, which is no fault.
    Idle,
    Broken,
}

impl Link {
    pub fn is_faulty(&self) -> bool {
        matches!(self.state, LinkState::Down | LinkState::Broken)
    }
}

/// A route over all shards. `received`, `copies` and `resumed` add up to `delivered`, `filtered`,
/// `dead_lettered`, `abandoned` and `in_flight`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Route {
    /// Empty for messages that no route took.
    pub id: String,
    pub state: RouteState,
    /// Why it holds messages and makes no progress, if it does.
    pub stall: Option<String>,
    /// A stalled or paused route that keeps the source of both waiting.
    #[serde(default)]
    pub held_up_by: Option<String>,
    pub received: u64,
    /// The messages that each shard has routed.
    #[serde(default)]
    pub routed_by_shard: Vec<u64>,
    /// Deliveries beyond the first of a message that fans out.
    pub copies: u64,
    /// Deliveries taken up from the outbox of an earlier process.
    pub resumed: u64,
    /// In memory or in the outbox.
    pub in_flight: u64,
    pub delivered: u64,
    pub filtered: u64,
    pub dead_lettered: u64,
    pub retries: u64,
    /// Left for the source to deliver again, because the lease ended.
    pub abandoned: u64,
    pub filtered_by_reason: BTreeMap<String, u64>,
    pub dead_lettered_by_reason: BTreeMap<String, u64>,
    /// Sorted by id.
    pub bindings: Vec<Binding>,
    /// By stage, for those that have happened lately.
    #[serde(default)]
    pub latency: BTreeMap<String, Latency>,
}

/// One stage of one route, to three significant digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Latency {
    pub count: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RouteState {
    #[default]
    Running,
    Paused,
    Stalled,
}

/// One binding of one route.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub id: String,
    pub delivered: u64,
    /// In memory, for the target to take.
    pub waiting: u64,
    #[serde(default)]
    pub path: Path,
    /// All that this replica holds for it, in memory and in the outbox. Routes that share a binding
    /// share its outbox.
    #[serde(default)]
    pub backlog: u64,
    /// Deliveries that the target has refused, and that wait for another attempt.
    #[serde(default)]
    pub refused: u64,
    /// Whether more waits at the source, which is not fetched from.
    #[serde(default)]
    pub left_at_source: bool,
    pub stall: Option<String>,
}

impl Binding {
    /// Its stall, as its route gives it.
    pub fn named_stall(&self) -> Option<String> {
        Some(format!("binding {:?}: {}", self.id, self.stall.as_ref()?))
    }
}

/// The way that a binding's new messages take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Path {
    #[default]
    Direct,
    Outbox,
}

/// What one binding has in the outbox.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Outbox {
    pub binding: String,
    pub messages: u64,
    pub bytes: u64,
    /// Of its oldest message.
    pub age_seconds: f64,
    /// Whether no route can deliver it.
    pub orphaned: bool,
}

/// The work of one shard.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub cpu_seconds: f64,
    pub received: u64,
    pub routed: u64,
    pub delivered: u64,
}

/// Who owns what, as this replica last saw it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub store: String,
    /// Why the store is not answering, in which case the rest may be out of date.
    pub store_error: Option<String>,
    pub replicas: Vec<Replica>,
    pub sessions: Vec<Session>,
    #[serde(default)]
    pub stranded: Vec<Stranded>,
    /// Set if the outbox is shared.
    #[serde(default)]
    pub outbox: Option<SharedOutbox>,
}

/// The outbox of all replicas.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SharedOutbox {
    /// Why its database is not answering, in which case the backlogs may be out of date.
    pub error: Option<String>,
    /// Sorted by binding.
    pub backlogs: Vec<SharedBacklog>,
}

/// What one replica has of one binding.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SharedBacklog {
    pub binding: String,
    /// `None` until a replica that can deliver it takes it over.
    pub instance_id: Option<String>,
    pub messages: u64,
    pub bytes: u64,
}

impl Cluster {
    /// Whether a store that replicas share is out of reach.
    pub fn is_cut_off(&self) -> bool {
        self.store_error.is_some()
            || self
                .outbox
                .as_ref()
                .is_some_and(|outbox| outbox.error.is_some())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Replica {
    pub instance_id: String,
    pub leaving: bool,
}

/// An exclusive session. It has a token exactly when it has an owner.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Session {
    pub id: String,
    pub owner: Option<String>,
    pub token: Option<u64>,
}
