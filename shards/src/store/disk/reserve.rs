//! Disk space that is set aside, because deleting a message is a write too.
//!
//! A store holds its reserve as a file of unused blocks. New messages are admitted only while every
//! reserve on the file system is whole. Any other write that finds the disk full takes what it
//! needs from them, and they are filled again before the next message is admitted.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use redb::BackendError;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

/// A reserve is a 32nd of its file system, within these bounds.
const BYTES_MIN: u64 = 256 << 10;
const BYTES_MAX: u64 = 8 << 20;
/// It is filled in steps, so that it keeps what a nearly full disk can give.
const STEP_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: u64 = 4096;

/// Covers the pages that a commit writes besides its messages.
const OVERHEAD_BYTES: u64 = 128 << 10;
/// How many reserves' worth a large store leaves free, so that the other store can still begin.
const LEFT_FREE: u64 = 3;
/// With less than this many reserves' worth free, a disk is nearly full.
const NEARLY_FULL: u64 = 8;

/// The reserves of this process. Space is given up under the write lock, and new messages are
/// written under the read lock, so they cannot take it in between.
static HOLDINGS: RwLock<Vec<Holding>> = RwLock::new(Vec::new());

/// How much of the reserves a write may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::store) enum Draw {
    /// For new messages.
    Nothing,
    /// For work that may fail before it frees anything.
    Half,
    /// For deletions, and for opening and closing a file.
    #[default]
    All,
}

/// The reserve of one store. It takes no space until the store is first added to.
#[derive(Debug)]
pub struct Reserve {
    directory: Arc<Path>,
    store: String,
    device: u64,
    whole_bytes: u64,
}

/// The file of a reserve.
struct Holding {
    /// Identifies the [`Reserve`], by its address.
    directory: Arc<Path>,
    device: u64,
    whole_bytes: u64,
    file: File,
}

