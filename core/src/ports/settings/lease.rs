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
    /// In etcd or PostgreSQL, for any number of replicas.
    Shared(ClusterSettings),
}

impl LeaseStore {
    /// The `lease_ttl` of a config that gives none.
    pub const TTL_DEFAULT: Duration = Duration::from_secs(5);

    /// How long a replica counts as alive after it was last heard.
    pub fn ttl(&self) -> Duration {
        match self {
            Self::Embedded(_) => Self::TTL_DEFAULT,
            Self::Shared(cluster) => cluster.lease_ttl,
        }
    }

    /// `embedded`, or the `type` of a shared store.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embedded(_) => "embedded",
            Self::Shared(cluster) => cluster.kind,
        }
    }
}

/// The options of a store that replicas share.
#[derive(Clone)]
pub struct ClusterSettings {
    /// Its `type` in the config.
    pub kind: &'static str,
    /// How long a replica's lease lasts without renewal, in whole seconds.
    pub lease_ttl: Duration,
    /// Opens clients. It holds the endpoints and the secrets.
    pub connector: Arc<dyn Connector>,
}

impl PartialEq for ClusterSettings {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.lease_ttl) == (other.kind, other.lease_ttl)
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
