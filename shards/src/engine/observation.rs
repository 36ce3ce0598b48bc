//! Watching a running engine, and pausing its routes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use shardbridge_core::routing::MessageSelector;

use super::assembly::Remote;
use super::{EngineHandle, lock};
use crate::observe::metrics::{Detail, OutboxUsage, ShardSnapshot, Snapshot};
use crate::observe::tap::Tap;
use crate::observe::trace::Spans;
use crate::shard::mail::control::Command;
use crate::store::outbox::Overview;

/// How long a stop waits for the shards to say how they fare.
const SURVEY_PATIENCE: Duration = Duration::from_millis(200);

impl EngineHandle {
    /// The state of every shard. That of a shard which has ended is empty.
    pub fn snapshot(&self) -> Snapshot {
        self.survey(Detail::WithLatency)
    }

    /// As [`snapshot`](Self::snapshot) without the histograms, whose copying is most of its cost.
    pub fn counts(&self) -> Snapshot {
        self.survey(Detail::Counts)
    }

    /// The bindings that have messages in the outboxes.
    pub fn outbox_usage(&self) -> Vec<OutboxUsage> {
        let current = lock(&self.current).clone();
        let (bindings, mut totals) = (&current.topology.bindings, BTreeMap::new());
        for (index, binding) in bindings.iter_enumerated() {
            if let (messages @ 1.., bytes) = current.quotas.usage(index) {
                let shown = binding.main_line.unwrap_or(index);
                let total = totals.entry(shown).or_insert_with(|| OutboxUsage {
                    binding: bindings[shown].id.to_string(),
                    messages: 0,
                    bytes: 0,
                    is_orphaned: binding.legs.is_empty(),
                });
                (total.messages, total.bytes) = (total.messages + messages, total.bytes + bytes);
            }
        }
        totals.into_values().collect()
    }

    /// The backlogs of all replicas, if the outbox is shared.
    pub fn shared_outbox(&self) -> Option<Arc<Overview>> {
        self.tenancy.as_ref().map(|tenancy| tenancy.overview())
    }

    /// The spans of sampled messages, if the config has `telemetry`.
    pub fn spans(&self) -> Option<Arc<Spans>> {
        self.spans.clone()
    }

    /// Stops a route from taking messages and from draining its outbox, or lets it go on. What it is
    /// sending is finished. False if there is no such route.
    pub fn set_paused(&self, route: &str, is_paused: bool) -> bool {
        let route = lock(&self.current).topology.route_named(route);
        route
            .inspect(|&route| {
                self.remotes
                    .iter()
                    .for_each(|remote| remote.tell(Command::Pause(route, is_paused)))
            })
            .is_some()
    }

    /// Samples a route, if there is such a one: up to `per_second` messages a second over all shards.
    pub fn tap(
        &self,
        route: &str,
        selector: Option<MessageSelector>,
        per_second: u32,
    ) -> Option<Tap> {
        let route = lock(&self.current).topology.route_named(route)?;
        let (tap, probe) = Tap::new(selector, per_second);
        self.remotes
            .iter()
            .for_each(|remote| remote.tell(Command::Tap(route, probe.clone())));
        Some(tap)
    }

    /// Whether there is a backlog, and every binding that has one is stalled or paused.
    pub(super) fn is_backlog_stuck(&self) -> bool {
        if self.in_outbox() == 0 {
            return false;
        }
        let deadline = Instant::now() + SURVEY_PATIENCE;
        let shards: Vec<_> = (self.ask_shards(Detail::Counts).iter())
            .flat_map(|answer| answer.recv_deadline(deadline))
            .collect();
        let paused: HashSet<_> = (shards.iter().flat_map(|shard| &shard.routes))
            .filter_map(|route| route.is_paused.then_some(&route.id))
            .collect();
        let stuck: HashSet<_> = (shards.iter().flat_map(|shard| &shard.targets))
            .filter(|target| target.stall.is_some() || paused.contains(&target.route))
            .map(|target| &target.binding)
            .collect();
        (self.outbox_usage().iter()).all(|it| it.is_orphaned || stuck.contains(&it.binding))
    }

    /// Where each shard's answer will be.
    pub(super) fn ask_shards(&self, detail: Detail) -> Vec<Receiver<ShardSnapshot>> {
        let ask = |remote: &Remote| {
            let (reply, answer) = crossbeam_channel::bounded(1);
            remote.tell(Command::Snapshot(detail, reply));
            answer
        };
        self.remotes.iter().map(ask).collect()
    }

    fn survey(&self, detail: Detail) -> Snapshot {
        Snapshot {
            shards: (self.ask_shards(detail).iter())
                .map(|answer| answer.recv().unwrap_or_default())
                .collect(),
        }
    }
}
