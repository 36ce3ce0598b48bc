//! A real directory, private to the user and locked against other processes.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::StorageBackend;
use redb::backends::FileBackend;
use rustix::fs::Access;

use super::reserve::private_file;
use super::{Disk, Reserve};
use crate::store::StoreError;

pub(super) struct Directory {
    path: PathBuf,
    lock: File,
    reserve: Reserve,
}

impl Directory {
    /// Creates the directory if need be, and takes the lock of `store` in it.
    ///
    /// The data directory's lock is not enough: two routers may be given one `options.path`.
    pub fn claim(path: PathBuf, store: &str) -> Result<Self, StoreError> {
        if path.exists() && !path.is_dir() {
            let found = describe(&path);
            return Err(StoreError::NotADirectory { path, found });
        }
        create_durably(&path).map_err(StoreError::io(&path))?;
        // Files are created late, when a message depends on it. Find out now if that cannot work.
        rustix::fs::access(&path, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|errno| StoreError::io(&path)(errno.into()))?;

        let lock_path = path.join(format!("{store}.lock"));
        let lock = private_file().create(true).open(&lock_path);
        let lock = lock.map_err(StoreError::io(&lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                reserve: Reserve::find(&path, store).map_err(StoreError::io(&path))?,
                path,
                lock,
            }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse { path }),
            Err(TryLockError::Error(cause)) => Err(StoreError::io(lock_path)(cause)),
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that is between fork and exec.
        let _ = self.lock.unlock();
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>> {
        let file = private_file().create_new(true).open(self.path.join(name))?;
        Ok(Arc::new(FileBackend::new(file)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>> {
        let file = private_file().open(self.path.join(name))?;
        Ok(Arc::new(FileBackend::new(file)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        // Not every file system has hard links.
        fs::hard_link(self.path.join(from), self.path.join(to))
            .or_else(|_| super::copy(self, from, to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    fn path(&self) -> PathBuf {
        self.path.clone()
    }

    fn reserve(&self) -> Option<&Reserve> {
        Some(&self.reserve)
    }
}

/// Creates `path` and its parents so that they survive power loss.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|part| !part.exists()).count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)?;
    let mut changed_parents = path.ancestors().skip(1).take(missing);
    changed_parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

fn describe(path: &Path) -> &'static str {
    let mut start = [0; 16];
    // Opening anything but a regular file may block.
    let is_sqlite = path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
        && &start == b"SQLite format 3\0";
    if is_sqlite {
        "a SQLite database"
    } else {
        "a file"
    }
}
