//! What commands reach of a router that runs.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use shardbridge_core::message::Limits;
use shardbridge_shards::EngineHandle;

use super::flight::Claims;
use crate::observe::status::Reporter;
use crate::runtime::reload::Reloader;

/// What commands reach of a router that runs.
pub(crate) struct Running {
    pub engine: EngineHandle,
    pub limits: Limits,
    pub claims: Claims,
    pub taps: Taps,
    pub reporter: Reporter,
    pub reloader: Arc<Reloader>,
}

impl Running {
    pub fn new(engine: EngineHandle, reporter: Reporter, reloader: Arc<Reloader>) -> Self {
        Self {
            engine,
            limits: reloader.plan().settings.limits,
            claims: Claims::default(),
            taps: Taps::default(),
            reporter,
            reloader,
        }
    }

    /// Pauses or resumes a route, and waits until every shard has. False if there is no such route.
    pub fn set_paused(&self, route: &str, is_paused: bool) -> bool {
        let exists = self.engine.set_paused(route, is_paused);
        if exists {
            self.wait_for_shards();
            tracing::info!(route = ?route, "{}", if is_paused { "paused" } else { "resumed" });
        }
        exists
    }

    /// Returns once the shards have done what they were told, as they answer in order.
    pub(super) fn wait_for_shards(&self) {
        self.engine.counts();
    }
}

/// Counts a router's open taps.
#[derive(Default)]
pub(crate) struct Taps(Arc<AtomicUsize>);

/// One of the [`OPEN_MAX`] places, until it is dropped.
pub(super) struct Place(Arc<AtomicUsize>);

impl Taps {
    pub(super) fn take_place(&self) -> Option<Place> {
        let take = |open| (open < OPEN_MAX).then_some(open + 1);
        self.0.fetch_update(Relaxed, Relaxed, take).ok()?;
        Some(Place(self.0.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Half of what the control socket and the admin server each serve at once.
pub(super) const OPEN_MAX: usize = 8;
