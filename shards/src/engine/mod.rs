//! The engine: starts the shards, answers for them as a whole, and stops them.

mod adoption;
pub(crate) mod assembly;
pub(crate) mod backlog;
pub(crate) mod changeover;
mod lasting;
mod observation;
pub(crate) mod pulse;
mod shutdown;
pub(crate) mod stepped;
mod thread;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Receiver;
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::LeaseStore;
use shardbridge_core::time::Moment;

use self::assembly::{Assembly, Kit, Remote, assemble};
use self::changeover::Changeover;
use self::shutdown::Shutdown;
use self::thread::{Launch, PanicAlarm};
use crate::driver::{Clock, Driver, Surroundings};
use crate::observe::metrics::{ShardSnapshot, Snapshot};
use crate::observe::trace::Spans;
use crate::shard::mail::control::{Command, Event, Milestones, Redrive, Redriven};
use crate::shard::mail::writer::WriterThread;
use crate::store::book::LedgerError;
use crate::store::outbox::{Keeper, Outboxes, Tenancy};
use crate::store::{DeadLetters, MemoryDisk, StoreError};
use crate::subscriptions::Ledgers;
use crate::topology::fence::Fence;
use crate::topology::quota::Quotas;
use crate::topology::{LinkChange, Topology, Transition};

/// The most shards. Every pair of them has a lane.
pub const SHARDS_MAX: usize = shardbridge_core::ports::settings::Settings::SHARDS_MAX;

const RELOAD_POLL: Duration = Duration::from_millis(2);

/// How the engine uses the machine.
#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The number of shards, from 1 to [`SHARDS_MAX`].
    pub shards: usize,
    /// The CPUs that the shards are pinned to, in turn. Empty for none.
    pub pin: Vec<usize>,
    /// How shards wait for their sockets.
    pub driver: Driver,
    /// Whether to leave the sources and the outboxes alone, and connect only for a redrive.
    pub redrive_only: bool,
}

/// Why the engine did not start, or did not reload.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// The shard count is out of range.
    #[error("cannot run {0} shards; choose from 1 to {SHARDS_MAX}")]
    ShardCount(usize),
    /// A transport planned no link for an endpoint.
    #[error("the transport of {0:?} planned no link for it")]
    Unplanned(String),
    /// A reload would change a link that cannot be changed.
    #[error(
        "{0} cannot be added, changed or removed without a restart; restart the router, or undo that change"
    )]
    NeedsRestart(String),
    /// A reload came too late.
    #[error("the router is stopping")]
    Stopping,
    /// A store did not open.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The ledger of subscriptions did not open.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// io_uring was asked for, and is denied.
    #[error(
        "io_uring is not available ({0}); allow it and 64 KiB of locked memory per shard, or use `--io epoll`"
    )]
    Uring(io::Error),
    /// A shard could not be pinned.
    #[error("cannot pin a shard to CPU {0} ({1}); choose CPUs that this process may use")]
    Pin(usize, io::Error),
    /// The system refused a thread or a descriptor.
    #[error(
        "cannot start a shard ({0}); use fewer shards, or raise the limits on threads and open files"
    )]
    Resources(#[from] io::Error),
}

/// How a stop went.
#[derive(Clone, Debug)]
pub struct Stopped {
    /// Messages left unacknowledged, which are their sources' to deliver again.
    pub unsettled: u64,
    /// Deliveries left in the outboxes.
    pub in_outbox: u64,
    /// The final state.
    pub snapshot: Snapshot,
}

/// Reaches a running [`Engine`] from any thread.
#[derive(Clone)]
pub struct EngineHandle {
    remotes: Arc<[Remote]>,
    dead_letters: Arc<DeadLetters>,
    ledger: Arc<Ledgers>,
    /// Weak, so that the events end with the shards.
    milestones: Weak<Milestones>,
    current: Arc<Mutex<Current>>,
    /// Locked throughout a reload.
    reloading: Arc<Mutex<()>>,
    is_stopping: Arc<AtomicBool>,
    is_halted: Arc<AtomicBool>,
    /// Whether it is one of several replicas, and the others cannot reach its outbox.
    strands_backlog: bool,
    /// Set if its outbox is shared.
    tenancy: Option<Arc<Tenancy>>,
    spans: Option<Arc<Spans>>,
    clock: Clock,
}

