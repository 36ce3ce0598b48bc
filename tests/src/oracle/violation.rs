//! The ways in which a run fails.

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// After healing, deliveries are neither made nor dead-lettered.
    #[error("lost: {count} deliveries never arrived, the first of message {first}, in stream {}", .first % super::Oracle::STREAMS_MAX as u64)]
    Lost {
        /// The least id among them.
        first: u64,
        /// How many there are.
        count: u64,
    },
    /// Something arrived that nobody published.
    #[error("invented: nobody published {0}")]
    Invented(String),
    /// A message arrived with other contents.
    #[error("altered: message {0} arrived, and {1}")]
    Altered(u64, String),
    /// A message went where its rules do not send it.
    #[error("misrouted: message {0} went to {1}")]
    Misrouted(u64, String),
    /// A message first arrived behind a later one of its key.
    #[error(
        "out of order: message {id} first arrived after message {overtaker}, whose order with it is promised"
    )]
    OutOfOrder {
        /// The earlier message.
        id: u64,
        /// The later one.
        overtaker: u64,
    },
    /// Under `direct_hold`, a source was acknowledged before the target had the message.
    #[error("acknowledged early: the source let go of message {0} before it was safe")]
    AcknowledgedEarly(u64),
    /// A good message was dead-lettered for the fault of its target.
    #[error(
        "wrongly blamed: message {0} is a dead letter, though its target refused everything at the time"
    )]
    WronglyBlamed(u64),
    /// A source gave a message up, as the router held its window shut or used up its deliveries.
    #[error("dropped: the source gave up message {0}, {1}")]
    Dropped(u64, &'static str),
    /// A message for a healthy target waited for something else.
    #[error("held up: message {0} took {1:?} to reach a healthy target")]
    HeldUp(u64, std::time::Duration),
    /// A deposed owner acknowledged a message.
    #[error(
        "stale ack: a replica acknowledged under token {token}, after token {newest} was granted"
    )]
    StaleAck {
        /// The deposed owner's.
        token: u64,
        /// The current owner's.
        newest: u64,
    },
    /// A grant did not raise the token.
    #[error("stale token: {token} was granted after {newest}")]
    TokenFell {
        /// The later grant's.
        token: u64,
        /// The earlier grant's.
        newest: u64,
    },
    /// The router failed in a way that the run itself has noticed.
    #[error("{0}")]
    Other(String),
}
