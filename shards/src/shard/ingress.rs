//! Ingress: a received message gets a slot in its source's window and a shard to be routed on,
//! and is acknowledged when that slot is safe.

use shardbridge_core::message::{Envelope, Reason, ReasonCode};
use shardbridge_core::ports::{Arrival, Fault, Io, Receipt};
use shardbridge_core::routing::Ordering;
use shardbridge_core::time::Moment;
use smallvec::SmallVec;
use typed_index_collections::TiVec;

use super::egress::{Egress, Onward};
use super::exits::Exits;
use super::link::{Inlet, Links, Slot};
use super::pass::Pass;
use super::reorder::Reorder;
use super::router::Router;
use super::sharing::{Placement, Sharing};
use super::work::{Decided, Job, Message, Origin, Position, Waiter};
use crate::observe::metrics::Stage;
use crate::topology::{DELIVERY_COST_BYTES, LinkIndex, PlacedLink, RouteIndex, Topology};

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

/// The route of an ordinary arrival, which is sound and has just one.
#[inline(always)]
fn only_route(link: &PlacedLink, arrival: &Arrival) -> Option<RouteIndex> {
    let (&[receiver], None) = (&arrival.receivers[..], &arrival.fault) else {
        return None;
    };
    let &[route] = &link.routes_by_receiver.get(usize::from(receiver))?[..] else {
        return None;
    };
    Some(route)
}

/// Gives a message its slot in the window of its link.
#[inline(always)]
fn open_slot(
    (link, inlet): (LinkIndex, &mut Inlet),
    envelope: Envelope,
    receipt: Receipt,
    routes: SmallVec<[RouteIndex; 4]>,
    received: Moment,
    pass: Pass<'_>,
) -> Message {
    let copies = routes.len().max(1);
    let slot = inlet.open(Slot {
        receipt: Some(receipt),
        received,
        // Each further route has a delivery of its own, and may copy the payload.
        size_bytes: envelope.size_bytes() * copies + DELIVERY_COST_BYTES * (copies - 1),
        routes,
        awaited: copies as u32,
    });
    let origin = Origin {
        shard: pass.orders.shard as u16,
        waiter: Waiter::Source { link, slot },
    };
    Message {
        envelope,
        origin,
        key: None,
        serial: 0,
        token: inlet.token(),
        received,
    }
}

/// The parts of a shard that an admitted message goes through.
pub(super) struct Routing<'a> {
    pub router: &'a mut Router,
    pub egress: &'a mut Egress,
    pub to: Onward<'a>,
}

pub(super) struct Ingress {
    /// What each route has unacknowledged.
    loads: TiVec<RouteIndex, usize>,
    sharing: Sharing,
    reorder: Reorder,
    /// How many messages came with the one at hand.
    batch_len: usize,
    /// That of the latest message. It starts at random, so that no two runs store the same one.
    serial: u64,
}

impl Ingress {
    pub fn new(serial: u64) -> Self {
        Self {
            loads: TiVec::new(),
            sharing: Sharing::default(),
            reorder: Reorder::default(),
            batch_len: 0,
            serial,
        }
    }

    pub fn adopt(&mut self, topology: &Topology) {
        self.loads.resize(topology.routes.len(), 0);
        self.sharing.adopt(topology);
        self.reorder.adopt(topology);
    }

    /// Takes in what waited for room, and then what the link has just brought.
    pub fn admit(
        &mut self,
        link: LinkIndex,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        let placed = &pass.topology.links[link];
        self.batch_len = next.to.links.arrivals().len() + next.to.links[link].inlet().waiting_len();
        while let inlet = next.to.links[link].inlet()
            && !pass.orders.is_held()
            && (inlet.first_waiting())
                .is_some_and(|arrival| self.fits(placed, inlet, arrival, pass))
        {
            self.admit_first_waiting(link, next, io, pass);
        }

        let mut arrivals = std::mem::take(next.to.links.arrivals());
        for arrival in arrivals.drain(..) {
            let inlet = next.to.links[link].inlet_mut();
            if inlet.first_waiting().is_some() {
                inlet.keep_waiting(arrival, pass.now.moment);
            } else if let Some(route) = only_route(placed, &arrival)
                && inlet.window().size_bytes() < placed.window.bytes
                && self.has_room_for(route, pass)
            {
                let Arrival {
                    envelope, receipt, ..
                } = arrival;
                let routes = SmallVec::from_buf_and_len([route; _], 1);
                let message = open_slot(
                    (link, inlet),
                    envelope,
                    receipt,
                    routes,
                    pass.now.moment,
                    pass,
                );
                self.start(link, Job { message, route }, None, next, io, pass);
            } else if self.fits(placed, inlet, &arrival, pass) {
                self.admit_one(link, arrival, pass.now.moment, next, io, pass);
            } else {
                inlet.keep_waiting(arrival, pass.now.moment);
            }
        }
        *next.to.links.arrivals() = arrivals;
    }

    /// Takes in what waits, whether or not there is room, up to the first message of a route that a pause has closed.
    pub fn admit_all_waiting(
        &mut self,
        link: LinkIndex,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        while let Some(arrival) = next.to.links[link].inlet().first_waiting()
            && !routes_of(&pass.topology.links[link], &arrival.receivers)
                .any(|route| pass.orders.pauses.is_closed(route))
        {
            self.admit_first_waiting(link, next, io, pass);
        }
    }

