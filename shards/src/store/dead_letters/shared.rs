//! The queue in a database that replicas share.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Mutex;

use shardbridge_core::ports::database::{LetterFrame, LetterTotals, Letters};

use super::letter::{DeadLetter, Entry};
use super::row::{self, Row};
use super::shelf::Shelf;
use super::tables::{Scanned, Summary, Totals};
use super::tally::Tally;
use crate::store::entry_id::FILES_MAX;
use crate::store::error::Damage;
use crate::store::{EntryId, StoreError, lock};

const FILE: usize = 0;

pub(super) struct Shared {
    letters: Box<dyn Letters>,
    quota_bytes: u64,
    /// For when the database does not answer.
    last_totals: Mutex<Totals>,
}

impl Shared {
    pub fn new(letters: Box<dyn Letters>, quota_bytes: u64) -> Self {
        Self {
            letters,
            quota_bytes,
            last_totals: Mutex::default(),
        }
    }
}

fn sizes(LetterTotals { entries, bytes, .. }: LetterTotals) -> Totals {
    Totals { entries, bytes }
}

impl Shelf for Shared {
    fn append(&self, _: usize, letters: &[DeadLetter]) -> Result<(), StoreError> {
        let latest_ms = letters
            .iter()
            .map(|letter| letter.unix_ms)
            .max()
            .unwrap_or(0);
        let span = (letters.len() * FILES_MAX) as u64;
        let before = self.letters.reserve(EntryId::floor(latest_ms).0, span)?;
        let mut id = EntryId(before.last_id - span);
        let rows = letters.iter().map(|letter| {
            id = id.next(FILE, 0);
            Row::encode(id, letter)
        });
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        let mut tally = Tally::new(self.quota_bytes);
        tally.record(
            FILE,
            Summary {
                totals: sizes(before),
                last_id: id,
            },
        );
        tally.reserve(FILE, &rows)?;

        let mut unreadable = None;
        let mut frames = (rows
            .iter()
            .flat_map(|row| (0..=row.piece_count).map(move |piece| (row, piece))))
        .map(|(row, piece)| {
            let mut frame = Vec::new();
            match piece.checked_sub(1) {
                Some(index) => row
                    .encode_piece(index, &mut frame)
                    .map_err(|error| unreadable = Some(error))
                    .ok()?,
                None => frame.clone_from(&row.frame),
            }
            Some(LetterFrame {
                id: row.id.0,
                piece,
                frame,
            })
        });
        let appended = self.letters.append(&mut frames);
        unreadable.map_or_else(|| Ok(appended?), Err)
    }

    fn files(&self) -> Vec<usize> {
        vec![FILE]
    }

    fn last_id(&self, _: usize) -> Result<EntryId, StoreError> {
        Ok(EntryId(self.letters.totals(false)?.last_id))
    }

    fn scan(&self, _: usize, ids: RangeInclusive<u64>) -> Result<Vec<Scanned>, StoreError> {
        let found = self.letters.scan(*ids.start(), *ids.end(), 0)?.into_iter();
        Ok(found
            .map(|it| (EntryId(it.id), row::decode(EntryId(it.id), &it.frame)))
            .collect())
    }

    fn piece(
        &self,
        entry: &Entry,
        index: u64,
    ) -> Result<Option<Result<Vec<u8>, Damage>>, StoreError> {
        let id = entry.id.0;
        Ok(match self.letters.scan(id, id, index + 1)?.pop() {
            Some(piece) => Some(row::decode_piece(entry, index, &piece.frame).map(<[u8]>::to_vec)),
            None => self
                .letters
                .scan(id, id, 0)?
                .pop()
                .map(|_| Err(row::PIECE_MISSING)),
        })
    }

    fn remove(&self, ids: &[EntryId]) -> Result<u64, StoreError> {
        Ok(self
            .letters
            .remove(&Vec::from_iter(ids.iter().map(|id| id.0)))?)
    }

    fn totals(&self) -> Totals {
        let found = self.letters.totals(true);
        let mut last = lock(&self.last_totals);
        *last = found.map_or(*last, sizes);
        *last
    }

    fn path(&self, _: usize) -> PathBuf {
        "shardbridge_letters".into()
    }
}