/// What a reload replaces.
#[derive(Clone)]
struct Current {
    topology: Arc<Topology>,
    quotas: Arc<Quotas>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl EngineHandle {
    /// Delivers dead letters again, in order per key: one that failed in delivery only to its binding,
    /// and one that failed in routing by today's rules. Each is answered once, by its position. The
    /// channel closes early if the engine stops.
    pub fn redrive(&self, batch: Vec<Redrive>) -> Receiver<(usize, Redriven)> {
        let (answer, answers) = crossbeam_channel::bounded(batch.len());
        self.remotes[0].tell(Command::Redrive(batch, answer));
        answers
    }

    /// Ends the shards without a drain, which lets go of every source.
    pub fn halt(&self) {
        self.is_halted.store(true, Ordering::SeqCst);
        self.remotes
            .iter()
            .for_each(|remote| remote.tell(Command::Close(Duration::ZERO)));
    }

    fn is_halted(&self) -> bool {
        self.is_halted.load(Ordering::SeqCst)
    }

    /// Announces that the engine cannot go on.
    pub(crate) fn fail(&self, cause: String) {
        if let Some(milestones) = self.milestones.upgrade() {
            milestones.announce(Event::Failed(cause));
        }
    }

    /// The fences of the exclusive sessions. None is consumed until its fence is granted.
    pub fn fences(&self) -> Vec<Arc<Fence>> {
        lock(&self.current).topology.fences.clone()
    }

    /// Changes to `plan`, which must have the same settings, and names the links that this changed. It blocks
    /// while those settle their messages. They connect afterwards.
    pub fn reload(&self, plan: &Plan) -> Result<Vec<(String, LinkChange)>, EngineError> {
        let _alone = lock(&self.reloading);
        if self.is_stopping() {
            return Err(EngineError::Stopping);
        }
        let transition = self.transition_to(plan)?;
        Changeover::new(transition.clone()).finish(&self.remotes);
        self.adopt(&transition);

        let links = (transition.topology.links.iter())
            .zip(&transition.changes)
            .filter(|(_, change)| **change != LinkChange::Kept);
        Ok(links
            .map(|(link, change)| (link.plan.name.clone(), *change))
            .collect())
    }

    fn transition_to(&self, plan: &Plan) -> Result<Arc<Transition>, EngineError> {
        let old = lock(&self.current).clone();
        let mut plan = plan.clone();
        lasting::keep_sessions(&mut plan, &old.topology.links.raw, &self.ledger)?;
        let transition =
            Transition::new(&old.topology, &old.quotas, &plan).map_err(EngineError::Unplanned)?;
        match transition.needs_restart() {
            Some(link) => Err(EngineError::NeedsRestart(link.into())),
            None => Ok(Arc::new(transition)),
        }
    }

    /// Notes that every shard has made `transition`.
    fn adopt(&self, transition: &Transition) {
        *lock(&self.current) = Current {
            topology: transition.topology.clone(),
            quotas: transition.quotas.clone(),
        };
    }

    fn stopped(&self, snapshot: Snapshot) -> Stopped {
        let links = snapshot.shards.iter().flat_map(|shard| &shard.links);
        let in_outbox = self.in_outbox();
        // A delivery can outlast the lease, and so the window, of its source.
        let undelivered: u64 = links.clone().map(|link| link.undelivered).sum();
        let unsettled = match links.map(|link| link.unacknowledged).sum() {
            0 => undelivered.saturating_sub(in_outbox),
            unacknowledged => unacknowledged,
        };
        Stopped {
            in_outbox,
            unsettled,
            snapshot,
        }
    }

    /// Whether a stop has begun.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    /// Refuses further reloads, and gives one that is under way until `deadline`.
    fn end_reloads(&self, deadline: Moment) {
        self.is_stopping.store(true, Ordering::SeqCst);
        while matches!(self.reloading.try_lock(), Err(TryLockError::WouldBlock))
            && self.now() < deadline
        {
            std::thread::sleep(RELOAD_POLL);
        }
    }

    /// The time by the clock that the shards check fences against.
    pub fn now(&self) -> Moment {
        self.clock.moment()
    }

    /// The deliveries that wait in the outboxes.
    pub fn in_outbox(&self) -> u64 {
        lock(&self.current).quotas.messages()
    }

    /// The dead-letter queue.
    pub fn dead_letters(&self) -> &Arc<DeadLetters> {
        &self.dead_letters
    }

    /// The ledger of subscriptions.
    pub fn ledger(&self) -> &Arc<Ledgers> {
        &self.ledger
    }
}

/// An engine whose shards have yet to be run.
struct Unstarted {
    handle: EngineHandle,
    events: Receiver<Event>,
    kits: Vec<Kit>,
}

impl Unstarted {
    fn new(
        mut plan: Plan,
        outboxes: Outboxes,
        dead_letters: DeadLetters,
        ledger: Ledgers,
        receive: bool,
        seed: u64,
    ) -> Result<Self, EngineError> {
        let (dead_letters, ledger) = (Arc::new(dead_letters), Arc::new(ledger));
        lasting::keep_sessions(&mut plan, &[], &ledger)?;
        let tenancy = outboxes.tenancy.clone();
        let Assembly {
            kits,
            remotes,
            events,
            milestones,
            quotas,
            topology,
            spans,
        } = assemble(
            &plan,
            outboxes,
            &dead_letters,
            Some(ledger.clone()),
            receive,
            seed,
        )?;
        let handle = EngineHandle {
            remotes: remotes.into(),
            dead_letters,
            ledger,
            milestones,
            current: Arc::new(Mutex::new(Current { topology, quotas })),
            reloading: Arc::default(),
            is_stopping: Arc::default(),
            is_halted: Arc::default(),
            strands_backlog: receive
                && tenancy.is_none()
                && matches!(plan.settings.lease, LeaseStore::Shared(_)),
            tenancy,
            spans,
            clock: Clock::start(),
        };
        Ok(Self {
            handle,
            events,
            kits,
        })
    }
}

/// A running router. Dropping it stops it without a drain, which loses nothing.
pub struct Engine {
    handle: EngineHandle,
    events: Receiver<Event>,
    driver: Driver,
    shards: Vec<JoinHandle<ShardSnapshot>>,
    writers: Vec<JoinHandle<()>>,
    keeper: Option<Keeper>,
}

impl Engine {
    /// Opens the stores and starts the shards. The caller must hold the data directory.
    pub fn start(plan: Plan, options: EngineOptions) -> Result<Self, EngineError> {
        if !(1..=SHARDS_MAX).contains(&options.shards) {
            return Err(EngineError::ShardCount(options.shards));
        }
        let dead_letters = DeadLetters::open(&plan.settings, options.shards)?;
        let outboxes = if options.redrive_only {
            Outboxes::open_on(Arc::new(MemoryDisk::default()), options.shards)?
        } else {
            Outboxes::open(&plan.settings, options.shards)?
        };
        let ledger = Ledgers::open(&plan.settings)?;
        ledger.await_store()?;
        let scratch_dir = plan.settings.data_dir.clone();
        let Unstarted {
            handle,
            events,
            kits,
        } = Unstarted::new(
            plan,
            outboxes,
            dead_letters,
            ledger,
            !options.redrive_only,
            fastrand::u64(..),
        )?;

        let (mut writers, mut launches) = (Vec::new(), Vec::new());
        for (Kit { parts, stores }, remote) in kits.into_iter().zip(&*handle.remotes) {
            let alarm = PanicAlarm(parts.milestones.clone());
            let (writer, writer_thread) =
                WriterThread::spawn(stores, parts.setup.waker.clone(), alarm)?;
            launches.push(Launch {
                cpu: options
                    .pin
                    .get(parts.setup.shard % options.pin.len().max(1))
                    .copied(),
                surroundings: Surroundings {
                    doorbell: remote.doorbell.clone(),
                    clock: handle.clock,
                    scratch_dir: scratch_dir.clone(),
                },
                parts,
                writer,
            });
            writers.push(writer_thread);
        }
        let keeper = handle.tenancy.clone().map(Tenancy::keep).transpose()?;
        let (driver, shards) = thread::launch_all(launches, options.driver)?;
        Ok(Self {
            handle,
            events,
            driver,
            shards,
            writers,
            keeper,
        })
    }

