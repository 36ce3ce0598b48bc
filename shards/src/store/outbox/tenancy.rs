//! A process's place in an outbox that replicas share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use shardbridge_core::ports::database::{Holder, Holding, Volumes};

use crate::store::lock;

/// The outbox of the whole cluster, as this replica last saw it.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// Sorted by binding.
    pub holdings: Vec<Holding>,
    /// Why the database is not answering, in which case the holdings may be out of date.
    pub failure: Option<String>,
}

/// Keeps the process alive as a holder, and watches for backlogs that have none.
pub struct Tenancy {
    pub(super) volumes: Box<dyn Volumes>,
    pub(super) holder: Holder,
    overview: Mutex<Arc<Overview>>,
    /// How many patrols have found a backlog without a holder.
    finds: AtomicU64,
    patrols: AtomicU64,
}

/// Renews a [`Tenancy`] until it is dropped.
pub(crate) struct Keeper(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            _ = thread.join();
        }
    }
}

impl Tenancy {
    /// It does not call the database.
    pub fn new(volumes: Box<dyn Volumes>, holder: Holder) -> Self {
        Self {
            volumes,
            holder,
            overview: Mutex::default(),
            finds: 0.into(),
            patrols: 0.into(),
        }
    }

    /// Renews the holder and the overview. True if a backlog has no holder.
    pub fn patrol(&self) -> bool {
        self.patrols.fetch_add(1, SeqCst);
        let (outcome, last) = (self.volumes.patrol(&self.holder), self.overview());
        match (&outcome, &last.failure) {
            (Err(failure), None) => tracing::warn!(
                "cannot use the outbox ({failure}); what needs it stays at its source"
            ),
            (Ok(_), Some(_)) => tracing::info!("the outbox's database answers again"),
            _ => {}
        }
        let has_found = outcome
            .iter()
            .flatten()
            .any(|holding| holding.instance_id.is_none());
        *lock(&self.overview) = Arc::new(Overview {
            failure: outcome.as_ref().err().map(ToString::to_string),
            holdings: outcome.unwrap_or_else(|_| last.holdings.clone()),
        });
        self.finds.fetch_add(has_found.into(), SeqCst);
        has_found
    }

    /// Patrols whenever nobody else has lately. A shard's patrols wait behind its long writes, and a replica that is
    /// only busy must not be taken for dead.
    pub(crate) fn keep(self: Arc<Self>) -> std::io::Result<Keeper> {
        let (alive, dropped) = crossbeam_channel::bounded(0);
        let work = move || {
            let mut seen = self.patrols.load(SeqCst);
            while dropped.recv_timeout(2 * self.patrol_interval()) == Err(RecvTimeoutError::Timeout)
            {
                if self.patrols.load(SeqCst) == seen {
                    self.patrol();
                }
                seen = self.patrols.load(SeqCst);
            }
        };
        let thread = std::thread::Builder::new()
            .name("tenancy".into())
            .spawn(work)?;
        Ok(Keeper(Some((alive, thread))))
    }

    /// The time from one patrol to the next.
    pub fn patrol_interval(&self) -> Duration {
        (self.holder.ttl / 10).min(Duration::from_millis(500))
    }

    /// Changes whenever a patrol has found a backlog without a holder.
    pub fn finds(&self) -> u64 {
        self.finds.load(SeqCst)
    }

    /// What the last patrol saw. It never waits.
    pub fn overview(&self) -> Arc<Overview> {
        lock(&self.overview).clone()
    }

    /// Lets the other replicas take over at once, after the last write.
    pub fn leave(&self) {
        if let Err(failure) = self.volumes.leave(&self.holder) {
            tracing::warn!(
                "cannot hand the outbox on ({failure}); other replicas take it over after `lease_ttl`"
            );
        }
    }
}
