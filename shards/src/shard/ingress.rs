//! Ingress: a received message gets a slot in its source's window and a shard to be routed on,
//! and is acknowledged when that slot is safe.

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{Arrival, Fault, Room};
use shardbridge_core::routing::Ordering;
use shardbridge_core::time::Moment;
use smallvec::SmallVec;
use typed_index_collections::TiVec;

use super::egress::{Egress, Onward};
use super::exits::Exits;
use super::link::{Inlet, Links, Share, Slot};
use super::pass::Pass;
use super::router::Router;
use super::work::{Job, Message, Origin, Waiter};
use crate::observe::metrics::Stage;
use crate::topology::{DELIVERY_COST_BYTES, LinkIndex, PlacedLink, RouteIndex, Topology};

/// A batch up to this size is cheaper to route on the spot than to hand over and take back.
const LIGHT_BATCH: Room = Room {
    messages: 32,
    bytes: 16 << 10,
};

/// Messages without a key go to each shard in runs of this length.
const SPREAD_RUN: u64 = 32;

/// What a route has unacknowledged, kept on the shard of its source.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct RouteLoad {
    in_flight: usize,
    handed_off: usize,
}

fn routes_of<'a>(
    link: &'a PlacedLink,
    receivers: &'a [u16],
) -> impl Iterator<Item = RouteIndex> + 'a {
    receivers
        .iter()
        .filter_map(|&receiver| link.routes_by_receiver.get(usize::from(receiver)))
        .flatten()
        .copied()
}

/// The parts of a shard that an admitted message goes through.
pub(super) struct Routing<'a> {
    pub router: &'a mut Router,
    pub egress: &'a mut Egress,
    pub to: Onward<'a>,
}

pub(super) struct Ingress {
    loads: TiVec<RouteIndex, RouteLoad>,
    /// That of the latest message. It starts at random, so that no two runs store the same one.
    serial: u64,
}

impl Ingress {
    pub fn new(serial: u64) -> Self {
        Self {
            loads: TiVec::new(),
            serial,
        }
    }

    pub fn adopt(&mut self, topology: &Topology) {
        self.loads
            .resize(topology.routes.len(), RouteLoad::default());
    }

    /// Takes in what waited for room, and then what the link has just brought.
    pub fn admit(&mut self, link: LinkIndex, next: &mut Routing<'_>, pass: Pass<'_>) {
        let placed = &pass.topology.links[link];
        while let inlet = next.to.links[link].inlet()
            && !pass.orders.is_held()
            && (inlet.first_waiting())
                .is_some_and(|arrival| self.fits(placed, inlet, arrival, pass))
        {
            self.admit_first_waiting(link, next, pass);
        }

        let mut arrivals = std::mem::take(next.to.links.arrivals());
        let sizes = arrivals.iter().map(|arrival| arrival.envelope.size_bytes());
        let is_light =
            arrivals.len() <= LIGHT_BATCH.messages && sizes.sum::<usize>() <= LIGHT_BATCH.bytes;
        for arrival in arrivals.drain(..) {
            let inlet = next.to.links[link].inlet_mut();
            if inlet.first_waiting().is_none() && self.fits(placed, inlet, &arrival, pass) {
                self.admit_one(link, arrival, pass.now.moment, is_light, next, pass);
            } else {
                inlet.keep_waiting(arrival, pass.now.moment);
            }
        }
        *next.to.links.arrivals() = arrivals;
    }

    /// Takes in what waits, whether or not there is room, up to the first message of a route that a pause has closed.
    pub fn admit_all_waiting(&mut self, link: LinkIndex, next: &mut Routing<'_>, pass: Pass<'_>) {
        while let Some(arrival) = next.to.links[link].inlet().first_waiting()
            && !routes_of(&pass.topology.links[link], &arrival.receivers)
                .any(|route| pass.orders.pauses.is_closed(route))
        {
            self.admit_first_waiting(link, next, pass);
        }
    }

    /// Frees the room of a message that has been acknowledged.
    #[inline]
    pub fn release(&mut self, slot: &Slot, exits: &mut Exits, now: Moment) {
        for share in &slot.shares {
            let load = &mut self.loads[share.route];
            load.in_flight -= 1;
            load.handed_off -= usize::from(share.handed_off);
            exits
                .metrics(share.route)
                .record(Stage::SourceAck, now - slot.received, 1);
        }
    }

    pub fn check_invariants(&self, links: &Links) {
        let mut loads: TiVec<RouteIndex, _> = vec![RouteLoad::default(); self.loads.len()].into();
        for share in links.iter().flat_map(|slot| slot.inlet().window().shares()) {
            loads[share.route].in_flight += 1;
            loads[share.route].handed_off += usize::from(share.handed_off);
        }
        assert_eq!(
            self.loads, loads,
            "a route's load is its shares in the windows"
        );
    }

    fn admit_first_waiting(&mut self, link: LinkIndex, next: &mut Routing<'_>, pass: Pass<'_>) {
        if let Some((arrival, received)) = next.to.links[link].inlet_mut().take_waiting() {
            self.admit_one(link, arrival, received, false, next, pass);
        }
    }

