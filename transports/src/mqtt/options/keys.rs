//! The keys that MQTT's options take.

use shardbridge_core::ports::TransportKeys;
use shardbridge_core::syntax::Key;
use shardbridge_core::syntax::Shape::{
    Any, Choice, Duration, Flag, Ignored, Integer, List, Section, Text,
};

use crate::net::tls;

#[rustfmt::skip]
pub const KEYS: TransportKeys = TransportKeys {
    session: Some(&[
        Key::new("session", Section(SESSION), "The connection to the broker."),
        Key::new("credentials_uri", Text, "`file://NAME`: a JSON file with the login and certificates, under `bridge.credentials_dir`."),
    ]),
    receiver: &[],
    topic: Some(&[Key::new("subscription", Section(SUBSCRIPTION), "GoBridge's options of a subscription.")]),
    sender: &[Key::new("sender", Section(SENDER), "How messages are published.")],
};

#[rustfmt::skip]
const SESSION: &[Key] = &[
    Key::new("broker_url", Text, "The broker, as `tcp://host:1883` or `ssl://host:8883`."),
    Key::new("broker_urls", List(&Text), "Several brokers, tried in turn."),
    Key::new("client_id", Text, "The client id. Required for a persistent session. Default: random."),
    Key::new("protocol_version", Choice(&["auto", "v5", "v3.1.1"]), "The version of MQTT. Default: auto, which is v5 unless the broker refuses that."),
    Key::new("broker_kind", Choice(&["auto", "mosquitto", "rabbitmq", "aws_iot", "other"]), "Which broker's differences to allow for. Default: auto, by its host name and CONNACK."),
    Key::new("keep_alive", Any, "The keep-alive period, in seconds or with a unit; 0 for none. Default: 30s."),
    Key::new("session_expiry_interval", Any, "How long the broker keeps a persistent session without a connection. Default: 7 days."),
    Key::new("receive_maximum", Integer, "The most messages that the broker may send unacknowledged. Default: 65535."),
    Key::new("send_maximum", Integer, "The most messages to send unacknowledged. Default: what the broker allows, or 20 for QoS 2 on v3.1.1."),
    Key::new("no_local", Flag, "Whether the receivers are spared what this session publishes. Default: false."),
    Key::new("username", Text, "The user name."),
    Key::new("password", Text, "The password."),
    Key::new("will", Section(WILL), "What the broker publishes if the connection breaks."),
    Key::new("tls", Section(&TLS), "The certificates for an `ssl://` URL."),
    Key::new("connect_timeout", Duration, "How long one attempt to connect may take. Default: 10s."),
    Key::new("reconnect_delay", Duration, "The first wait before reconnecting, which then doubles. Default: 100ms."),
    Key::new("reconnect_max_delay", Duration, "The longest wait before reconnecting. Default: 10s."),
    Key::new("clean_start", Flag, "Must agree with `session_mode`, which decides."),
    Key::new("reconnect_timeout", Ignored, "`connect_timeout` bounds every attempt"),
    Key::new("reconcile_timeout", Ignored, "a SUBSCRIBE may take 30 s"),
    Key::new("unmatched_grace", Ignored, "receivers are in place before the session connects"),
    Key::new("max_payload_bytes", Ignored, "`bridge.limits.max_message_bytes` is the limit"),
    Key::new("ingress_memory_budget_bytes", Ignored, "`bridge.memory_budget` is the limit"),
    Key::new("allow_plaintext_credentials", Ignored, "credentials are sent on any URL"),
    Key::new("assert_stable_client_identity", Flag, "Vouches that the host keeps its name, as `client_id_suffix: hostname` needs on a persistent session."),
    Key::new("client_id_suffix", Choice(&["hostname", "nonce"]), "What is appended to `client_id`, so that replicas can share a config. Default: nothing."),
];

#[rustfmt::skip]
const TLS: [Key; tls::KEYS.len() + 2] = {
    let mut keys = [Key::new("alpn", Any, "The protocols to offer by ALPN. Default: none, or AWS IoT Core's on its port 443."); _];
    keys[1] = Key::new("server_name", Text, "The name to ask for and to verify. Default: the URL's host.");
    keys.split_at_mut(2).1.copy_from_slice(tls::KEYS);
    keys
};

#[rustfmt::skip]
const WILL: &[Key] = &[
    Key::new("topic", Text, "The topic."),
    Key::new("payload", Text, "The payload. Default: empty."),
    Key::new("qos", Integer, "0, 1 or 2. Default: 1."),
    Key::new("retain", Flag, "Whether it is retained. Default: false."),
];

#[rustfmt::skip]
const SUBSCRIPTION: &[Key] = &[
    Key::new("qos_recheck_interval", Ignored, "the QoS is asked for again at every start"),
];

#[rustfmt::skip]
const SENDER: &[Key] = &[
    Key::new("qos", Integer, "0, 1 or 2. Default: 1."),
    Key::new("retain", Any, "`false`, `true`, or `preserve` to keep each message's flag. Default: preserve."),
    Key::new("default_topic", Text, "The topic of a binding without an address."),
    Key::new("allow_empty_levels", Flag, "Whether a value from a message may leave a level empty. Default: false."),
    Key::new("timeout", Ignored, "the route's `policy.send_timeout` applies"),
    Key::new("throttle_retry_after", Ignored, "the route's `policy.backoff` applies"),
];
