//! Where a store's files are. Tests and simulators bring their own [`Disk`].

mod directory;
mod memory;
mod reserve;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::{BackendError, StorageBackend};
use shardbridge_core::ports::settings::StoreLocation;

use super::StoreError;
use directory::Directory;
pub use memory::MemoryDisk;
pub(super) use reserve::Draw;
pub use reserve::Reserve;

const COPY_BYTES: usize = 1 << 20;

/// A flat directory that one store has to itself.
///
/// A change to the set of names survives power loss only after [`sync`](Self::sync), and a change
/// to a file's bytes only after that file's own sync.
pub trait Disk: Send + Sync {
    /// The names of the files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Makes an empty file, and fails if the name is taken.
    fn create(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>>;

    /// Opens a file that exists. Only its `len`, `read`, `set_len`, `write` and `sync_data` are used.
    fn open(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>>;

    /// Gives a file another name, atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Gives a file's contents a second name, which must be free. By default they are copied.
    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        copy(self, from, to)
    }

    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the set of names durable.
    fn sync(&self) -> io::Result<()>;

    /// What errors call the directory.
    fn path(&self) -> PathBuf;

    /// The space that is kept for deleting on a full disk. By default there is none.
    fn reserve(&self) -> Option<&Reserve> {
        None
    }
}

fn copy(disk: &(impl Disk + ?Sized), from: &str, to: &str) -> io::Result<()> {
    let (source, target) = (disk.open(from)?, disk.create(to)?);
    let copy = || {
        let length = source.len()?;
        target.set_len(length)?;
        for offset in (0..length).step_by(COPY_BYTES) {
            let mut bytes = vec![0; (length - offset).min(COPY_BYTES as u64) as usize];
            source.read(offset, &mut bytes)?;
            target.write(offset, &bytes)?;
        }
        target.sync_data()
    };
    copy().map_err(into_io)
}

pub(super) fn into_io(error: BackendError) -> io::Error {
    match error {
        BackendError::Io(cause) => cause,
        other => io::Error::other(other),
    }
}

/// The disk at `location` for the store called `store`, which is also its default folder.
pub(super) fn open(
    location: &StoreLocation,
    data_dir: &Path,
    store: &str,
) -> Result<Arc<dyn Disk>, StoreError> {
    Ok(match location.directory(data_dir, store) {
        Some(directory) => Arc::new(Directory::claim(directory, store)?),
        None => Arc::new(MemoryDisk::default()),
    })
}
