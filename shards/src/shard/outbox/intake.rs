//! Intake: routed messages are encoded into segments, or wait while a quota is full.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use shardbridge_core::routing::Address;
use shardbridge_core::time::Moment;

use crate::shard::mail::handoff::Handoff;
use crate::shard::pass::Pass;
use crate::shard::work::{Ending, Message, Origin, Parcel};
use crate::store::outbox::{self, Destination, Segment, SegmentBuilder, Stamp};
use crate::topology::quota::QuotaShare;
use crate::topology::{BindingIndex, LegIndex, RouteIndex, Topology};

const FULL_LOG_INTERVAL: Duration = Duration::from_secs(60);

/// A message whose source waits for a commit.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub origin: Origin,
    pub route: RouteIndex,
    pub since: Moment,
    pub serial: u64,
    pub token: u64,
}

/// The legs of a message, each with its address.
pub(in crate::shard) trait Destinations<'a>:
    Iterator<Item = (LegIndex, &'a Address)> + Clone
{
}

impl<'a, T: Iterator<Item = (LegIndex, &'a Address)> + Clone> Destinations<'a> for T {}

pub(super) struct Intake {
    builder: SegmentBuilder,
    staged: Vec<Staged>,
    /// By route: a message that a quota keeps out, and all behind it, so that none overtakes it.
    held_back: BTreeMap<RouteIndex, VecDeque<Parcel>>,
    next_log: Moment,
}

impl Intake {
    pub fn new(builder: SegmentBuilder) -> Self {
        Self {
            builder,
            staged: Vec::new(),
            held_back: BTreeMap::new(),
            next_log: Moment::default(),
        }
    }

    pub fn held_back_routes(&self) -> impl Iterator<Item = RouteIndex> {
        self.held_back.keys().copied()
    }

    pub fn staged_count(&self) -> usize {
        self.staged.len()
    }

    /// The binding and the serial of each record that is in no commit yet.
    pub fn uncommitted(&mut self, topology: &Topology) -> HashSet<(BindingIndex, u64)> {
        let parts = self.builder.peek().iter().flat_map(Segment::parts);
        let staged = parts
            .flat_map(|(leg, part)| part.map(move |stored| (LegIndex(leg), stored.stamp.serial)));
        let parcels = self.held_back.values().flatten();
        let held_back = parcels.flat_map(|parcel| {
            parcel
                .destinations()
                .map(|(leg, _)| (leg, parcel.message.serial))
        });
        staged
            .chain(held_back)
            .map(|(leg, serial)| (topology.leg(leg).binding_index, serial))
            .collect()
    }

