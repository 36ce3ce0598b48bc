//! Finds or creates the durable consumer, and refuses one that could lose messages.

use std::time::Duration;

use serde_json::{Value, json};

use crate::edge::Down;
use crate::nats::connection::Connection;
use crate::nats::options::Durable;

const CONSUMER_NOT_FOUND: u64 = 10014;
const STREAM_NOT_FOUND: u64 = 10059;
/// Above any window of ours, which is what bounds memory.
const ACK_PENDING_MAX: u64 = 65_536;

pub struct Consumer {
    /// `STREAM.DURABLE`, as the subjects of requests have it.
    pub path: String,
    pub stream: String,
    /// What the server says of it.
    pub info: Value,
}

impl Consumer {
    pub async fn find(
        connection: &Connection,
        durable: &Durable,
        subject: Option<&str>,
    ) -> Result<Self, Down> {
        let stream = match &durable.stream {
            Some(stream) => stream.clone(),
            None => only_stream(connection, subject.unwrap_or_default()).await?,
        };
        let path = format!("{stream}.{}", durable.name);
        let mut info = connection
            .ask(&format!("CONSUMER.INFO.{path}"), &Value::Null)
            .await?;
        if info["error"]["err_code"] == CONSUMER_NOT_FOUND {
            let config = json!({
                "durable_name": durable.name, "filter_subject": subject.unwrap_or_default(), "deliver_policy": "all",
                "ack_policy": "explicit", "max_deliver": -1, "max_ack_pending": ACK_PENDING_MAX,
            });
            let request = json!({"stream_name": stream, "config": config});
            info = connection
                .ask(&format!("CONSUMER.DURABLE.CREATE.{path}"), &request)
                .await?;
        }
        let (error, config) = (&info["error"], &info["config"]);
        let flaw = match error["description"].as_str() {
            Some(_) if error["err_code"] == STREAM_NOT_FOUND => {
                "its stream does not exist; create it, or correct `stream`"
            }
            Some(words) => words,
            None if !config["deliver_subject"].is_null() => {
                "it is a push consumer; name another `durable`"
            }
            None if config["ack_policy"] != "explicit" => {
                "its `ack_policy` is not `explicit`, so it could lose messages; name another `durable`"
            }
            None if config["max_deliver"].as_i64() > Some(0) => {
                "it has a `max_deliver`, at which it would skip messages; set that to -1, or name another `durable`"
            }
            None if config["headers_only"] == true => {
                "it delivers no payloads; name another `durable`"
            }
            // Changing it would skip what the old filter has passed over.
            None if subject.is_some_and(|subject| config["filter_subject"] != subject) => {
                "its filter is not the receiver's topic; make them agree, or name another `durable`"
            }
            None => return Ok(Self { path, stream, info }),
        };
        Err(connection.down(&format!("the consumer {path}: {flaw}")))
    }

    /// How long the server waits for a sign of life before it delivers a message again.
    pub fn ack_wait(&self) -> Duration {
        let config = &self.info["config"];
        let waits = config["backoff"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([&config["ack_wait"]]);
        waits
            .filter_map(Value::as_u64)
            .min()
            .map_or(Duration::from_secs(30), Duration::from_nanos)
    }

    /// One of the limits on a pull, if it has that.
    pub fn limit(&self, name: &str) -> u64 {
        self.info["config"][name]
            .as_u64()
            .filter(|limit| *limit > 0)
            .unwrap_or(u64::MAX)
    }
}

async fn only_stream(connection: &Connection, subject: &str) -> Result<String, Down> {
    match <[_; 1]>::try_from(connection.streams_of(subject).await?) {
        Ok([stream]) => Ok(stream),
        Err(none) if none.is_empty() => {
            Err(connection.down(&format!("no stream stores {subject:?}; create one")))
        }
        Err(_) => Err(connection.down(&format!(
            "several streams store {subject:?}; name one in `stream`"
        ))),
    }
}
