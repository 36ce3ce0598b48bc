//! Joining the shards of a plan, before any has a thread or a driver.

use crate::observe::trace::{Spans, Tracer};
use std::sync::{Arc, Weak};
use std::task::Waker;

use crossbeam_channel::{Receiver, Sender};
use shardbridge_core::plan::Plan;
use shardbridge_core::ports::LinkSetup;
use shardbridge_core::ports::ledger::Ledger;

use super::{EngineError, adoption};
use crate::shard::ShardSetup;
use crate::shard::mail::control::{Command, Event, Milestones};
use crate::shard::mail::doorbell::Doorbell;
use crate::shard::mail::handoff::Handoff;
use crate::shard::mail::writer::Stores;
use crate::store::DeadLetters;
use crate::store::outbox::Outboxes;
use crate::topology::Topology;
use crate::topology::quota::Quotas;

/// One shard and the stores of its writer.
pub(crate) struct Kit {
    pub parts: ShardSetup,
    pub stores: Stores,
}

/// Commands a shard from another thread.
pub(crate) struct Remote {
    commands: Sender<Command>,
    pub doorbell: Arc<Doorbell>,
}

impl Remote {
    pub fn tell(&self, command: Command) {
        // A shard that has ended has nothing left to do.
        let _ = self.commands.send(command);
        self.doorbell.ring();
    }
}

pub(crate) struct Assembly {
    pub kits: Vec<Kit>,
    pub remotes: Vec<Remote>,
    pub events: Receiver<Event>,
    pub milestones: Weak<Milestones>,
    pub quotas: Arc<Quotas>,
    pub topology: Arc<Topology>,
    pub spans: Option<Arc<Spans>>,
}

/// Makes a shard for each of the current outboxes. All chance in them follows from `seed`.
pub(crate) fn assemble(
    plan: &Plan,
    outboxes: Outboxes,
    dead_letters: &Arc<DeadLetters>,
    ledger: Option<Arc<dyn Ledger>>,
    receive: bool,
    seed: u64,
) -> Result<Assembly, EngineError> {
    let doorbells: Vec<Arc<Doorbell>> = outboxes.current.iter().map(|_| Arc::default()).collect();
    let wakers = doorbells.iter().cloned().map(Waker::from).collect();
    let mut topology = Topology::empty(wakers)
        .with(plan)
        .map_err(EngineError::Unplanned)?;
    let (announcer, events) = crossbeam_channel::unbounded();
    let source_count = topology
        .links
        .iter()
        .filter(|link| receive && link.receives())
        .count();
    let milestones = Arc::new(Milestones::new(source_count, announcer));

    let (quotas, dealt) = adoption::deal(outboxes, &mut topology, plan)?;
    let topology = Arc::new(topology);
    let mut chance = fastrand::Rng::with_seed(seed);
    let telemetry = plan.settings.telemetry.as_ref();
    let spans = telemetry.map(|_| Arc::new(Spans::new()));

    let shards = Handoff::mesh(&doorbells)
        .into_iter()
        .zip(doorbells)
        .zip(dealt)
        .enumerate();
    let shards = shards.map(|(shard, ((handoff, doorbell), (outbox, outboxes)))| {
        let (remote, commands) = crossbeam_channel::unbounded();
        let setup = LinkSetup {
            shard,
            shard_count: topology.shard_count,
            waker: Waker::from(doorbell.clone()),
            limits: plan.settings.limits,
            data_dir: plan.settings.data_dir.clone(),
            receive,
            stand_in: None,
            ledger: ledger.clone(),
            seed: chance.u64(..),
        };
        let (topology, milestones) = (topology.clone(), milestones.clone());
        let kit = Kit {
            parts: ShardSetup {
                topology,
                handoff,
                commands,
                milestones,
                outbox,
                setup,
                instance_id: plan.settings.instance_id.clone().unwrap_or_default(),
                tracer: (spans.clone().zip(telemetry)).map(|(spans, telemetry)| {
                    Tracer::new(spans, telemetry.sample_ratio, chance.u64(..))
                }),
            },
            stores: Stores {
                shard,
                dead_letters: dead_letters.clone(),
                outboxes,
            },
        };
        (
            kit,
            Remote {
                commands: remote,
                doorbell,
            },
        )
    });
    let (kits, remotes) = shards.unzip();
    Ok(Assembly {
        spans,
        kits,
        remotes,
        events,
        milestones: Arc::downgrade(&milestones),
        quotas,
        topology,
    })
}
