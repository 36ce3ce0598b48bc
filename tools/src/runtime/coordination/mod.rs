//! Gives an engine the coordinator that `stores.lease` asks for.

mod token_file;

use anyhow::Context;
use shardbridge_core::ports::settings::{LeaseStore, Settings};
use shardbridge_shards::EngineHandle;
use shardbridge_shards::cluster::{Coordinator, CoordinatorThread, Identity, OwnershipView, Solo};

use self::token_file::TokenFile;
use crate::base::data_dir::DataDir;

/// What decides an engine's fences. Drop it after the engine.
pub(crate) enum Coordination {
    Embedded {
        solo: Solo,
        tokens: TokenFile,
        view: OwnershipView,
    },
    Cluster(CoordinatorThread),
    /// A command beside a cluster. It joins nothing and owns nothing, so it can evict no owner.
    Bystander,
}

impl Coordination {
    /// Starts deciding the fences of `engine`, and keeps `view` current.
    pub fn start(
        settings: &Settings,
        data_dir: &DataDir,
        redrive_only: bool,
        engine: &EngineHandle,
        view: OwnershipView,
    ) -> anyhow::Result<Self> {
        let instance_id = settings.instance_id.as_deref().unwrap_or_default();
        let mut coordination = match &settings.lease {
            LeaseStore::Embedded(location) => Self::Embedded {
                solo: Solo::new(instance_id),
                tokens: TokenFile::new(location, &settings.data_dir),
                view,
            },
            LeaseStore::Shared(_) if redrive_only => Self::Bystander,
            LeaseStore::Shared(cluster) => {
                let identity = identity(instance_id, data_dir)?;
                let coordinator =
                    Coordinator::new(&settings.id, identity, cluster.lease_ttl, engine.now());
                let thread = (cluster.connector.open()).and_then(|store| {
                    CoordinatorThread::spawn(coordinator, store, engine.clone(), view)
                });
                Self::Cluster(thread.context("cannot start the coordinator")?)
            }
        };
        match coordination.refresh(engine) {
            // A full disk must not keep out the command that frees it.
            Err(error) if redrive_only => {
                tracing::warn!("{error:#}; exclusive sessions send under their `-drain-` identity");
                Self::Bystander.refresh(engine)?;
            }
            refreshed => refreshed?,
        }
        Ok(coordination)
    }

    /// Sees to the fences that are new to `engine`.
    pub fn refresh(&mut self, engine: &EngineHandle) -> anyhow::Result<()> {
        let (fences, now) = (engine.fences(), engine.now());
        match self {
            Self::Embedded { solo, tokens, view } => {
                let granted = solo.grant(&fences, now, |floor| tokens.reserve(floor));
                view.publish(solo.ownership(&fences, now));
                granted?;
            }
            Self::Cluster(thread) => thread.wake(),
            Self::Bystander => fences.iter().for_each(|fence| fence.revoke()),
        }
        Ok(())
    }

    /// Takes no more sessions from other replicas.
    pub fn wind_down(&self) {
        if let Self::Cluster(thread) = self {
            thread.wind_down();
        }
    }

    /// Starts handing the sessions to other replicas. A lone replica keeps them through its drain.
    pub fn leave(&self) {
        if let Self::Cluster(thread) = self {
            thread.leave();
        }
    }
}

fn identity(instance_id: &str, data_dir: &DataDir) -> anyhow::Result<Identity> {
    // A full disk must not keep out the replica that would drain it.
    let directory_id = data_dir.instance_id().unwrap_or_else(|error| {
        tracing::warn!("{error:#}; the record of this replica's backlog goes by its instance id");
        instance_id.to_owned()
    });
    let path = std::path::absolute(data_dir.path()).unwrap_or_else(|_| data_dir.path().to_owned());
    Ok(Identity {
        instance_id: instance_id.to_owned(),
        lock_id: (data_dir.lock_id()).context("cannot examine the data directory's lock")?,
        directory_id: directory_id.replace('/', "%2F"),
        directory_path: path.display().to_string(),
    })
}
