//! The parts of a shard, and the order in which they work.

use std::time::Duration;

use shardbridge_core::message;
use shardbridge_core::ports::{Io, LinkSetup};
use shardbridge_core::time::Moment;

use super::egress::{Egress, Onward};
use super::exits::Exits;
use super::ingress::{Ingress, Routing};
use super::link::Links;
use super::mail::control::{Milestones, Redrive, Redriven};
use super::mail::writer::Reply;
use super::outbox::{Outbox, OutboxSetup};
use super::pass::{Orders, Pass, Phase};
use super::redrive::Redrives;
use super::router::Router;
use super::survey::Survey;
use super::work::{Ending, Job, Position, Waiter};
use crate::observe::metrics::{Detail, ShardSnapshot};
use crate::observe::tap::Probe;
use crate::topology::{LinkChange, LinkIndex, RouteIndex, Step, Topology, Transition};

/// Without trimming, each link would keep the memory of its worst outage for good.
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Parts {
    links: Links,
    ingress: Ingress,
    router: Router,
    egress: Egress,
    outbox: Outbox,
    redrives: Redrives,
    exits: Exits,
    /// Room for the endings that are being worked through.
    completions: Vec<(Waiter, Ending)>,
    /// Likewise for its own share of the jobs.
    jobs: Vec<(Position, Job)>,
    next_trim: Moment,
}

