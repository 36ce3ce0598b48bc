//! The names in a selector, and where a message keeps their values.

use std::fmt;

use crate::message::{Envelope, Property, Value};

const PRIORITY_DEFAULT: i128 = 4;
/// `DeliveryMode.PERSISTENT`, which some clients send in place of the word.
const PERSISTENT_CODE: i128 = 2;

/// One of the JMS header fields, or else a header.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Identifier {
    MessageId,
    CorrelationId,
    Type,
    Timestamp,
    Priority,
    DeliveryMode,
    GroupId,
    GroupSequence,
    UserId,
    AppId,
    Header(Box<str>),
}

impl Identifier {
    pub(super) fn new(name: &str) -> Self {
        use Identifier::*;
        [
            MessageId,
            CorrelationId,
            Type,
            Timestamp,
            Priority,
            DeliveryMode,
            GroupId,
            GroupSequence,
            UserId,
            AppId,
        ]
        .into_iter()
        .find(|field| field.name() == name)
        .unwrap_or_else(|| Header(name.into()))
    }

    fn name(&self) -> &str {
        match self {
            Self::MessageId => "JMSMessageID",
            Self::CorrelationId => "JMSCorrelationID",
            Self::Type => "JMSType",
            Self::Timestamp => "JMSTimestamp",
            Self::Priority => "JMSPriority",
            Self::DeliveryMode => "JMSDeliveryMode",
            Self::GroupId => "JMSXGroupID",
            Self::GroupSequence => "JMSXGroupSeq",
            Self::UserId => "JMSXUserID",
            Self::AppId => "JMSXAppID",
            Self::Header(name) => name,
        }
    }

    /// The identifier's value, unless it is NULL.
    #[inline]
    pub fn value<'a>(&self, envelope: &'a Envelope) -> Option<Value<'a>> {
        let header =
            || (envelope.header(self.name())).filter(|value| !matches!(value, Value::Null));
        // Some protocols carry ids as bytes, where JMS has strings.
        let native = |property| match envelope.property(property)? {
            Value::Bytes(bytes) => Some(Value::text_or_bytes(bytes)),
            Value::Null => None,
            value => Some(value),
        };
        match self {
            Self::Header(_) => header(),
            Self::MessageId => native(Property::Id).or_else(header),
            Self::CorrelationId => native(Property::CorrelationId).or_else(header),
            Self::Type => native(Property::Type)
                .or_else(|| native(Property::Subject))
                .or_else(header),
            Self::GroupId => header().or_else(|| native(Property::GroupId)),
            Self::GroupSequence => header().or_else(|| envelope.header("amqp10.group_sequence")),
            // Its broker vouches for the property, and anyone can set a header.
            Self::UserId => native(Property::UserId).or_else(header),
            Self::AppId => header().or_else(|| native(Property::AppId)),
            Self::Timestamp => native(Property::Timestamp).or_else(header),
            Self::Priority => native(Property::Priority)
                .or_else(header)
                .or(Some(Value::Int(PRIORITY_DEFAULT))),
            Self::DeliveryMode => Some(match native(Property::Durable).or_else(header) {
                Some(Value::Bool(true) | Value::Int(PERSISTENT_CODE)) => "PERSISTENT".into(),
                Some(Value::Text(word)) => Value::Text(word),
                _ => "NON_PERSISTENT".into(),
            }),
        }
    }
}

/// The name for use in a message: short, and harmless to a terminal.
impl fmt::Display for Identifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let shown = &name[..name.floor_char_boundary(80)];
        let ellipsis = if shown.len() < name.len() { "..." } else { "" };
        write!(formatter, "{}{ellipsis}", shown.escape_debug())
    }
}
