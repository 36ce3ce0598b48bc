//! Routing: a route decides on a message, and hands it to egress.

use std::time::Duration;

use shardbridge_core::ports::{FENCE_HEADER, Io};
use shardbridge_core::routing::{DeliveryMode, Piece, Verdict, Workspace};
use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use super::egress::{Egress, Onward};
use super::exits::Exits;
use super::pass::Pass;
use super::repeats::Repeats;
use super::work::{Decided, Job, Message, Waiter, serial_of_piece};
use crate::observe::metrics::Stage;
use crate::observe::tap::Probe;
use crate::topology::fence::UNFENCED;
use crate::topology::{DELIVERY_COST_BYTES, RouteIndex, Topology};

/// After a message of this size the workspace is made anew, once none has come for a while.
const LARGE_BYTES: usize = 256 << 10;
const WORKSPACE_KEPT: Duration = Duration::from_secs(2);

/// Counts the messages of a batch by route, so that two clock readings time them all.
#[derive(Default)]
struct RoutingTally {
    counts: TiVec<RouteIndex, u64>,
    touched: Vec<RouteIndex>,
    overrides: TiVec<RouteIndex, IgnoredOverrides>,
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
    fn resize(&mut self, route_count: usize) {
        self.counts.resize(route_count, 0);
        self.overrides.resize_with(route_count, Default::default);
    }

    #[inline]
    fn add(&mut self, route: RouteIndex) {
        let count = &mut self.counts[route];
        if *count == 0 {
            self.touched.push(route);
        }
        *count += 1;
    }
}

pub(super) struct Router {
    workspace: Workspace,
    /// When the workspace gives back what a large message has made it take.
    workspace_expiry: Moment,
    tally: RoutingTally,
    probes: Vec<(RouteIndex, Probe)>,
    repeats: Repeats,
}

impl Router {
    pub fn new() -> Self {
        Self {
            workspace: Workspace::default(),
            workspace_expiry: Moment::NEVER,
            tally: RoutingTally::default(),
            probes: Vec::new(),
            repeats: Repeats::default(),
        }
    }

    pub fn adopt(&mut self, topology: &Topology) {
        self.tally.resize(topology.routes.len());
    }

    /// Lends its workspace for a decision that is not counted as routing.
    pub fn workspace(&mut self) -> &mut Workspace {
        &mut self.workspace
    }

    pub fn repeats(&mut self) -> &mut Repeats {
        &mut self.repeats
    }

    pub fn check_invariants(&self) {
        self.repeats.check_invariants();
    }

    pub fn tap(&mut self, route: RouteIndex, probe: Probe) {
        self.probes.push((route, probe));
    }

    /// Drops the probes whose readers have gone.
    pub fn renew_probes(&mut self, now: Moment) {
        self.probes.retain_mut(|(_, probe)| probe.renew(now));
    }

    pub fn trim_workspace(&mut self, pass: Pass<'_>) {
        if pass.now.moment >= self.workspace_expiry {
            (self.workspace, self.workspace_expiry) = (Default::default(), Moment::NEVER);
        }
        pass.wake_at(self.workspace_expiry);
    }

    #[inline(always)]
    pub fn route(
        &mut self,
        mut job: Job,
        egress: &mut Egress,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        let verdict = self.judge(&mut job, to.exits, pass);
        self.act(job, verdict, egress, to, pass);
    }

    /// The first half of [`route`](Self::route), which any shard can do.
    #[inline(never)]
    pub fn decide(&mut self, mut job: Job, exits: &mut Exits, pass: Pass<'_>) -> Decided {
        let verdict = self.judge(&mut job, exits, pass);
        let dispatches = self.workspace.dispatches.drain(..).collect();
        Decided {
            job,
            verdict,
            dispatches,
            claims: std::mem::take(&mut self.workspace.claims),
        }
    }

    /// The second half, which keeps the order.
    #[inline(never)]
    pub fn carry_out(
        &mut self,
        decided: Decided,
        egress: &mut Egress,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        self.workspace.dispatches.clear();
        self.workspace.dispatches.extend(decided.dispatches);
        self.workspace.claims = decided.claims;
        self.act(decided.job, decided.verdict, egress, to, pass);
    }

    /// Leaves the dispatches in the workspace.
    #[inline(always)]
    fn judge(&mut self, job: &mut Job, exits: &mut Exits, pass: Pass<'_>) -> Verdict {
        let placed = &pass.topology.routes[job.route];
        self.tally.add(job.route);
        if job.message.envelope.size_bytes() > LARGE_BYTES {
            self.workspace_expiry = pass.now.moment + WORKSPACE_KEPT;
        }
        let mut verdict = placed.route.decide(
            &mut job.message.envelope,
            pass.now.unix_ms,
            &mut self.workspace,
        );
        if let Some(name) = &self.workspace.ignored_override {
            self.tally.overrides[job.route].note(&placed.route.id, name, pass.now.moment);
        }
        for (_, probe) in self
            .probes
            .iter_mut()
            .filter(|(route, _)| *route == job.route)
        {
            probe.offer(
                &job.message.envelope,
                (&placed.route, &verdict, &self.workspace.dispatches),
                pass.orders.shard,
                pass.now,
            );
        }
        if let Some(tracer) = exits.tracer()
            && let Some(parent) = tracer.sample(&job.message.envelope)
        {
            let times = [job.message.received, pass.now.moment];
            tracer.routed(
                parent,
                (&mut job.message.envelope, &mut verdict),
                &placed.route,
                times,
            );
        }
        if matches!(verdict, Verdict::Deliver | Verdict::Split(_)) {
            exits.count_looped(job.route, self.workspace.looped_copies);
            if placed.route.has_late_key() {
                job.message.key = self.workspace.late_key.or(job.message.key);
            }
        }
        verdict
    }

