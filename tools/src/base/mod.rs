//! What every command needs: the config file, the data directory, logs and errors.

pub(crate) mod config_file;
pub(crate) mod cpus;
pub(crate) mod data_dir;
pub(crate) mod failure;
pub(crate) mod heap;
pub(crate) mod logging;
pub(crate) mod nearby;
pub(crate) mod socket;
pub(crate) mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    let elapsed = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}