impl Parts {
    pub fn new(
        setup: LinkSetup,
        instance_id: String,
        outbox: OutboxSetup,
        exits: Exits,
        orders: &Orders,
    ) -> Self {
        let mut seeds = fastrand::Rng::with_seed(setup.seed);
        let mut parts = Self {
            ingress: Ingress::new(seeds.u64(..)),
            outbox: Outbox::new(outbox, orders.shard, &orders.topology),
            links: Links::new(setup, instance_id, seeds),
            router: Router::new(),
            egress: Egress::default(),
            redrives: Redrives::default(),
            exits,
            completions: Vec::new(),
            jobs: Vec::new(),
            next_trim: Moment::default(),
        };
        parts.adopt(None, &orders.topology);
        parts
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    #[cfg(test)]
    pub fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Takes messages as far as they can go without waiting, one batch deep. Returns how many were received,
    /// and how many sends were answered.
    pub fn work(&mut self, io: &mut dyn Io, pass: &mut Pass<'_>) -> usize {
        self.router.renew_probes(pass.now.moment);
        if self.take_replies(*pass) {
            // Sources can refill their windows while what was just committed is being sent.
            self.take_completions(*pass);
            self.flush(io, *pass);
        }
        let (_, _, mut next) = self.split();
        next.egress.follow_turnover(&mut next.to, *pass);
        self.take_batches(io, *pass);
        let events = (0..self.links.hosted().len())
            .map(|position| self.receive(self.links.hosted()[position], io, *pass))
            .sum();
        self.route_own_share(io, *pass);
        self.take_completions(*pass);

        // The writer and the other shards can start on their share while this one does its own.
        *pass = pass.refreshed(io);
        self.outbox.start_commits(&mut self.exits, *pass);
        let (_, _, mut next) = self.split();
        next.egress.follow_turnover(&mut next.to, *pass);
        next.egress.drain_outbox(&mut next.to, *pass);
        next.egress.tend_lanes(&mut next.to, *pass);
        self.exits.handoff().flush();

        *pass = pass.refreshed(io);
        self.links
            .pump(&mut self.egress.sink(&mut self.exits, *pass));
        // A fence is checked just before each write, which must then not wait.
        io.allow_deferred_writes(pass.topology.fences.is_empty());
        self.flush(io, *pass);
        self.finish_turn(*pass);
        events
    }

    pub fn tap(&mut self, route: RouteIndex, probe: Probe) {
        self.router.tap(route, probe);
    }

    pub fn redrive(
        &mut self,
        batch: Vec<Redrive>,
        answers: &crossbeam_channel::Sender<(usize, Redriven)>,
        pass: Pass<'_>,
    ) {
        let (_, redrives, mut next) = self.split();
        redrives.start(batch, answers, &mut next, pass);
    }

    pub fn begin_step(
        &mut self,
        step: Step,
        transition: &Transition,
        milestones: &Milestones,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        match step {
            Step::StopSources => self.links.begin_leaving(transition, pass),
            // What has arrived is routed by the config that subscribed to it.
            Step::Hold => {
                let mut changed = self.links.hosted().to_vec();
                changed.retain(|&link| transition.changes[link] != LinkChange::Kept);
                let (ingress, _, mut next) = self.split();
                changed
                    .into_iter()
                    .for_each(|link| ingress.admit_all_waiting(link, &mut next, io, pass));
            }
            Step::Swap => {
                self.adopt(Some(pass.topology), &transition.topology);
                self.outbox
                    .adopt(transition.quotas.clone(), &transition.topology);
                self.links.follow(pass.topology, transition, milestones);
            }
            Step::Move => {
                let (_, _, mut next) = self.split();
                next.egress.follow_topology(&mut next.to, pass);
            }
            Step::CloseLinks | Step::Resume => {}
        }
    }

    pub fn has_taken(&mut self, step: Step, transition: &Transition) -> bool {
        (self.links.have_taken(step, transition)).unwrap_or_else(|| {
            self.ingress.is_settled() && !self.exits.handoff().has_unsent_messages()
        })
    }

    pub fn begin_phase(&mut self, phase: Phase, now: Moment) {
        match phase {
            Phase::Running => {}
            Phase::Draining => self.links.for_each_open(|link| link.stop_receiving()),
            Phase::Settling => self.outbox.begin_stop(now),
            Phase::Closing(_) => self.links.for_each_open(|link| link.close()),
        }
    }

    /// Whether a stop may go on from its current phase.
    pub fn has_ended_phase(&mut self, pass: Pass<'_>) -> bool {
        let now = pass.now.moment;
        match pass.orders.phase {
            Phase::Running => false,
            // A link with more to hand over wants a turn at once. What waits in front of an empty window does so
            // for a paused route, and stays at its source.
            Phase::Draining => {
                pass.deadline() > now
                    && self
                        .links
                        .iter()
                        .all(|slot| slot.inlet().window().len() == 0)
            }
            Phase::Settling => self.outbox.try_settle(now),
            Phase::Closing(end) => end <= now || self.links.are_closed(),
        }
    }

    pub fn report_milestones(&mut self, milestones: &Milestones, pass: Pass<'_>) {
        self.links.report_milestones(milestones, pass);
        milestones.check_end(|| self.outbox.are_all_empty(pass.topology));
    }

    /// Records all that is done, after the last turn.
    pub fn close(&mut self, pass: Pass<'_>) {
        self.take_completions(pass);
        self.outbox.close(self.exits.writer(), pass);
    }

    pub fn snapshot(&mut self, orders: &Orders, detail: Detail, now: Moment) -> ShardSnapshot {
        let mut survey = Survey {
            orders,
            links: &self.links,
            lanes: self.egress.lanes(),
            outbox: &self.outbox,
            exits: &mut self.exits,
        };
        survey.snapshot(detail, now)
    }

    pub fn check_invariants(&self) {
        self.links.check_invariants();
        self.ingress.check_invariants(&self.links);
        let seats = self.links.iter().flat_map(|slot| slot.outlet().seats());
        self.egress.lanes().check_invariants(seats);
        self.outbox.check_invariants();
        self.router.check_invariants();
    }

    /// The two ways in for a message, and what both lead to.
    fn split(&mut self) -> (&mut Ingress, &mut Redrives, Routing<'_>) {
        let next = Routing {
            router: &mut self.router,
            egress: &mut self.egress,
            to: Onward {
                links: &mut self.links,
                outbox: &mut self.outbox,
                exits: &mut self.exits,
            },
        };
        (&mut self.ingress, &mut self.redrives, next)
    }

    fn adopt(&mut self, old: Option<&Topology>, topology: &Topology) {
        self.links.adopt(topology);
        self.ingress.adopt(topology);
        self.router.adopt(topology);
        self.egress.adopt(topology);
        self.exits.adopt(old, topology);
    }

    /// Lets a link read, and acts on what it brings. Returns how much that was.
    fn receive(&mut self, link: LinkIndex, io: &mut dyn Io, pass: Pass<'_>) -> usize {
        let answers = self
            .links
            .poll(link, io, &mut self.egress.sink(&mut self.exits, pass));
        let arrivals = self.links.arrivals().len();
        let start = if arrivals == 0 {
            pass.now.moment
        } else {
            pass.stopwatch(io)
        };
        let (ingress, _, mut next) = self.split();
        ingress.admit(link, &mut next, io, pass);
        self.router.record_time(start, io, &mut self.exits, pass);
        self.links[link].publish_vitals(arrivals, &mut self.exits, pass);
        arrivals + answers
    }

    /// Writes all that is queued for the links and for the other shards.
    fn flush(&mut self, io: &mut dyn Io, pass: Pass<'_>) {
        let mut sink = self.egress.sink(&mut self.exits, pass);
        self.links.flush(io, &mut sink, |slot, exits| {
            self.ingress.release(slot, exits, pass.now.moment)
        });
        self.exits.handoff().flush();
    }

    /// True if the writer has finished a commit.
    fn take_replies(&mut self, pass: Pass<'_>) -> bool {
        let mut has_committed = false;
        while let Some(reply) = self.exits.writer().poll() {
            has_committed |= matches!(reply, Reply::Commit(..));
            match reply {
                Reply::DeadLetter(letters, result) => {
                    self.exits.letters_written(letters, result, pass.now.moment)
                }
                Reply::Commit(commit, result) => {
                    self.outbox.committed(commit, result, &mut self.exits, pass)
                }
                Reply::Handover(handover, result) => {
                    self.outbox.handed_over(handover, result, pass)
                }
                Reply::Patrol(has_found) => {
                    self.outbox.patrolled(pass);
                    if has_found {
                        self.exits.handoff().ring_all();
                    }
                }
                Reply::TidyAgain => self.outbox.schedule_upkeep(pass.now.moment),
                Reply::Read(drain, result) => self.outbox.read_back(drain, result, pass),
            }
        }
        has_committed
    }

    /// Tells the windows, drains and redrives of this shard what has become safe.
    fn take_completions(&mut self, pass: Pass<'_>) {
        // The end of a fork or a twin is the end of something else.
        while let own = &mut self
            .exits
            .handoff()
            .batch_for(pass.orders.shard)
            .completions
            && !own.is_empty()
        {
            std::mem::swap(own, &mut self.completions);
            for (waiter, ending) in self.completions.drain(..) {
                match waiter {
                    Waiter::Source { link, slot } => {
                        self.links[link].inlet_mut().complete(slot, ending)
                    }
                    Waiter::Outbox {
                        part,
                        record,
                        size_bytes,
                        ..
                    } => self.outbox.finish(part, record, size_bytes, ending, pass),
                    Waiter::Redrive { slot } => self.redrives.finish(slot, ending),
                    Waiter::Fork { slot } => {
                        if let Some((origin, ending)) = self.egress.end_fork(slot, ending) {
                            self.router
                                .repeats()
                                .end(slot, ending, &mut self.exits, pass);
                            self.exits.handoff().complete(origin, ending);
                        }
                    }
                    Waiter::Twin { slot } => {
                        if let Some(record) = self.outbox.end_twin(slot) {
                            self.exits.handoff().complete(record, ending);
                        }
                    }
                }
            }
        }
    }

    /// Works through what the other shards have sent.
    fn take_batches(&mut self, io: &mut dyn Io, pass: Pass<'_>) {
        let (ingress, _, mut next) = self.split();
        for peer in 0..pass.topology.shard_count {
            while let Some(mut batch) = next.to.exits.handoff().receive(peer) {
                if !batch.jobs.is_empty() {
                    let (start, exits) = (pass.stopwatch(io), &mut *next.to.exits);
                    for (position, job) in batch.jobs.drain(..) {
                        let decided = next.router.decide(job, exits, pass);
                        exits
                            .handoff()
                            .batch_for(peer)
                            .decided
                            .push((position, decided));
                    }
                    exits.handoff().flush();
                    next.router.record_time(start, io, exits, pass);
                }
                for (position, decided) in batch.decided.drain(..) {
                    ingress.take_back(position, decided, &mut next, pass);
                }
                for parcel in batch.parcels.drain(..) {
                    (next.to.outbox).accept(
                        &parcel.message,
                        parcel.route,
                        parcel.destinations(),
                        pass,
                    );
                }
                for delivery in batch.deliveries.drain(..) {
                    next.egress.forward(delivery, &mut next.to, pass);
                }
                let handoff = next.to.exits.handoff();
                let own = &mut handoff.batch_for(pass.orders.shard).completions;
                own.append(&mut batch.completions);
                handoff.give_back(peer, batch);
            }
        }
    }

    /// Routes the jobs that this shard has dealt to itself, once the others can start on theirs.
    fn route_own_share(&mut self, io: &mut dyn Io, pass: Pass<'_>) {
        let handoff = self.exits.handoff();
        if handoff.batch_for(pass.orders.shard).jobs.is_empty() {
            return;
        }
        handoff.flush();
        let mut jobs = std::mem::take(&mut self.jobs);
        std::mem::swap(&mut jobs, &mut handoff.batch_for(pass.orders.shard).jobs);
        let ((ingress, _, mut next), start) = (self.split(), pass.stopwatch(io));
        for (position, job) in jobs.drain(..) {
            let decided = next.router.decide(job, next.to.exits, pass);
            ingress.take_back(position, decided, &mut next, pass);
        }
        self.router.record_time(start, io, &mut self.exits, pass);
        self.jobs = jobs;
    }

    /// Starts the disk's work, and wakes whoever has something to do now.
    fn finish_turn(&mut self, pass: Pass<'_>) {
        self.router.trim_workspace(pass);
        if pass.now.moment >= self.next_trim {
            self.next_trim = pass.now.moment + TRIM_INTERVAL;
            self.links.trim();
            message::release_spares();
        }
        self.exits.write_letters(pass);
        self.outbox.start_reads(self.exits.writer(), pass);
        let handoff = self.exits.handoff();
        if self.outbox.publish_usage() | self.egress.take_news() {
            handoff.ring_all();
        }
        if !handoff.batch_for(pass.orders.shard).is_empty() || self.egress.lanes().has_made_room() {
            pass.wake_at_once();
        }
    }
}
