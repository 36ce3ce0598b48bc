//! Kafka: one topic, of the user's own cluster or of the mock behind a proxy.

use serde_json::{Value, json};
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::kafka::{self, Error, Front, Record, Topic};
use shardbridge_tests::{Config, Flow, Proxy};

use crate::contract::message::{Message, as_bytes, as_text, from_bytes};
use crate::contract::peer::{
    Addressed, Guarded, Limited, Missing, PASSWORD_VARIABLE, Peer, Restarting, Site, Source, Target,
};

pub type Kafka = KafkaOn<false>;
pub type MockKafka = KafkaOn<true>;

pub struct KafkaOn<const IS_MOCK: bool> {
    topic: Topic,
    front: Option<Front>,
    cluster: kafka::Kafka,
    has_login: bool,
    address: String,
}

impl<const IS_MOCK: bool> KafkaOn<IS_MOCK> {
    fn with_password(password: Option<&str>) -> Self {
        let cluster = if IS_MOCK {
            kafka::Kafka::mocked()
        } else {
            kafka::Kafka::start()
        };
        let topic = cluster.topic("contract");
        Self {
            front: IS_MOCK.then(|| Front::start(cluster.mock(), password, None)),
            has_login: password.is_some(),
            address: topic.name.clone(),
            topic,
            cluster,
        }
    }

    fn session(&self, id: &str, config: Config) -> Config {
        let brokers = self
            .front
            .as_ref()
            .map_or_else(|| self.cluster.brokers(), Front::address);
        let login = json!({"mechanism": "SCRAM-SHA-256", "username": "router", "password": format!("${{{PASSWORD_VARIABLE}}}")});
        crate::kafka::with_session(config, id, &brokers).session(
            id,
            "sasl",
            self.has_login.then_some(login),
        )
    }

    fn proxy(&self) -> &Proxy {
        &self.front.as_ref().expect("a case for the mock").proxy
    }
}

impl<const IS_MOCK: bool> Peer for KafkaOn<IS_MOCK> {
    fn start(_: &Site) -> Self {
        Self::with_password(None)
    }

    fn carried(value: &Value) -> Value {
        match value.is_null() || value.get("$base64").is_some() {
            true => value.clone(),
            false => as_text(value).into(),
        }
    }
}

impl<const IS_MOCK: bool> Source for KafkaOn<IS_MOCK> {
    fn receiver(&self, config: Config) -> Config {
        self.session("source", config)
            .set("receivers.in", crate::kafka::receiver(&self.topic))
    }

    fn offer(&self, messages: Vec<Message>) {
        self.topic.produce(messages.into_iter().map(write));
    }

    fn untaken(&self) -> usize {
        unreachable!("a broker does not know what a consumer has fetched")
    }

    fn unacknowledged(&self) -> usize {
        self.topic.length() - self.topic.committed(&self.topic.name)
    }
}

impl<const IS_MOCK: bool> Target for KafkaOn<IS_MOCK> {
    fn sender(&self, config: Config) -> Config {
        self.session("target", config)
            .set("senders.out", json!({"id": "out", "session_id": "target"}))
            .address(&self.address)
    }

    fn received(&self) -> Vec<Message> {
        self.topic.received().into_iter().map(read).collect()
    }

    fn stall(&self) {
        self.proxy().set_flow(ToServer, Flow::Stall);
    }

    fn resume(&self) {
        self.proxy().heal();
    }
}

impl Restarting for MockKafka {
    fn go_down(&mut self) {
        self.proxy().go_down();
    }

    fn come_back(&mut self) {
        self.proxy().heal();
    }
}

impl Guarded for MockKafka {
    const REFUSAL: &str = "Invalid username or password";

    fn guarded(_: &Site) -> Self {
        Self::with_password(Some("right"))
    }

    fn password(&self) -> &str {
        "right"
    }
}

impl MockKafka {
    fn hide(&self, topic: &str) {
        (self
            .cluster
            .mock()
            .topic_error(topic, Error::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART))
        .unwrap();
    }
}

impl Missing for MockKafka {
    const ABSENCE: &str = "does not exist";

    fn missing(site: &Site) -> Self {
        let peer = Self::start(site);
        peer.hide(&peer.topic.name);
        peer
    }

    fn create(&mut self) {
        (self
            .cluster
            .mock()
            .topic_error(&self.topic.name, Error::RD_KAFKA_RESP_ERR_NO_ERROR))
        .unwrap();
    }
}

impl Limited for MockKafka {
    fn limited(site: &Site) -> (Self, fn(Message) -> Message) {
        (Self::start(site), |message| message.padded_to(1_000_001))
    }
}

impl Addressed for MockKafka {
    fn addressed(site: &Site) -> (Self, String, String) {
        let mut peer = Self::start(site);
        peer.hide("absent");
        let good = std::mem::replace(&mut peer.address, "{place}".into());
        (peer, good, "absent".into())
    }
}

fn write(mut message: Message) -> Record {
    let timestamp = message
        .properties
        .remove("timestamp")
        .and_then(|it| it.as_i64());
    let properties = message
        .properties
        .into_iter()
        .map(|(name, value)| (format!("shardbridge.{name}"), value));
    let bytes = |value: Value| match value {
        Value::Null => None,
        _ if value.get("$base64").is_some() => Some(as_bytes(&value)),
        _ => Some(as_text(&value).into()),
    };
    Record {
        timestamp,
        headers: message
            .headers
            .into_iter()
            .chain(properties)
            .map(|(name, value)| (name, bytes(value)))
            .collect(),
        ..Record::new(message.payload)
    }
}

fn read(record: Record) -> Message {
    let mut message = Message::new(record.value.expect("no tombstone"));
    message.add("", Some("timestamp"), record.timestamp.into());
    for (name, value) in record.headers {
        match value.map(String::from_utf8) {
            Some(Ok(text)) => message.add_text(&name, name.strip_prefix("shardbridge."), &text),
            Some(Err(binary)) => message.add(&name, None, from_bytes(binary.as_bytes())),
            None => message.add(&name, None, Value::Null),
        }
    }
    message
}
