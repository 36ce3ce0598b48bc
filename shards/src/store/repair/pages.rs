//! The pages of a redb file of format 3, as its `docs/design.md` specifies them.
//!
//! redb either refuses a damaged file whole or follows its pointers unverified, so salvage reads
//! the pages itself. No stored number is trusted to size a buffer before a checksum covers it.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use redb::StorageBackend;
use xxhash_rust::xxh3::Xxh3;

use crate::store::disk::into_io;
use crate::store::frame::{self, HEADER_BYTES, Header};

pub(super) const PAGE_BYTES: u64 = 4096;
const HASHED_BYTES_MAX: u64 = 256 << 10;

const LEAF: u8 = 1;
const BRANCH: u8 = 2;

/// The places in the file's header of its flags and its two commit slots.
const FLAGS_OFFSET: usize = 9;
const SLOT_OFFSETS: [usize; 2] = [64, 192];

/// A reference to a page, with the checksum of the part of it that is in use.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub offset: u64,
    pub size_bytes: u64,
    pub checksum: u128,
}

impl Pointer {
    fn new(number: u64, checksum: u128) -> Self {
        let order = number >> 59;
        let (region, index) = ((number >> 20) & 0xf_ffff, number & (0xf_ffff >> order));
        Self {
            offset: PAGE_BYTES * (1 + (region << 20) + (index << order)),
            size_bytes: PAGE_BYTES << order,
            checksum,
        }
    }

    fn root(bytes: &[u8], at: usize) -> Option<Self> {
        let number = u64::from_le_bytes(array(bytes, at)?);
        Some(Self::new(
            number,
            u128::from_le_bytes(array(bytes, at + 8)?),
        ))
    }
}

/// A table, as the catalogue describes it.
pub(super) struct Tree {
    /// `None` if it is empty.
    pub root: Option<Pointer>,
    pub rows: u64,
}

/// The tables by name.
pub(super) type Catalogue = Vec<(Vec<u8>, Tree)>;

/// The directory of a leaf whose values vary in size.
pub(super) struct Leaf {
    /// From its start to the end of its last value.
    pub extent: Range<u64>,
    pub values_offset: u64,
    /// Each key, and the offset in the file at which its value ends.
    pub rows: Vec<(Vec<u8>, u64)>,
}

impl Leaf {
    pub fn starts(page: &[u8]) -> bool {
        page.first() == Some(&LEAF)
    }

    /// Reads `page`, which lies at `offset`, whatever it says that it is. Without `key_bytes`,
    /// keys vary in size too.
    pub fn parse(page: &[u8], offset: u64, key_bytes: Option<usize>) -> Option<Self> {
        let count = count(page)?;
        let value_ends_at = 4 + key_bytes.map_or(4 * count, |_| 0);
        let mut start = value_ends_at + 4 * count;
        let row = |index: usize| {
            let end = match key_bytes {
                Some(key_bytes) => start + key_bytes,
                None => end_at(page, 4 + 4 * index)?,
            };
            let key = page.get(std::mem::replace(&mut start, end)..end)?;
            let value_end = end_at(page, value_ends_at + 4 * index)?;
            Some((key.to_vec(), offset + value_end as u64))
        };
        let rows: Vec<_> = (0..count).map(row).collect::<Option<_>>()?;
        // A count that is too high would take the directory from a payload.
        let mut starts = (0..start).filter(|&at| page[at] == frame::MAGIC[0]);
        if starts.any(|at| frame::header(&page[at..]).is_ok()) {
            return None;
        }
        Some(Self {
            extent: offset..rows.last()?.1,
            values_offset: offset + start as u64,
            rows,
        })
    }
}

/// The children that `page` names, if it is a branch.
pub(super) fn children(page: &[u8]) -> Option<Vec<Pointer>> {
    let count = count(page).filter(|_| page[0] == BRANCH)? + 1;
    let child = |index: usize| {
        let number = u64::from_le_bytes(array(page, 8 + 16 * count + 8 * index)?);
        let checksum = u128::from_le_bytes(array(page, 8 + 16 * index)?);
        Some(Pointer::new(number, checksum))
    };
    (0..count).map(child).collect()
}

/// How much of a branch with this many children is in use.
pub(super) fn branch_bytes(page: &[u8], children: usize, key_bytes: Option<usize>) -> u64 {
    let (keys_at, keys) = (8 + 24 * children, children - 1);
    match key_bytes {
        Some(key_bytes) => (keys_at + key_bytes * keys) as u64,
        None => end_at(page, keys_at + 4 * (keys - 1)).unwrap_or(0) as u64,
    }
}

