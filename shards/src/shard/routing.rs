//! Routing: a route decides on a message, and hands it to egress.

use std::time::Duration;

use shardbridge_core::plan::DeliveryMode;
use shardbridge_core::ports::FENCE_HEADER;
use shardbridge_core::routing::Verdict;
use shardbridge_core::time::Moment;

use super::{Pass, Shard};
use crate::fence::UNFENCED;
use crate::metrics::Stage;
use crate::work::Job;

/// After a message of this size the workspace is made anew, once none has come for a while.
const LARGE_BYTES: usize = 256 << 10;
const WORKSPACE_KEPT: Duration = Duration::from_secs(2);

/// Counts the messages of a batch by route, so that two clock readings time them all.
#[derive(Default)]
pub(super) struct RoutingTally {
    counts: Vec<u64>,
    touched: Vec<u32>,
    /// By route.
    overrides: Vec<IgnoredOverrides>,
}

/// Logs a route's ignored overrides, which messages can cause, at a bounded rate.
#[derive(Clone, Default)]
struct IgnoredOverrides {
    unlogged: u64,
    next_log: Option<Moment>,
}

impl IgnoredOverrides {
    const LOG_INTERVAL: Duration = Duration::from_secs(10);

    #[cold]
    fn note(&mut self, route: &str, quoted_name: &str, now: Moment) {
        self.unlogged += 1;
        if self.next_log.is_none_or(|next_log| now >= next_log) {
            let count = std::mem::take(&mut self.unlogged);
            tracing::warn!(
                count,
                ?route,
                "the route override {quoted_name} is ignored, as it is not among the route's `bindings`"
            );
            self.next_log = Some(now + Self::LOG_INTERVAL);
        }
    }
}

impl RoutingTally {
    pub fn resize(&mut self, route_count: usize) {
        self.counts.resize(route_count, 0);
        self.overrides.resize_with(route_count, Default::default);
    }

    pub fn is_empty(&self) -> bool {
        self.touched.is_empty()
    }

    #[inline]
    fn add(&mut self, route: u32) {
        let count = &mut self.counts[route as usize];
        if *count == 0 {
            self.touched.push(route);
        }
        *count += 1;
    }
}

impl Shard {
    pub(super) fn trim_workspace(&mut self, now: Moment) {
        if now >= self.workspace_expiry {
            (self.workspace, self.workspace_expiry) = (Default::default(), Moment::NEVER);
        }
        self.deadline = self.deadline.min(self.workspace_expiry);
    }

    #[inline(always)]
    pub(super) fn route(&mut self, mut job: Job, pass: Pass<'_>) {
        let placed = &pass.topology.routes[job.route as usize];
        self.tally.add(job.route);
        if job.message.envelope.size_bytes() > LARGE_BYTES {
            self.workspace_expiry = pass.now.moment + WORKSPACE_KEPT;
        }
        let verdict = placed.route.decide(
            &mut job.message.envelope,
            pass.now.unix_ms,
            &mut self.workspace,
        );
        if let Some(name) = &self.workspace.ignored_override {
            self.tally.overrides[job.route as usize].note(&placed.route.id, name, pass.now.moment);
        }
        for probe in self
            .probes
            .iter_mut()
            .filter(|probe| probe.route == job.route)
        {
            probe.offer(
                &job.message.envelope,
                (&placed.route, &verdict, &self.workspace.dispatches),
                self.index,
                pass.now,
            );
        }
        match verdict {
            Verdict::Filtered(reason) => {
                self.exits
                    .filter(job.route, job.message.origin, reason.code)
            }
            Verdict::DeadLetter { reason, binding } => {
                self.exits.end_unroutable(job, reason, binding, pass)
            }
            Verdict::Deliver => {
                self.exits
                    .count_looped(job.route, self.workspace.looped_copies);
                let mut message = job.message;
                if placed.route.has_late_key() {
                    message.key = self.workspace.late_key.or(message.key);
                }
                // Its own token is the only one that it may carry.
                if message.token != UNFENCED && placed.route.may_keep_reserved_headers() {
                    message
                        .envelope
                        .retain_headers(|name| !name.eq_ignore_ascii_case(FENCE_HEADER.as_bytes()));
                }
                let copies = self.workspace.dispatches.len() as u64 - 1;
                self.exits.metrics[job.route as usize].counts.copies += copies;
                match placed.route.delivery_mode {
                    DeliveryMode::SharedOutbox => self.store(message, job.route, pass),
                    _ => self.dispatch(message, job.route, pass),
                }
            }
        }
    }

    /// Shares the time from `start` to `end` among the messages routed in it.
    pub(super) fn record_routing(&mut self, start: Moment, end: Moment) {
        let RoutingTally {
            counts, touched, ..
        } = &mut self.tally;
        let total: u64 = touched.iter().map(|&route| counts[route as usize]).sum();
        let mean = (end - start) / total.clamp(1, u32::MAX.into()) as u32;
        for route in touched.drain(..) {
            let count = std::mem::take(&mut counts[route as usize]);
            let metrics = &mut self.exits.metrics[route as usize];
            metrics.counts.routed += count;
            metrics.record(Stage::Routing, mean, count);
        }
    }
}
