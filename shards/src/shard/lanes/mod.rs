//! Lanes: each binding's way from routing to its outlet, on the shard of its sender.
//!
//! A delivery that keeps its source waiting goes straight to the outlet, waits here for room or for the backlog
//! ahead of it, or is diverted to the outbox. All of a binding's deliveries pass this one point, which is what keeps
//! their order when the [`switch`] changes their path.

mod occupancy;
mod switch;

use std::collections::VecDeque;

use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use self::occupancy::Occupancy;
pub(super) use self::switch::PATIENCE_MAX;
use self::switch::{Signs, Switch};
use super::outbox::Outbox;
use super::pass::Pass;
use super::work::Delivery;
use crate::topology::{BindingIndex, Spill, Topology};

/// With `max_in_flight`, this bounds what a source that cannot wait has in an outlet.
const WINDOW_BYTES: usize = 8 << 20;
/// The share of `memory_budget` that is for refused deliveries.
const ASIDE_BUDGET_DIVISOR: usize = 8;
/// What one lane may set aside while its shard has room, and what it may regardless.
const ASIDE_BYTES_MAX: usize = 16 << 20;
const ASIDE_BYTES_ASSURED: usize = 64 << 10;
/// What a refused delivery takes in memory beside its bytes.
const ASIDE_COST_BYTES: usize = 1 << 10;

/// A delivery's place in the counts of its lane, for as long as it is in an outlet.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    binding: BindingIndex,
    size_bytes: u32,
    /// Its cohort in the window, unless it is set aside.
    cohort: Option<bool>,
    holds_source: bool,
}

impl Seat {
    pub fn is_aside(self) -> bool {
        self.cohort.is_none()
    }

    pub fn holds_source(self) -> bool {
        self.holds_source
    }

    fn aside_bytes(self) -> usize {
        self.size_bytes as usize + ASIDE_COST_BYTES
    }
}

struct Queued {
    delivery: Delivery,
    since: Moment,
    /// How many of the binding's records the outbox must have handed out before it.
    after: u64,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Queued>,
    window: Occupancy,
    aside: usize,
    aside_bytes: usize,
    /// Those in an outlet that keep a source waiting.
    holding: usize,
    /// Whether the last look for deliveries to store has found all that a later one would.
    is_swept: bool,
    silent_since: Moment,
    last_accepted_send: u64,
    switch: Switch,
    is_stuck: bool,
    is_listed: bool,
}

impl Lane {
    #[inline]
    fn has_room(&self, delivery: &Delivery, topology: &Topology) -> bool {
        let leg = topology.leg(delivery.leg);
        // Any other source is held back by its own window.
        leg.spill != Spill::WhenLate
            || (self.window.len() < topology.bindings[leg.binding_index].max_in_flight
                && self.window.size_bytes() < WINDOW_BYTES)
    }

    fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.window.len() + self.aside == 0
    }
}

/// The lanes of a shard.
#[derive(Default)]
pub(super) struct Lanes {
    lanes: TiVec<BindingIndex, Lane>,
    /// Those that get a look in each turn.
    listed: Vec<BindingIndex>,
    aside_bytes: usize,
    sends: u64,
    has_made_room: bool,
    has_news: bool,
}

impl Lanes {
    /// Follows the bindings of `topology`.
    pub fn adopt(&mut self, topology: &Topology) {
        self.lanes
            .resize_with(topology.bindings.len(), Lane::default);
        for binding in self.lanes.keys() {
            let lane = &mut self.lanes[binding];
            if !lane.is_empty() {
                (lane.switch.has_leftovers, lane.is_swept) = (true, false);
                self.list(binding);
            }
        }
    }

    /// Whether a delivery may go straight to its outlet, if the outbox has nothing ahead of it.
    #[inline(always)]
    pub fn is_open(&self, delivery: &Delivery, pass: Pass<'_>) -> bool {
        let leg = pass.topology.leg(delivery.leg);
        let lane = &self.lanes[leg.binding_index];
        lane.queue.is_empty()
            && !lane.switch.diverts(leg.spill)
            && lane.has_room(delivery, pass.topology)
    }

    pub fn diverts(&self, binding: BindingIndex, spill: Spill) -> bool {
        self.lanes[binding].switch.diverts(spill)
    }

    pub fn has_queue(&self, binding: BindingIndex) -> bool {
        !self.lanes[binding].queue.is_empty()
    }

    pub fn is_diverted(&self, binding: BindingIndex) -> bool {
        self.lanes[binding].switch.is_diverted()
    }

    /// Sends what spills as readily as `spill` through the outbox from now on. The caller must store what is held.
    pub fn divert(&mut self, binding: BindingIndex, spill: Spill, now: Moment) {
        self.lanes[binding].switch.divert(spill, now);
        self.list(binding);
    }

