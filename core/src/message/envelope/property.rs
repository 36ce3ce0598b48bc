//! The standard fields of a message, which protocols carry apart from its headers.

/// A standard field. The discriminants are stored on disk and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Property {
    /// The message's id.
    Id = 0,
    /// What the message is about. Never a destination.
    Subject = 1,
    /// Ties a reply to its request; text or bytes.
    CorrelationId = 2,
    /// The payload's media type.
    ContentType = 3,
    /// The payload's encoding, such as `gzip`.
    ContentEncoding = 4,
    /// Where replies go.
    ReplyTo = 5,
    /// The application's name for the kind of message.
    Type = 6,
    /// When the message was made, in Unix milliseconds.
    Timestamp = 7,
    /// The priority.
    Priority = 8,
    /// When the message expires, in Unix milliseconds.
    ExpiresAt = 9,
    /// The group within which order is kept.
    GroupId = 10,
    /// The user who sent the message.
    UserId = 11,
    /// The application that sent the message.
    AppId = 12,
    /// Whether the sender declared the payload to be UTF-8.
    PayloadIsText = 13,
    /// Whether the message should outlive a restart of its broker.
    Durable = 14,
    /// Whether the message is the retained value of its topic.
    Retain = 15,
}

/// The type that a [`Property`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyType {
    /// Text, or bytes where the source's are not UTF-8.
    Text,
    /// An integer.
    Int,
    /// A boolean.
    Bool,
}

impl Property {
    /// Every property, in the order of its discriminant.
    pub const ALL: [Self; 16] = [
        Self::Id,
        Self::Subject,
        Self::CorrelationId,
        Self::ContentType,
        Self::ContentEncoding,
        Self::ReplyTo,
        Self::Type,
        Self::Timestamp,
        Self::Priority,
        Self::ExpiresAt,
        Self::GroupId,
        Self::UserId,
        Self::AppId,
        Self::PayloadIsText,
        Self::Durable,
        Self::Retain,
    ];

    /// The property's name in a message line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Subject => "subject",
            Self::CorrelationId => "correlation_id",
            Self::ContentType => "content_type",
            Self::ContentEncoding => "content_encoding",
            Self::ReplyTo => "reply_to",
            Self::Type => "type",
            Self::Timestamp => "timestamp",
            Self::Priority => "priority",
            Self::ExpiresAt => "expires_at",
            Self::GroupId => "group_id",
            Self::UserId => "user_id",
            Self::AppId => "app_id",
            Self::PayloadIsText => "payload_is_text",
            Self::Durable => "durable",
            Self::Retain => "retain",
        }
    }

    /// The property with this name.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|property| property.name().as_bytes() == name)
    }

    /// As [`from_name`](Self::from_name). The error lists the names.
    pub(crate) fn named(name: &str) -> Result<Self, String> {
        Self::from_name(name.as_bytes()).ok_or_else(|| {
            format!(
                "there is no such property; they are {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }

    /// The type of the property's value.
    pub const fn value_type(self) -> PropertyType {
        match self {
            Self::Timestamp | Self::Priority | Self::ExpiresAt => PropertyType::Int,
            Self::PayloadIsText | Self::Durable | Self::Retain => PropertyType::Bool,
            _ => PropertyType::Text,
        }
    }
}
