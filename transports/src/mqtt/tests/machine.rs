//! An [`Io`] in memory, with one socket at a time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex, Weak};

use shardbridge_core::ports::{Io, ScratchFile, SocketId};
use shardbridge_core::time::Now;

#[derive(Default)]
pub struct Machine {
    pub now: Now,
    /// Every attempt to connect, as `host:port`.
    pub dialed: Vec<String>,
    pub is_open: bool,
    pub to_link: VecDeque<u8>,
    pub to_broker: Vec<u8>,
    /// Whether reads end once `to_link` is empty, and writes fail.
    pub is_hung_up: bool,
    /// The most that one read returns.
    pub read_bytes_max: Option<usize>,
    /// How much more the socket takes.
    pub write_credit: Option<usize>,
    pub writes: usize,
    pub may_defer_writes: bool,
    pub is_disk_full: bool,
    pub files: Vec<Weak<MemoryFile>>,
}

impl Machine {
    pub fn open_files(&self) -> usize {
        self.files
            .iter()
            .filter(|file| file.strong_count() > 0)
            .count()
    }
}

impl Io for Machine {
    fn now(&mut self) -> Now {
        self.now
    }

    fn connect(&mut self, host: &str, port: u16, _: shardbridge_core::ports::Dial) -> SocketId {
        assert!(!self.is_open, "the last socket was not closed");
        self.dialed.push(format!("{host}:{port}"));
        self.to_link.clear();
        self.to_broker.clear();
        (self.is_open, self.is_hung_up) = (true, false);
        SocketId(self.dialed.len())
    }

    fn read(&mut self, _: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
        assert!(self.is_open && !buffer.is_empty());
        if self.to_link.is_empty() && !self.is_hung_up {
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = buffer.len().min(self.read_bytes_max.unwrap_or(usize::MAX));
        self.to_link.read(&mut buffer[..count])
    }

    fn write(&mut self, _: SocketId, bytes: &[u8]) -> io::Result<usize> {
        assert!(self.is_open);
        if self.is_hung_up {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let count = bytes.len().min(self.write_credit.unwrap_or(usize::MAX));
        if count == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.write_credit = self.write_credit.map(|credit| credit - count);
        self.writes += 1;
        self.to_broker.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn allow_deferred_writes(&mut self, is_allowed: bool) {
        self.may_defer_writes = is_allowed;
    }

    fn close(&mut self, _: SocketId) {
        self.is_open = false;
    }

    fn scratch_file(&mut self) -> io::Result<Arc<dyn ScratchFile>> {
        if self.is_disk_full {
            return Err(ErrorKind::StorageFull.into());
        }
        let file = Arc::new(MemoryFile::default());
        self.files.push(Arc::downgrade(&file));
        Ok(file)
    }
}

#[derive(Default)]
pub struct MemoryFile(Mutex<Vec<u8>>);

impl ScratchFile for MemoryFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut content = self.0.lock().unwrap();
        assert!(
            offset as usize >= content.len(),
            "scratch bytes were overwritten"
        );
        content.resize(offset as usize, 0);
        content.extend_from_slice(bytes);
        Ok(())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.0.lock().unwrap()[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
