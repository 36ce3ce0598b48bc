//! Between the sections of an AMQP 1.0 message and an envelope.
//!
//! Both directions work on the encoded message. A general decoder such as serde_amqp recurses as
//! deep as a publisher cares to nest, which overflows the stack, and it copies every field.

mod body;
mod decode;
mod encode;
mod item;
mod json;
mod lifetime;
mod put;
mod section;
#[cfg(test)]
mod tests;

use shardbridge_core::message::Property;

pub use decode::{Decoded, decode};
pub use encode::encode;

/// An encoded message: the payloads of its transfer frames, joined.
pub type Wire = bytes::Bytes;

/// What a peer makes of messages, where peers differ.
#[derive(Clone, Debug)]
pub struct Dialect {
    /// The only `user-id` that the peer takes. Any other is carried in a header.
    pub username: Option<String>,
    /// The peer ignores an absolute expiry time that it is sent.
    pub is_ttl_only: bool,
    /// The peer stores every message, whatever its `durable` field says.
    pub is_always_durable: bool,
    /// The peer refuses lists, maps and arrays as application properties, as the standard allows.
    pub has_simple_headers: bool,
    /// If set, message and group ids must be text of at most this many UTF-16 code units.
    pub id_length_max: Option<usize>,
    /// The size of everything before the body.
    pub properties_bytes_max: usize,
}

impl Dialect {
    /// A broker that follows the standard.
    pub const STANDARD: Self = Self {
        username: None,
        is_ttl_only: false,
        is_always_durable: false,
        has_simple_headers: false,
        id_length_max: None,
        properties_bytes_max: usize::MAX,
    };

    /// Azure Service Bus.
    pub const SERVICE_BUS: Self = Self {
        username: None,
        is_ttl_only: true,
        is_always_durable: true,
        has_simple_headers: true,
        id_length_max: Some(128),
        properties_bytes_max: 64 << 10,
    };
}

/// What a receiver notes for senders of this protocol. Stored messages have these names, and the
/// values are in the protocol's own encoding, so neither changes.
mod annotation {
    /// The application properties as they arrived, if the envelope's types do not tell the wire's.
    pub const HEADERS: &[u8] = b"amqp10.headers";
    /// The message annotations as they arrived, if any of them became a header.
    pub const ANNOTATIONS: &[u8] = b"amqp10.annotations";
    /// The message id as it arrived, if it is a number or a UUID.
    pub const ID: &[u8] = b"amqp10.id";
    /// The correlation id, likewise.
    pub const CORRELATION_ID: &[u8] = b"amqp10.correlation_id";
    /// Present if the `ttl` was 0, which is no time to expire at.
    pub const IMMEDIATE: &[u8] = b"amqp10.immediate";
    /// The format code of a value body whose content is the payload.
    pub const VALUE: &[u8] = b"amqp10.value";
    /// The body sections as they arrived, if the payload had to be made from them.
    pub const BODY: &[u8] = b"amqp10.body";
    /// The footer's map as it arrived.
    pub const FOOTER: &[u8] = b"amqp10.footer";
}

/// A field of the properties section.
#[derive(Clone, Copy)]
enum Slot {
    /// With the annotation that keeps its wire type.
    Id(Property, &'static [u8]),
    UserId,
    String(Property),
    Symbol(Property),
    AbsoluteExpiry,
    CreationTime,
    /// A string that the envelope has no property for, and so holds as this header.
    StringHeader(&'static [u8]),
    /// A sequence number, likewise.
    NumberHeader(&'static [u8]),
}

/// The fields in the order of the wire.
const SLOTS: [Slot; 13] = [
    Slot::Id(Property::Id, annotation::ID),
    Slot::UserId,
    Slot::StringHeader(b"amqp10.to"),
    Slot::String(Property::Subject),
    Slot::String(Property::ReplyTo),
    Slot::Id(Property::CorrelationId, annotation::CORRELATION_ID),
    Slot::Symbol(Property::ContentType),
    Slot::Symbol(Property::ContentEncoding),
    Slot::AbsoluteExpiry,
    Slot::CreationTime,
    Slot::String(Property::GroupId),
    Slot::NumberHeader(b"amqp10.group_sequence"),
    Slot::StringHeader(b"amqp10.reply_to_group_id"),
];

/// RabbitMQ would take this annotation for more routing keys.
const MORE_ROUTING_KEYS: &[u8] = b"x-cc";

/// Whether a message annotation is the source broker's own bookkeeping, and untrue at the next.
fn is_bookkeeping(name: &[u8]) -> bool {
    matches!(
        name,
        MORE_ROUTING_KEYS
            | b"x-opt-locked-until"
            | b"x-exchange"
            | b"x-routing-key"
            | b"x-stream-offset"
            | b"x-opt-rabbitmq-received-time"
            | b"x-opt-enqueued-time"
            | b"x-opt-enqueue-sequence-number"
            | b"x-opt-lock-token"
            | b"x-opt-message-state"
            | b"x-opt-offset"
            | b"x-opt-sequence-number"
    )
}

/// A set of properties.
#[derive(Clone, Copy, Default)]
struct PropertySet(u32);

impl PropertySet {
    /// False if it was there already.
    fn insert(&mut self, property: Property) -> bool {
        let is_new = !self.contains(property);
        self.0 |= 1 << property as u8;
        is_new
    }

    fn contains(self, property: Property) -> bool {
        self.0 & (1 << property as u8) != 0
    }
}
