//! A target on trial: one that has refused a message which is still here. This is the circuit breaker.
//!
//! Refusals that no success has followed are *doubtful*. After a streak of them the trial stops the flow, and
//! probes in rounds: first the oldest doubtful message, which keeps the order if the target is back, and then
//! others, which finds out poison at the head. Messages that were never refused always go in their order.

use std::collections::BTreeMap;
use std::time::Duration;

use shardbridge_core::time::{Backoff, Moment};

use super::held::HeldIndex;

/// So many refusals in a row stop the flow.
pub(in crate::shard) const STREAK: u32 = 32;
/// A success speaks against a refusal only if it was sent within this time of it.
pub(super) const FRESH: Duration = Duration::from_millis(250);
/// The wait before the first round, so that a short run of poison or a moment's overload costs little.
const FIRST_ROUND: Duration = Duration::from_millis(100);
/// The untried messages of a round double from the first number to the second.
const ROUND_MESSAGES: [u32; 2] = [8, 256];
/// So many rounds have no probe while untried messages that were let go are unanswered. If the link takes longer
/// than a round to come back, poison would otherwise be the first on every connection.
const ROUNDS_YIELDED: u8 = 4;
/// After accepting a message that it had singled out, a target must accept so many more to be believed again.
const DISTRUST_PER_RELENT: u32 = 32;
const DISTRUST_MAX: u32 = 1024;

/// A doubtful message that is being sent again, and that others wait for.
#[derive(Clone, Copy)]
struct Probe {
    index: HeldIndex,
    awaited_until: Moment,
}

/// What an accepted message had been through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Past {
    Clean,
    Refused,
    SingledOut,
}

pub(super) struct Trial {
    /// The deliveries whose record names it.
    pub members: usize,
    pub cause: String,
    /// Whether the log has been told that messages wait.
    pub is_logged: bool,
    /// Its entry among the timers.
    pub timer: Moment,
    /// Both by sequence.
    doubtful: BTreeMap<u64, HeldIndex>,
    parked: BTreeMap<u64, HeldIndex>,
    accepted: u64,
    streak: u32,
    distrust: u32,
    /// How many more may be sent, unless there is no limit. Each success adds to it.
    credits: Option<u32>,
    probe: Option<Probe>,
    skips_probe: bool,
    /// Whether the others have stood back for a probe since their last try. Twice in a row, and poison that
    /// takes its connection down would keep them out for good.
    have_stood_back: bool,
    /// What is left of [`ROUNDS_YIELDED`].
    rounds_to_yield: u8,
    /// Whether the flow has stopped for one probe only.
    is_hesitating: bool,
    rounds: u32,
    /// When the wait for the next round began, and the jitter of that wait.
    waits_from: (Moment, f64),
    backoff: Backoff,
    last_refusal: Moment,
    /// As the target asked.
    not_before: Moment,
}

impl Trial {
    pub fn new(backoff: Backoff, now: Moment) -> Self {
        Self {
            members: 0,
            cause: String::new(),
            is_logged: false,
            timer: Moment::NEVER,
            doubtful: BTreeMap::new(),
            parked: BTreeMap::new(),
            accepted: 0,
            streak: 0,
            distrust: 0,
            credits: None,
            probe: None,
            skips_probe: false,
            have_stood_back: false,
            rounds_to_yield: 0,
            is_hesitating: false,
            rounds: 0,
            waits_from: (now, 0.0),
            backoff,
            last_refusal: now,
            not_before: now,
        }
    }

    pub fn is_over(&self) -> bool {
        self.members == 0 && self.parked.is_empty()
    }

    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    /// The refusals since the last success, not counting retries.
    pub fn streak(&self) -> u32 {
        self.streak
    }

    /// Whether the target is taken to be at fault.
    pub fn is_tripped(&self, now: Moment) -> bool {
        self.streak >= STREAK || now < self.not_before
    }

    /// Whether it has lately accepted what it had singled out, as one that is overloaded or flaky does.
    pub fn is_erratic(&self) -> bool {
        self.distrust > 0
    }

