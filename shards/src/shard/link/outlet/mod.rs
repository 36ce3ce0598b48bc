//! The sending side of a link: deliveries wait here, in order, until their target has them.
//!
//! A delivery stays in one place of an arena, whose index is its ticket. That index is in exactly one of
//! the queue, the link, the keeping of [`blame`] or of the [`throttle`], or the line of its [`strict`] key.

mod blame;
mod held;
mod refusals;
mod strict;
mod throttle;
mod trial;

use std::collections::VecDeque;

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{FENCE_HEADER, Link, Offer, Outcome, Outgoing, Ticket};
use shardbridge_core::routing::Ordering;
use shardbridge_core::time::Moment;

use self::blame::Blame;
use self::held::{Clearance, Held, HeldIndex, StrictKey};
use self::strict::StrictKeys;
use self::throttle::Throttle;
pub(super) use self::trial::STREAK;
use crate::shard::arena::Arena;
use crate::shard::exits::Exits;
use crate::shard::lanes::{Lanes, Seat};
use crate::shard::pass::Pass;
use crate::shard::work::{Delivery, Waiter};
use crate::topology::BindingIndex;
use crate::topology::fence::UNFENCED;

/// The parts of its shard that an outlet reports to.
pub(in crate::shard) struct Sink<'a> {
    pub exits: &'a mut Exits,
    pub lanes: &'a mut Lanes,
    pub pass: Pass<'a>,
}

/// A delivery, as a survey sees it.
pub(in crate::shard) struct Waiting<'a> {
    pub delivery: &'a Delivery,
    pub since: Moment,
    pub is_refused: bool,
}

pub(in crate::shard) struct Outlet {
    held: Arena<HeldIndex, Held>,
    queue: VecDeque<HeldIndex>,
    /// Whether something was sent back, so that the queue must be sorted before the next send.
    disordered: bool,
    next_sequence: u64,
    /// No send times out before this.
    earliest_timeout: Moment,
    blame: Blame,
    strict: StrictKeys,
    throttle: Throttle,
    /// Those that want a twin, and some that have left since.
    lingering: Vec<HeldIndex>,
    finished: u64,
    wants_link: bool,
}

impl Outlet {
    pub fn new(seed: u64) -> Self {
        Self {
            held: Arena::new(),
            queue: VecDeque::new(),
            disordered: false,
            next_sequence: 0,
            earliest_timeout: Moment::NEVER,
            blame: Blame::new(seed),
            strict: StrictKeys::default(),
            throttle: Throttle::default(),
            lingering: Vec::new(),
            finished: 0,
            wants_link: false,
        }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn trim(&mut self) {
        self.held.trim();
        self.queue.shrink_to_fit();
    }

    /// What it holds.
    pub fn deliveries(&self) -> impl Iterator<Item = Waiting<'_>> {
        self.held.iter().map(|(_, held)| Waiting {
            delivery: &held.delivery,
            since: held.since,
            is_refused: held.record.is_some(),
        })
    }

    /// The seats of what it holds.
    pub fn seats(&self) -> impl Iterator<Item = Seat> {
        self.held.iter().map(|(_, held)| held.seat)
    }

    pub fn check_invariants(&self) {
        let mut queued = Vec::from_iter(self.queue.iter().copied());
        queued.sort_unstable();
        assert!(
            queued.is_sorted_by(|one, next| one < next),
            "a delivery is queued once"
        );
        let is_with_link = |&index: &HeldIndex| self.held[index].is_with_link();
        assert!(
            !queued.iter().any(is_with_link),
            "what the link has is not queued"
        );
    }

    /// What the target of `binding` last said against a message that is still here.
    pub fn trouble(&self, binding: BindingIndex) -> Option<&str> {
        self.blame.cause(binding)
    }

    /// How many deliveries have ended so far.
    pub fn finished(&self) -> u64 {
        self.finished
    }

    /// Whether the last [`pump`](Self::pump) had something to send, and no link.
    pub fn wants_link(&self) -> bool {
        self.wants_link
    }

    /// How many sends the link has yet to answer.
    pub fn open_sends(&self) -> usize {
        self.held
            .iter()
            .filter(|(_, held)| held.is_with_link())
            .count()
    }

    /// Takes back the sends of a link that has gone.
    pub fn interrupt(&mut self, sink: &mut Sink<'_>) {
        for index in self.indexes(Held::is_with_link) {
            self.settle(Ticket(index.0), Outcome::Interrupted, sink);
        }
    }

