//! A blocking client for a namespace that is not the test's own, and so cannot be seen from inside.

use std::sync::Arc;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{AmqpValue, ApplicationProperties, Body, Properties};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::message::Sent;
use crate::rabbitmq::unique_name;
use crate::support::amqp10::{Message, complete};
use crate::support::tls::provider;

/// Sends to one queue and peeks into it, after SASL PLAIN. It never reconnects.
pub struct QueueClient {
    queue: String,
    sender: Sender,
    requests: Sender,
    responses: Receiver,
    reply_to: String,
    session: SessionHandle<()>,
    _connection: ConnectionHandle<()>,
}

impl QueueClient {
    /// The connection string needs a key that may send and listen.
    #[track_caller]
    pub fn connect(connection_string: &str, queue: &str) -> Self {
        let mut connection = open(connection_string);
        let mut session = complete("begin a session", Session::begin(&mut connection));
        let mut sender_to = |address: &str| {
            let builder = (Sender::builder()
                .name(unique_name("sender"))
                .target(address))
            .sender_settle_mode(SenderSettleMode::Unsettled);
            complete(
                &format!("attach to {address}"),
                builder.attach(&mut session),
            )
        };
        let (node, reply_to) = (format!("{queue}/$management"), unique_name("replies"));
        let (sender, requests) = (sender_to(queue), sender_to(&node));
        let builder = Receiver::builder()
            .name(&reply_to)
            .source(node)
            .target(&reply_to);
        Self {
            queue: queue.into(),
            sender,
            requests,
            responses: complete("attach", builder.auto_accept(true).attach(&mut session)),
            reply_to,
            session,
            _connection: connection,
        }
    }

    /// Sends a message, and waits until it is accepted.
    #[track_caller]
    pub fn send(&mut self, message: Message) {
        let outcome = complete("send", self.sender.send::<Body<Value>>(message));
        assert!(outcome.is_accepted(), "{outcome:?}");
    }

    /// Every message in the queue, locked or not.
    #[track_caller]
    pub fn peek(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        loop {
            let page = self.peek_from(messages.last().map_or(0, sequence_number) + 1);
            if page.is_empty() {
                return messages;
            }
            messages.extend(page);
        }
    }

    /// Deletes every message, waiting for the locks that an earlier test has left.
    #[track_caller]
    pub fn purge(&mut self) {
        let count = self.peek().len() as u32;
        let builder = (Receiver::builder()
            .name(unique_name("purge"))
            .source(&self.queue))
        .sender_settle_mode(SenderSettleMode::Settled)
        .credit_mode(CreditMode::Manual);
        let mut receiver = complete("attach", builder.attach(&mut self.session));
        complete("give credit", receiver.set_credit(count));
        for _ in 0..count {
            complete("purge", receiver.recv::<Body<Value>>());
        }
        complete("detach", receiver.close());
    }

    #[track_caller]
    fn peek_from(&mut self, from: i64) -> Vec<Message> {
        let arguments = [
            ("from-sequence-number", Value::Long(from)),
            ("message-count", Value::Int(100)),
        ];
        let arguments = arguments
            .into_iter()
            .map(|(name, value)| (name.into(), value));
        let mut request = Message::from(Body::Value(AmqpValue(Value::Map(arguments.collect()))));
        let properties = Properties::builder().message_id(unique_name("peek"));
        request.properties = Some(properties.reply_to(&self.reply_to).build());
        let fields = ApplicationProperties::builder();
        request.application_properties = Some(
            fields
                .insert("operation", "com.microsoft:peek-message")
                .build(),
        );

        let outcome = complete("peek", self.requests.send::<Body<Value>>(request));
        assert!(outcome.is_accepted(), "{outcome:?}");
        let response = complete("peek", self.responses.recv::<Body<Value>>()).into_message();
        let fields = response.application_properties.unwrap_or_default();
        let entries = match (fields.get("statusCode"), &response.body) {
            (Some(SimpleValue::Int(204)), _) => return Vec::new(),
            (Some(SimpleValue::Int(200)), Body::Value(body)) => field(&body.0, "messages"),
            _ => panic!("cannot peek: {fields:?}"),
        };
        let Value::List(entries) = entries else {
            panic!("the messages are {entries:?}");
        };
        let parse = |entry| match field(entry, "message") {
            Value::Binary(bytes) => Sent::parse(bytes).expect("a message").message,
            other => panic!("a message is {other:?}"),
        };
        entries.iter().map(parse).collect()
    }
}

#[track_caller]
fn open(connection_string: &str) -> ConnectionHandle<()> {
    let part = |name: &str| {
        let mut parts = connection_string
            .split(';')
            .filter_map(|part| part.split_once('='));
        parts.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
    };
    let required =
        |name| part(name).unwrap_or_else(|| panic!("the connection string has no {name}"));
    let is_plain = part("UseDevelopmentEmulator") == Some("true");
    let authority = required("Endpoint")
        .trim_start_matches("sb://")
        .trim_end_matches('/');
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, port.parse().expect("a port")),
        None => (authority, if is_plain { 5672_u16 } else { 5671 }),
    };
    let builder = (Connection::builder()
        .container_id(unique_name("client"))
        .hostname(host))
    .sasl_profile(SaslProfile::Plain {
        username: required("SharedAccessKeyName").into(),
        password: required("SharedAccessKey").into(),
    });
    let stream = complete("connect", TcpStream::connect((host, port)));
    stream.set_nodelay(true).expect("set TCP_NODELAY");
    if is_plain {
        return complete("log in", builder.open_with_stream(stream));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("TLS versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = host.to_owned().try_into().expect("a host name");
    let stream = complete(
        "start TLS",
        TlsConnector::from(Arc::new(config)).connect(name, stream),
    );
    complete("log in", builder.open_with_stream(stream))
}

fn field<'a>(map: &'a Value, name: &str) -> &'a Value {
    let found = match map {
        Value::Map(map) => map.get(&Value::from(name)),
        _ => None,
    };
    found.unwrap_or_else(|| panic!("no {name} in {map:?}"))
}

fn sequence_number(message: &Message) -> i64 {
    let annotations = message.message_annotations.as_ref();
    match annotations.and_then(|all| all.get(&OwnedKey::from("x-opt-sequence-number"))) {
        Some(Value::Long(number)) => *number,
        other => panic!("the sequence number is {other:?}"),
    }
}
