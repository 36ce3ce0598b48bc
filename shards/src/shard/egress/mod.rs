//! Egress: a routed message reaches the shard of its sender, and there takes the direct path or the outbox.

mod forks;
mod turnover;

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::routing::Dispatch;
use smallvec::SmallVec;

use self::forks::Forks;
use super::exits::Exits;
use super::flaw::Flaw;
use super::lanes::Lanes;
use super::link::{Links, Sink};
use super::outbox::Outbox;
use super::pass::Pass;
use super::work::{Delivery, Ending, ForkIndex, Message, Origin, Parcel, Waiter};
use crate::topology::{BindingIndex, LegIndex, RouteIndex, Spill, Step, Topology};

/// The parts of a shard that a message may go on to.
pub(super) struct Onward<'a> {
    pub links: &'a mut Links,
    pub outbox: &'a mut Outbox,
    pub exits: &'a mut Exits,
}

#[derive(Default)]
pub(super) struct Egress {
    lanes: Lanes,
    forks: Forks,
    /// Room for what the outbox releases.
    released: Vec<Delivery>,
}

impl Egress {
    pub fn adopt(&mut self, topology: &Topology) {
        self.lanes.adopt(topology);
    }

    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    /// What an outlet reports to.
    pub fn sink<'a>(&'a mut self, exits: &'a mut Exits, pass: Pass<'a>) -> Sink<'a> {
        Sink {
            exits,
            lanes: &mut self.lanes,
            pass,
        }
    }

    /// Whether other shards wait for something that the lanes have found since the last call.
    pub fn take_news(&mut self) -> bool {
        self.lanes.take_news()
    }

    /// A fork with the origin for each of `count` parts of a message.
    pub fn fork(&mut self, origin: Origin, count: usize, pass: Pass<'_>) -> (ForkIndex, Origin) {
        self.forks.open(origin, count, pass.orders.shard)
    }

    /// Ends one delivery of a fork. If it was the last, returns who waits for the whole and how that has ended.
    pub fn end_fork(&mut self, fork: ForkIndex, ending: Ending) -> Option<(Origin, Ending)> {
        self.forks.finish(fork, ending)
    }

    /// Forwards what the outbox has room to hand out.
    pub fn drain_outbox(&mut self, to: &mut Onward<'_>, pass: Pass<'_>) {
        if pass.orders.is_held() {
            return;
        }
        let mut released = std::mem::take(&mut self.released);
        to.outbox.release(&mut released, to.exits, pass);
        released
            .drain(..)
            .for_each(|delivery| self.forward(delivery, to, pass));
        self.released = released;
    }

    /// Passes a delivery to its lane, wherever that is.
    #[inline(always)]
    pub fn forward(&mut self, delivery: Delivery, to: &mut Onward<'_>, pass: Pass<'_>) {
        let shard = (pass.topology).home_of(delivery.leg, delivery.message.key, pass.orders.shard);
        if shard != pass.orders.shard {
            return to
                .exits
                .handoff()
                .batch_for(shard)
                .deliveries
                .push(delivery);
        }
        let leg = pass.topology.leg(delivery.leg);
        let (binding, link) = (leg.binding_index, leg.link);
        if !delivery.message.origin.waiter.holds_source() {
            let mut delivery = delivery;
            if let Waiter::Outbox { awaited_age, .. } = &mut delivery.message.origin.waiter
                && let Some(age) = awaited_age.take()
            {
                to.outbox.pass_older(binding, age);
            }
            to.links[link]
                .outlet_mut()
                .enqueue(delivery, &mut self.lanes, pass);
        } else if let Some(siding) = leg.siding
            && self.takes_siding(delivery.leg, siding, to, pass)
        {
            self.shunt(
                Delivery {
                    leg: siding,
                    ..delivery
                },
                to,
                pass,
            );
        } else if self.lanes.is_open(&delivery, pass)
            && leg.spill != Spill::AtOnce
            && (to.outbox.is_clear(binding, delivery.message.token)
                || Flaw::EagerReturn.is_planted())
            && !(to.links[link].health().has_failed() || pass.orders.pauses.is_resting(binding))
        {
            to.links[link]
                .outlet_mut()
                .enqueue(delivery, &mut self.lanes, pass);
        } else {
            self.hold_or_divert(delivery, to, pass);
        }
    }

    /// Whether a delivery to `leg` belongs on its siding: during a pause, and until all from that has gone.
    #[inline(never)]
    fn takes_siding(
        &mut self,
        leg: LegIndex,
        siding: LegIndex,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) -> bool {
        let (leg, siding) = (
            pass.topology.leg(leg),
            pass.topology.leg(siding).binding_index,
        );
        if self.lanes.has_queue(siding) || !to.outbox.is_empty(siding) {
            return true;
        }
        let is_paused = pass.orders.pauses.is_paused(leg.route);
        if is_paused {
            // What the route sent before its pause must stay ahead, after a crash too.
            self.spill(&mut [(leg.binding_index, leg.spill)], to, pass);
            to.outbox.put_behind(siding, leg.binding_index);
        }
        is_paused
    }

    #[inline(never)]
    fn shunt(&mut self, delivery: Delivery, to: &mut Onward<'_>, pass: Pass<'_>) {
        self.forward(delivery, to, pass);
    }

    /// For a delivery that cannot go straight to its outlet, or should not.
    #[inline(never)]
    fn hold_or_divert(&mut self, delivery: Delivery, to: &mut Onward<'_>, pass: Pass<'_>) {
        let leg = pass.topology.leg(delivery.leg);
        let (binding, spill) = (leg.binding_index, leg.spill);
        if spill == Spill::AtOnce {
            // A reload has made its route `shared_outbox`. What is in the outlet came before it.
            if self.lanes.is_holding(binding) {
                self.spill(&mut [(binding, spill)], to, pass);
            }
            return to.outbox.accept_delivery(&delivery, pass);
        }
        let is_hopeless = (spill == Spill::WhenLate && to.links[leg.link].health().has_failed())
            || (spill != Spill::Never && pass.orders.pauses.is_resting(binding));
        if is_hopeless && !self.lanes.diverts(binding, spill) {
            self.lanes.divert(binding, spill, pass.now.moment);
            self.spill(&mut [(binding, spill)], to, pass);
        }
        if self.lanes.diverts(binding, spill) {
            to.outbox.accept_delivery(&delivery, pass);
            to.outbox.commit_if_ample(to.exits, pass);
        } else {
            self.lanes.queue(delivery, to.outbox.taken(binding), pass);
        }
    }

    /// Passes each of `dispatches` to its lane.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        mut message: Message,
        route: RouteIndex,
        dispatches: &mut Vec<Dispatch>,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        let legs = &pass.topology.routes[route].legs;
        if dispatches.len() > 1 {
            message.origin = self
                .forks
                .split(message.origin, dispatches.len(), pass.orders.shard);
            self.dispatch_copies(&message, legs, dispatches, to, pass);
        }
        let Dispatch { binding, address } =
            (dispatches.pop()).expect("a delivered message has a dispatch");
        let leg = legs[binding as usize];
        self.forward(
            Delivery {
                message,
                leg,
                address,
            },
            to,
            pass,
        );
    }

    /// Takes all of the dispatches but the last.
    #[inline(never)]
    fn dispatch_copies(
        &mut self,
        message: &Message,
        legs: &[LegIndex],
        dispatches: &mut Vec<Dispatch>,
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        for Dispatch { binding, address } in dispatches.drain(..dispatches.len() - 1) {
            let (message, leg) = (message.copy_for(message.origin), legs[binding as usize]);
            self.forward(
                Delivery {
                    message,
                    leg,
                    address,
                },
                to,
                pass,
            );
        }
    }

    /// Passes a message with `dispatches` to the outboxes of their lanes. Each stores its payload once.
    #[inline]
    pub fn store(
        &mut self,
        message: Message,
        route: RouteIndex,
        dispatches: &[Dispatch],
        to: &mut Onward<'_>,
        pass: Pass<'_>,
    ) {
        let legs = &pass.topology.routes[route].legs;
        let destinations = (dispatches.iter())
            .map(|dispatch| (legs[dispatch.binding as usize], &dispatch.address));
        let home_of = |leg| pass.topology.home_of(leg, message.key, pass.orders.shard);
        if destinations
            .clone()
            .all(|(leg, _)| home_of(leg) == pass.orders.shard)
        {
            to.outbox.accept(&message, route, destinations, pass);
            return to.outbox.commit_if_ample(to.exits, pass);
        }
        let mut shards: SmallVec<[usize; 4]> =
            destinations.clone().map(|(leg, _)| home_of(leg)).collect();
        shards.sort_unstable();
        shards.dedup();
        let origin = self
            .forks
            .split(message.origin, shards.len(), pass.orders.shard);
        for shard in shards {
            let message = message.copy_for(origin);
            let own = destinations
                .clone()
                .filter(|(leg, _)| home_of(*leg) == shard);
            if shard == pass.orders.shard {
                to.outbox.accept(&message, route, own, pass);
            } else {
                let destinations = own.map(|(leg, address)| (leg, address.clone())).collect();
                let parcel = Parcel {
                    message,
                    route,
                    destinations,
                };
                to.exits.handoff().batch_for(shard).parcels.push(parcel);
            }
        }
    }

    /// Moves each lane on, and stores what it must no longer hold.
    pub fn tend_lanes(&mut self, to: &mut Onward<'_>, pass: Pass<'_>) {
        // The deliveries have yet to follow the new topology.
        if pass.orders.step() == Some(Step::Swap) {
            return;
        }
        for position in 0..self.lanes.listed().len() {
            let binding = self.lanes.listed()[position];
            while let Some(delivery) = self.lanes.next_queued(binding, to.outbox, pass) {
                let link = pass.topology.leg(delivery.leg).link;
                to.links[link]
                    .outlet_mut()
                    .enqueue(delivery, &mut self.lanes, pass);
            }
        }
        let taken_before = to.outbox.intake_count();
        to.links.for_each_outlet(|outlet| {
            outlet.twin_lingering(&mut self.lanes, pass, |delivery| {
                to.outbox.twin(delivery, pass)
            });
        });
        let mut spills = Vec::new();
        let due = self.lanes.review(to.outbox, &mut spills, pass);
        pass.wake_at(due);
        if !spills.is_empty() {
            self.spill(&mut spills, to, pass);
        }
        if !spills.is_empty() || to.outbox.intake_count() != taken_before {
            pass.wake_at_once();
        }
    }

    /// Stores, in order, what these bindings hold that spills as readily as each says. What is in an outlet stays
    /// there as well, so that a send which is under way is not repeated.
    #[cold]
    fn spill(&mut self, spills: &mut [(BindingIndex, Spill)], to: &mut Onward<'_>, pass: Pass<'_>) {
        spills.sort_unstable();
        let is_due = |delivery: &Delivery| {
            let leg = pass.topology.leg(delivery.leg);
            let found = spills.binary_search_by_key(&leg.binding_index, |(binding, _)| *binding);
            found.is_ok_and(|position| leg.spill <= spills[position].1)
        };
        if spills
            .iter()
            .any(|&(binding, _)| self.lanes.is_holding(binding))
            && !Flaw::PartialSpill.is_planted()
        {
            to.links.for_each_outlet(|outlet| {
                outlet.twin_all(is_due, &mut self.lanes, pass, |delivery| {
                    to.outbox.twin(delivery, pass)
                });
            });
        }
        for &(binding, spill) in &*spills {
            self.lanes.sift(binding, |delivery| {
                if !is_due(&delivery) {
                    return Some((delivery, to.outbox.taken(binding)));
                }
                to.outbox.accept_delivery(&delivery, pass);
                None
            });
            if self.lanes.diverts(binding, spill) && spill >= Spill::WhenLate {
                let binding = &pass.topology.bindings[binding].id;
                tracing::info!(
                    ?binding,
                    "messages go through the outbox until the target keeps up"
                );
            }
        }
    }

    /// Moves what is held to where it now belongs, ahead of any message of the new config.
    pub fn follow_topology(&mut self, to: &mut Onward<'_>, pass: Pass<'_>) {
        let topology = pass.topology;
        let successor_of = |delivery: &Delivery| {
            let leg = topology.leg(delivery.leg);
            topology.leg_for(leg.binding_index, &topology.route(leg.route).id)
        };
        let is_leaving = |delivery: &Delivery| {
            let link_of = |leg| topology.leg(leg).link;
            topology.leg(delivery.leg).is_stranded
                || successor_of(delivery).is_some_and(|next| link_of(next) != link_of(delivery.leg))
        };
        let mut moving = Vec::new();
        let mut sink = self.sink(to.exits, pass);
        to.links.for_each_outlet(|outlet| {
            outlet.follow_ordering(&mut sink);
            moving.extend(outlet.take_leaving(is_leaving, &mut sink));
        });
        let listed = self.lanes.listed().to_vec();
        for &binding in &listed {
            self.lanes.sift(binding, |delivery| {
                moving.push(delivery);
                None
            });
        }
        for mut delivery in moving {
            match successor_of(&delivery) {
                Some(successor) => {
                    delivery.leg = successor;
                    self.forward(delivery, to, pass);
                }
                None => {
                    let detail =
                        "its binding and its sender left the config before the target took it";
                    let reason = Reason::new(ReasonCode::Unmatched, detail);
                    to.exits.end_undeliverable(delivery, reason, 0, pass);
                }
            }
        }
        let mut spills: Vec<_> = listed
            .into_iter()
            .map(|binding| (binding, Spill::AtOnce))
            .collect();
        self.spill(&mut spills, to, pass);
    }
}
