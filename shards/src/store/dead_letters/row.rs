//! A dead letter as frames: one row, and pieces if its payload is large.
//!
//! Each frame repeats its key, so that it still means something outside its table.

use bytes::Bytes;
use shardbridge_core::message::{Reason, ReasonCode};

use super::{DeadLetter, Entry, FailedIn};
use crate::store::entry_id::EntryId;
use crate::store::error::{Damage, StoreError};
use crate::store::frame::{self, Kind};
use crate::store::record;
use crate::store::wire::{Reader, put_bytes, put_varint};

/// A larger payload is kept out of its row, so that listing does not read it.
const INLINE_BYTES_MAX: usize = 60 << 10;

/// The payload bytes in each piece but the last. redb rounds a value's page up to a power of two.
pub(in crate::store) const PIECE_BYTES: u64 = (1 << 20) - 256;

/// What a piece takes beyond its share of the payload: a frame, an id and an index.
pub(in crate::store) const PIECE_OVERHEAD_BYTES: u64 = frame::HEADER_BYTES as u64 + 16;

const AT_DELIVERY: u8 = 1;
const HAS_BINDING: u8 = 2;
const HAS_KEY: u8 = 4;

pub(super) const PIECE_MISSING: Damage = Damage("a piece of its payload is missing");
const MISPLACED: Damage = Damage("its frame belongs elsewhere");

/// A letter that is ready to be written.
pub(in crate::store) struct Row<'a> {
    pub id: EntryId,
    pub frame: Vec<u8>,
    pub piece_count: u64,
    letter: &'a DeadLetter,
}

impl<'a> Row<'a> {
    pub fn encode(id: EntryId, letter: &'a DeadLetter) -> Result<Self, StoreError> {
        let payload = letter.envelope.payload();
        let (inline, piece_count) = match letter.payload {
            None if payload.len() <= INLINE_BYTES_MAX => (payload, 0),
            _ => (&[][..], letter.payload_bytes().div_ceil(PIECE_BYTES)),
        };
        let mut frame = Vec::with_capacity(inline.len() + 256);
        frame::write(Kind::DeadLetter, &mut frame, |out| {
            out.extend_from_slice(&id.0.to_le_bytes());
            put_circumstances(letter, out);
            record::encode(&letter.envelope, inline, out);
            Ok(())
        })?;
        Ok(Self {
            id,
            frame,
            piece_count,
            letter,
        })
    }

    /// The size of all its frames, which is what the quota counts.
    pub fn stored_bytes(&self) -> u64 {
        let framing = self.frame.len() as u64 + self.piece_count * PIECE_OVERHEAD_BYTES;
        match self.piece_count {
            0 => framing,
            _ => framing.saturating_add(self.letter.payload_bytes()),
        }
    }

    /// Replaces the contents of `out` with the frame of one piece.
    pub fn encode_piece(&self, index: u64, out: &mut Vec<u8>) -> Result<(), StoreError> {
        let offset = index * PIECE_BYTES;
        let length = piece_bytes(self.letter.payload_bytes(), index) as usize;
        out.clear();
        frame::write(Kind::DeadLetterPiece, out, |out| {
            out.extend_from_slice(&self.id.0.to_le_bytes());
            out.extend_from_slice(&index.to_le_bytes());
            let Some(range) = &self.letter.payload else {
                out.extend_from_slice(&self.letter.envelope.payload()[offset as usize..][..length]);
                return Ok(());
            };
            let start = out.len();
            out.resize(start + length, 0);
            let read = range.file.read_at(range.offset + offset, &mut out[start..]);
            read.map_err(StoreError::Scratch)
        })
    }
}

fn piece_bytes(payload_bytes: u64, index: u64) -> u64 {
    (payload_bytes - index * PIECE_BYTES).min(PIECE_BYTES)
}

fn put_circumstances(letter: &DeadLetter, out: &mut Vec<u8>) {
    let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
    out.push(
        flag(letter.stage == FailedIn::Delivery, AT_DELIVERY)
            | flag(letter.binding.is_some(), HAS_BINDING)
            | flag(letter.key.is_some(), HAS_KEY),
    );
    put_varint(out, letter.unix_ms);
    put_varint(out, letter.serial);
    put_varint(out, letter.attempts.into());
    put_varint(out, letter.key.unwrap_or(0));
    put_varint(out, letter.payload_bytes());
    put_bytes(out, letter.route.as_bytes());
    put_bytes(out, letter.binding.as_deref().unwrap_or("").as_bytes());
    put_bytes(out, &letter.address);
    put_bytes(out, letter.reason.code.name().as_bytes());
    put_bytes(out, letter.reason.detail.as_bytes());
}

/// The entry in the row that is stored under `id`.
pub(in crate::store) fn decode(id: EntryId, row: &[u8]) -> Result<Entry, Damage> {
    let mut reader = Reader {
        rest: frame::read(Kind::DeadLetter, row)?,
    };
    if reader.array()? != id.0.to_le_bytes() {
        return Err(MISPLACED);
    }
    let flags = reader.byte()?;
    let unix_ms = reader.varint()?;
    let serial = reader.varint()?;
    let attempts = reader.varint()?.try_into().unwrap_or(u32::MAX);
    let key = reader.varint()?;
    let payload_bytes = reader.varint()?;
    let route = reader.text()?;
    let binding = reader.text()?;
    let address = reader.bytes()?;
    let (code, detail) = (reader.text()?, reader.text()?);
    let letter = DeadLetter {
        route: route.to_owned(),
        binding: (flags & HAS_BINDING != 0).then(|| binding.to_owned()),
        stage: match flags & AT_DELIVERY {
            0 => FailedIn::Routing,
            _ => FailedIn::Delivery,
        },
        address: address.to_owned(),
        reason: match ReasonCode::from_name(code) {
            Some(code) => Reason::new(code, detail.to_owned()),
            // A later release may add codes, and its entries should outlive a downgrade.
            None => Reason::new(ReasonCode::Rejected, format!("{code}: {detail}")),
        },
        attempts,
        unix_ms,
        serial,
        key: (flags & HAS_KEY != 0).then_some(key),
        envelope: record::decode(Bytes::copy_from_slice(reader.rest))?,
        payload: None,
    };
    Ok(Entry {
        id,
        letter,
        payload_bytes,
    })
}

/// The payload bytes in the piece that is stored under the id of `entry` and `index`.
pub(in crate::store) fn decode_piece<'a>(
    entry: &Entry,
    index: u64,
    piece: &'a [u8],
) -> Result<&'a [u8], Damage> {
    let mut reader = Reader {
        rest: frame::read(Kind::DeadLetterPiece, piece)?,
    };
    let belongs = reader.array()? == entry.id.0.to_le_bytes()
        && reader.array()? == index.to_le_bytes()
        && reader.rest.len() as u64 == piece_bytes(entry.payload_bytes, index);
    belongs.then_some(reader.rest).ok_or(MISPLACED)
}
