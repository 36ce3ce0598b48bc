//! What an outlet does with a send that failed: it asks [`blame`](super::blame), and carries out the rulings.

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;
use shardbridge_core::routing::Address;

use super::blame::{Court, Refusal, Ruling};
use super::held::{Clearance, Held, HeldIndex};
use super::{Outlet, Sink};
use crate::shard::flaw::Flaw;
use crate::shard::pass::Pass;
use crate::shard::work::Waiter;
use crate::topology::Spill;

impl Outlet {
    #[cold]
    pub(super) fn apply_failure(
        &mut self,
        index: HeldIndex,
        outcome: Outcome,
        sink: &mut Sink<'_>,
    ) {
        let (pass, is_witness) = (sink.pass, self.is_witness(index));
        let held = &mut self.held[index];
        let leg = pass.topology.leg(held.delivery.leg);
        let fixed_address = leg.binding.fixed_address();
        let mut refusal = Refusal {
            cause: String::new(),
            is_for_room: false,
            is_of_address: false,
            retry_after: None,
            is_conclusive: false,
            is_passed: sink.lanes.is_passed(held.seat, held.send_in_question()),
        };
        let is_redrive = matches!(held.delivery.message.origin.waiter, Waiter::Redrive { .. });
        match outcome {
            Outcome::Accepted => unreachable!("not a failure"),
            Outcome::Interrupted => {
                if held.clearance != Clearance::Retry {
                    held.clearance = Clearance::None;
                }
                self.queue.push_back(index);
                self.disordered = true;
                sink.exits.metrics(leg.route).counts.retries += 1;
                return;
            }
            _ if is_witness => {
                sink.exits.metrics(leg.route).counts.retries += 1;
                return self.call_witness(index, sink);
            }
            Outcome::Rejected(reason) => {
                let attempts = attempts_of(held) + 1;
                self.end_undeliverable(index, reason, attempts, sink);
                return self.enforce(sink);
            }
            Outcome::Unavailable { cause, retry_after } => {
                (refusal.cause, refusal.is_for_room, refusal.retry_after) =
                    (cause, true, retry_after);
            }
            Outcome::AddressUnavailable(cause) => {
                (refusal.cause, refusal.is_for_room, refusal.is_of_address) =
                    (cause, true, fixed_address.is_none());
            }
            Outcome::AddressRefused(cause) if let Some(address) = fixed_address => {
                // It may have been routed, or stored, before a wrong address was put right.
                if held
                    .record
                    .as_ref()
                    .is_some_and(|record| record.scope.address.is_some())
                {
                    self.dismiss(index, pass);
                }
                self.held[index].delivery.address = Address::from_slice(address.as_bytes());
                refusal.cause = cause;
            }
            Outcome::AddressRefused(cause) | Outcome::Refused(cause) => {
                (refusal.cause, refusal.is_conclusive) =
                    (cause, is_redrive || Flaw::HastyBlame.is_planted());
            }
        }
        sink.exits.metrics(leg.route).counts.retries += 1;
        // A queue is the safer place for as long as nothing else has to get past.
        self.set_aside(index, Spill::WhenLate, sink);
        if !self.blame.refused(
            index,
            refusal,
            &mut Court {
                held: &mut self.held,
                pass,
            },
        ) {
            let (held, policy) = (&self.held[index], &pass.topology.route(leg.route).policy);
            let is_stubborn = (held.record.as_ref()).is_some_and(|record| {
                !record.is_for_room && record.refusals >= policy.max_replay_attempts
            });
            if held.strict_key.is_some() && is_stubborn {
                self.call_witness(index, sink);
            } else {
                self.doubt(index, sink);
            }
        }
        self.enforce(sink);
    }

    /// Lets an accepted delivery speak against those that were refused before it.
    #[cold]
    pub(super) fn take_as_evidence(&mut self, index: HeldIndex, sink: &mut Sink<'_>) {
        if let Some(key) = self.held[index].strict_key
            && let Some(passed) = self.strict.close_inquiry(key)
        {
            self.held[index].strict_key = None;
            let record = self.held[passed[0]].record.as_ref();
            let (cause, refusals) = record
                .map(|record| (record.cause.clone(), record.refusals))
                .unwrap_or_default();
            for (position, other) in passed.into_iter().enumerate() {
                self.held[other].strict_key = None;
                // A witness whose lease or time had ended was passed over, and never refused.
                if position > 0 && self.end_if_void(other, sink) {
                    continue;
                }
                let attempts = if position == 0 { refusals } else { 1 };
                self.end_undeliverable(
                    other,
                    Reason::new(ReasonCode::Refused, cause.clone()),
                    attempts,
                    sink,
                );
            }
            self.bury(key, sink);
        }
        self.blame.accepted(
            index,
            &mut Court {
                held: &mut self.held,
                pass: sink.pass,
            },
        );
        self.enforce(sink);
    }

