//! Which records of the segments in flight are done, and may be deleted.

use slab::Slab;

use crate::shard::work::{DrainIndex, PartIndex};
use crate::store::outbox::Records;

/// One binding's share of a segment, from its first delivery to its last.
struct OpenPart {
    drain: DrainIndex,
    segment: u64,
    size: usize,
    unfinished: usize,
    /// Done, and not yet reported to the file.
    unreported: Vec<u32>,
    unreported_bytes: u64,
    /// Whether one of its records has ended without being done, after which none is reported.
    is_spoilt: bool,
}

/// Records of a drain's segment that are done.
pub(super) struct Report {
    pub drain: DrainIndex,
    pub segment: u64,
    pub records: Records,
}

#[derive(Default)]
pub(super) struct Progress {
    parts: Slab<OpenPart>,
    /// Lists of finished parts, to be used again.
    spare_lists: Vec<Vec<u32>>,
}

impl Progress {
    pub fn open(&mut self, drain: DrainIndex, segment: u64, size: usize) -> PartIndex {
        let unreported = self.spare_lists.pop().unwrap_or_default();
        self.parts
            .insert(OpenPart {
                drain,
                segment,
                size,
                unfinished: size,
                unreported,
                unreported_bytes: 0,
                is_spoilt: false,
            })
            .into()
    }

    /// How many records the part had to deliver.
    #[inline]
    pub fn size(&self, part: PartIndex) -> usize {
        self.parts[part.into()].size
    }

    pub fn spoil(&mut self, part: PartIndex) {
        self.parts[part.into()].is_spoilt = true;
    }

    /// Notes that the last `count` records of a part will not be handed out.
    pub fn cut(&mut self, part: PartIndex, count: usize) {
        let open = &mut self.parts[part.into()];
        (open.unfinished, open.is_spoilt) = (open.unfinished - count, true);
        if open.unfinished == 0 {
            self.parts.remove(part.into());
        }
    }

    /// Marks a record as done. Returns its drain, and a report if it was the part's last.
    #[inline]
    pub fn finish(
        &mut self,
        part: PartIndex,
        record: u32,
        size_bytes: u32,
    ) -> (DrainIndex, Option<Report>) {
        let open = &mut self.parts[part.into()];
        open.unfinished -= 1;
        if open.unfinished > 0 {
            open.unreported.push(record);
            open.unreported_bytes += u64::from(size_bytes);
            return (open.drain, None);
        }
        let OpenPart {
            drain,
            segment,
            mut unreported,
            is_spoilt,
            ..
        } = self.parts.remove(part.into());
        unreported.clear();
        self.spare_lists.push(unreported);
        (
            drain,
            (!is_spoilt).then_some(Report {
                drain,
                segment,
                records: Records::All,
            }),
        )
    }

    /// Reports on the parts that are only partly done.
    pub fn take_partial(&mut self) -> impl Iterator<Item = Report> {
        let begun = self
            .parts
            .iter_mut()
            .filter(|(_, open)| !open.unreported.is_empty() && !open.is_spoilt);
        begun.map(|(_, open)| Report {
            drain: open.drain,
            segment: open.segment,
            records: Records::Some {
                numbers: std::mem::take(&mut open.unreported),
                bytes: std::mem::take(&mut open.unreported_bytes),
            },
        })
    }
}