/// A file of which any part may be missing.
pub(super) struct Pages {
    file: Arc<dyn StorageBackend>,
    pub length: u64,
}

impl Pages {
    pub fn new(file: Arc<dyn StorageBackend>) -> io::Result<Self> {
        let length = file.len().map_err(into_io)?;
        Ok(Self { file, length })
    }

    /// The bytes in `range` that the file has. None of them if the disk cannot read them all.
    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.min(self.length).saturating_sub(range.start) as usize];
        if bytes.is_empty() {
            return Ok(bytes);
        }
        match self.file.read(range.start, &mut bytes).map_err(into_io) {
            Err(cause) if cause.kind() == ErrorKind::InvalidData => Ok(Vec::new()),
            other => other.map(|()| bytes),
        }
    }

    pub fn page(&self, offset: u64) -> io::Result<Vec<u8>> {
        self.read(offset..offset + PAGE_BYTES)
    }

    /// redb's checksum of `range`, if the file has all of it.
    pub fn checksum(&self, range: Range<u64>) -> io::Result<Option<u128>> {
        let mut hash = Xxh3::new();
        let is_present = self.stream(range, |bytes| hash.update(bytes))?;
        Ok(is_present.then(|| hash.digest128()))
    }

    /// Whether the frame at `offset` has the body that its `header` describes.
    pub fn has_body(&self, offset: u64, header: Header) -> io::Result<bool> {
        let start = offset + HEADER_BYTES as u64;
        let mut hash = crc32fast::Hasher::new();
        let is_present = self.stream(start..start + header.body_bytes, |it| hash.update(it))?;
        Ok(is_present && hash.finalize() == header.body_checksum)
    }

    fn stream(&self, range: Range<u64>, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        if range.end > self.length {
            return Ok(false);
        }
        for start in range.clone().step_by(HASHED_BYTES_MAX as usize) {
            take(&self.read(start..range.end.min(start + HASHED_BYTES_MAX))?);
        }
        Ok(true)
    }

    /// Whether the page is as it was written, given that it is in use up to `end`.
    pub fn is_intact(&self, pointer: Pointer, end: u64) -> io::Result<bool> {
        Ok(end <= pointer.offset + pointer.size_bytes
            && self.checksum(pointer.offset..end)? == Some(pointer.checksum))
    }

    /// The tables of the last commit, unless the way to them is damaged.
    pub fn catalogue(&self) -> io::Result<Option<Catalogue>> {
        let mut header = self.page(0)?;
        crate::store::header::mend(&mut header);
        let slot = (header.get(FLAGS_OFFSET)).map(|flags| SLOT_OFFSETS[usize::from(flags & 1)]);
        let Some(root) = slot.and_then(|slot| Pointer::root(&header, slot + 8)) else {
            return Ok(None);
        };
        // A store has so few tables that they fit one leaf.
        Ok(match parse_catalogue(&self.page(root.offset)?) {
            Some((tables, end)) if self.is_intact(root, root.offset + end)? => Some(tables),
            _ => None,
        })
    }
}

/// The roots that `page` names, if it is a catalogue of any age.
pub(super) fn roots(page: &[u8]) -> Option<Vec<Pointer>> {
    let trees = parse_catalogue(page)?.0.into_iter();
    Some(trees.filter_map(|(_, tree)| tree.root).collect())
}

fn parse_catalogue(page: &[u8]) -> Option<(Catalogue, u64)> {
    let leaf = Leaf::parse(page, 0, None).filter(|_| Leaf::starts(page))?;
    let mut start = leaf.values_offset;
    let tables = leaf.rows.into_iter().map(|(name, end)| {
        let definition = page.get(std::mem::replace(&mut start, end) as usize..end as usize)?;
        let root = Pointer::root(definition, 10)?;
        let tree = Tree {
            root: (definition[9] != 0).then_some(root),
            rows: u64::from_le_bytes(array(definition, 1)?),
        };
        Some((name, tree))
    });
    Some((tables.collect::<Option<_>>()?, leaf.extent.end))
}

fn count(page: &[u8]) -> Option<usize> {
    let count = u16::from_le_bytes(array(page, 2)?);
    (count > 0).then_some(count.into())
}

fn end_at(page: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(array(page, at)?) as usize)
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
