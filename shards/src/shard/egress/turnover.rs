//! What becomes of the deliveries in memory when a backlog of a shared outbox changes hands.

use super::{Egress, Onward};
use crate::shard::exits::Exits;
use crate::shard::link::Links;
use crate::shard::pass::Pass;
use crate::shard::work::{Delivery, Waiter};
use crate::topology::{BindingIndex, Step};

impl Egress {
    #[inline]
    pub fn follow_turnover(&mut self, to: &mut Onward<'_>, pass: Pass<'_>) {
        // During a swap, the deliveries have yet to follow the new topology.
        let Some(turnover) = to
            .outbox
            .turnover()
            .filter(|_| pass.orders.step() != Some(Step::Swap))
        else {
            return;
        };
        let granted = std::mem::take(&mut turnover.granted);
        if self.abandon(&mut turnover.forsaken, to.links, to.exits, pass) {
            turnover.forsaken.clear();
        }
        let mut queued = Vec::new();
        for binding in granted {
            self.lanes.sift(binding, |delivery| {
                queued.push(delivery);
                None
            });
        }
        // Each finds its place behind the backlog anew.
        queued
            .into_iter()
            .for_each(|delivery| self.forward(delivery, to, pass));
    }

    /// Drops what the outlets have of these bindings, rather than send it late and again. False while an outlet
    /// awaits answers. That one goes on in order, which only makes duplicates.
    #[cold]
    fn abandon(
        &mut self,
        bindings: &mut [BindingIndex],
        links: &mut Links,
        exits: &mut Exits,
        pass: Pass<'_>,
    ) -> bool {
        if bindings.is_empty() {
            return true;
        }
        bindings.sort_unstable();
        let is_leaving = |delivery: &Delivery| {
            bindings.binary_search(&pass.binding_of(delivery)).is_ok()
                && !matches!(delivery.message.origin.waiter, Waiter::Redrive { .. })
        };
        let (mut sink, mut is_done) = (self.sink(exits, pass), true);
        links.for_each_outlet(|outlet| {
            for delivery in outlet.take_leaving(is_leaving, &mut sink) {
                sink.exits.abandon(
                    pass.topology.leg(delivery.leg).route,
                    delivery.message.origin,
                    1,
                );
            }
            is_done &= !outlet
                .deliveries()
                .any(|waiting| is_leaving(waiting.delivery));
        });
        is_done
    }
}