    /// Removes the deliveries that `is_leaving` picks, in order. While the link has some, it removes none.
    pub fn take_leaving(
        &mut self,
        is_leaving: impl Fn(&Delivery) -> bool,
        sink: &mut Sink<'_>,
    ) -> Vec<Delivery> {
        if self.open_sends() > 0 || !self.held.iter().any(|(_, held)| is_leaving(&held.delivery)) {
            return Vec::new();
        }
        let mut all: Vec<_> = self.held.drain().collect();
        all.sort_by_key(|held| held.sequence);
        self.queue.clear();
        self.blame.clear();
        self.strict.clear();
        self.throttle
            .release(Moment::NEVER, &mut Default::default());
        let mut leaving = Vec::new();
        for Held { delivery, seat, .. } in all {
            sink.lanes.vacate(seat, sink.pass);
            if is_leaving(&delivery) {
                leaving.push(delivery);
            } else {
                self.enqueue(delivery, sink.lanes, sink.pass);
            }
        }
        leaving
    }

    /// Lets go of what an old `rate_limit` holds, and of the lines of bindings that a reload has made `pipelined`, ahead of any new delivery.
    pub fn follow_ordering(&mut self, sink: &mut Sink<'_>) {
        self.disordered |= self.throttle.release(Moment::NEVER, &mut self.queue);
        let topology = sink.pass.topology;
        let is_strict = |binding: BindingIndex| {
            let mut legs = topology.bindings[binding].legs.iter();
            legs.any(|&leg| topology.route(topology.leg(leg).route).ordering == Ordering::Strict)
        };
        let mut doubtful = Vec::new();
        for index in self.indexes(|held| held.strict_key.is_some()) {
            if let Some(key) = self.held[index]
                .strict_key
                .take_if(|(binding, _)| !is_strict(*binding))
            {
                let (waiting, refused) = self.strict.dissolve(key);
                self.queue.extend(waiting);
                self.disordered = true;
                doubtful.extend(refused);
            }
        }
        doubtful
            .into_iter()
            .for_each(|index| self.doubt(index, sink));
    }

    /// Shows `store` the deliveries that keep their source waiting and that `is_due` picks, in order. It must take
    /// that wait off them.
    pub fn twin_all(
        &mut self,
        is_due: impl Fn(&Delivery) -> bool,
        lanes: &mut Lanes,
        pass: Pass<'_>,
        store: impl FnMut(&mut Delivery),
    ) {
        let mut due = self.indexes(|held| held.seat.holds_source() && is_due(&held.delivery));
        due.sort_unstable_by_key(|&index| self.held[index].sequence);
        self.twin(due, lanes, pass, store);
    }

    /// As [`twin_all`](Self::twin_all), for those that wait by themselves while others go on.
    #[inline]
    pub fn twin_lingering(
        &mut self,
        lanes: &mut Lanes,
        pass: Pass<'_>,
        store: impl FnMut(&mut Delivery),
    ) {
        if !self.lingering.is_empty() {
            let mut due = std::mem::take(&mut self.lingering);
            due.retain(|&index| {
                (self.held.get_mut(index)).is_some_and(|held| std::mem::take(&mut held.wants_twin))
            });
            self.twin(due, lanes, pass, store);
        }
    }

    fn twin(
        &mut self,
        indexes: Vec<HeldIndex>,
        lanes: &mut Lanes,
        pass: Pass<'_>,
        mut store: impl FnMut(&mut Delivery),
    ) {
        for index in indexes {
            let held = &mut self.held[index];
            held.wants_twin = false;
            // A twin outlasts its lease, so this one would overtake those that were abandoned before it.
            if !has_lapsed(&held.delivery, pass) {
                lanes.release_source(&mut held.seat);
                store(&mut held.delivery);
            }
        }
    }

    /// When it next has something to do by itself.
    pub fn deadline(&self) -> Moment {
        if self.lingering.is_empty() {
            self.earliest_timeout
                .min(self.blame.deadline())
                .min(self.throttle.deadline())
        } else {
            Moment::default()
        }
    }

