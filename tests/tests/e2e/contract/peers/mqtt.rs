//! MQTT on each brand of broker.

use std::cell::Cell;

use rumqttc::v5::mqttbytes::v5::PublishProperties;
use serde_json::{Value, json};
use shardbridge_tests::Direction::{self, ToClient, ToServer};
use shardbridge_tests::mqtt::{self, Brand, Broker, Client, Kind, Mosquitto, MosquittoSetup};
use shardbridge_tests::{Config, Flow, Proxy};

use crate::contract::message::{Message, as_text};
use crate::contract::peer::{
    Addressed, Guarded, Limited, Missing, PASSWORD_VARIABLE, Peer, Restarting, Site, Source, Target,
};

pub type Mqtt = MqttOn<{ Brand::Mosquitto11 as usize }>;
pub type Mosquitto20 = MqttOn<{ Brand::Mosquitto20 as usize }>;
pub type MqttOnRabbitMq3 = MqttOn<{ Brand::RabbitMq3 as usize }>;
pub type MqttOnRabbitMq4 = MqttOn<{ Brand::RabbitMq4 as usize }>;
pub type Rumqttd = MqttOn<{ Brand::Rumqttd as usize }>;

pub struct MqttOn<const BRAND: usize> {
    broker: Broker,
    proxy: Proxy,
    client: Client,
    /// What earlier clients received, before a restart.
    earlier: Vec<mqtt::Message>,
    offered: Cell<usize>,
    /// The last level of the address.
    level: &'static str,
    is_guarded: bool,
}

impl<const BRAND: usize> MqttOn<BRAND> {
    const BRAND: Brand = Brand::ALL[BRAND];

    fn on(mut setup: MosquittoSetup) -> Self {
        if Self::BRAND == Brand::Mosquitto20 {
            setup = setup.conda_build();
        }
        Self::around(Broker::of_mosquitto(
            Self::BRAND,
            setup.persistent().start(),
        ))
    }

    fn around(broker: Broker) -> Self {
        Self {
            proxy: Proxy::mqtt(broker.port()),
            client: subscriber(&broker),
            broker,
            earlier: Vec::new(),
            offered: Cell::new(0),
            level: "all",
            is_guarded: false,
        }
    }

    /// Lets messages reach the broker and keeps its acks from the router, until [`Target::resume`].
    pub fn withhold_acks(&self) {
        self.proxy.wait_for_frames(ToClient, Kind::ConnAck, 1);
        self.proxy.set_flow(ToClient, Flow::Stall);
    }

    fn session(&self, id: &str, config: Config) -> Config {
        let config = config
            .set(&format!("sessions.{id}.transport"), "mqtt")
            .session(id, "broker_url", self.proxy.url())
            .session(id, "client_id", self.broker.name(&format!("router-{id}")));
        if !self.is_guarded {
            return config;
        }
        config.session(id, "username", "guest").session(
            id,
            "password",
            format!("${{{PASSWORD_VARIABLE}}}"),
        )
    }

    /// How many offered messages have no packet of this kind yet.
    fn lacking(&self, direction: Direction, kind: Kind) -> usize {
        let seen = self.proxy.frames(direction, kind).len();
        self.offered.get().saturating_sub(seen)
    }
}

impl<const BRAND: usize> Peer for MqttOn<BRAND> {
    fn start(_: &Site) -> Self {
        match Self::BRAND.is_mosquitto() {
            true => Self::on(Mosquitto::setup()),
            false => Self::around(Broker::start(Self::BRAND)),
        }
    }

    fn carried(value: &Value) -> Value {
        as_text(value).into()
    }
}

impl<const BRAND: usize> Source for MqttOn<BRAND> {
    fn receiver(&self, config: Config) -> Config {
        let receiver = json!({"id": "in", "session_id": "source", "topics": [{"topic": self.broker.name("in") + "/#"}]});
        self.session("source", config)
            .session("source", "receive_maximum", 32)
            .set("receivers.in", receiver)
    }

    fn offer(&self, messages: Vec<Message>) {
        self.offered.set(self.offered.get() + messages.len());
        let topic = self.broker.name("in") + "/all";
        (self.client).publish_all(messages.into_iter().map(|each| write(each, &topic)));
    }

    fn untaken(&self) -> usize {
        self.lacking(ToClient, Kind::Publish)
    }

    fn unacknowledged(&self) -> usize {
        self.lacking(ToServer, Kind::PubAck)
    }
}

