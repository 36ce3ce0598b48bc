//! The tables of one file of the queue, and the transactions on them.

use std::ops::RangeInclusive;

use redb::{
    ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction,
};

use super::Entry;
use super::row::{self, Row};
use crate::store::entry_id::EntryId;
use crate::store::error::Damage;
use crate::store::file::{Failure, META, table};

pub(in crate::store) const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("dead_letters");
pub(in crate::store) const PIECES: TableDefinition<(u64, u64), &[u8]> =
    TableDefinition::new("dead_letter_pieces");
pub(in crate::store) const LAST_ID_KEY: &str = "last_id";
pub(in crate::store) const BYTES_KEY: &str = "bytes";

/// A scan stops at either bound, so that it holds little memory and lets appends in.
const SCAN_ROWS_MAX: usize = 128;
const SCAN_BYTES_MAX: usize = 64 << 10;

/// What a file holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    pub totals: Totals,
    /// The highest id that the file ever gave out.
    pub last_id: EntryId,
}

/// The id of a row, and what it decodes to.
pub(super) type Scanned = (EntryId, Result<Entry, Damage>);

pub(super) fn summary(transaction: &ReadTransaction) -> Result<Summary, Failure> {
    let Some(rows) = table(transaction, ROWS)? else {
        return Ok(Summary::default());
    };
    summarize(&transaction.open_table(META)?, rows.len()?)
}

pub(super) fn insert(transaction: &WriteTransaction, new: &[Row<'_>]) -> Result<Summary, Failure> {
    let mut rows = transaction.open_table(ROWS)?;
    let mut pieces = transaction.open_table(PIECES)?;
    let mut piece = Vec::new();
    for row in new {
        rows.insert(row.id.0, &*row.frame)?;
        for index in 0..row.piece_count {
            row.encode_piece(index, &mut piece)
                .map_err(Failure::Caller)?;
            pieces.insert((row.id.0, index), &*piece)?;
        }
    }
    let mut meta = transaction.open_table(META)?;
    let mut summary = summarize(&meta, rows.len()?)?;
    for row in new {
        summary.totals.bytes += row.stored_bytes();
        summary.last_id = row.id;
    }
    meta.insert(BYTES_KEY, summary.totals.bytes)?;
    meta.insert(LAST_ID_KEY, summary.last_id.0)?;
    Ok(summary)
}

/// Decodes nothing, so that a damaged entry can be removed too.
pub(super) fn remove(transaction: &WriteTransaction, ids: &[EntryId]) -> Result<Summary, Failure> {
    let mut rows = transaction.open_table(ROWS)?;
    let mut pieces = transaction.open_table(PIECES)?;
    let mut freed_bytes = 0;
    for id in ids {
        freed_bytes += rows.remove(id.0)?.map_or(0, |row| row.value().len());
        // One by one, so that a single piece is in memory at a time.
        while let Some(key) = first_piece(&pieces, *id)? {
            let piece = pieces.remove(key)?;
            let misplaced = || redb::Error::Corrupted("a piece is out of order".into());
            freed_bytes += piece.ok_or_else(misplaced)?.value().len();
        }
    }
    let mut meta = transaction.open_table(META)?;
    let mut summary = summarize(&meta, rows.len()?)?;
    summary.totals.bytes = match summary.totals.entries {
        // A damaged entry may free less than it was charged, which must not hold quota for good.
        0 => 0,
        _ => summary.totals.bytes.saturating_sub(freed_bytes as u64),
    };
    meta.insert(BYTES_KEY, summary.totals.bytes)?;
    Ok(summary)
}

/// The first few rows within `ids`.
pub(super) fn scan(
    transaction: &ReadTransaction,
    ids: RangeInclusive<u64>,
) -> Result<Vec<Scanned>, Failure> {
    let mut scanned = Vec::new();
    let Some(rows) = table(transaction, ROWS)? else {
        return Ok(scanned);
    };
    let mut scanned_bytes = 0;
    for pair in rows.range(ids)?.take(SCAN_ROWS_MAX) {
        let (id, row) = pair?;
        let id = EntryId(id.value());
        scanned.push((id, row::decode(id, row.value())));
        scanned_bytes += row.value().len();
        if scanned_bytes >= SCAN_BYTES_MAX {
            break;
        }
    }
    Ok(scanned)
}

/// One piece of the payload of `entry`, or `None` if the entry is gone.
pub(super) fn piece(
    transaction: &ReadTransaction,
    entry: &Entry,
    index: u64,
) -> Result<Option<Result<Vec<u8>, Damage>>, Failure> {
    let (Some(rows), Some(pieces)) = (table(transaction, ROWS)?, table(transaction, PIECES)?)
    else {
        return Ok(None);
    };
    if let Some(piece) = pieces.get((entry.id.0, index))? {
        let bytes = row::decode_piece(entry, index, piece.value());
        return Ok(Some(bytes.map(<[u8]>::to_vec)));
    }
    Ok(rows.get(entry.id.0)?.map(|_| Err(row::PIECE_MISSING)))
}

fn first_piece(
    pieces: &impl ReadableTable<(u64, u64), &'static [u8]>,
    id: EntryId,
) -> Result<Option<(u64, u64)>, Failure> {
    let first = pieces.range((id.0, 0)..=(id.0, u64::MAX))?.next();
    Ok(first.transpose()?.map(|(key, _)| key.value()))
}

fn summarize(
    meta: &impl ReadableTable<&'static str, u64>,
    entries: u64,
) -> Result<Summary, Failure> {
    let bytes = meta.get(BYTES_KEY)?.map_or(0, |bytes| bytes.value());
    let last_id = meta.get(LAST_ID_KEY)?.map_or(0, |id| id.value());
    Ok(Summary {
        totals: Totals { entries, bytes },
        last_id: EntryId(last_id),
    })
}

/// The size of the dead-letter queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The number of entries.
    pub entries: u64,
    /// Their stored size, which the quota counts.
    pub bytes: u64,
}
