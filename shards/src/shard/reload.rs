//! A shard's part in a reload. [`changeover`](crate::engine::changeover) has the order of the steps.

use std::sync::Arc;

use crossbeam_channel::Sender;
use shardbridge_core::ports::Io;
use shardbridge_core::reason::{Reason, ReasonCode};

use super::ingress::Inlet;
use super::outlet::Outlet;
use super::tenure::Stage;
use super::{Pass, Shard};
use crate::control::Command;
use crate::engine::changeover::{LinkChange, Step, Transition};
use crate::metrics::RouteMetrics;
use crate::topology::{Spill, Topology};
use crate::work::Delivery;

/// A reload that is under way.
pub(super) struct Reloading {
    transition: Arc<Transition>,
    step: Step,
    /// Dropped once the step is done.
    busy: Option<Sender<()>>,
    /// Commands that would start messages.
    pub deferred: Vec<Command>,
}

impl Reloading {
    /// Whether the link at `index` may not be opened.
    pub fn suspends(&self, index: usize) -> bool {
        let change = self.transition.changes[index];
        change.closes() || change == LinkChange::Added
    }

    /// Whether the topology has changed, and deliveries have yet to follow it.
    pub fn is_moving(&self) -> bool {
        self.step == Step::Swap
    }

    /// Whether links that close may go on to do so.
    pub fn is_closing_links(&self) -> bool {
        self.step == Step::CloseLinks
    }
}

impl Shard {
    /// Whether new messages must wait for a reload.
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.reloading
            .as_ref()
            .is_some_and(|reloading| reloading.step >= Step::Hold)
    }

    pub(super) fn begin_step(
        &mut self,
        transition: Arc<Transition>,
        step: Step,
        busy: Sender<()>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        let deferred = self
            .reloading
            .take()
            .map(|reloading| reloading.deferred)
            .unwrap_or_default();
        let changed = self
            .hosted
            .iter()
            .map(|&index| (index, transition.changes[index]));
        let changed: Vec<_> = changed
            .filter(|(_, change)| *change != LinkChange::Kept)
            .collect();
        match step {
            Step::StopSources => {
                for (index, _) in changed.into_iter().filter(|(_, change)| change.closes()) {
                    self.begin_leaving(index, pass);
                }
            }
            // What has arrived is routed by the config that subscribed to it.
            Step::Hold => changed
                .into_iter()
                .for_each(|(index, _)| self.admit_all_waiting(index, pass)),
            Step::CloseLinks => {}
            Step::Swap => self.swap(&transition, pass),
            Step::Move => self.follow_topology(pass),
            Step::Resume => {
                return deferred
                    .into_iter()
                    .for_each(|command| self.obey(command, io));
            }
        }
        self.reloading = Some(Reloading {
            transition,
            step,
            busy: Some(busy),
            deferred,
        });
    }

    /// Reports the current step as done, if it is.
    pub(super) fn end_step(&mut self) {
        let Some(reloading) = &mut self.reloading else {
            return;
        };
        let mut closing = (self.hosted.iter())
            .filter(|&&index| reloading.transition.changes[index].closes())
            .filter_map(|&index| self.links[index].as_ref());
        let is_done = match reloading.step {
            Step::StopSources => closing.all(|hosted| hosted.stage >= Stage::Lingering),
            Step::CloseLinks => closing.next().is_none(),
            _ => !self.exits.handoff.has_unsent_messages(),
        };
        if is_done {
            reloading.busy = None;
        }
    }

    fn swap(&mut self, transition: &Transition, pass: Pass<'_>) {
        let (old, topology) = (pass.topology, &transition.topology);
        self.make_room_for(topology);
        self.topology = topology.clone();
        self.outbox.adopt(transition.quotas.clone(), topology);
        for &index in &self.hosted {
            let (was_source, placed) = (
                old.links.get(index).is_some_and(|link| link.receives()),
                &topology.links[index],
            );
            if self.setup.receive && was_source != placed.receives() {
                self.reported[index].reset(was_source, &self.milestones);
            }
            if let (LinkChange::Adjusted, Some(hosted)) =
                (transition.changes[index], &mut self.links[index])
            {
                hosted.link.adjust(&*placed.plan.connector);
                self.inlets[index].renumber(&old.links[index], placed);
            }
        }
        // Whoever reads the histograms has had one reload's time to take their last values.
        for (metrics, placed) in self
            .exits
            .metrics
            .iter_mut()
            .zip(old.routes.iter().zip(&topology.routes))
        {
            if !placed.0.is_live && !placed.1.is_live {
                metrics.forget_latency();
            }
        }
    }

    /// Gives every slot of `topology` its state.
    pub(super) fn make_room_for(&mut self, topology: &Topology) {
        for (index, placed) in topology.links.iter().enumerate() {
            if index == self.links.len() {
                self.links.push(None);
                self.inlets.push(Inlet::new(placed));
                self.outlets
                    .push(Outlet::new(self.serial.rotate_left(32) ^ index as u64));
                self.reported.push(Default::default());
                self.hosted
                    .extend(placed.lives_on(self.index).then_some(index));
            }
            self.inlets[index]
                .window
                .set_ordered(placed.plan.ordered_acks);
        }
        let route_count = topology.routes.len();
        self.loads.resize(route_count, Default::default());
        self.exits.metrics.resize_with(route_count, || {
            RouteMetrics::new(topology.latency_buckets.clone())
        });
        self.tally.resize(route_count);
        self.exits
            .targets
            .resize(topology.targets.len(), Default::default());
        self.pauses.adopt(topology);
        self.lanes.adopt(topology);
    }

    /// Moves what is held to where it now belongs, ahead of any message of the new config.
    fn follow_topology(&mut self, pass: Pass<'_>) {
        let topology = pass.topology;
        let successor_of = |delivery: &Delivery| {
            let target = topology.target(delivery.target);
            topology.target_for(target.binding_index, &topology.route(target.route).id)
        };
        let is_leaving = |delivery: &Delivery| {
            let link_of = |target| topology.target(target).link;
            topology.target(delivery.target).is_stranded
                || successor_of(delivery)
                    .is_some_and(|next| link_of(next) != link_of(delivery.target))
        };
        let mut moving = Vec::new();
        for position in 0..self.hosted.len() {
            let (outlet, mut sink) = self.outlet(self.hosted[position], pass);
            outlet.follow_ordering(&mut sink);
            moving.extend(outlet.take_leaving(is_leaving, &mut sink));
        }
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
                    delivery.target = successor;
                    self.forward(delivery, pass);
                }
                None => {
                    let detail =
                        "its binding and its sender left the config before the target took it";
                    let reason = Reason::new(ReasonCode::Unmatched, detail);
                    self.exits.end_undeliverable(delivery, reason, 0, pass);
                }
            }
        }
        let mut spills: Vec<_> = listed
            .into_iter()
            .map(|binding| (binding, Spill::AtOnce))
            .collect();
        self.spill(&mut spills, pass);
    }
}
