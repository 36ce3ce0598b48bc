//! The settings of `stores.lease`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::StoreLocation;
use crate::ports::cluster::Connector;

/// Where the owners of exclusive sessions are decided.
#[derive(Clone, Debug, PartialEq)]
pub enum LeaseStore {
    /// On this host, for one replica.
    Embedded(StoreLocation),
    /// In etcd, for any number of replicas.
    Etcd(ClusterSettings),
}

/// The options of a store that replicas share.
#[derive(Clone)]
pub struct ClusterSettings {
    /// How long a replica's lease lasts without renewal, in whole seconds.
    pub lease_ttl: Duration,
    /// Opens clients. It holds the endpoints and the secrets.
    pub connector: Arc<dyn Connector>,
}

impl PartialEq for ClusterSettings {
    fn eq(&self, other: &Self) -> bool {
        self.lease_ttl == other.lease_ttl
            && self.connector.fingerprint() == other.connector.fingerprint()
    }
}

impl fmt::Debug for ClusterSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ClusterSettings")
            .field("lease_ttl", &self.lease_ttl)
            .finish_non_exhaustive()
    }
}
