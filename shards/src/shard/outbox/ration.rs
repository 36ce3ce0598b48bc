//! How much of its backlog a drain may take into memory.
//!
//! Dead targets can use up the shard's share, but never stop a live one: beyond that share each link still has a
//! little, for all of its bindings together.

use std::collections::BTreeMap;

use shardbridge_core::time::Moment;
use typed_index_collections::TiSlice;

use super::drain::Drain;
use crate::shard::work::DrainIndex;
use crate::topology::{LinkIndex, Topology};

/// What one drain may hold while its shard has room, and beyond that.
const DRAIN_BYTES_MAX: usize = 8 << 20;
const DRAIN_BYTES_ASSURED: usize = 64 << 10;
const LINK_BYTES_ASSURED: usize = 2 << 20;
/// The most that one read asks for, and what it is taken to bring, as it brings one segment at least.
pub(super) const READ_BYTES: usize = 1 << 20;

/// What is left, for one pass over the drains.
pub(super) struct Rations {
    shard_bytes: usize,
    /// What flows to each link, once the shard has none left.
    by_link: Option<BTreeMap<LinkIndex, usize>>,
}

impl Rations {
    pub fn new(shard_bytes: usize) -> Self {
        Self {
            shard_bytes,
            by_link: None,
        }
    }

    /// What the drain at `index` may hold now.
    pub fn allowance(
        &mut self,
        drains: &TiSlice<DrainIndex, Drain>,
        index: DrainIndex,
        topology: &Topology,
    ) -> usize {
        let drain = &drains[index];
        if self.shard_bytes > 0 {
            return DRAIN_BYTES_MAX;
        }
        let by_link = self.by_link.get_or_insert_with(|| flows(drains, topology));
        let has_room = |link| {
            by_link
                .get(&link)
                .is_none_or(|bytes| *bytes < LINK_BYTES_ASSURED)
        };
        match drain.may_send && link_of(drain, topology).is_some_and(has_room) {
            true => DRAIN_BYTES_ASSURED,
            false => 0,
        }
    }

    pub fn spend(&mut self, drain: &Drain, size_bytes: usize, topology: &Topology) {
        self.shard_bytes = self.shard_bytes.saturating_sub(size_bytes);
        if let Some((by_link, link)) = self.by_link.as_mut().zip(link_of(drain, topology)) {
            *by_link.entry(link).or_default() += size_bytes;
        }
    }
}

/// A binding that is paused or refused does not count, as it would keep the others of its link waiting.
fn flows(drains: &TiSlice<DrainIndex, Drain>, topology: &Topology) -> BTreeMap<LinkIndex, usize> {
    let mut by_link = BTreeMap::new();
    for drain in drains.iter().filter(|drain| drain.may_send) {
        let size_bytes = drain.held_bytes
            + if drain.read_at == Moment::NEVER {
                READ_BYTES
            } else {
                0
            };
        if size_bytes > 0
            && topology.bindings[drain.binding].vitals.aside() == 0
            && let Some(link) = link_of(drain, topology)
        {
            *by_link.entry(link).or_default() += size_bytes;
        }
    }
    by_link
}

fn link_of(drain: &Drain, topology: &Topology) -> Option<LinkIndex> {
    let legs = &topology.bindings[drain.binding].legs;
    Some(topology.leg(*legs.first()?).link)
}
