//! Taps: samples of a route's messages and decisions, within a budget that keeps the route's speed.
//!
//! The reader gives out credit as it reads, and each sample takes one. Without credit a shard only
//! counts what goes by, so a reader that has stopped costs it next to nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use shardbridge_core::message::Envelope;
use shardbridge_core::routing::{Address, Dispatch, MessageSelector, Piece, Route, Verdict};
use shardbridge_core::time::{Moment, Now};

/// A shard that has run out of looks or of credit tries again after this.
const PERIOD: Duration = Duration::from_millis(100);
/// How many messages a shard tests against a tap's selector in one period.
const LOOKS_PER_PERIOD: usize = 1000;
/// A selector's work grows with the headers, so each so many bytes of them take another look.
const HEADER_BYTES_PER_LOOK: usize = 512;
const QUEUED_MAX: usize = 256;
/// A larger message is sampled only while no other waits for the reader.
const ORDINARY_BYTES_MAX: usize = 64 << 10;

/// A message as its route left it, and the decision.
pub struct Sample {
    /// When it was routed.
    pub unix_ms: u64,
    /// Where it was routed.
    pub shard: usize,
    /// It shares memory with its neighbours, so do not keep it.
    pub envelope: Envelope,
    /// The decision.
    pub verdict: Verdict,
    /// The id of each selected binding, and the address.
    pub deliveries: Vec<(String, Address)>,
}

/// What the reader owns and the shards reach.
struct Allowance {
    credit: AtomicU32,
    tallies: Mutex<Vec<Arc<Tally>>>,
}

/// What one shard has skipped. With one writer and its own cache line, it costs as a plain count.
#[derive(Default)]
#[repr(align(128))]
struct Tally(AtomicU64);

/// The reader's end of a tap. Dropping it ends the tap.
pub struct Tap {
    samples: Receiver<Sample>,
    allowance: Arc<Allowance>,
    per_second: u32,
    credited_until: Instant,
}

impl Tap {
    pub(crate) fn new(selector: Option<MessageSelector>, per_second: u32) -> (Self, Probe) {
        let (out, samples) = crossbeam_channel::bounded(QUEUED_MAX);
        let (per_second, tally) = (per_second.max(1), Arc::<Tally>::default());
        let allowance = Arc::new(Allowance {
            credit: per_second.into(),
            tallies: Mutex::new(vec![tally.clone()]),
        });
        let probe = Probe {
            selector: selector.map(Arc::new),
            out,
            allowance: Arc::downgrade(&allowance),
            tally,
            period_ends: Moment::default(),
            looks_left: LOOKS_PER_PERIOD,
        };
        let tap = Self {
            samples,
            allowance,
            per_second,
            credited_until: Instant::now(),
        };
        (tap, probe)
    }

    /// Waits briefly for a sample. It is disconnected once the engine has stopped.
    pub fn receive(&mut self) -> Result<Sample, RecvTimeoutError> {
        self.give_credit(Instant::now());
        self.samples.recv_timeout(PERIOD)
    }

    /// How many messages have gone by untested, or selected and not sampled.
    pub fn skipped(&self) -> u64 {
        let tallies = self.allowance.tallies.lock();
        let tallies = tallies.unwrap_or_else(PoisonError::into_inner);
        tallies.iter().map(|tally| tally.0.load(Relaxed)).sum()
    }

    /// Credit piles up for a second at most, which lets a short burst through whole.
    fn give_credit(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.credited_until);
        let earned = (elapsed.as_secs_f64() * f64::from(self.per_second)) as u32;
        self.credited_until += Duration::from_secs(earned.into()) / self.per_second;
        let add = |credit: u32| Some(credit.saturating_add(earned).min(self.per_second));
        let _ = self.allowance.credit.fetch_update(Relaxed, Relaxed, add);
    }
}

/// A shard's end of a tap.
pub(crate) struct Probe {
    selector: Option<Arc<MessageSelector>>,
    out: Sender<Sample>,
    allowance: Weak<Allowance>,
    tally: Arc<Tally>,
    period_ends: Moment,
    looks_left: usize,
}

