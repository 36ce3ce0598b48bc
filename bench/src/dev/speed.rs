//! What a trial of a transport measures.

use serde::Serialize;

use crate::harness::summary::median;

#[derive(Clone, Copy, Serialize)]
pub(super) struct Speed {
    pub messages_per_second: f64,
    pub cpu_ns_per_message: f64,
}

impl Speed {
    /// The median of each figure, for the case at this position in every round.
    pub fn median_of<const CASES: usize>(rounds: &[[Self; CASES]], case: usize) -> Self {
        Self {
            messages_per_second: median(rounds.iter().map(|round| round[case].messages_per_second)),
            cpu_ns_per_message: median(rounds.iter().map(|round| round[case].cpu_ns_per_message)),
        }
    }
}
