//! One outbox file, as its writer thread uses it.

use std::mem;
use std::sync::Arc;

use redb::WriteTransaction;

use super::reading::{self, Backlog, Page};
use super::tables::{Done, Summary, Tables, page_bytes};
use super::{FileId, Segment};
use crate::store::file::compaction::Load;
use crate::store::file::{Failure, StoreFile};
use crate::store::frame::BODY_BYTES_MAX;
use crate::store::{Disk, StoreError};

/// What one `tidy` reads for rewrites, beyond as much as was written since the last.
const REWRITE_BYTES: u64 = 32 << 20;

/// The outbox of one shard in one generation. Every call blocks.
pub struct OutboxFile {
    id: FileId,
    file: StoreFile,
    is_adopted: bool,
    backlogs: Vec<Backlog>,
    first_new_segment: u64,
    /// As of the last commit that succeeded.
    summary: Summary,
    /// Segments below this were there at the last `tidy`, so whoever still needs them lags.
    old_before: u64,
    /// Both since the last `tidy`.
    written_bytes: u64,
    load: Load,
}

impl OutboxFile {
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        id: FileId,
        is_adopted: bool,
    ) -> Result<Self, StoreError> {
        let mut file = StoreFile::new(disk, id.name());
        let (summary, backlogs) = file.read(reading::survey)?;
        if summary.is_occupied {
            file.top_up_reserve();
        }
        Ok(Self {
            id,
            file,
            is_adopted,
            backlogs,
            first_new_segment: summary.next_segment.max(1),
            summary,
            old_before: summary.next_segment,
            written_bytes: 0,
            load: Load::Draining,
        })
    }

    /// Which file this is.
    pub fn id(&self) -> FileId {
        self.id
    }

    /// What was pending when it was opened, by binding name.
    pub fn backlogs(&self) -> &[Backlog] {
        &self.backlogs
    }

    /// The first id that was free when it was opened. Never zero.
    pub fn next_segment(&self) -> u64 {
        self.first_new_segment
    }

    /// Adds `segments` and then applies `done`, in one synced commit.
    ///
    /// After an error all of it took effect or none did, and the call may be repeated.
    pub fn commit(&mut self, segments: &[Segment], done: &[Done]) -> Result<(), StoreError> {
        if segments.is_empty() && (done.is_empty() || !self.file.exists()?) {
            return Ok(());
        }
        let sizes = segments.iter().map(Segment::size_bytes);
        if sizes.clone().any(|bytes| bytes > BODY_BYTES_MAX) {
            return Err(StoreError::TooLarge);
        }
        self.written_bytes += sizes.sum::<usize>() as u64;
        self.load = match self.written_bytes {
            0 => Load::Draining,
            _ => Load::Filling,
        };
        // Until the commit is known to have succeeded, the file must not be taken for empty.
        self.summary.is_occupied = true;
        let new_bytes = segments.iter().map(|new| page_bytes(&new.frame)).sum();
        self.change(new_bytes, |tables| {
            segments.iter().try_for_each(|new| tables.insert(new))?;
            tables.mark(done)
        })
    }

    /// What `binding` has pending in the segments behind `after` and up to `through`.
    ///
    /// The page ends with the segment that takes it to `bytes_max`, so it always gets further.
    pub fn read(
        &mut self,
        binding: &str,
        after: Option<u64>,
        through: u64,
        bytes_max: usize,
    ) -> Result<Page, StoreError> {
        let mut page = Page {
            through,
            ..Page::default()
        };
        if after < Some(through) {
            let (path, first) = (self.file.path(), after.map_or(0, |after| after + 1));
            self.load = self.load.max(Load::Draining);
            self.file.read(|transaction| {
                reading::fill(&mut page, transaction, &path, binding, first, bytes_max)
            })?;
        }
        Ok(page)
    }

    /// Gives disk space back. Call it every few seconds, for as long as
    /// [`wants_tidying`](Self::wants_tidying). With nothing to do it writes nothing.
    pub fn tidy(&mut self) -> Result<(), StoreError> {
        let load = mem::replace(&mut self.load, Load::Idle);
        let bytes_max = REWRITE_BYTES + mem::take(&mut self.written_bytes);
        let before = mem::replace(&mut self.old_before, self.summary.next_segment);
        if self.is_adopted && !self.summary.is_occupied {
            return self.file.remove();
        }
        // Opening it again takes a full check, which is for a commit or a read to ask for.
        if !self.file.is_open() {
            return Ok(());
        }
        let is_due = |summary: Summary| summary.first_sparse.is_some_and(|id| id < before);
        if is_due(self.summary) {
            // It writes before it frees.
            let bytes_max = bytes_max.min(self.file.room_bytes() / 2);
            self.change(0, |tables| tables.narrow_sparse(before, bytes_max))?;
        }
        // Compacting now would move what the next rewrite drops.
        if is_due(self.summary) {
            return Ok(());
        }
        self.file.reclaim(self.summary.live_bytes, load)
    }

    /// Whether another [`tidy`](Self::tidy) may free more, even if nothing else happens.
    pub fn wants_tidying(&self) -> bool {
        self.file.is_open()
            && (self.load != Load::Idle
                || self.file.was_reclaim_put_off()
                || self.summary.first_sparse.is_some())
    }

    fn change(
        &mut self,
        new_bytes: u64,
        work: impl FnOnce(&mut Tables<'_>) -> Result<(), Failure>,
    ) -> Result<(), StoreError> {
        let work = |transaction: &WriteTransaction| {
            let mut tables = Tables::open(transaction)?;
            work(&mut tables)?;
            tables.finish()
        };
        self.summary = match new_bytes {
            0 => self.file.write(work)?,
            _ => self.file.add(self.summary.live_bytes, new_bytes, work)?,
        };
        self.file.compactor.note_holding(self.summary.live_bytes);
        Ok(())
    }
}
