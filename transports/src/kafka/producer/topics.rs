//! What is known of the topics in use. The library would report an unknown one only after 30 s.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;

use crate::kafka::client;

const TOPICS_MAX: usize = 10_000;
const TOPIC_KNOWN_FOR: Duration = Duration::from_secs(60);
const ABSENCE_KNOWN_FOR: Duration = Duration::from_millis(500);

/// A topic's count of partitions, or why it cannot be used.
pub type Partitions = Result<u32, RDKafkaErrorCode>;

/// Each until its entry is due.
#[derive(Default)]
pub struct Topics(BTreeMap<Vec<u8>, (Instant, Partitions)>);

impl Topics {
    /// `None` if no broker answers. It may block.
    pub fn get<C: ClientContext>(
        &mut self,
        client: &Client<C>,
        topic: &[u8],
        now: Instant,
    ) -> Option<Partitions> {
        if let Some((_, known)) = self.0.get(topic).filter(|(due, _)| now <= *due) {
            return Some(*known);
        }
        let found = client::look_up(client, &String::from_utf8_lossy(topic))?;
        if self.0.len() >= TOPICS_MAX {
            self.0.clear();
        }
        let time = if found.is_ok() {
            TOPIC_KNOWN_FOR
        } else {
            ABSENCE_KNOWN_FOR
        };
        self.0.insert(topic.into(), (Instant::now() + time, found));
        Some(found)
    }
}
