//! PUBLISHes that had to be read before there was room for them, first in, first out.
//!
//! Records form one stream of bytes, which runs from `head` through the `spool` to `tail`. It ends with the
//! process, so its format has no version.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use shardbridge_core::ports::Io;

use super::codec::{Dialect, Header, Malformed, Qos, Reader};
use super::oversize::Overflow;
use crate::net::buffer::ReceiveBuffer;
use crate::net::scratch::Spool;

const MEMORY_BYTES_MAX: usize = 1 << 20;
const BYTES_MAX: u64 = 8 << 30;
/// The epoch, the time, the dialect, and whether there is an overflow.
const PREFIX_BYTES: usize = 4 + 8 + 1 + 1;

/// A received PUBLISH.
pub struct Record {
    pub frame: Bytes,
    pub header: Header,
    /// The number of the connection that brought it.
    pub epoch: u32,
    pub dialect: Dialect,
    pub unix_ms: u64,
    /// What `frame` lacks of an oversize packet.
    pub overflow: Option<Box<Overflow>>,
}

impl Record {
    fn needs_ack(&self) -> bool {
        self.header.qos() != Ok(Qos::Zero)
    }

    fn size_bytes(&self) -> u64 {
        (PREFIX_BYTES + self.frame.len()) as u64
            + self
                .overflow
                .as_ref()
                .map_or(0, |overflow| overflow.range.length)
    }
}

/// What is at the front.
pub enum Popped {
    Record(Record),
    /// A record that the broker sends again.
    Superseded,
}

#[derive(Default)]
pub struct ReadAhead {
    head: ReceiveBuffer,
    spool: Spool,
    tail: VecDeque<u8>,
    overflows: VecDeque<Overflow>,
    records: u64,
    size_bytes: u64,
    /// The epoch of the last record, and how many of its records need an ack.
    latest: (u32, u64),
    /// Epochs whose unacknowledged messages the broker sends again, oldest first.
    superseded: VecDeque<u32>,
}

impl ReadAhead {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Makes room for one more record of any size, or says why there is none.
    pub fn make_room(&mut self, io: &mut dyn Io) -> io::Result<()> {
        if self.size_bytes >= BYTES_MAX {
            return Err(io::Error::other("8 GiB of messages are waiting there"));
        }
        if self.tail.len() < MEMORY_BYTES_MAX {
            return Ok(());
        }
        self.spool
            .push(self.tail.make_contiguous(), || io.scratch_file())?;
        self.tail.clear();
        self.tail.shrink_to(2 * MEMORY_BYTES_MAX);
        Ok(())
    }

    pub fn push(&mut self, record: Record) {
        if self.latest.0 != record.epoch {
            self.latest = (record.epoch, 0);
        }
        self.latest.1 += u64::from(record.needs_ack());
        self.records += 1;
        self.size_bytes += record.size_bytes();
        self.tail.extend(&record.epoch.to_be_bytes());
        self.tail.extend(&record.unix_ms.to_be_bytes());
        self.tail.push_back(record.dialect as u8);
        self.tail.push_back(record.overflow.is_some().into());
        self.tail.extend(&record.frame[..]);
        self.overflows
            .extend(record.overflow.map(|overflow| *overflow));
    }

    /// The broker will send again what connection `epoch`, the last to push, left unacknowledged.
    pub fn supersede(&mut self, epoch: u32) {
        match self.latest {
            (latest, count) if latest != epoch || count == 0 => {}
            (_, count) if count == self.records => *self = Self::default(),
            _ => self.superseded.push_back(epoch),
        }
    }

    /// Takes the oldest record, of which there must be one.
    pub fn pop(&mut self) -> io::Result<Popped> {
        let record = loop {
            match self.parse().map_err(io::Error::other)? {
                Ok(record) => break record,
                Err(wanted_bytes) => self.refill(wanted_bytes)?,
            }
        };
        self.records -= 1;
        self.size_bytes = self.size_bytes.saturating_sub(record.size_bytes());
        if record.epoch == self.latest.0 {
            self.latest.1 = self.latest.1.saturating_sub(record.needs_ack().into());
        }
        while self
            .superseded
            .pop_front_if(|epoch| *epoch < record.epoch)
            .is_some()
        {}
        let is_superseded = record.needs_ack() && self.superseded.front() == Some(&record.epoch);
        if self.is_empty() {
            self.superseded.clear();
            self.tail.shrink_to(2 * MEMORY_BYTES_MAX);
            self.head.clear();
        }
        Ok(if is_superseded {
            Popped::Superseded
        } else {
            Popped::Record(record)
        })
    }

    /// The record at the start of `head`, or how many bytes that needs to hold.
    fn parse(&mut self) -> Result<Result<Record, usize>, Malformed> {
        let bytes = self.head.bytes();
        let Some(header) = Header::read(bytes.get(PREFIX_BYTES..).unwrap_or_default())? else {
            return Ok(Err(PREFIX_BYTES + Header::BYTES_MAX));
        };
        if bytes.len() < PREFIX_BYTES + header.size_bytes {
            return Ok(Err(PREFIX_BYTES + header.size_bytes));
        }
        let mut prefix = Reader(bytes);
        let (epoch, unix_ms) = (
            u32::from_be_bytes(prefix.array()?),
            u64::from_be_bytes(prefix.array()?),
        );
        let number = prefix.byte()?;
        let dialect = [Dialect::V311, Dialect::Bridge]
            .into_iter()
            .find(|dialect| *dialect as u8 == number);
        let overflow = if prefix.byte()? == 0 {
            None
        } else {
            self.overflows.pop_front().map(Box::new)
        };
        self.head.skip(PREFIX_BYTES);
        Ok(Ok(Record {
            frame: self.head.take(header.size_bytes),
            header,
            epoch,
            dialect: dialect.unwrap_or(Dialect::V5),
            unix_ms,
            overflow,
        }))
    }

    fn refill(&mut self, wanted_bytes: usize) -> io::Result<()> {
        let space = self.head.space(wanted_bytes);
        let count = match self.spool.is_empty() {
            true => io::Read::read(&mut self.tail, space)?,
            false => self.spool.pop(space)?,
        };
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.head.fill(count);
        Ok(())
    }
}
