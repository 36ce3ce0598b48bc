//! A payload that is outlined when the first path is looked up, and never again.
//!
//! A [`Document`] borrows its [`Buffers`] and not the message, whose headers may change between lookups.

use std::ops::Range;

use smallvec::SmallVec;

use super::decode::Decoder;
use super::find::{Finder, Miss};
use super::flaw::Flaw;
use super::outline::{BLOCK_BYTES, Outline};
use super::path::Path;
use super::trimmed;
use crate::message::Value;

/// The largest payload whose buffers are kept. They can be a dozen times its size.
pub(super) const KEPT_PAYLOAD_BYTES_MAX: usize = 256 << 10;

/// The memory that reading reuses from one message to the next.
#[derive(Default)]
pub(crate) struct Buffers {
    pub(super) outline: Outline,
    pub(super) decoder: Decoder,
}

impl Buffers {
    /// Gives back the memory that an unusually large payload took.
    #[inline(always)]
    pub fn trim(&mut self) {
        let outlined_bytes = self.outline.blocks.len() * BLOCK_BYTES;
        if outlined_bytes.max(self.decoder.copy.len()) > KEPT_PAYLOAD_BYTES_MAX {
            self.renew();
        }
    }

    /// The value that `json` is, if it is one valid value.
    #[inline]
    pub fn decode<'a>(&'a mut self, json: &'a [u8]) -> Option<Value<'a>> {
        self.decoder.decode(json)
    }

    /// The elements of the array `json`, or the members of the object, as they are written. None is checked.
    pub fn items<'j>(
        &mut self,
        json: &'j [u8],
        count_max: usize,
    ) -> Result<SmallVec<[&'j [u8]; 16]>, Flaw> {
        self.outline.scan(json, &(0..json.len()), usize::MAX)?;
        let finder = Finder {
            json,
            outline: &self.outline,
        };
        let mut items = SmallVec::new();
        let mut end = json.len() - 1;
        for before in finder.commas_of_root().chain([0]) {
            if items.len() > count_max {
                return Err(Flaw::TooLarge);
            }
            items.push(json[before + 1..end].trim_ascii());
            end = before;
        }
        // Firmware that writes a comma after each element leaves one at the end.
        items.retain(|item: &mut &[u8]| !item.is_empty());
        items.reverse();
        (items.len() <= count_max)
            .then_some(items)
            .ok_or(Flaw::TooLarge)
    }

    #[cold]
    fn renew(&mut self) {
        *self = Self::default();
    }
}

/// The JSON of one payload. Every call must be given that same payload.
pub(crate) struct Document<'a> {
    depth_max: usize,
    buffers: &'a mut Buffers,
    /// Where the payload's one value is, from the first lookup on. Empty if it has none.
    root: Option<Range<usize>>,
    flaw: Option<Flaw>,
    /// The last path that was found, as rule after rule tends to read the same.
    latest: Option<(u128, Range<usize>)>,
}

impl<'a> Document<'a> {
    #[inline]
    pub fn new(buffers: &'a mut Buffers, depth_max: usize) -> Self {
        Self {
            depth_max,
            buffers,
            root: None,
            flaw: None,
            latest: None,
        }
    }

    /// The value at `path`. An array or an object is written out as compact JSON.
    pub fn get<'v>(&'v mut self, payload: &'v [u8], path: &Path) -> Option<Value<'v>> {
        let range = self.find(payload, path).ok()?;
        let value = self.buffers.decoder.decode(&payload[range]);
        if value.is_none() {
            self.flaw = Some(Flaw::NotJson);
        }
        value
    }