    /// Whether a message that comes in its turn may be sent.
    pub fn lets_pass(&mut self, now: Moment) -> bool {
        self.parked.is_empty() && !self.is_stale(now) && self.take_credit(now)
    }

    /// Whether a message that was let through earlier must wait after all.
    pub fn recalls(&self, sequence: u64) -> bool {
        self.is_hesitating
            || (self.parked.first_key_value()).is_some_and(|(first, _)| *first < sequence)
    }

    /// True if `index` is the probe, whose answer is then awaited from now: its link may have been down.
    pub fn offer_probe(&mut self, index: HeldIndex, now: Moment) -> bool {
        let probe = self.probe.as_mut().filter(|probe| probe.index == index);
        probe
            .map(|probe| probe.awaited_until = now + FRESH)
            .is_some()
    }

    /// Whether a message that was let through must stand back, as the target may have recovered since it last
    /// refused one. A probe is then under way, or [due](Self::needs_probe).
    pub fn stands_back(&mut self, now: Moment) -> bool {
        match self.probe {
            Some(probe) => now < probe.awaited_until,
            None if self.doubtful.is_empty() || now - self.last_refusal <= FRESH => false,
            None => !std::mem::replace(&mut self.have_stood_back, true),
        }
    }

    /// When its target last refused a message, if it is about to try one again.
    pub fn probes_since(&self) -> Option<Moment> {
        self.probe.map(|_| self.last_refusal)
    }

    pub fn needs_probe(&self) -> bool {
        self.probe.is_none()
    }

    /// Keeps a message until [`next_parked`](Self::next_parked) gives it.
    pub fn park(&mut self, sequence: u64, index: HeldIndex) {
        self.parked.insert(sequence, index);
    }

    pub fn next_parked(&mut self, now: Moment) -> Option<HeldIndex> {
        (!self.parked.is_empty() && self.take_credit(now))
            .then(|| self.parked.pop_first())?
            .map(|(_, index)| index)
    }

    /// For a message that was let through, and will bring no answer.
    pub fn refund(&mut self) {
        self.credits = self.credits.map(|credits| credits.saturating_add(1));
    }

    /// Keeps a refused message until a success or a round.
    pub fn doubt(&mut self, sequence: u64, index: HeldIndex, now: Moment) {
        if self.doubtful.is_empty() && self.rounds == 0 {
            self.waits_from.0 = now;
        }
        self.doubtful.insert(sequence, index);
    }

    /// Notes a refusal. `is_news` unless the message was a suspect already.
    pub fn note_refusal(&mut self, is_news: bool, now: Moment) {
        self.last_refusal = now;
        self.streak = self.streak.saturating_add(is_news.into());
        if is_news && self.streak >= STREAK {
            self.credits = Some(0);
        }
    }

    /// Stops the flow until the refused message has been tried once more, so that a moment without room keeps the order.
    pub fn hesitate(&mut self) {
        (self.credits, self.is_hesitating) = (Some(0), true);
    }

    pub fn wait_until(&mut self, moment: Moment) {
        self.not_before = self.not_before.max(moment);
        self.credits = Some(0);
    }

    /// Notes a success. Returns the doubtful messages that `is_earlier` picks, and whether it was the probe's.
    pub fn note_success(
        &mut self,
        index: HeldIndex,
        past: Past,
        now: Moment,
        is_earlier: impl Fn(HeldIndex) -> bool,
    ) -> (Vec<(u64, HeldIndex)>, bool) {
        self.accepted += 1;
        (
            self.is_hesitating,
            self.have_stood_back,
            self.rounds_to_yield,
        ) = (false, false, 0);
        (
            self.streak,
            self.rounds,
            self.skips_probe,
            self.waits_from.0,
        ) = (0, 0, false, now);
        self.distrust = match past {
            Past::SingledOut => (self.distrust + DISTRUST_PER_RELENT).min(DISTRUST_MAX),
            _ => self.distrust.saturating_sub(1),
        };
        // A slow start, so that a target with little room is not sent a whole window to refuse.
        self.credits = self.credits.map(|credits| match past {
            Past::Clean => credits.max(STREAK).saturating_add(2),
            _ => credits.saturating_add(4),
        });
        let earlier = self
            .doubtful
            .extract_if(.., |_, index| is_earlier(*index))
            .collect();
        (earlier, self.end_probe(index))
    }

