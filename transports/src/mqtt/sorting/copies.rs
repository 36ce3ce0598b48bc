//! The copies that some brokers send of one message, one for each subscription that matches.
//!
//! Equal messages may also follow one another, so the copies are counted for each identifier: there have been as many
//! messages as the highest count.

use std::collections::BTreeMap;

use smallvec::SmallVec;

/// A broker queues the copies together, so they come close together.
const MEMORY_MS: u64 = 1000;
const MESSAGES_MAX: usize = 1 << 15;

type Counts = SmallVec<[(u32, u64); 2]>;

/// The counts by digest, in two generations, of which the older is dropped whole.
#[derive(Default)]
pub struct Copies {
    newer: BTreeMap<u64, Counts>,
    older: BTreeMap<u64, Counts>,
    newer_since_ms: u64,
}

impl Copies {
    /// Counts a copy. Returns whether another subscription has brought its message.
    pub fn is_spare(&mut self, digest: u64, identifiers: &[u32], unix_ms: u64) -> bool {
        if unix_ms.abs_diff(self.newer_since_ms) > MEMORY_MS || self.newer.len() >= MESSAGES_MAX {
            (self.older, self.newer_since_ms) = (std::mem::take(&mut self.newer), unix_ms);
        }
        let counts = (self.newer.entry(digest))
            .or_insert_with(|| self.older.remove(&digest).unwrap_or_default());
        let highest = |counts: &Counts| counts.iter().map(|(_, count)| *count).max();
        let before = highest(counts);
        for identifier in identifiers {
            match counts.iter_mut().find(|(own, _)| own == identifier) {
                Some((_, count)) => *count += 1,
                None => counts.push((*identifier, 1)),
            }
        }
        highest(counts) == before
    }
}
