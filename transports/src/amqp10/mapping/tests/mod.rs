//! The mapping, with fe2o3-amqp's codec as the other end.

mod bodies;
mod bounds;
mod fields;

use fe2o3_amqp::types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp::types::messaging::{Body, Data};
use fe2o3_amqp::types::primitives::Value as Amqp;
use shardbridge_core::message::{Envelope, Limits};

use super::{Decoded, Dialect, decode, encode};

type Message = fe2o3_amqp::types::messaging::Message<Body<Amqp>>;

const NOW_MS: u64 = 1_700_000_000_000;

fn data(parts: &[&[u8]]) -> Body<Amqp> {
    let parts: Vec<_> = parts
        .iter()
        .map(|part| Data(part.to_vec().into()))
        .collect();
    Body::Data(parts.into())
}

fn message(body: Body<Amqp>) -> Message {
    Message::from(body)
}

fn bytes_of(message: &Message) -> Vec<u8> {
    serde_amqp::to_vec(&Serializable(message)).unwrap()
}

fn decoded(bytes: &[u8]) -> Decoded {
    let (wire, limits) = (bytes.to_vec().into(), Limits::default());
    decode(wire, "/queues/in", NOW_MS, &limits, &Dialect::STANDARD)
}

fn receive(message: &Message) -> Envelope {
    let decoded = decoded(&bytes_of(message));
    assert_eq!(decoded.fault.map(|fault| fault.reason), None);
    decoded.envelope
}

/// The message as sent, and how many fields were adapted.
fn send_as(envelope: &Envelope, dialect: &Dialect) -> (Message, u64) {
    let (wire, adapted) = encode(envelope, NOW_MS, dialect).unwrap();
    let message: Deserializable<Message> = serde_amqp::from_slice(&wire).unwrap();
    (message.0, adapted)
}

fn send(envelope: &Envelope) -> (Message, u64) {
    send_as(envelope, &Dialect::STANDARD)
}
