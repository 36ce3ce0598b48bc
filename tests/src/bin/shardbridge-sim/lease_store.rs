//! What stands in for etcd and for PostgreSQL, and each host's way to it.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use shardbridge_core::ports::cluster::{ClusterStore, Connector, Failure, Reply, Request};
use shardbridge_core::time::Moment;
use shardbridge_shards::cluster::MemoryStore;
use shardbridge_shards::store::{MemoryDatabase, Passage};

/// What a partition loses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loses {
    Requests,
    Replies,
}

#[derive(Default)]
pub struct Service {
    pub store: MemoryStore,
    pub database: MemoryDatabase,
    pub now: Moment,
    /// By host: how it is cut off, and until when.
    pub partitions: Vec<(Loses, Moment)>,
    /// The same for the database, which can fail by itself.
    pub database_partitions: Vec<(Loses, Moment)>,
}

impl Service {
    /// Whether the database has no backlog, and every host reaches it.
    pub fn is_at_rest(&self) -> bool {
        self.database.is_drained()
            && self
                .database_partitions
                .iter()
                .all(|(_, until)| *until <= self.now)
    }
}

/// One host's client. All of them share a [`Service`].
#[derive(Clone, Default)]
pub struct LeaseClient {
    service: Arc<Mutex<Service>>,
    host: usize,
}

impl LeaseClient {
    pub fn service(&self) -> MutexGuard<'_, Service> {
        self.service.lock().expect("a panic ends its seed")
    }

    pub fn for_new_host(&self) -> Self {
        let Service {
            partitions,
            database_partitions,
            ..
        } = &mut *self.service();
        database_partitions.push((Loses::Requests, Moment::default()));
        partitions.push((Loses::Requests, Moment::default()));
        Self {
            service: self.service.clone(),
            host: partitions.len() - 1,
        }
    }

    /// Its way to the shared outbox and dead-letter queue.
    pub fn database(&self) -> MemoryDatabase {
        let client = self.clone();
        self.service().database.through(move || {
            let service = client.service();
            let passage = match service.database_partitions[client.host] {
                (_, until) if service.now >= until => Passage::Clear,
                (Loses::Requests, _) => Passage::RequestLost,
                (Loses::Replies, _) => Passage::ReplyLost,
            };
            (service.now, passage)
        })
    }
}

impl ClusterStore for LeaseClient {
    fn call(&mut self, request: &Request, _: Duration) -> Result<Reply, Failure> {
        let Service {
            store,
            now,
            partitions,
            ..
        } = &mut *self.service();
        let (loses, until) = partitions[self.host];
        store.expire(*now);
        if *now >= until {
            return Ok(store.apply(request, *now));
        }
        if loses == Loses::Replies {
            store.apply(request, *now);
        }
        Err(match request {
            Request::Transaction { .. } => Failure::OutcomeUnknown("no answer".into()),
            _ => Failure::Unavailable("no answer".into()),
        })
    }
}

impl Connector for LeaseClient {
    fn open(&self) -> io::Result<Box<dyn ClusterStore>> {
        Ok(Box::new(self.clone()))
    }

    fn fingerprint(&self) -> u64 {
        0
    }
}
