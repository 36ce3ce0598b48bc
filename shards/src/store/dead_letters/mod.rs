//! The dead-letter queue, in `files` on this host or `shared` in a database.

mod files;
mod letter;
mod listing;
pub(super) mod row;
mod shared;
mod shelf;
pub(super) mod tables;
mod tally;

use std::borrow::Cow;
use std::sync::Arc;

use shardbridge_core::ports::settings::{Settings, StoreLocation};

pub use super::entry_id::{EntryId, InvalidEntryId};
use super::error::Damage;
use super::{Disk, StoreError, disk};
use files::Files;
pub(super) use files::file_number;
pub use letter::{DeadLetter, Entry, FailedIn};
pub use listing::Filter;
use listing::Listing;
use row::PIECE_BYTES;
use shared::Shared;
use shelf::Shelf;
pub use tables::Totals;

/// The messages that could not be delivered. Any thread may call any method.
pub struct DeadLetters {
    shelf: Box<dyn Shelf>,
}

impl DeadLetters {
    /// Opens the queue where `settings` put it, and verifies the files that are there.
    pub fn open(settings: &Settings, shards: usize) -> Result<Self, StoreError> {
        if let StoreLocation::Database(database) = &settings.dlq {
            let letters = database.letters(&settings.id).map_err(StoreError::Client)?;
            return Ok(Self {
                shelf: Box::new(Shared::new(letters, settings.dlq_bytes_max)),
            });
        }
        let disk = disk::open(&settings.dlq, &settings.data_dir, "dlq")?;
        Self::open_on(disk, settings.dlq_bytes_max, shards)
    }

    /// Opens the queue on any disk.
    pub fn open_on(
        disk: Arc<dyn Disk>,
        quota_bytes: u64,
        shards: usize,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            shelf: Box::new(Files::open(disk, quota_bytes, shards)?),
        })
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
        self.shelf.append(shard, letters)
    }

    /// Adds `letter` and then removes the entry `old`, so a crash leaves both rather than neither. Gives the new id,
    /// unless that entry is gone already. Its serial must be its own.
    pub fn replace(&self, old: EntryId, letter: DeadLetter) -> Result<Option<EntryId>, StoreError> {
        let file = self.shelf.files().first().copied().unwrap_or_default();
        let (serial, mut after) = (letter.serial, self.shelf.last_id(file)?);
        self.append(0, &[letter])?;
        self.remove(&[old])?;
        loop {
            let scanned = self.shelf.scan(file, after.0 + 1..=i64::MAX as u64)?;
            let Some(&(last, _)) = scanned.last() else {
                return Ok(None);
            };
            let mut entries = scanned.into_iter().filter_map(|(_, entry)| entry.ok());
            if let Some(entry) = entries.find(|entry| entry.letter.serial == serial) {
                return Ok(Some(entry.id));
            }
            after = last;
        }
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
        if !self.shelf.files().contains(&id.file()) {
            return Ok(None);
        }
        let mut scanned = self.shelf.scan(id.file(), id.0..=id.0)?;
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

    /// The letter of `entry`, with all of its payload in its envelope.
    pub fn whole(&self, mut entry: Entry) -> Result<DeadLetter, StoreError> {
        if !entry.is_whole() {
            let mut payload = Vec::new();
            self.payload(&entry)
                .try_for_each(|piece| piece.map(|piece| payload.extend_from_slice(&piece)))?;
            entry.letter.envelope.set_payload(&payload);
        }
        Ok(entry.letter)
    }

    /// Removes entries, damaged ones too, in synced commits. Returns how many existed.
    ///
    /// A file that is left mostly empty is compacted.
    pub fn remove(&self, ids: &[EntryId]) -> Result<u64, StoreError> {
        match ids {
            [] => Ok(0),
            _ => self.shelf.remove(ids),
        }
    }

    /// The size of the queue. Never waits for the disk, and for a database only a moment.
    pub fn totals(&self) -> Totals {
        self.shelf.totals()
    }

    /// The last id that each file gave out. Only an entry that exists by now
    /// [is no later than](EntryId::is_no_later_than) one of them, whatever the clock does.
    pub fn last_ids(&self) -> Result<Vec<EntryId>, StoreError> {
        let ids = self
            .shelf
            .files()
            .into_iter()
            .map(|file| self.shelf.last_id(file));
        ids.filter(|id| !matches!(id, Ok(EntryId(0)))).collect()
    }

    fn piece(&self, entry: &Entry, index: u64) -> Result<Vec<u8>, StoreError> {
        let (id, number) = (entry.id, entry.id.file());
        if !self.shelf.files().contains(&number) {
            return Err(StoreError::Removed(id));
        }
        (self
            .shelf
            .piece(entry, index)?
            .ok_or(StoreError::Removed(id))?)
        .map_err(|damage| self.damaged(number, id, damage))
    }

    fn damaged(&self, number: usize, id: EntryId, Damage(detail): Damage) -> StoreError {
        let path = self.shelf.path(number);
        StoreError::DamagedEntry { path, id, detail }
    }
}
