//! etcd as the store that replicas share, through its v3 JSON gateway.
//!
//! `store` chooses the member and keeps the time limit, `gateway` makes one exchange and logs in,
//! and `wire` and `fault` read what comes back.

mod fault;
mod gateway;
mod options;
mod store;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::sync::Arc;

use shardbridge_core::ports::cluster::{ClusterStore, Connector};
use shardbridge_core::syntax::Section;

use options::Options;

/// Reads `stores.lease.options` of the router `bridge_id`. Returns `None` after it has reported why.
pub fn read(options: &Section<'_>, bridge_id: &str) -> Option<Arc<dyn Connector>> {
    Some(Arc::new(Options::read(options, bridge_id)?))
}

impl Connector for Options {
    fn open(&self) -> io::Result<Box<dyn ClusterStore>> {
        Ok(Box::new(store::Store::new(self.clone())?))
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}
