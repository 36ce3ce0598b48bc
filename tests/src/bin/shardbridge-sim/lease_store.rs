//! What stands in for etcd, and each host's way to it.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use shardbridge_core::ports::cluster::{ClusterStore, Connector, Failure, Reply, Request};
use shardbridge_core::time::Moment;
use shardbridge_shards::cluster::MemoryStore;

/// What a partition loses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loses {
    Requests,
    Replies,
}

#[derive(Default)]
pub struct Service {
    pub store: MemoryStore,
    pub now: Moment,
    /// By host: how it is cut off, and until when.
    pub partitions: Vec<(Loses, Moment)>,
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
        let partitions = &mut self.service().partitions;
        partitions.push((Loses::Requests, Moment::default()));
        Self {
            service: self.service.clone(),
            host: partitions.len() - 1,
        }
    }
}

impl ClusterStore for LeaseClient {
    fn call(&mut self, request: &Request, _: Duration) -> Result<Reply, Failure> {
        let Service {
            store,
            now,
            partitions,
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