impl<const BRAND: usize> Target for MqttOn<BRAND> {
    fn sender(&self, config: Config) -> Config {
        self.session("target", config)
            .set("senders.out", json!({"id": "out", "session_id": "target"}))
            .address(&format!("{}/{}", self.broker.name("out"), self.level))
    }

    fn received(&self) -> Vec<Message> {
        let latest = self.client.received();
        self.earlier.iter().chain(&latest).map(read).collect()
    }

    fn stall(&self) {
        self.proxy.set_flow(ToServer, Flow::Stall);
    }

    fn resume(&self) {
        self.proxy.heal();
    }
}

/// For a broker that is shared or keeps nothing on disk, the proxy stands in.
impl<const BRAND: usize> Restarting for MqttOn<BRAND> {
    fn go_down(&mut self) {
        self.proxy.go_down();
        self.broker
            .mosquitto()
            .into_iter()
            .for_each(Mosquitto::stop);
    }

    fn come_back(&mut self) {
        if let Some(mosquitto) = self.broker.mosquitto() {
            mosquitto.restart();
            self.earlier.extend(self.client.received());
            self.client = subscriber(&self.broker);
        }
        self.proxy.heal();
    }
}

impl<const BRAND: usize> Guarded for MqttOn<BRAND> {
    const REFUSAL: &str = if Self::BRAND.is_mosquitto() {
        "not authorized"
    } else {
        "bad user name or password"
    };

    fn guarded(site: &Site) -> Self {
        let mut peer = match Self::BRAND.is_mosquitto() {
            true => Self::on(Mosquitto::setup().password("guest", "guest")),
            false => Self::start(site),
        };
        if let Some(mosquitto) = peer.broker.mosquitto() {
            peer.proxy = Proxy::mqtt(mosquitto.guarded_port());
        }
        peer.is_guarded = true;
        peer
    }

    fn password(&self) -> &str {
        "guest"
    }
}

/// Every topic exists, so the nearest thing is one that the access rules do not allow yet.
impl<const BRAND: usize> Missing for MqttOn<BRAND> {
    const ABSENCE: &str = "not authorized";

    fn missing(_: &Site) -> Self {
        Self::on(Mosquitto::setup().deny_topics("out/all"))
    }

    fn create(&mut self) {
        self.broker.mosquitto().unwrap().allow_all_topics();
    }
}

impl<const BRAND: usize> Limited for MqttOn<BRAND> {
    fn limited(_: &Site) -> (Self, fn(Message) -> Message) {
        let peer = Self::on(Mosquitto::setup().setting("max_packet_size 1000"));
        (peer, |message| message.padded_to(2000))
    }
}

impl<const BRAND: usize> Addressed for MqttOn<BRAND> {
    fn addressed(_: &Site) -> (Self, String, String) {
        let mut peer = Self::on(Mosquitto::setup().deny_topics("out/denied"));
        peer.level = "{place}";
        (peer, "allowed".into(), "denied".into())
    }
}

fn subscriber(broker: &Broker) -> Client {
    broker.client().subscribed_to(&(broker.name("out") + "/#"))
}

fn write(message: Message, topic: &str) -> mqtt::Message {
    let mut properties = PublishProperties::default();
    for (name, value) in &message.properties {
        let text = as_text(value);
        let users = &mut properties.user_properties;
        match name.as_str() {
            "correlation_id" => properties.correlation_data = Some(text.into()),
            "content_type" => properties.content_type = Some(text),
            "reply_to" => properties.response_topic = Some(text),
            "id" => users.push(("mqtt.message-id".into(), text)),
            "subject" => users.push(("gobridge.subject".into(), text)),
            _ => users.push((format!("shardbridge.{name}"), text)),
        }
    }
    for (name, value) in &message.headers {
        (properties.user_properties).push((name.clone(), as_text(value)));
    }
    mqtt::Message {
        properties,
        ..mqtt::Message::new(topic, message.payload)
    }
}

fn read(publish: &mqtt::Message) -> Message {
    let mut message = Message::new(publish.payload.clone());
    let properties = publish.properties.clone();
    let correlation =
        (properties.correlation_data).map(|data| String::from_utf8_lossy(&data).into());
    for (name, text) in [
        ("correlation_id", correlation),
        ("content_type", properties.content_type),
        ("reply_to", properties.response_topic),
    ] {
        (message.properties).extend(text.map(|text| (name.into(), text.into())));
    }
    for (name, text) in properties.user_properties {
        let property = match name.as_str() {
            "mqtt.message-id" => Some("id"),
            "gobridge.subject" => Some("subject"),
            other => other.strip_prefix("shardbridge."),
        };
        message.add_text(&name, property, &text);
    }
    message
}
