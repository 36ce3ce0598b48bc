//! Gathers a [`Status`] from the shards and the coordinator.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use shardbridge_core::plan::Plan;
use shardbridge_core::ports::database::Holding;
use shardbridge_core::routing::DeliveryMode;
use shardbridge_shards::cluster::{Ownership, OwnershipView};
use shardbridge_shards::store::outbox::Overview;
use shardbridge_shards::{
    EngineHandle, EngineOptions, LinkSnapshot, RouteCounts, ShardSnapshot, Snapshot,
};

use super::busiest::ThreadWatch;
use super::latency::Recent;
use super::{
    Cluster, Instance, Link, LinkState, Readiness, Replica, Session, Shard, SharedBacklog,
    SharedOutbox, Status, Stranded, routes,
};
use crate::base::lock;

/// The plan in effect, which a reload replaces.
pub(crate) type CurrentPlan = Arc<Mutex<Arc<Plan>>>;

/// Reports on one router, from any thread.
#[derive(Clone)]
pub(crate) struct Reporter {
    instance: Instance,
    started: Instant,
    redrive_only: bool,
    engine: EngineHandle,
    ownership: OwnershipView,
    plan: CurrentPlan,
    recent: Arc<Mutex<Recent>>,
    threads: Arc<Mutex<ThreadWatch>>,
}