impl Reserve {
    /// Takes over the file that an earlier run left, if there is one.
    pub(super) fn find(directory: &Path, store: &str) -> io::Result<Self> {
        let space = rustix::fs::statvfs(directory)?;
        let share_bytes = space.f_blocks.saturating_mul(space.f_frsize) / 32;
        let reserve = Self {
            directory: directory.into(),
            store: store.to_owned(),
            device: fs::metadata(directory)?.dev(),
            whole_bytes: share_bytes.clamp(BYTES_MIN, BYTES_MAX) / STEP_BYTES * STEP_BYTES,
        };
        match reserve.open(false) {
            Ok(holding) => change_holdings().push(holding),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(reserve)
    }

    /// Makes this reserve and the others on its file system whole.
    pub(in crate::store) fn fill(&self) -> io::Result<()> {
        let exists = |all: &[Holding]| all.iter().any(|holding| self.owns(holding));
        let all = holdings();
        if exists(&all) && self.nearby(&all).all(Holding::is_whole) {
            return Ok(());
        }
        drop(all);
        let mut all = change_holdings();
        if !exists(&all) {
            all.push(self.open(true)?);
        }
        self.nearby(&all).try_for_each(Holding::fill)
    }

    /// Whether messages that take `bytes` may be added.
    pub(in crate::store) fn admits(&self, bytes: u64) -> io::Result<bool> {
        match self.fill() {
            Err(error) if is_out_of_space(&error) => return Ok(false),
            filled => filled?,
        }
        let Some(spare_bytes) = (self.free_bytes()).checked_sub(bytes + OVERHEAD_BYTES) else {
            return Ok(false);
        };
        Ok(spare_bytes >= LEFT_FREE * self.whole_bytes || spare_bytes >= self.store_bytes()?)
    }

    /// Whether files should give back what they can, even at some cost.
    pub(in crate::store) fn is_disk_nearly_full(&self) -> bool {
        self.free_bytes() < NEARLY_FULL * self.whole_bytes
    }

    /// What a write with [`Draw::All`] can count on.
    pub(in crate::store) fn room_bytes(&self) -> u64 {
        let held_bytes = self.nearby(&holdings()).map(Holding::bytes).sum();
        self.free_bytes().saturating_add(held_bytes)
    }

    /// Runs a `write` of `length` bytes, and repeats it with space from the reserves if need be.
    pub(in crate::store) fn write(
        &self,
        draw: Draw,
        length: usize,
        write: impl Fn() -> Result<(), BackendError>,
    ) -> Result<(), BackendError> {
        if draw == Draw::Nothing {
            let _no_draw = holdings();
            return write();
        }
        let mut result = write();
        if !lacks_space(&result) {
            return result;
        }
        let all = change_holdings();
        let mut wanted_bytes = (length as u64).max(1).next_multiple_of(BLOCK_BYTES);
        for holding in self.nearby(&all) {
            while lacks_space(&result) && holding.release(wanted_bytes, draw)? {
                result = write();
                // The file system may need blocks of its own, or another program was quicker.
                wanted_bytes = (wanted_bytes * 2).min(BYTES_MAX);
            }
        }
        result
    }

    fn open(&self, create: bool) -> io::Result<Holding> {
        let path = self.directory.join(format!("{}.reserve", self.store));
        Ok(Holding {
            directory: self.directory.clone(),
            device: self.device,
            whole_bytes: self.whole_bytes,
            file: private_file().create(create).open(path)?,
        })
    }

    fn owns(&self, holding: &Holding) -> bool {
        Arc::ptr_eq(&holding.directory, &self.directory)
    }

    fn nearby<'a>(&self, all: &'a [Holding]) -> impl Iterator<Item = &'a Holding> {
        all.iter().filter(|holding| holding.device == self.device)
    }

    /// Without limit on a file system that does not say, where only a failed write can tell.
    fn free_bytes(&self) -> u64 {
        match rustix::fs::statvfs(&*self.directory) {
            Ok(space) if space.f_blocks > 0 => space.f_bavail.saturating_mul(space.f_frsize),
            _ => u64::MAX,
        }
    }

    /// The blocks of the store's files of messages.
    fn store_bytes(&self) -> io::Result<u64> {
        let prefix = format!("{}-", self.store);
        let files = (fs::read_dir(&self.directory)?.flatten())
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
            .filter_map(|entry| entry.metadata().ok());
        Ok(files.map(|file| file.blocks() * 512).sum())
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        // The file stays, for a start on a disk that has filled meanwhile.
        change_holdings().retain(|holding| !self.owns(holding));
    }
}

impl Holding {
    fn bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    fn is_whole(&self) -> bool {
        self.bytes() >= self.whole_bytes
    }

    fn fill(&self) -> io::Result<()> {
        for offset in (self.bytes()..self.whole_bytes).step_by(STEP_BYTES as usize) {
            let length = STEP_BYTES.min(self.whole_bytes - offset);
            let allocate =
                || rustix::fs::fallocate(&self.file, FallocateFlags::empty(), offset, length);
            match rustix::io::retry_on_intr(allocate) {
                Err(Errno::OPNOTSUPP) => {
                    self.file.write_all_at(&vec![0; length as usize], offset)?;
                }
                allocated => allocated?,
            }
        }
        Ok(())
    }

    /// Gives up to `bytes` back to the file system. False if it has none to give.
    fn release(&self, bytes: u64, draw: Draw) -> io::Result<bool> {
        let kept_bytes = match draw {
            Draw::Nothing => u64::MAX,
            Draw::Half => self.whole_bytes / 2,
            Draw::All => 0,
        };
        let held_bytes = self.bytes();
        if held_bytes <= kept_bytes {
            return Ok(false);
        }
        (self.file).set_len(held_bytes.saturating_sub(bytes).max(kept_bytes))?;
        // A journalling file system hands the blocks out only once this is committed.
        self.file.sync_all()?;
        Ok(true)
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

fn lacks_space(result: &Result<(), BackendError>) -> bool {
    matches!(result, Err(BackendError::Io(cause)) if is_out_of_space(cause))
}

fn holdings() -> RwLockReadGuard<'static, Vec<Holding>> {
    HOLDINGS.read().unwrap_or_else(PoisonError::into_inner)
}

fn change_holdings() -> RwLockWriteGuard<'static, Vec<Holding>> {
    HOLDINGS.write().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}
