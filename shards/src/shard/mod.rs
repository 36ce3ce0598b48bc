//! One shard: a state machine with no I/O and no clock of its own, advanced by [`Shard::turn`].
//!
//! A message passes through [`ingress`] on the shard of its source, and [`routing`] there or on the shard of
//! its key. On the shard of its sender, [`egress`] puts it in one of the [`lanes`], which leads to an [`outlet`]
//! straight or by way of the [`outbox`]. It ends in one of the [`exits`]; its [`window`] then acknowledges it.

mod arena;
mod dead_letter;
mod egress;
mod exits;
mod forks;
mod gauge;
mod ingress;
mod lanes;
mod lifecycle;
mod links;
mod outbox;
mod outlet;
mod pauses;
mod redrive;
mod reload;
mod routing;
mod survey;
mod tenure;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use crossbeam_channel::Receiver;
use shardbridge_core::ports::{Arrival, Io, LinkSetup, Outcome, Ticket};
use shardbridge_core::routing::{Route, Workspace};
use shardbridge_core::time::{Moment, Now};

use self::exits::Exits;
use self::forks::Forks;
use self::ingress::{Inlet, RouteLoad};
use self::lanes::Lanes;
use self::lifecycle::{Phase, Reported};
use self::links::Hosted;
use self::outbox::Outbox;
pub(crate) use self::outbox::{FoundBacklog, OutboxSetup};
use self::outlet::Outlet;
use self::pauses::Pauses;
use self::redrive::Redrives;
use self::reload::Reloading;
use self::routing::RoutingTally;
use crate::control::{Command, Milestones};
use crate::handoff::Handoff;
use crate::tap::Probe;
use crate::topology::Topology;
use crate::work::{Delivery, Ending, Waiter};
use crate::writer::{Reply, Writer};

/// What a shard is made of. It can cross threads, which an open link need not.
pub(crate) struct ShardParts {
    pub topology: Arc<Topology>,
    pub handoff: Handoff,
    pub commands: Receiver<Command>,
    pub milestones: Arc<Milestones>,
    pub outbox: OutboxSetup,
    pub setup: LinkSetup,
    pub instance_id: String,
}

/// What a turn did, and when the next is due.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub now: Moment,
    /// When the next turn is due if nothing wakes the shard before; `now` means at once.
    pub deadline: Moment,
    /// Messages received, and sends answered.
    pub events: usize,
    /// Messages that the shard's links are waiting on.
    pub in_flight: usize,
    /// Whether a source has been held back for lack of room.
    pub is_full: bool,
    pub is_finished: bool,
}

/// What stays the same throughout a turn.
#[derive(Clone, Copy)]
struct Pass<'a> {
    topology: &'a Topology,
    now: Now,
}

impl Pass<'_> {
    /// A fresh reading for a latency, or the turn's own time where none is recorded.
    #[inline]
    fn stopwatch(self, io: &mut dyn Io) -> Moment {
        if self.topology.latency_buckets.is_some() {
            io.now().moment
        } else {
            self.now.moment
        }
    }
}

impl<'a> Pass<'a> {
    #[inline(always)]
    fn route_of(self, delivery: &Delivery) -> &'a Route {
        self.topology
            .route(self.topology.target(delivery.target).route)
    }

    #[inline(always)]
    fn binding_of(self, delivery: &Delivery) -> u32 {
        self.topology.target(delivery.target).binding_index
    }
}

pub(crate) struct Shard {
    index: usize,
    topology: Arc<Topology>,
    /// The indexes of the links that live here. `links`, `inlets` and `outlets` cover all links.
    hosted: Vec<usize>,
    links: Vec<Option<Hosted>>,
    inlets: Vec<Inlet>,
    outlets: Vec<Outlet>,
    loads: Vec<RouteLoad>,
    lanes: Lanes,
    forks: Forks,
    pauses: Pauses,
    probes: Vec<Probe>,
    last_turn: Moment,
    workspace: Workspace,
    /// When the workspace gives back what a large message has made it take.
    workspace_expiry: Moment,
    tally: RoutingTally,
    outbox: Outbox,
    redrives: Redrives,
    exits: Exits,
    setup: LinkSetup,
    instance_id: String,
    reported: Vec<Reported>,
    writer: Box<dyn Writer + Send>,
    commands: Receiver<Command>,
    milestones: Arc<Milestones>,
    phase: Phase,
    has_had_turn: bool,
    reloading: Option<Reloading>,
    /// The latest message's serial. It starts at random, so that serials differ across processes.
    serial: u64,
    arrivals: Vec<Arrival>,
    outcomes: Vec<(Ticket, Outcome)>,
    released: Vec<Delivery>,
    completions: Vec<(Waiter, Ending)>,
    deadline: Moment,
}

