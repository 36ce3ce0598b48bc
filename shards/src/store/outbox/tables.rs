//! The tables of an outbox file, and the changes to them.
//!
//! A segment is deleted only on the word of rows that pass their checksums. Whatever is damaged
//! stays as it is, and so does the segment that it speaks of.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use redb::{ReadableTable, ReadableTableMetadata, Table, TableDefinition, WriteTransaction};

use super::Segment;
use super::rows::{MISPLACED, Pending, Share};
use crate::store::error::Damage;
use crate::store::file::{Failure, META};

pub(in crate::store) const SEGMENTS: TableDefinition<u64, &[u8]> = TableDefinition::new("segments");
pub(in crate::store) const PENDING: TableDefinition<(&str, u64), &[u8]> =
    TableDefinition::new("pending");
pub(in crate::store) const SHARES: TableDefinition<u64, &[u8]> = TableDefinition::new("shares");
/// The segments that wait for a rewrite. Only a hint.
pub(super) const SPARSE: TableDefinition<u64, ()> = TableDefinition::new("sparse");

const NEXT_SEGMENT_KEY: &str = "next_segment";
const BYTES_KEY: &str = "bytes";

const BATCH_BYTES_MAX: usize = 1 << 20;

/// Rewritten segments that are out of their table for a moment, by ascending id.
#[derive(Default)]
struct Batch {
    frames: Vec<(u64, Vec<u8>)>,
    bytes: usize,
}

/// The holders that have finished with a shared segment, and the bytes that they needed.
#[derive(Clone, Copy, Default)]
struct Leavers {
    holders: u64,
    needed_bytes: u64,
}

/// What a file holds.
#[derive(Clone, Copy, Default)]
pub(in crate::store) struct Summary {
    /// Above every id that the file ever had.
    pub next_segment: u64,
    /// An estimate of the pages that its rows need.
    pub live_bytes: u64,
    pub is_occupied: bool,
    pub first_sparse: Option<u64>,
}

impl Summary {
    pub(super) fn read(
        meta: &impl ReadableTable<&'static str, u64>,
        segments: &impl ReadableTableMetadata,
        pending: &impl ReadableTableMetadata,
        sparse: &impl ReadableTable<u64, ()>,
    ) -> Result<Self, Failure> {
        let number = |key| Ok::<_, Failure>(meta.get(key)?.map_or(0, |number| number.value()));
        Ok(Self {
            next_segment: number(NEXT_SEGMENT_KEY)?,
            live_bytes: number(BYTES_KEY)?,
            is_occupied: !segments.is_empty()? || !pending.is_empty()?,
            first_sparse: sparse.first()?.map(|(id, _)| id.value()),
        })
    }
}

/// The tables within a write transaction. [`finish`](Self::finish) comes last.
pub(in crate::store) struct Tables<'t> {
    meta: Table<'t, &'static str, u64>,
    segments: Table<'t, u64, &'static [u8]>,
    pending: Table<'t, (&'static str, u64), &'static [u8]>,
    shares: Table<'t, u64, &'static [u8]>,
    sparse: Table<'t, u64, ()>,
    next_segment: u64,
    added_bytes: u64,
    freed_bytes: u64,
}