    #[inline]
    fn fits(&self, placed: &PlacedLink, inlet: &Inlet, arrival: &Arrival, pass: Pass<'_>) -> bool {
        let is_exempt = inlet.needs_witness();
        (inlet.window().size_bytes() < placed.window.bytes.max(1) || is_exempt)
            && routes_of(placed, &arrival.receivers).all(|route| {
                let limit = pass.topology.routes[route].unacknowledged_max;
                (self.loads[route].in_flight < limit || is_exempt)
                    && !pass.orders.pauses.is_closed(route)
            })
    }

    #[inline]
    fn admit_one(
        &mut self,
        link: LinkIndex,
        arrival: Arrival,
        received: Moment,
        is_light: bool,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) {
        let Arrival {
            envelope,
            receipt,
            receivers,
            fault,
        } = arrival;
        let placed = &pass.topology.links[link];
        let route_count = routes_of(placed, &receivers).count();
        let inlet = next.to.links[link].inlet_mut();
        let slot = inlet.open(Slot {
            receipt: Some(receipt),
            received,
            // Each further route has a delivery of its own, and may copy the payload.
            size_bytes: envelope.size_bytes() * route_count.max(1)
                + DELIVERY_COST_BYTES * route_count.saturating_sub(1),
            shares: SmallVec::new(),
            awaited: route_count.max(1) as u32,
        });
        let origin = Origin {
            shard: pass.orders.shard as u16,
            waiter: Waiter::Source { link, slot },
        };
        let message = Message {
            envelope,
            origin,
            key: None,
            serial: 0,
            token: inlet.token(),
            received,
        };

        let mut routes = routes_of(placed, &receivers);
        let Some(first) = routes.next() else {
            let unclaimed = || {
                Reason::new(
                    ReasonCode::Unmatched,
                    "no receiver with a route subscribes to its source",
                )
            };
            let (reason, payload) = fault.map_or_else(
                || (unclaimed(), None),
                |fault| (fault.reason, fault.payload),
            );
            return next.to.exits.end_unclaimed(message, reason, payload, pass);
        };
        let mut route = first;
        for other in routes {
            self.start_copy(&message, route, fault.as_deref(), is_light, next, pass);
            route = other;
        }
        self.start(
            Job { message, route },
            fault.as_deref(),
            is_light,
            next,
            pass,
        );
    }

    #[inline(never)]
    fn start_copy(
        &mut self,
        message: &Message,
        route: RouteIndex,
        fault: Option<&Fault>,
        is_light: bool,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) {
        let message = message.copy_for(message.origin);
        self.start(Job { message, route }, fault, is_light, next, pass);
    }

    /// Starts one route's work on a message, here or on the shard of its key.
    #[inline(always)]
    fn start(
        &mut self,
        mut job: Job,
        fault: Option<&Fault>,
        is_light: bool,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) {
        self.serial = self.serial.wrapping_add(1);
        job.message.serial = self.serial;
        let route = pass.topology.route(job.route);
        // Under strict ordering, messages without a key are one sequence rather than none.
        job.message.key = route
            .key(&job.message.envelope)
            .or((route.ordering == Ordering::Strict).then_some(0));

        let shard = if fault.is_some() {
            pass.orders.shard
        } else {
            self.routing_shard(&job, is_light, pass)
        };
        let share = Share {
            route: job.route,
            handed_off: shard != pass.orders.shard,
        };
        if let Waiter::Source { link, slot } = job.message.origin.waiter {
            next.to.links[link].inlet_mut().add_share(slot, share);
        }
        let load = &mut self.loads[job.route];
        load.in_flight += 1;
        load.handed_off += usize::from(share.handed_off);
        next.to.exits.metrics(job.route).counts.received += 1;

        match fault {
            Some(fault) => next.to.exits.end_faulty(job, fault.clone(), pass),
            None if share.handed_off => next.to.exits.handoff().batch_for(shard).jobs.push(job),
            None => next.router.route(job, next.egress, &mut next.to, pass),
        }
    }

    #[inline]
    fn routing_shard(&self, job: &Job, is_light: bool, pass: Pass<'_>) -> usize {
        let topology = pass.topology;
        let placed = &topology.routes[job.route];
        // The source's whole order is kept by taking one way. A late key is known only after the parse or the
        // processors, which are most of the routing.
        if topology.shard_count == 1
            || placed.route.keeps_source_order
            || placed.route.has_late_key()
        {
            return pass.orders.shard;
        }
        let keeps_order_here =
            || placed.ends_on_source_shard && self.loads[job.route].handed_off == 0;
        match job.message.key {
            Some(_) if is_light && keeps_order_here() => pass.orders.shard,
            Some(key) if placed.spares_source_shard => {
                topology.shard_sparing(pass.orders.shard, key)
            }
            Some(key) => topology.shard_of(key),
            None if is_light => pass.orders.shard,
            None => (job.message.serial / SPREAD_RUN % topology.shard_count as u64) as usize,
        }
    }
}
