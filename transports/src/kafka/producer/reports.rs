//! Delivery reports, which arrive on the library's thread. Only they say that the cluster has a record.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;
use tokio::sync::Notify;

use crate::edge::{Parcel, Sends, lock};
use crate::kafka::client::{self, Witness};

/// A record that the library has.
pub struct Sent {
    pub parcel: Parcel,
    /// Whether it shares its batch with no other, so that a refusal is its own.
    pub is_alone: bool,
}

pub struct Reports {
    pub sends: Sends,
    pub witness: Witness,
    pub in_flight: AtomicUsize,
    /// The records of batches that were refused for what one of them holds.
    pub suspects: Mutex<Vec<Parcel>>,
    /// Tells of an error, a suspect, or the last report.
    pub news: Notify,
}

impl Reports {
    pub fn new(sends: Sends) -> Self {
        Self {
            sends,
            witness: Witness::default(),
            in_flight: AtomicUsize::new(0),
            suspects: Mutex::default(),
            news: Notify::new(),
        }
    }
}

/// Whose fault an error is. `None` if the producer is ending, which has its records sent again.
pub fn judge(topic: &[u8], code: RDKafkaErrorCode) -> Option<Outcome> {
    use RDKafkaErrorCode::*;
    let said = client::describe(&String::from_utf8_lossy(topic), code);
    let rejected = |reason, fix| Outcome::Rejected(Reason::new(reason, format!("{said}; {fix}")));
    Some(match code {
        PurgeQueue | PurgeInflight | Fatal => return None,
        MessageSizeTooLarge | MessageBatchTooLarge => rejected(
            ReasonCode::TooLarge,
            "raise the topic's `max.message.bytes` and the session's property `message.max.bytes`, and redrive",
        ),
        InvalidRecord | InvalidDifferentRecord | InvalidMessage => {
            rejected(ReasonCode::Rejected, "a compacted topic needs a key")
        }
        InvalidTimestamp => rejected(
            ReasonCode::Rejected,
            "remove `properties.timestamp`, or raise the topic's limit",
        ),
        UnknownTopicOrPartition
        | UnknownTopic
        | UnknownPartition
        | TopicAuthorizationFailed
        | InvalidTopic => Outcome::AddressRefused(said),
        LeaderNotAvailable | NotEnoughReplicas | KafkaStorageError => {
            Outcome::AddressUnavailable(said)
        }
        QueueFull => Outcome::Unavailable {
            cause: said,
            retry_after: None,
        },
        _ => Outcome::Refused(said),
    })
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.witness.hear_log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.hear_error(&error, reason);
        self.news.notify_one();
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Sent>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<Sent>) {
        let outcome = match result {
            Ok(_) => Some(Outcome::Accepted),
            Err((error, _)) => judge(
                &sent.parcel.address,
                error
                    .rdkafka_error_code()
                    .unwrap_or(RDKafkaErrorCode::Unknown),
            ),
        };
        let is_plain = outcome == Some(Outcome::Accepted);
        match outcome {
            Some(Outcome::Rejected(_)) if !sent.is_alone => lock(&self.suspects).push(sent.parcel),
            Some(outcome) => self.sends.report(sent.parcel.ticket, outcome),
            None => {}
        }
        if self.in_flight.fetch_sub(1, Ordering::SeqCst) == 1 || !is_plain {
            self.news.notify_one();
        }
    }
}
