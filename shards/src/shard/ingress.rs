//! Ingress: a received message gets a slot in its source's window and a shard to be routed on,
//! and is acknowledged when that slot is safe.

use std::collections::VecDeque;

use shardbridge_core::plan::Ordering;
use shardbridge_core::ports::{Arrival, Fault, Room};
use shardbridge_core::reason::{Reason, ReasonCode};
use shardbridge_core::time::Moment;
use smallvec::SmallVec;

use super::window::{Share, Slot, Window};
use super::{Pass, Shard};
use crate::fence::UNFENCED;
use crate::metrics::Stage;
use crate::topology::{DELIVERY_COST_BYTES, PlacedLink};
use crate::work::{Ending, Job, Message, Origin, Waiter};

/// A batch up to this size is cheaper to route on the spot than to hand over and take back.
const LIGHT_BATCH: Room = Room {
    messages: 32,
    bytes: 16 << 10,
};

/// Messages without a key go to each shard in runs of this length.
const SPREAD_RUN: u64 = 32;

/// The receiving side of a link.
pub(super) struct Inlet {
    pub window: Window,
    /// Arrivals behind one whose route is at its `max_in_flight`, or whose routes have no memory.
    waiting: VecDeque<(Arrival, Moment)>,
    waiting_bytes: usize,
    /// The fencing token that its link was opened under.
    pub token: u64,
    /// Whether a message has been given up, which only a new connection brings again.
    pub must_reconnect: bool,
    /// Whether it may take a message beyond its limits, as all that it holds has been refused.
    pub needs_witness: bool,
    acknowledged: u64,
}

impl Inlet {
    pub fn new(link: &PlacedLink) -> Self {
        Self {
            window: Window::new(link.plan.ordered_acks),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            token: UNFENCED,
            must_reconnect: false,
            needs_witness: false,
            acknowledged: 0,
        }
    }

    /// How many messages have left the window so far.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Leaves all that is unacknowledged to the source.
    pub fn void(&mut self) {
        self.window.void();
        self.waiting.clear();
        self.waiting_bytes = 0;
    }

    /// Follows a reload that has moved the receivers of the messages that still wait.
    pub fn renumber(&mut self, old: &PlacedLink, new: &PlacedLink) {
        for (arrival, _) in &mut self.waiting {
            let ids = arrival
                .receivers
                .iter()
                .filter_map(|&position| old.plan.receivers.get(usize::from(position)));
            let positions =
                ids.filter_map(|was| new.plan.receivers.iter().position(|is| is.id == was.id));
            arrival.receivers = positions.map(|position| position as u16).collect();
        }
    }

    #[inline]
    pub fn complete(&mut self, slot: u32, ending: Ending) {
        if ending == Ending::Abandoned && !self.window.is_void(slot) {
            self.void();
            self.must_reconnect = true;
        }
        self.window.complete(slot);
    }

    pub fn len(&self) -> usize {
        self.window.len() + self.waiting.len()
    }

    /// What it has unacknowledged.
    pub fn held(&self) -> Room {
        Room {
            messages: self.len(),
            bytes: self.window.size_bytes() + self.waiting_bytes,
        }
    }

    pub fn room(&self, link: &PlacedLink) -> Room {
        let (held, least) = (
            self.held(),
            usize::from(self.needs_witness && self.waiting.is_empty()),
        );
        Room {
            messages: link
                .window
                .messages
                .saturating_sub(held.messages)
                .max(least),
            bytes: link.window.bytes.saturating_sub(held.bytes).max(least),
        }
    }
}

/// What a route has unacknowledged, kept on the shard of its source.
#[derive(Clone, Copy, Default)]
pub(super) struct RouteLoad {
    in_flight: usize,
    handed_off: usize,
}

fn routes_of<'a>(link: &'a PlacedLink, receivers: &'a [u16]) -> impl Iterator<Item = u32> + 'a {
    receivers
        .iter()
        .filter_map(|&receiver| link.routes_by_receiver.get(usize::from(receiver)))
        .flatten()
        .copied()
}

impl Shard {
    /// Takes in what waited for room, and then `arrivals`.
    pub(super) fn admit(&mut self, link: usize, arrivals: &mut Vec<Arrival>, pass: Pass<'_>) {
        while !self.is_held()
            && (self.inlets[link].waiting.front())
                .is_some_and(|(arrival, _)| self.fits(link, arrival, pass))
        {
            self.admit_first_waiting(link, pass);
        }

        let is_light = arrivals.len() <= LIGHT_BATCH.messages
            && arrivals
                .iter()
                .map(|arrival| arrival.envelope.size_bytes())
                .sum::<usize>()
                <= LIGHT_BATCH.bytes;
        for arrival in arrivals.drain(..) {
            if self.inlets[link].waiting.is_empty() && self.fits(link, &arrival, pass) {
                self.admit_one(link, arrival, pass.now.moment, is_light, pass);
            } else {
                self.inlets[link].waiting_bytes += arrival.envelope.size_bytes();
                self.inlets[link]
                    .waiting
                    .push_back((arrival, pass.now.moment));
            }
        }
    }

    /// Takes in what waits, whether or not there is room, up to the first message of a route that a pause has closed.
    pub(super) fn admit_all_waiting(&mut self, link: usize, pass: Pass<'_>) {
        while let Some((arrival, _)) = self.inlets[link].waiting.front()
            && !routes_of(&pass.topology.links[link], &arrival.receivers)
                .any(|route| self.pauses.is_closed(route))
        {
            self.admit_first_waiting(link, pass);
        }
    }

