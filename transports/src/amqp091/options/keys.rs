//! The keys that the options of AMQP 0-9-1 take.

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
    receiver: &[Key::new("receiver", Section(RECEIVER), "How messages are consumed.")],
    topic: Some(&[Key::new("subscription", Section(SUBSCRIPTION), "How the queue is declared and bound.")]),
    sender: &[
        Key::new("sender", Section(SENDER), "How messages are published."),
        Key::new("publisher", Section(PUBLISHER), "How the sender's exchange is declared."),
    ],
};

const RECONNECT: &str = "the wait before reconnecting doubles from 100ms to 10s";

#[rustfmt::skip]
const SESSION: &[Key] = &[
    Key::new("broker_url", Text, "The broker, as `amqp://user:password@host:5672/vhost`, or `amqps://` for TLS."),
    Key::new("broker_urls", List(&Text), "The nodes of a cluster, tried in turn."),
    Key::new("username", Text, "The user name, in place of the URL's. Default: guest."),
    Key::new("password", Text, "The password, in place of the URL's. Default: guest."),
    Key::new("vhost", Text, "The virtual host, in place of the URL's. Default: /."),
    Key::new("heartbeat", Any, "The heartbeat timeout, in seconds or with a unit; 0 for none. Default: 10s."),
    Key::new("connect_timeout", Duration, "How long connecting, and each declaration, may take. Default: 30s."),
    Key::new("tls", Section(tls::KEYS), "The certificates for an `amqps://` URL."),
    Key::new("reconnect_delay", Ignored, RECONNECT),
    Key::new("reconnect_max_delay", Ignored, RECONNECT),
    Key::new("reconnect_multiplier", Ignored, RECONNECT),
];

#[rustfmt::skip]
const RECEIVER: &[Key] = &[
    Key::new("queue_name", Text, "A queue to consume from, which must exist unless `topics` declares it."),
    Key::new("prefetch_count", Integer, "The most messages that each queue may send unacknowledged. Default: 1024."),
    Key::new("exclusive", Flag, "Whether to be the only consumer of the queues. Default: whether the session is exclusive."),
    Key::new("stream_start", Choice(&["first", "next"]), "Where to start in a stream that has no stored offset. Default: first."),
    Key::new("auto_ack", Flag, "Only `false`: a message is acknowledged once it is safe."),
    Key::new("consumer_tag", Ignored, "the broker lists the connection under the receiver's id"),
    Key::new("prefetch_size", Ignored, "`bridge.memory_budget` is the limit in bytes"),
];

#[rustfmt::skip]
const SUBSCRIPTION: &[Key] = &[
    Key::new("exchange", Text, "The exchange to bind the queue to. Default: none."),
    Key::new("exchange_type", Text, "`direct`, `topic`, `fanout`, `headers` or a plugin's `x-` type. Default: any, and `direct` if it is new."),
    Key::new("routing_key", Text, "The binding's key or pattern. Default: the queue's name."),
    Key::new("arguments", Any, "The binding's arguments, such as `x-match` and the headers to match."),
    Key::new("binding_arguments", Any, "Another name for `arguments`."),
    Key::new("durable", Flag, "Whether the queue and the exchange outlive a restart of the broker. Default: true."),
    Key::new("auto_delete", Flag, "Whether they are deleted when their last user leaves. Default: false."),
    Key::new("queue_arguments", Any, "The queue's arguments, such as `x-queue-type`."),
    Key::new("exchange_arguments", Any, "The exchange's arguments, such as `alternate-exchange`."),
];

#[rustfmt::skip]
const SENDER: &[Key] = &[
    Key::new("exchange", Text, "The exchange. Default: the default exchange, where the routing key names a queue."),
    Key::new("exchange_type", Text, "Declares the exchange with this type. Default: the exchange must exist."),
    Key::new("routing_key", Text, "The routing key of a binding without an address. Default: empty."),
    Key::new("mandatory", Flag, "Whether a message that reaches no queue is a failure. Default: true."),
    Key::new("delivery_mode", Choice(&["preserve", "persistent", "transient"]), "Default: preserve, which is persistent unless the message says otherwise."),
    Key::new("immediate", Flag, "Only `false`: RabbitMQ does not support it."),
    Key::new("timeout", Ignored, "the route's `policy.send_timeout` applies"),
];

#[rustfmt::skip]
const PUBLISHER: &[Key] = &[
    Key::new("exchange_type", Text, "Another place for `sender.exchange_type`."),
    Key::new("durable", Flag, "Whether the exchange outlives a restart of the broker. Default: true."),
    Key::new("auto_delete", Flag, "Whether it is deleted with its last binding. Default: false."),
    Key::new("exchange_arguments", Any, "The exchange's arguments, such as `alternate-exchange`."),
    Key::new("exchange", Ignored, "`sender.exchange` names the exchange"),
];
