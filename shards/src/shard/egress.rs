//! Egress: a routed message reaches the shard of its sender, and there takes the direct path or the outbox.

use shardbridge_core::routing::Dispatch;
use smallvec::SmallVec;

use super::outlet::Sink;
use super::reload::Reloading;
use super::{Pass, Shard};
use crate::flaw::Flaw;
use crate::topology::Spill;
use crate::work::{Delivery, Message, Parcel, Waiter};

impl Shard {
    /// Passes a delivery to its lane, wherever that is.
    #[inline(always)]
    pub(super) fn forward(&mut self, delivery: Delivery, pass: Pass<'_>) {
        let shard = (pass.topology).home_of(delivery.target, delivery.message.key, self.index);
        if shard != self.index {
            return self
                .exits
                .handoff
                .batch_for(shard)
                .deliveries
                .push(delivery);
        }
        let target = pass.topology.target(delivery.target);
        let (binding, link) = (target.binding_index, target.link as usize);
        if !delivery.message.origin.waiter.holds_source() {
            let mut delivery = delivery;
            if let Waiter::Outbox { awaited_age, .. } = &mut delivery.message.origin.waiter
                && let Some(age) = awaited_age.take()
            {
                self.outbox.account.pass_older(binding, age, 1);
            }
            self.outlets[link].enqueue(delivery, &mut self.lanes, pass);
        } else if let Some(siding) = target.siding
            && self.takes_siding(delivery.target, siding, pass)
        {
            self.shunt(
                Delivery {
                    target: siding,
                    ..delivery
                },
                pass,
            );
        } else if self.lanes.is_open(&delivery, pass)
            && target.spill != Spill::AtOnce
            && (self.outbox.is_clear(binding) || Flaw::EagerReturn.is_planted())
            && !(self.reported[link].has_failed || self.pauses.is_resting(binding))
        {
            self.outlets[link].enqueue(delivery, &mut self.lanes, pass);
        } else {
            self.hold_or_divert(delivery, pass);
        }
    }

    /// Whether a delivery to `target` belongs on its siding: during a pause, and until all from that has gone.
    #[inline(never)]
    fn takes_siding(&mut self, target: u32, siding: u32, pass: Pass<'_>) -> bool {
        let (target, siding) = (
            pass.topology.target(target),
            pass.topology.target(siding).binding_index,
        );
        if self.lanes.has_queue(siding) || !self.outbox.is_empty(siding) {
            return true;
        }
        let is_paused = self.pauses.is_paused(target.route);
        if is_paused {
            // What the route sent before its pause must stay ahead, after a crash too.
            self.spill(&mut [(target.binding_index, target.spill)], pass);
            self.outbox.put_behind(siding, target.binding_index);
        }
        is_paused
    }

    #[inline(never)]
    fn shunt(&mut self, delivery: Delivery, pass: Pass<'_>) {
        self.forward(delivery, pass);
    }

    /// For a delivery that cannot go straight to its outlet, or should not.
    #[inline(never)]
    fn hold_or_divert(&mut self, delivery: Delivery, pass: Pass<'_>) {
        let target = pass.topology.target(delivery.target);
        let (binding, spill) = (target.binding_index, target.spill);
        if spill == Spill::AtOnce {
            // A reload has made its route `shared_outbox`. What is in the outlet came before it.
            if self.lanes.is_holding(binding) {
                self.spill(&mut [(binding, spill)], pass);
            }
            return self.outbox.accept_delivery(&delivery, pass);
        }
        let is_hopeless = (spill == Spill::WhenLate
            && self.reported[target.link as usize].has_failed)
            || (spill != Spill::Never && self.pauses.is_resting(binding));
        if is_hopeless && !self.lanes.diverts(binding, spill) {
            self.lanes.divert(binding, spill, pass.now.moment);
            self.spill(&mut [(binding, spill)], pass);
        }
        if self.lanes.diverts(binding, spill) {
            self.outbox.accept_delivery(&delivery, pass);
            self.commit_if_ample(pass);
        } else {
            self.lanes.queue(delivery, self.outbox.taken(binding), pass);
        }
    }

