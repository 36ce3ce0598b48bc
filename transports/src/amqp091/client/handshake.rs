//! From a fresh socket to an open virtual host.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, Open, StartOk, TuneOk};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::{Connection, Failure};
use crate::amqp091::broker::Broker;
use crate::amqp091::wire::CHANNEL;

const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";
/// The least that the protocol allows, and the most that we ask for.
const FRAME_BYTES_MIN: u32 = 4096;
const FRAME_BYTES_MAX: u32 = 1 << 20;

/// RabbitMQ's extensions, which it uses only towards clients that name them.
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

impl Connection {
    pub(super) async fn log_in(&mut self, broker: &Broker, name: &str) -> Result<(), Failure> {
        let out_of_turn = || Failure::malformed("a method out of turn");
        self.put(|out| out.extend_from_slice(PROTOCOL_HEADER));
        let AMQPClass::Connection(AMQPMethod::Start(start)) = self.next_method().await? else {
            return Err(out_of_turn());
        };
        let about = |key| match start.server_properties.inner().get(key) {
            Some(AMQPValue::LongString(text)) => text.to_string(),
            _ => String::new(),
        };
        let version = Vec::from_iter(
            about("version")
                .split('.')
                .map_while(|part| part.parse::<u32>().ok()),
        );
        self.has_streams = about("product") == "RabbitMQ" && version[..] >= [3, 9][..];
        let mut mechanisms = start.mechanisms.as_bytes().split(|byte| *byte == b' ');
        if !mechanisms.any(|mechanism| mechanism == b"PLAIN") {
            return Err(Failure::Lost(
                "it offers no login by password; add PLAIN to its `auth_mechanisms`".into(),
            ));
        }
        let login = AMQPMethod::StartOk(StartOk {
            client_properties: client_properties(name),
            mechanism: "PLAIN".into(),
            response: format!("\0{}\0{}", broker.username, broker.password).into(),
            locale: "en_US".into(),
        });
        let answer = self.call(AMQPClass::Connection(login)).await?;
        let AMQPClass::Connection(AMQPMethod::Tune(tune)) = answer else {
            return Err(out_of_turn());
        };
        let frame_max = match tune.frame_max {
            0 => FRAME_BYTES_MAX,
            offered => offered.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX),
        };
        self.frame_bytes_max = frame_max as usize;
        self.queue(&AMQPClass::Connection(AMQPMethod::TuneOk(TuneOk {
            channel_max: CHANNEL,
            frame_max,
            heartbeat: broker.heartbeat_s,
        })))?;
        self.socket.borrow_mut().start_heartbeat(broker.heartbeat_s);
        let open = AMQPMethod::Open(Open {
            virtual_host: broker.vhost.clone(),
        });
        self.call(AMQPClass::Connection(open)).await.map(drop)
    }
}

fn client_properties(name: &str) -> FieldTable {
    let mut capabilities = FieldTable::default();
    for capability in CAPABILITIES {
        capabilities.insert(capability.into(), AMQPValue::Boolean(true));
    }
    let mut properties = FieldTable::default();
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    for (key, text) in [
        ("product", "Shardbridge"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("connection_name", &format!("shardbridge {name}")),
    ] {
        properties.insert(key.into(), AMQPValue::LongString(text.into()));
    }
    properties
}
