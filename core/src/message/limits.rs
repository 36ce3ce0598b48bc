//! The bounds on one message.

/// `bridge.limits`: what one message may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of a message, headers included. At most 1 GiB.
    pub max_message_bytes: usize,
    /// The number of headers.
    pub max_headers: usize,
    /// The nesting of a JSON payload.
    pub max_json_depth: usize,
    /// The number of places in the loop marker. At most [`HOPS_MAX`](Self::HOPS_MAX).
    pub max_hops: usize,
    /// The number of messages that one is split into.
    pub max_split_messages: usize,
    /// What its expressions may do together, counted in bytes read or made, and 16 for each operation.
    pub max_expression_work: usize,
}

impl Limits {
    /// The most places that are read from a loop marker.
    pub const HOPS_MAX: usize = 256;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 << 20,
            max_headers: 1024,
            max_json_depth: 512,
            max_hops: 16,
            max_split_messages: 1 << 16,
            max_expression_work: 32 << 20,
        }
    }
}