/// A clone is for another shard, and so has a tally of its own.
impl Clone for Probe {
    fn clone(&self) -> Self {
        let tally = Arc::<Tally>::default();
        if let Some(allowance) = self.allowance.upgrade() {
            let tallies = allowance.tallies.lock();
            (tallies.unwrap_or_else(PoisonError::into_inner)).push(tally.clone());
        }
        Self {
            selector: self.selector.clone(),
            out: self.out.clone(),
            allowance: self.allowance.clone(),
            tally,
            ..*self
        }
    }
}

impl Probe {
    /// Starts a new period if one is due. False once the reader has gone.
    pub fn renew(&mut self, now: Moment) -> bool {
        if now < self.period_ends {
            return true;
        }
        (self.period_ends, self.looks_left) = (now + PERIOD, LOOKS_PER_PERIOD);
        self.allowance.strong_count() > 0
    }

    #[inline]
    pub fn offer(
        &mut self,
        envelope: &Envelope,
        decision: (&Route, &Verdict, &[Dispatch]),
        shard: usize,
        now: Now,
    ) {
        if let (route, Verdict::Split(pieces), _) = decision {
            return self.offer_each(pieces, route, shard, now);
        }
        if self.looks_left == 0 || !self.look(envelope, decision, shard, now) {
            self.tally.0.store(self.tally.0.load(Relaxed) + 1, Relaxed);
        }
    }

    #[cold]
    fn offer_each(&mut self, pieces: &[Piece], route: &Route, shard: usize, now: Now) {
        for piece in pieces {
            self.offer(
                &piece.envelope,
                (route, &piece.verdict, &piece.dispatches),
                shard,
                now,
            );
        }
    }

    /// False if the message is skipped.
    #[cold]
    fn look(
        &mut self,
        envelope: &Envelope,
        (route, verdict, dispatches): (&Route, &Verdict, &[Dispatch]),
        shard: usize,
        now: Now,
    ) -> bool {
        let allowance = self.allowance.upgrade();
        let Some(allowance) =
            allowance.filter(|allowance| allowance.credit.load(Relaxed) > 0 && !self.out.is_full())
        else {
            self.looks_left = 0;
            return false;
        };
        let size_bytes = envelope.size_bytes();
        let header_bytes = size_bytes.saturating_sub(envelope.payload().len());
        self.looks_left =
            (self.looks_left - 1).saturating_sub(header_bytes / HEADER_BYTES_PER_LOOK);
        if (self.selector.as_ref()).is_some_and(|selector| !selector.matches(envelope)) {
            return true;
        }
        let take = |credit: u32| credit.checked_sub(1);
        if (size_bytes > ORDINARY_BYTES_MAX && !self.out.is_empty())
            || allowance
                .credit
                .fetch_update(Relaxed, Relaxed, take)
                .is_err()
        {
            return false;
        }
        let named = |dispatch: &Dispatch| {
            (
                route.bindings[dispatch.binding as usize].id.clone(),
                dispatch.address.clone(),
            )
        };
        let sample = Sample {
            unix_ms: now.unix_ms,
            shard,
            envelope: envelope.clone(),
            verdict: verdict.clone(),
            deliveries: dispatches.iter().map(named).collect(),
        };
        self.out.try_send(sample).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_comes_at_the_rate_and_piles_up_for_one_second() {
        let (mut tap, _probe) = Tap::new(None, 4);
        let start = tap.credited_until;
        assert_eq!(tap.allowance.credit.load(Relaxed), 4);
        let mut credit_at = |ms| {
            tap.allowance.credit.store(0, Relaxed);
            tap.give_credit(start + Duration::from_millis(ms));
            tap.allowance.credit.load(Relaxed)
        };
        let given = [200, 400, 510, 60_000, 60_100].map(&mut credit_at);
        assert_eq!(given, [0, 1, 1, 4, 0]);
    }

    #[test]
    fn a_probe_ends_with_its_reader() {
        let (tap, mut probe) = Tap::new(None, 1);
        assert!(probe.renew(Moment::default()));
        drop(tap);
        assert!(!probe.renew(Moment::default() + PERIOD));
    }
}