impl Reporter {
    /// For an engine that has just started with these options.
    pub fn new(
        options: &EngineOptions,
        engine: EngineHandle,
        ownership: OwnershipView,
        plan: CurrentPlan,
    ) -> Self {
        let settings = &lock(&plan).clone().settings;
        Self {
            instance: Instance {
                bridge_id: settings.id.clone(),
                instance_id: settings.instance_id.clone().unwrap_or_default(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                pid: std::process::id(),
                shards: options.shards,
                uptime_seconds: 0,
            },
            started: Instant::now(),
            redrive_only: options.redrive_only,
            engine,
            ownership,
            plan,
            threads: Arc::default(),
            recent: Arc::new(Mutex::new(Recent::new(Instant::now()))),
        }
    }

    /// Waits for the shards, and at most a moment for a database.
    pub fn status(&self) -> Status {
        let mut status = self.status_without_latency();
        status.in_dlq = Some(self.engine.dead_letters().totals().entries);
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.refresh(Instant::now(), || self.engine.snapshot());
        recent.fill(&mut status);
        status.busiest = lock(&self.threads).busiest(&status.shards);
        status
    }

    /// For readers such as health checks, which need no histogram copied.
    pub fn status_without_latency(&self) -> Status {
        self.status_of(&self.engine.counts())
    }

    /// The status without latencies, and whether the router can make new messages safe.
    pub fn health(&self) -> (Status, bool) {
        let snapshot = self.engine.counts();
        let status = self.status_of(&snapshot);
        let takes_messages = match status.readiness {
            Readiness::Ready => true,
            Readiness::Degraded => absorbs_outage(&status, &snapshot, &self.plan()),
            Readiness::Starting | Readiness::Stopping | Readiness::Redriving => false,
        };
        (status, takes_messages)
    }

    pub fn plan(&self) -> Arc<Plan> {
        lock(&self.plan).clone()
    }

    /// The state of every shard, with the histograms.
    pub fn snapshot(&self) -> Snapshot {
        self.engine.snapshot()
    }

    /// The time since the engine started.
    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// For a reader that needs the snapshot too, and wants both of one moment.
    pub fn status_of(&self, snapshot: &Snapshot) -> Status {
        let store = self.plan().settings.lease.name();
        let (links, cluster) = (
            links(snapshot),
            cluster(
                &self.ownership.get(),
                store,
                self.engine.shared_outbox().as_deref(),
            ),
        );
        let usage = self.engine.outbox_usage();

        let is_running = snapshot.shards.iter().all(|shard| shard.is_running);
        let readiness = if self.engine.is_stopping() || !is_running {
            Readiness::Stopping
        } else if self.redrive_only {
            Readiness::Redriving
        } else if snapshot.shards.iter().any(|shard| shard.is_starting) {
            Readiness::Starting
        } else if cluster.is_cut_off() || links.iter().any(Link::is_faulty) {
            Readiness::Degraded
        } else {
            Readiness::Ready
        };
        Status {
            instance: Instance {
                uptime_seconds: self.started.elapsed().as_secs(),
                ..self.instance.clone()
            },
            readiness,
            links,
            routes: routes::routes(snapshot, &usage, &self.plan()),
            latency_seconds: 0.0,
            records_latency: self.plan().settings.record_latency,
            outboxes: routes::outboxes(usage, snapshot),
            shards: snapshot.shards.iter().map(shard).collect(),
            busiest: None,
            in_dlq: None,
            in_outbox: self.engine.in_outbox(),
            cluster,
        }
    }
}

/// Whether only targets are down, and the outbox takes what is meant for them.
fn absorbs_outage(status: &Status, snapshot: &Snapshot, plan: &Plan) -> bool {
    let faulty = status.links.iter().filter(|link| link.is_faulty());
    let faulty: HashSet<_> = faulty.map(|link| &link.name).collect();
    let down = || plan.links.iter().filter(|link| faulty.contains(&link.name));
    let senders: HashSet<_> = down()
        .flat_map(|link| &link.senders)
        .map(|sender| &sender.id)
        .collect();
    let holding =
        (plan.routes.iter()).filter(|route| route.delivery_mode == DeliveryMode::DirectHold);
    let mut held = holding.flat_map(|route| route.bindings.iter());
    let mut routes = snapshot.shards.iter().flat_map(|shard| &shard.routes);
    !status.cluster.is_cut_off()
        && down().all(|link| link.receivers.is_empty())
        && !held.any(|binding| senders.contains(&binding.sender_id))
        && routes.all(|route| route.obstacle.is_none())
}

fn links(snapshot: &Snapshot) -> Vec<Link> {
    let mut links: Vec<_> = (snapshot.shards.iter().enumerate())
        .flat_map(|(number, shard)| shard.links.iter().map(move |each| link(each, number)))
        .collect();
    links.sort_by(|one, other| (&one.name, one.shard).cmp(&(&other.name, other.shard)));
    links
}

fn link(link: &LinkSnapshot, shard: usize) -> Link {
    let state = match link.down {
        None => LinkState::Up,
        Some(_) if link.is_standing_by => LinkState::Standby,
        Some(_) if link.awaits_client => LinkState::Idle,
        Some(_) if link.is_broken => LinkState::Broken,
        Some(_) => LinkState::Down,
    };
    Link {
        name: link.name.clone(),
        shard,
        state,
        cause: link.down.clone().filter(|_| !link.is_standing_by),
        stand_in: link.is_stand_in,
        unacknowledged: link.unacknowledged,
        undelivered: link.undelivered,
        fields_adapted: link.fields_adapted,
        broker_drops: link.broker_drops,
    }
}

fn shard(shard: &ShardSnapshot) -> Shard {
    let sum = |count: fn(&RouteCounts) -> u64| {
        shard.routes.iter().map(|route| count(&route.counts)).sum()
    };
    Shard {
        cpu_seconds: shard.cpu_time.as_secs_f64(),
        received: sum(|counts| counts.received),
        routed: sum(|counts| counts.routed),
        delivered: sum(|counts| counts.delivered),
    }
}

fn cluster(ownership: &Ownership, store: &str, outbox: Option<&Overview>) -> Cluster {
    let replicas = ownership.replicas.iter().map(|replica| Replica {
        instance_id: replica.instance_id.clone(),
        leaving: replica.is_leaving,
    });
    let sessions = ownership.sessions.iter().map(|each| Session {
        id: each.session.clone(),
        owner: each.owner.as_ref().map(|owner| owner.instance_id.clone()),
        token: each.owner.as_ref().map(|owner| owner.token),
    });
    Cluster {
        store: store.into(),
        store_error: ownership.store_error.clone(),
        replicas: replicas.collect(),
        sessions: sessions.collect(),
        stranded: ownership.stranded.iter().map(Stranded::from).collect(),
        outbox: outbox.map(|overview| SharedOutbox {
            error: overview.failure.clone(),
            backlogs: overview
                .holdings
                .iter()
                .cloned()
                .map(
                    |Holding {
                         binding,
                         instance_id,
                         messages,
                         bytes,
                     }| SharedBacklog {
                        binding,
                        instance_id,
                        messages,
                        bytes,
                    },
                )
                .collect(),
        }),
    }
}
