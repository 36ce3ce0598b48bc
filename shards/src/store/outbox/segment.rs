//! A segment as bytes: a head, messages, a directory, and the directory's offset.
//!
//! The directory has a section for each binding, which lists its deliveries and points at their
//! messages. So a message is stored once, and a binding decodes only its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytes::Bytes;

use super::FileId;
use crate::store::error::Damage;
use crate::store::frame::{self, HEADER_BYTES, Kind};
use crate::store::wire::{Reader, put_bytes, put_varint};

const OUT_OF_BOUNDS: Damage = Damage("an offset points outside it");

/// Messages that are written, read and deleted as one value. Clones share the bytes.
#[derive(Clone)]
pub struct Segment {
    pub(in crate::store) file: FileId,
    pub(in crate::store) id: u64,
    pub(in crate::store) frame: Bytes,
    pub(in crate::store) routes: Arc<[Box<str>]>,
    pub(in crate::store) sections: Arc<[Section]>,
}

/// The deliveries of one binding.
pub(in crate::store) struct Section {
    pub binding: Arc<str>,
    /// Not stored, so zero in a segment that was read.
    pub target: u32,
    pub count: usize,
    pub list: Bytes,
}

/// An item in the list of a section.
#[derive(Clone, Copy)]
pub(in crate::store) struct Delivery<'a> {
    pub route: u64,
    /// Where the message lies in the frame.
    pub offset: u64,
    pub length: u64,
    pub quota_bytes: u64,
    pub address: &'a [u8],
}

impl<'a> Delivery<'a> {
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        put_varint(out, self.route);
        put_varint(out, self.offset);
        put_varint(out, self.length);
        put_varint(out, self.quota_bytes);
        put_bytes(out, self.address);
    }

    #[inline]
    pub fn take(reader: &mut Reader<'a>) -> Result<Self, Damage> {
        Ok(Self {
            route: reader.varint()?,
            offset: reader.varint()?,
            length: reader.varint()?,
            quota_bytes: reader.varint()?,
            address: reader.bytes()?,
        })
    }

    #[inline]
    pub fn message<'f>(&self, frame: &'f [u8]) -> Result<&'f [u8], Damage> {
        let mut reader = Reader { rest: frame };
        reader.take(self.offset)?;
        reader.take(self.length)
    }
}

impl Section {
    pub fn deliveries(&self) -> impl Iterator<Item = Delivery<'_>> {
        let mut reader = Reader { rest: &self.list };
        std::iter::from_fn(move || Delivery::take(&mut reader).ok())
    }
}

impl Segment {
    /// Its number in its file.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What it takes in memory and, before rounding, on disk.
    pub fn size_bytes(&self) -> usize {
        self.frame.len()
    }

    /// The segment whose frame starts `bytes`. Its messages are left to [`Part::verify`].
    pub(in crate::store) fn decode(bytes: Bytes) -> Result<Self, Damage> {
        let body = frame::read(Kind::Segment, &bytes)?;
        let frame = bytes.slice(..HEADER_BYTES + body.len());
        let mut head = Reader { rest: body };
        let id = u64::from_le_bytes(head.array()?);
        let file = FileId {
            generation: head.varint()?,
            shard: head.varint()? as usize,
            shards: head.varint()? as usize,
        };
        let (front, offset) = frame.split_last_chunk().ok_or(OUT_OF_BOUNDS)?;
        let rest = front.get(u32::from_le_bytes(*offset) as usize..);
        let mut directory = Reader {
            rest: rest.ok_or(OUT_OF_BOUNDS)?,
        };
        let routes = (0..directory.varint()?).map(|_| directory.text().map(Box::from));
        let routes = routes.collect::<Result<_, _>>()?;
        let mut sections = Vec::new();
        while !directory.rest.is_empty() {
            sections.push(Section {
                binding: directory.text()?.into(),
                target: 0,
                count: directory.varint()? as usize,
                list: frame.slice_ref(directory.bytes()?),
            });
        }
        Ok(Self {
            file,
            id,
            frame,
            routes,
            sections: sections.into(),
        })
    }

    /// The frame of this segment with only the `kept` sections and their messages.
    pub(super) fn narrow(&self, kept: &[&Section]) -> Result<Vec<u8>, Damage> {
        let mut out = Vec::new();
        put_head(&mut out, self.file, self.id);
        let mut new_offsets = BTreeMap::new();
        let mut directory = Vec::new();
        put_routes(&mut directory, &self.routes);
        for section in kept {
            let mut list = Vec::new();
            for delivery in section.deliveries() {
                let offset = match new_offsets.entry((delivery.offset, delivery.length)) {
                    Entry::Occupied(moved) => *moved.get(),
                    Entry::Vacant(unmoved) => {
                        let offset = *unmoved.insert(out.len() as u64);
                        out.extend_from_slice(delivery.message(&self.frame)?);
                        offset
                    }
                };
                if out.len() > self.frame.len() {
                    return Err(Damage("its messages overlap"));
                }
                Delivery { offset, ..delivery }.put(&mut list);
            }
            put_section(&mut directory, &section.binding, section.count, &list);
        }
        let directory_offset = out.len();
        out.extend_from_slice(&directory);
        finish(&mut out, directory_offset);
        Ok(out)
    }
}

/// Begins a segment in the empty `out`.
pub(super) fn put_head(out: &mut Vec<u8>, file: FileId, id: u64) {
    out.resize(HEADER_BYTES, 0);
    out.extend_from_slice(&id.to_le_bytes());
    put_varint(out, file.generation);
    put_varint(out, file.shard as u64);
    put_varint(out, file.shards as u64);
}

pub(super) fn put_routes(out: &mut Vec<u8>, routes: &[Box<str>]) {
    put_varint(out, routes.len() as u64);
    for route in routes {
        put_bytes(out, route.as_bytes());
    }
}

/// The list comes last.
pub(super) fn put_section(out: &mut Vec<u8>, binding: &str, count: usize, list: &[u8]) {
    put_bytes(out, binding.as_bytes());
    put_varint(out, count as u64);
    put_bytes(out, list);
}

pub(super) fn finish(out: &mut Vec<u8>, directory_offset: usize) {
    out.extend_from_slice(&(directory_offset as u32).to_le_bytes());
    frame::seal(Kind::Segment, out);
}
