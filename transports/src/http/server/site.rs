//! The paths that one socket serves.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::{Handler, Listener};
use crate::edge::lock;

/// What the connections of one socket share.
pub(super) struct Site {
    pub listener: Listener,
    /// A path that was unmounted stays, as `None`, so that its clients are told to come back.
    pub(super) paths: Mutex<BTreeMap<Vec<u8>, Option<Mounted>>>,
    pub(super) bound: Instant,
}

/// A handler. Its mount's [`close`](Mount::close) waits for every clone to be dropped.
#[derive(Clone)]
pub(super) struct Mounted {
    pub handler: Arc<dyn Handler>,
    pub(super) _in_use: watch::Receiver<()>,
}

impl Site {
    /// What serves `path`: `None` if it is unknown, and `Some(None)` if it was unmounted.
    pub async fn find(&self, path: &[u8]) -> Option<Option<Mounted>> {
        let look = || {
            let paths = lock(&self.paths);
            paths.get(path).or_else(|| paths.get(&b"*"[..])).cloned()
        };
        if let Some(found) = look() {
            return Some(found);
        }
        tokio::time::sleep_until(self.bound + MOUNTING).await;
        look()
    }
}

/// Endpoints mount one by one as their shards start, so a path is not unknown until this has passed.
const MOUNTING: Duration = Duration::from_secs(1);
