//! AMQP 0-9-1 on a shared RabbitMQ: a queue, and an exchange of the same name that leads to it.

use std::cell::OnceCell;

use lapin::types::ShortString;
use serde_json::{Value, json};
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::rabbitmq::{
    self, AMQPValue, BasicProperties, Client, Subscriber, text, unique_name,
};
use shardbridge_tests::{Config, Flow, Proxy};

use crate::contract::message::{Message, as_bytes, as_text, from_bytes};
use crate::contract::peer::{
    Addressed, Guarded, Limited, Missing, PASSWORD_VARIABLE, Peer, Restarting, Site, Source, Target,
};

const ROUTING_KEY: &str = "bound";

pub type Amqp091 = Amqp091On<3>;
pub type Amqp091OnRabbitMq4 = Amqp091On<4>;

pub struct Amqp091On<const VERSION: u8> {
    name: String,
    proxy: Proxy,
    client: Client,
    /// Only a target has one, as it takes every message.
    subscriber: OnceCell<Subscriber>,
    password: String,
    address: &'static str,
}

impl<const VERSION: u8> Amqp091On<VERSION> {
    fn session(&self, id: &str, config: Config) -> Config {
        config
            .set(&format!("sessions.{id}.transport"), "amqp091")
            .session(
                id,
                "broker_url",
                format!("amqp://127.0.0.1:{}", self.proxy.port()),
            )
            .session(id, "username", "guest")
            .session(id, "password", self.password.as_str())
    }
}

impl<const VERSION: u8> Peer for Amqp091On<VERSION> {
    fn start(site: &Site) -> Self {
        let mut peer = Self::missing(site);
        peer.create();
        peer
    }
}

impl<const VERSION: u8> Source for Amqp091On<VERSION> {
    fn receiver(&self, config: Config) -> Config {
        let options = json!({"receiver": {"queue_name": self.name, "prefetch_count": 32}});
        let receiver = json!({"id": "in", "session_id": "source", "options": options});
        self.session("source", config).set("receivers.in", receiver)
    }

    fn offer(&self, messages: Vec<Message>) {
        let publishes = messages.into_iter().map(|each| write(each, &self.name));
        self.client.publish_all(publishes);
    }

    fn untaken(&self) -> usize {
        self.client.ready_count(&self.name)
    }

    fn unacknowledged(&self) -> usize {
        // What a consumer holds is not counted until the broker has seen it go.
        match self.client.consumer_count(&self.name) {
            0 => self.client.ready_count(&self.name),
            _ => usize::MAX,
        }
    }
}

impl<const VERSION: u8> Target for Amqp091On<VERSION> {
    fn sender(&self, config: Config) -> Config {
        self.session("target", config)
            .set("senders.out", json!({"id": "out", "session_id": "target"}))
            .sender("exchange", self.name.as_str())
            .address(self.address)
    }

    fn received(&self) -> Vec<Message> {
        let subscriber = (self.subscriber).get_or_init(|| self.client.subscribe(&self.name));
        subscriber.received().into_iter().map(read).collect()
    }

    fn stall(&self) {
        self.proxy.set_flow(ToServer, Flow::Stall);
    }

    fn resume(&self) {
        self.proxy.heal();
    }
}

/// The broker is shared, so the proxy stands in for it.
impl<const VERSION: u8> Restarting for Amqp091On<VERSION> {
    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_back(&mut self) {
        self.proxy.heal();
    }
}

impl<const VERSION: u8> Guarded for Amqp091On<VERSION> {
    const REFUSAL: &str = "ACCESS_REFUSED";

    fn guarded(site: &Site) -> Self {
        Self {
            password: format!("${{{PASSWORD_VARIABLE}}}"),
            ..Self::start(site)
        }
    }

    fn password(&self) -> &str {
        "guest"
    }
}

impl<const VERSION: u8> Missing for Amqp091On<VERSION> {
    const ABSENCE: &str = "NOT_FOUND";

    fn missing(_: &Site) -> Self {
        let broker = super::rabbitmq(VERSION);
        Self {
            name: unique_name("contract"),
            proxy: Proxy::tcp(broker.port()),
            client: broker.client(),
            subscriber: OnceCell::new(),
            password: "guest".into(),
            address: ROUTING_KEY,
        }
    }

    fn create(&mut self) {
        self.client.declare_queue(&self.name, Default::default());
        self.client.declare_exchange(&self.name, "direct");
        (self.client).bind(&self.name, &self.name, ROUTING_KEY, Default::default());
    }
}

