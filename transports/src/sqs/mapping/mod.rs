//! Between an envelope and what SQS allows. `docs/transports/sqs.md` specifies the encoding.
//!
//! A message that SQS takes as it is gets a plain body and one attribute for each header. Any other
//! also gets the attribute [`ENCODING`], which says how to read the body and holds what has no
//! attribute of its own.

mod attribute;
mod decode;
mod encode;
mod sns;

use shardbridge_core::message::Property;

use crate::common::carrier;
pub use attribute::Attribute;
pub use decode::decode;
pub use encode::{Encoded, encode};

const ENCODING: &str = "shardbridge.encoding";
const VERSION: &str = "v1";
const SUBJECT: &str = "Subject";

/// The names of annotations. They are stored with messages, so they never change.
mod note {
    /// The id that SQS gave the message.
    pub const MESSAGE_ID: &str = "sqs.message_id";
    /// When SQS took it.
    pub const SENT_AT: &str = "sqs.sent_at";
    /// X-Ray's system attribute.
    pub const TRACE_HEADER: &str = "sqs.trace_header";
    /// Before a header's name: the attribute's data type, where we would write another.
    pub const DATA_TYPE: &str = "sqs.type:";
    /// Before a header's name: a number's digits, where we would write others.
    pub const DIGITS: &str = "sqs.digits:";
}

/// The property that an attribute of this name carries.
fn carried_property(name: &str) -> Option<Property> {
    match name {
        SUBJECT => Some(Property::Subject),
        _ => carrier::property(name.as_bytes()).filter(|property| *property != Property::Subject),
    }
}

/// The inverse of [`carried_property`].
fn carrier_name(property: Property) -> String {
    match property {
        Property::Subject => SUBJECT.into(),
        _ => format!("{}{}", carrier::PREFIX, property.name()),
    }
}
