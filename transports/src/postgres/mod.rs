//! PostgreSQL as the store that replicas share.
//!
//! A `session` keeps a connection and the time limit. `keys`, `volumes` and `letters` have the SQL of the leases, the
//! outbox and the dead-letter queue. Statements have no names and settings last for one transaction, so that a pooler
//! may stand in between.

mod keys;
mod letters;
mod options;
mod requests;
mod schema;
mod session;
#[cfg(test)]
mod tests;
mod upkeep;
mod volumes;

use std::io;
use std::sync::Arc;

use shardbridge_core::ports::cluster::{ClusterStore, Connector};
use shardbridge_core::ports::database::{Database, Letters, Volumes};
use shardbridge_core::syntax::Section;

use options::Options;

/// Reads a store's `options`. Returns `None` after it has reported why.
pub fn read(options: &Section<'_>) -> Option<Arc<dyn Database>> {
    Some(Arc::new(Options::read(options)?))
}

impl Connector for Options {
    fn open(&self) -> io::Result<Box<dyn ClusterStore>> {
        Ok(Box::new(keys::Keys::new(self)?))
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

impl Database for Options {
    fn volumes(&self, bridge_id: &str) -> io::Result<Box<dyn Volumes>> {
        Ok(Box::new(volumes::Outbox::new(self, bridge_id)?))
    }

    fn letters(&self, bridge_id: &str) -> io::Result<Box<dyn Letters>> {
        Ok(Box::new(letters::Queue::new(self, bridge_id)?))
    }
}
