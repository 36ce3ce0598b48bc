//! A shared outbox and dead-letter queue in memory and on virtual time, for tests and simulators.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use shardbridge_core::ports::cluster::{ClusterStore, Connector, Failure};
use shardbridge_core::ports::database::{
    Claim, Database, Grant, Holder, Holding, LetterFrame, LetterTotals, Letters, Mark, StoredPart,
    Volume, VolumeId, Volumes,
};
use shardbridge_core::time::Moment;

use super::lock;

/// Gives the time of a call, and what becomes of it.
type Network = dyn Fn() -> (Moment, Passage) + Send + Sync;

/// What the network does to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// It is served.
    Clear,
    /// It has no effect.
    RequestLost,
    /// It takes effect, and fails.
    ReplyLost,
}

struct Held {
    binding: Arc<str>,
    /// The holder's id and its shard.
    holder: Option<(i64, usize)>,
    token: u64,
    is_open: bool,
    newest: u64,
    parts: BTreeMap<u64, StoredPart>,
}

impl Held {
    fn volume(&self, id: VolumeId) -> Volume {
        let sum = |field: fn(&StoredPart) -> u64| self.parts.values().map(field).sum();
        Volume {
            id,
            newest: self.newest,
            messages: sum(|part| part.messages),
            bytes: sum(|part| part.bytes),
        }
    }
}

struct Lease {
    id: i64,
    expires_at: Moment,
    wary_until: Moment,
}

#[derive(Default)]
struct Tables {
    holders: BTreeMap<String, Lease>,
    volumes: BTreeMap<VolumeId, Held>,
    last_volume: VolumeId,
    letters: BTreeMap<(u64, u64), Vec<u8>>,
    last_letter: u64,
}

impl Tables {
    /// Renews `holder`, and gives the names of those that it takes for alive.
    fn renew(&mut self, holder: &Holder, now: Moment) -> BTreeMap<i64, String> {
        let wary_until = match self
            .holders
            .get(&holder.instance_id)
            .filter(|old| old.id == holder.id)
        {
            Some(old) if old.expires_at < now => now + holder.ttl / 2,
            old => old.map_or_else(Moment::default, |old| old.wary_until),
        };
        let lease = Lease {
            id: holder.id,
            expires_at: now + holder.ttl,
            wary_until,
        };
        self.holders.insert(holder.instance_id.clone(), lease);
        let live = self
            .holders
            .iter()
            .filter(|(_, lease)| lease.expires_at > now || wary_until > now);
        live.map(|(name, lease)| (lease.id, name.clone())).collect()
    }

    fn totals(&self) -> LetterTotals {
        LetterTotals {
            entries: self.letters.keys().filter(|(_, piece)| *piece == 0).count() as u64,
            bytes: self.letters.values().map(|frame| frame.len() as u64).sum(),
            last_id: self.last_letter,
        }
    }
}

/// One client's way to a database that holds one router.
#[derive(Clone)]
pub struct MemoryDatabase {
    tables: Arc<Mutex<Tables>>,
    network: Arc<Network>,
}

impl Default for MemoryDatabase {
    /// An empty one, whose clock stands still.
    fn default() -> Self {
        Self {
            tables: Arc::default(),
            network: Arc::new(|| (Moment::default(), Passage::Clear)),
        }
    }
}

impl MemoryDatabase {
    /// Another way to the same database.
    pub fn through(&self, network: impl Fn() -> (Moment, Passage) + Send + Sync + 'static) -> Self {
        Self {
            tables: self.tables.clone(),
            network: Arc::new(network),
        }
    }

    /// Whether the outbox holds no message.
    pub fn is_drained(&self) -> bool {
        lock(&self.tables)
            .volumes
            .values()
            .all(|held| held.parts.is_empty())
    }

