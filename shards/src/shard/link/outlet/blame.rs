//! Blame: is a refusal the fault of the message, or of the target?
//!
//! No status code can say, so this goes by evidence. A refusal uses up an attempt once a message that was sent
//! after it is accepted. Enough such successes, and no more refusals of others than that, make the message's
//! further refusals count as well. Without evidence it waits, for as long as it takes, in a [`Trial`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use shardbridge_core::time::Moment;
use xxhash_rust::xxh3::xxh3_64;

use super::held::{Clearance, Evidence, Held, HeldIndex, Record, Scope};
use super::trial::{FRESH, Past, Trial};
use crate::shard::arena::Arena;
use crate::shard::pass::Pass;
use crate::topology::BindingIndex;

/// The longest that a target can ask us to wait.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// One success is evidence against so many refusals, lest a moment of health condemn a whole stream.
const REFUSALS_PER_SUCCESS: usize = 16;
/// A target that says it has no room is more likely right than not, so it takes this many times the evidence.
const EVIDENCE_AGAINST_NO_ROOM: u64 = 32;

/// What a target said of a message that it may take later.
pub(super) struct Refusal {
    pub cause: String,
    /// Whether it gave a lack of room as the reason.
    pub is_for_room: bool,
    /// Whether that is about the message's own address.
    pub is_of_address: bool,
    pub retry_after: Option<Duration>,
    /// Whether it counts without evidence, as the message has been found out before.
    pub is_conclusive: bool,
    /// Whether a message that was sent later has been accepted already.
    pub is_passed: bool,
}

/// What the outlet must do with a delivery.
#[derive(Clone, Copy)]
pub(super) enum Ruling {
    Send,
    /// It is sent behind all that waits. Ahead of them, retries that each end a connection would keep the rest out.
    SendLast,
    /// It waits by itself while others go on.
    Linger,
    /// It has used up its attempts.
    Convict,
}

/// What blame works on.
pub(super) struct Court<'a> {
    pub held: &'a mut Arena<HeldIndex, Held>,
    pub pass: Pass<'a>,
}

pub(super) struct Blame {
    trials: BTreeMap<Scope, Trial>,
    timers: BTreeSet<(Moment, Scope)>,
    retries: BinaryHeap<Reverse<(Moment, HeldIndex)>>,
    rulings: Vec<(HeldIndex, Ruling)>,
    chance: fastrand::Rng,
}

impl Blame {
    pub fn new(seed: u64) -> Self {
        Self {
            trials: BTreeMap::new(),
            timers: BTreeSet::new(),
            retries: BinaryHeap::new(),
            rulings: Vec::new(),
            chance: fastrand::Rng::with_seed(seed),
        }
    }

