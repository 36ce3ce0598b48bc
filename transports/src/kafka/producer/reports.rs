//! Delivery reports. Only they say that the cluster has a record.

use std::sync::Mutex;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;

use crate::edge::lock;
use crate::kafka::client::{self, Witness};

/// What the library says while it is polled.
#[derive(Default)]
pub struct Reports {
    pub witness: Witness,
    /// Each record's number, and its error.
    pub arrived: Mutex<Vec<(usize, Option<KafkaError>)>>,
}

/// As [`judge`], of the library's error.
pub fn judge_error(topic: &[u8], error: &KafkaError) -> Option<Outcome> {
    judge(
        topic,
        error
            .rdkafka_error_code()
            .unwrap_or(RDKafkaErrorCode::Unknown),
    )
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
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        lock(&self.arrived).push((
            number,
            result.as_ref().err().map(|(error, _)| error.clone()),
        ));
    }
}
