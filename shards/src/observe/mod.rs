//! What a running engine says of itself: counts, latencies and samples of messages.

pub(crate) mod latencies;
pub mod metrics;
pub(crate) mod tap;
pub mod trace;
