//! Between a message's properties and headers, and an envelope.

mod decode;
mod encode;
mod field;

use shardbridge_core::message::Property;

pub use decode::{Delivery, decode};
pub use encode::Encoder;

const SUBJECT_HEADER: &[u8] = b"gobridge.subject";

/// What a receiver notes for senders of this protocol. Stored messages have these names, and the
/// values are in the protocol's own encoding, so neither changes.
mod annotation {
    /// The header table as it arrived, if the envelope's types do not tell those of the wire.
    pub const HEADERS: &[u8] = b"amqp091.headers";
    /// Present if a property arrived in its own field although it is not UTF-8.
    pub const BINARY: &[u8] = b"amqp091.binary";
    /// Present if the expiration was 0, which means "only to a waiting consumer" and is no time.
    pub const IMMEDIATE: &[u8] = b"amqp091.immediate";
    /// A timestamp that is too large to be told in milliseconds.
    pub const TIMESTAMP: &[u8] = b"amqp091.timestamp";
    pub const CLUSTER_ID: &[u8] = b"amqp091.cluster_id";
}

/// A field of a content header.
#[derive(Clone, Copy)]
enum Slot {
    Text(Property),
    Headers,
    DeliveryMode,
    Priority,
    Expiration,
    Timestamp,
    ClusterId,
}

/// The fields in the order of the wire, each with the flag that says it is present.
fn slots() -> impl Iterator<Item = (u16, Slot)> {
    const SLOTS: [Slot; 14] = [
        Slot::Text(Property::ContentType),
        Slot::Text(Property::ContentEncoding),
        Slot::Headers,
        Slot::DeliveryMode,
        Slot::Priority,
        Slot::Text(Property::CorrelationId),
        Slot::Text(Property::ReplyTo),
        Slot::Expiration,
        Slot::Text(Property::Id),
        Slot::Timestamp,
        Slot::Text(Property::Type),
        Slot::Text(Property::UserId),
        Slot::Text(Property::AppId),
        Slot::ClusterId,
    ];
    (0..SLOTS.len()).map(|position| (0x8000 >> position, SLOTS[position]))
}

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;
