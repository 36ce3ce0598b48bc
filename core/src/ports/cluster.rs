//! The store that replicas share: linearizable keys with revisions, and leases that expire.
//!
//! Requests and replies are plain data, so that a simulator can stand in for the store.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::syntax::Section;

/// A way into the shared store, for one thread. It blocks, so it is not for a shard or async code.
pub trait ClusterStore: Send {
    /// Carries out `request` at most once where a repeat could matter, and returns within `limit`.
    fn call(&mut self, request: &Request, limit: Duration) -> Result<Reply, Failure>;
}

/// Checks a store's `options`, given `bridge.id`, without connecting. `None` after it has reported why.
pub type ReadOptions = fn(&Section<'_>, &str) -> Option<Arc<dyn Connector>>;

/// The checked options of a shared store.
pub trait Connector: Send + Sync {
    /// Creates a client with its own connections, which it makes when it is first called.
    fn open(&self) -> io::Result<Box<dyn ClusterStore>>;

    /// Differs between connectors whose options differ.
    fn fingerprint(&self) -> u64;
}

/// What every key of the router named `bridge_id` starts with. No such prefix starts with another.
pub fn key_prefix(bridge_id: &str) -> String {
    let id = bridge_id.replace('%', "%25").replace('/', "%2F");
    format!("shardbridge/v1/{id}/")
}

/// The count of changes to the store, which never falls. No change has revision 0.
pub type Revision = u64;

/// Names a lease. The keys that are put under it vanish when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub i64);

impl LeaseId {
    /// Reads the number as `{:x}` writes it.
    pub fn from_hex(text: &str) -> Option<Self> {
        Some(Self(u64::from_str_radix(text, 16).ok()?.cast_signed()))
    }
}

/// What to ask of the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Starts a lease. Answered by [`Reply::Granted`].
    Grant {
        /// How long it lasts without renewal. The store may lengthen this.
        ttl: Duration,
    },
    /// Renews a lease. Answered by [`Reply::Renewed`] or [`Reply::LeaseGone`].
    KeepAlive(LeaseId),
    /// Asks about any lease, and does not renew it. Answered by [`Reply::Aged`] or [`Reply::LeaseGone`].
    Inspect(LeaseId),
    /// Ends a lease, unless it has ended. Answered by [`Reply::Revoked`].
    Revoke(LeaseId),
    /// Reads keys. Answered by [`Reply::Entries`].
    Range {
        /// What they start with.
        prefix: String,
    },
    /// Makes all changes or none. Answered by [`Reply::Committed`], [`Reply::Conflict`] or
    /// [`Reply::LeaseGone`]. By default etcd takes 128 conditions and 128 changes.
    Transaction {
        /// What must all hold.
        conditions: Vec<Condition>,
        /// What to do then, to each key at most once.
        changes: Vec<Change>,
    },
}

/// What a transaction demands of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It was created at this revision, or is absent if that is 0.
    CreatedAt(String, Revision),
    /// It was last put at this revision, or is absent if that is 0.
    ModifiedAt(String, Revision),
}

/// What a transaction does to a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Creates or replaces it.
    Put {
        /// The key.
        key: String,
        /// Its value.
        value: Vec<u8>,
        /// The lease that it vanishes with.
        lease: Option<LeaseId>,
    },
    /// Removes it, if it is there.
    Delete(String),
}

impl Change {
    /// A [`Put`](Self::Put) of text.
    pub fn put(key: String, value: String, lease: Option<LeaseId>) -> Self {
        let value = value.into_bytes();
        Self::Put { key, value, lease }
    }
}

/// What the store answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A new lease.
    Granted {
        /// Its name.
        lease: LeaseId,
        /// It lasts at least this long from when the call began.
        ttl: Duration,
    },
    /// The lease goes on.
    Renewed {
        /// It lasts at least this long from when the call began.
        ttl: Duration,
    },
    /// What the store believes of a lease, which after an election can be far out.
    Aged {
        /// It has gone at least this long without a renewal.
        age: Duration,
    },
    /// The lease has ended, and the request changed nothing.
    LeaseGone,
    /// The lease and its keys are gone.
    Revoked,
    /// The keys with the prefix.
    Entries {
        /// The revision that they were read at.
        revision: Revision,
        /// In the order of their keys.
        entries: Vec<Entry>,
    },
    /// The conditions held and the changes are made.
    Committed {
        /// The revision of the changes, or the current one if nothing changed.
        revision: Revision,
    },
    /// A condition did not hold, and nothing changed.
    Conflict,
}

/// A key as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The whole key.
    pub key: String,
    /// Its value.
    pub value: Vec<u8>,
    /// When it was created.
    pub create_revision: Revision,
    /// When it was last put.
    pub mod_revision: Revision,
    /// The lease that it vanishes with.
    pub lease: Option<LeaseId>,
}

/// Why a call has no reply. The text gives the cause and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// No member served it in time. A transaction was not made and will not be; any other request
    /// may have had its effect, and is safe to repeat.
    #[error("{0}")]
    Unavailable(String),
    /// A transaction was sent and not answered. It may have been made, or may yet be.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The store turned it down, as for a wrong password, and nothing changed.
    #[error("{0}")]
    Refused(String),
}
