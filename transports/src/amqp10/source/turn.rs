//! When a link that reads one part of a node makes way for the next part.

use std::time::Duration;

use tokio::time::Instant;

/// A part is only given out if it has messages, so the first is worth a long round trip.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const NEXT_WAIT: Duration = Duration::from_millis(100);
/// So that a part that never runs dry starves no other.
const LENGTH_MAX: Duration = Duration::from_secs(2);

pub struct PartTurn {
    ends_at: Instant,
    quiet_at: Instant,
}

impl PartTurn {
    pub fn begin() -> Self {
        Self {
            ends_at: Instant::now() + LENGTH_MAX,
            quiet_at: Instant::now() + FIRST_WAIT,
        }
    }

    /// Notes that a message has come.
    pub fn note_activity(&mut self) {
        self.quiet_at = Instant::now() + NEXT_WAIT;
    }

    /// When no more credit is granted. The link ends once it then holds nothing.
    pub fn over_at(&self) -> Instant {
        self.ends_at.min(self.quiet_at)
    }
}
