//! What the queue asks of the place that keeps its entries.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::letter::{DeadLetter, Entry};
use super::tables::{Scanned, Totals};
use crate::store::error::Damage;
use crate::store::{EntryId, StoreError};

/// Entries in numbered files, in each of which the ids rise. A database is one file.
pub(super) trait Shelf: Send + Sync {
    fn append(&self, shard: usize, letters: &[DeadLetter]) -> Result<(), StoreError>;

    fn files(&self) -> Vec<usize>;

    /// The last id that `file` gave out. One that cannot be read fails when it is scanned.
    fn last_id(&self, file: usize) -> Result<EntryId, StoreError>;

    /// The first few rows of `file` within `ids`.
    fn scan(&self, file: usize, ids: RangeInclusive<u64>) -> Result<Vec<Scanned>, StoreError>;

    /// One piece of the payload of `entry`, or `None` if the entry is gone.
    fn piece(
        &self,
        entry: &Entry,
        index: u64,
    ) -> Result<Option<Result<Vec<u8>, Damage>>, StoreError>;

    fn remove(&self, ids: &[EntryId]) -> Result<u64, StoreError>;

    fn totals(&self) -> Totals;

    /// What errors call `file`.
    fn path(&self, file: usize) -> PathBuf;
}
