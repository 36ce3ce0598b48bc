//! A running router: the engine with what surrounds it, started and stopped in the right order.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow};
use crossbeam_channel::{Receiver, select};
use shardbridge_core::plan::Plan;
use shardbridge_shards::cluster::OwnershipView;
use shardbridge_shards::{
    Engine, EngineHandle, EngineOptions, Event, OutboxUsage, Snapshot, Stopped,
};

use crate::admin::{Admin, Served};
use crate::base::config_file::Origin;
use crate::base::data_dir::DataDir;
use crate::base::lock;
use crate::control::{Listener, Running, Server};
use crate::observe::hdr_log::{HdrLog, Recording};
use crate::observe::status::Reporter;
use crate::observe::traces::{Export, Exporter};
use crate::runtime::coordination::Coordination;
use crate::runtime::places::Places;
use crate::runtime::reload::{Reloader, Retirer, Rotation};

/// Call [`start`](Self::start), [`wait`](Self::wait) and [`stop`](Self::stop).
pub(crate) struct Router {
    engine: Engine,
    /// After the engine, so that the lease outlasts the connections.
    coordination: Arc<Mutex<Coordination>>,
    admin: Option<Served>,
    control: Server,
    running: Weak<Running>,
    reloader: Arc<Reloader>,
    retirer: Retirer,
    rotation: Rotation,
    recording: Option<Recording>,
    exporter: Exporter,
    shutdown_timeout: Duration,
    /// Last, so that it is unlocked only once the stores are closed.
    data_dir: DataDir,
}

/// Why a router should stop.
pub(crate) enum Ending {
    /// The signal of this name arrived.
    Signal(&'static str),
    /// Every receiver's input has ended, and all of it is settled.
    InputEnded,
}

impl Router {
    /// Starts routing, with the state in `data_dir`.
    pub fn start(
        plan: Plan,
        options: EngineOptions,
        data_dir: DataDir,
        hdr_log: Option<&Path>,
    ) -> anyhow::Result<Self> {
        Self::start_from(None, plan, options, data_dir, hdr_log)
    }

    /// As [`start`](Self::start). With an `origin` the router can be reloaded.
    pub fn start_from(
        origin: Option<Origin>,
        mut plan: Plan,
        options: EngineOptions,
        data_dir: DataDir,
        hdr_log: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let instance_id = match plan.settings.instance_id.take() {
            Some(configured) => configured,
            None => data_dir.instance_id()?,
        };
        tracing::info!(
            version = %env!("CARGO_PKG_VERSION"),
            bridge = %plan.settings.id,
            instance = %instance_id,
            routes = plan.routes.len(),
            shards = options.shards,
            data_dir = %data_dir.path().display(),
            "starting"
        );
        plan.settings.instance_id = Some(instance_id);
        let shutdown_timeout = plan.settings.shutdown_timeout;

        // Whatever a user can get wrong fails before the first message moves.
        let hdr_log = hdr_log
            .map(|path| HdrLog::create(path, &plan.settings))
            .transpose()?;
        let listener = Listener::bind(&data_dir)?;
        let settings = plan.settings.clone();
        let admin = match options.redrive_only {
            true => None,
            false => Admin::bind(&settings)?,
        };
        let export = Export::prepare(&settings)?;
        Places::follow(&settings)?;
        let engine = Engine::start(plan.clone(), options.clone())?;
        let (ownership, handle) = (OwnershipView::default(), engine.handle());
        let coordination = Coordination::start(
            &settings,
            &data_dir,
            options.redrive_only,
            &handle,
            ownership.clone(),
        )?;
        let coordination = Arc::new(Mutex::new(coordination));
        let reloader = Arc::new(Reloader::new(handle, &coordination, plan, origin));
        let reporter = Reporter::new(
            &options,
            engine.handle(),
            ownership,
            reloader.current_plan(),
        );
        let running = Arc::new(Running::new(engine.handle(), reporter, reloader.clone()));
        Ok(Self {
            admin: admin
                .map(|admin| admin.serve(&settings, running.clone()))
                .transpose()?,
            running: Arc::downgrade(&running),
            control: listener.serve(running)?,
            retirer: Retirer::spawn(reloader.clone())?,
            rotation: Rotation::spawn(reloader.clone())?,
            reloader,
            recording: hdr_log.map(|log| log.record(engine.handle())).transpose()?,
            exporter: export.start(&engine.handle())?,
            engine,
            coordination,
            shutdown_timeout,
            data_dir,
        })
    }

