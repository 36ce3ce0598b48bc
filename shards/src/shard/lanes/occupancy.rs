//! How many of a binding's deliveries are in an outlet, and for how long the oldest has been.

use std::time::Duration;

use shardbridge_core::time::Moment;

/// Counts deliveries in two cohorts, of which only the younger takes more. When the older is empty they change
/// places, which gives a bound on the age of the oldest without a look at any.
#[derive(Default)]
pub(super) struct Occupancy {
    cohorts: [usize; 2],
    younger: bool,
    older_since: Moment,
    size_bytes: usize,
}

impl Occupancy {
    #[inline]
    pub fn len(&self) -> usize {
        self.cohorts[0] + self.cohorts[1]
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Returns the cohort.
    #[inline]
    pub fn enter(&mut self, size_bytes: usize) -> bool {
        self.cohorts[usize::from(self.younger)] += 1;
        self.size_bytes += size_bytes;
        self.younger
    }

    #[inline]
    pub fn leave(&mut self, cohort: bool, size_bytes: usize) {
        self.cohorts[usize::from(cohort)] -= 1;
        self.size_bytes -= size_bytes;
    }

    /// How long the oldest has been here at least. Ask in every turn.
    pub fn wait(&mut self, now: Moment) -> Duration {
        if self.cohorts[usize::from(!self.younger)] == 0 {
            (self.younger, self.older_since) = (!self.younger, now);
        }
        now - self.older_since
    }
}
