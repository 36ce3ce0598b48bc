//! One shard's part of an outbox in a database.
//!
//! A binding's volumes are laid end to end, so that its drain sees one rising series of segment ids. A backlog that is
//! taken over joins that series at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use shardbridge_core::ports::cluster::Failure;
use shardbridge_core::ports::database::{Claim, Grant, Mark, StoredPart, VolumeId};

use super::segment::Section;
use super::{Damaged, Done, Page, Part, Records, Segment, Tenancy};
use crate::store::StoreError;
use crate::store::error::Damage;

/// How often a commit starts over when its volumes are taken from under it.
const ATTEMPTS_MAX: usize = 4;

/// What a commit has come to, beside being durable. That of a file is empty.
#[derive(Debug, Default)]
pub struct Receipt {
    /// The id under which each part was stored, in the order of the segments and their parts.
    pub ids: Vec<u64>,
    /// The bindings of which another holder has taken volumes.
    pub lost: Vec<Arc<str>>,
    /// Those of them whose token is out of date. Their parts were not stored.
    pub deposed: Vec<Arc<str>>,
}

/// What a claim has added to a binding's backlog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inheritance {
    /// How many deliveries.
    pub messages: u64,
    /// What they count against its quota.
    pub bytes: u64,
    /// The ids of their segments.
    pub segments: RangeInclusive<u64>,
}

/// A volume, whose part at position *n* has the id `base` + *n*.
#[derive(Clone, Copy)]
struct Span {
    volume: VolumeId,
    base: u64,
    newest: u64,
}

/// The volumes of one binding.
#[derive(Default)]
struct Chain {
    token: u64,
    closed: Vec<Span>,
    open: Option<Span>,
    /// The last id that was given.
    end: u64,
    is_lost: bool,
    is_deposed: bool,
}

impl Chain {
    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.closed.iter().chain(&self.open)
    }

    fn extend(&mut self, grant: Grant) -> Inheritance {
        self.closed.extend(self.open.take());
        self.closed
            .retain(|span| grant.closed.iter().any(|volume| volume.id == span.volume));
        let (first, mut messages, mut bytes) = (self.end + 1, 0, 0);
        for volume in grant.closed {
            if self.closed.iter().all(|span| span.volume != volume.id) {
                self.closed.push(Span {
                    volume: volume.id,
                    base: self.end,
                    newest: volume.newest,
                });
                self.end += volume.newest;
                (messages, bytes) = (messages + volume.messages, bytes + volume.bytes);
            }
        }
        self.open = Some(Span {
            volume: grant.open,
            base: self.end,
            newest: 0,
        });
        Inheritance {
            messages,
            bytes,
            segments: first..=self.end,
        }
    }
}

/// The outbox of one shard, as its writer thread uses it. Every call blocks, and may be repeated after an error.
pub struct SharedOutbox {
    tenancy: Arc<Tenancy>,
    shard: usize,
    chains: BTreeMap<Arc<str>, Chain>,
}

impl SharedOutbox {
    /// One that holds nothing.
    pub fn new(tenancy: Arc<Tenancy>, shard: usize) -> Self {
        Self {
            tenancy,
            shard,
            chains: BTreeMap::new(),
        }
    }

    /// What it has in common with the other shards.
    pub fn tenancy(&self) -> &Tenancy {
        &self.tenancy
    }

    /// Lets go of the `released` bindings, and then answers each claim, unless its token is out of date.
    pub fn claim(
        &mut self,
        released: &[Arc<str>],
        claims: &[Claim],
    ) -> Result<Vec<Option<Inheritance>>, StoreError> {
        let Tenancy {
            volumes, holder, ..
        } = &*self.tenancy;
        let grants = volumes.claim(holder, self.shard, released, claims)?;
        for binding in released {
            let chain = self.chains.entry(binding.clone()).or_default();
            *chain = Chain {
                end: chain.end,
                ..Chain::default()
            };
        }
        let inherit = |(claim, grant): (&Claim, Option<Grant>)| {
            let chain = self.chains.entry(claim.binding.clone()).or_default();
            (chain.token, chain.is_deposed) = (claim.token, grant.is_none());
            grant.map(|grant| chain.extend(grant))
        };
        Ok(claims.iter().zip(grants).map(inherit).collect())
    }

    /// Stores `segments` and applies `done`. After an error, the next commit with segments must begin with the same.
    pub fn commit(&mut self, segments: &[Segment], done: &[Done]) -> Result<Receipt, StoreError> {
        let sections = segments.iter().flat_map(|segment| {
            segment
                .sections
                .iter()
                .map(move |section| (segment, section))
        });
        let sections: Vec<_> = sections.collect();
        let mut bindings: BTreeSet<_> = sections
            .iter()
            .map(|(_, section)| &section.binding)
            .collect();
        let filled = Vec::from_iter(bindings.iter().copied());
        bindings.extend(done.iter().map(|done| &done.binding));
        for _ in 0..ATTEMPTS_MAX {
            self.open_volumes(&filled)?;
            let (parts, marks) = (self.parts(&sections), self.marks(done));
            let Tenancy {
                volumes, holder, ..
            } = &*self.tenancy;
            let held = BTreeMap::from_iter(volumes.write(holder, self.shard, &parts, &marks)?);
            let asked: BTreeSet<_> = (parts.iter().map(|part| part.volume))
                .chain(marks.iter().map(|mark| mark.volume))
                .collect();
            let is_gone =
                |span: &Span| asked.contains(&span.volume) && !held.contains_key(&span.volume);
            for &binding in &bindings {
                let chain = self.chains.entry(binding.clone()).or_default();
                chain.is_lost = chain.is_lost || chain.spans().any(is_gone);
                chain.open.take_if(|span| is_gone(span));
                chain
                    .closed
                    .retain(|span| held.get(&span.volume) != Some(&0));
            }
            if parts.iter().all(|part| held.contains_key(&part.volume)) {
                return Ok(self.receipt(&sections, bindings));
            }
        }
        Err(
            Failure::Unavailable("other replicas keep taking this one's backlog over".into())
                .into(),
        )
    }