    #[inline(always)]
    pub fn enqueue(&mut self, delivery: Delivery, lanes: &mut Lanes, pass: Pass<'_>) {
        let (strict_key, seat) = (strict_key(&delivery, pass), lanes.seat(&delivery, pass));
        self.next_sequence += 1;
        let index = self.held.insert_with(|| Held {
            delivery,
            sequence: self.next_sequence,
            since: pass.now.moment,
            seat,
            strict_key,
            send_number: 0,
            sent_at: Moment::NEVER,
            timeout: Moment::NEVER,
            clearance: Clearance::None,
            wants_twin: false,
            record: None,
        });
        if strict_key.is_none_or(|key| self.strict.enter(key, index)) {
            self.queue.push_back(index);
        }
    }

    /// Offers the queue to `link` until that is busy.
    pub fn pump(&mut self, mut link: Option<&mut dyn Link>, sink: &mut Sink<'_>) {
        let pass = sink.pass;
        self.wants_link = false;
        self.strict
            .end_burials(sink.exits.letters().written(), &mut self.queue);
        if !self.blame.is_idle() {
            self.run_timers(sink);
        }
        self.disordered |= self.throttle.release(pass.now.moment, &mut self.queue);
        while let Some(index) = self.next_to_send(pass) {
            let rate_limit = &pass.topology.leg(self.held[index].delivery.leg).rate_limit;
            if let Some(due) = rate_limit
                .as_ref()
                .and_then(|limit| limit.wait_until(pass.now.moment))
            {
                self.throttle.hold(index, due);
                continue;
            }
            let message = &self.held[index].delivery.message;
            if (message.token != UNFENCED || message.envelope.is_expired(pass.now.unix_ms))
                && self.end_if_void(index, sink)
            {
                continue;
            }
            if !self.blame.is_idle() && !self.admit(index, sink) {
                continue;
            }
            let Some(link) = &mut link else {
                self.wants_link = true;
                return self.queue.push_front(index);
            };
            let held = &mut self.held[index];
            let is_overtaken = held.clearance == Clearance::Retry && held.is_overtaken();
            let Delivery {
                message,
                leg,
                address,
            } = &mut held.delivery;
            let leg = pass.topology.leg(*leg);
            let mut fence = Some(message.token).filter(|&token| token != UNFENCED);
            if let Some(token) = fence.take_if(|_| !leg.sender.writes_fence()) {
                message.envelope.set_header(FENCE_HEADER, token);
            }
            let outgoing = Outgoing {
                fence,
                envelope: &message.envelope,
                address,
                sender: &*leg.sender,
                serial: message.serial,
                key: message.key,
                is_overtaken,
            };
            (held.send_number, held.sent_at) = (sink.lanes.next_send_number(), pass.now.moment);
            match link.send(Ticket(index.0), outgoing, pass.now) {
                Offer::Taken => {
                    rate_limit
                        .iter()
                        .for_each(|limit| limit.spend(pass.now.moment));
                    held.timeout =
                        pass.now.moment + pass.topology.route(leg.route).policy.send_timeout;
                    self.earliest_timeout = self.earliest_timeout.min(held.timeout);
                }
                Offer::Busy | Offer::Failed(Outcome::Interrupted) => {
                    return self.queue.push_front(index);
                }
                Offer::Failed(outcome) => self.apply(index, outcome, sink),
            }
        }
    }

    #[inline(always)]
    fn next_to_send(&mut self, pass: Pass<'_>) -> Option<HeldIndex> {
        if std::mem::take(&mut self.disordered) {
            self.sort_queue(pass);
        }
        self.queue.pop_front()
    }

    #[cold]
    fn sort_queue(&mut self, pass: Pass<'_>) {
        self.queue.make_contiguous().sort_by_key(|&index| {
            let held = &self.held[index];
            let own = pass.binding_of(&held.delivery);
            // A siding must keep its order with its main line.
            let binding = pass.topology.bindings[own].main_line.unwrap_or(own);
            (self.blame.precedence(binding), held.sequence)
        });
    }

    /// True if a delivery is not to be sent, as its lease or its time has ended.
    fn end_if_void(&mut self, index: HeldIndex, sink: &mut Sink<'_>) -> bool {
        let (delivery, pass) = (&mut self.held[index].delivery, sink.pass);
        let route = pass.topology.leg(delivery.leg).route;
        if matches!(delivery.message.origin.waiter, Waiter::Twin { .. }) {
            // It is the outbox's now, whose sends outlast a lease.
            delivery.message.strip_fence();
            delivery.message.token = UNFENCED;
        }
        let has_lapsed = has_lapsed(delivery, pass);
        if !has_lapsed && !delivery.message.envelope.is_expired(pass.now.unix_ms) {
            return false;
        }
        if self.is_witness(index) {
            self.call_witness(index, sink);
        } else if has_lapsed {
            let origin = self.remove(index, sink).delivery.message.origin;
            sink.exits.abandon(route, origin, 1);
        } else {
            let reason = Reason::new(
                ReasonCode::Expired,
                "its time ran out before the target took it",
            );
            self.give_up(index, reason, sink);
        }
        self.enforce(sink);
        true
    }