impl<'t> Tables<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self, Failure> {
        Ok(Self {
            meta: transaction.open_table(META)?,
            segments: transaction.open_table(SEGMENTS)?,
            pending: transaction.open_table(PENDING)?,
            shares: transaction.open_table(SHARES)?,
            sparse: transaction.open_table(SPARSE)?,
            next_segment: 0,
            added_bytes: 0,
            freed_bytes: 0,
        })
    }

    /// Adds `segment` with nothing done, in place of any that has its id.
    pub fn insert(&mut self, segment: &Segment) -> Result<(), Failure> {
        self.put_segment(segment.id, &segment.frame)?;
        let is_shared = segment.sections.len() > 1;
        let mut share = Share {
            holders: segment.sections.len() as u64,
            needed_bytes: 0,
            segment_bytes: segment.frame.len() as u64,
        };
        for section in &*segment.sections {
            let pending = Pending::new(section, is_shared);
            share.needed_bytes = share.needed_bytes.saturating_add(pending.needed_bytes);
            self.put_pending(&section.binding, segment.id, &pending)?;
        }
        if is_shared {
            self.shares.insert(segment.id, &*share.encode(segment.id))?;
        }
        self.next_segment = self.next_segment.max(segment.id.saturating_add(1));
        Ok(())
    }

    /// Applies `done`. A segment's share is changed once, however many bindings leave it.
    pub fn mark(&mut self, done: &[Done]) -> Result<(), Failure> {
        let mut leaving = BTreeMap::<u64, Leavers>::new();
        for done in done {
            match self.mark_pending(done)? {
                Some(finished) if finished.is_shared => {
                    let leavers = leaving.entry(done.segment).or_default();
                    leavers.holders += 1;
                    leavers.needed_bytes =
                        leavers.needed_bytes.saturating_add(finished.needed_bytes);
                }
                Some(_) => self.remove_segment(done.segment)?,
                None => {}
            }
        }
        for (id, leavers) in leaving {
            if self.leave_share(id, leavers)? {
                self.remove_segment(id)?;
            }
        }
        Ok(())
    }

    /// Gives the pending row, if that was the end of it. It usually is, so the row is taken out first.
    fn mark_pending(&mut self, done: &Done) -> Result<Option<Pending>, Failure> {
        let (binding, id) = (&*done.binding, done.segment);
        let Some(row) = self
            .pending
            .remove((binding, id))?
            .map(|row| row.value().to_vec())
        else {
            return Ok(None);
        };
        let Ok(mut pending) = Pending::decode(binding, id, &row) else {
            self.pending.insert((binding, id), &*row)?;
            return Ok(None);
        };
        self.freed_bytes += page_bytes(&row);
        if let Records::Some { numbers, .. } = &done.records {
            for record in numbers {
                if let Some(bytes) = pending.quota_bytes.get_mut(*record as usize) {
                    *bytes = 0;
                }
            }
            if pending.remaining().0 > 0 {
                return self.put_pending(binding, id, &pending).map(|()| None);
            }
        }
        Ok(Some(pending))
    }

    /// Rewrites sparse segments with ids below `before`, until about `bytes_max` were read.
    pub fn narrow_sparse(&mut self, before: u64, bytes_max: u64) -> Result<(), Failure> {
        let mut read_bytes = 0;
        let mut batch = Batch::default();
        while read_bytes < bytes_max {
            let first = self.sparse.first()?.map(|(id, _)| id.value());
            let Some(id) = first.filter(|id| *id < before) else {
                break;
            };
            self.sparse.remove(id)?;
            // Even the smallest costs a page.
            read_bytes += self.narrow(id, &mut batch)?.max(4096);
            if batch.bytes >= BATCH_BYTES_MAX {
                self.put_batch(mem::take(&mut batch))?;
            }
        }
        self.put_batch(batch)
    }

    pub fn finish(mut self) -> Result<Summary, Failure> {
        let mut summary = Summary::read(&self.meta, &self.segments, &self.pending, &self.sparse)?;
        summary.next_segment = summary.next_segment.max(self.next_segment);
        let bytes = summary.live_bytes.saturating_add(self.added_bytes);
        summary.live_bytes = match summary.is_occupied {
            true => bytes.saturating_sub(self.freed_bytes),
            false => 0,
        };
        self.meta.insert(NEXT_SEGMENT_KEY, summary.next_segment)?;
        self.meta.insert(BYTES_KEY, summary.live_bytes)?;
        Ok(summary)
    }

    /// Whether those were the last holders.
    fn leave_share(&mut self, id: u64, leavers: Leavers) -> Result<bool, Failure> {
        let Some(mut share) = self.share(id)? else {
            return Ok(false);
        };
        if share.holders <= leavers.holders {
            self.shares.remove(id)?;
            if share.is_sparse() {
                self.sparse.remove(id)?;
            }
            return Ok(true);
        }
        share.holders -= leavers.holders;
        share.needed_bytes = share.needed_bytes.saturating_sub(leavers.needed_bytes);
        self.shares.insert(id, &*share.encode(id))?;
        if share.is_sparse() {
            self.sparse.insert(id, ())?;
        }
        Ok(false)
    }

    /// Moves a segment to `batch` without the sections that have no pending row. Gives its old size.
    fn narrow(&mut self, id: u64, batch: &mut Batch) -> Result<u64, Failure> {
        let (Some(mut share), Ok(segment)) = (self.share(id)?, load(&self.segments, id)?) else {
            return Ok(0);
        };
        let mut kept = Vec::new();
        for section in &*segment.sections {
            let binding = &*section.binding;
            let row = self.pending.get((binding, id))?;
            if row.is_some_and(|row| Pending::decode(binding, id, row.value()).is_ok()) {
                kept.push(section);
            }
        }
        // Otherwise a row is damaged, or hidden by a damaged key.
        if kept.len() as u64 == share.holders
            && let Ok(frame) = segment.narrow(&kept)
        {
            self.remove_segment(id)?;
            share.segment_bytes = share.needed_bytes.min(frame.len() as u64);
            self.shares.insert(id, &*share.encode(id))?;
            batch.bytes += frame.len();
            batch.frames.push((id, frame));
        }
        Ok(segment.frame.len() as u64)
    }

    /// redb gives a page of its own to a value that goes in just before a large one, or replaces
    /// one. Backwards, only the first meets a large one, and the others join it.
    fn put_batch(&mut self, batch: Batch) -> Result<(), Failure> {
        let mut frames = batch.frames.iter().rev();
        frames.try_for_each(|(id, frame)| self.put_segment(*id, frame))
    }

    fn share(&self, id: u64) -> Result<Option<Share>, Failure> {
        let row = self.shares.get(id)?;
        Ok(row.and_then(|row| Share::decode(id, row.value()).ok()))
    }

    fn put_segment(&mut self, id: u64, frame: &[u8]) -> Result<(), Failure> {
        let old = self.segments.insert(id, frame)?;
        self.freed_bytes += old.map_or(0, |old| page_bytes(old.value()));
        self.added_bytes += page_bytes(frame);
        Ok(())
    }

    fn remove_segment(&mut self, id: u64) -> Result<(), Failure> {
        let old = self.segments.remove(id)?;
        self.freed_bytes += old.map_or(0, |old| page_bytes(old.value()));
        Ok(())
    }

    fn put_pending(&mut self, binding: &str, id: u64, pending: &Pending) -> Result<(), Failure> {
        let row = pending.encode(binding, id);
        let old = self.pending.insert((binding, id), &*row)?;
        self.freed_bytes += old.map_or(0, |old| page_bytes(old.value()));
        self.added_bytes += page_bytes(&row);
        Ok(())
    }
}

