//! What the stub can find wrong with the process under test.

/// A broken promise. Messages are named by their sequence number, and a peer's text is escaped.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// The source got an ack for a message that the sink has not acknowledged.
    #[error(
        "message {sequence} was acknowledged to the source before the sink had it: it is lost, or was at risk"
    )]
    Lost { sequence: u64 },
    /// Traffic stopped, and this is the oldest message that has not arrived.
    #[error("message {sequence} never reached the sink")]
    Undelivered { sequence: u64 },
    /// Traffic stopped, and this message arrived but is still open at the source.
    #[error("message {sequence} reached the sink, and was never acknowledged to the source")]
    Unacknowledged { sequence: u64 },
    /// A message arrived with other bytes than it was sent with.
    #[error("message {sequence} arrived with altered {part}: {found:?}")]
    Altered {
        sequence: u64,
        part: &'static str,
        found: String,
    },
    /// A payload does not begin with the sequence number of a message that was sent.
    #[error("the sink received a payload that was never sent: {found:?}")]
    Unknown { found: String },
    /// A message arrived on the wrong topic.
    #[error("message {sequence} arrived on topic {found:?}, and belongs on {expected:?}")]
    Misrouted {
        sequence: u64,
        expected: String,
        found: String,
    },
    /// A message arrived after a later one of the same key and binding.
    #[error("message {sequence} was overtaken by message {overtaken_by}, which has the same key")]
    Reordered { sequence: u64, overtaken_by: u64 },
    /// The source got an ack for anything but its oldest open message.
    #[error("the source received a PUBACK out of order, for packet id {packet_id}")]
    AckOutOfOrder { packet_id: u16 },
    /// The peer left the part of MQTT 5 that the stub speaks.
    #[error("the stub received {0}")]
    Protocol(String),
}

/// The start of a peer's bytes, short enough for an error message.
pub fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(300)]).into_owned()
}
