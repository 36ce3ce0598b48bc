//! Between a PUBLISH and an envelope.

mod decode;
mod encode;

use shardbridge_core::message::Property;

pub use decode::{Identifiers, decode, read_packet_id};
pub use encode::{Encoder, Publish};

/// The user property by which a `no_local` session knows its own messages.
pub const ORIGIN_HEADER: &str = "x-bridge.from";

/// The user property that carries a property for which MQTT has no field, or not always.
const fn carrier_name(property: Property) -> Option<&'static [u8]> {
    Some(match property {
        Property::Id => b"mqtt.message-id",
        Property::Subject => b"gobridge.subject",
        Property::ContentEncoding => b"shardbridge.content_encoding",
        Property::ReplyTo => b"shardbridge.reply_to",
        Property::Type => b"shardbridge.type",
        Property::Timestamp => b"shardbridge.timestamp",
        Property::Priority => b"shardbridge.priority",
        Property::GroupId => b"shardbridge.group_id",
        Property::UserId => b"shardbridge.user_id",
        Property::AppId => b"shardbridge.app_id",
        _ => return None,
    })
}

/// The inverse of [`carrier_name`].
#[inline]
fn carried_property(name: &[u8]) -> Option<Property> {
    match name {
        b"mqtt.message-id" => Some(Property::Id),
        b"gobridge.subject" => Some(Property::Subject),
        _ => crate::common::carrier::property(name)
            .filter(|property| carrier_name(*property) == Some(name)),
    }
}
