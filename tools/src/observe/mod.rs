//! What a router shows of itself: its status, its latencies, and why it routes a message as it does.

pub(crate) mod explanation;
pub(crate) mod hdr_log;
pub(crate) mod latency;
pub(crate) mod status;
#[cfg_attr(not(feature = "http"), path = "traces/absent.rs")]
pub(crate) mod traces;