impl<const VERSION: u8> Limited for Amqp091On<VERSION> {
    fn limited(site: &Site) -> (Self, fn(Message) -> Message) {
        (Self::start(site), |message| {
            message.header(&"n".repeat(256), "too long a name")
        })
    }
}

impl<const VERSION: u8> Addressed for Amqp091On<VERSION> {
    fn addressed(site: &Site) -> (Self, String, String) {
        let peer = Self {
            address: "{place}",
            ..Self::start(site)
        };
        (peer, ROUTING_KEY.into(), "unbound".into())
    }
}

fn write(message: Message, queue: &str) -> rabbitmq::Message {
    let mut publish = rabbitmq::Message::new(queue, message.payload);
    for (name, value) in &message.properties {
        let short = ShortString::from(as_text(value));
        let number = || value.as_u64().expect("a number");
        publish = match name.as_str() {
            "subject" => publish.header("gobridge.subject", short.as_str()),
            name => publish.with(|properties| match name {
                "id" => properties.with_message_id(short),
                "correlation_id" => properties.with_correlation_id(short),
                "content_type" => properties.with_content_type(short),
                "content_encoding" => properties.with_content_encoding(short),
                "reply_to" => properties.with_reply_to(short),
                "type" => properties.with_type(short),
                "app_id" => properties.with_app_id(short),
                "timestamp" => properties.with_timestamp(number() / 1000),
                "priority" => properties.with_priority(number() as u8),
                other => panic!("no field for {other}"),
            }),
        };
    }
    for (name, value) in &message.headers {
        publish = publish.typed_header(name, to_field(value));
    }
    publish
}

fn read(delivery: rabbitmq::Message) -> Message {
    let mut message = Message::new(delivery.payload.clone());
    for (name, value) in native_properties(&delivery.properties) {
        message
            .properties
            .extend(value.map(|value| (name.into(), value)));
    }
    for (name, field) in delivery.headers().inner() {
        let value = from_field(field);
        // It adds the milliseconds to the field's seconds.
        if name.as_str() == "shardbridge.timestamp" {
            message.properties.remove("timestamp");
        }
        let property = match name.as_str() {
            "gobridge.subject" => Some("subject"),
            other => other.strip_prefix("shardbridge."),
        };
        message.add(name.as_str(), property, value);
    }
    message
}

fn to_field(value: &Value) -> AMQPValue {
    match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => AMQPValue::LongLongInt(integer),
            None => AMQPValue::Double(number.as_f64().expect("a float")),
        },
        Value::String(string) => text(string),
        Value::Array(items) => {
            AMQPValue::FieldArray(Vec::from_iter(items.iter().map(to_field)).into())
        }
        Value::Object(entries) if entries.contains_key("$base64") => {
            AMQPValue::ByteArray(as_bytes(value).into())
        }
        Value::Object(entries) => {
            let fields = entries
                .iter()
                .map(|(name, item)| (name.as_str(), to_field(item)));
            AMQPValue::FieldTable(rabbitmq::table(fields))
        }
    }
}

fn from_field(field: &AMQPValue) -> Value {
    match field {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::LongLongInt(integer) => json!(integer),
        AMQPValue::Double(float) => json!(float),
        AMQPValue::LongString(string) => json!(string.to_string()),
        AMQPValue::ByteArray(bytes) => from_bytes(bytes.as_slice()),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(from_field).collect(),
        AMQPValue::FieldTable(table) => (table.inner().iter())
            .map(|(name, item)| (name.as_str(), from_field(item)))
            .collect(),
        other => panic!("the router does not write {other:?}"),
    }
}

fn native_properties(properties: &BasicProperties) -> [(&str, Option<Value>); 9] {
    let short = |field: &Option<ShortString>| field.as_ref().map(|text| json!(text.as_str()));
    [
        ("id", short(properties.message_id())),
        ("correlation_id", short(properties.correlation_id())),
        ("content_type", short(properties.content_type())),
        ("content_encoding", short(properties.content_encoding())),
        ("reply_to", short(properties.reply_to())),
        ("type", short(properties.kind())),
        ("app_id", short(properties.app_id())),
        (
            "timestamp",
            properties.timestamp().map(|seconds| json!(seconds * 1000)),
        ),
        ("priority", properties.priority().map(Value::from)),
    ]
}
