//! Input that waits on disk.
//!
//! Prefetch counts messages and not bytes, so the only push-back in bytes is not to read. But
//! RabbitMQ drops a connection that takes nothing for 30 s, and each such drop uses up one of the
//! deliveries that a quorum queue allows a message. So in a long stall the input is set aside here.

use std::io;
use std::path::PathBuf;

use bytes::BytesMut;

use super::Intake;
use crate::net::scratch::{self, Spool};

const PIECE_BYTES: usize = 64 << 10;

pub struct Overflow {
    spool: Spool,
    directory: PathBuf,
    size_bytes_max: u64,
}

impl Overflow {
    pub fn new(intake: Intake<'_>) -> Self {
        Self {
            spool: Spool::default(),
            directory: intake.scratch_directory.into(),
            size_bytes_max: intake.overflow_bytes_max,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spool.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.spool.size_bytes() < self.size_bytes_max
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.spool.push(bytes, || scratch::file_in(&self.directory))
    }

    /// Moves the oldest piece to the end of `input`.
    pub fn pop(&mut self, input: &mut BytesMut) -> io::Result<()> {
        let start = input.len();
        input.resize(start + PIECE_BYTES, 0);
        let count = self.spool.pop(&mut input[start..])?;
        input.truncate(start + count);
        Ok(())
    }
}