    /// Lifts the limit once a slow start has caught up.
    pub fn relax(&mut self) {
        if self.parked.is_empty() && self.streak == 0 {
            self.credits = self.credits.filter(|credits| *credits == 0);
        }
    }

    /// True if `index` was the probe.
    pub fn end_probe(&mut self, index: HeldIndex) -> bool {
        self.probe.take_if(|probe| probe.index == index).is_some()
    }

    /// Notes the refusal of a message that was not the probe.
    pub fn note_other_refused(&mut self) {
        (self.have_stood_back, self.rounds_to_yield) = (false, 0);
    }

    /// Whether the doubtful must be tried again before a success could speak against them.
    pub fn is_stale(&self, now: Moment) -> bool {
        self.credits.is_none()
            && self.probe.is_none()
            && !self.doubtful.is_empty()
            && now - self.last_refusal > FRESH
    }

    /// Takes the oldest doubtful message as the probe.
    pub fn begin_probe(&mut self, now: Moment) -> Option<HeldIndex> {
        let (_, index) = self.doubtful.pop_first()?;
        self.probe = Some(Probe {
            index,
            awaited_until: now + FRESH,
        });
        Some(index)
    }

    /// Does what is [due](Self::due). Returns a message to send out of turn.
    pub fn begin_round(&mut self, now: Moment, chance: &mut fastrand::Rng) -> Option<HeldIndex> {
        if self.probe.is_some() {
            return None;
        }
        self.rounds = self.rounds.saturating_add(1);
        self.waits_from = (now, chance.f64());
        if self.rounds_to_yield > 0 && self.parked.is_empty() {
            self.rounds_to_yield -= 1;
            return None;
        }
        let skips_probe =
            std::mem::take(&mut self.skips_probe) && self.parked.len() + self.doubtful.len() > 1;
        let probe = if skips_probe {
            None
        } else {
            self.begin_probe(now)
        };
        probe.or_else(|| self.try_others(now, chance))
    }

    /// The second half of a round. Lets untried messages go or, if there are none, returns another doubtful one.
    pub fn try_others(&mut self, now: Moment, chance: &mut fastrand::Rng) -> Option<HeldIndex> {
        if now < self.not_before {
            self.skips_probe = true;
            return None;
        }
        if std::mem::take(&mut self.is_hesitating) && self.streak < STREAK {
            self.credits = None;
        }
        if !self.parked.is_empty() {
            let [first, most] = ROUND_MESSAGES;
            let count = (first << self.rounds.saturating_sub(1).min(16)).min(most);
            self.credits = self.credits.map(|credits| credits.max(count));
            self.rounds_to_yield = ROUNDS_YIELDED;
            return None;
        }
        let position = (self.doubtful.len() > 1).then(|| chance.usize(1..self.doubtful.len()))?;
        let sequence = *self.doubtful.keys().nth(position)?;
        self.doubtful.remove(&sequence)
    }

    /// When it next has something to do by itself.
    pub fn due(&self, now: Moment) -> Moment {
        match self.probe {
            Some(probe) if !self.parked.is_empty() && now < probe.awaited_until => {
                probe.awaited_until
            }
            None if !(self.parked.is_empty() && self.doubtful.is_empty()) => {
                let (from, jitter) = self.waits_from;
                let wait = match self.backoff.delay(self.rounds, jitter) {
                    wait if self.rounds == 0 && !self.parked.is_empty() => wait.min(FIRST_ROUND),
                    wait => wait,
                };
                (from + wait).max(self.not_before)
            }
            _ => Moment::NEVER,
        }
    }

    fn take_credit(&mut self, now: Moment) -> bool {
        let is_free = now >= self.not_before
            && !self.is_hesitating
            && self.credits != Some(0)
            && self.probe.is_none_or(|probe| now >= probe.awaited_until);
        if is_free {
            self.credits = self.credits.map(|credits| credits - 1);
        }
        is_free
    }
}