    /// Takes all of a message's deliveries, which commit together.
    #[inline]
    pub fn accept<'a>(
        &mut self,
        message: &Message,
        route: RouteIndex,
        destinations: impl Destinations<'a>,
        quota: &mut QuotaShare,
        pass: Pass<'_>,
    ) {
        if self.held_back.contains_key(&route)
            || (self.stage(message, route, destinations.clone(), quota, pass)).is_err()
        {
            self.held_back.entry(route).or_default().push_back(Parcel {
                message: message.copy_for(message.origin),
                route,
                destinations: destinations
                    .map(|(leg, address)| (leg, address.clone()))
                    .collect(),
            });
        }
    }

    /// Lets in what the quotas have room for by now.
    pub fn retry_held_back(&mut self, quota: &mut QuotaShare, pass: Pass<'_>) {
        if self.held_back.is_empty() {
            return;
        }
        quota.await_room();
        let mut held_back = std::mem::take(&mut self.held_back);
        held_back.retain(|&route, parcels| {
            while let Some(parcel) = parcels.front() {
                if let Err(leg) =
                    self.stage(&parcel.message, route, parcel.destinations(), quota, pass)
                {
                    self.log_full(leg, pass);
                    return true;
                }
                parcels.pop_front();
            }
            false
        });
        self.held_back = held_back;
    }

    /// Gives up the messages whose lease has ended, before a commit can take them. Returns the leg and the serial
    /// of each of their deliveries.
    pub fn abandon_lapsed(
        &mut self,
        quota: &mut QuotaShare,
        handoff: &mut Handoff,
        pass: Pass<'_>,
    ) -> Vec<(LegIndex, u64)> {
        let (topology, now) = (pass.topology, pass.now.moment);
        let mut abandoned = Vec::new();
        for parcels in self.held_back.values_mut() {
            while let Some(parcel) = parcels
                .pop_front_if(|parcel| topology.has_lapsed(parcel.route, parcel.message.token, now))
            {
                handoff.complete(parcel.message.origin, Ending::Abandoned);
                abandoned.extend(
                    parcel
                        .destinations()
                        .map(|(leg, _)| (leg, parcel.message.serial)),
                );
            }
        }
        let mut lapsed = BTreeSet::new();
        for staged in self.staged.extract_if(.., |staged| {
            topology.has_lapsed(staged.route, staged.token, now)
        }) {
            lapsed.insert(staged.serial);
            handoff.complete(staged.origin, Ending::Abandoned);
        }
        if lapsed.is_empty() {
            return abandoned;
        }
        // They are already encoded among the others, so those are encoded again.
        for (leg, mut part) in self.builder.take().iter().flat_map(Segment::parts) {
            let leg = LegIndex(leg);
            let binding = topology.leg(leg).binding_index;
            while let Some(stored) = part.next() {
                let route = &part.routes()[stored.route as usize];
                let own = topology.leg_for(binding, route);
                // The builder knows a leg by the names that it first came with.
                let own = own.filter(|&own| topology.route(topology.leg(own).route).id == **route);
                let leg = own.unwrap_or(leg);
                if lapsed.contains(&stored.stamp.serial) {
                    quota.refund(binding, 1, stored.bytes);
                    abandoned.push((leg, stored.stamp.serial));
                    continue;
                }
                let destination = Destination {
                    target: leg.0,
                    route,
                    binding: &topology.bindings[binding].id,
                    address: &stored.address,
                };
                self.builder
                    .push(stored.stamp, &stored.envelope, [destination].into_iter());
                // Its record has another size than the frame that it came in, and that is what will be refunded.
                quota.recharge(
                    binding,
                    stored.bytes,
                    outbox::delivery_bytes(&stored.envelope),
                );
            }
        }
        abandoned
    }

    /// Gives what has gathered for the next commit, in exchange for the empty `staged`.
    pub fn take(&mut self, staged: &mut Vec<Staged>) -> Vec<Segment> {
        std::mem::swap(&mut self.staged, staged);
        self.builder.take()
    }

    /// The error is a leg whose quota is full.
    #[inline]
    fn stage<'a>(
        &mut self,
        message: &Message,
        route: RouteIndex,
        destinations: impl Destinations<'a>,
        quota: &mut QuotaShare,
        pass: Pass<'_>,
    ) -> Result<(), LegIndex> {
        let placed = &pass.topology.routes[route];
        let (policy, size_bytes) = (
            &placed.route.policy,
            outbox::delivery_bytes(&message.envelope),
        );
        let legs = destinations.clone().map(|(leg, _)| leg);
        let binding_of = |leg| pass.topology.leg(leg).binding_index;
        if let Some(full) = legs
            .clone()
            .find(|&leg| !quota.has_room(binding_of(leg), size_bytes, policy))
        {
            return Err(full);
        }
        legs.clone()
            .for_each(|leg| quota.charge(binding_of(leg), size_bytes, policy));

        let destinations = destinations.map(|(leg, address)| Destination {
            target: leg.0,
            route: &placed.route.id,
            binding: &pass.topology.bindings[binding_of(leg)].id,
            address,
        });
        let stamp = Stamp {
            serial: message.serial,
            key: message.key,
            received_unix_ns: message.received.as_nanos(),
        };
        self.builder.push(stamp, &message.envelope, destinations);
        self.staged.push(Staged {
            origin: message.origin,
            route,
            since: pass.now.moment,
            serial: message.serial,
            token: message.token,
        });
        Ok(())
    }

    fn log_full(&mut self, leg: LegIndex, pass: Pass<'_>) {
        if pass.now.moment >= self.next_log {
            self.next_log = pass.now.moment + FULL_LOG_INTERVAL;
            let leg = pass.topology.leg(leg);
            tracing::warn!(
                route = ?pass.topology.route(leg.route).id,
                binding = ?leg.binding.id,
                "the outbox is full, so the source is held back; see `max_outbox_depth` and `max_outbox_bytes`"
            );
        }
    }
}
