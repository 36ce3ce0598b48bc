//! Intake: routed messages are encoded into segments, or wait while a quota is full.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use shardbridge_core::routing::Address;
use shardbridge_core::time::Moment;

use crate::handoff::Handoff;
use crate::quota::Account;
use crate::shard::Pass;
use crate::store::outbox::{self, Destination, Segment, SegmentBuilder, Stamp};
use crate::work::{Ending, Message, Origin, Parcel};

const FULL_LOG_INTERVAL: Duration = Duration::from_secs(60);

/// A message whose source waits for a commit.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub origin: Origin,
    pub route: u32,
    pub since: Moment,
    pub serial: u64,
    pub token: u64,
}

/// The targets of a message, each with its address.
pub(in crate::shard) trait Destinations<'a>:
    Iterator<Item = (u32, &'a Address)> + Clone
{
}

impl<'a, T: Iterator<Item = (u32, &'a Address)> + Clone> Destinations<'a> for T {}

pub(super) struct Intake {
    builder: SegmentBuilder,
    staged: Vec<Staged>,
    /// By route: a message that a quota keeps out, and all behind it, so that none overtakes it.
    held_back: BTreeMap<u32, VecDeque<Parcel>>,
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

    pub fn held_back_routes(&self) -> impl Iterator<Item = u32> {
        self.held_back.keys().copied()
    }

    pub fn staged_count(&self) -> usize {
        self.staged.len()
    }

    /// Takes all of a message's deliveries, which commit together.
    #[inline]
    pub fn accept<'a>(
        &mut self,
        message: &Message,
        route: u32,
        destinations: impl Destinations<'a>,
        account: &mut Account,
        pass: Pass<'_>,
    ) {
        if self.held_back.contains_key(&route)
            || (self.stage(message, route, destinations.clone(), account, pass)).is_err()
        {
            self.held_back.entry(route).or_default().push_back(Parcel {
                message: message.copy_for(message.origin),
                route,
                destinations: destinations
                    .map(|(target, address)| (target, address.clone()))
                    .collect(),
            });
        }
    }

    /// Lets in what the quotas have room for by now.
    pub fn retry_held_back(&mut self, account: &mut Account, pass: Pass<'_>) {
        if self.held_back.is_empty() {
            return;
        }
        account.await_room();
        let mut held_back = std::mem::take(&mut self.held_back);
        held_back.retain(|&route, parcels| {
            while let Some(parcel) = parcels.front() {
                if let Err(target) =
                    self.stage(&parcel.message, route, parcel.destinations(), account, pass)
                {
                    self.log_full(target, pass);
                    return true;
                }
                parcels.pop_front();
            }
            false
        });
        self.held_back = held_back;
    }

    /// Gives up the messages whose lease has ended, before a commit can take them. Returns the target and the serial
    /// of each of their deliveries.
    pub fn abandon_lapsed(
        &mut self,
        account: &mut Account,
        handoff: &mut Handoff,
        pass: Pass<'_>,
    ) -> Vec<(u32, u64)> {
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
                        .map(|(target, _)| (target, parcel.message.serial)),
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
        for (target, mut part) in self.builder.take().iter().flat_map(Segment::parts) {
            let binding = topology.target(target).binding_index;
            while let Some(stored) = part.next() {
                let route = &part.routes()[stored.route as usize];
                let own = topology.target_for(binding, route);
                // The builder knows a target by the names that it first came with.
                let own =
                    own.filter(|&own| topology.route(topology.target(own).route).id == **route);
                let target = own.unwrap_or(target);
                if lapsed.contains(&stored.stamp.serial) {
                    account.refund(binding, 1, stored.bytes);
                    abandoned.push((target, stored.stamp.serial));
                    continue;
                }
                let destination = Destination {
                    target,
                    route,
                    binding: &topology.bindings[binding as usize].id,
                    address: &stored.address,
                };
                self.builder
                    .push(stored.stamp, &stored.envelope, [destination].into_iter());
                // Its record has another size than the frame that it came in, and that is what will be refunded.
                account.recharge(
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

    /// The error is a target whose quota is full.
    #[inline]
    fn stage<'a>(
        &mut self,
        message: &Message,
        route: u32,
        destinations: impl Destinations<'a>,
        account: &mut Account,
        pass: Pass<'_>,
    ) -> Result<(), u32> {
        let placed = &pass.topology.routes[route as usize];
        let (policy, size_bytes) = (
            &placed.route.policy,
            outbox::delivery_bytes(&message.envelope),
        );
        let targets = destinations.clone().map(|(target, _)| target);
        let binding_of = |target| pass.topology.target(target).binding_index;
        if let Some(full) = targets
            .clone()
            .find(|&target| !account.has_room(binding_of(target), size_bytes, policy))
        {
            return Err(full);
        }
        targets
            .clone()
            .for_each(|target| account.charge(binding_of(target), size_bytes, policy));

        let destinations = destinations.map(|(target, address)| Destination {
            target,
            route: &placed.route.id,
            binding: &pass.topology.bindings[binding_of(target) as usize].id,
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

    fn log_full(&mut self, target: u32, pass: Pass<'_>) {
        if pass.now.moment >= self.next_log {
            self.next_log = pass.now.moment + FULL_LOG_INTERVAL;
            let target = pass.topology.target(target);
            tracing::warn!(
                route = ?pass.topology.route(target.route).id,
                binding = ?target.binding.id,
                "the outbox is full, so the source is held back; see `max_outbox_depth` and `max_outbox_bytes`"
            );
        }
    }
}
