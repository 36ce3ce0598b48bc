//! What an outbox says of itself.

use shardbridge_core::time::Moment;

use super::Outbox;
use super::commit::CURRENT;
use crate::topology::{BindingIndex, LegIndex, RouteIndex, Topology};

impl Outbox {
    pub fn check_invariants(&self) {
        let drains = || self.drains.iter();
        let held_bytes: usize = drains().map(|drain| drain.held_bytes).sum();
        assert_eq!(
            self.held_bytes, held_bytes,
            "the outbox holds what its drains hold"
        );
        assert!(
            drains().all(|drain| drain.handed_out <= drain.taken),
            "a drain hands out only what it has taken"
        );
        assert!(
            drains().all(|drain| drain.is_listed || !drain.has_more()),
            "a drain with messages gets turns"
        );
        let listed = drains().filter(|drain| drain.is_listed).count();
        assert_eq!(self.listed.len(), listed, "a drain is listed once");
    }

    /// The routes whose messages it keeps waiting, each with the cause.
    pub fn obstacles(&self, topology: &Topology) -> impl Iterator<Item = (RouteIndex, String)> {
        let full = self.intake.held_back_routes().map(|route| {
            let id = &topology.route(route).id;
            (route, format!("the outbox of one of its bindings is full; see `max_outbox_depth` and `max_outbox_bytes` of route {id:?}"))
        });
        let failure = self.journals[CURRENT].failure.iter();
        let unwritten = failure.flat_map(move |cause| {
            let awaited = self.sharing.iter().flat_map(|it| it.custody.awaited());
            let legs = awaited.flat_map(|binding| &topology.bindings[binding].legs);
            let routes = (self.committing.iter().map(|staged| staged.route))
                .chain(legs.map(|&leg| topology.leg(leg).route));
            routes.map(move |route| (route, format!("cannot write to the outbox: {cause}")))
        });
        full.chain(unwritten)
    }

    /// The bindings that have records in its files.
    pub fn backlogged(&self) -> impl Iterator<Item = BindingIndex> {
        let drains = self
            .drains
            .iter()
            .filter(|drain| drain.has_more() || drain.in_flight > 0);
        drains.map(|drain| drain.binding)
    }

    /// For each drain with messages in memory: a leg of its binding, and when the next was received.
    pub fn heads(&self, topology: &Topology) -> impl Iterator<Item = (LegIndex, Moment)> {
        self.listed.iter().filter_map(|&index| {
            let drain = &self.drains[index];
            let mut part = drain.next_part()?.clone();
            let stored = part.next()?;
            let leg = topology.leg_for(drain.binding, &part.routes()[stored.route as usize])?;
            Some((leg, Moment::from_nanos(stored.stamp.received_unix_ns)))
        })
    }
}