impl Shard {
    pub fn new(parts: ShardParts, writer: Box<dyn Writer + Send>) -> Self {
        let ShardParts {
            topology,
            handoff,
            commands,
            milestones,
            outbox,
            setup,
            instance_id,
        } = parts;
        let mut shard = Self {
            index: setup.shard,
            hosted: Vec::new(),
            links: Vec::new(),
            inlets: Vec::new(),
            outlets: Vec::new(),
            reported: Vec::new(),
            loads: Vec::new(),
            lanes: Lanes::default(),
            forks: Forks::default(),
            pauses: Pauses::default(),
            probes: Vec::new(),
            last_turn: Moment::default(),
            workspace: Workspace::default(),
            workspace_expiry: Moment::NEVER,
            tally: RoutingTally::default(),
            outbox: Outbox::new(outbox, setup.shard, &topology),
            redrives: Redrives::default(),
            exits: Exits {
                handoff,
                letters: Default::default(),
                metrics: Vec::new(),
                targets: Vec::new(),
                unclaimed: Default::default(),
            },
            topology: topology.clone(),
            serial: fastrand::Rng::with_seed(setup.seed).u64(..),
            setup,
            instance_id,
            writer,
            commands,
            milestones,
            phase: Phase::Running,
            has_had_turn: false,
            reloading: None,
            arrivals: Vec::new(),
            outcomes: Vec::new(),
            released: Vec::new(),
            completions: Vec::new(),
            deadline: Moment::NEVER,
        };
        shard.make_room_for(&topology);
        shard
    }

    /// Does all that can be done without waiting, one batch deep.
    pub fn turn(&mut self, io: &mut dyn Io) -> Progress {
        let now = io.now();
        (self.deadline, self.last_turn) = (Moment::NEVER, now.moment);
        // The first turn opens the links, which whoever gets an answer may rely on.
        if std::mem::replace(&mut self.has_had_turn, true) {
            while let Ok(command) = self.commands.try_recv() {
                self.obey(command, io);
            }
        } else {
            self.deadline = now.moment;
        }
        let topology = self.topology.clone();
        let pass = Pass {
            topology: &topology,
            now,
        };

        self.probes.retain_mut(|probe| probe.renew(now.moment));
        if self.take_replies(pass) {
            // Sources can refill their windows while what was just committed is being sent.
            self.take_completions(pass);
            self.flush_links(io, pass);
        }
        self.take_batches(io, pass);
        let events = (0..self.hosted.len())
            .map(|position| self.poll_link(self.hosted[position], io, pass))
            .sum();
        self.take_completions(pass);
        // The writer and the other shards can start on their share while this one does its own.
        let pass = self.refreshed(pass, io);
        self.start_commits(pass);
        self.release_outbox(pass);
        self.tend_lanes(pass);
        self.exits.handoff.flush();

        let pass = self.refreshed(pass, io);
        (0..self.hosted.len()).for_each(|position| self.pump_link(self.hosted[position], pass));
        // A fence is checked just before each write, which must then not wait.
        io.allow_deferred_writes(pass.topology.fences.is_empty());
        self.flush_links(io, pass);
        self.trim_workspace(now.moment);
        self.conclude(events, pass)
    }

