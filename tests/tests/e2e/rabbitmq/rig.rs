//! Two queues on a RabbitMQ, and the config of a router between them.

use std::ops::Range;

use serde_json::json;
use shardbridge_tests::rabbitmq::{Client, Message, RabbitMq};
use shardbridge_tests::{Config, Router};

pub struct Rig {
    pub client: Client,
    pub source: String,
    pub target: String,
    url: String,
}

impl Rig {
    pub fn shared() -> Self {
        Self::on(RabbitMq::shared())
    }

    pub fn on(broker: &RabbitMq) -> Self {
        let client = broker.client();
        Self {
            source: client.new_queue("source"),
            target: client.new_queue("target"),
            client,
            url: broker.url(),
        }
    }

    /// One route from the source queue to the target queue, with the ids of [`Config::mqtt_to_mqtt`].
    pub fn config(&self) -> Config {
        let session = |id| json!({"id": id, "transport": "amqp091", "options": {"session": {"broker_url": self.url}}});
        Config::new(json!({
            "bridge": {"id": "test"},
            "sessions": [session("source"), session("target")],
            "receivers": [{"id": "in", "session_id": "source", "options": {"receiver": {"queue_name": self.source}}}],
            "senders": [{"id": "out", "session_id": "target"}],
            "bindings": [{"id": "forward", "sender_id": "out", "address": self.target}],
            "routes": [{
                "id": "main",
                "receiver_id": "in",
                "bindings": ["forward"],
                "policy": {"backoff": {"initial": "20ms", "max": "100ms"}},
            }],
        }))
    }

    /// As [`config`](Self::config), with a topic of an MQTT broker as the target.
    pub fn config_to_mqtt(&self, url: &str, topic: &str) -> Config {
        self.config()
            .set("sessions.target.transport", "mqtt")
            .session("target", "broker_url", url)
            .session("target", "client_id", self.source.as_str())
            .address(topic)
    }

    /// A message for the source queue.
    pub fn message(&self, number: usize) -> Message {
        Message::numbered(&self.source, number)
    }

    pub fn publish(&self, numbers: Range<usize>) {
        self.client
            .publish_all(numbers.map(|number| self.message(number)));
    }

    /// Asserts that a queue gets these numbers first, each once and in order.
    #[track_caller]
    pub fn assert_receives(&self, queue: &str, expected: Range<usize>) {
        let subscriber = self.client.subscribe(queue);
        let received = subscriber.wait_for_numbers(expected.clone());
        assert_eq!(numbers(&received), Vec::from_iter(expected));
    }

    /// Stops the router and asserts that it acknowledged everything: the rest would return to the source queue.
    #[track_caller]
    pub fn assert_settled(&self, router: &mut Router) {
        router.stop();
        assert_eq!(self.client.consumer_count(&self.source), 0);
        assert_eq!(self.client.ready_count(&self.source), 0, "unacknowledged");
    }
}

pub fn numbers(messages: &[Message]) -> Vec<usize> {
    messages.iter().map(Message::number).collect()
}
