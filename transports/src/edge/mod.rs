//! Links whose protocol library needs tokio.
//!
//! Such a library runs on a runtime at the edge, and exchanges batches with its shard. A
//! transport writes only the life of one connection, as a [`Source`] or a [`Target`]. This module
//! starts that again with backoff whenever it ends, voids the old connection's receipts, and has its
//! open sends repeated in order.

mod receiving;
mod sending;
mod status;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::runtime::{Builder, Runtime};

pub(crate) use crate::common::redial::{Down, DownKind, RECONNECT};
pub(crate) use receiving::{Feed, Source, receiver};
pub(crate) use sending::{Parcel, Sends, Target, sender};

type Started = OnceLock<Result<Runtime, String>>;

/// The runtime of the links, which starts on first use with a thread for each shard.
fn runtime_for(shard_count: usize) -> Result<&'static Runtime, &'static str> {
    static LINKS: Started = OnceLock::new();
    started(&LINKS, "edge", shard_count)
}

/// A runtime for what carries no messages, such as the admin API.
pub(crate) fn runtime() -> Result<&'static Runtime, &'static str> {
    static CONTROL: Started = OnceLock::new();
    started(&CONTROL, "service", 1)
}

fn started(
    runtime: &'static Started,
    name: &str,
    threads: usize,
) -> Result<&'static Runtime, &'static str> {
    let start = || {
        // A pinned shard may be the first to ask, and its threads would inherit its one CPU.
        let process = rustix::thread::sched_getaffinity(Some(rustix::process::getpid())).ok();
        let unpin = move || {
            _ = process
                .as_ref()
                .map(|cpus| rustix::thread::sched_setaffinity(None, cpus))
        };
        Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name(name)
            .on_thread_start(unpin)
            .enable_all()
            .build()
            .map_err(|error| format!("cannot start the edge runtime: {error}"))
    };
    runtime.get_or_init(start).as_ref().map_err(String::as_str)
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