/// The segment that is stored under `id`.
pub(super) fn load(
    segments: &impl ReadableTable<u64, &'static [u8]>,
    id: u64,
) -> Result<Result<Segment, Damage>, Failure> {
    let Some(row) = segments.get(id)? else {
        return Ok(Err(Damage("it is missing")));
    };
    let segment = Segment::decode(Bytes::copy_from_slice(row.value()));
    Ok(segment.and_then(|segment| (segment.id == id).then_some(segment).ok_or(MISPLACED)))
}

/// About what a value takes in the file. Small ones share pages.
pub(super) fn page_bytes(value: &[u8]) -> u64 {
    match value.len() as u64 + 32 {
        small @ ..2048 => small,
        large => large.next_power_of_two(),
    }
}

/// Deliveries that need no more keeping. Saying so twice does no harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Done {
    /// Whose they are.
    pub binding: Arc<str>,
    /// The segment that has them.
    pub segment: u64,
    /// Which of them.
    pub records: Records,
}

/// A choice among one binding's deliveries in one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Records {
    /// Every one.
    All,
    /// Not all.
    Some {
        /// Their values of [`Stored::record`](super::Stored::record).
        numbers: Vec<u32>,
        /// What they count against the quota. A file knows that itself.
        bytes: u64,
    },
}
