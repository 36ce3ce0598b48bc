//! What can go wrong with a store.

use std::io;
use std::path::{Path, PathBuf};

use shardbridge_core::ports::cluster::Failure;

use super::{EntryId, FORMAT_VERSION};

/// A failure of a store. Its text names the place, the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The letters would take the dead-letter queue over its quota. None was written.
    #[error(
        "the dead-letter queue is full: {needed_bytes} more bytes do not fit beside {used_bytes} \
         in a quota of {quota_bytes}; remove entries or raise the quota"
    )]
    Full {
        /// What the queue holds.
        used_bytes: u64,
        /// What the letters would add.
        needed_bytes: u64,
        /// The quota.
        quota_bytes: u64,
        /// How many letters from the front would have been admitted on their own.
        fitting: usize,
    },
    /// The messages would leave the disk too little room. None was written, and fewer may fit.
    #[error(
        "cannot add to {path:?}: No space left on device, except what is kept for draining; \
         let the outbox drain, remove dead letters, or free some space on its disk"
    )]
    NoRoom {
        /// The file.
        path: PathBuf,
    },
    /// The operating system refused. The same call may succeed later, with no restart.
    #[error("cannot use {path:?}: {cause}; {}", fix_for(cause))]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The refusal.
        cause: io::Error,
    },
    /// Something else lies where the store's directory belongs.
    #[error(
        "{path:?} is {found}, but a store needs a directory; it was left untouched, \
         so move it away or set `options.path` to a directory"
    )]
    NotADirectory {
        /// The place.
        path: PathBuf,
        /// What lies there.
        found: &'static str,
    },
    /// Another process has the store open.
    #[error(
        "the store in {path:?} is in use by another process; \
         stop that one, or give each router its own directory"
    )]
    InUse {
        /// The directory.
        path: PathBuf,
    },
    /// A later release wrote the file.
    #[error(
        "{path:?} has format {version}, and this release reads up to format {FORMAT_VERSION}; \
         run the release that wrote it, or a later one"
    )]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its format.
        version: u64,
    },
    /// The file is not as it was written.
    #[error(
        "{path:?} is damaged ({detail}); stop the router and run `shardbridge store repair` \
         to salvage what is intact, or restore the file from a backup"
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What gave it away.
        detail: String,
    },
    /// One entry is not as it was written. The others can still be read.
    #[error(
        "dead letter {id} in {path:?} is damaged ({detail}); check the disk, \
         then delete the entry, or stop the router and run `shardbridge store repair`"
    )]
    DamagedEntry {
        /// The file.
        path: PathBuf,
        /// The entry.
        id: EntryId,
        /// What gave it away.
        detail: &'static str,
    },
    /// One segment of an outbox is not as it was written. The others can still be read.
    #[error(
        "segment {segment} in {path:?} is damaged ({detail}) and was left there; \
         check the disk, then stop the router and run `shardbridge store repair`"
    )]
    DamagedSegment {
        /// The file.
        path: PathBuf,
        /// The segment.
        segment: u64,
        /// What gave it away.
        detail: &'static str,
    },
    /// One part in a database is not as it was written. The others can still be read.
    #[error(
        "row ({volume}, {position}) of the table shardbridge_parts is damaged ({detail}) and was left there; \
         check the database's disk, and restore the row from a backup"
    )]
    DamagedPart {
        /// Its volume.
        volume: i64,
        /// Its number there.
        position: u64,
        /// What gave it away.
        detail: &'static str,
    },
    /// The database did not serve a request. The same call may succeed later.
    #[error(transparent)]
    Database(#[from] Failure),
    /// The system refused what the client of a database needs.
    #[error("cannot start the database's client ({0}); raise the limit on open files")]
    Client(io::Error),
    /// The entry was removed while its payload was being read.
    #[error("dead letter {0} was removed while it was being read")]
    Removed(EntryId),
    /// A payload could not be read back from its scratch file.
    #[error(
        "cannot read a large payload from its scratch file: {0}; check the data directory's disk"
    )]
    Scratch(io::Error),
    /// A message's headers exceed what a frame holds.
    #[error("a message has over 2 GiB of headers and cannot be stored; lower `max_message_bytes`")]
    TooLarge,
}

impl StoreError {
    pub(super) fn io(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.as_ref().to_owned(),
            cause,
        }
    }
}

fn fix_for(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded => "free some space on its disk",
        FileTooLarge => "raise the limit on the size of files",
        PermissionDenied | ReadOnlyFilesystem => "let this user write there",
        NotADirectory | NotFound => "check each part of the path",
        _ => "check the disk and the system log",
    }
}

/// Why some stored bytes cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Damage(pub &'static str);