    /// Blocks until the router should stop, or has failed. Calls `ready` once it receives.
    pub fn wait(
        &self,
        signals: &Receiver<&'static str>,
        ready: impl Fn(),
    ) -> anyhow::Result<Ending> {
        loop {
            select! {
                recv(signals) -> name => {
                    return Ok(Ending::Signal(name.context("signals are no longer handled")?));
                }
                recv(self.engine.events()) -> event => match event.context("the shards have ended")? {
                    Event::Ready => ready(),
                    Event::InputEnded => return Ok(Ending::InputEnded),
                    Event::Failed(cause) => return Err(anyhow!(cause)),
                },
            }
        }
    }

    /// The engine's news, for a caller that does not [`wait`](Self::wait).
    pub fn events(&self) -> &Receiver<Event> {
        self.engine.events()
    }

    /// The admin server, if there is one.
    #[cfg(feature = "http")]
    pub fn admin(&self) -> Option<&Served> {
        self.admin.as_ref()
    }

    pub fn reloader(&self) -> &Arc<Reloader> {
        &self.reloader
    }

    /// Weak, so that its holder does not keep the stores open.
    pub fn running(&self) -> Weak<Running> {
        self.running.clone()
    }

    pub fn handle(&self) -> EngineHandle {
        self.engine.handle()
    }

    /// Drains within `shutdown_timeout`. The error, if any, is that of the latency log.
    pub fn stop(self) -> (Stopped, anyhow::Result<()>) {
        drop((self.rotation, self.retirer));
        let (engine, coordination) = (self.engine.handle(), &self.coordination);
        lock(coordination).wind_down();
        let stopped = (self.engine).stop(self.shutdown_timeout, || lock(coordination).leave());
        if matches!(*lock(coordination), Coordination::Cluster(_))
            && engine.shared_outbox().is_none()
        {
            log_backlog_left(&engine.outbox_usage(), self.data_dir.path());
        }
        drop(engine);
        drop(self.coordination);
        drop(self.exporter);
        log_adapted_fields(&stopped.snapshot);
        let logged = (self.recording).map_or(Ok(()), |log| log.finish(stopped.snapshot.clone()));
        drop((self.control, self.reloader));
        drop(self.admin);
        drop(self.data_dir);
        (stopped, logged)
    }
}

/// Names what no other replica can deliver.
fn log_backlog_left(outboxes: &[OutboxUsage], data_dir: &Path) {
    for outbox in outboxes {
        tracing::warn!(
            binding = ?outbox.binding,
            messages = outbox.messages,
            data_dir = %data_dir.display(),
            "a backlog stays in the outbox; start a replica on this data directory to deliver it"
        );
    }
}

/// Names the links that could not carry every header or property as it was.
fn log_adapted_fields(snapshot: &Snapshot) {
    let mut counts = BTreeMap::<&str, u64>::new();
    for link in snapshot.shards.iter().flat_map(|shard| &shard.links) {
        *counts.entry(&link.name).or_default() += link.fields_adapted;
    }
    for (name, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        tracing::info!(
            "{name}: {count} headers or properties were re-encoded or left out; see docs/reference/mapping.md"
        );
    }
}

/// What became of the messages, over all routes and shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Messages taken from their sources, once for each route.
    pub received: u64,
    /// Deliveries that a target accepted.
    pub delivered: u64,
    /// Messages dropped on purpose.
    pub filtered: u64,
    /// Messages synced to the dead-letter queue.
    pub dead_lettered: u64,
    /// Sends that had to be repeated.
    pub retries: u64,
}

impl Totals {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let mut totals = Self::default();
        for route in snapshot.shards.iter().flat_map(|shard| &shard.routes) {
            totals.received += route.counts.received;
            totals.delivered += route.counts.delivered;
            totals.filtered += route.counts.filtered.iter().sum::<u64>();
            totals.dead_lettered += route.counts.dead_lettered.iter().sum::<u64>();
            totals.retries += route.counts.retries;
        }
        totals
    }
}
