//! PostgreSQL as the store that replicas share.
//!
//! `store` keeps the connection and the time limit, and `requests` has the SQL.

mod options;
mod requests;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use shardbridge_core::ports::cluster::{ClusterStore, Connector};
use shardbridge_core::syntax::Section;

use options::Options;

/// Reads `stores.lease.options`. Returns `None` after it has reported why.
pub fn read(options: &Section<'_>, _bridge_id: &str) -> Option<Arc<dyn Connector>> {
    Some(Arc::new(Options::read(options)?))
}

impl Connector for Options {
    fn open(&self) -> io::Result<Box<dyn ClusterStore>> {
        Ok(Box::new(store::Store::new(self.clone())?))
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}
