//! The timing of a connection: where and when to dial, and when to ping.

use std::time::Duration;

use shardbridge_core::time::{Backoff, Moment};

use super::codec::{Dialect, Malformed};
use super::dialect::{Negotiator, Rebuff};
use crate::common::poison::PromptRedials;

/// A connection that lasts less counts as flapping.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// How many steps of the backoff flapping alone can add.
const FLAPS_MAX: u32 = 6;
/// Two clients with one id evict each other at this pace at most.
const EVICTION_BACKOFF: Backoff = Backoff {
    initial: Duration::from_secs(1),
    max: Duration::from_secs(30),
    multiplier: 2.0,
    jitter: 0.2,
};
/// Many brokers evict without a word. So many short connections in a row are still put down to chance, and with
/// messages in flight, to the search for one that the broker hangs up over.
const SHORT_LIVES_FREE: [u32; 2] = [2, 6];
/// The least time that a ping's answer may take, however short the keep-alive.
const PATIENCE_MIN: Duration = Duration::from_secs(3);

/// The end of a connection, or of an attempt.
pub struct Loss {
    pub cause: String,
    pub blame: Blame,
    /// How the broker ended it, if it did.
    pub rebuff: Option<Rebuff>,
}

/// What may have brought a [`Loss`] about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// Possibly a message that we sent.
    Message,
    /// A quota, which one of our messages may exceed by itself.
    Quota,
    /// Another client with our id.
    Eviction,
    /// Anything else.
    Other,
}

impl Loss {
    pub fn new(blame: Blame, cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            blame,
            rebuff: None,
        }
    }

    /// The broker has closed or reset the connection without a word.
    pub fn hang_up(cause: impl Into<String>) -> Self {
        Self {
            rebuff: Some(Rebuff::HangUp),
            ..Self::new(Blame::Message, cause)
        }
    }
}

impl From<Malformed> for Loss {
    fn from(malformed: Malformed) -> Self {
        Self::new(
            Blame::Other,
            format!("the broker broke the protocol: {malformed}"),
        )
    }
}

/// Chooses the broker and the wait for each attempt.
pub struct Dialer {
    backoff: Backoff,
    chance: fastrand::Rng,
    brokers: usize,
    current: usize,
    /// Per broker, which of its addresses to try first.
    addresses: Vec<usize>,
    negotiators: Vec<Negotiator>,
    /// Attempts that failed since the last connection.
    failures: usize,
    flaps: u32,
    prompt_redials: PromptRedials,
    evictions: u32,
    short_lives: u32,
    connected_at: Moment,
    /// The broker whose session is as we left it, if it still has one.
    session_at: Option<usize>,
}

impl Dialer {
    pub fn new(brokers: usize, dialects: Vec<Dialect>, backoff: Backoff, seed: u64) -> Self {
        Self {
            backoff,
            chance: fastrand::Rng::with_seed(seed),
            brokers,
            current: 0,
            addresses: vec![0; brokers],
            negotiators: vec![Negotiator::new(dialects); brokers],
            failures: 0,
            flaps: 0,
            prompt_redials: PromptRedials::default(),
            evictions: 0,
            short_lives: 0,
            connected_at: Moment::default(),
            session_at: None,
        }
    }

    /// The position of the broker to use.
    pub fn broker(&self) -> usize {
        self.current
    }

    /// Which of that broker's addresses to try first.
    pub fn address(&self) -> usize {
        self.addresses[self.current]
    }

    /// The search for that broker's dialect.
    pub fn negotiator(&mut self) -> &mut Negotiator {
        &mut self.negotiators[self.current]
    }

    /// Starts every search over if `dialects` are not the present ones, and says whether it did.
    pub fn set_dialects(&mut self, dialects: Vec<Dialect>) -> bool {
        let is_change = self.negotiator().ladder() != dialects;
        if is_change {
            self.negotiators.fill(Negotiator::new(dialects));
        }
        is_change
    }

    /// Notes a CONNACK. Returns whether a session that it resumes is that of the last connection.
    pub fn connected(&mut self, now: Moment) -> bool {
        self.failures = 0;
        self.connected_at = now;
        self.session_at.replace(self.current) == Some(self.current)
    }

