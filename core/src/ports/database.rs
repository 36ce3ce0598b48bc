//! A database that replicas share for their outboxes and their dead letters.
//!
//! The outbox is a set of *volumes*. A volume has the numbered *parts* that one shard of one process stored for one
//! binding. It has at most one *holder*, who alone may change or read it, so a takeover moves no message: it changes
//! the holder. A binding's volumes are delivered in the order of their ids.
//!
//! Every call blocks, within a limit of the client's own.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::cluster::{Connector, Failure};
use crate::syntax::Section;

/// Checks a store's `options` without connecting. `None` after it has reported why.
pub type ReadOptions = fn(&Section<'_>) -> Option<Arc<dyn Database>>;

/// The checked options of a database. As a [`Connector`] it has the leases and the ledger of subscriptions.
pub trait Database: Connector {
    /// A client for the outbox of the router named `bridge_id`. It connects when it is first called.
    fn volumes(&self, bridge_id: &str) -> io::Result<Box<dyn Volumes>>;

    /// Likewise for its dead letters.
    fn letters(&self, bridge_id: &str) -> io::Result<Box<dyn Letters>>;
}

impl PartialEq for dyn Database {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for dyn Database {}

impl fmt::Debug for dyn Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Database")
    }
}

/// One process of one replica.
#[derive(Clone, Debug)]
pub struct Holder {
    /// Drawn at its start.
    pub id: i64,
    /// The replica's name. Of two processes with one name, the one that was heard last is alive.
    pub instance_id: String,
    /// How long it counts as alive after it was last heard.
    pub ttl: Duration,
}

/// Names a volume. Later ones have greater ids.
pub type VolumeId = i64;

/// Asks for a new volume of a binding, and closes the shard's earlier ones.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The binding.
    pub binding: Arc<str>,
    /// The fencing token of its sources, or 0 if they have no owner. A claim with a token is refused while a live
    /// holder has a volume with a greater one.
    pub token: u64,
    /// Whether it also takes the volumes that have no live holder, or a lesser token.
    pub takes_over: bool,
}

/// What a [`Claim`] gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The new volume, whose parts count from 1.
    pub open: VolumeId,
    /// The others that the shard now holds of the binding and that are not empty, oldest first.
    pub closed: Vec<Volume>,
}

/// What a volume has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// Its name.
    pub id: VolumeId,
    /// The last position that was ever stored in it.
    pub newest: u64,
    /// Its deliveries that are not done.
    pub messages: u64,
    /// What those count against a quota.
    pub bytes: u64,
}

/// A batch of deliveries in a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredPart {
    /// Where it is.
    pub volume: VolumeId,
    /// Its number there.
    pub position: u64,
    /// Its deliveries that are not done.
    pub messages: u64,
    /// What those count against a quota.
    pub bytes: u64,
    /// The numbers of those that are done.
    pub done: Vec<u32>,
    /// The deliveries.
    pub frame: Bytes,
}

/// Says that deliveries of a part are done.
#[derive(Clone, Debug)]
pub struct Mark {
    /// Where the part is.
    pub volume: VolumeId,
    /// Its number there.
    pub position: u64,
    /// Their numbers and quota bytes, or `None` for all. It is passed over if any of them was done before.
    pub some: Option<(Vec<u32>, u64)>,
}

/// What one replica has of one binding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The binding.
    pub binding: String,
    /// `None` if it has no live holder, and so waits for a [`Claim`].
    pub instance_id: Option<String>,
    /// Its deliveries that are not done.
    pub messages: u64,
    /// What those count against a quota.
    pub bytes: u64,
}

/// The outbox of one router. After a failure each call may be repeated, whether or not it took effect.
pub trait Volumes: Send + Sync {
    /// Lets go of what `shard` holds of the `released` bindings, and then answers each claim, unless it is refused.
    /// No binding may be claimed twice in one call.
    fn claim(
        &self,
        holder: &Holder,
        shard: usize,
        released: &[Arc<str>],
        claims: &[Claim],
    ) -> Result<Vec<Option<Grant>>, Failure>;

    /// Durably stores `parts`, but for positions that were stored before, and applies `marks`, at most one to a part.
    /// It changes only the volumes that `shard` holds, and gives each of those with its messages.
    fn write(
        &self,
        holder: &Holder,
        shard: usize,
        parts: &[StoredPart],
        marks: &[Mark],
    ) -> Result<Vec<(VolumeId, u64)>, Failure>;

    /// The parts behind the first of `positions` and up to the second, until they have about `bytes_max`. There are none unless
    /// `shard` holds the volume.
    fn read(
        &self,
        holder: &Holder,
        shard: usize,
        volume: VolumeId,
        positions: (u64, u64),
        bytes_max: usize,
    ) -> Result<Vec<StoredPart>, Failure>;

    /// Keeps `holder` alive, and gives all backlogs. If `holder` had expired, the others get half of its `ttl` to be
    /// heard as well, as it may be the database that was away.
    fn patrol(&self, holder: &Holder) -> Result<Vec<Holding>, Failure>;

    /// Ends `holder` at once.
    fn leave(&self, holder: &Holder) -> Result<(), Failure>;
}

/// The size of a dead-letter queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LetterTotals {
    /// The number of entries.
    pub entries: u64,
    /// The size of their frames.
    pub bytes: u64,
    /// The greatest id that was given out.
    pub last_id: u64,
}

/// One stored value of a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LetterFrame {
    /// The letter.
    pub id: u64,
    /// 0 for the letter itself, and from 1 for the pieces of a large payload.
    pub piece: u64,
    /// The value.
    pub frame: Vec<u8>,
}

/// The dead-letter queue of one router.
pub trait Letters: Send + Sync {
    /// Raises the last id to at least `floor` and then by `span`, and gives the totals after that.
    fn reserve(&self, floor: u64, span: u64) -> Result<LetterTotals, Failure>;

    /// Durably stores all of `frames`, or none. An item that is `None` calls it off.
    fn append(&self, frames: &mut dyn Iterator<Item = Option<LetterFrame>>) -> Result<(), Failure>;

    /// The first few frames that are this `piece` of a letter from `first` to `last`.
    fn scan(&self, first: u64, last: u64, piece: u64) -> Result<Vec<LetterFrame>, Failure>;

    /// Removes letters, and gives the number that existed.
    fn remove(&self, ids: &[u64]) -> Result<u64, Failure>;

    /// The totals. If it `is_urgent`, it waits only a moment for them.
    fn totals(&self, is_urgent: bool) -> Result<LetterTotals, Failure>;
}
