//! One redb database, kept usable.
//!
//! The file is created by the first write, and opened and verified by the first use. Any failure
//! of redb closes it, because redb refuses all work after an I/O error, and the next use opens it
//! again. redb may panic on pages that were damaged while it was open; that is an error here.

pub(crate) mod compaction;

use std::any::Any;
use std::fmt;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use redb::{
    BackendError, CompactionMode, Database, Key, ReadOnlyTable, ReadTransaction, ReadableDatabase,
    ReadableTable, StorageBackend, TableDefinition, TableError, Value, WriteTransaction,
};

use self::compaction::Compactor;
use super::disk::{Draw, Reserve};
use super::{Disk, FORMAT_VERSION, StoreError, header, lock};

/// Named numbers: the format, and whatever the file's owner counts.
pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
pub(super) const FORMAT_KEY: &str = "format";

/// Also bounds what a transaction holds back before it writes. redb's default is 1 GiB.
const CACHE_BYTES: usize = 2 << 20;

/// Why a transaction ended early.
pub(super) enum Failure {
    /// The database or its disk failed.
    Database(redb::Error),
    /// The caller gave up, and the database is sound.
    Caller(StoreError),
}

impl<E: Into<redb::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Database(error.into())
    }
}

pub(super) struct StoreFile {
    disk: Arc<dyn Disk>,
    name: String,
    database: Option<Database>,
    /// What `database` is open on.
    backend: Option<Arc<dyn StorageBackend>>,
    /// What the work under way may take of the disk's reserve.
    draw: Arc<Mutex<Draw>>,
    pub compactor: Compactor,
}

impl StoreFile {
    /// Touches nothing yet.
    pub fn new(disk: Arc<dyn Disk>, name: String) -> Self {
        Self {
            disk,
            name,
            database: None,
            backend: None,
            draw: Arc::default(),
            compactor: Compactor::default(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.disk.path().join(&self.name)
    }

    /// False after a failure, when only a read can tell whether the last commit took effect.
    pub fn is_open(&self) -> bool {
        self.database.is_some()
    }

    /// Runs `work` on a snapshot. A file that does not exist gives the default.
    pub fn read<T: Default>(
        &mut self,
        work: impl FnOnce(&ReadTransaction) -> Result<T, Failure>,
    ) -> Result<T, StoreError> {
        self.guard(|file| {
            if !file.is_open() && !file.disk.list()?.contains(&file.name) {
                return Ok(T::default());
            }
            work(&file.database()?.begin_read()?)
        })
    }

    /// Runs `work` and commits it, synced. After an error all of it took effect or none did.
    ///
    /// It may use the disk's reserve, so new messages go through [`add`](Self::add).
    pub fn write<T>(
        &mut self,
        work: impl FnOnce(&WriteTransaction) -> Result<T, Failure>,
    ) -> Result<T, StoreError> {
        self.write_drawing(Draw::All, work)
    }

    /// As [`write`](Self::write), for `work` that adds about `new_bytes` to the `live_bytes` in use.
    ///
    /// What will not fit is refused beforehand, as a failed write costs a check of the whole file.
    pub fn add<T>(
        &mut self,
        live_bytes: u64,
        new_bytes: u64,
        work: impl FnOnce(&WriteTransaction) -> Result<T, Failure>,
    ) -> Result<T, StoreError> {
        let has_room =
            self.admits(new_bytes)? || self.squeeze(live_bytes)? && self.admits(new_bytes)?;
        if !has_room {
            return Err(StoreError::NoRoom { path: self.path() });
        }
        (self.write_drawing(Draw::Nothing, work))
            .inspect_err(|_| self.compactor.note_failed_write())
    }

    pub fn reserve(&self) -> Option<&Reserve> {
        self.disk.reserve()
    }

    /// What a [`write`](Self::write) can count on finding on the disk.
    pub fn room_bytes(&self) -> u64 {
        self.reserve().map_or(u64::MAX, Reserve::room_bytes)
    }

    /// Fills the disk's reserve as far as that is possible now. [`add`](Self::add) insists on it.
    pub fn top_up_reserve(&self) {
        let _ = self.reserve().map(Reserve::fill);
    }

    pub fn exists(&mut self) -> Result<bool, StoreError> {
        self.guard(|file| Ok(file.is_open() || file.disk.list()?.contains(&file.name)))
    }

    /// Zero unless it is open.
    pub fn size_bytes(&mut self) -> Result<u64, StoreError> {
        self.guard(|file| Ok(file.backend.as_ref().map_or(Ok(0), |open| open.len())?))
    }

    /// Moves the pages in use to the front and cuts off the rest, in commits that a crash may end.
    pub fn compact(&mut self, draw: Draw) -> Result<(), StoreError> {
        self.guard(|file| {
            file.database()?;
            file.drawing(draw, |file| {
                Ok(file.database()?.compact(CompactionMode::Balanced)?)
            })
        })?;
        self.top_up_reserve();
        Ok(())
    }

    /// Deletes the file, if there is one.
    pub fn remove(&mut self) -> Result<(), StoreError> {
        if !self.exists()? {
            return Ok(());
        }
        self.close();
        self.guard(|file| {
            file.disk.remove(&file.name)?;
            Ok(file.disk.sync()?)
        })
    }

    fn admits(&self, bytes: u64) -> Result<bool, StoreError> {
        let admits = (self.reserve()).map_or(Ok(true), |reserve| reserve.admits(bytes));
        admits.map_err(|cause| StoreError::io(self.path())(cause))
    }

    fn write_drawing<T>(
        &mut self,
        draw: Draw,
        work: impl FnOnce(&WriteTransaction) -> Result<T, Failure>,
    ) -> Result<T, StoreError> {
        self.guard(|file| {
            if !file.is_open() && !file.disk.list()?.contains(&file.name) {
                file.drawing(draw, |file| file.create())?;
                file.compactor.note_empty();
            }
            file.database()?;
            file.drawing(draw, |file| commit(file.database()?, work))
        })
    }

    fn drawing<T>(&mut self, draw: Draw, work: impl FnOnce(&mut Self) -> T) -> T {
        *lock(&self.draw) = draw;
        let value = work(self);
        *lock(&self.draw) = Draw::All;
        value
    }

    fn database(&mut self) -> Result<&mut Database, Failure> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.open()?,
        };
        Ok(self.database.insert(database))
    }

