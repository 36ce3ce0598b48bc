//! AMQP 1.0 on a shared RabbitMQ: one queue, which an AMQP 0-9-1 client declares and counts.

use std::cell::OnceCell;

use fe2o3_amqp::types::messaging::{Header, MessageId, Properties};
use fe2o3_amqp::types::primitives::{SimpleValue, Timestamp};
use serde_json::{Value, json};
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::amqp10::{self, Client, Subscriber, queue_address, url_of};
use shardbridge_tests::rabbitmq::{self, RabbitMq, unique_name};
use shardbridge_tests::{Config, Flow, Proxy};

use crate::contract::message::{Message, as_bytes, as_text, from_bytes};
use crate::contract::peer::{
    Addressed, Guarded, Limited, Missing, PASSWORD_VARIABLE, Peer, Restarting, Site, Source, Target,
};

pub type Amqp10 = Amqp10On<4>;
pub type Amqp10OnRabbitMq3 = Amqp10On<3>;

pub struct Amqp10On<const VERSION: u8> {
    queue: String,
    proxy: Proxy,
    client: Client,
    manager: rabbitmq::Client,
    /// Only a target has one, as it takes every message.
    subscriber: OnceCell<Subscriber>,
    password: String,
    binding_address: String,
}

impl<const VERSION: u8> Amqp10On<VERSION> {
    fn address(queue: &str) -> String {
        match VERSION {
            3 => format!("/amq/queue/{queue}"),
            _ => queue_address(queue),
        }
    }

    fn session(&self, id: &str, config: Config) -> Config {
        config
            .set(&format!("sessions.{id}.transport"), "amqp10")
            .session(id, "address", url_of(self.proxy.port()))
            .session(id, "username", "guest")
            .session(id, "password", self.password.as_str())
    }
}

impl<const VERSION: u8> Peer for Amqp10On<VERSION> {
    fn start(site: &Site) -> Self {
        let mut peer = Self::missing(site);
        peer.create();
        peer
    }

    /// Application properties have only simple types.
    fn carried(value: &Value) -> Value {
        match value {
            Value::Array(_) | Value::Object(_) if value.get("$base64").is_none() => {
                as_text(value).into()
            }
            _ => value.clone(),
        }
    }
}

impl<const VERSION: u8> Source for Amqp10On<VERSION> {
    fn receiver(&self, config: Config) -> Config {
        let options =
            json!({"receiver": {"address": Self::address(&self.queue), "link_credit": 32}});
        let receiver = json!({"id": "in", "session_id": "source", "options": options});
        self.session("source", config).set("receivers.in", receiver)
    }

    fn offer(&self, messages: Vec<Message>) {
        (self.client).send_all(&Self::address(&self.queue), messages.into_iter().map(write));
    }

    fn untaken(&self) -> usize {
        self.manager.ready_count(&self.queue)
    }

    fn unacknowledged(&self) -> usize {
        // What a consumer holds is not counted until the broker has seen it go.
        match self.manager.consumer_count(&self.queue) {
            0 => self.manager.ready_count(&self.queue),
            _ => usize::MAX,
        }
    }
}

impl<const VERSION: u8> Target for Amqp10On<VERSION> {
    fn sender(&self, config: Config) -> Config {
        self.session("target", config)
            .set("senders.out", json!({"id": "out", "session_id": "target"}))
            .address(&self.binding_address)
    }

    fn received(&self) -> Vec<Message> {
        let subscribe = || self.client.subscribe(&Self::address(&self.queue));
        let received = self.subscriber.get_or_init(subscribe).received();
        received.into_iter().map(read).collect()
    }

    fn stall(&self) {
        self.proxy.set_flow(ToServer, Flow::Stall);
    }

    fn resume(&self) {
        self.proxy.heal();
    }
}

/// The broker is shared, so the proxy stands in for it.
impl<const VERSION: u8> Restarting for Amqp10On<VERSION> {
    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_back(&mut self) {
        self.proxy.heal();
    }
}

impl<const VERSION: u8> Guarded for Amqp10On<VERSION> {
    const REFUSAL: &str = "refused the login";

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

impl<const VERSION: u8> Missing for Amqp10On<VERSION> {
    const ABSENCE: &str = "amqp:not-found";

