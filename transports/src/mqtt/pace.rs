//! Sending slowly enough for a broker that discards its excess without an answer, as AWS IoT Core does.

use std::time::Duration;

use shardbridge_core::time::Moment;

/// With the burst, this stays below the 100 messages a second that AWS IoT Core takes on a connection.
const INTERVAL: Duration = Duration::from_millis(11);
const BURST: u32 = 5;
/// How long a limit that was only inferred lasts at first. Each relapse multiplies that by 8.
const HOLD: Duration = Duration::from_secs(10);
const RELAPSES_MAX: u32 = 4;

#[derive(Default)]
pub struct Pace {
    /// Until when messages are spaced.
    until: Moment,
    interval: Duration,
    next_at: Moment,
    is_holding_back: bool,
    relapses: u32,
}

impl Pace {
    /// The broker is known to have such a limit.
    pub fn keep(&mut self) {
        (self.until, self.interval) = (Moment::NEVER, self.interval.max(INTERVAL));
    }

    /// The broker has passed over messages that it had read. Returns the new rate, a second.
    pub fn slow_down(&mut self, now: Moment) -> u128 {
        self.interval = match now < self.until {
            true => (2 * self.interval).min(Duration::from_secs(1)),
            false => INTERVAL,
        };
        self.until = self.until.max(now + HOLD * 8_u32.pow(self.relapses));
        self.relapses = RELAPSES_MAX.min(self.relapses + 1);
        1000 / self.interval.as_millis()
    }

    /// Takes the turn of one message, if it has come.
    #[inline]
    pub fn admits(&mut self, now: Moment) -> bool {
        if now >= self.until {
            return true;
        }
        let is_due = now + self.interval * BURST >= self.next_at;
        if is_due {
            self.next_at = self.next_at.max(now) + self.interval;
        }
        self.is_holding_back = !is_due;
        is_due
    }

    /// When what was held back may go.
    pub fn deadline(&self, now: Moment) -> Moment {
        match self.is_holding_back && now < self.next_at {
            true => now + self.interval,
            false => Moment::NEVER,
        }
    }
}
