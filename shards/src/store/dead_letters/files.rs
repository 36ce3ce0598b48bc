//! The queue on this host: a file per shard, a row per entry, and one quota over all.
//!
//! A file's lock is taken before the ledger's, and never together with another file's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use super::letter::{DeadLetter, Entry};
use super::row::Row;
use super::shelf::Shelf;
use super::tables::{self, Scanned, Totals};
use super::tally::Tally;
use crate::store::entry_id::FILES_MAX;
use crate::store::error::Damage;
use crate::store::file::StoreFile;
use crate::store::file::compaction::Load;
use crate::store::{Disk, EntryId, StoreError, lock};

/// A removal may copy a page of this size, so on a full disk a commit has only a few.
const REMOVAL_BYTES: u64 = 128 << 10;

pub(super) struct Files {
    /// Those of today's shards, and any that more shards left behind.
    files: BTreeMap<usize, Mutex<StoreFile>>,
    /// The files numbered below this take appends.
    writable_files: usize,
    ledger: Mutex<Tally>,
}

impl Files {
    pub fn open(disk: Arc<dyn Disk>, quota_bytes: u64, shards: usize) -> Result<Self, StoreError> {
        let names = disk.list().map_err(StoreError::io(disk.path()))?;
        let existing: BTreeSet<_> = names.iter().filter_map(|name| file_number(name)).collect();
        let writable_files = shards.clamp(1, FILES_MAX);
        let file = |number| Mutex::new(StoreFile::new(disk.clone(), file_name(number)));
        let numbers = (0..writable_files).chain(existing.iter().copied());
        let queue = Self {
            files: numbers.map(|number| (number, file(number))).collect(),
            writable_files,
            ledger: Mutex::new(Tally::new(quota_bytes)),
        };
        for number in existing {
            queue.file(number)?.top_up_reserve();
        }
        Ok(queue)
    }

    /// Locks one of `files`, and makes sure that the ledger agrees with it.
    fn file(&self, number: usize) -> Result<MutexGuard<'_, StoreFile>, StoreError> {
        let mut file = lock(&self.files[&number]);
        if !file.is_open() {
            let summary = file.read(tables::summary)?;
            lock(&self.ledger).record(number, summary);
        }
        Ok(file)
    }
}

impl Shelf for Files {
    fn append(&self, shard: usize, letters: &[DeadLetter]) -> Result<(), StoreError> {
        let number = shard % self.writable_files;
        let mut file = self.file(number)?;
        let before = lock(&self.ledger).summary(number);
        let mut id = before.last_id;
        let rows = letters.iter().map(|letter| {
            id = id.next(number, letter.unix_ms);
            Row::encode(id, letter)
        });
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        lock(&self.ledger).reserve(number, &rows)?;
        // Pages may be half full.
        let new_bytes = 2 * rows.iter().map(Row::stored_bytes).sum::<u64>();
        let summary = file
            .add(before.totals.bytes, new_bytes, |transaction| {
                tables::insert(transaction, &rows)
            })
            .inspect_err(|_| lock(&self.ledger).release(number))?;
        file.compactor.note_holding(summary.totals.bytes);
        lock(&self.ledger).record(number, summary);
        Ok(())
    }

    fn files(&self) -> Vec<usize> {
        self.files.keys().copied().collect()
    }

    fn last_id(&self, file: usize) -> Result<EntryId, StoreError> {
        // After a failed commit, only opening it again tells what it has.
        _ = self.file(file).map(drop);
        Ok(lock(&self.ledger).summary(file).last_id)
    }

    fn scan(&self, file: usize, ids: RangeInclusive<u64>) -> Result<Vec<Scanned>, StoreError> {
        self.file(file)?
            .read(|transaction| tables::scan(transaction, ids))
    }

    fn piece(
        &self,
        entry: &Entry,
        index: u64,
    ) -> Result<Option<Result<Vec<u8>, Damage>>, StoreError> {
        self.file(entry.id.file())?
            .read(|transaction| tables::piece(transaction, entry, index))
    }

    fn remove(&self, ids: &[EntryId]) -> Result<u64, StoreError> {
        let mut ids_by_file = BTreeMap::<usize, Vec<EntryId>>::new();
        for id in ids.iter().filter(|id| self.files.contains_key(&id.file())) {
            ids_by_file.entry(id.file()).or_default().push(*id);
        }
        let mut removed = 0;
        for (number, ids) in ids_by_file {
            let mut file = self.file(number)?;
            let entries = lock(&self.ledger).summary(number).totals.entries;
            if entries == 0 {
                continue;
            }
            let per_commit = (file.room_bytes() / REMOVAL_BYTES).clamp(1, ids.len() as u64);
            for ids in ids.chunks(per_commit as usize) {
                let summary = file.write(|transaction| tables::remove(transaction, ids))?;
                lock(&self.ledger).record(number, summary);
            }
            let left = lock(&self.ledger).summary(number).totals;
            removed += entries.saturating_sub(left.entries);
            // The entries are gone whatever becomes of this.
            if let Err(error) = file.reclaim(left.bytes, Load::Draining) {
                tracing::warn!("cannot shrink the dead-letter queue: {error}");
            }
        }
        Ok(removed)
    }

    fn totals(&self) -> Totals {
        lock(&self.ledger).totals()
    }

    fn path(&self, file: usize) -> PathBuf {
        lock(&self.files[&file]).path()
    }
}

fn file_name(number: usize) -> String {
    format!("dlq-{number}.redb")
}

pub(in crate::store) fn file_number(name: &str) -> Option<usize> {
    let digits = name.strip_prefix("dlq-")?.strip_suffix(".redb")?;
    let number = digits.parse().ok()?;
    (number < FILES_MAX && name == file_name(number)).then_some(number)
}