    fn missing(_: &Site) -> Self {
        let (broker, queue) = (super::rabbitmq(VERSION), unique_name("contract"));
        Self {
            proxy: Proxy::tcp(broker.port()),
            client: Client::connect(broker.port()),
            manager: broker.client(),
            subscriber: OnceCell::new(),
            password: "guest".into(),
            binding_address: Self::address(&queue),
            queue,
        }
    }

    fn create(&mut self) {
        self.manager.declare_queue(&self.queue, Default::default());
    }
}

impl<const VERSION: u8> Limited for Amqp10On<VERSION> {
    fn limited(site: &Site) -> (Self, fn(Message) -> Message) {
        (Self::start(site), |message| {
            message.padded_to(RabbitMq::CONDA_MESSAGE_BYTES_MAX + 1)
        })
    }
}

impl<const VERSION: u8> Addressed for Amqp10On<VERSION> {
    fn addressed(site: &Site) -> (Self, String, String) {
        let peer = Self {
            binding_address: Self::address("{place}"),
            ..Self::start(site)
        };
        let queue = peer.queue.clone();
        (peer, queue, "undeclared".into())
    }
}

pub(super) fn write(message: Message) -> amqp10::Message {
    let mut sent = amqp10::data(message.payload);
    let (mut header, mut fields) = (
        Header::builder().durable(true).build(),
        Properties::default(),
    );
    for (name, value) in &message.properties {
        let (text, number) = (as_text(value), || value.as_i64().expect("a number"));
        match name.as_str() {
            "id" => fields.message_id = Some(MessageId::String(text)),
            "subject" => fields.subject = Some(text),
            "correlation_id" => fields.correlation_id = Some(MessageId::String(text)),
            "content_type" => fields.content_type = Some(text.into()),
            "content_encoding" => fields.content_encoding = Some(text.into()),
            "reply_to" => fields.reply_to = Some(text),
            "timestamp" => fields.creation_time = Some(Timestamp::from_milliseconds(number())),
            "priority" => header.priority = (number() as u8).into(),
            "type" | "app_id" => {
                sent = amqp10::with_header(sent, &format!("shardbridge.{name}"), text)
            }
            other => panic!("no field for {other}"),
        }
    }
    (sent.header, sent.properties) = (Some(header), Some(fields));
    (message.headers.iter()).fold(sent, |sent, (name, value)| {
        amqp10::with_header(sent, name, to_simple(value))
    })
}

pub(super) fn read(delivery: amqp10::Message) -> Message {
    let mut message = Message::new(amqp10::payload_of(&delivery));
    let fields = delivery.properties.unwrap_or_default();
    let id = |id| match id {
        MessageId::String(text) => json!(text),
        other => panic!("the id {other:?} is not text"),
    };
    let native = [
        ("id", fields.message_id.map(id)),
        ("subject", fields.subject.map(Value::from)),
        ("correlation_id", fields.correlation_id.map(id)),
        (
            "content_type",
            fields.content_type.map(|symbol| symbol.0.into()),
        ),
        (
            "content_encoding",
            fields.content_encoding.map(|symbol| symbol.0.into()),
        ),
        ("reply_to", fields.reply_to.map(Value::from)),
        (
            "timestamp",
            fields.creation_time.map(|time| time.milliseconds().into()),
        ),
        (
            "priority",
            delivery.header.map(|header| header.priority.0.into()),
        ),
    ];
    for (name, value) in native {
        message
            .properties
            .extend(value.map(|value| (name.into(), value)));
    }
    for (name, value) in delivery.application_properties.unwrap_or_default().0 {
        message.add(&name, name.strip_prefix("shardbridge."), from_simple(value));
    }
    message
}

fn to_simple(value: &Value) -> SimpleValue {
    match value {
        Value::Null => SimpleValue::Null,
        Value::Bool(flag) => SimpleValue::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => SimpleValue::Long(integer),
            None => number.as_f64().expect("a float").into(),
        },
        _ if value.get("$base64").is_some() => SimpleValue::Binary(as_bytes(value).into()),
        _ => SimpleValue::String(as_text(value)),
    }
}

fn from_simple(value: SimpleValue) -> Value {
    match value {
        SimpleValue::Null => Value::Null,
        SimpleValue::Bool(flag) => json!(flag),
        SimpleValue::Long(integer) => json!(integer),
        SimpleValue::Double(float) => json!(float.0),
        SimpleValue::String(text) => json!(text),
        SimpleValue::Binary(bytes) => from_bytes(&bytes),
        other => panic!("the router does not write {other:?}"),
    }
}
