//! Checks and repairs the files of the stores, while nothing else has them open.
//!
//! A repair builds a draft from what `salvage` finds, lets the store's `Format` make its tables
//! agree, and verifies it. The original then gets a second name, and the draft takes the first in
//! one step. A kill at any point thus leaves either the damaged file or the repaired one in place.

mod dead_letters;
mod outbox;
mod pages;
mod salvage;
mod scan;
mod survey;
mod table;
mod untouched;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use shardbridge_core::ports::settings::Settings;

use super::file::{Failure, StoreFile};
use super::{Disk, FORMAT_VERSION, StoreError, disk};
use pages::Pages;
use salvage::Salvage;
use survey::Survey;
use table::{Key, Table};
use untouched::Untouched;

/// How many faults or losses of one file are described one by one.
const NOTES_MAX: usize = 20;
/// What gathers before a commit to a draft.
const BATCH_BYTES_MAX: usize = 4 << 20;

/// What a file holds for one binding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// `None` for dead letters that failed before a binding was chosen.
    pub binding: Option<String>,
    /// How many messages.
    pub messages: u64,
    /// Their size, as the quota counts it.
    pub bytes: u64,
}

/// The result of [`StoredFile::check`].
#[derive(Debug, Default)]
pub struct FileCheck {
    /// What is wrong. Empty if the file is sound.
    pub damage: Vec<String>,
    /// What can be read without a repair.
    pub holdings: Vec<Holding>,
}

/// The result of [`StoredFile::repair`].
#[derive(Debug, Default)]
pub struct FileRepair {
    /// Where the damaged file now is.
    pub original: PathBuf,
    /// What the new file holds.
    pub saved: Vec<Holding>,
    /// How many messages are known to be lost. In an outbox, each binding's counts.
    pub lost_messages: u64,
    /// Which those are, as far as is known.
    pub losses: Vec<String>,
    /// The record of what the file held was itself damaged.
    pub may_have_lost_more: bool,
    /// Messages that were delivered or deleted may be among the saved.
    pub may_repeat: bool,
}

/// What a repair must know of one file of a store.
trait Format: Send + Sync {
    fn tables(&self) -> &'static [Table];

    /// Whether `row` is intact, and was written for this key of this file.
    fn owns(&self, table: Table, key: &Key, row: &[u8]) -> bool;

    /// Whether an outdated copy of a row is as good as the current one.
    fn is_scanned(&self, table: Table) -> bool;

    /// Verifies every row, and that the tables agree.
    fn audit(&self, file: &mut StoreFile) -> Result<FileCheck, StoreError>;

    /// Makes the tables of `draft` agree, given a survey of each, and says what is lost.
    fn reconcile(
        &self,
        draft: &mut StoreFile,
        surveys: &[Survey],
    ) -> Result<FileRepair, StoreError>;
}

/// A file of the outbox or the dead-letter queue. Its store is locked for as long as this lives.
pub struct StoredFile {
    disk: Arc<dyn Disk>,
    name: String,
    store: &'static str,
    format: Box<dyn Format>,
    read_bytes: Arc<AtomicU64>,
}

impl StoredFile {
    /// The files of both stores. Creates no directory.
    pub fn list(settings: &Settings) -> Result<Vec<Self>, StoreError> {
        let mut files = Vec::new();
        for (location, store) in [(&settings.outbox, "outbox"), (&settings.dlq, "dlq")] {
            let Some(directory) = location.directory(&settings.data_dir, store) else {
                continue;
            };
            if directory.try_exists().map_err(StoreError::io(&directory))? {
                let found = Self::list_on(disk::open(location, &settings.data_dir, store)?)?;
                // Both stores may be given one directory.
                files.extend(found.into_iter().filter(|file| file.store == store));
            }
        }
        Ok(files)
    }

    /// The files of either store on any disk.
    pub fn list_on(disk: Arc<dyn Disk>) -> Result<Vec<Self>, StoreError> {
        let mut names = disk.list().map_err(StoreError::io(disk.path()))?;
        names.sort_by(|left, right| (left.len(), left).cmp(&(right.len(), right)));
        let files = names.into_iter().filter_map(|name| {
            let (store, format) = (outbox::format(&name).map(|format| ("outbox", format)))
                .or_else(|| Some(("dlq", dead_letters::format(&name)?)))?;
            Some(Self {
                disk: disk.clone(),
                name,
                store,
                format,
                read_bytes: Arc::default(),
            })
        });
        Ok(files.collect())
    }

