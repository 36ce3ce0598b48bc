//! Counters and latency histograms. Each shard keeps its own, and a reader merges copies.

use std::time::Duration;

use shardbridge_core::message::ReasonCode;
use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::time::Moment;

use super::latencies::{BucketCount, Latencies, Recorder};

/// A stretch of a message's way whose latency is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stage {
    /// From receiving a message to acknowledging its source.
    SourceAck,
    /// From receiving a message to its target's acceptance.
    TargetAck,
    /// Deciding where a message goes, as the mean of the batch that it was routed in.
    Routing,
    /// From handing a message to the outbox to the end of its sync.
    Commit,
}

impl Stage {
    /// Every stage.
    pub const ALL: [Self; 4] = [
        Self::SourceAck,
        Self::TargetAck,
        Self::Routing,
        Self::Commit,
    ];

    /// The stage as users see it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::SourceAck => "source_ack",
            Self::TargetAck => "target_ack",
            Self::Routing => "routing",
            Self::Commit => "commit",
        }
    }
}

/// What a route has done on one shard. Only the sums over all shards add up: `received`,
/// `copies` and `resumed` come to `delivered`, `filtered`, `dead_lettered`, `abandoned` and what is in flight.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouteCounts {
    /// Messages taken from the source.
    pub received: u64,
    /// Deliveries beyond the first of a message that fans out.
    pub copies: u64,
    /// Deliveries taken up from the outbox of an earlier process.
    pub resumed: u64,
    /// Messages routed on this shard.
    pub routed: u64,
    /// Deliveries that a target accepted.
    pub delivered: u64,
    /// Sends that had to be repeated.
    pub retries: u64,
    /// Messages left for their source to deliver again, because their lease ended.
    pub abandoned: u64,
    /// Messages dropped on purpose, by [`ReasonCode`].
    pub filtered: [u64; ReasonCode::ALL.len()],
    /// Messages synced to the dead-letter queue, by [`ReasonCode`].
    pub dead_lettered: [u64; ReasonCode::ALL.len()],
}

/// The state of every shard. Counts and histograms are cumulative since the start.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// By shard number.
    pub shards: Vec<ShardSnapshot>,
}

/// The state of one shard.
#[derive(Clone, Debug, Default)]
pub struct ShardSnapshot {
    /// Every route. Messages that no route takes count under one with an empty id, if there are any.
    pub routes: Vec<RouteSnapshot>,
    /// The bindings that have had deliveries on this shard, once for each of their routes.
    pub targets: Vec<TargetSnapshot>,
    /// The CPU time that its thread has used.
    pub cpu_time: Duration,
    /// The links that live on this shard.
    pub links: Vec<LinkSnapshot>,
    /// Whether it has not been told to stop.
    pub is_running: bool,
    /// Whether one of its sources has yet to subscribe, or to stand by, for the first time.
    pub is_starting: bool,
}

impl ShardSnapshot {
    /// Whether the shard had ended and gave no answer, so that its counts are missing.
    pub fn is_missing(&self) -> bool {
        !self.is_running && self.routes.is_empty() && self.cpu_time.is_zero()
    }
}

/// A route on one shard.
#[derive(Clone, Debug, Default)]
pub struct RouteSnapshot {
    /// Its id.
    pub id: String,
    /// Whether a reload has removed it.
    pub is_removed: bool,
    /// Whether an operator has paused it.
    pub is_paused: bool,
    /// Why a store keeps its messages waiting, if one does.
    pub obstacle: Option<String>,
    /// Its counters.
    pub counts: RouteCounts,
    /// Latencies in nanoseconds, for the stages that have happened on this shard.
    pub latency: Vec<(Stage, Latencies)>,
}

/// One binding of one route, on one shard.
#[derive(Clone, Debug, Default)]
pub struct TargetSnapshot {
    /// The route's id.
    pub route: String,
    /// The binding's id.
    pub binding: String,
    /// Deliveries that the target accepted.
    pub delivered: u64,
    /// Deliveries that wait in memory for the target.
    pub waiting: u64,
    /// Those of them that the target has refused, and that wait for another attempt.
    pub refused: u64,
    /// Whether its new messages go through the outbox, and not straight to the target.
    pub is_through_outbox: bool,
    /// Those of `waiting` that are in the outbox too. A binding's backlog is its outbox and the rest of `waiting`.
    pub waiting_in_outbox: u64,
    /// Whether more waits at the source, which is left alone as none of its targets takes messages.
    pub is_left_at_source: bool,
    /// The age of the oldest message of its outbox that this shard has in memory.
    pub outbox_age: Duration,
    /// Why it makes no progress, if it does not.
    pub stall: Option<String>,
}

