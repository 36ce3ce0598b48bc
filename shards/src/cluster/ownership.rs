//! Who owns what, as this replica last saw it.

use std::sync::{Arc, Mutex, PoisonError};

use shardbridge_core::time::Moment;

use super::backlog_note::BacklogNote;
use super::records::Author;

/// The replicas and their exclusive sessions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// This replica's name.
    pub instance_id: String,
    /// The live replicas, sorted by name.
    pub replicas: Vec<Replica>,
    /// This replica's exclusive sessions and any that others own, sorted by id.
    pub sessions: Vec<SessionOwnership>,
    /// What waits on the disks of replicas that are dead or stopped.
    pub stranded: Vec<StrandedBacklog>,
    /// Why the store is not answering. While there is a reason, the rest may be out of date.
    pub store_error: Option<String>,
}

/// A process that holds a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Its name.
    pub instance_id: String,
    /// Whether it is this process.
    pub is_us: bool,
    /// Whether it is shutting down, and so takes no more sessions.
    pub is_leaving: bool,
}

/// An exclusive session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionOwnership {
    /// Its id in the config.
    pub session: String,
    /// Nobody, while it moves or no replica can reach the store.
    pub owner: Option<Owner>,
}

/// The replica that has a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Its name.
    pub instance_id: String,
    /// The fencing token, which rises with every grant.
    pub token: u64,
    /// Whether it is this process.
    pub is_us: bool,
}

/// The outbox of a replica that no longer runs, as that last described it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StrandedBacklog {
    /// The replica's name.
    pub instance_id: String,
    /// Its data directory, on its own host.
    pub directory_path: String,
    /// The deliveries that wait there.
    pub messages: u64,
    /// The bindings that have the most of them, largest first.
    pub bindings: Vec<(String, u64)>,
    /// When it counted them, since the Unix epoch.
    pub as_of: Moment,
}

impl StrandedBacklog {
    pub(super) fn new(author: &Author, note: &BacklogNote) -> Self {
        Self {
            instance_id: author.instance_id.clone(),
            directory_path: note.directory_path.clone(),
            messages: note.messages,
            bindings: note.bindings.clone(),
            as_of: note.as_of,
        }
    }
}

/// The latest [`Ownership`], for any thread. Reading it never waits for the store.
#[derive(Clone, Default)]
pub struct OwnershipView(Arc<Mutex<Arc<Ownership>>>);

impl OwnershipView {
    /// What the coordinator knows now.
    pub fn get(&self) -> Arc<Ownership> {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }

    /// Replaces it.
    pub fn publish(&self, ownership: Ownership) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(ownership);
    }
}
