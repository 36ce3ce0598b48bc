//! Adaptive coalescing.
//!
//! RabbitMQ writes a few frames at a time, and each read costs a wake-up here and one on a shard.
//! A short pause brings the batches back. It is taken only while it would gather several messages
//! and is a small share of the time that one stays, so a lone message never waits.

use std::time::{Duration, Instant};

/// The resolution of tokio's timer. The shortest sleep ends at its next step.
const PAUSE: Duration = Duration::from_millis(1);
/// The span over which the rate is measured.
const SAMPLE: Duration = Duration::from_millis(8);
const GATHERED_MIN: f64 = 2.0;
/// A message must stay for this many pauses.
const STAY_MIN: f64 = 4.0;

pub struct Pacer {
    sample_start: Instant,
    sample_messages: usize,
    messages_per_pause: f64,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Self {
            sample_start: now,
            sample_messages: 0,
            messages_per_pause: 0.0,
        }
    }

    /// Whether to pause after a read that brought news of this many messages.
    pub fn is_due(&mut self, now: Instant, messages: usize, in_flight: usize) -> bool {
        self.sample_messages += messages;
        let elapsed = now - self.sample_start;
        if elapsed >= SAMPLE {
            self.messages_per_pause = self.sample_messages as f64 / elapsed.div_duration_f64(PAUSE);
            (self.sample_start, self.sample_messages) = (now, 0);
        }
        messages > 0
            && self.messages_per_pause >= GATHERED_MIN
            && in_flight as f64 >= self.messages_per_pause * STAY_MIN
    }

    pub async fn pause() {
        tokio::time::sleep(PAUSE / 2).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dense_traffic_with_a_deep_window_is_coalesced() {
        let pauses = |gap_micros: u64, in_flight| {
            let start = Instant::now();
            let mut pacer = Pacer::new(start);
            let reads = (0..400).map(|read| start + Duration::from_micros(read * gap_micros));
            reads.filter(|now| pacer.is_due(*now, 1, in_flight)).count()
        };
        assert!(pauses(50, 500) > 200);
        assert_eq!(
            (pauses(50, 1), pauses(50, 20), pauses(5_000, 500)),
            (0, 0, 0)
        );
    }
}