    /// Takes the link's word on a send.
    #[inline(always)]
    pub fn settle(&mut self, ticket: Ticket, outcome: Outcome, sink: &mut Sink<'_>) {
        match self
            .held
            .get_mut(HeldIndex(ticket.0))
            .filter(|held| held.is_with_link())
        {
            Some(held) => {
                held.timeout = Moment::NEVER;
                self.apply(HeldIndex(ticket.0), outcome, sink);
            }
            None => tracing::error!(
                ?ticket,
                "a transport reported on a send that it does not have"
            ),
        }
    }

    /// Whether a send has just outlasted its timeout. Each send that has gets another such span.
    pub fn has_timed_out(&mut self, pass: Pass<'_>) -> bool {
        if pass.now.moment < self.earliest_timeout {
            return false;
        }
        let mut timed_out = false;
        self.earliest_timeout = Moment::NEVER;
        for Held {
            delivery, timeout, ..
        } in self.held.values_mut()
        {
            if *timeout <= pass.now.moment {
                timed_out = true;
                *timeout = pass.now.moment + pass.route_of(delivery).policy.send_timeout;
            }
            self.earliest_timeout = self.earliest_timeout.min(*timeout);
        }
        timed_out
    }

    #[inline(always)]
    fn apply(&mut self, index: HeldIndex, outcome: Outcome, sink: &mut Sink<'_>) {
        let delivery = &self.held[index].delivery;
        if !matches!(outcome, Outcome::Accepted) {
            return self.apply_failure(index, outcome, sink);
        }
        if delivery.message.token != UNFENCED && is_deposed_twin(delivery, sink.pass) {
            // A consumer may discard it for its token, and its source may have been acknowledged.
            return self.apply_failure(index, Outcome::Interrupted, sink);
        }
        sink.exits.end_delivered(delivery, sink.pass);
        if !self.blame.is_idle() {
            self.take_as_evidence(index, sink);
        }
        let held = &self.held[index];
        sink.lanes
            .note_success(held.seat, held.send_number, sink.pass);
        self.note_end(index, sink);
        self.held.discard(index);
    }

    /// For a delivery that leaves without having been accepted.
    fn remove(&mut self, index: HeldIndex, sink: &mut Sink<'_>) -> Held {
        self.dismiss(index, sink.pass);
        self.note_end(index, sink);
        self.held.remove(index)
    }

    #[inline(always)]
    fn note_end(&mut self, index: HeldIndex, sink: &mut Sink<'_>) {
        let held = &self.held[index];
        if let Some(key) = held.strict_key {
            self.queue.extend(self.strict.leave(key));
        }
        sink.lanes.vacate(held.seat, sink.pass);
        self.finished += 1;
    }

    fn indexes(&self, is_picked: impl Fn(&Held) -> bool) -> Vec<HeldIndex> {
        let picked = self.held.iter().filter(|(_, held)| is_picked(held));
        picked.map(|(index, _)| index).collect()
    }
}

#[inline]
fn has_lapsed(delivery: &Delivery, pass: Pass<'_>) -> bool {
    let route = pass.topology.leg(delivery.leg).route;
    (pass.topology).has_lapsed(route, delivery.message.token, pass.now.moment)
}

fn is_deposed_twin(delivery: &Delivery, pass: Pass<'_>) -> bool {
    matches!(delivery.message.origin.waiter, Waiter::Twin { .. }) && has_lapsed(delivery, pass)
}

#[inline(always)]
fn strict_key(delivery: &Delivery, pass: Pass<'_>) -> Option<StrictKey> {
    let leg = pass.topology.leg(delivery.leg);
    let placed = &pass.topology.routes[leg.route];
    (placed.route.ordering == Ordering::Strict).then(|| {
        let is_one_line = placed.route.keeps_source_order && !leg.sender.orders_by_key();
        let key = delivery.message.key.filter(|_| !is_one_line);
        (leg.binding_index, key.unwrap_or(placed.sources[0].0.into()))
    })
}
