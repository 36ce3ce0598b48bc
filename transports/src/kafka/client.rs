//! What a consumer and a producer share: finding out whether the cluster can be reached, and why not.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::options::Cluster;
use crate::common::quoting::printable;
use crate::edge::{Down, lock};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
pub const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// After this long without a broker the client is made anew, which reads its certificates again.
const PATIENCE: Duration = Duration::from_secs(30);

/// Keeps the library's last complaint.
#[derive(Default)]
pub struct Witness {
    complaint: Mutex<Option<String>>,
    has_news: AtomicBool,
    unreachable_since: Mutex<Option<Instant>>,
}

impl Witness {
    pub fn hear_error(&self, error: &KafkaError, reason: &str) {
        // This one only sums up the others.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.keep(reason);
        }
        self.has_news.store(true, Ordering::Relaxed);
    }

    pub fn hear_log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        if facility == "FAIL" {
            self.keep(text);
        }
        tracing::debug!("librdkafka: {level:?} {facility}: {}", printable(text));
    }

    /// Whether there has been an error since the last call.
    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::Relaxed)
    }

    /// The library's complaint names the address that the broker has advertised.
    pub fn complaint(&self) -> Option<String> {
        lock(&self.complaint).clone()
    }

    /// Says why no broker has answered. An error if it is time for a new client.
    pub fn unreachable(&self, cluster: &Cluster) -> Result<String, Down> {
        let complaint = self.complaint().unwrap_or("no broker answers".into());
        let cause = format!("cluster {}: {complaint}", cluster.brokers);
        match lock(&self.unreachable_since)
            .get_or_insert_with(Instant::now)
            .elapsed()
        {
            time if time < PATIENCE => Ok(cause),
            _ => Err(cause.into()),
        }
    }

    pub fn reached(&self) {
        if lock(&self.unreachable_since).take().is_some() {
            *lock(&self.complaint) = None;
        }
    }

    fn keep(&self, reason: &str) {
        // The rest is a time and a count, which would make each repeat a new line in the log.
        let reason = reason.split(" (after ").next().unwrap_or_default();
        *lock(&self.complaint) = Some(printable(reason));
    }
}

/// A topic's count of partitions, or why it cannot be used. `None` if no broker answers. It blocks.
pub fn look_up<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
) -> Option<Result<u32, RDKafkaErrorCode>> {
    let metadata = client.fetch_metadata(Some(topic), LOOKUP_TIMEOUT).ok()?;
    let found = metadata.topics().first()?;
    Some(match (found.error(), found.partitions().len()) {
        (Some(code), _) => Err(code.into()),
        (None, 0) => Err(RDKafkaErrorCode::LeaderNotAvailable),
        (None, count) => Ok(count as u32),
    })
}

/// Whether a broker answers. It blocks.
pub fn is_reachable<C: ClientContext>(client: &Client<C>) -> bool {
    client.fetch_metadata(None, LOOKUP_TIMEOUT).is_ok()
}

/// The cause and the fix.
pub fn describe(topic: &str, code: RDKafkaErrorCode) -> String {
    use RDKafkaErrorCode::*;
    match code {
        UnknownTopicOrPartition | UnknownTopic => {
            format!("the topic {topic:?} does not exist; create it, or correct its name")
        }
        TopicAuthorizationFailed => {
            format!("the topic {topic:?} is denied to this user; check its ACLs")
        }
        _ => format!("the topic {topic:?}: {code}"),
    }
}

/// Why a client could not be made. The library's own text may show a property's value.
pub fn not_created(error: KafkaError) -> Down {
    let cause = match error {
        KafkaError::ClientConfig(_, description, ..) | KafkaError::ClientCreation(description) => {
            description
        }
        _ => "a value holds a NUL".into(),
    };
    format!(
        "librdkafka refuses the session's options: {}",
        printable(&cause)
    )
    .into()
}