    fn admit_first_waiting(&mut self, link: usize, pass: Pass<'_>) {
        let inlet = &mut self.inlets[link];
        if let Some((arrival, received)) = inlet.waiting.pop_front() {
            inlet.waiting_bytes -= arrival.envelope.size_bytes();
            self.admit_one(link, arrival, received, false, pass);
        }
    }

    /// Acknowledges what has become safe. True if that let a waiting message in.
    pub(super) fn acknowledge(&mut self, link: usize, pass: Pass<'_>) -> bool {
        let (inlet, hosted) = (&mut self.inlets[link], &mut self.links[link]);
        let mut freed = false;
        while let Some(slot) = inlet.window.pop_safe() {
            if let (Some(hosted), Some(receipt)) = (&mut *hosted, slot.receipt) {
                hosted.link.acknowledge(receipt);
            }
            inlet.acknowledged += 1;
            for share in &slot.shares {
                let load = &mut self.loads[share.route as usize];
                load.in_flight -= 1;
                load.handed_off -= usize::from(share.handed_off);
                let metrics = &mut self.exits.metrics[share.route as usize];
                metrics.record(Stage::SourceAck, pass.now.moment - slot.received, 1);
            }
            freed = true;
        }
        freed && !inlet.waiting.is_empty()
    }

    #[inline]
    fn fits(&self, link: usize, arrival: &Arrival, pass: Pass<'_>) -> bool {
        let (placed, inlet) = (&pass.topology.links[link], &self.inlets[link]);
        let has_memory =
            inlet.window.size_bytes() < placed.window.bytes.max(1) || inlet.needs_witness;
        has_memory
            && routes_of(placed, &arrival.receivers).all(|route| {
                let limit = pass.topology.routes[route as usize].unacknowledged_max;
                (self.loads[route as usize].in_flight < limit || inlet.needs_witness)
                    && !self.pauses.is_closed(route)
            })
    }

    #[inline]
    fn admit_one(
        &mut self,
        link: usize,
        arrival: Arrival,
        received: Moment,
        is_light: bool,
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
        self.inlets[link].needs_witness = false;
        let slot = self.inlets[link].window.open(Slot {
            receipt: Some(receipt),
            received,
            // Each further route has a delivery of its own, and may copy the payload.
            size_bytes: envelope.size_bytes() * route_count.max(1)
                + DELIVERY_COST_BYTES * route_count.saturating_sub(1),
            shares: SmallVec::new(),
            awaited: route_count.max(1) as u32,
        });
        let origin = Origin {
            shard: self.index as u16,
            waiter: Waiter::Source {
                link: link as u32,
                slot,
            },
        };
        let message = Message {
            envelope,
            origin,
            key: None,
            serial: 0,
            token: self.inlets[link].token,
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
            return self.exits.end_unclaimed(message, reason, payload, pass);
        };
        let mut route = first;
        for next in routes {
            self.start_copy(&message, route, fault.as_deref(), is_light, pass);
            route = next;
        }
        self.start(Job { message, route }, fault.as_deref(), is_light, pass);
    }

    #[inline(never)]
    fn start_copy(
        &mut self,
        message: &Message,
        route: u32,
        fault: Option<&Fault>,
        is_light: bool,
        pass: Pass<'_>,
    ) {
        let message = message.copy_for(message.origin);
        self.start(Job { message, route }, fault, is_light, pass);
    }

    /// Starts one route's work on a message, here or on the shard of its key.
    #[inline(always)]
    fn start(&mut self, mut job: Job, fault: Option<&Fault>, is_light: bool, pass: Pass<'_>) {
        self.serial = self.serial.wrapping_add(1);
        job.message.serial = self.serial;
        let route = pass.topology.route(job.route);
        // Under strict ordering, messages without a key are one sequence rather than none.
        job.message.key = route
            .key(&job.message.envelope)
            .or((route.ordering == Ordering::Strict).then_some(0));

        let shard = if fault.is_some() {
            self.index
        } else {
            self.routing_shard(&job, is_light, pass)
        };
        let share = Share {
            route: job.route,
            handed_off: shard != self.index,
        };
        if let Waiter::Source { link, slot } = job.message.origin.waiter {
            self.inlets[link as usize].window.add_share(slot, share);
        }
        let load = &mut self.loads[job.route as usize];
        load.in_flight += 1;
        load.handed_off += usize::from(share.handed_off);
        self.exits.metrics[job.route as usize].counts.received += 1;

        match fault {
            Some(fault) => self.exits.end_faulty(job, fault.clone(), pass),
            None if share.handed_off => self.exits.handoff.batch_for(shard).jobs.push(job),
            None => self.route(job, pass),
        }
    }

    #[inline]
    fn routing_shard(&self, job: &Job, is_light: bool, pass: Pass<'_>) -> usize {
        let topology = pass.topology;
        let placed = &topology.routes[job.route as usize];
        // The source's whole order is kept by taking one way. A late key is known only after the parse or the
        // processors, which are most of the routing.
        if topology.shard_count == 1
            || placed.route.keeps_source_order
            || placed.route.has_late_key()
        {
            return self.index;
        }
        let keeps_order_here =
            || placed.ends_on_source_shard && self.loads[job.route as usize].handed_off == 0;
        match job.message.key {
            Some(_) if is_light && keeps_order_here() => self.index,
            Some(key) if placed.spares_source_shard => topology.shard_sparing(self.index, key),
            Some(key) => topology.shard_of(key),
            None if is_light => self.index,
            None => (job.message.serial / SPREAD_RUN % topology.shard_count as u64) as usize,
        }
    }
}
