//! The keys that the options of AMQP 1.0 take.

use shardbridge_core::ports::TransportKeys;
use shardbridge_core::syntax::Key;
use shardbridge_core::syntax::Shape::{
    Any, Choice, Duration, Flag, Ignored, Integer, Section, Size, Text,
};

use crate::net::tls;

#[rustfmt::skip]
pub const KEYS: TransportKeys = TransportKeys {
    session: Some(&[
        Key::new("session", Section(SESSION), "The connection to the broker."),
        Key::new("credentials_uri", Text, "`file://NAME`: a JSON file with the login and certificates, under `bridge.credentials_dir`."),
    ]),
    receiver: &[Key::new("receiver", Section(RECEIVER), "How messages are received.")],
    topic: None,
    sender: &[Key::new("sender", Section(SENDER), "How messages are sent.")],
};

const RECONNECT: &str = "the wait before reconnecting doubles from 100ms to 10s";

#[rustfmt::skip]
const ROUTING: Key = Key::new("routing", Any, "`anycast` asks the broker for a queue, and `multicast` for a topic. Default: anycast.");

#[rustfmt::skip]
const SESSION: &[Key] = &[
    Key::new("address", Text, "The broker, as `amqp://host:5672`, or `amqps://` for TLS."),
    Key::new("username", Text, "The user name, in place of the URL's."),
    Key::new("password", Text, "The password, in place of the URL's."),
    Key::new("sasl_mechanism", Choice(&["plain", "anonymous", "external"]), "Default: plain with a user name, else anonymous."),
    Key::new("tls", Section(tls::KEYS), "The certificates for an `amqps://` address."),
    Key::new("vhost", Text, "RabbitMQ's virtual host. Default: the broker's own default."),
    Key::new("container_id", Text, "The name that connections give the broker. With several, each gets a suffix. Default: one for each that stays the same."),
    Key::new("connect_timeout", Duration, "How long connecting, and attaching a link, may take. Default: 30s."),
    Key::new("idle_timeout", Duration, "After this silence a connection counts as lost; 0s for never. Default: 60s."),
    Key::new("max_frame_size", Size, "The largest frame that the broker may send. Default: 128KiB."),
    Key::new("allow_insecure_plain", Ignored, "the address's scheme alone decides whether the password is encrypted"),
    Key::new("link_close_timeout", Ignored, "a goodbye may take 5s"),
    Key::new("connection_monitor_fallback", Ignored, "`idle_timeout` finds a dead connection"),
    Key::new("reconnect_delay", Ignored, RECONNECT),
    Key::new("reconnect_max_delay", Ignored, RECONNECT),
    Key::new("reconnect_multiplier", Ignored, RECONNECT),
];

#[rustfmt::skip]
const RECEIVER: &[Key] = &[
    Key::new("address", Text, "The node to receive from, such as `/queues/orders`."),
    Key::new("link_credit", Integer, "The most messages that the broker may send unsettled. Default: 1024."),
    ROUTING,
    Key::new("durability_mode", Integer, "1 or 2: the broker keeps a topic's messages while the router is away. Default: 2 with a `subscription_name`, else 0."),
    Key::new("subscription_name", Text, "The name of the durable subscription. Default: `CONTAINER_ID:ADDRESS`."),
];

#[rustfmt::skip]
const SENDER: &[Key] = &[
    Key::new("address", Text, "The only node to send to. Default: the address of each binding."),
    Key::new("max_links", Integer, "How many addresses keep their links open. Default: 256."),
    ROUTING,
    Key::new("mandatory", Flag, "Whether a message that RabbitMQ routes to no queue is a failure. Default: true."),
    Key::new("durable", Ignored, "a message is durable unless its own `durable` property is false"),
    Key::new("durability_mode", Ignored, "a sender's links keep no state at the broker"),
    Key::new("timeout", Ignored, "the route's `policy.send_timeout` applies"),
];
