//! Moving what a store holds to another place, while no router uses either.
//!
//! Each batch is durable in the new place before it is deleted in the old, so an interruption only duplicates one.

use std::collections::HashMap;
use std::sync::Arc;

use shardbridge_core::ports::cluster::Failure;
use shardbridge_core::ports::database::Claim;
use shardbridge_core::ports::settings::Settings;

use super::outbox::{
    Destination, Done, OutboxStore, Outboxes, Overview, Part, Records, SegmentBuilder,
    SharedOutbox, Tenancy,
};
use super::{DeadLetters, Filter, StoreError};

const BATCH_BYTES: usize = 4 << 20;

/// A store, with the newest segment of each of its bindings.
type Source = (OutboxStore, Vec<(String, u64)>);

/// The deliveries in the outbox files of `settings`.
pub fn count_outbox(settings: &Settings) -> Result<u64, StoreError> {
    let outboxes = Outboxes::open(settings, 1)?;
    let backlogs = outboxes
        .adopted
        .iter()
        .chain(&outboxes.current)
        .flat_map(|file| file.backlogs());
    Ok(backlogs.map(|backlog| backlog.messages).sum())
}

/// Moves each backlog behind what its binding has in the new outbox, and gives the number of deliveries. In a
/// database, those of live replicas stay.
pub fn move_outbox(old: &Settings, new: &Settings) -> Result<u64, StoreError> {
    let (old, mut new) = (Outboxes::open(old, 1)?, Outboxes::open(new, 1)?);
    let tenancies = [old.tenancy.clone(), new.tenancy.clone()];
    let file = new.current.remove(0);
    let mut mover = Mover {
        builder: SegmentBuilder::new(file.id(), file.next_segment()),
        target: new.tenancy.map_or(file.into(), |tenancy| {
            OutboxStore::Shared(SharedOutbox::new(tenancy, 0))
        }),
        targets: HashMap::new(),
        moved: 0,
    };
    let outcome = sources(old).and_then(|sources| {
        sources
            .into_iter()
            .try_for_each(|source| mover.empty(source))
    });
    tenancies
        .iter()
        .flatten()
        .for_each(|tenancy| tenancy.leave());
    outcome.map(|()| mover.moved)
}

/// The deliveries that the shared outbox of `settings` holds, for whichever replica.
pub fn count_shared_outbox(settings: &Settings) -> Result<u64, StoreError> {
    let Some(tenancy) = Outboxes::open(settings, 1)?.tenancy else {
        return Ok(0);
    };
    let overview = survey(&tenancy);
    tenancy.leave();
    Ok(overview?
        .holdings
        .iter()
        .map(|holding| holding.messages)
        .sum())
}

fn survey(tenancy: &Tenancy) -> Result<Arc<Overview>, StoreError> {
    tenancy.patrol();
    let overview = tenancy.overview();
    match overview.failure.clone() {
        Some(cause) => Err(Failure::Unavailable(cause).into()),
        None => Ok(overview),
    }
}

/// The oldest first.
fn sources(outboxes: Outboxes) -> Result<Vec<Source>, StoreError> {
    if let Some(tenancy) = outboxes.tenancy {
        return Ok(vec![take_over(tenancy)?]);
    }
    let files = outboxes
        .adopted
        .into_iter()
        .chain(outboxes.current)
        .map(|file| {
            let backlogs = file
                .backlogs()
                .iter()
                .map(|it| (it.binding.clone(), it.newest_segment))
                .collect();
            (file.into(), backlogs)
        });
    Ok(files.collect())
}

fn take_over(tenancy: Arc<Tenancy>) -> Result<Source, StoreError> {
    let overview = survey(&tenancy)?;
    let unheld = overview
        .holdings
        .iter()
        .filter(|holding| holding.instance_id.is_none());
    let claims = Vec::from_iter(unheld.map(|holding| Claim {
        binding: holding.binding.as_str().into(),
        token: 0,
        takes_over: true,
    }));
    let mut shared = SharedOutbox::new(tenancy, 0);
    let inherited = shared.claim(&[], &claims)?.into_iter().zip(claims);
    let backlogs =
        inherited.filter_map(|(it, claim)| Some((claim.binding.to_string(), *it?.segments.end())));
    Ok((OutboxStore::Shared(shared), backlogs.collect()))
}

struct Mover {
    builder: SegmentBuilder,
    target: OutboxStore,
    /// The builder's number for each route and binding.
    targets: HashMap<(Box<str>, String), u32>,
    moved: u64,
}

impl Mover {
    fn empty(&mut self, (mut source, backlogs): Source) -> Result<(), StoreError> {
        for (binding, newest) in backlogs {
            let mut after = None;
            while after < Some(newest) {
                let mut page = source.read(&binding, after, newest, BATCH_BYTES)?;
                page.damaged
                    .pop()
                    .map_or(Ok(()), |damaged| Err(damaged.error))?;
                let done: Vec<_> = page
                    .parts
                    .into_iter()
                    .map(|part| self.copy(&binding, part))
                    .collect();
                self.target.commit(&self.builder.take(), &[])?;
                source.commit(&[], &done)?;
                after = Some(page.through);
                for store in [&source, &self.target] {
                    if let OutboxStore::Shared(shared) = store {
                        shared.tenancy().patrol();
                    }
                }
            }
        }
        source.tidy();
        Ok(())
    }

    fn copy(&mut self, binding: &str, part: Part) -> Done {
        for stored in part.clone() {
            let (route, next) = (
                &part.routes()[stored.route as usize],
                self.targets.len() as u32,
            );
            let target = *self
                .targets
                .entry((route.clone(), binding.to_owned()))
                .or_insert(next);
            let destination = Destination {
                target,
                route,
                binding,
                address: &stored.address,
            };
            self.builder
                .push(stored.stamp, &stored.envelope, [destination].into_iter());
            self.moved += 1;
        }
        Done {
            binding: binding.into(),
            segment: part.segment(),
            records: Records::All,
        }
    }
}

/// Moves the dead letters, which get new ids, and gives their number.
pub fn move_dead_letters(old: &Settings, new: &Settings) -> Result<u64, StoreError> {
    let (old, new) = (DeadLetters::open(old, 1)?, DeadLetters::open(new, 1)?);
    let (mut entries, mut moved) = (old.list(&Filter::default(), None).peekable(), 0);
    while entries.peek().is_some() {
        let (mut ids, mut letters, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(entry) = entries.next_if(|_| batch_bytes < BATCH_BYTES) {
            let entry = entry?;
            ids.push(entry.id);
            let letter = old.whole(entry)?;
            batch_bytes += letter.envelope.size_bytes() + size_of_val(&letter);
            letters.push(letter);
        }
        new.append(0, &letters)?;
        moved += old.remove(&ids)?;
    }
    Ok(moved)
}