    /// Keeps a delivery until there is room, and the outbox has handed out `after` records of its binding.
    pub fn queue(&mut self, delivery: Delivery, after: u64, pass: Pass<'_>) {
        let (binding, since) = (pass.binding_of(&delivery), pass.now.moment);
        let lane = &mut self.lanes[binding];
        if lane.is_empty() {
            lane.silent_since = since;
        }
        lane.queue.push_back(Queued {
            delivery,
            since,
            after,
        });
        lane.is_swept = false;
        self.list(binding);
    }

    /// What waits in the queues, and since when.
    pub fn queued(&self) -> impl Iterator<Item = (&Delivery, Moment)> {
        let queues = self
            .listed
            .iter()
            .flat_map(|&binding| &self.lanes[binding].queue);
        queues.map(|queued| (&queued.delivery, queued.since))
    }

    /// The bindings that have deliveries or are diverted.
    pub fn listed(&self) -> &[BindingIndex] {
        &self.listed
    }

    /// The next delivery of `binding` that may go to its outlet.
    #[inline]
    pub fn next_queued(
        &mut self,
        binding: BindingIndex,
        outbox: &Outbox,
        pass: Pass<'_>,
    ) -> Option<Delivery> {
        let lane = &mut self.lanes[binding];
        let front = lane.queue.front()?;
        let may_go = lane.has_room(&front.delivery, pass.topology)
            && outbox.has_handed_out(binding, front.after)
            && outbox.is_open_to(&front.delivery, pass);
        Some(may_go.then(|| lane.queue.pop_front())??.delivery)
    }

    /// Gives `take` each queued delivery of `binding` in order, and keeps those that it returns. It also returns the
    /// number of records that they must then wait for.
    pub fn sift(
        &mut self,
        binding: BindingIndex,
        mut take: impl FnMut(Delivery) -> Option<(Delivery, u64)>,
    ) {
        let lane = &mut self.lanes[binding];
        let kept = std::mem::take(&mut lane.queue)
            .into_iter()
            .filter_map(|queued| {
                let (delivery, after) = take(queued.delivery)?;
                Some(Queued {
                    delivery,
                    after,
                    ..queued
                })
            });
        lane.queue.extend(kept);
    }

    /// Whether `binding` has deliveries in an outlet that keep a source waiting.
    pub fn is_holding(&self, binding: BindingIndex) -> bool {
        self.lanes[binding].holding > 0
    }

    /// Counts a delivery that enters an outlet.
    #[inline(always)]
    pub fn seat(&mut self, delivery: &Delivery, pass: Pass<'_>) -> Seat {
        let leg = pass.topology.leg(delivery.leg);
        let (binding, size_bytes) = (leg.binding_index, delivery.message.envelope.size_bytes());
        let holds_source = delivery.message.origin.waiter.holds_source();
        let lane = &mut self.lanes[binding];
        if lane.window.len() + lane.aside == 0 {
            lane.silent_since = pass.now.moment;
        }
        lane.holding += usize::from(holds_source);
        lane.is_swept = false;
        let cohort = Some(lane.window.enter(size_bytes));
        // Under `shared_outbox` there is nothing to decide.
        if !lane.is_listed && leg.spill != Spill::AtOnce {
            self.list(binding);
        }
        Seat {
            binding,
            size_bytes: size_bytes as u32,
            cohort,
            holds_source,
        }
    }

    #[inline(always)]
    pub fn vacate(&mut self, seat: Seat, pass: Pass<'_>) {
        let lane = &mut self.lanes[seat.binding];
        lane.holding -= usize::from(seat.holds_source);
        self.has_made_room |= !lane.queue.is_empty();
        match seat.cohort {
            Some(cohort) => lane.window.leave(cohort, seat.size_bytes as usize),
            None => {
                lane.aside -= 1;
                lane.aside_bytes -= seat.aside_bytes();
                self.aside_bytes -= seat.aside_bytes();
                (pass.topology.bindings[seat.binding].vitals).end_aside(seat.size_bytes as usize);
            }
        }
    }

    /// Notes that a seated delivery has been copied to the outbox.
    pub fn release_source(&mut self, seat: &mut Seat) {
        self.lanes[seat.binding].holding -= usize::from(std::mem::take(&mut seat.holds_source));
    }

    /// Gives a delivery's place in the window to another. False if it has none, or there is no room to do so.
    pub fn set_aside(&mut self, seat: &mut Seat, pass: Pass<'_>) -> bool {
        let (lane, topology) = (&mut self.lanes[seat.binding], pass.topology);
        let shard_bytes_max =
            topology.memory_budget_bytes / ASIDE_BUDGET_DIVISOR / topology.shard_count;
        let bytes_max = if self.aside_bytes < shard_bytes_max {
            ASIDE_BYTES_MAX
        } else {
            ASIDE_BYTES_ASSURED
        };
        let Some(cohort) = seat.cohort.take_if(|_| lane.aside_bytes < bytes_max) else {
            return false;
        };
        lane.window.leave(cohort, seat.size_bytes as usize);
        lane.aside += 1;
        lane.aside_bytes += seat.aside_bytes();
        self.aside_bytes += seat.aside_bytes();
        (topology.bindings[seat.binding].vitals).set_aside(seat.size_bytes as usize);
        self.has_news = true;
        true
    }

