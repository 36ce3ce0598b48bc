//! What a shard says of itself. All of it is worked out when asked for, off the path of messages.

use std::collections::BTreeMap;
use std::time::Duration;

use shardbridge_core::time::Moment;

use super::exits::Exits;
use super::lanes::Lanes;
use super::link::{Links, Waiting};
use super::outbox::Outbox;
use super::pass::{Orders, Phase};
use super::work::Waiter;
use crate::observe::metrics::{Detail, RouteSnapshot, ShardSnapshot, TargetSnapshot};
use crate::topology::{LegIndex, Spill};

/// How long deliveries wait, with none of their binding's ending, before that counts as a stall.
const STALL: Duration = Duration::from_secs(3);

/// The parts of a shard that know where its deliveries are.
pub(super) struct Survey<'a> {
    pub orders: &'a Orders,
    pub links: &'a Links,
    pub lanes: &'a Lanes,
    pub outbox: &'a Outbox,
    pub exits: &'a mut Exits,
}

impl Survey<'_> {
    pub fn snapshot(&mut self, detail: Detail, now: Moment) -> ShardSnapshot {
        let topology = &self.orders.topology;
        let obstacles: BTreeMap<_, _> = (self.outbox.obstacles(topology))
            .chain(self.exits.letters().obstacles())
            .collect();
        let mut routes: Vec<_> = (topology.routes.iter_enumerated())
            .map(|(route, placed)| RouteSnapshot {
                is_removed: !placed.is_live,
                is_paused: self.orders.pauses.is_paused(route),
                obstacle: obstacles.get(&route).cloned(),
                ..self.exits.metrics(route).snapshot(&placed.route.id, detail)
            })
            .collect();
        routes.extend(self.exits.unclaimed(detail));
        let links = self.links.hosted().iter();
        ShardSnapshot {
            routes,
            targets: self.targets(now),
            links: links
                .filter_map(|&link| self.links.snapshot(link, topology))
                .collect(),
            cpu_time: Duration::ZERO,
            is_running: self.orders.phase == Phase::Running,
            is_starting: self.links.are_starting(topology),
        }
    }

    /// The bindings that have had deliveries on this shard.
    fn targets(&self, now: Moment) -> Vec<TargetSnapshot> {
        let topology = &*self.orders.topology;
        let blank = |leg: LegIndex| {
            let (placed, tally) = (topology.leg(leg), self.exits.legs()[leg]);
            let route = topology.route(placed.route).id.clone();
            TargetSnapshot {
                route,
                binding: placed.binding.id.clone(),
                delivered: tally.delivered,
                is_through_outbox: placed.spill == Spill::AtOnce,
                ..TargetSnapshot::default()
            }
        };
        let active = self
            .exits
            .legs()
            .iter_enumerated()
            .filter(|(_, tally)| tally.delivered > 0);
        let mut found: BTreeMap<LegIndex, _> = active.map(|(leg, _)| (leg, blank(leg))).collect();
        let seated = self
            .links
            .iter()
            .flat_map(|slot| slot.outlet().deliveries());
        let queued = self.lanes.queued().map(|(delivery, since)| Waiting {
            delivery,
            since,
            is_refused: false,
        });
        for Waiting {
            delivery,
            since,
            is_refused,
        } in seated.chain(queued)
        {
            let leg = found
                .entry(delivery.leg)
                .or_insert_with(|| blank(delivery.leg));
            leg.waiting += 1;
            leg.refused += u64::from(is_refused);
            if matches!(
                delivery.message.origin.waiter,
                Waiter::Outbox { .. } | Waiter::Twin { .. }
            ) {
                leg.waiting_in_outbox += 1;
                leg.outbox_age = leg.outbox_age.max(now - delivery.message.received);
            }
            let last_ending = self.exits.legs()[delivery.leg].last_ending;
            if leg.stall.is_none() && now - since.max(last_ending) >= STALL {
                leg.stall = Some(self.stall_cause(delivery.leg));
            }
        }
        let diverted = self
            .lanes
            .listed()
            .iter()
            .copied()
            .filter(|&binding| self.lanes.is_diverted(binding));
        for binding in diverted.chain(self.outbox.backlogged()) {
            for &leg in &topology.bindings[binding].legs {
                found
                    .entry(leg)
                    .or_insert_with(|| blank(leg))
                    .is_through_outbox = true;
            }
        }
        for (index, placed) in topology
            .legs
            .iter_enumerated()
            .filter(|(_, placed)| placed.is_live)
        {
            let source = &topology.links[topology.routes[placed.route].sources[0]];
            if !source.vitals.is_left_alone() || self.orders.pauses.is_paused(placed.route) {
                continue;
            }
            let has_been_down = (self.links[placed.link].health().unusable_since())
                .is_some_and(|since| now - since >= STALL);
            if has_been_down || found.get(&index).is_some_and(|leg| leg.stall.is_some()) {
                let leg = found.entry(index).or_insert_with(|| blank(index));
                (leg.is_left_at_source, leg.stall) = (true, Some(self.stall_cause(index)));
            }
        }
        for (leg, received) in self.outbox.heads(topology) {
            let leg = found.entry(leg).or_insert_with(|| blank(leg));
            leg.outbox_age = leg.outbox_age.max(now - received);
        }
        found.into_values().collect()
    }

    fn stall_cause(&self, leg: LegIndex) -> String {
        let topology = &*self.orders.topology;
        let leg = topology.leg(leg);
        let link = leg.link;
        let name = &topology.links[link].plan.name;
        match (
            self.links
                .snapshot(link, topology)
                .and_then(|link| link.down),
            self.links[link].outlet().trouble(leg.binding_index),
        ) {
            (Some(cause), _) => format!("{name}: {cause}"),
            (None, Some(cause)) => format!("{name}: {cause}"),
            (None, None) => format!("{name}: the target has not accepted the messages yet"),
        }
    }
}
