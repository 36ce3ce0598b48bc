//! Links whose protocol library needs tokio.
//!
//! Such a library runs on one small runtime at the edge, and exchanges batches with its shard. A
//! transport writes only the life of one connection, as a [`Source`] or a [`Target`]. This module
//! starts that again with backoff whenever it ends, voids the old connection's receipts, and has its
//! open sends repeated in order.

mod pace;
mod receiving;
mod sending;
mod status;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::common::poison::Clue;
pub(crate) use pace::Pacer;
pub(crate) use receiving::{Feed, Source, receiver};
pub(crate) use sending::{Parcel, Sends, Target, sender};
pub(crate) use status::RECONNECT;

/// Why a connection ended or never stood. It is logged, so it must hold no secret.
#[derive(Debug)]
pub(crate) struct Down {
    /// What failed, and what to do about it.
    pub cause: String,
    /// How long the peer asked us to stay away.
    pub retry_after: Option<Duration>,
    /// What it was about.
    pub kind: DownKind,
}

/// What the end of a connection means for its open sends, and for the wait before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DownKind {
    /// No message brought it about. The wait grows for as long as none gets through.
    Outage,
    /// One of the open sends may have. They are [hunted](crate::common::poison) for, with hardly a wait.
    HangUp(Clue),
    /// The target has reported its refusals, and the engine sets the pace. The wait stays short.
    HandBack,
}

impl<T: Into<String>> From<T> for Down {
    fn from(cause: T) -> Self {
        Self {
            cause: cause.into(),
            retry_after: None,
            kind: DownKind::Outage,
        }
    }
}

/// The edge runtime, which starts on first use: one thread, and one more for every four cores.
pub(crate) fn runtime() -> Result<&'static Runtime, &'static str> {
    static RUNTIME: OnceLock<Result<Runtime, String>> = OnceLock::new();
    let start = || {
        // A pinned shard may be the first to ask, and its threads would inherit its one CPU.
        let process = rustix::thread::sched_getaffinity(Some(rustix::process::getpid())).ok();
        let cores = process.as_ref().map_or(1, |cpus| cpus.count() as usize);
        let unpin = move || {
            _ = process
                .as_ref()
                .map(|cpus| rustix::thread::sched_setaffinity(None, cpus))
        };
        Builder::new_multi_thread()
            .worker_threads((1 + cores / 4).min(8))
            .thread_name("edge")
            .on_thread_start(unpin)
            .enable_all()
            .build()
            .map_err(|error| format!("cannot start the edge runtime: {error}"))
    };
    RUNTIME.get_or_init(start).as_ref().map_err(String::as_str)
}

/// Locks despite poison: a connection that panicked is started again like any other.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The time of day.
pub(crate) fn unix_ms() -> u64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}