    fn call<T>(&self, work: impl FnOnce(&mut Tables, Moment) -> T) -> Result<T, Failure> {
        let (now, passage) = (self.network)();
        let outcome = (passage != Passage::RequestLost).then(|| work(&mut lock(&self.tables), now));
        (outcome.filter(|_| passage == Passage::Clear))
            .ok_or_else(|| Failure::Unavailable("no answer".into()))
    }
}

impl Connector for MemoryDatabase {
    fn open(&self) -> io::Result<Box<dyn ClusterStore>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn fingerprint(&self) -> u64 {
        0
    }
}

impl Database for MemoryDatabase {
    fn volumes(&self, _: &str) -> io::Result<Box<dyn Volumes>> {
        Ok(Box::new(self.clone()))
    }

    fn letters(&self, _: &str) -> io::Result<Box<dyn Letters>> {
        Ok(Box::new(self.clone()))
    }
}

impl Volumes for MemoryDatabase {
    fn claim(
        &self,
        holder: &Holder,
        shard: usize,
        released: &[Arc<str>],
        claims: &[Claim],
    ) -> Result<Vec<Option<Grant>>, Failure> {
        self.call(|tables, now| {
            let (live, own) = (tables.renew(holder, now), Some((holder.id, shard)));
            let is_live = |held: &Held| held.holder.is_some_and(|(id, _)| live.contains_key(&id));
            for held in tables
                .volumes
                .values_mut()
                .filter(|held| held.holder == own && released.contains(&held.binding))
            {
                (held.holder, held.is_open) = (None, false);
            }
            let grant = |claim: &Claim| {
                let mut volumes: Vec<_> = (tables.volumes.iter_mut())
                    .filter(|(_, held)| held.binding == claim.binding)
                    .collect();
                let is_rival = |held: &Held| {
                    is_live(held)
                        && held.token > claim.token
                        && held.holder.is_some_and(|(id, _)| id != holder.id)
                };
                if claim.token > 0 && volumes.iter().any(|(_, held)| is_rival(held)) {
                    return None;
                }
                volumes.retain(|(_, held)| {
                    held.holder == own
                        || (claim.takes_over && (held.token < claim.token || !is_live(held)))
                });
                let closed = volumes.into_iter().map(|(&id, held)| {
                    (held.holder, held.token, held.is_open) = (own, claim.token, false);
                    held.volume(id)
                });
                let closed = closed.filter(|volume| volume.messages > 0).collect();
                tables.last_volume += 1;
                let (open, binding) = (tables.last_volume, claim.binding.clone());
                let held = Held {
                    binding,
                    holder: own,
                    token: claim.token,
                    is_open: true,
                    newest: 0,
                    parts: BTreeMap::new(),
                };
                tables.volumes.insert(open, held);
                Some(Grant { open, closed })
            };
            claims.iter().map(grant).collect()
        })
    }

    fn write(
        &self,
        holder: &Holder,
        shard: usize,
        parts: &[StoredPart],
        marks: &[Mark],
    ) -> Result<Vec<(VolumeId, u64)>, Failure> {
        self.call(|tables, _| {
            let is_asked = |id| {
                parts.iter().any(|part| part.volume == id)
                    || marks.iter().any(|mark| mark.volume == id)
            };
            let volumes = (tables.volumes.iter_mut())
                .filter(|(id, held)| held.holder == Some((holder.id, shard)) && is_asked(**id));
            let change = |(&id, held): (&VolumeId, &mut Held)| {
                for part in parts.iter().filter(|part| part.volume == id) {
                    if part.position > held.newest {
                        held.newest = part.position;
                        held.parts.insert(part.position, part.clone());
                    }
                }
                for mark in marks.iter().filter(|mark| mark.volume == id) {
                    match (&mark.some, held.parts.get_mut(&mark.position)) {
                        (None, _) => _ = held.parts.remove(&mark.position),
                        (Some((records, bytes)), Some(part))
                            if !records.iter().any(|it| part.done.contains(it)) =>
                        {
                            part.done.extend(records);
                            (part.messages, part.bytes) =
                                (part.messages - records.len() as u64, part.bytes - bytes);
                        }
                        _ => {}
                    }
                }
                (id, held.volume(id).messages)
            };
            volumes.map(change).collect()
        })
    }

