//! An outbox of either kind.

use super::{Done, OutboxFile, Page, Receipt, Segment, SharedOutbox};
use crate::store::StoreError;

/// Where one shard's segments are.
pub enum OutboxStore {
    /// On this host.
    File(Box<OutboxFile>),
    /// In a database.
    Shared(SharedOutbox),
}

impl OutboxStore {
    /// Adds `segments` and applies `done`, durably. After an error the call may be repeated.
    pub fn commit(&mut self, segments: &[Segment], done: &[Done]) -> Result<Receipt, StoreError> {
        match self {
            Self::File(file) => file.commit(segments, done).map(|()| Receipt::default()),
            Self::Shared(shared) => shared.commit(segments, done),
        }
    }

    /// As [`OutboxFile::read`].
    pub fn read(
        &mut self,
        binding: &str,
        after: Option<u64>,
        through: u64,
        bytes_max: usize,
    ) -> Result<Page, StoreError> {
        match self {
            Self::File(file) => file.read(binding, after, through, bytes_max),
            Self::Shared(shared) => shared.read(binding, after, through, bytes_max),
        }
    }

    /// Gives disk space back. True if another call may free more. A database sees to that by itself.
    pub fn tidy(&mut self) -> bool {
        let Self::File(file) = self else {
            return false;
        };
        if let Err(error) = file.tidy() {
            tracing::warn!("cannot give disk space back: {error}");
        }
        file.wants_tidying()
    }
}

impl From<OutboxFile> for OutboxStore {
    fn from(file: OutboxFile) -> Self {
        Self::File(Box::new(file))
    }
}