    /// Notes a failed attempt, and returns the wait. Every broker is tried before the wait grows.
    pub fn failed(&mut self, connect_was_sent: bool) -> Duration {
        if connect_was_sent {
            // The broker may have begun an empty session, which it will report as present.
            self.session_at = None;
        }
        self.short_lives = 0;
        self.failures += 1;
        self.addresses[self.current] += 1;
        self.current = (self.current + 1) % self.brokers;
        if !self.failures.is_multiple_of(self.brokers) {
            return Duration::ZERO;
        }
        let rounds = u32::try_from(self.failures / self.brokers).unwrap_or(u32::MAX);
        self.backoff
            .delay(rounds.saturating_add(self.flaps), self.chance.f64())
    }

    /// Notes the end of a connection, and returns the wait. `was_sending` says that messages were in flight.
    pub fn lost(&mut self, loss: &Loss, was_sending: bool, now: Moment) -> Duration {
        let life = now - self.connected_at;
        let is_unexplained = loss.rebuff == Some(Rebuff::HangUp) && life < STEADY_AFTER;
        self.short_lives = if is_unexplained {
            self.short_lives.saturating_add(1)
        } else {
            0
        };
        let blame = match self.short_lives > SHORT_LIVES_FREE[usize::from(was_sending)] {
            true => Blame::Eviction,
            false => loss.blame,
        };
        if blame == Blame::Message
            && was_sending
            && let Some(wait) = self.prompt_redials.take(life)
        {
            self.flaps = 1;
            return wait.min(self.backoff.initial);
        }
        self.flaps = if life < STEADY_AFTER {
            FLAPS_MAX.min(self.flaps + 1)
        } else {
            1
        };
        if life > 2 * EVICTION_BACKOFF.max {
            self.evictions = 0;
        }
        let wait = self.backoff.delay(self.flaps, self.chance.f64());
        if blame != Blame::Eviction {
            return wait;
        }
        self.evictions = self.evictions.saturating_add(1);
        wait.max(EVICTION_BACKOFF.delay(self.evictions, self.chance.f64()))
    }

    /// Whether the last loss looked like an eviction, although the broker did not say so.
    pub fn suspects_eviction(&self) -> bool {
        self.short_lives > SHORT_LIVES_FREE[0] && self.evictions > 0
    }

    /// A message has been found to be what the broker hangs up over.
    pub fn explained(&mut self) {
        self.short_lives = 0;
    }

    /// The broker has taken a message, so it does not hang up on everything.
    pub fn progressed(&mut self) {
        self.prompt_redials.refill();
    }
}

/// Pings at a steady pace, whatever the traffic: that costs a message nothing, and also finds a dead
/// broker while only QoS 0 is sent.
pub struct KeepAlive {
    period: Duration,
    ping_at: Moment,
    give_up_at: Moment,
}

impl KeepAlive {
    /// With a period of 0 it never pings.
    pub fn new(period_s: u16, now: Moment) -> Self {
        let period = Duration::from_secs(period_s.into());
        let ping_at = if period.is_zero() {
            Moment::NEVER
        } else {
            now + period * 3 / 4
        };
        Self {
            period,
            ping_at,
            give_up_at: Moment::NEVER,
        }
    }

    /// The broker showed life, or we are not reading and so cannot tell.
    pub fn excuse(&mut self) {
        self.give_up_at = Moment::NEVER;
    }

    /// Whether to ping now.
    pub fn poll(&mut self, now: Moment) -> Result<bool, Loss> {
        if now >= self.give_up_at {
            return Err(Loss::new(Blame::Other, "the broker did not answer a ping"));
        }
        if now < self.ping_at {
            return Ok(false);
        }
        self.ping_at = now + self.period * 3 / 4;
        self.give_up_at = self.give_up_at.min(now + self.period.max(PATIENCE_MIN));
        Ok(true)
    }

    pub fn deadline(&self) -> Moment {
        self.ping_at.min(self.give_up_at)
    }
}