    /// Whether no delivery has been refused, so that nothing here need be asked or told.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.trials.is_empty()
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.chance.u64(..));
    }

    pub fn deadline(&self) -> Moment {
        let retry = self.retries.peek().map(|Reverse((due, _))| *due);
        let round = self.timers.first().map(|(due, _)| *due);
        retry
            .into_iter()
            .chain(round)
            .min()
            .unwrap_or(Moment::NEVER)
    }

    /// What the target of `binding` last said against a message that is still here.
    pub fn cause(&self, binding: BindingIndex) -> Option<&str> {
        let (scope, trial) = self.trials.range(whole(binding)..).next()?;
        (scope.binding == binding).then_some(&trial.cause)
    }

    /// Where the deliveries of `binding` stand in the queue. A probe may end the connection, so bindings without one
    /// come first, and the others take turns.
    pub fn precedence(&self, binding: BindingIndex) -> Option<Moment> {
        self.trials.get(&whole(binding))?.probes_since()
    }

    /// What has been decided since the last call.
    pub fn take_rulings(&mut self) -> Vec<(HeldIndex, Ruling)> {
        std::mem::take(&mut self.rulings)
    }

    /// True if a delivery may be sent now. If not, a ruling will bring it back in its turn.
    pub fn admit(&mut self, index: HeldIndex, court: &mut Court<'_>) -> bool {
        let now = court.pass.now.moment;
        if court.held[index].clearance == Clearance::Retry {
            return self.admit_out_of_turn(index, court);
        }
        for scope in self.scopes_of(&court.held[index], court.pass) {
            let (Some(trial), held) = (self.trials.get_mut(&scope), &mut court.held[index]) else {
                continue;
            };
            let level = clearance_of(scope);
            let stands_back = held.clearance >= level && trial.stands_back(now);
            if held.clearance >= level {
                if !stands_back && !trial.recalls(held.sequence) {
                    continue;
                }
                trial.refund();
            } else if trial.lets_pass(now) {
                held.clearance = level;
                continue;
            }
            held.clearance = Clearance::None;
            trial.park(held.sequence, index);
            if (trial.is_stale(now) || (stands_back && trial.needs_probe()))
                && let Some(probe) = trial.begin_probe(now)
            {
                self.send_out_of_turn(probe, court);
            }
            // Other addresses must not wait for this one.
            self.rulings
                .extend(scope.address.map(|_| (index, Ruling::Linger)));
            self.advance(scope, court);
            return false;
        }
        true
    }

    /// A doubtful message that was picked to try the target may find, at its link, that the probe comes first.
    fn admit_out_of_turn(&mut self, index: HeldIndex, court: &mut Court<'_>) -> bool {
        let (held, now) = (&mut court.held[index], court.pass.now.moment);
        let Some(record) = held
            .record
            .as_ref()
            .filter(|record| record.doubted_send.is_some())
        else {
            return true;
        };
        let (scope, trial) = (record.scope, self.trial(record.scope));
        if trial.offer_probe(index, now) || held.strict_key.is_some() || !trial.stands_back(now) {
            return true;
        }
        held.clearance = Clearance::None;
        trial.doubt(held.sequence, index, now);
        if trial.needs_probe()
            && let Some(probe) = trial.begin_probe(now)
        {
            self.send_out_of_turn(probe, court);
        }
        self.advance(scope, court);
        false
    }

    /// Takes a success as evidence. The delivery is about to leave.
    pub fn accepted(&mut self, index: HeldIndex, court: &mut Court<'_>) {
        let now = court.pass.now.moment;
        let record = court.held[index].record.take();
        let (send_number, sent_at) = (court.held[index].send_number, court.held[index].sent_at);
        for scope in self.scopes_of(&court.held[index], court.pass) {
            let Some(trial) = self.trials.get_mut(&scope) else {
                continue;
            };
            let past = match record.as_ref().filter(|record| record.scope == scope) {
                Some(record) if record.was_singled_out => Past::SingledOut,
                Some(_) => Past::Refused,
                None => Past::Clean,
            };
            trial.members -= usize::from(past != Past::Clean);
            let is_earlier = |other| court.held[other].send_in_question() < send_number;
            let (earlier, was_probe) = trial.note_success(index, past, now, is_earlier);
            if std::mem::take(&mut trial.is_logged) {
                let (route, binding) = names(&court.held[index], court.pass);
                tracing::info!(?route, ?binding, "the target takes messages again");
            }
            let mut singled_out = Vec::new();
            for &(sequence, other) in &earlier {
                let record = record_of(&mut court.held[other]);
                record.doubted_send = None;
                // The oldest was taken at last, so the target is back, and the rest follow in order.
                if !was_probe {
                    record.gather(trial.accepted() - 1, earlier.len());
                }
                if !was_probe && !record.is_charged && sent_at - record.refused_at <= FRESH {
                    singled_out.push(other);
                } else {
                    trial.park(sequence, other);
                }
            }
            // One jitter for all keeps them in their order.
            let jitter = self.chance.f64();
            for other in singled_out {
                self.strike(other, None, jitter, court);
            }
            self.advance(scope, court);
        }
    }

    /// Puts a refusal on a delivery's record. True if it has been dealt with; if not, [`doubt`](Self::doubt) it.
    pub fn refused(&mut self, index: HeldIndex, refusal: Refusal, court: &mut Court<'_>) -> bool {
        let (now, held) = (court.pass.now.moment, &court.held[index]);
        let scope = Scope {
            address: refusal
                .is_of_address
                .then(|| xxh3_64(&held.delivery.address)),
            ..whole(court.pass.binding_of(&held.delivery))
        };
        if held
            .record
            .as_ref()
            .is_some_and(|record| record.scope != scope)
        {
            self.dismiss(index, court);
        }
        let held = &mut court.held[index];
        let backoff = court.pass.route_of(&held.delivery).policy.backoff;
        let trial = self
            .trials
            .entry(scope)
            .or_insert_with(|| Trial::new(backoff, now));
        let is_first = trial.members == 0;
        trial.members += usize::from(held.record.is_none());
        trial.cause.clone_from(&refusal.cause);
        let was_retry = std::mem::replace(&mut held.clearance, Clearance::None) == Clearance::Retry;
        let record = held
            .record
            .get_or_insert_with(|| Box::new(Record::new(scope)));
        (record.cause, record.is_for_room, record.refused_at) =
            (refusal.cause, refusal.is_for_room, now);
        (record.refusals, record.is_charged) = (record.refusals.saturating_add(1), false);

        let is_passed = refusal.is_passed && scope.address.is_none();
        if is_passed {
            record.gather(trial.accepted().wrapping_sub(1), 1);
        }
        let is_proven = record.evidence.is_some_and(|Evidence { from, needed }| {
            !trial.is_tripped(now)
                && trial.accepted().wrapping_sub(from) >= needed.max(trial.streak().into())
        });
        let is_suspect = record.evidence.is_some() || refusal.is_conclusive;
        trial.note_refusal(!was_retry && !is_suspect, now);
        let asked = refusal.retry_after.map(|wait| wait.min(RETRY_AFTER_MAX));
        let is_struck = is_proven || is_passed || refusal.is_conclusive;
        if let Some(wait) = asked.filter(|_| !is_proven) {
            trial.wait_until(now + wait);
        } else if is_first && refusal.is_for_room && !is_struck {
            trial.hesitate();
        }
        if is_struck {
            let jitter = self.chance.f64();
            self.strike(index, asked, jitter, court);
            self.end_probe(index, scope, court);
        }
        is_struck
    }

    /// Keeps a refused delivery until there is evidence, or a round of probes.
    pub fn doubt(&mut self, index: HeldIndex, court: &mut Court<'_>) {
        let (held, now) = (&mut court.held[index], court.pass.now.moment);
        let send = held.send_in_question();
        let record = record_of(held);
        record.doubted_send = Some(send);
        let scope = record.scope;
        self.trial(scope).doubt(held.sequence, index, now);
        self.end_probe(index, scope, court);
    }

    /// Forgets a delivery that is not in a trial's keeping, and leaves without having been accepted.
    pub fn dismiss(&mut self, index: HeldIndex, court: &mut Court<'_>) {
        let now = court.pass.now.moment;
        let record = court.held[index].record.take();
        for scope in self.scopes_of(&court.held[index], court.pass) {
            let Some(trial) = self.trials.get_mut(&scope) else {
                continue;
            };
            trial.members -=
                usize::from(record.as_ref().is_some_and(|record| record.scope == scope));
            if (clearance_of(scope)..Clearance::Retry).contains(&court.held[index].clearance) {
                trial.refund();
            }
            // It has proved nothing, so the next takes its place.
            if trial.end_probe(index) {
                match trial.begin_probe(now) {
                    Some(probe) => self.send_out_of_turn(probe, court),
                    None => trial.refund(),
                }
            }
            self.advance(scope, court);
        }
    }

    /// Starts the retries and the rounds that are due.
    pub fn run_timers(&mut self, court: &mut Court<'_>) {
        let now = court.pass.now.moment;
        while let Some(&Reverse((due, index))) = self.retries.peek()
            && due <= now
        {
            self.retries.pop();
            let scope = record_of(&mut court.held[index]).scope;
            if self.trial(scope).is_tripped(now) {
                self.doubt(index, court);
            } else {
                court.held[index].clearance = Clearance::Retry;
                self.rulings.push((index, Ruling::SendLast));
            }
        }
        while let Some(&(due, scope)) = self.timers.first()
            && due <= now
        {
            let trial = self
                .trials
                .get_mut(&scope)
                .expect("a timer ends with its trial");
            if let Some(index) = trial.begin_round(now, &mut self.chance) {
                if !std::mem::replace(&mut trial.is_logged, true) {
                    let ((route, binding), cause) =
                        (names(&court.held[index], court.pass), &trial.cause);
                    tracing::warn!(
                        ?route,
                        ?binding,
                        ?cause,
                        "stalled: messages wait for the target"
                    );
                }
                self.send_out_of_turn(index, court);
            }
            self.advance(scope, court);
        }
    }

    /// Charges a refusal to the message, unless the target is erratic, and sets the time of its next attempt.
    fn strike(
        &mut self,
        index: HeldIndex,
        asked: Option<Duration>,
        jitter: f64,
        court: &mut Court<'_>,
    ) {
        let held = &mut court.held[index];
        let (policy, is_aside) = (
            &court.pass.route_of(&held.delivery).policy,
            held.seat.is_aside(),
        );
        let record = record_of(held);
        let is_erratic = self.trial(record.scope).is_erratic();
        (record.doubted_send, record.is_charged) = (None, true);
        // Once may be chance, as when an outage ends between two sends.
        let is_repeat = std::mem::replace(&mut record.was_singled_out, true);
        record.attempts = if is_erratic { 0 } else { record.attempts + 1 };
        if is_repeat && record.attempts >= policy.max_replay_attempts {
            return self.rulings.push((index, Ruling::Convict));
        }
        // With no room to wait aside, it would keep the good messages out of the window.
        let backoff = match (is_erratic, is_aside) {
            (true, _) => policy.backoff.delay(record.refusals, jitter),
            (false, true) => policy.backoff.delay(record.attempts, jitter),
            (false, false) => Duration::ZERO,
        };
        let due = court.pass.now.moment + backoff.max(asked.unwrap_or_default());
        self.retries.push(Reverse((due, index)));
        self.rulings.push((index, Ruling::Linger));
    }

    /// Goes on with the round, if the refused delivery was its probe.
    fn end_probe(&mut self, index: HeldIndex, scope: Scope, court: &mut Court<'_>) {
        let trial = self.trials.get_mut(&scope).expect(MEMBER);
        if !trial.end_probe(index) {
            trial.note_other_refused();
        } else if let Some(other) = trial.try_others(court.pass.now.moment, &mut self.chance) {
            self.send_out_of_turn(other, court);
        }
        self.advance(scope, court);
    }

    fn send_out_of_turn(&mut self, index: HeldIndex, court: &mut Court<'_>) {
        court.held[index].clearance = Clearance::Retry;
        self.rulings.push((index, Ruling::Send));
    }

    /// Lets go what the trial allows, and sets its timer or ends it.
    fn advance(&mut self, scope: Scope, court: &mut Court<'_>) {
        let (trial, now) = (
            self.trials.get_mut(&scope).expect(MEMBER),
            court.pass.now.moment,
        );
        while let Some(index) = trial.next_parked(now) {
            court.held[index].clearance = clearance_of(scope);
            self.rulings.push((index, Ruling::Send));
        }
        trial.relax();
        let due = trial.due(now);
        if due != trial.timer {
            self.timers
                .remove(&(std::mem::replace(&mut trial.timer, due), scope));
            self.timers
                .extend((due != Moment::NEVER).then_some((due, scope)));
        }
        if trial.is_over() {
            self.trials.remove(&scope);
        }
    }

    fn trial(&mut self, scope: Scope) -> &mut Trial {
        self.trials.get_mut(&scope).expect(MEMBER)
    }

    /// The trials that a delivery may be part of: that of its address, and then that of its binding.
    fn scopes_of(&self, held: &Held, pass: Pass<'_>) -> impl Iterator<Item = Scope> + use<> {
        let binding = pass.binding_of(&held.delivery);
        let last = self
            .trials
            .range(whole(binding)..whole(BindingIndex(binding.0 + 1)))
            .next_back();
        let own = last.and_then(|(scope, _)| scope.address).map(|_| Scope {
            binding,
            address: Some(xxh3_64(&held.delivery.address)),
        });
        own.into_iter().chain(last.map(|_| whole(binding)))
    }
}