    #[inline(always)]
    pub fn next_send_number(&mut self) -> u64 {
        self.sends += 1;
        self.sends
    }

    #[inline(always)]
    pub fn note_success(&mut self, seat: Seat, send_number: u64, pass: Pass<'_>) {
        let lane = &mut self.lanes[seat.binding];
        lane.silent_since = pass.now.moment;
        lane.last_accepted_send = lane.last_accepted_send.max(send_number);
    }

    /// Whether the target has accepted a send of the same binding that came after this one.
    pub fn is_passed(&self, seat: Seat, send_number: u64) -> bool {
        self.lanes[seat.binding].last_accepted_send > send_number
    }

    /// Looks at each lane, and appends those that must store what they hold to `spills`. Returns when to ask again.
    pub fn review(
        &mut self,
        outbox: &Outbox,
        spills: &mut Vec<(BindingIndex, Spill)>,
        pass: Pass<'_>,
    ) -> Moment {
        let (mut deadline, now) = (Moment::NEVER, pass.now.moment);
        self.has_made_room = false;
        self.listed.retain(|&binding| {
            let (lane, placed) = (&mut self.lanes[binding], &pass.topology.bindings[binding]);
            let sources = placed.sources.iter().map(|&link| &pass.topology.links[link]);
            let queues = sources.clone().filter(|link| link.can_wait).map(|link| &link.vitals);
            let queue_wait = lane.queue.front().map(|queued| now - queued.since).unwrap_or_default();
            let signs = Signs {
                wait: lane.window.wait(now).max(queue_wait),
                silence: now - lane.silent_since,
                active: lane.window.len() + lane.queue.len(),
                aside: lane.aside,
                holding: if lane.is_swept { 0 } else { lane.holding + lane.queue.len() },
                is_resting: pass.orders.pauses.is_resting(binding),
                is_caught_up: !lane.switch.is_diverted() || outbox.is_caught_up(binding),
                patience: sources.filter(|link| !link.can_wait).map(|link| link.vitals.patience()).min(),
                blocks_others: queues.clone().any(|vitals| vitals.takers().has_other_than(binding)),
                is_worn: queues.clone().any(|vitals| vitals.is_worn()),
            };
            let was_diverted = lane.switch.is_diverted();
            let (spill, due) = lane.switch.review(&signs, now);
            if was_diverted && !lane.switch.is_diverted() {
                tracing::info!(binding = ?placed.id, "the target keeps up, so messages go straight to it again");
            }
            deadline = deadline.min(due);
            spills.extend(spill.map(|spill| (binding, spill)));
            lane.is_swept |= spill == Some(Spill::WhenBlocking);
            if signs.is_stuck() != std::mem::replace(&mut lane.is_stuck, signs.is_stuck()) {
                placed.vitals.turn_stuck(lane.is_stuck);
                self.has_news = true;
            }
            lane.is_listed = !lane.is_empty() || lane.switch.is_diverted();
            if !lane.is_listed {
                lane.switch.has_leftovers = false;
                lane.queue.shrink_to(placed.max_in_flight);
            }
            lane.is_listed
        });
        deadline
    }

    /// Whether a queue may move since the last [`review`](Self::review).
    pub fn has_made_room(&self) -> bool {
        self.has_made_room
    }

    /// Whether the vitals of a binding have changed since the last call, in a way that other shards wait for.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// `seats` are those of all deliveries in the outlets.
    pub fn check_invariants(&self, seats: impl Iterator<Item = Seat>) {
        let mut counts: TiVec<BindingIndex, [usize; 3]> = vec![[0; 3]; self.lanes.len()].into();
        let mut aside_bytes = 0;
        for seat in seats {
            let [flowing, aside, holding] = &mut counts[seat.binding];
            *if seat.is_aside() { aside } else { flowing } += 1;
            *holding += usize::from(seat.holds_source);
            aside_bytes += if seat.is_aside() {
                seat.aside_bytes()
            } else {
                0
            };
        }
        assert_eq!(
            self.aside_bytes, aside_bytes,
            "the lanes count the bytes that are set aside"
        );
        for (lane, seated) in self.lanes.iter().zip(counts) {
            let counted = [lane.window.len(), lane.aside, lane.holding];
            assert_eq!(
                counted, seated,
                "a lane counts its deliveries in the outlets"
            );
            assert!(
                lane.is_listed || lane.queue.is_empty(),
                "a lane with a queue gets turns"
            );
        }
    }

    fn list(&mut self, binding: BindingIndex) {
        if !std::mem::replace(&mut self.lanes[binding].is_listed, true) {
            self.listed.push(binding);
        }
    }
}