    /// As [`OutboxFile::read`](super::OutboxFile::read). What another holder has taken is left out.
    pub fn read(
        &mut self,
        binding: &str,
        after: Option<u64>,
        through: u64,
        bytes_max: usize,
    ) -> Result<Page, StoreError> {
        let Tenancy {
            volumes, holder, ..
        } = &*self.tenancy;
        let mut page = Page {
            through,
            ..Page::default()
        };
        for span in self.chains.get(binding).into_iter().flat_map(Chain::spans) {
            let positions = (
                after.unwrap_or(0).saturating_sub(span.base),
                through.saturating_sub(span.base).min(span.newest),
            );
            if positions.0 >= positions.1 {
                continue;
            }
            for stored in volumes.read(holder, self.shard, span.volume, positions, bytes_max)? {
                page.through = span.base + stored.position;
                match decode(&stored, page.through) {
                    Ok(part) => page.parts.push(part),
                    Err(Damage(detail)) => page.damaged.push(Damaged {
                        error: StoreError::DamagedPart {
                            volume: span.volume,
                            position: stored.position,
                            detail,
                        },
                        messages: stored.messages,
                        bytes: stored.bytes,
                    }),
                }
            }
            if page.parts.len() + page.damaged.len() > 0 {
                break;
            }
        }
        Ok(page)
    }

    /// Gives a volume to each of `bindings` that was never claimed, or has lost its own.
    fn open_volumes(&mut self, bindings: &[&Arc<str>]) -> Result<(), StoreError> {
        let claims = bindings.iter().filter_map(|&binding| {
            let chain = self.chains.entry(binding.clone()).or_default();
            (chain.open.is_none() && !chain.is_deposed).then(|| Claim {
                binding: binding.clone(),
                token: chain.token,
                takes_over: false,
            })
        });
        let claims: Vec<_> = claims.collect();
        if !claims.is_empty() {
            self.claim(&[], &claims)?;
        }
        Ok(())
    }

    fn parts(&self, sections: &[(&Segment, &Section)]) -> Vec<StoredPart> {
        let mut added = BTreeMap::<VolumeId, u64>::new();
        let part = |&(segment, section): &(&Segment, &Section)| {
            let chain = &self.chains[&section.binding];
            let open = chain.open.filter(|_| !chain.is_deposed)?;
            let count = added.entry(open.volume).or_default();
            *count += 1;
            Some(StoredPart {
                volume: open.volume,
                position: open.newest + *count,
                messages: section.count as u64,
                bytes: section
                    .deliveries()
                    .map(|delivery| delivery.quota_bytes)
                    .sum(),
                done: Vec::new(),
                // Each binding's backlog moves by itself, so none shares a payload with another.
                frame: match segment.sections.len() {
                    1 => segment.frame.clone(),
                    _ => (segment
                        .narrow(&[section])
                        .expect("this process has built it"))
                    .into(),
                },
            })
        };
        sections.iter().filter_map(part).collect()
    }

    fn marks(&self, done: &[Done]) -> Vec<Mark> {
        let mut marks = BTreeMap::new();
        for done in done {
            let mut spans = self
                .chains
                .get(&done.binding)
                .into_iter()
                .flat_map(Chain::spans);
            let Some(span) = spans
                .find(|span| (span.base + 1..=span.base + span.newest).contains(&done.segment))
            else {
                continue;
            };
            let some = marks
                .entry((span.volume, done.segment - span.base))
                .or_insert(Some((Vec::new(), 0)));
            match (&done.records, some) {
                (Records::All, some) => *some = None,
                (Records::Some { numbers, bytes }, Some((all, sum))) => {
                    all.extend(numbers);
                    *sum += bytes;
                }
                (Records::Some { .. }, None) => {}
            }
        }
        marks
            .into_iter()
            .map(|((volume, position), some)| Mark {
                volume,
                position,
                some,
            })
            .collect()
    }

    /// Moves the chains past `sections`, which are stored.
    fn receipt(
        &mut self,
        sections: &[(&Segment, &Section)],
        bindings: BTreeSet<&Arc<str>>,
    ) -> Receipt {
        let ids = sections.iter().map(|(_, section)| {
            let chain = self.chains.entry(section.binding.clone()).or_default();
            chain.open.iter_mut().for_each(|open| open.newest += 1);
            chain.end += 1;
            chain.end
        });
        let ids = ids.collect();
        let those = |is_meant: fn(&Chain) -> bool| {
            (bindings.iter().copied())
                .filter(|&binding| is_meant(&self.chains[binding]))
                .cloned()
                .collect()
        };
        Receipt {
            ids,
            lost: those(|chain| chain.is_lost || chain.is_deposed),
            deposed: those(|chain| chain.is_deposed),
        }
    }
}

fn decode(stored: &StoredPart, id: u64) -> Result<Part, Damage> {
    let segment = Segment::decode(stored.frame.clone())?;
    let mismatch = Damage("it does not hold what is pending");
    let [section] = &*segment.sections else {
        return Err(mismatch);
    };
    let mut is_done = vec![false; section.count.min(section.list.len())];
    for &record in &stored.done {
        *is_done.get_mut(record as usize).ok_or(mismatch)? = true;
    }
    let part = Part::new(&segment, section, is_done).stored_as(id);
    if part.remaining() == 0 || part.remaining() as u64 != stored.messages {
        return Err(mismatch);
    }
    part.verify().map(|()| part)
}
