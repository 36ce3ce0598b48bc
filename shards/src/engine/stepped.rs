//! The engine without its threads, for a simulator that decides what runs when.
//!
//! Shards, stores, reloads and stops are those of [`Engine`](super::Engine). Only the waiting is left out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shardbridge_core::plan::Plan;
use shardbridge_core::ports::Io;
use shardbridge_core::time::Moment;

use super::changeover::Changeover;
use super::shutdown::Shutdown;
use super::{EngineError, EngineHandle, Stopped, Unstarted, lock};
use crate::observe::metrics::{Detail, Snapshot};
use crate::shard::Shard;
use crate::shard::mail::control::{Command, Event};
use crate::shard::mail::writer::{Reply, Stores, Task, Writer};
use crate::store::outbox::Outboxes;
use crate::store::{DeadLetters, Disk};
use crate::subscriptions::{Attendant, Ledgers};
use crate::topology::Transition;

/// Where the stores of a [`SteppedEngine`] are.
pub struct Disks {
    /// For the outboxes.
    pub outbox: Arc<dyn Disk>,
    /// For the dead-letter queue.
    pub dlq: Arc<dyn Disk>,
    /// For the ledger of subscriptions.
    pub ledger: Arc<dyn Disk>,
}

/// The queues between a shard and its writer.
#[derive(Clone, Default)]
struct Hatch(Arc<Mutex<(VecDeque<Task>, VecDeque<Reply>)>>);

impl Writer for Hatch {
    fn submit(&mut self, task: Task) {
        lock(&self.0).0.push_back(task);
    }

    fn poll(&mut self) -> Option<Reply> {
        lock(&self.0).1.pop_front()
    }
}

struct Station {
    shard: Shard,
    is_finished: bool,
    hatch: Hatch,
    stores: Stores,
}

enum Stop {
    Draining(Shutdown),
    Closing,
}

/// An engine that does nothing by itself. Each of its threads is a method, which does one piece of work:
/// [`turn`](Self::turn), [`write`](Self::write), [`attend`](Self::attend) and [`lead`](Self::lead).
pub struct SteppedEngine {
    handle: EngineHandle,
    events: crossbeam_channel::Receiver<Event>,
    stations: Vec<Station>,
    attendants: Vec<Attendant>,
    reload: Option<(Changeover, Arc<Transition>)>,
    stop: Option<Stop>,
}

impl SteppedEngine {
    /// Opens the stores. All chance in the engine follows from `seed`.
    pub fn start(plan: Plan, shards: usize, disks: Disks, seed: u64) -> Result<Self, EngineError> {
        let dead_letters = match plan.settings.dlq.is_shared() {
            true => DeadLetters::open(&plan.settings, shards)?,
            false => DeadLetters::open_on(disks.dlq, plan.settings.dlq_bytes_max, shards)?,
        };
        let outboxes = match plan.settings.outbox.is_shared() {
            true => Outboxes::open_shared(&plan.settings, shards, seed.cast_signed())?,
            false => Outboxes::open_on(disks.outbox, shards)?,
        };
        let (ledger, attendants) = Ledgers::unattended(disks.ledger, &plan.settings)?;
        let Unstarted {
            handle,
            events,
            kits,
        } = Unstarted::new(plan, outboxes, dead_letters, ledger, true, seed)?;
        let stations = kits.into_iter().map(|kit| {
            let hatch = Hatch::default();
            Station {
                shard: Shard::new(kit.parts, Box::new(hatch.clone())),
                is_finished: false,
                hatch,
                stores: kit.stores,
            }
        });
        Ok(Self {
            handle,
            events,
            stations: stations.collect(),
            attendants,
            reload: None,
            stop: None,
        })
    }

    /// Its handle. A method that waits for the shards would wait for ever.
    pub fn handle(&self) -> &EngineHandle {
        &self.handle
    }

