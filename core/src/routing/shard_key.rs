//! The key within which a route keeps order.

use xxhash_rust::xxh3::xxh3_64;

use super::admission::is_stripped;
use super::matching::{Digits, Field, text_of};
use crate::message::json::Body;
use crate::message::{Envelope, Property, Value};
use crate::ports::ReceiverPlan;
use crate::syntax::Section;

pub(super) enum ShardKey {
    None,
    GroupId,
    SourceOrGroupId,
    Partition(&'static str),
    Field(Field),
}

impl ShardKey {
    pub fn read(route: &Section<'_>, receiver: &ReceiverPlan, trusted: bool) -> Self {
        let Some(setting) = route.get("shard_key") else {
            return if let Some(header) = receiver.partition_header {
                Self::Partition(header)
            } else if receiver.keyed_by_source {
                Self::SourceOrGroupId
            } else {
                Self::GroupId
            };
        };
        if setting.text() == Some("none") {
            return Self::None;
        }
        let field = Field::read(&setting);
        if matches!(&field, Some(Field::Header(name)) if is_stripped(name.as_bytes(), trusted)) {
            setting.error(format!(
                "{} is stripped from arriving messages; use another key, or set \
                 `trust_bridge_headers: true`",
                setting.shown()
            ));
        }
        field.map_or(Self::None, Self::Field)
    }

    pub fn field(&self) -> Option<&Field> {
        match self {
            Self::Field(field) => Some(field),
            _ => None,
        }
    }

    #[inline]
    pub fn reads_payload(&self) -> bool {
        matches!(self, Self::Field(Field::Payload(_)))
    }

    /// The hash of a key that lies outside the payload.
    #[inline(always)]
    pub fn of_envelope(&self, envelope: &Envelope) -> Option<u64> {
        let group = || hash(envelope.property(Property::GroupId)?);
        match self {
            Self::None => None,
            Self::GroupId => group(),
            Self::Partition(name) => hash(envelope.header(name)?),
            Self::SourceOrGroupId => hash(Value::Text(envelope.source())).or_else(group),
            Self::Field(field) => hash(field.value_outside_payload(envelope)?),
        }
    }

    /// The hash of a key that lies in the payload.
    #[inline]
    pub fn of_payload(&self, envelope: &Envelope, body: &mut Body<'_>) -> Option<u64> {
        match self {
            Self::Field(Field::Payload(path)) => hash(body.get(envelope, path)?),
            _ => None,
        }
    }
}

/// Hashes the text, so that 5 and "5" are one key. Hashes are stored, so this never changes.
#[inline(always)]
fn hash(key: Value<'_>) -> Option<u64> {
    let of_text = |text: &[u8]| (!text.is_empty()).then(|| xxh3_64(text));
    match key {
        Value::Text(text) => of_text(text),
        _ => text_of(key, &mut Digits::default()).and_then(of_text),
    }
}
