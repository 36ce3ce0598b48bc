//! Dealing the outbox's files to the shards at the start.
//!
//! Files are never rewritten. When what they hold would now be stored on another shard, a new generation
//! begins. Each old file is drained by one shard, and a binding's files drain oldest first, which keeps its order.

use std::collections::BTreeSet;
use std::sync::Arc;

use shardbridge_core::plan::Plan;
use shardbridge_core::ports::settings::StoreLocation;

use crate::shard::{FoundBacklog, OutboxSetup};
use crate::store::StoreError;
use crate::store::outbox::{OutboxFile, OutboxStore, Outboxes, SegmentBuilder, SharedOutbox};
use crate::topology::Topology;
use crate::topology::quota::Quotas;

/// The share of `memory_budget` that drains may hold.
const DRAIN_BUDGET_DIVISOR: usize = 4;

/// What a shard is told, and the files that its writer gets.
type Hand = (OutboxSetup, Vec<OutboxStore>);

/// Gives the totals, and a hand for each shard.
pub(crate) fn deal(
    mut outboxes: Outboxes,
    topology: &mut Topology,
    plan: &Plan,
) -> Result<(Arc<Quotas>, Vec<Hand>), StoreError> {
    let settings = &plan.settings;
    let tenancy = outboxes.tenancy.clone();
    let overview = tenancy.as_ref().map(|tenancy| {
        tenancy.patrol();
        tenancy.overview()
    });
    let in_files =
        (outboxes.current.iter().chain(&outboxes.adopted)).flat_map(OutboxFile::backlogs);
    let in_database = overview.iter().flat_map(|overview| &overview.holdings);
    // A backlog has a slot even if no route uses its binding, as a reload may restore that.
    for id in (in_files.map(|it| &it.binding)).chain(in_database.map(|it| &it.binding)) {
        let slot = topology.intern_binding(id);
        if topology.bindings[slot].legs.is_empty() {
            topology.reopen_siding(id);
        }
        if let Some(bridges) = &plan.bridges
            && topology.bindings[slot].legs.is_empty()
            && let Some(binding) = bridges.departed.binding(id)
        {
            topology.place_departed(&bridges.departed.route, binding);
        }
    }
    let has_moved = outboxes.current.iter().any(|file| {
        file.backlogs().iter().any(|backlog| {
            let binding = topology.intern_binding(&backlog.binding);
            !topology.is_home(binding, file.id().shard)
        })
    });
    if has_moved {
        outboxes.begin_generation()?;
    }
    let generations: BTreeSet<_> = outboxes
        .adopted
        .iter()
        .map(|file| file.id().generation)
        .collect();
    // Within a generation, a file that a reload moved a binding away from is older than that of its new home.
    let age_of = |generation: u64, is_home: bool| {
        2 * generations.range(..generation).count() as u32 + u32::from(is_home)
    };
    let quotas = Arc::new(Quotas::new(topology.bindings.len(), age_of(u64::MAX, true)));
    let mut files_by_shard: Vec<_> = outboxes
        .current
        .into_iter()
        .map(|file| vec![file])
        .collect();
    for (turn, file) in outboxes.adopted.into_iter().enumerate() {
        files_by_shard[turn % topology.shard_count].push(file);
    }

    let shard_count = topology.shard_count;
    let mut survey = |file: &OutboxFile| {
        let backlogs = file.backlogs().iter().map(|backlog| {
            let binding = topology.intern_binding(&backlog.binding);
            let age = age_of(
                file.id().generation,
                topology.is_home(binding, file.id().shard),
            );
            quotas.add_backlog(binding, age, backlog.messages, backlog.bytes);
            FoundBacklog {
                binding,
                age,
                messages: backlog.messages,
                bytes: backlog.bytes,
                newest_segment: backlog.newest_segment,
            }
        });
        backlogs.collect()
    };
    let shards = files_by_shard.into_iter().map(|files| {
        let setup = OutboxSetup {
            quotas: quotas.clone(),
            builder: SegmentBuilder::new(files[0].id(), files[0].next_segment()),
            files: files.iter().map(&mut survey).collect(),
            memory_bytes_max: settings.memory_budget_bytes / DRAIN_BUDGET_DIVISOR / shard_count,
            is_volatile: settings.outbox == StoreLocation::Memory,
            tenancy: tenancy.clone(),
        };
        let stores = match &tenancy {
            Some(tenancy) => vec![OutboxStore::Shared(SharedOutbox::new(
                tenancy.clone(),
                files[0].id().shard,
            ))],
            None => files.into_iter().map(OutboxStore::from).collect(),
        };
        (setup, stores)
    });
    let shards = shards.collect();

    for (index, binding) in topology.bindings.iter_enumerated() {
        match quotas.usage(index) {
            (0, _) => {}
            (messages, _) if binding.legs.is_empty() => tracing::warn!(
                binding = ?binding.id,
                messages,
                "the outbox keeps a backlog for a binding that no route uses; restore the binding to deliver it"
            ),
            (messages, bytes) => {
                tracing::info!(binding = ?binding.id, messages, bytes, "resuming a backlog from the outbox")
            }
        }
    }
    Ok((quotas, shards))
}
