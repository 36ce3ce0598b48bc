//! What an outbox says of itself.

use shardbridge_core::time::Moment;

use super::Outbox;
use super::commit::CURRENT;
use crate::topology::Topology;

impl Outbox {
    /// The routes whose messages it keeps waiting, each with the cause.
    pub fn obstacles(&self, topology: &Topology) -> impl Iterator<Item = (u32, String)> {
        let full = self.intake.held_back_routes().map(|route| {
            let id = &topology.route(route).id;
            (route, format!("the outbox of one of its bindings is full; see `max_outbox_depth` and `max_outbox_bytes` of route {id:?}"))
        });
        let failure = self.journals[CURRENT].failure.iter();
        let unwritten = failure.flat_map(|cause| {
            self.committing
                .iter()
                .map(move |staged| (staged.route, format!("cannot write to the outbox: {cause}")))
        });
        full.chain(unwritten)
    }

    /// The bindings that have records in its files.
    pub fn backlogged(&self) -> impl Iterator<Item = u32> {
        let drains = self
            .drains
            .iter()
            .filter(|drain| drain.has_more() || drain.in_flight > 0);
        drains.map(|drain| drain.binding)
    }

    /// For each drain with messages in memory: a target of its binding, and when the next was received.
    pub fn heads(&self, topology: &Topology) -> impl Iterator<Item = (u32, Moment)> {
        self.listed.iter().filter_map(|&index| {
            let drain = &self.drains[index as usize];
            let mut part = drain.next_part()?.clone();
            let stored = part.next()?;
            let target =
                topology.target_for(drain.binding, &part.routes()[stored.route as usize])?;
            Some((target, Moment::from_nanos(stored.stamp.received_unix_ns)))
        })
    }
}