    /// The engine's news.
    pub fn events(&self) -> &Receiver<Event> {
        &self.events
    }

    /// A handle for other threads.
    pub fn handle(&self) -> EngineHandle {
        self.handle.clone()
    }

    /// The driver in use, which is never [`Driver::Auto`].
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Stops receiving, settles what is in flight and closes the connections, all within `timeout`.
    ///
    /// In a cluster without a shared outbox an owner first goes on while its backlog shrinks, for up to half of the time. Then
    /// `hand_over` is called, and the backlog gets what time is left, while its targets answer.
    pub fn stop(mut self, timeout: Duration, hand_over: impl FnOnce()) -> Stopped {
        let mut shutdown = Shutdown::new(self.handle.now(), timeout, self.handle.strands_backlog);
        self.handle.end_reloads(shutdown.deadline);
        shutdown.empties_outbox = shutdown.empties_outbox && !self.handle.is_backlog_stuck();
        shutdown.outlast_backlog(&self.handle);
        hand_over();
        while !shutdown.poll(&self.handle, self.handle.now()) {
            shutdown.wait(self.handle.now());
        }
        let snapshot = self.close(shutdown.grace);
        self.handle.stopped(snapshot)
    }

    fn close(&mut self, grace: Duration) -> Snapshot {
        self.handle
            .remotes
            .iter()
            .for_each(|remote| remote.tell(Command::Close(grace)));
        // A thread that panicked has already been announced as a failure.
        let shards = self
            .shards
            .drain(..)
            .map(|shard| shard.join().unwrap_or_default())
            .collect();
        let was_running = !self.writers.is_empty();
        self.writers
            .drain(..)
            .for_each(|writer| drop(writer.join()));
        self.keeper = None;
        if let Some(tenancy) = self.handle.tenancy.as_ref().filter(|_| was_running) {
            tenancy.leave();
        }
        Snapshot { shards }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.close(Duration::ZERO);
    }
}