    #[inline(always)]
    fn act(
        &mut self,
        job: Job,
        verdict: Verdict,
        egress: &mut Egress,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        if matches!(verdict, Verdict::Deliver)
            && self.workspace.claims.is_empty()
            && job.message.envelope.original().is_none()
        {
            self.deliver(job, egress, to, pass);
        } else {
            self.act_on_processed(job, verdict, egress, to, pass);
        }
    }

    /// Counts what the message has grown by against its source's window, which bounds memory.
    #[inline(never)]
    fn act_on_processed(
        &mut self,
        job: Job,
        verdict: Verdict,
        egress: &mut Egress,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        let envelope = &job.message.envelope;
        let growth = match &verdict {
            Verdict::Split(pieces) => size_of_pieces(pieces),
            _ => envelope.original().map_or(0, |original| {
                envelope.size_bytes().saturating_sub(original.size_bytes())
            }),
        };
        if let Waiter::Source { link, slot } = job.message.origin.waiter {
            to.links[link].inlet_mut().grow(slot, growth);
        }
        let mut serial = job.message.serial;
        self.conclude(job, verdict, &mut serial, egress, to, pass);
    }

    /// `serial` is the last that a message of the same arrival was given.
    fn conclude(
        &mut self,
        mut job: Job,
        verdict: Verdict,
        serial: &mut u64,
        egress: &mut Egress,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        let (route, claims) = (job.route, std::mem::take(&mut self.workspace.claims));
        if !claims.is_empty() {
            if self
                .repeats
                .take(route, &claims, &job.message, to.exits, pass)
            {
                return;
            }
            let fork;
            (fork, job.message.origin) = egress.fork(job.message.origin, 1, pass);
            self.repeats.begin(fork, route, job.message.token, claims);
        }
        match verdict {
            Verdict::Deliver => self.deliver(job, egress, to, pass),
            Verdict::Filtered(reason) => to.exits.filter(route, job.message.origin, reason.code),
            Verdict::DeadLetter { reason, binding } => {
                to.exits.end_unroutable(job, reason, binding, pass)
            }
            Verdict::Split(pieces) => {
                let (_, origin) = egress.fork(job.message.origin, pieces.len(), pass);
                to.exits.metrics(route).counts.copies += pieces.len() as u64 - 1;
                for piece in pieces {
                    *serial = serial_of_piece(*serial, 1);
                    let key = piece.key.or(job.message.key);
                    let message = Message {
                        envelope: piece.envelope,
                        origin,
                        key,
                        serial: *serial,
                        ..job.message
                    };
                    (self.workspace.dispatches, self.workspace.claims) =
                        (piece.dispatches, piece.claims);
                    self.conclude(
                        Job { message, route },
                        piece.verdict,
                        serial,
                        egress,
                        to,
                        pass,
                    );
                }
            }
        }
    }

    #[inline(always)]
    fn deliver(&mut self, job: Job, egress: &mut Egress, to: &mut Onward<'_>, pass: Pass<'_>) {
        let placed = &pass.topology.routes[job.route];
        let mut message = job.message;
        // Its own token is the only one that it may carry.
        if message.token != UNFENCED && placed.route.may_keep_reserved_headers() {
            message
                .envelope
                .retain_headers(|name| !name.eq_ignore_ascii_case(FENCE_HEADER.as_bytes()));
        }
        let dispatches = &mut self.workspace.dispatches;
        let copies = dispatches.len() as u64 - 1;
        to.exits.metrics(job.route).counts.copies += copies;
        match placed.route.delivery_mode {
            DeliveryMode::SharedOutbox => egress.store(message, job.route, dispatches, to, pass),
            _ => egress.dispatch(message, job.route, dispatches, to, pass),
        }
    }

    /// Shares the time since `start` among the messages routed in it.
    pub fn record_time(
        &mut self,
        start: Moment,
        io: &mut dyn Io,
        exits: &mut Exits,
        pass: Pass<'_>,
    ) {
        if self.tally.touched.is_empty() {
            return;
        }
        let end = pass.stopwatch(io);
        let RoutingTally {
            counts, touched, ..
        } = &mut self.tally;
        let total: u64 = touched.iter().map(|&route| counts[route]).sum();
        let mean = (end - start) / total.clamp(1, u32::MAX.into()) as u32;
        for route in touched.drain(..) {
            let count = std::mem::take(&mut counts[route]);
            let metrics = exits.metrics(route);
            metrics.counts.routed += count;
            metrics.record(Stage::Routing, mean, count);
        }
    }
}

fn size_of_pieces(pieces: &[Piece]) -> usize {
    let size_of = |piece: &Piece| match &piece.verdict {
        Verdict::Split(pieces) => size_of_pieces(pieces),
        _ => piece.envelope.size_bytes() + DELIVERY_COST_BYTES,
    };
    pieces.iter().map(size_of).sum()
}