/// What a binding has in the outboxes of all shards.
#[derive(Clone, Debug)]
pub struct OutboxUsage {
    /// The binding's id.
    pub binding: String,
    /// Its deliveries.
    pub messages: u64,
    /// What they count against its quota.
    pub bytes: u64,
    /// Whether no route can deliver them.
    pub is_orphaned: bool,
}

/// How much a snapshot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Counts,
    WithLatency,
}

/// What has become of one leg's deliveries.
#[derive(Clone, Copy, Default)]
pub(crate) struct LegTally {
    pub delivered: u64,
    pub last_ending: Moment,
}

/// A link on one shard.
#[derive(Clone, Debug)]
pub struct LinkSnapshot {
    /// Its name.
    pub name: String,
    /// Why it is not usable, if it is not.
    pub down: Option<String>,
    /// Whether it is closed because another replica has its work.
    pub is_standing_by: bool,
    /// Whether it is down only because no client has come to it.
    pub awaits_client: bool,
    /// Whether it sends under another identity, as another replica has its session.
    pub is_stand_in: bool,
    /// Whether it can never work again.
    pub is_broken: bool,
    /// Messages received and not yet acknowledged.
    pub unacknowledged: u64,
    /// Deliveries that wait for it or for its target.
    pub undelivered: u64,
    /// Headers and properties that it had to re-encode or leave out.
    pub fields_adapted: u64,
    /// How many messages its broker says it has dropped since the link was opened, if it publishes that.
    pub broker_drops: Option<u64>,
    /// How far it has got with the sources of deleted bridges.
    pub retirement: Retirement,
}

#[derive(Default)]
pub(crate) struct RouteMetrics {
    pub counts: RouteCounts,
    /// `None` if no latency is recorded.
    buckets: Option<BucketCount>,
    /// From its first message on this shard.
    recorders: Option<Box<[Recorder; Stage::ALL.len()]>>,
}

impl RouteMetrics {
    pub fn new(buckets: Option<BucketCount>) -> Self {
        Self {
            buckets,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn record(&mut self, stage: Stage, latency: Duration, count: u64) {
        if let Some(buckets) = &self.buckets {
            let new = || Box::new(Stage::ALL.map(|_| Recorder::new(buckets.clone())));
            self.recorders.get_or_insert_with(new)[stage as usize]
                .record(latency.as_nanos() as u64, count);
        }
    }

    pub fn forget_latency(&mut self) {
        if let Some(mut recorders) = self.recorders.take() {
            recorders.iter_mut().for_each(Recorder::clear);
        }
    }

    pub fn snapshot(&mut self, id: &str, detail: Detail) -> RouteSnapshot {
        let recorders = self
            .recorders
            .iter_mut()
            .filter(|_| detail == Detail::WithLatency);
        let latency = (Stage::ALL
            .into_iter()
            .zip(recorders.flat_map(|recorders| recorders.iter_mut())))
        .filter_map(|(stage, recorder)| Some((stage, recorder.latencies()?)));
        RouteSnapshot {
            id: id.into(),
            is_removed: false,
            is_paused: false,
            obstacle: None,
            latency: latency.collect(),
            counts: self.counts.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_counts_every_value_including_the_open_run() {
        let mut metrics = RouteMetrics::new(Some(BucketCount::default()));
        for nanos in [0, 100, 100, 900, 100, 100] {
            metrics.record(Stage::TargetAck, Duration::from_nanos(nanos), 1);
        }
        let [(Stage::TargetAck, histogram)] =
            &metrics.snapshot("route", Detail::WithLatency).latency[..]
        else {
            panic!("only the recorded stage has a histogram");
        };
        assert_eq!(
            [0, 100, 900].map(|nanos| histogram.to_histogram().count_at(nanos)),
            [1, 4, 1]
        );
    }
}
