//! What each file holds, and the quota that they share.

use std::collections::BTreeMap;

use super::row::Row;
use super::tables::{Summary, Totals};
use crate::store::StoreError;
use crate::store::entry_id::EntryId;

#[derive(Clone, Copy, Default)]
struct FileTotals {
    summary: Summary,
    /// Held for an append in progress, so that shards cannot pass the quota together.
    reserved_bytes: u64,
}

/// A file's account is changed only by the holder of that file's lock.
pub(super) struct Tally {
    accounts: BTreeMap<usize, FileTotals>,
    quota_bytes: u64,
}

impl Tally {
    pub fn new(quota_bytes: u64) -> Self {
        Self {
            accounts: BTreeMap::new(),
            quota_bytes,
        }
    }

    pub fn totals(&self) -> Totals {
        let totals = || self.accounts.values().map(|account| account.summary.totals);
        Totals {
            entries: totals().map(|file| file.entries).sum(),
            bytes: totals().map(|file| file.bytes).sum(),
        }
    }

    pub fn summary(&self, file: usize) -> Summary {
        let account = self.accounts.get(&file).copied();
        account.unwrap_or_default().summary
    }

    /// Holds room for `rows` until [`release`](Self::release) or [`record`](Self::record).
    pub fn reserve(&mut self, file: usize, rows: &[Row<'_>]) -> Result<(), StoreError> {
        let used_bytes = (self.accounts.values())
            .flat_map(|account| [account.summary.totals.bytes, account.reserved_bytes])
            .fold(0, u64::saturating_add);
        let room_bytes = self.quota_bytes.saturating_sub(used_bytes);
        let (mut needed_bytes, mut fitting) = (0_u64, 0);
        for row in rows {
            // A letter larger than the whole quota would otherwise block its source for ever.
            let is_alone = used_bytes == 0 && needed_bytes == 0;
            needed_bytes = needed_bytes.saturating_add(row.stored_bytes());
            fitting += usize::from(is_alone || needed_bytes <= room_bytes);
        }
        if fitting < rows.len() {
            return Err(StoreError::Full {
                used_bytes,
                needed_bytes,
                quota_bytes: self.quota_bytes,
                fitting,
            });
        }
        self.accounts.entry(file).or_default().reserved_bytes = needed_bytes;
        Ok(())
    }

    pub fn release(&mut self, file: usize) {
        self.accounts.entry(file).or_default().reserved_bytes = 0;
    }

    /// Notes what `file` now holds.
    pub fn record(&mut self, file: usize, summary: Summary) {
        // A damaged file may have been moved away, and its successor must not repeat its ids.
        let last_id = EntryId::max(summary.last_id, self.summary(file).last_id);
        let account = FileTotals {
            summary: Summary { last_id, ..summary },
            reserved_bytes: 0,
        };
        self.accounts.insert(file, account);
    }
}
