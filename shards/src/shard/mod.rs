//! One shard: a state machine with no I/O and no clock of its own, advanced by [`Shard::turn`].
//!
//! A message arrives on a [`link`]. It passes through [`ingress`] on that shard, and the [`router`] there or on the
//! shard of its key. On the shard of its sender, [`egress`] puts it in one of the [`lanes`], which leads to a link
//! straight or by way of the [`outbox`]. It ends in one of the [`exits`], and its source is then acknowledged.
//!
//! Each of those owns its state, and [`parts`] lets them work in order. This module obeys the engine's commands.

mod arena;
mod egress;
mod exits;
pub(crate) mod flaw;
mod ingress;
mod lanes;
mod link;
pub(crate) mod mail;
mod outbox;
mod parts;
mod pass;
mod pauses;
mod redrive;
mod reorder;
mod repeats;
mod router;
mod sharing;
mod survey;
#[cfg(test)]
mod tests;
mod work;

use crate::observe::trace::Tracer;
use std::cell::Cell;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use shardbridge_core::ports::{Io, LinkSetup};
use shardbridge_core::time::Moment;

use self::exits::Exits;
use self::mail::control::{Command, Milestones};
use self::mail::handoff::Handoff;
use self::mail::writer::Writer;
pub(crate) use self::outbox::{FoundBacklog, OutboxSetup};
use self::parts::Parts;
use self::pass::{Orders, Pass, Phase};
use self::pauses::Pauses;
use crate::observe::metrics::{Detail, ShardSnapshot};
use crate::topology::{Step, Topology, Transition};

/// What a shard is made of. It can cross threads, which an open link need not.
pub(crate) struct ShardSetup {
    pub topology: Arc<Topology>,
    pub handoff: Handoff,
    pub commands: Receiver<Command>,
    pub milestones: Arc<Milestones>,
    pub outbox: OutboxSetup,
    pub setup: LinkSetup,
    pub instance_id: String,
    pub tracer: Option<Tracer>,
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

pub(crate) struct Shard {
    orders: Orders,
    parts: Parts,
    commands: Receiver<Command>,
    milestones: Arc<Milestones>,
    /// Commands that would start messages during a reload.
    deferred: Vec<Command>,
    /// The engine waits for these to be dropped, at the end of a reload's step and of a stop's phase.
    step_waiter: Option<Sender<()>>,
    phase_waiter: Option<Sender<()>>,
    last_turn: Option<Moment>,
}

impl Shard {
    pub fn new(setup: ShardSetup, writer: Box<dyn Writer + Send>) -> Self {
        let mut pauses = Pauses::default();
        pauses.adopt(&setup.topology);
        let orders = Orders {
            shard: setup.setup.shard,
            topology: setup.topology,
            pauses,
            phase: Phase::Running,
            reload: None,
        };
        let exits = Exits::new(setup.handoff, writer, setup.tracer);
        Self {
            parts: Parts::new(setup.setup, setup.instance_id, setup.outbox, exits, &orders),
            orders,
            commands: setup.commands,
            milestones: setup.milestones,
            deferred: Vec::new(),
            step_waiter: None,
            phase_waiter: None,
            last_turn: None,
        }
    }

    /// Does all that can be done without waiting, one batch deep.
    pub fn turn(&mut self, io: &mut dyn Io) -> Progress {
        let (now, deadline) = (io.now(), Cell::new(Moment::NEVER));
        // The first turn opens the links, which whoever gets an answer may rely on.
        if self.last_turn.replace(now.moment).is_none() {
            deadline.set(now.moment);
        } else {
            while let Ok(command) = self.commands.try_recv() {
                self.obey(command, io, &deadline);
            }
        }
        let mut pass = Pass::new(&self.orders, now, &deadline);
        let events = self.parts.work(io, &mut pass);

        if let Some((transition, step)) = &self.orders.reload
            && self.parts.has_taken(*step, transition)
        {
            self.step_waiter = None;
        }
        self.parts.report_milestones(&self.milestones, pass);
        let has_ended_phase = self.parts.has_ended_phase(pass);
        if has_ended_phase {
            self.phase_waiter = None;
        }
        if let Phase::Closing(end) = self.orders.phase {
            pass.wake_at(end);
        }
        let is_finished = has_ended_phase && self.orders.is_closing();
        if is_finished {
            self.parts.close(pass);
        }
        Progress {
            now: pass.now.moment,
            deadline: pass.deadline(),
            events,
            in_flight: self.parts.links().in_flight(),
            is_full: self.parts.links().are_full(),
            is_finished,
        }
    }

    pub fn snapshot(&mut self, detail: Detail) -> ShardSnapshot {
        self.parts
            .snapshot(&self.orders, detail, self.last_turn.unwrap_or_default())
    }

    /// Panics if what one part counts is not what another holds. It looks at every message, so only tests call it.
    pub fn check_invariants(&self) {
        self.parts.check_invariants();
    }

    fn obey(&mut self, command: Command, io: &mut dyn Io, deadline: &Cell<Moment>) {
        let now = io.now();
        let pass = Pass::new(&self.orders, now, deadline);
        match command {
            Command::Snapshot(detail, reply) => {
                let cpu_time = io.cpu_time();
                // The reader may have given up waiting.
                let _ = reply.send(ShardSnapshot {
                    cpu_time,
                    ..self.snapshot(detail)
                });
            }
            Command::Ping(unseen) => drop(unseen),
            Command::Pause(route, is_paused) => {
                let orders = &mut self.orders;
                orders.pauses.set(route, is_paused, &orders.topology);
            }
            Command::Tap(route, probe) => self.parts.tap(route, probe),
            Command::Redrive(..) if self.orders.reload.is_some() => self.deferred.push(command),
            Command::Redrive(batch, answers) => self.parts.redrive(batch, &answers, pass),
            Command::Reload(_, Step::Resume, _waiter) => {
                self.orders.reload = None;
                for command in std::mem::take(&mut self.deferred) {
                    self.obey(command, io, deadline);
                }
            }
            Command::Reload(transition, step, waiter) => {
                self.parts
                    .begin_step(step, &transition, &self.milestones, io, pass);
                self.enter_step(transition, step, waiter);
            }
            Command::Drain(waiter) => self.enter_phase(Phase::Draining, Some(waiter), now.moment),
            Command::Settle(waiter) => self.enter_phase(Phase::Settling, Some(waiter), now.moment),
            Command::Close(grace) => {
                self.enter_phase(Phase::Closing(now.moment + grace), None, now.moment)
            }
        }
    }

    fn enter_step(&mut self, transition: Arc<Transition>, step: Step, waiter: Sender<()>) {
        let orders = &mut self.orders;
        if step == Step::Swap {
            orders.topology = transition.topology.clone();
            orders.pauses.adopt(&orders.topology);
        }
        (orders.reload, self.step_waiter) = (Some((transition, step)), Some(waiter));
    }

    fn enter_phase(&mut self, phase: Phase, waiter: Option<Sender<()>>, now: Moment) {
        self.parts.begin_phase(phase, now);
        (self.orders.phase, self.phase_waiter) = (phase, waiter);
    }
}