    /// The next of the engine's news.
    pub fn event(&self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// Whether another thread has woken `shard` since its last turn.
    pub fn is_woken(&self, shard: usize) -> bool {
        !self.stations[shard].is_finished && self.handle.remotes[shard].doorbell.has_rung()
    }

    /// Gives `shard` a turn. Returns when its next is due, or `None` once it has ended.
    pub fn turn(&mut self, shard: usize, io: &mut dyn Io) -> Option<Moment> {
        self.handle.remotes[shard].doorbell.answer();
        let station = &mut self.stations[shard];
        let progress = (!station.is_finished).then(|| station.shard.turn(io))?;
        station.is_finished = progress.is_finished;
        (!progress.is_finished).then_some(progress.deadline)
    }

    /// Panics if the parts of `shard` contradict each other.
    pub fn check_invariants(&self, shard: usize) {
        self.stations[shard].shard.check_invariants();
    }

    /// Whether the writer of `shard` has a task.
    pub fn has_task(&self, shard: usize) -> bool {
        !lock(&self.stations[shard].hatch.0).0.is_empty()
    }

    /// Lets the writer of `shard` do its next task.
    pub fn write(&mut self, shard: usize) {
        let Station { hatch, stores, .. } = &mut self.stations[shard];
        let mut queues = lock(&hatch.0);
        if let Some(reply) = queues.0.pop_front().and_then(|task| stores.execute(task)) {
            queues.1.push_back(reply);
            self.handle.remotes[shard].doorbell.ring();
        }
    }

    /// How many deliveries wait in memory for their targets.
    pub fn waiting(&mut self) -> u64 {
        let shards = self
            .stations
            .iter_mut()
            .map(|station| station.shard.snapshot(Detail::Counts));
        shards
            .flat_map(|shard| shard.targets)
            .map(|target| target.waiting)
            .sum()
    }

    /// When the ledger next has work.
    pub fn ledger_due(&self) -> Moment {
        self.attendants
            .iter()
            .map(Attendant::due)
            .min()
            .unwrap_or(Moment::NEVER)
    }

    /// Lets the ledger do what is due.
    pub fn attend(&mut self, now: Moment) {
        for attendant in self
            .attendants
            .iter_mut()
            .filter(|attendant| attendant.due() <= now)
        {
            attendant.round(now);
        }
    }

    /// Whether neither a reload nor a stop is under way.
    pub fn is_steady(&self) -> bool {
        self.reload.is_none() && self.stop.is_none()
    }

    /// Begins a reload, while it [is steady](Self::is_steady).
    pub fn reload(&mut self, plan: &Plan) -> Result<(), EngineError> {
        let transition = self.handle.transition_to(plan)?;
        self.reload = Some((Changeover::new(transition.clone()), transition));
        Ok(())
    }

    /// Begins a stop, unless one has begun.
    pub fn stop(&mut self, now: Moment, timeout: Duration) {
        let shutdown = Shutdown::new(now, timeout, self.handle.strands_backlog);
        self.stop.get_or_insert(Stop::Draining(shutdown));
    }

    /// Takes a reload or a stop as far as the shards allow. Returns how a stop went, once it is over.
    pub fn lead(&mut self, now: Moment) -> Option<Stopped> {
        let remotes = &self.handle.remotes;
        if let Some((_, transition)) = self
            .reload
            .take_if(|(changeover, _)| changeover.poll(remotes))
        {
            self.handle.adopt(&transition);
        }
        if let Stop::Draining(shutdown) = self.stop.as_mut()?
            && (self.reload.is_none() || now >= shutdown.deadline)
            && shutdown.poll(&self.handle, now)
        {
            remotes
                .iter()
                .for_each(|remote| remote.tell(Command::Close(shutdown.grace)));
            self.stop = Some(Stop::Closing);
        }
        let is_over = (0..self.stations.len())
            .all(|shard| self.stations[shard].is_finished && !self.has_task(shard));
        is_over.then(|| {
            self.handle
                .tenancy
                .iter()
                .for_each(|tenancy| tenancy.leave());
            let shards = self
                .stations
                .iter_mut()
                .map(|station| station.shard.snapshot(Detail::Counts));
            self.handle.stopped(Snapshot {
                shards: shards.collect(),
            })
        })
    }
}
