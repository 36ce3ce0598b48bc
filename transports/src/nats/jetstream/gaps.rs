//! Deliveries that have gone elsewhere: to a competing replica, or to a pull of a connection that is dead.
//!
//! The second kind would come back out of order. So a gap has the receiver start again, until so many gaps in a row
//! show that it has a competitor, with whom there is no order to keep.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::edge::lock;

const IN_A_ROW_MAX: u32 = 3;
const ROW_ENDS_AFTER: Duration = Duration::from_secs(60);

/// It outlives connections.
#[derive(Default)]
pub struct Gaps(Mutex<Option<(Instant, u32)>>);

impl Gaps {
    /// Notes one more, and says whether to start again.
    pub fn call_for_restart(&self, now: Instant) -> bool {
        let mut row = lock(&self.0);
        let count = row
            .filter(|(last, _)| now - *last < ROW_ENDS_AFTER)
            .map_or(1, |(_, count)| count.saturating_add(1));
        *row = Some((now, count));
        count <= IN_A_ROW_MAX
    }
}