    /// Builds the file under another name, so that a crash leaves either none or a whole one.
    fn create(&self) -> Result<(), Failure> {
        let draft = format!("{}.new", self.name);
        if self.disk.list()?.contains(&draft) {
            self.disk.remove(&draft)?;
        }
        let database = self.open_database(self.disk.create(&draft)?)?;
        commit(&database, |transaction| {
            let mut meta = transaction.open_table(META)?;
            meta.insert(FORMAT_KEY, u64::from(FORMAT_VERSION))?;
            Ok(())
        })?;
        database.close()?;
        Ok(self.disk.rename(&draft, &self.name)?)
    }

    fn open(&mut self) -> Result<Database, Failure> {
        let backend = self.disk.open(&self.name)?;
        // redb would take an empty file for a new one, and hide that its contents are gone.
        if backend.len()? == 0 {
            return Err(Failure::Caller(self.damaged("it is empty")));
        }
        let mut start = [0; 16];
        if backend.read(0, &mut start).is_ok() && header::mend(&mut start) {
            tracing::error!(
                "the header of {:?} was damaged, and is put right from its copy, so nothing is lost; check the disk",
                self.path()
            );
        }
        let database = self.open_database(backend.clone())?;
        let meta = database.begin_read()?.open_table(META)?;
        match meta.get(FORMAT_KEY)?.map(|version| version.value()) {
            None => return Err(Failure::Caller(self.damaged("it states no format"))),
            Some(version) if version > FORMAT_VERSION.into() => {
                let path = self.path();
                return Err(Failure::Caller(StoreError::NewerFormat { path, version }));
            }
            Some(_) => {}
        }
        // On every open, since whoever created the file may have failed before getting this far.
        self.disk.sync()?;
        self.backend = Some(backend);
        Ok(database)
    }

    fn open_database(&self, file: Arc<dyn StorageBackend>) -> Result<Database, Failure> {
        let (disk, draw) = (self.disk.clone(), self.draw.clone());
        Ok(Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(Shared { file, disk, draw })?)
    }

    fn guard<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, StoreError> {
        let error = match catch_unwind(AssertUnwindSafe(|| work(self))) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(Failure::Caller(error))) => return Err(error),
            Ok(Err(Failure::Database(error))) => self.explain(error),
            Err(panic) => self.damaged(panic_text(&*panic)),
        };
        self.close();
        Err(error)
    }

    fn close(&mut self) {
        // Closing commits, so it can meet damage too. The next open reports that.
        let database = self.database.take();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
        self.backend = None;
        *lock(&self.draw) = Draw::All;
    }

    fn explain(&self, error: redb::Error) -> StoreError {
        let cause = match error {
            redb::Error::Io(cause) => cause,
            redb::Error::Backend(cause) => std::io::Error::other(cause),
            redb::Error::PreviousIo => std::io::Error::other("a read or write failed"),
            other => return self.damaged(other),
        };
        match cause.kind() {
            // The last is a read that a damaged header has sent beyond the file's end.
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::InvalidInput => {
                self.damaged(cause)
            }
            _ => StoreError::io(self.path())(cause),
        }
    }

    fn damaged(&self, detail: impl ToString) -> StoreError {
        StoreError::Damaged {
            path: self.path(),
            // redb may quote the damaged bytes.
            detail: detail.to_string().replace(char::is_control, " "),
        }
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        self.close();
    }
}

/// A table, unless nothing was ever written to it.
pub(super) fn table<K: Key, V: Value>(
    transaction: &ReadTransaction,
    definition: TableDefinition<K, V>,
) -> Result<Option<ReadOnlyTable<K, V>>, Failure> {
    match transaction.open_table(definition) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(Some(table?)),
    }
}

fn commit<T>(
    database: &Database,
    work: impl FnOnce(&WriteTransaction) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut transaction = database.begin_write()?;
    // With one phase, damage to the last commit looks like a torn write and is silently rolled
    // back, and pages whose sync failed can be read back from the kernel's cache and built upon.
    transaction.set_two_phase_commit(true);
    let value = work(&transaction)?;
    transaction.commit()?;
    Ok(value)
}

fn panic_text(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("redb gave up on it")
}

/// Lends a disk's file to redb. Locks are left out: a [`Disk`] has one user.
struct Shared {
    file: Arc<dyn StorageBackend>,
    disk: Arc<dyn Disk>,
    draw: Arc<Mutex<Draw>>,
}

impl fmt::Debug for Shared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(formatter)
    }
}

impl StorageBackend for Shared {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)?;
        if offset == 0 {
            header::mend(out);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.file.set_len(length)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let start = (offset == 0).then(|| header::with_copies(bytes));
        let bytes = start.as_deref().unwrap_or(bytes);
        let (write, draw) = (|| self.file.write(offset, bytes), *lock(&self.draw));
        match self.disk.reserve() {
            Some(reserve) => reserve.write(draw, bytes.len(), write),
            None => write(),
        }
    }
}