    /// Frees the room of a message that has been acknowledged.
    #[inline]
    pub fn release(&mut self, slot: &Slot, exits: &mut Exits, now: Moment) {
        for &route in &slot.routes {
            self.loads[route] -= 1;
            exits
                .metrics(route)
                .record(Stage::SourceAck, now - slot.received, 1);
        }
    }

    pub fn check_invariants(&self, links: &Links) {
        let mut loads: TiVec<RouteIndex, _> = vec![0; self.loads.len()].into();
        self.reorder.check_invariants();
        for route in links.iter().flat_map(|slot| slot.inlet().window().routes()) {
            loads[route] += 1;
        }
        assert_eq!(
            self.loads, loads,
            "a route's load is its messages in the windows"
        );
    }

    fn admit_first_waiting(
        &mut self,
        link: LinkIndex,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        if let Some((arrival, received)) = next.to.links[link].inlet_mut().take_waiting() {
            self.admit_one(link, arrival, received, next, io, pass);
        }
    }

    #[inline]
    fn fits(&self, placed: &PlacedLink, inlet: &Inlet, arrival: &Arrival, pass: Pass<'_>) -> bool {
        let is_exempt = inlet.needs_witness();
        (inlet.window().size_bytes() < placed.window.bytes.max(1) || is_exempt)
            && routes_of(placed, &arrival.receivers).all(|route| {
                self.has_room_for(route, pass)
                    || (is_exempt && !pass.orders.pauses.is_closed(route))
            })
    }

    #[inline(always)]
    fn has_room_for(&self, route: RouteIndex, pass: Pass<'_>) -> bool {
        self.loads[route] < pass.topology.routes[route].unacknowledged_max
            && !pass.orders.pauses.is_closed(route)
    }

    #[inline(never)]
    fn admit_one(
        &mut self,
        link: LinkIndex,
        arrival: Arrival,
        received: Moment,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        let Arrival {
            envelope,
            receipt,
            receivers,
            fault,
        } = arrival;
        let placed = &pass.topology.links[link];
        let inlet = next.to.links[link].inlet_mut();
        let message = open_slot(
            (link, inlet),
            envelope,
            receipt,
            routes_of(placed, &receivers).collect(),
            received,
            pass,
        );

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
            let message = message.copy_for(message.origin);
            self.start_apart(
                link,
                Job { message, route },
                fault.as_deref(),
                next,
                io,
                pass,
            );
            route = other;
        }
        self.start_apart(
            link,
            Job { message, route },
            fault.as_deref(),
            next,
            io,
            pass,
        );
    }

    #[inline(never)]
    fn start_apart(
        &mut self,
        link: LinkIndex,
        job: Job,
        fault: Option<&Fault>,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        self.start(link, job, fault, next, io, pass);
    }

    /// Starts one route's work on a message, here or on another shard.
    #[inline(always)]
    fn start(
        &mut self,
        link: LinkIndex,
        mut job: Job,
        fault: Option<&Fault>,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        self.serial = self.serial.wrapping_add(1);
        job.message.serial = self.serial;
        let route = pass.topology.route(job.route);
        // Under strict ordering, messages without a key are one sequence rather than none.
        job.message.key = route
            .key(&job.message.envelope)
            .or((route.ordering == Ordering::Strict).then_some(0));

        self.loads[job.route] += 1;
        next.to.exits.metrics(job.route).counts.received += 1;

        if let Some(fault) = fault {
            return next.to.exits.end_faulty(job, fault.clone(), pass);
        }
        let size_bytes = job.message.envelope.size_bytes();
        let placement = match pass.topology.shard_count {
            1 => Placement::Here,
            // The window must learn of its size before it takes the next.
            _ if route.may_swell(&job.message.envelope) => Placement::Here,
            _ => self.sharing.place(job.route, size_bytes, self.batch_len),
        };
        if placement == Placement::Here && self.reorder.is_clear(link) {
            next.router.route(job, next.egress, &mut next.to, pass);
        } else {
            self.start_in_line(link, job, placement, next, io, pass);
        }
    }

    #[inline(never)]
    fn start_in_line(
        &mut self,
        link: LinkIndex,
        job: Job,
        placement: Placement,
        next: &mut Routing<'_>,
        io: &mut dyn Io,
        pass: Pass<'_>,
    ) {
        let position = self.reorder.reserve(link);
        let decided = match placement {
            Placement::Shared(shard) => {
                return next
                    .to
                    .exits
                    .handoff()
                    .batch_for(shard)
                    .jobs
                    .push((position, job));
            }
            Placement::Here => next.router.decide(job, next.to.exits, pass),
            Placement::Timed => {
                let (route, size_bytes) = (job.route, job.message.envelope.size_bytes());
                let start = io.stopwatch();
                let decided = next.router.decide(job, next.to.exits, pass);
                self.sharing
                    .note(route, size_bytes, io.stopwatch() - start, pass);
                decided
            }
        };
        self.take_back(position, decided, next, pass);
    }

    /// Takes a decision, and acts on all that no longer waits for an earlier one.
    pub fn take_back(
        &mut self,
        position: Position,
        decided: Decided,
        next: &mut Routing<'_>,
        pass: Pass<'_>,
    ) {
        self.reorder.fill(position, decided);
        while let Some(decided) = self.reorder.pop(position.link) {
            next.router
                .carry_out(decided, next.egress, &mut next.to, pass);
        }
    }

    /// Whether no message is away to be routed.
    pub fn is_settled(&self) -> bool {
        self.reorder.is_empty()
    }
}