const MEMBER: &str = "a trial lasts as long as it has deliveries";

impl Record {
    fn new(scope: Scope) -> Self {
        Self {
            scope,
            cause: String::new(),
            is_for_room: false,
            refused_at: Moment::default(),
            refusals: 0,
            attempts: 0,
            is_charged: false,
            doubted_send: None,
            was_singled_out: false,
            evidence: None,
        }
    }

    /// Notes the first success since its refusal, which is the first since `refusals` of them.
    fn gather(&mut self, from: u64, refusals: usize) {
        let weight = if self.is_for_room {
            EVIDENCE_AGAINST_NO_ROOM
        } else {
            1
        };
        let needed = refusals.div_ceil(REFUSALS_PER_SUCCESS) as u64 * weight;
        self.evidence.get_or_insert(Evidence { from, needed });
    }
}

fn whole(binding: BindingIndex) -> Scope {
    Scope {
        binding,
        address: None,
    }
}

fn clearance_of(scope: Scope) -> Clearance {
    scope
        .address
        .map_or(Clearance::Binding, |_| Clearance::Address)
}

fn record_of(held: &mut Held) -> &mut Record {
    held.record
        .as_mut()
        .expect("a refused delivery has a record")
}

fn names<'a>(held: &Held, pass: Pass<'a>) -> (&'a str, &'a str) {
    let leg = pass.topology.leg(held.delivery.leg);
    (&pass.topology.route(leg.route).id, &leg.binding.id)
}
