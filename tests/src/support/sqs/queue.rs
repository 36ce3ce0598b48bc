//! One queue, as a producer and a consumer use it.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::{Message, wire};
use crate::rabbitmq::unique_name;
use crate::wait::poll;
use crate::wait_until;

/// A queue on moto.
pub struct Queue {
    port: u16,
    region: String,
    name: String,
    received: Mutex<Vec<Message>>,
}

impl Queue {
    pub(super) fn create(port: u16, region: &str, name: &str, mut attributes: Value) -> Self {
        let queue = Self {
            port,
            region: region.into(),
            name: name.into(),
            received: Mutex::default(),
        };
        if name.ends_with(".fifo") {
            attributes["FifoQueue"] = "true".into();
        }
        queue.call(
            "CreateQueue",
            json!({"QueueName": name, "Attributes": attributes}),
        );
        queue
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/123456789012/{}", self.port, self.name)
    }

    /// The `options` of a receiver or sender on this queue.
    pub fn options(&self) -> Value {
        self.options_via(self.port)
    }

    /// As [`options`](Self::options), through a proxy or relay on this port.
    pub fn options_via(&self, port: u16) -> Value {
        json!({"queue_name": self.name, "region": self.region, "endpoint": format!("http://127.0.0.1:{port}")})
    }

    /// Calls an action on this queue, and expects success.
    #[track_caller]
    pub fn call(&self, action: &str, mut input: Value) -> Value {
        input["QueueUrl"] = self.url().into();
        let answer = wire::call(self.port, &self.region, action, &input).expect("reach moto");
        assert_eq!(answer.status, 200, "{action}: {}", answer.body);
        answer.body
    }

    /// Sends a message.
    #[track_caller]
    pub fn publish(&self, message: Message) {
        self.publish_all([message]);
    }

    /// Sends messages, in order.
    #[track_caller]
    pub fn publish_all(&self, messages: impl IntoIterator<Item = Message>) {
        let entries = messages
            .into_iter()
            .enumerate()
            .map(|(id, message)| message.to_entry(id));
        for batch in entries.collect::<Vec<_>>().chunks(10) {
            let output = self.call("SendMessageBatch", json!({"Entries": batch}));
            assert_eq!(
                output["Successful"].as_array().map(Vec::len),
                Some(batch.len()),
                "{output}"
            );
        }
    }

    /// Subscribes the queue to a new SNS topic, without raw delivery, and publishes there. `parameters` are those of
    /// SNS's `Publish`, form-encoded.
    #[track_caller]
    pub fn publish_through_sns(&self, parameters: &str) {
        let (region, topic_name) = (&self.region, unique_name("topic"));
        let topic = format!("TopicArn=arn:aws:sns:{region}:123456789012:{topic_name}");
        let queue = format!("arn:aws:sqs:{region}:123456789012:{}", self.name);
        let headers = wire::authorization(region, "sns")
            + "Content-Type: application/x-www-form-urlencoded\r\n";
        for form in [
            format!("Action=CreateTopic&Name={topic_name}"),
            format!("Action=Subscribe&{topic}&Protocol=sqs&Endpoint={queue}"),
            format!("Action=Publish&{topic}&{parameters}"),
        ] {
            let answer = wire::post(self.port, "/", &headers, &form).expect("reach moto");
            assert_eq!(answer.status, 200, "{form}: {}", answer.body);
        }
    }

    /// Takes what is in the queue now, and returns all that was taken so far.
    #[track_caller]
    pub fn received(&self) -> Vec<Message> {
        while self.take(0) {}
        self.received.lock().unwrap().clone()
    }

    /// Takes messages until there are at least `count`, and returns all that were taken so far.
    #[track_caller]
    pub fn wait_for_messages(&self, count: usize) -> Vec<Message> {
        let taken = || self.received.lock().unwrap().len();
        let enough =
            poll(|| (taken() >= count || (self.take(1) && taken() >= count)).then_some(()));
        assert!(
            enough.is_some(),
            "{} of {count} messages reached {}",
            taken(),
            self.name
        );
        self.received()
    }

    /// How many messages are not deleted: visible, in flight or delayed.
    #[track_caller]
    pub fn depth(&self) -> usize {
        self.count(&["", "NotVisible", "Delayed"])
    }

    /// How many messages a consumer holds.
    #[track_caller]
    pub fn in_flight(&self) -> usize {
        self.count(&["NotVisible"])
    }

    /// Waits until every message is deleted.
    #[track_caller]
    pub fn wait_until_empty(&self) {
        wait_until(&format!("{} to be empty", self.name), || self.depth() == 0);
    }

    #[track_caller]
    fn count(&self, states: &[&str]) -> usize {
        let output = self.call("GetQueueAttributes", json!({"AttributeNames": ["All"]}));
        let count = |state| {
            output["Attributes"][format!("ApproximateNumberOfMessages{state}")]
                .as_str()?
                .parse::<usize>()
                .ok()
        };
        states
            .iter()
            .map(|state| count(state).expect("a count"))
            .sum()
    }

    /// Receives and deletes one batch. False if there was none.
    #[track_caller]
    fn take(&self, wait_s: u32) -> bool {
        let input = json!({
            "MaxNumberOfMessages": 10,
            "WaitTimeSeconds": wait_s,
            "VisibilityTimeout": 600,
            "MessageAttributeNames": ["All"],
            "MessageSystemAttributeNames": ["All"],
        });
        let output = self.call("ReceiveMessage", input);
        let Some(messages) = output["Messages"]
            .as_array()
            .filter(|messages| !messages.is_empty())
        else {
            return false;
        };
        let receipt = |(id, message): (usize, &Value)| json!({"Id": id.to_string(), "ReceiptHandle": message["ReceiptHandle"]});
        let entries: Vec<_> = messages.iter().enumerate().map(receipt).collect();
        self.call("DeleteMessageBatch", json!({"Entries": entries}));
        self.received
            .lock()
            .unwrap()
            .extend(messages.iter().map(Message::from_json));
        true
    }
}
