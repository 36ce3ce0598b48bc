//! The dead-letter queue: a file per shard, a row per entry, and one quota over all.
//!
//! A file's lock is taken before the ledger's, and never together with another file's.

mod letter;
mod listing;
pub(super) mod row;
pub(super) mod tables;
mod tally;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use shardbridge_core::ports::settings::Settings;

use super::entry_id::FILES_MAX;
pub use super::entry_id::{EntryId, InvalidEntryId};
use super::error::Damage;
use super::file::StoreFile;
use super::file::compaction::Load;
use super::{Disk, StoreError, disk, lock};
pub use letter::{DeadLetter, Entry, FailedIn};
pub use listing::Filter;
use listing::Listing;
use row::{PIECE_BYTES, Row};
pub use tables::Totals;
use tally::Tally;

/// A removal may copy a page of this size, so on a full disk a commit has only a few.
const REMOVAL_BYTES: u64 = 128 << 10;

/// The messages that could not be delivered. Any thread may call any method.
pub struct DeadLetters {
    /// Those of today's shards, and any that more shards left behind.
    files: BTreeMap<usize, Mutex<StoreFile>>,
    /// The files numbered below this take appends.
    writable_files: usize,
    ledger: Mutex<Tally>,
}

impl DeadLetters {
    /// Opens the queue where `settings` put it, and verifies the files that are there.
    pub fn open(settings: &Settings, shards: usize) -> Result<Self, StoreError> {
        let disk = disk::open(&settings.dlq, &settings.data_dir, "dlq")?;
        Self::open_on(disk, settings.dlq_bytes_max, shards)
    }

    /// Opens the queue on any disk.
    pub fn open_on(
        disk: Arc<dyn Disk>,
        quota_bytes: u64,
        shards: usize,
    ) -> Result<Self, StoreError> {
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

    /// Adds `letters` to the file of `shard` in one synced commit, and blocks until that is done.
    ///
    /// After an error the call may be repeated. [`StoreError::Full`] wrote nothing, and says how
    /// many of the letters fit. Nor did [`StoreError::NoRoom`] write any. Any other error wrote all
    /// or none, so a repeat may duplicate them.
    pub fn append(&self, shard: usize, letters: &[DeadLetter]) -> Result<(), StoreError> {
        if letters.is_empty() {
            return Ok(());
        }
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

    /// The entries that `filter` selects, oldest first, beginning behind `after`.
    ///
    /// For a page, `take` some and pass the last id as the next `after`. The iterator holds a few
    /// rows per file and no lock, and leaves out what is appended after its first item. A damaged
    /// entry or an unreadable file is one `Err` among the items, whatever the filter; the rest follow.
    pub fn list(
        &self,
        filter: &Filter,
        after: Option<EntryId>,
    ) -> impl Iterator<Item = Result<Entry, StoreError>> + use<'_> {
        Listing::new(self, filter.clone(), after)
    }

    /// The entry with this id.
    pub fn get(&self, id: EntryId) -> Result<Option<Entry>, StoreError> {
        if !self.files.contains_key(&id.file()) {
            return Ok(None);
        }
        let mut scanned = self
            .file(id.file())?
            .read(|transaction| tables::scan(transaction, id.0..=id.0))?;
        let entry = scanned.pop().map(|(_, entry)| entry).transpose();
        entry.map_err(|damage| self.damaged(id.file(), id, damage))
    }

    /// The payload of `entry`, in verified pieces of at most 1 MiB. Stop at the first error.
    pub fn payload<'a>(
        &'a self,
        entry: &'a Entry,
    ) -> impl Iterator<Item = Result<Cow<'a, [u8]>, StoreError>> {
        (0..entry.payload_bytes.div_ceil(PIECE_BYTES)).map(move |index| {
            if entry.is_whole() {
                let mut pieces = entry.letter.envelope.payload().chunks(PIECE_BYTES as usize);
                return Ok(pieces.nth(index as usize).unwrap_or_default().into());
            }
            self.piece(entry, index).map(Cow::Owned)
        })
    }

    /// Removes entries, damaged ones too, in synced commits. Returns how many existed.
    ///
    /// A file that is left mostly empty is compacted.
    pub fn remove(&self, ids: &[EntryId]) -> Result<u64, StoreError> {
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

    /// The size of the queue. Never waits for the disk.
    pub fn totals(&self) -> Totals {
        lock(&self.ledger).totals()
    }

    /// The last id that each file gave out. Only an entry that exists by now
    /// [is no later than](EntryId::is_no_later_than) one of them, whatever the clock does.
    pub fn last_ids(&self) -> Vec<EntryId> {
        let ledger = lock(&self.ledger);
        let ids = self.files.keys().map(|&file| ledger.summary(file).last_id);
        ids.filter(|id| *id != EntryId::default()).collect()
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

    fn piece(&self, entry: &Entry, index: u64) -> Result<Vec<u8>, StoreError> {
        let (id, number) = (entry.id, entry.id.file());
        if !self.files.contains_key(&number) {
            return Err(StoreError::Removed(id));
        }
        let piece = self
            .file(number)?
            .read(|transaction| tables::piece(transaction, entry, index))?;
        piece
            .ok_or(StoreError::Removed(id))?
            .map_err(|damage| self.damaged(number, id, damage))
    }

    fn damaged(&self, number: usize, id: EntryId, Damage(detail): Damage) -> StoreError {
        let path = lock(&self.files[&number]).path();
        StoreError::DamagedEntry { path, id, detail }
    }
}

fn file_name(number: usize) -> String {
    format!("dlq-{number}.redb")
}

pub(super) fn file_number(name: &str) -> Option<usize> {
    let digits = name.strip_prefix("dlq-")?.strip_suffix(".redb")?;
    let number = digits.parse().ok()?;
    (number < FILES_MAX && name == file_name(number)).then_some(number)
}
