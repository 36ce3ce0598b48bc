//! What a shard says of itself. All of it is worked out when asked for, off the path of messages.

use std::collections::BTreeMap;
use std::time::Duration;

use shardbridge_core::ports::LinkState;
use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::time::Moment;

use super::Shard;
use super::lifecycle::Phase;
use super::outlet::Waiting;
use super::tenure::Role;
use crate::metrics::{Detail, LinkSnapshot, RouteSnapshot, ShardSnapshot, TargetSnapshot};
use crate::topology::Spill;
use crate::work::Waiter;

/// How long deliveries wait, with none of their binding's ending, before that counts as a stall.
const STALL: Duration = Duration::from_secs(3);

impl Shard {
    pub fn snapshot(&mut self, detail: Detail) -> ShardSnapshot {
        let obstacles: BTreeMap<_, _> = self
            .outbox
            .obstacles(&self.topology)
            .chain(self.exits.letters.obstacles())
            .collect();
        let routes = (0..)
            .zip(&mut self.exits.metrics)
            .zip(&self.topology.routes);
        let mut routes: Vec<_> = routes
            .map(|((index, metrics), placed)| RouteSnapshot {
                is_removed: !placed.is_live,
                is_paused: self.pauses.is_paused(index),
                obstacle: obstacles.get(&index).cloned(),
                ..metrics.snapshot(&placed.route.id, detail)
            })
            .collect();
        if self.exits.unclaimed.counts.received > 0 {
            routes.push(self.exits.unclaimed.snapshot("", detail));
        }
        let is_awaited =
            |index: usize| self.topology.links[index].receives() && !self.reported[index].ready;
        ShardSnapshot {
            routes,
            targets: self.survey_targets(self.last_turn),
            links: self
                .hosted
                .iter()
                .filter_map(|&index| self.survey_link(index))
                .collect(),
            cpu_time: Duration::ZERO,
            is_running: matches!(self.phase, Phase::Running),
            is_starting: self.setup.receive && self.hosted.iter().copied().any(is_awaited),
        }
    }

    /// The bindings that have had deliveries on this shard.
    fn survey_targets(&self, now: Moment) -> Vec<TargetSnapshot> {
        let blank = |target: u32| {
            let (placed, tally) = (
                self.topology.target(target),
                self.exits.targets[target as usize],
            );
            let route = self.topology.route(placed.route).id.clone();
            TargetSnapshot {
                route,
                binding: placed.binding.id.clone(),
                delivered: tally.delivered,
                is_through_outbox: placed.spill == Spill::AtOnce,
                ..TargetSnapshot::default()
            }
        };
        let active = (0..)
            .zip(&self.exits.targets)
            .filter(|(_, tally)| tally.delivered > 0);
        let mut found: BTreeMap<u32, _> =
            active.map(|(target, _)| (target, blank(target))).collect();
        let seated = self
            .hosted
            .iter()
            .flat_map(|&link| self.outlets[link].deliveries());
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
            let target = found
                .entry(delivery.target)
                .or_insert_with(|| blank(delivery.target));
            target.waiting += 1;
            target.refused += u64::from(is_refused);
            if matches!(
                delivery.message.origin.waiter,
                Waiter::Outbox { .. } | Waiter::Twin { .. }
            ) {
                target.waiting_in_outbox += 1;
                target.outbox_age = target.outbox_age.max(now - delivery.message.received);
            }
            let last_ending = self.exits.targets[delivery.target as usize].last_ending;
            if target.stall.is_none() && now - since.max(last_ending) >= STALL {
                target.stall = Some(self.stall_cause(delivery.target));
            }
        }
        let diverted = self
            .lanes
            .listed()
            .iter()
            .copied()
            .filter(|&binding| self.lanes.is_diverted(binding));
        for binding in diverted.chain(self.outbox.backlogged()) {
            for &target in &self.topology.bindings[binding as usize].targets {
                found
                    .entry(target)
                    .or_insert_with(|| blank(target))
                    .is_through_outbox = true;
            }
        }
        for (index, placed) in (0..)
            .zip(&self.topology.targets)
            .filter(|(_, placed)| placed.is_live)
        {
            let source =
                &self.topology.links[self.topology.routes[placed.route as usize].source as usize];
            if !source.vitals.is_left_alone() || self.pauses.is_paused(placed.route) {
                continue;
            }
            let has_been_down = (self.reported[placed.link as usize].unusable_since)
                .is_some_and(|since| now - since >= STALL);
            if has_been_down
                || found
                    .get(&index)
                    .is_some_and(|target| target.stall.is_some())
            {
                let target = found.entry(index).or_insert_with(|| blank(index));
                (target.is_left_at_source, target.stall) = (true, Some(self.stall_cause(index)));
            }
        }
        for (target, received) in self.outbox.heads(&self.topology) {
            let target = found.entry(target).or_insert_with(|| blank(target));
            target.outbox_age = target.outbox_age.max(now - received);
        }
        found.into_values().collect()
    }

    fn stall_cause(&self, target: u32) -> String {
        let target = self.topology.target(target);
        let link = target.link as usize;
        let name = &self.topology.links[link].plan.name;
        match (
            self.survey_link(link).and_then(|link| link.down),
            self.outlets[link].trouble(target.binding_index),
        ) {
            (Some(cause), _) => format!("{name}: {cause}"),
            (None, Some(cause)) => format!("{name}: {cause}"),
            (None, None) => format!("{name}: the target has not accepted the messages yet"),
        }
    }

    fn survey_link(&self, index: usize) -> Option<LinkSnapshot> {
        let (hosted, placed) = (self.links[index].as_ref(), &self.topology.links[index]);
        let state = match hosted {
            Some(hosted) => hosted.link.state(),
            None if placed.is_live && placed.is_transient() => LinkState::Down("standing by"),
            None if placed.is_live && self.setup.receive => LinkState::Down("connecting"),
            None => return None,
        };
        Some(LinkSnapshot {
            name: placed.plan.name.clone(),
            is_standing_by: hosted.is_none() && placed.is_transient(),
            is_stand_in: hosted.is_some_and(|hosted| matches!(hosted.role, Role::StandIn)),
            down: match state {
                LinkState::Up | LinkState::Exhausted => None,
                LinkState::Down(cause) | LinkState::Broken(cause) => Some(cause.into()),
                LinkState::Closed => Some("closed".into()),
            },
            awaits_client: hosted.is_some_and(|hosted| hosted.link.awaits_client()),
            retirement: match hosted {
                Some(hosted) if hosted.receives => hosted.link.retirement(),
                // The replica that has the session reads by its own bridges.
                _ if placed.is_transient() => Retirement::Over,
                _ => Retirement::Open,
            },
            is_broken: matches!(state, LinkState::Broken(_)),
            unacknowledged: self.inlets[index].len() as u64,
            undelivered: self.outlets[index].len() as u64,
            broker_drops: hosted.and_then(|hosted| hosted.link.broker_drops()),
            fields_adapted: hosted.map_or(0, |hosted| hosted.link.fields_adapted()),
        })
    }
}