    #[cold]
    pub(super) fn admit(&mut self, index: HeldIndex, sink: &mut Sink<'_>) -> bool {
        let may_go = self.blame.admit(
            index,
            &mut Court {
                held: &mut self.held,
                pass: sink.pass,
            },
        );
        self.enforce(sink);
        may_go
    }

    #[cold]
    pub(super) fn run_timers(&mut self, sink: &mut Sink<'_>) {
        self.blame.run_timers(&mut Court {
            held: &mut self.held,
            pass: sink.pass,
        });
        self.enforce(sink);
    }

    pub(super) fn doubt(&mut self, index: HeldIndex, sink: &mut Sink<'_>) {
        self.blame.doubt(
            index,
            &mut Court {
                held: &mut self.held,
                pass: sink.pass,
            },
        );
        self.enforce(sink);
    }

    pub(super) fn dismiss(&mut self, index: HeldIndex, pass: Pass<'_>) {
        self.blame.dismiss(
            index,
            &mut Court {
                held: &mut self.held,
                pass,
            },
        );
    }

    pub(super) fn is_witness(&self, index: HeldIndex) -> bool {
        (self.held[index].strict_key).is_some_and(|key| self.strict.has_inquiry(key))
    }

    /// Sends the next in the line of a strict delivery that was not accepted, or ends the inquiry.
    pub(super) fn call_witness(&mut self, index: HeldIndex, sink: &mut Sink<'_>) {
        let held = &mut self.held[index];
        held.clearance = Clearance::None;
        match held
            .strict_key
            .map_or(Err(index), |key| self.strict.call_witness(key, index))
        {
            Ok(witness) => {
                self.held[witness].clearance = Clearance::Retry;
                self.queue.push_back(witness);
            }
            Err(refused) => self.doubt(refused, sink),
        }
    }

    /// Carries out what blame has ruled, and what follows from that.
    pub(super) fn enforce(&mut self, sink: &mut Sink<'_>) {
        while let rulings = self.blame.take_rulings()
            && !rulings.is_empty()
        {
            for (index, ruling) in rulings {
                match ruling {
                    Ruling::Send => {
                        self.queue.push_back(index);
                        self.disordered = true;
                    }
                    Ruling::SendLast => {
                        // A strict line is stored in the order of its sequences.
                        if self.held[index].strict_key.is_none() {
                            self.next_sequence += 1;
                            self.held[index].sequence = self.next_sequence;
                        }
                        self.queue.push_back(index);
                    }
                    Ruling::Linger => self.set_aside(index, Spill::WhenBlocking, sink),
                    Ruling::Convict => {
                        let record = self.held[index].record.as_ref();
                        let cause = record
                            .map(|record| record.cause.clone())
                            .unwrap_or_default();
                        self.give_up(index, Reason::new(ReasonCode::Refused, cause), sink);
                    }
                }
            }
        }
    }

    /// Takes a delivery out of its binding's window if there is room, and off its source if that is `spill` or readier.
    fn set_aside(&mut self, index: HeldIndex, spill: Spill, sink: &mut Sink<'_>) {
        let held = &mut self.held[index];
        if sink.lanes.set_aside(&mut held.seat, sink.pass) {
            held.delivery.message.envelope.detach();
        }
        if held.seat.is_aside()
            && held.seat.holds_source()
            && sink.pass.topology.leg(held.delivery.leg).spill <= spill
            && !std::mem::replace(&mut held.wants_twin, true)
        {
            self.lingering.push(index);
        }
    }

    pub(super) fn give_up(&mut self, index: HeldIndex, reason: Reason, sink: &mut Sink<'_>) {
        self.end_undeliverable(index, reason, attempts_of(&self.held[index]), sink);
    }

    fn end_undeliverable(
        &mut self,
        index: HeldIndex,
        reason: Reason,
        attempts: u32,
        sink: &mut Sink<'_>,
    ) {
        let strict_key = self.held[index].strict_key.take();
        let delivery = self.remove(index, sink).delivery;
        sink.exits
            .end_undeliverable(delivery, reason, attempts, sink.pass);
        if let Some(key) = strict_key {
            self.bury(key, sink);
        }
    }

    fn bury(&mut self, key: super::held::StrictKey, sink: &mut Sink<'_>) {
        self.strict.bury(key, sink.exits.letters().pushed());
        self.strict
            .end_burials(sink.exits.letters().written(), &mut self.queue);
    }
}

fn attempts_of(held: &Held) -> u32 {
    held.record.as_ref().map_or(0, |record| record.attempts)
}
