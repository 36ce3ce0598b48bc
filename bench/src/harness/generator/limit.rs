//! Names the part of the path that held a trial's rate down.

use std::fmt;

use serde::Serialize;

use super::{Measurement, Plan};
use crate::harness::usage::ThreadTime;

/// A thread that ran or was ready to run for this share of the time never ran out of work.
const BUSY_SHARE: f64 = 0.9;
/// A fixed rate counts as kept from this share of it.
const RATE_KEPT_SHARE: f64 = 0.99;
/// The ack covers the first of four legs, so half of the whole time there points at the broker.
const ACK_WAIT_SHARE: f64 = 0.5;
/// Below this window the first leg is mostly travel, not a queue.
const QUEUEING_WINDOW_MIN: u16 = 32;

/// What held the rate down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// The fixed rate was kept.
    Rate,
    /// The generator's thread was the busiest, and never idle.
    Generator,
    /// The same for a thread of the broker; or messages spent most of their time before its ack.
    Broker,
    /// The same for a thread of the process between the topics.
    Router,
    /// No thread that was watched was always busy.
    Window,
}

impl Limit {
    /// Judges one trial.
    pub fn of(trial: &Measurement, plan: &Plan) -> Self {
        // One message more, as the measured time may end just before an arrival.
        let rate = (trial.messages + 1) as f64 / trial.elapsed.as_secs_f64();
        if plan
            .rate
            .is_some_and(|asked| rate >= asked as f64 * RATE_KEPT_SHARE)
        {
            return Self::Rate;
        }
        let busy_share = |threads: &[ThreadTime]| {
            let busy_ns = threads
                .iter()
                .map(|thread| thread.running_ns + thread.waiting_ns);
            busy_ns.max().unwrap_or(0) as f64 / trial.elapsed.as_nanos() as f64
        };
        let shares = [
            (
                Self::Generator,
                busy_share(std::slice::from_ref(&trial.generator)),
            ),
            (Self::Broker, busy_share(&trial.broker)),
            (Self::Router, busy_share(&trial.subject)),
        ];
        let waits_for_broker = plan.window >= QUEUEING_WINDOW_MIN
            && trial.ack_wait_ns >= trial.latency_ns.mean() * ACK_WAIT_SHARE;
        match shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((limit, share)) if share >= BUSY_SHARE => limit,
            _ if waits_for_broker || trial.is_held_by_receive_maximum(plan) => Self::Broker,
            _ => Self::Window,
        }
    }

    /// The limit of most trials, of which there is at least one.
    pub fn commonest(trials: &[Measurement], plan: &Plan) -> Self {
        let limits: Vec<_> = trials.iter().map(|trial| Self::of(trial, plan)).collect();
        let count = |limit: &&Self| limits.iter().filter(|other| other == limit).count();
        *limits.iter().max_by_key(count).expect("at least one trial")
    }

    /// What the reader should conclude.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Rate => "The rate was kept.",
            Self::Generator => {
                "The generator was the limit: it was never idle. The broker and the router can do more."
            }
            Self::Broker => {
                "The broker was the limit: it was never idle, or messages mostly waited for its ack."
            }
            Self::Router => "The router was the limit: one of its threads was never idle.",
            Self::Window => {
                "No watched process was always busy: the limit was the window, or a process that was not watched."
            }
        }
    }
}

impl Measurement {
    /// By Little's law, the mean count of unacknowledged messages was about the most allowed.
    fn is_held_by_receive_maximum(&self, plan: &Plan) -> bool {
        plan.window > self.receive_maximum
            && self.rate() * self.ack_wait_ns / 1e9 >= f64::from(self.receive_maximum) * BUSY_SHARE
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hdrhistogram::Histogram;

    use super::*;
    use crate::harness::generator::Expectation;

    #[test]
    fn names_the_part_that_never_rested() {
        let thread = |busy_ms: u64| ThreadTime {
            name: String::new(),
            running_ns: busy_ms * 600_000,
            waiting_ns: busy_ms * 400_000,
        };
        for ([generator, broker, router], ack_wait_ns, rate, expected) in [
            ([950, 500, 500], 1.0, None, Limit::Generator),
            ([910, 990, 500], 1.0, None, Limit::Broker),
            ([100, 500, 950], 1.0, Some(2000), Limit::Router),
            ([100, 500, 950], 1.0, Some(1000), Limit::Rate),
            ([100, 0, 100], 600.0, None, Limit::Broker),
            ([100, 0, 100], 1.0, None, Limit::Window),
        ] {
            let mut latency_ns = Histogram::new(3).unwrap();
            latency_ns.record(1000).unwrap();
            let trial = Measurement {
                elapsed: Duration::from_secs(1),
                messages: 1000,
                latency_ns,
                latency_by_interval: Vec::new(),
                fates: [0.0; 2],
                ack_wait_ns,
                generator: thread(generator),
                subject: vec![thread(router), thread(1)],
                broker: vec![thread(broker)],
                resident_bytes: None,
                receive_maximum: 1000,
                verified: 1000,
                duplicates: 0,
                foreign: 0,
            };
            let plan = Plan {
                rate,
                ..Plan::reference(1000, Expectation::Under("events"))
            };
            assert_eq!(Limit::of(&trial, &plan), expected);
        }
    }
}