    /// Where it is.
    pub fn path(&self) -> PathBuf {
        self.disk.path().join(&self.name)
    }

    /// `outbox` or `dlq`.
    pub fn store(&self) -> &'static str {
        self.store
    }

    /// How much has been read of it so far, for another thread to show progress.
    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Ordering::Relaxed)
    }

    /// Verifies every page and frame, and writes nothing. Damage is a result, not an error.
    pub fn check(&self) -> Result<FileCheck, StoreError> {
        let mut file = StoreFile::new(self.untouched(), self.name.clone());
        match self.format.audit(&mut file) {
            Err(StoreError::Damaged { detail, .. }) => Ok(FileCheck {
                damage: vec![detail],
                holdings: Vec::new(),
            }),
            other => other,
        }
    }

    /// Replaces a file that [`check`](Self::check) found damaged with what is intact in it.
    pub fn repair(&self) -> Result<FileRepair, StoreError> {
        let draft = format!("{}.repairing", self.name);
        self.discard(&draft)?;
        let mut repair = self.build(&draft).inspect_err(|_| {
            // The first error is the one to report, and the next repair clears up anyway.
            let _ = self.discard(&draft);
        })?;
        let swap = || {
            let taken = self.disk.list()?;
            let mut aside = format!("{}.damaged", self.name);
            let mut number = 1;
            while taken.contains(&aside) {
                number += 1;
                aside = format!("{}.damaged-{number}", self.name);
            }
            self.disk.link(&self.name, &aside)?;
            self.disk.sync()?;
            self.disk.rename(&draft, &self.name)?;
            self.disk.sync().map(|()| aside)
        };
        let aside = swap().map_err(StoreError::io(self.path()))?;
        repair.original = self.disk.path().join(aside);
        Ok(repair)
    }

    fn build(&self, draft_name: &str) -> Result<FileRepair, StoreError> {
        let mut draft = StoreFile::new(self.disk.clone(), draft_name.to_owned());
        let surveys = self.salvage(&mut draft)?;
        let mut repair = self.format.reconcile(&mut draft, &surveys)?;
        drop(draft);
        let mut reopened = StoreFile::new(self.untouched(), draft_name.to_owned());
        let check = self.format.audit(&mut reopened)?;
        if let Some(detail) = check.damage.into_iter().next() {
            let path = reopened.path();
            return Err(StoreError::Damaged { path, detail });
        }
        repair.saved = check.holdings;
        Ok(repair)
    }

    fn salvage(&self, draft: &mut StoreFile) -> Result<Vec<Survey>, StoreError> {
        let unreadable = |failure| match failure {
            Failure::Caller(error) => error,
            Failure::Database(redb::Error::Io(cause)) => StoreError::io(self.path())(cause),
            Failure::Database(other) => StoreError::io(self.path())(std::io::Error::other(other)),
        };
        let pages = self.untouched().open(&self.name).and_then(Pages::new);
        let pages = pages.map_err(StoreError::io(self.path()))?;
        let mut salvage = Salvage::new(&*self.format, draft);
        let mut file = StoreFile::new(self.untouched(), self.name.clone());
        let surveys = match salvage.copy_tables(&mut file) {
            Err(StoreError::Damaged { path, .. }) if path == self.path() => {
                salvage.copy_pages(&pages).map_err(unreadable)?
            }
            copied => copied?,
        };
        salvage.fill_gaps(&pages, &surveys).map_err(unreadable)?;
        if salvage.version > FORMAT_VERSION {
            let (path, version) = (self.path(), salvage.version.into());
            return Err(StoreError::NewerFormat { path, version });
        }
        salvage.flush()?;
        Ok(surveys)
    }

    fn discard(&self, name: &str) -> Result<(), StoreError> {
        match self.disk.remove(name) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(StoreError::io(self.disk.path().join(name))),
        }
    }

    fn untouched(&self) -> Arc<dyn Disk> {
        Arc::new(Untouched {
            disk: self.disk.clone(),
            read_bytes: self.read_bytes.clone(),
        })
    }
}

/// Adds to a list that stays short.
fn note(notes: &mut Vec<String>, text: String) {
    match notes.len() {
        ..NOTES_MAX => notes.push(text),
        NOTES_MAX => notes.push("and more".into()),
        _ => {}
    }
}
