//! What an earlier connection has left unacknowledged.
//!
//! The server would deliver it only after `ack_wait`, behind newer messages. So it is read from the stream first.
//! That also gets past a message whose headers make the library drop its connection.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use shardbridge_core::message::Envelope;

use super::consumer::Consumer;
use crate::edge::Down;
use crate::nats::connection::Connection;
use crate::nats::mapping;

const NO_MESSAGE: u64 = 10037;

pub struct Leftovers {
    next: u64,
    last: u64,
}

impl Leftovers {
    /// The server does not say which of the range are acknowledged, so all of it is read, and some come twice.
    pub fn of(consumer: &Consumer) -> Self {
        let (info, config) = (&consumer.info, &consumer.info["config"]);
        // Otherwise it is not known which messages were the consumer's.
        let has_start = info["ack_floor"]["consumer_seq"] != 0 || config["deliver_policy"] == "all";
        let is_known = has_start && config["filter_subjects"].is_null();
        let has_any = is_known && info["num_ack_pending"].as_u64() > Some(0);
        Self {
            next: info["ack_floor"]["stream_seq"].as_u64().unwrap_or(0) + 1,
            last: info["delivered"]["stream_seq"]
                .as_u64()
                .filter(|_| has_any)
                .unwrap_or(0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.next > self.last
    }

    /// The next, with its sequence number. Safe to cancel.
    pub async fn read(
        &mut self,
        connection: &Connection,
        consumer: &Consumer,
    ) -> Result<Option<(u64, Envelope)>, Down> {
        let filter = consumer.info["config"]["filter_subject"]
            .as_str()
            .filter(|it| !it.is_empty());
        let request = json!({"seq": self.next, "next_by_subj": filter.unwrap_or(">")});
        let answer = connection
            .ask(&format!("STREAM.MSG.GET.{}", consumer.stream), &request)
            .await?;
        let (message, error) = (&answer["message"], &answer["error"]);
        if let Some(words) = error["description"]
            .as_str()
            .filter(|_| error["err_code"] != NO_MESSAGE)
        {
            return Err(connection.down(&format!(
                "cannot read the stream {}: {words}",
                consumer.stream
            )));
        }
        let Some(sequence) = message["seq"]
            .as_u64()
            .filter(|it| (self.next..=self.last).contains(it))
        else {
            self.last = 0;
            return Ok(None);
        };
        let bytes = |key: &str| {
            (BASE64_STANDARD.decode(message[key].as_str().unwrap_or_default()))
                .map_err(|_| connection.down("JetStream's answer is no base64"))
        };
        let envelope = mapping::decode_stored(
            message["subject"].as_str().unwrap_or_default(),
            &bytes("hdrs")?,
            bytes("data")?,
        );
        self.next = sequence + 1;
        Ok(Some((sequence, envelope)))
    }
}
