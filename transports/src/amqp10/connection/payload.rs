//! The encoded message of a delivery: in memory while there is room, and on disk beyond that.
//!
//! Credit counts messages and not bytes, and what is granted cannot be taken back.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use shardbridge_core::ports::ScratchRange;

use super::frame::{self, Composite, at};
use crate::amqp10::failure::Failure;
use crate::net::scratch::Scratch;

/// What may wait in memory for the router to take it. One message within the limit always may.
pub const WAITING_BYTES_MAX: usize = 16 << 20;
const SPILLED_BYTES_MAX: u64 = 2 << 30;
/// How far into a message on disk its body is looked for.
const HEAD_BYTES_MAX: u64 = 256 << 10;

pub enum Payload {
    Memory(Charged),
    Disk(ScratchRange),
}

/// Bytes that count towards [`WAITING_BYTES_MAX`] until they are dropped.
pub struct Charged {
    bytes: Bytes,
    waiting_bytes: Arc<AtomicUsize>,
}

impl Drop for Charged {
    fn drop(&mut self) {
        (self.waiting_bytes).fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

impl Payload {
    pub fn size_bytes(&self) -> u64 {
        match self {
            Self::Memory(charged) => charged.bytes.len() as u64,
            Self::Disk(range) => range.length,
        }
    }

    /// All of it, in memory.
    pub fn load(&self) -> Result<Bytes, Failure> {
        self.read(u64::MAX)
    }

    /// Its start, which holds the sections before the body.
    pub fn head(&self) -> Result<Bytes, Failure> {
        self.read(HEAD_BYTES_MAX)
    }

    /// The message annotation of this name, if it is a timestamp.
    pub fn annotated_unix_ms(&self, name: &str) -> Option<i64> {
        let head = self.head().ok()?;
        let mut rest = &head[..];
        while frame::take_descriptor(&mut { rest })? != frame::MESSAGE_ANNOTATIONS {
            frame::take_value(&mut rest)?;
        }
        let annotations = Composite::take(&mut rest)?;
        let mut pairs = annotations.fields.chunks_exact(2);
        let pair = pairs.find(|pair| frame::bytes(pair[0]) == Some(name.as_bytes()))?;
        Some(frame::big_endian(pair[1].strip_prefix(&[0x83])?) as i64)
    }

    /// Whether its header says that it was delivered before. Only RabbitMQ means it when it denies
    /// `first-acquirer`, which is also that field's default.
    pub fn is_redelivered(&self, is_from_rabbitmq: bool) -> bool {
        let Ok(head) = self.head() else { return false };
        if frame::take_descriptor(&mut &head[..]) != Some(frame::HEADER) {
            return false;
        }
        Composite::take(&mut &head[..]).is_some_and(|header| {
            frame::uint(header.field(at::HEADER_DELIVERY_COUNT)).is_some_and(|count| count > 0)
                || (is_from_rabbitmq && !frame::is_true(header.field(at::HEADER_FIRST_ACQUIRER)))
        })
    }

    fn read(&self, disk_bytes_max: u64) -> Result<Bytes, Failure> {
        match self {
            Self::Memory(charged) => Ok(charged.bytes.clone()),
            Self::Disk(range) => {
                let mut bytes = vec![0; range.length.min(disk_bytes_max) as usize];
                let read = range.file.read_at(range.offset, &mut bytes);
                read.map(|()| bytes.into()).map_err(scratch_failed)
            }
        }
    }
}

/// Gathers the frames of one delivery after another.
pub struct Intake {
    /// The name of the receiver's link, if that is a durable subscription.
    pub lasting_link: Option<String>,
    message_bytes_max: usize,
    waiting_bytes: Arc<AtomicUsize>,
    gathered: Vec<u8>,
    scratch: Scratch,
}

impl Intake {
    pub fn new(message_bytes_max: usize, scratch_directory: PathBuf) -> Self {
        Self {
            lasting_link: None,
            message_bytes_max,
            waiting_bytes: Arc::default(),
            gathered: Vec::new(),
            scratch: Scratch::new(scratch_directory),
        }
    }

    pub(super) fn append(&mut self, piece: &[u8]) -> Result<(), Failure> {
        if self.fits_memory(piece) {
            self.gathered.extend_from_slice(piece);
            return Ok(());
        }
        if self.scratch.open_bytes() > SPILLED_BYTES_MAX {
            return Err(Failure::Lost(
                "it sent a message of over 2 GiB; remove that from the source".into(),
            ));
        }
        let gathered = std::mem::take(&mut self.gathered);
        (self.scratch.append(&gathered))
            .and_then(|()| self.scratch.append(piece))
            .map_err(scratch_failed)
    }

    pub(super) fn finish(&mut self, last_piece: Bytes) -> Result<Payload, Failure> {
        let bytes = if self.gathered.is_empty() && self.fits_memory(&last_piece) {
            last_piece
        } else {
            self.append(&last_piece)?;
            if let Some(range) = self.scratch.finish() {
                return Ok(Payload::Disk(range));
            }
            std::mem::take(&mut self.gathered).into_boxed_slice().into()
        };
        self.waiting_bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        Ok(Payload::Memory(Charged {
            bytes,
            waiting_bytes: self.waiting_bytes.clone(),
        }))
    }

    /// Forgets a delivery that will never be whole.
    pub(super) fn discard(&mut self) {
        self.gathered = Vec::new();
        self.scratch.finish();
    }

    fn fits_memory(&self, piece: &[u8]) -> bool {
        let size_bytes = self.gathered.len() + piece.len();
        let waiting_bytes = self.waiting_bytes.load(Ordering::Relaxed);
        self.scratch.open_bytes() == 0
            && size_bytes <= self.message_bytes_max
            && (waiting_bytes == 0 || waiting_bytes + size_bytes <= WAITING_BYTES_MAX)
    }
}

fn scratch_failed(error: io::Error) -> Failure {
    Failure::Lost(format!(
        "cannot keep its messages in a scratch file: {error}; make room in the data directory"
    ))
}
