//! The keys that the options of Service Bus take.

use shardbridge_core::ports::TransportKeys;
use shardbridge_core::syntax::Key;
use shardbridge_core::syntax::Shape::{Duration, Flag, Ignored, Integer, Section, Text};

use crate::net::tls;

#[rustfmt::skip]
pub const KEYS: TransportKeys = {
    const NAMESPACE: Key = Key::new("connection", Section(CONNECTION), "The connection to the namespace.");
    const CREDENTIALS: Key = Key::new("credentials_uri", Text, "`file://NAME`: a JSON file with the connection string or the application's login, under `bridge.credentials_dir`.");
    TransportKeys {
        session: None,
        topic: None,
        receiver: &[NAMESPACE, CREDENTIALS, Key::new("receiver", Section(RECEIVER), "What is received.")],
        sender: &[NAMESPACE, CREDENTIALS, Key::new("sender", Section(SENDER), "Where messages are sent.")],
    }
};

const RENEWAL: &str = "a lock is renewed for as long as its message is held";

#[rustfmt::skip]
const CONNECTION: &[Key] = &[
    Key::new("connection_string", Text, "The connection string of a shared access policy."),
    Key::new("namespace", Text, "The namespace's host, for a login by Entra ID in place of `connection_string`."),
    Key::new("use_managed_identity", Flag, "Whether to log in as this Azure host's identity. Default: false."),
    Key::new("tenant_id", Text, "The Entra ID tenant of `client_id`."),
    Key::new("client_id", Text, "The application, or one of several managed identities."),
    Key::new("client_secret", Text, "The application's secret."),
    Key::new("authority_host", Text, "Where tokens are asked for. Default: https://login.microsoftonline.com, or the host's metadata service."),
    Key::new("token_lifetime", Duration, "How long each token that a key signs is valid. It is renewed halfway. Default: 1h."),
    Key::new("connect_timeout", Duration, "How long connecting, and each request, may take. Default: 30s."),
    Key::new("tls", Section(tls::KEYS), "The certificates, where the system's do not serve."),
    Key::new("insecure_skip_verify", Flag, "Only `false`: the server is always verified."),
    Key::new("ca_pem", Text, "Another place for `tls.ca_cert_pem`."),
    Key::new("client_cert_pem", Text, "Another place for `tls.cert_pem`."),
    Key::new("client_key_pem", Text, "Another place for `tls.key_pem`."),
];

#[rustfmt::skip]
const RECEIVER: &[Key] = &[
    Key::new("queue_name", Text, "The queue. Default: the connection string's `EntityPath`."),
    Key::new("topic_name", Text, "The topic of `subscription_name`. Default: the connection string's `EntityPath`."),
    Key::new("subscription_name", Text, "The subscription, in place of a queue."),
    Key::new("sub_queue", Text, "`deadletter` or `transferdeadletter`, to receive from that part of the entity."),
    Key::new("prefetch_count", Integer, "The most messages that are locked at once. Default: 1024."),
    Key::new("receive_mode", Text, "Only `PeekLock`: a message is completed once it is safe."),
    Key::new("use_sessions", Flag, "Whether the entity requires sessions, which are then read each in turn. Default: false."),
    Key::new("session_id", Text, "The only session to read. Default: none."),
    Key::new("max_messages", Ignored, "`prefetch_count` limits what is locked at once"),
    Key::new("max_wait_time", Ignored, "messages arrive without polling"),
    Key::new("lock_duration", Ignored, "each message says when its lock ends"),
    Key::new("auto_extend", Ignored, RENEWAL),
    Key::new("max_lock_renewal_duration", Ignored, RENEWAL),
];

#[rustfmt::skip]
const SENDER: &[Key] = &[
    Key::new("queue_name", Text, "The queue. Default: the connection string's `EntityPath`, else each message's address."),
    Key::new("topic_name", Text, "The topic, in place of a queue."),
    Key::new("default_session_id", Text, "The session id of messages that have no `group_id`. Default: none."),
    Key::new("batch_size", Ignored, "sends are pipelined, and each has its own outcome"),
    Key::new("timeout", Ignored, "the route's `policy.send_timeout` applies"),
];