    /// Passes each of the workspace's dispatches to its lane.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, mut message: Message, route: u32, pass: Pass<'_>) {
        let targets = &pass.topology.routes[route as usize].targets;
        if self.workspace.dispatches.len() > 1 {
            message.origin =
                self.forks
                    .split(message.origin, self.workspace.dispatches.len(), self.index);
            self.dispatch_copies(&message, targets, pass);
        }
        let Dispatch { binding, address } =
            (self.workspace.dispatches.pop()).expect("a delivered message has a dispatch");
        let target = targets[binding as usize];
        self.forward(
            Delivery {
                message,
                target,
                address,
            },
            pass,
        );
    }

    /// Takes all of the dispatches but the last.
    #[inline(never)]
    fn dispatch_copies(&mut self, message: &Message, targets: &[u32], pass: Pass<'_>) {
        let mut dispatches = std::mem::take(&mut self.workspace.dispatches);
        for Dispatch { binding, address } in dispatches.drain(..dispatches.len() - 1) {
            let (message, target) = (message.copy_for(message.origin), targets[binding as usize]);
            self.forward(
                Delivery {
                    message,
                    target,
                    address,
                },
                pass,
            );
        }
        self.workspace.dispatches = dispatches;
    }

    /// Passes a message with the workspace's dispatches to the outboxes of their lanes. Each stores its payload once.
    #[inline]
    pub(super) fn store(&mut self, message: Message, route: u32, pass: Pass<'_>) {
        let targets = &pass.topology.routes[route as usize].targets;
        let destinations = (self.workspace.dispatches.iter())
            .map(|dispatch| (targets[dispatch.binding as usize], &dispatch.address));
        let home_of = |target| pass.topology.home_of(target, message.key, self.index);
        if destinations
            .clone()
            .all(|(target, _)| home_of(target) == self.index)
        {
            self.outbox.accept(&message, route, destinations, pass);
            return self.commit_if_ample(pass);
        }
        let mut shards: SmallVec<[usize; 4]> = destinations
            .clone()
            .map(|(target, _)| home_of(target))
            .collect();
        shards.sort_unstable();
        shards.dedup();
        let origin = self.forks.split(message.origin, shards.len(), self.index);
        for shard in shards {
            let message = message.copy_for(origin);
            let own = destinations
                .clone()
                .filter(|(target, _)| home_of(*target) == shard);
            if shard == self.index {
                self.outbox.accept(&message, route, own, pass);
            } else {
                let destinations = own
                    .map(|(target, address)| (target, address.clone()))
                    .collect();
                let parcel = Parcel {
                    message,
                    route,
                    destinations,
                };
                self.exits.handoff.batch_for(shard).parcels.push(parcel);
            }
        }
    }

    #[inline]
    fn commit_if_ample(&mut self, pass: Pass<'_>) {
        // A fence must be checked by a fresh clock, which only the end of the turn has.
        if self.outbox.has_ample_batch() && pass.topology.fences.is_empty() {
            self.start_commits(pass);
        }
    }

    /// Moves each lane on, and stores what it must no longer hold.
    pub(super) fn tend_lanes(&mut self, pass: Pass<'_>) {
        if self.reloading.as_ref().is_some_and(Reloading::is_moving) {
            return;
        }
        for position in 0..self.lanes.listed().len() {
            let binding = self.lanes.listed()[position];
            while let Some(delivery) = self.lanes.next_queued(binding, &self.outbox, pass) {
                let link = pass.topology.target(delivery.target).link as usize;
                self.outlets[link].enqueue(delivery, &mut self.lanes, pass);
            }
        }
        let taken_before = self.outbox.intake_count();
        for &link in &self.hosted {
            self.outlets[link]
                .twin_lingering(&mut self.lanes, |delivery| self.outbox.twin(delivery, pass));
        }
        let mut spills = Vec::new();
        let is_resting = |binding| self.pauses.is_resting(binding);
        let due = self
            .lanes
            .review(&self.outbox, is_resting, &mut spills, pass);
        self.deadline = self.deadline.min(due);
        if !spills.is_empty() {
            self.spill(&mut spills, pass);
        }
        if !spills.is_empty() || self.outbox.intake_count() != taken_before {
            self.deadline = pass.now.moment;
        }
    }

    /// Stores, in order, what these bindings hold that spills as readily as each says. What is in an outlet stays
    /// there as well, so that a send which is under way is not repeated.
    #[cold]
    pub(super) fn spill(&mut self, spills: &mut [(u32, Spill)], pass: Pass<'_>) {
        spills.sort_unstable();
        let is_due = |delivery: &Delivery| {
            let target = pass.topology.target(delivery.target);
            let found = spills.binary_search_by_key(&target.binding_index, |(binding, _)| *binding);
            found.is_ok_and(|position| target.spill <= spills[position].1)
        };
        if spills
            .iter()
            .any(|&(binding, _)| self.lanes.is_holding(binding))
            && !Flaw::PartialSpill.is_planted()
        {
            for &link in &self.hosted {
                self.outlets[link].twin_all(is_due, &mut self.lanes, |delivery| {
                    self.outbox.twin(delivery, pass)
                });
            }
        }
        for &(binding, spill) in &*spills {
            self.lanes.sift(binding, |delivery| {
                if !is_due(&delivery) {
                    return Some((delivery, self.outbox.taken(binding)));
                }
                self.outbox.accept_delivery(&delivery, pass);
                None
            });
            if self.lanes.diverts(binding, spill) && spill >= Spill::WhenLate {
                let binding = &pass.topology.bindings[binding as usize].id;
                tracing::info!(
                    ?binding,
                    "messages go through the outbox until the target keeps up"
                );
            }
        }
    }

    /// The outlet of the link at `index`, and what it reports to.
    #[inline]
    pub(super) fn outlet<'a>(
        &'a mut self,
        index: usize,
        pass: Pass<'a>,
    ) -> (&'a mut super::Outlet, Sink<'a>) {
        let sink = Sink {
            exits: &mut self.exits,
            lanes: &mut self.lanes,
            pass,
        };
        (&mut self.outlets[index], sink)
    }
}
