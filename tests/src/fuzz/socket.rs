//! An [`Io`] in memory, whose reads and writes move a set number of bytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex};

use shardbridge_core::ports::{Io, ScratchFile, SocketId};
use shardbridge_core::time::Now;

/// A backlog beyond this moves in large pieces, or a large packet would take seconds.
const BULK_BYTES: usize = 4096;

#[derive(Default)]
pub struct Socket {
    pub now: Now,
    pub chunk_bytes: usize,
    pub is_open: bool,
    pub to_link: VecDeque<u8>,
    pub to_broker: Vec<u8>,
}

impl Socket {
    fn chunk(&self, backlog_bytes: usize) -> usize {
        self.chunk_bytes
            .max(backlog_bytes.saturating_sub(BULK_BYTES) / 2)
    }
}

impl Io for Socket {
    fn now(&mut self) -> Now {
        self.now
    }

    fn connect(&mut self, _: &str, _: u16, _: shardbridge_core::ports::Dial) -> SocketId {
        assert!(!self.is_open, "the last socket was not closed");
        self.is_open = true;
        SocketId(0)
    }

    fn read(&mut self, _: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
        assert!(self.is_open && !buffer.is_empty());
        if self.to_link.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = buffer.len().min(self.chunk(self.to_link.len()));
        self.to_link.read(&mut buffer[..count])
    }

    fn write(&mut self, _: SocketId, bytes: &[u8]) -> io::Result<usize> {
        assert!(self.is_open);
        let count = bytes.len().min(self.chunk(bytes.len()));
        self.to_broker.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn close(&mut self, _: SocketId) {
        self.is_open = false;
        self.to_link.clear();
        self.to_broker.clear();
    }

    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>> {
        Ok(Arc::new(MemoryFile::default()))
    }
}

#[derive(Default)]
struct MemoryFile(Mutex<Vec<u8>>);

impl ScratchFile for MemoryFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut content = self.0.lock().unwrap();
        let gap = (offset as usize).checked_sub(content.len());
        content.extend_from_slice(&vec![0; gap.expect("scratch bytes are written once")]);
        content.extend_from_slice(bytes);
        Ok(())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.0.lock().unwrap()[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
