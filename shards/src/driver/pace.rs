//! Adaptive coalescing.
//!
//! A broker that writes packets one by one makes a shard pay its system calls for each. A short
//! pause between turns brings the batches back. By Little's law a message stays for
//! `in_flight / rate`; the pause is a small share of that, so it never costs much latency, and it
//! is skipped unless it would gather several messages. A lone message never waits.

use std::time::Duration;

use shardbridge_core::time::Moment;

use crate::shard::Progress;

/// The span over which the rate is measured.
const SAMPLE: Duration = Duration::from_millis(4);
/// The pause is the time that a message stays, divided by this.
const SHARE_OF_STAY: f64 = 8.0;
/// A shorter sleep costs as much as it saves.
const PAUSE_MIN: Duration = Duration::from_micros(50);
const PAUSE_MAX: Duration = Duration::from_millis(4);
/// A pause must promise at least this many messages.
const GATHERED_MIN: f64 = 2.0;
/// A turn with this many events has already spread its system calls thin.
const AMPLE_EVENTS: usize = 128;

#[derive(Default)]
pub(super) struct Pacer {
    sample_start: Moment,
    sample_events: usize,
    messages_per_second: f64,
}

impl Pacer {
    pub fn pause_after(&mut self, progress: &Progress) -> Option<Duration> {
        self.measure(progress);
        let is_trickle = (1..AMPLE_EVENTS).contains(&progress.events);
        if !is_trickle
            || progress.is_full
            || progress.deadline <= progress.now
            || self.messages_per_second == 0.0
        {
            return None;
        }
        let stay_seconds = progress.in_flight as f64 / self.messages_per_second;
        let pause_seconds = (stay_seconds / SHARE_OF_STAY).min(PAUSE_MAX.as_secs_f64());
        let is_worthwhile = pause_seconds >= PAUSE_MIN.as_secs_f64()
            && pause_seconds * self.messages_per_second >= GATHERED_MIN;
        is_worthwhile.then(|| Duration::from_secs_f64(pause_seconds))
    }

    fn measure(&mut self, progress: &Progress) {
        self.sample_events += progress.events;
        let elapsed = progress.now - self.sample_start;
        if elapsed >= SAMPLE {
            // A message is two events: its arrival and its target's answer.
            self.messages_per_second = self.sample_events as f64 / 2.0 / elapsed.as_secs_f64();
            (self.sample_start, self.sample_events) = (progress.now, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause after 20 ms of turns that each forward `batch` messages.
    fn settled_pause(
        gap_micros: u64,
        batch: usize,
        in_flight: usize,
        is_full: bool,
    ) -> Option<Duration> {
        let mut pacer = Pacer::default();
        let turns = (0..=20_000 / gap_micros).map(|turn| {
            let now = Moment::from_nanos(turn * gap_micros * 1000);
            let deadline = Moment::NEVER;
            pacer.pause_after(&Progress {
                now,
                deadline,
                events: 2 * batch,
                in_flight,
                is_full,
                is_finished: false,
            })
        });
        turns.collect::<Vec<_>>().pop().flatten()
    }

    #[test]
    fn a_dense_trickle_with_a_deep_window_is_coalesced() {
        assert_eq!(settled_pause(50, 1, 1000, false), Some(PAUSE_MAX));
    }

    #[test]
    fn lone_sparse_batched_and_held_back_traffic_never_waits() {
        assert_eq!(settled_pause(50, 1, 1, false), None);
        assert_eq!(settled_pause(5_000, 1, 500, false), None);
        assert_eq!(settled_pause(100, 200, 1000, false), None);
        assert_eq!(settled_pause(50, 1, 1024, true), None);
    }
}
