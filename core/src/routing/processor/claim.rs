//! What `dedupe` tells the engine, which alone knows when a message is safe.

use std::time::Duration;

/// A message's key under one `dedupe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// A hash of the key and of the processor.
    pub key: u128,
    /// For how long after this message is safe the key makes others repeats.
    pub window: Duration,
}