    /// The value at `path` as it is written, if it is valid.
    pub fn raw<'p>(&mut self, payload: &'p [u8], path: &Path) -> Option<&'p [u8]> {
        let json = &payload[self.find(payload, path).ok()?];
        if self.buffers.decoder.decode(json).is_none() {
            self.flaw = Some(Flaw::NotJson);
            return None;
        }
        Some(json)
    }

    /// Whether there is a value at `path`, valid or not.
    pub fn has(&mut self, payload: &[u8], path: &Path) -> bool {
        self.find(payload, path).is_ok()
    }

    /// Whether the payload is one value, whose quotes and brackets balance within the depth limit.
    #[inline]
    pub fn is_sound(&mut self, payload: &[u8]) -> bool {
        !self.root(payload).is_empty()
    }

    /// What has kept a lookup from its value, other than that there is none.
    #[inline]
    pub fn take_flaw(&mut self) -> Option<Flaw> {
        self.flaw.take()
    }

    /// Forgets its payload, so that it can be given another.
    pub(super) fn reset(&mut self) {
        (self.root, self.latest) = (None, None);
    }

    /// The value at `path` as it is written, valid or not.
    #[inline]
    pub fn unchecked<'p>(&mut self, payload: &'p [u8], path: &Path) -> Option<&'p [u8]> {
        Some(&payload[self.find(payload, path).ok()?])
    }

    /// The members on the way to `path` that a later one of the same name hides, each with the comma after it.
    pub(super) fn hidden(&mut self, payload: &[u8], path: &Path) -> SmallVec<[Range<usize>; 2]> {
        let root = self.root(payload);
        let finder = Finder {
            json: payload,
            outline: &self.buffers.outline,
        };
        finder.hidden(root, path.steps(), &mut self.buffers.decoder)
    }

    /// Where the member or element starts whose value is at `value`.
    pub(super) fn item_start(&self, payload: &[u8], value: &Range<usize>) -> usize {
        let finder = Finder {
            json: payload,
            outline: &self.buffers.outline,
        };
        match payload[..value.start].trim_ascii_end() {
            [before @ .., b':'] => finder.string_start(before.len()).unwrap_or(value.start),
            _ => value.start,
        }
    }

    #[inline(always)]
    pub(super) fn find(&mut self, payload: &[u8], path: &Path) -> Result<Range<usize>, Miss> {
        if let Some((_, range)) = self
            .latest
            .as_ref()
            .filter(|(digest, _)| *digest == path.digest)
        {
            return Ok(range.clone());
        }
        let root = self.root(payload);
        if root.is_empty() {
            return Err(Miss::Malformed);
        }
        let finder = Finder {
            json: payload,
            outline: &self.buffers.outline,
        };
        let found = finder.find(root, path.steps(), &mut self.buffers.decoder);
        match &found {
            Ok(range) => self.latest = Some((path.digest, range.clone())),
            Err(Miss::Malformed) => self.flaw = Some(Flaw::NotJson),
            Err(_) => {}
        }
        found
    }

    #[inline(always)]
    fn root(&mut self, payload: &[u8]) -> Range<usize> {
        self.root.clone().unwrap_or_else(|| self.open(payload))
    }

    fn open(&mut self, payload: &[u8]) -> Range<usize> {
        let root = trimmed(payload);
        let Buffers { outline, decoder } = &mut *self.buffers;
        self.flaw = match payload.get(root.start) {
            Some(b'[' | b'{') => outline.scan(payload, &root, self.depth_max).err(),
            _ => (decoder.decode(&payload[root.clone()]).is_none()).then_some(Flaw::NotJson),
        };
        let root = if self.flaw.is_some() { 0..0 } else { root };
        self.root.insert(root).clone()
    }
}

/// The key of a member as it is written, with its quotes, and the value.
pub(crate) fn split_member(member: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut is_escaped = false;
    let length = member.strip_prefix(b"\"")?.iter().position(|byte| {
        let is_end = *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_end
    })?;
    let (key, rest) = member.split_at(length + 2);
    Some((
        key,
        rest.trim_ascii_start()
            .strip_prefix(b":")?
            .trim_ascii_start(),
    ))
}