    fn read(
        &self,
        holder: &Holder,
        shard: usize,
        volume: VolumeId,
        (after, through): (u64, u64),
        bytes_max: usize,
    ) -> Result<Vec<StoredPart>, Failure> {
        self.call(|tables, _| {
            let held = tables
                .volumes
                .get(&volume)
                .filter(|held| held.holder == Some((holder.id, shard)));
            let parts = held
                .into_iter()
                .flat_map(|held| held.parts.range(after + 1..=through));
            let mut page_bytes = 0;
            let has_room = |part: &StoredPart| {
                let before = page_bytes;
                page_bytes += part.bytes;
                before < bytes_max.max(1) as u64
            };
            parts
                .map(|(_, part)| part.clone())
                .take_while(has_room)
                .collect()
        })
    }

    fn patrol(&self, holder: &Holder) -> Result<Vec<Holding>, Failure> {
        self.call(|tables, now| {
            let live = tables.renew(holder, now);
            let name_of = |held: &Held| held.holder.and_then(|(id, _)| live.get(&id).cloned());
            tables.volumes.retain(|_, held| {
                !held.parts.is_empty() || (held.is_open && name_of(held).is_some())
            });
            let mut sums = BTreeMap::<_, (u64, u64)>::new();
            for (&id, held) in tables
                .volumes
                .iter()
                .filter(|(_, held)| !held.parts.is_empty())
            {
                let (sum, volume) = (
                    sums.entry((held.binding.to_string(), name_of(held)))
                        .or_default(),
                    held.volume(id),
                );
                *sum = (sum.0 + volume.messages, sum.1 + volume.bytes);
            }
            sums.into_iter()
                .map(|((binding, instance_id), (messages, bytes))| Holding {
                    binding,
                    instance_id,
                    messages,
                    bytes,
                })
                .collect()
        })
    }

    fn leave(&self, holder: &Holder) -> Result<(), Failure> {
        self.call(|tables, _| tables.holders.retain(|_, lease| lease.id != holder.id))
    }
}

impl Letters for MemoryDatabase {
    fn reserve(&self, floor: u64, span: u64) -> Result<LetterTotals, Failure> {
        self.call(|tables, _| {
            tables.last_letter = tables.last_letter.max(floor) + span;
            tables.totals()
        })
    }

    fn append(&self, frames: &mut dyn Iterator<Item = Option<LetterFrame>>) -> Result<(), Failure> {
        let frames: Vec<_> = frames
            .collect::<Option<_>>()
            .ok_or_else(|| Failure::Refused("called off".into()))?;
        self.call(|tables, _| {
            tables
                .letters
                .extend(frames.into_iter().map(|it| ((it.id, it.piece), it.frame)))
        })
    }

    fn scan(&self, first: u64, last: u64, piece: u64) -> Result<Vec<LetterFrame>, Failure> {
        self.call(|tables, _| {
            let found = tables
                .letters
                .range((first, 0)..=(last, u64::MAX))
                .filter(|((_, it), _)| *it == piece);
            found
                .map(|(&(id, _), frame)| LetterFrame {
                    id,
                    piece,
                    frame: frame.clone(),
                })
                .collect()
        })
    }

    fn remove(&self, ids: &[u64]) -> Result<u64, Failure> {
        self.call(|tables, _| {
            let before = tables.totals().entries;
            tables.letters.retain(|(id, _), _| !ids.contains(id));
            before - tables.totals().entries
        })
    }

    fn totals(&self, _: bool) -> Result<LetterTotals, Failure> {
        self.call(|tables, _| tables.totals())
    }
}
