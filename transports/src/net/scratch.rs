//! Scratch space for input that had to be read and has no room in memory.
//!
//! Nothing here is acknowledged or outlives the process, so nothing is synced.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use shardbridge_core::ports::{ScratchFile, ScratchRange};

/// A file is freed only as a whole, so it takes nothing new beyond this size.
const FILE_BYTES_MAX: u64 = 64 << 20;

type Created = io::Result<Arc<dyn ScratchFile>>;

/// A nameless file, for a thread that has no `Io` to ask for one.
pub fn file_in(directory: &Path) -> Created {
    Ok(Arc::new(tempfile::tempfile_in(directory)?))
}

/// Hands out ranges. They share a file, so that a run of them does not use up the process's descriptors.
#[derive(Default)]
pub struct Shelf {
    /// For as long as a range needs it.
    file: Option<Weak<dyn ScratchFile>>,
    used_bytes: u64,
}

impl Shelf {
    pub fn reserve(
        &mut self,
        length: u64,
        create: impl FnOnce() -> Created,
    ) -> io::Result<ScratchRange> {
        let file = match self.file.as_ref().and_then(Weak::upgrade) {
            Some(file) if self.used_bytes < FILE_BYTES_MAX => file,
            _ => {
                let file = create()?;
                (self.file, self.used_bytes) = (Some(Arc::downgrade(&file)), 0);
                file
            }
        };
        let offset = self.used_bytes;
        self.used_bytes += length;
        Ok(ScratchRange {
            file,
            offset,
            length,
        })
    }

    /// Writes `bytes` at the end of `range`, which is the last that was reserved.
    fn extend(&mut self, range: &mut ScratchRange, bytes: &[u8]) -> io::Result<()> {
        range.file.write_at(range.offset + range.length, bytes)?;
        range.length += bytes.len() as u64;
        self.used_bytes += bytes.len() as u64;
        Ok(())
    }
}

/// Gathers one piece after another, such as messages whose size is not known at their start.
pub struct Scratch {
    directory: PathBuf,
    shelf: Shelf,
    piece: Option<ScratchRange>,
}

impl Scratch {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            shelf: Shelf::default(),
            piece: None,
        }
    }

    /// The length of the piece that is being written.
    pub fn open_bytes(&self) -> u64 {
        self.piece.as_ref().map_or(0, |piece| piece.length)
    }

    /// An error ends the piece.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut piece = match self.piece.take() {
            Some(piece) => piece,
            None => self.shelf.reserve(0, || file_in(&self.directory))?,
        };
        self.shelf.extend(&mut piece, bytes)?;
        self.piece = Some(piece);
        Ok(())
    }

    /// Ends the piece that is being written, if there is one.
    pub fn finish(&mut self) -> Option<ScratchRange> {
        self.piece.take()
    }
}

/// A stream of bytes on disk, first in, first out.
#[derive(Default)]
pub struct Spool {
    shelf: Shelf,
    unread: VecDeque<ScratchRange>,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn size_bytes(&self) -> u64 {
        self.unread.iter().map(|range| range.length).sum()
    }

    pub fn push(&mut self, bytes: &[u8], create: impl FnOnce() -> Created) -> io::Result<()> {
        if let Some(last) =
            (self.unread.back_mut()).filter(|_| self.shelf.used_bytes < FILE_BYTES_MAX)
        {
            return self.shelf.extend(last, bytes);
        }
        let mut range = self.shelf.reserve(0, create)?;
        self.shelf.extend(&mut range, bytes)?;
        self.unread.push_back(range);
        Ok(())
    }

    /// Takes the oldest bytes into `buffer`, and returns their count.
    pub fn pop(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(first) = self.unread.front_mut() else {
            return Ok(0);
        };
        let count = first.length.min(buffer.len() as u64);
        first
            .file
            .read_at(first.offset, &mut buffer[..count as usize])?;
        (first.offset, first.length) = (first.offset + count, first.length - count);
        self.unread.pop_front_if(|first| first.length == 0);
        Ok(count as usize)
    }
}
