//! The sending side of a link: deliveries wait here, in order, until their target has them.
//!
//! A delivery stays in one place of an arena, whose index is its ticket. That index is in exactly one of
//! the queue, the link, the retry schedule or behind another delivery of its key.

use std::collections::VecDeque;

use shardbridge_core::plan::Ordering;
use shardbridge_core::ports::{FENCE_HEADER, Link, Offer, Outcome, Outgoing, Ticket};
use shardbridge_core::reason::{Reason, ReasonCode};
use shardbridge_core::routing::Address;
use shardbridge_core::time::Moment;

use super::Pass;
use super::arena::Arena;
use super::exits::Exits;
use super::retry::Retries;
use super::strict::StrictKeys;
use crate::fence::UNFENCED;
use crate::work::Delivery;

struct Held {
    delivery: Delivery,
    /// Its place in the order of the outlet, which it takes again whenever it is sent back.
    sequence: u64,
    since: Moment,
    attempts: u32,
    strict_key: Option<(u32, u64)>,
    /// While the link has it, when the send times out.
    timeout: Option<Moment>,
}

pub(super) struct Outlet {
    held: Arena<Held>,
    queue: VecDeque<u32>,
    /// Whether something was sent back, so that the queue must be sorted before the next send.
    disordered: bool,
    next_sequence: u64,
    /// No send times out before this.
    earliest_timeout: Moment,
    retries: Retries,
    strict: StrictKeys,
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
            retries: Retries::new(seed),
            strict: StrictKeys::default(),
            finished: 0,
            wants_link: false,
        }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    /// What it holds, and since when.
    pub fn deliveries(&self) -> impl Iterator<Item = (&Delivery, Moment)> {
        self.held
            .iter()
            .map(|(_, held)| (&held.delivery, held.since))
    }

    /// Why `target` last turned a message away, unless it has taken one since.
    pub fn trouble(&self, target: u32) -> Option<&str> {
        self.retries.cause(target)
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
            .filter(|(_, held)| held.timeout.is_some())
            .count()
    }

    /// Takes back the sends of a link that has gone.
    pub fn interrupt(&mut self, exits: &mut Exits, pass: Pass<'_>) {
        let open = self.held.iter().filter(|(_, held)| held.timeout.is_some());
        for index in open.map(|(index, _)| index).collect::<Vec<_>>() {
            self.settle(Ticket(index), Outcome::Interrupted, exits, pass);
        }
    }

    /// Removes the deliveries whose sender has left the config, in order. The link must be closed.
    pub fn take_stranded(&mut self, pass: Pass<'_>) -> Vec<Delivery> {
        let mut all: Vec<_> = self.held.drain().collect();
        all.sort_by_key(|held| held.sequence);
        self.queue.clear();
        self.retries.clear();
        self.strict.clear();
        let mut stranded = Vec::new();
        for Held { delivery, .. } in all {
            if pass.topology.target(delivery.target).is_stranded {
                stranded.push(delivery);
            } else {
                self.enqueue(delivery, pass);
            }
        }
        stranded
    }

    /// When it next has something to do by itself.
    pub fn deadline(&self) -> Moment {
        self.earliest_timeout.min(self.retries.deadline())
    }

    #[inline(always)]
    pub fn enqueue(&mut self, delivery: Delivery, pass: Pass<'_>) {
        let strict_key = strict_key(&delivery, pass);
        self.next_sequence += 1;
        let index = self.held.insert_with(|| Held {
            delivery,
            sequence: self.next_sequence,
            since: pass.now.moment,
            attempts: 0,
            strict_key,
            timeout: None,
        });
        if strict_key.is_none_or(|key| self.strict.enter(key, index)) {
            self.queue.push_back(index);
        }
    }

    /// Offers the queue to `link` until that is busy.
    pub fn pump(&mut self, mut link: Option<&mut dyn Link>, exits: &mut Exits, pass: Pass<'_>) {
        self.wants_link = false;
        self.strict
            .end_burials(exits.letters.written(), &mut self.queue);
        self.disordered |= self.retries.release_due(pass.now.moment, &mut self.queue);
        if std::mem::take(&mut self.disordered) {
            self.queue
                .make_contiguous()
                .sort_by_key(|&index| self.held[index].sequence);
        }
        while let Some(index) = self.queue.pop_front() {
            let held = &mut self.held[index];
            let Delivery {
                message,
                target,
                address,
            } = &mut held.delivery;
            let route = pass.topology.target(*target).route;
            if pass
                .topology
                .has_lapsed(route, message.token, pass.now.moment)
            {
                exits.abandon(route, self.remove(index).delivery.message.origin, 1);
                continue;
            }
            if message.envelope.is_expired(pass.now.unix_ms) {
                let reason = Reason::new(
                    ReasonCode::Expired,
                    "its time ran out before the target took it",
                );
                self.give_up(index, reason, exits, pass);
                continue;
            }
            if self.retries.park_if_blocked(*target, index) {
                continue;
            }
            let Some(link) = &mut link else {
                self.wants_link = true;
                return self.queue.push_front(index);
            };
            let target = pass.topology.target(*target);
            let mut fence = Some(message.token).filter(|&token| token != UNFENCED);
            if let Some(token) = fence.take_if(|_| !target.sender.writes_fence()) {
                message.envelope.set_header(FENCE_HEADER, token);
            }
            let outgoing = Outgoing {
                fence,
                envelope: &message.envelope,
                address,
                sender: &*target.sender,
                serial: message.serial,
                key: message.key,
                is_overtaken: false,
            };
            match link.send(Ticket(index), outgoing, pass.now) {
                Offer::Taken => {
                    let timeout =
                        pass.now.moment + pass.topology.route(target.route).policy.send_timeout;
                    held.timeout = Some(timeout);
                    self.earliest_timeout = self.earliest_timeout.min(timeout);
                }
                Offer::Busy | Offer::Failed(Outcome::Interrupted) => {
                    return self.queue.push_front(index);
                }
                Offer::Failed(outcome) => self.apply(index, outcome, exits, pass),
            }
        }
    }

    /// Takes the link's word on a send.
    #[inline(always)]
    pub fn settle(&mut self, ticket: Ticket, outcome: Outcome, exits: &mut Exits, pass: Pass<'_>) {
        match self
            .held
            .get_mut(ticket.0)
            .and_then(|held| held.timeout.take())
        {
            Some(_) => self.apply(ticket.0, outcome, exits, pass),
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
            let Some(timeout) = timeout else { continue };
            if *timeout <= pass.now.moment {
                timed_out = true;
                *timeout = pass.now.moment + pass.route_of(delivery).policy.send_timeout;
            }
            self.earliest_timeout = self.earliest_timeout.min(*timeout);
        }
        timed_out
    }

    #[inline(always)]
    fn apply(&mut self, index: u32, outcome: Outcome, exits: &mut Exits, pass: Pass<'_>) {
        if matches!(outcome, Outcome::Accepted) {
            let delivery = &self.held[index].delivery;
            self.retries.note_success(delivery.target, pass);
            exits.end_delivered(delivery, pass);
            self.note_end(index);
            self.held.discard(index);
        } else {
            self.apply_failure(index, outcome, exits, pass);
        }
    }

    #[cold]
    fn apply_failure(&mut self, index: u32, outcome: Outcome, exits: &mut Exits, pass: Pass<'_>) {
        let held = &mut self.held[index];
        let target = pass.topology.target(held.delivery.target);
        let policy = &pass.topology.route(target.route).policy;
        match outcome {
            Outcome::Accepted => unreachable!("not a failure"),
            Outcome::Interrupted => {
                self.queue.push_back(index);
                self.disordered = true;
            }
            Outcome::Unavailable { cause, retry_after } => {
                self.retries
                    .block(held.delivery.target, index, &cause, retry_after, pass);
            }
            Outcome::AddressRefused(cause) | Outcome::AddressUnavailable(cause)
                if let Some(address) = target.binding.fixed_address() =>
            {
                // It may have been routed, or stored, before a wrong address was put right.
                held.delivery.address = Address::from_slice(address.as_bytes());
                self.retries
                    .block(held.delivery.target, index, &cause, None, pass);
            }
            Outcome::AddressRefused(cause)
            | Outcome::AddressUnavailable(cause)
            | Outcome::Refused(cause) => {
                held.attempts += 1;
                if held.attempts >= policy.max_replay_attempts {
                    return self.give_up(
                        index,
                        Reason::new(ReasonCode::Refused, cause),
                        exits,
                        pass,
                    );
                }
                if held.attempts == 1 {
                    held.delivery.message.envelope.detach();
                }
                self.retries
                    .schedule(index, held.attempts, &policy.backoff, pass.now.moment);
            }
            Outcome::Rejected(reason) => {
                held.attempts += 1;
                return self.give_up(index, reason, exits, pass);
            }
        }
        exits.metrics[target.route as usize].counts.retries += 1;
    }

    fn remove(&mut self, index: u32) -> Held {
        self.note_end(index);
        self.held.remove(index)
    }

    #[inline(always)]
    fn note_end(&mut self, index: u32) {
        if let Some(key) = self.held[index].strict_key {
            self.queue.extend(self.strict.leave(key));
        }
        self.finished += 1;
    }

    #[cold]
    fn give_up(&mut self, index: u32, reason: Reason, exits: &mut Exits, pass: Pass<'_>) {
        let strict_key = self.held[index].strict_key.take();
        let Held {
            delivery, attempts, ..
        } = self.remove(index);
        exits.end_undeliverable(delivery, reason, attempts, pass);
        if let Some(key) = strict_key {
            self.strict.bury(key, exits.letters.pushed());
            self.strict
                .end_burials(exits.letters.written(), &mut self.queue);
        }
    }
}

#[inline]
fn strict_key(delivery: &Delivery, pass: Pass<'_>) -> Option<(u32, u64)> {
    let is_strict = pass.route_of(delivery).ordering == Ordering::Strict;
    is_strict.then(|| (delivery.target, delivery.message.key.unwrap_or(0)))
}
