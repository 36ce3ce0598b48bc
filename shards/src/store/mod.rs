//! Messages on disk. `docs/internals/storage.md` specifies the format.
//!
//! From the bottom up: a [`Disk`] holds the files of one store, `file` keeps one redb database
//! usable, each value in it is a `frame`, and a message within a frame is a `record`.
//! [`DeadLetters`] and the [`outbox`] are built from these. Every call blocks, and none reads a clock.

pub(crate) mod book;
mod dead_letters;
mod disk;
mod entry_id;
mod error;
mod file;
mod frame;
mod header;
pub(crate) mod ledger_file;
mod memory_database;
pub mod moving;
pub mod outbox;
mod record;
pub mod repair;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use dead_letters::{DeadLetter, DeadLetters, Entry, FailedIn, Filter, InvalidEntryId, Totals};
pub use disk::{Disk, MemoryDisk, Reserve};
pub use entry_id::EntryId;
pub use error::StoreError;
pub use memory_database::{MemoryDatabase, Passage};
pub(crate) use record::original_of;

/// The version of everything that this module writes: tables, frames and records.
const FORMAT_VERSION: u8 = 1;

/// Locks despite poison: what a store keeps in memory is valid between any two statements.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
