//! One binding's view of a segment, and the messages in it.

use std::sync::Arc;

use bytes::Bytes;
use shardbridge_core::message::Envelope;
use shardbridge_core::routing::Address;

use super::segment::{Delivery, Section, Segment};
use crate::store::error::Damage;
use crate::store::record;
use crate::store::wire::{Reader, put_varint};

/// What the engine knows of a message beside its envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Its number on arrival.
    pub serial: u64,
    /// The hash of its shard key, if it has one.
    pub key: Option<u64>,
    /// When it arrived.
    pub received_unix_ns: u64,
}

impl Stamp {
    #[inline]
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        put_varint(out, self.serial);
        out.extend_from_slice(&self.received_unix_ns.to_le_bytes());
        out.push(self.key.is_some().into());
        if let Some(key) = self.key {
            out.extend_from_slice(&key.to_le_bytes());
        }
    }

    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Damage> {
        Ok(Self {
            serial: reader.varint()?,
            received_unix_ns: u64::from_le_bytes(reader.array()?),
            key: match reader.byte()? {
                0 => None,
                _ => Some(u64::from_le_bytes(reader.array()?)),
            },
        })
    }
}

/// A delivery that is waiting in an outbox.
pub struct Stored {
    /// Its place, from 0, among its binding's deliveries in its segment. This never changes.
    pub record: u32,
    /// An index into [`Part::routes`].
    pub route: u32,
    /// As it was pushed.
    pub stamp: Stamp,
    /// Where it goes.
    pub address: Address,
    /// Points into the segment.
    pub envelope: Envelope,
    /// Its [`delivery_bytes`](super::delivery_bytes) when it was pushed.
    pub bytes: u64,
}

/// The deliveries of one binding in one segment that are not done, in order.
#[derive(Clone)]
pub struct Part {
    segment: u64,
    frame: Bytes,
    routes: Arc<[Box<str>]>,
    list: Bytes,
    list_offset: usize,
    next_record: u32,
    /// By record. Those beyond its end are not done.
    is_done: Vec<bool>,
    remaining: usize,
}

impl Part {
    pub(in crate::store) fn new(segment: &Segment, section: &Section, is_done: Vec<bool>) -> Self {
        let done = is_done.iter().filter(|is_done| **is_done).count();
        Self {
            segment: segment.id,
            frame: segment.frame.clone(),
            routes: segment.routes.clone(),
            list: section.list.clone(),
            list_offset: 0,
            next_record: 0,
            is_done,
            remaining: section.count.saturating_sub(done),
        }
    }

    /// The same deliveries, under the id that their store has given them.
    pub fn stored_as(self, segment: u64) -> Self {
        Self { segment, ..self }
    }

    /// What the deliveries that remain count against a quota.
    pub fn remaining_bytes(&self) -> u64 {
        let mut list = Reader {
            rest: &self.list[self.list_offset..],
        };
        let deliveries =
            std::iter::from_fn(|| Delivery::take(&mut list).ok()).zip(self.next_record as usize..);
        let undone = deliveries.filter(|(_, record)| self.is_done.get(*record) != Some(&true));
        undone.map(|(delivery, _)| delivery.quota_bytes).sum()
    }

    /// The id of its segment.
    pub fn segment(&self) -> u64 {
        self.segment
    }

    /// How many deliveries `next` has yet to give.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// The memory that it, or any of its envelopes, keeps alive.
    pub fn segment_bytes(&self) -> usize {
        self.frame.len()
    }

    /// The names of the routes in its segment.
    pub fn routes(&self) -> &[Box<str>] {
        &self.routes
    }

    /// Makes sure that a part from disk will give all that remains.
    pub(in crate::store) fn verify(&self) -> Result<(), Damage> {
        let mut rehearsal = self.clone();
        (0..self.remaining).try_for_each(|_| rehearsal.decode_next().map(drop))
    }

    #[inline]
    fn decode_next(&mut self) -> Result<Stored, Damage> {
        let mut list = Reader {
            rest: &self.list[self.list_offset..],
        };
        let mut delivery = Delivery::take(&mut list)?;
        while self.is_done.get(self.next_record as usize) == Some(&true) {
            delivery = Delivery::take(&mut list)?;
            self.next_record += 1;
        }
        if delivery.route >= self.routes.len() as u64 {
            return Err(Damage("a delivery has an unknown route"));
        }
        let mut message = Reader {
            rest: delivery.message(&self.frame)?,
        };
        let stored = Stored {
            record: self.next_record,
            route: delivery.route as u32,
            stamp: Stamp::take(&mut message)?,
            address: Address::from_slice(delivery.address),
            envelope: record::decode(self.frame.slice_ref(message.rest))?,
            bytes: delivery.quota_bytes,
        };
        self.list_offset = self.list.len() - list.rest.len();
        self.next_record += 1;
        self.remaining -= 1;
        Ok(stored)
    }
}

impl Iterator for Part {
    type Item = Stored;

    #[inline]
    fn next(&mut self) -> Option<Stored> {
        if self.remaining == 0 {
            return None;
        }
        // Ending early instead would pass for a finished part, and have the rest deleted.
        let stored = self.decode_next();
        Some(stored.expect("a part was built by this process, or verified when it was read"))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl Segment {
    /// The part of each binding, with one of the targets that named the binding.
    pub fn parts(&self) -> impl Iterator<Item = (u32, Part)> {
        let part = |section: &Section| (section.target, Part::new(self, section, Vec::new()));
        self.sections.iter().map(part)
    }
}
