//! When a file is worth compacting.
//!
//! Compaction blocks the file for a time that grows with what it still holds, and a busy file
//! soon grows again. So the busier a file is, the emptier it has to be. On a disk that is nearly full,
//! others wait for the space, and much less is worth it.

use super::StoreFile;
use crate::store::StoreError;
use crate::store::disk::{Draw, Reserve};

/// The unused space that any file may keep, and that one which is being filled may keep.
const SLACK_BYTES: u64 = 2 << 20;
const FILLING_SLACK_BYTES: u64 = 128 << 20;

/// A file in use is compacted if it holds at most the first, or at most the second and is very empty.
const BRIEF_BYTES: u64 = 16 << 20;
const TOLERABLE_BYTES: u64 = 256 << 20;

/// On a nearly full disk, a file is compacted once it has shed this much, and a 16th of what it holds.
const SHED_BYTES_MIN: u64 = 128 << 10;

/// What a file was lately used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::store) enum Load {
    Idle,
    Draining,
    Filling,
}

#[derive(Clone, Copy, Default)]
pub(in crate::store) struct Compactor {
    /// The file's size after the last attempt, and what it held. Prevents futile repeats.
    last_size_bytes: u64,
    last_live_bytes: u64,
    was_put_off: bool,
    /// The most that it held since then. Not known after a start, or after a write that failed.
    peak_live_bytes: Option<u64>,
}

impl StoreFile {
    /// Compacts the file, whose rows need about `live_bytes`, if that is worth it.
    pub fn reclaim(&mut self, live_bytes: u64, load: Load) -> Result<(), StoreError> {
        if self.reserve().is_some_and(Reserve::is_disk_nearly_full) && self.squeeze(live_bytes)? {
            return Ok(());
        }
        let mut compactor = self.compactor;
        let result = compactor.consider(self, live_bytes, load);
        self.compactor = compactor;
        result
    }

    /// Compacts the file if a disk that is nearly full would gain by it, and says whether it did.
    pub fn squeeze(&mut self, live_bytes: u64) -> Result<bool, StoreError> {
        let due_bytes = live_bytes.saturating_add(SHED_BYTES_MIN.max(live_bytes / 16));
        let peak_bytes = self.compactor.peak_live_bytes;
        if peak_bytes.is_some_and(|peak| peak < due_bytes) || !self.exists()? {
            return Ok(false);
        }
        // Moving pages may itself need room. If that fails, more has to be shed first.
        if live_bytes > SHED_BYTES_MIN {
            self.compactor.peak_live_bytes = Some(live_bytes);
        }
        self.compact(draw_for(live_bytes))?;
        let size_bytes = self.size_bytes()?;
        self.compactor.note_compacted(size_bytes, live_bytes);
        Ok(true)
    }

    /// Whether only the load stood in the way of the last [`reclaim`](Self::reclaim).
    pub fn was_reclaim_put_off(&self) -> bool {
        self.compactor.was_put_off
    }
}

impl Compactor {
    pub fn note_empty(&mut self) {
        self.peak_live_bytes = Some(0);
    }

    /// What it wrote before it failed stays in the file.
    pub fn note_failed_write(&mut self) {
        self.peak_live_bytes = None;
    }

    pub fn note_holding(&mut self, live_bytes: u64) {
        self.peak_live_bytes = self.peak_live_bytes.map(|peak| peak.max(live_bytes));
    }

    fn note_compacted(&mut self, size_bytes: u64, live_bytes: u64) {
        *self = Self {
            last_size_bytes: size_bytes,
            last_live_bytes: live_bytes,
            was_put_off: false,
            peak_live_bytes: Some(live_bytes),
        };
    }

    fn consider(
        &mut self,
        file: &mut StoreFile,
        live_bytes: u64,
        load: Load,
    ) -> Result<(), StoreError> {
        let size_bytes = file.size_bytes()?;
        let has_changed = size_bytes / 4 > self.last_size_bytes
            || size_bytes > self.last_size_bytes && live_bytes == 0
            || live_bytes < self.last_live_bytes.div_ceil(2);
        let is_due = |load| has_changed && is_worthwhile(size_bytes, live_bytes, load);
        self.was_put_off = is_due(Load::Idle) && !is_due(load);
        if is_due(load) {
            // A failure costs a check of the whole file, so only a small one is soon tried again.
            if live_bytes > BRIEF_BYTES {
                (self.last_size_bytes, self.last_live_bytes) = (size_bytes, live_bytes);
            }
            file.compact(draw_for(live_bytes))?;
            self.note_compacted(file.size_bytes()?, live_bytes);
        }
        Ok(())
    }
}

/// Pages may move into a sparse part of the file, and that must leave deletions their room.
fn draw_for(live_bytes: u64) -> Draw {
    match live_bytes {
        0..=SHED_BYTES_MIN => Draw::All,
        _ => Draw::Half,
    }
}

fn is_worthwhile(size_bytes: u64, live_bytes: u64, load: Load) -> bool {
    let slack_bytes = match load {
        Load::Filling => FILLING_SLACK_BYTES,
        Load::Draining | Load::Idle => SLACK_BYTES,
    };
    // redb doubles a file to grow it, and its pages may be half full.
    let is_wasteful = size_bytes.saturating_sub(slack_bytes) / 4 > live_bytes;
    let is_affordable = load == Load::Idle
        || live_bytes <= BRIEF_BYTES
        || live_bytes <= TOLERABLE_BYTES.min(size_bytes / 32);
    is_wasteful && is_affordable
}