    /// Reads the clock again where fences depend on it, as the process may have been paused since.
    fn refreshed<'a>(&self, pass: Pass<'a>, io: &mut dyn Io) -> Pass<'a> {
        let now = if pass.topology.fences.is_empty() {
            pass.now
        } else {
            io.now()
        };
        Pass { now, ..pass }
    }

    fn start_commits(&mut self, pass: Pass<'_>) {
        let due = self
            .outbox
            .start_commits(&mut *self.writer, &mut self.exits, pass);
        self.deadline = self.deadline.min(due);
    }

    /// Writes all that is queued for the links and for the other shards.
    fn flush_links(&mut self, io: &mut dyn Io, pass: Pass<'_>) {
        (0..self.hosted.len())
            .for_each(|position| self.flush_link(self.hosted[position], io, pass));
        self.exits.handoff.flush();
    }

    /// True if the writer has finished a commit.
    fn take_replies(&mut self, pass: Pass<'_>) -> bool {
        let mut has_committed = false;
        while let Some(reply) = self.writer.poll() {
            has_committed |= matches!(reply, Reply::Commit(..));
            match reply {
                Reply::DeadLetter(letters, result) => {
                    self.exits.letters_written(letters, result, pass.now.moment)
                }
                Reply::Commit(commit, result) => {
                    self.outbox.committed(commit, result, &mut self.exits, pass)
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
        while let own = &mut self.exits.handoff.batch_for(self.index).completions
            && !own.is_empty()
        {
            std::mem::swap(own, &mut self.completions);
            for (waiter, ending) in self.completions.drain(..) {
                match waiter {
                    Waiter::Source { link, slot } => {
                        self.inlets[link as usize].complete(slot, ending)
                    }
                    Waiter::Outbox {
                        part,
                        record,
                        size_bytes,
                        ..
                    } => self.outbox.finish(part, record, size_bytes, pass),
                    Waiter::Redrive { slot } => self.redrives.finish(slot, ending),
                    Waiter::Fork { slot } => {
                        if let Some((origin, ending)) = self.forks.finish(slot, ending) {
                            self.exits.handoff.complete(origin, ending);
                        }
                    }
                    Waiter::Twin { slot } => {
                        if let Some(record) = self.outbox.end_twin(slot) {
                            self.exits.handoff.complete(record, ending);
                        }
                    }
                }
            }
        }
    }

    fn release_outbox(&mut self, pass: Pass<'_>) {
        if self.is_held() {
            return;
        }
        let mut released = std::mem::take(&mut self.released);
        self.outbox
            .release(&self.pauses, &mut released, &mut self.exits, pass);
        released
            .drain(..)
            .for_each(|delivery| self.forward(delivery, pass));
        self.released = released;
    }

    /// Works through what the other shards have sent.
    fn take_batches(&mut self, io: &mut dyn Io, pass: Pass<'_>) {
        for peer in 0..pass.topology.shard_count {
            while let Some(mut batch) = self.exits.handoff.receive(peer) {
                if !batch.jobs.is_empty() {
                    let start = pass.stopwatch(io);
                    batch.jobs.drain(..).for_each(|job| self.route(job, pass));
                    self.record_routing(start, pass.stopwatch(io));
                }
                for parcel in batch.parcels.drain(..) {
                    self.outbox
                        .accept(&parcel.message, parcel.route, parcel.destinations(), pass);
                }
                batch
                    .deliveries
                    .drain(..)
                    .for_each(|delivery| self.forward(delivery, pass));
                self.exits
                    .handoff
                    .batch_for(self.index)
                    .completions
                    .append(&mut batch.completions);
                self.exits.handoff.give_back(peer, batch);
            }
        }
    }

    fn conclude(&mut self, events: usize, pass: Pass<'_>) -> Progress {
        let now = pass.now.moment;
        let mut deadline = self
            .deadline
            .min(self.exits.letters.flush(&mut *self.writer, now));
        deadline = deadline.min(self.outbox.start_reads(&mut *self.writer, pass));
        if self.outbox.account.publish() | self.lanes.take_news() {
            self.exits.handoff.ring_all();
        }
        if !self.exits.handoff.batch_for(self.index).is_empty() || self.lanes.has_made_room() {
            deadline = now;
        }
        self.end_step();
        let is_finished = self.advance_phase(deadline > now, pass);
        if is_finished {
            self.take_completions(pass);
            self.outbox.close(&mut *self.writer, pass);
        }
        if let Phase::Closing(end) = self.phase {
            deadline = deadline.min(end);
        }
        let loads = self
            .hosted
            .iter()
            .map(|&index| self.inlets[index].len().max(self.outlets[index].len()));
        Progress {
            now,
            deadline,
            events,
            in_flight: loads.max().unwrap_or(0),
            is_full: self.links.iter().flatten().any(|hosted| hosted.held_back),
            is_finished,
        }
    }
}
