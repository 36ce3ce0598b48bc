//! The outboxes: messages whose source was acknowledged, and which some binding has yet to deliver.
//!
//! A shard packs messages into [`Segment`]s with a [`SegmentBuilder`], and its writer thread commits
//! them to an [`OutboxFile`]. Each binding takes its [`Part`] of a segment, from memory or from a
//! [`Page`] that was read back, and reports what is [`Done`]. A segment goes with its last part.
//!
//! When a binding's messages move to another shard, as with a change of their number, a new generation of files begins.
//! Older ones are only drained, and deleted when they are empty.
//!
//! In a database that replicas share, a [`SharedOutbox`] takes the place of the files.

mod builder;
mod file;
#[doc(hidden)]
pub mod fuzzing;
mod part;
mod reading;
pub(super) mod rows;
pub(super) mod segment;
mod shared;
mod store;
pub(super) mod tables;
mod tenancy;

use std::sync::Arc;

use shardbridge_core::ports::database::Holder;
use shardbridge_core::ports::settings::{Settings, StoreLocation};

use super::{Disk, MemoryDisk, StoreError, disk};
pub use builder::{Destination, SegmentBuilder, delivery_bytes};
pub use file::OutboxFile;
pub use part::{Part, Stamp, Stored};
pub use reading::{Backlog, Damaged, Page};
pub use segment::Segment;
pub use shared::{Inheritance, Receipt, SharedOutbox};
pub use store::OutboxStore;
pub use tables::{Done, Records};
pub(crate) use tenancy::Keeper;
pub use tenancy::{Overview, Tenancy};

/// Which file of the outboxes. Older generations sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    /// Rises whenever messages that are stored would now go to another shard.
    pub generation: u64,
    /// The shard that filled it.
    pub shard: usize,
    /// How many shards there were.
    pub shards: usize,
}

impl FileId {
    /// The name of the file.
    pub fn name(self) -> String {
        let (generation, shard, shards) = (self.generation, self.shard, self.shards);
        format!("outbox-{generation}-{shard}of{shards}.redb")
    }

    /// The id whose [`name`](Self::name) this is.
    pub fn from_name(name: &str) -> Option<Self> {
        let numbers = name.strip_prefix("outbox-")?.strip_suffix(".redb")?;
        let (generation, place) = numbers.split_once('-')?;
        let (shard, shards) = place.split_once("of")?;
        let id = Self {
            generation: generation.parse().ok()?,
            shard: shard.parse().ok()?,
            shards: shards.parse().ok()?,
        };
        (id.shard < id.shards && id.generation < u64::MAX && id.name() == name).then_some(id)
    }
}

/// Every outbox file of a router.
pub struct Outboxes {
    /// One per shard, in their order. Each is created by its first commit.
    pub current: Vec<OutboxFile>,
    /// Those of older generations, the oldest first.
    pub adopted: Vec<OutboxFile>,
    /// Set if the outbox is in a database. The files then stay unused.
    pub tenancy: Option<Arc<Tenancy>>,
    disk: Arc<dyn Disk>,
}

impl Outboxes {
    /// Opens the outboxes where `settings` put them, and verifies the files that are there.
    pub fn open(settings: &Settings, shards: usize) -> Result<Self, StoreError> {
        if settings.outbox.is_shared() {
            return Self::open_shared(settings, shards, fastrand::i64(..));
        }
        let disk = disk::open(&settings.outbox, &settings.data_dir, "outbox")?;
        Self::open_on(disk, shards)
    }

    /// Joins the outbox in the database of `settings`, under an id that no other process has.
    pub(crate) fn open_shared(
        settings: &Settings,
        shards: usize,
        id: i64,
    ) -> Result<Self, StoreError> {
        let mut outboxes = Self::open_on(Arc::new(MemoryDisk::default()), shards)?;
        if let StoreLocation::Database(database) = &settings.outbox {
            let instance_id = settings.instance_id.clone().unwrap_or_default();
            let holder = Holder {
                id,
                instance_id,
                ttl: settings.lease.ttl(),
            };
            let volumes = database.volumes(&settings.id).map_err(StoreError::Client)?;
            outboxes.tenancy = Some(Arc::new(Tenancy::new(volumes, holder)));
        }
        Ok(outboxes)
    }

    /// Opens the outboxes on any disk.
    pub fn open_on(disk: Arc<dyn Disk>, shards: usize) -> Result<Self, StoreError> {
        let mut existing = Vec::new();
        for name in disk.list().map_err(StoreError::io(disk.path()))? {
            existing.extend(FileId::from_name(&name));
            // No message was ever in a draft, and its generation may not be written again.
            let draft_of = name.strip_suffix(".new").and_then(FileId::from_name);
            if draft_of.is_some() {
                let path = disk.path().join(&name);
                disk.remove(&name).map_err(StoreError::io(path))?;
            }
        }
        existing.sort_unstable();
        let generation = current_generation(&existing, shards);
        let current = (0..shards).map(|shard| FileId {
            generation,
            shard,
            shards,
        });
        let adopted = existing.iter().filter(|id| id.generation < generation);
        Ok(Self {
            current: current
                .map(|id| OutboxFile::open(disk.clone(), id, false))
                .collect::<Result<_, _>>()?,
            adopted: adopted
                .map(|id| OutboxFile::open(disk.clone(), *id, true))
                .collect::<Result<_, _>>()?,
            tenancy: None,
            disk,
        })
    }

    /// Begins a new generation, whose messages wait for all that are stored by now.
    pub fn begin_generation(&mut self) -> Result<(), StoreError> {
        let existing = self.disk.list().map_err(StoreError::io(self.disk.path()))?;
        for file in &mut self.current {
            let id = file.id();
            let next = FileId {
                generation: id.generation + 1,
                ..id
            };
            *file = OutboxFile::open(self.disk.clone(), next, false)?;
            if existing.contains(&id.name()) {
                self.adopted
                    .push(OutboxFile::open(self.disk.clone(), id, true)?);
            }
        }
        Ok(())
    }
}

/// Only the newest generation can go on: in an older one, new messages would overtake later files.
fn current_generation(existing: &[FileId], shards: usize) -> u64 {
    let newest = existing.iter().map(|id| id.generation).max().unwrap_or(1);
    let differs = |id: &FileId| id.generation == newest && id.shards != shards;
    newest + u64::from(existing.iter().any(differs))
}
