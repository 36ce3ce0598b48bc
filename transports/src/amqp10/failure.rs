//! How a link or a connection ends.

use std::fmt;
use std::time::Duration;

use fe2o3_amqp::link::{
    DetachError, IllegalLinkStateError, LinkStateError, ReceiverAttachError, RecvError, SendError,
    SenderAttachError, SessionStopReason,
};
use fe2o3_amqp::session::BeginError;
use fe2o3_amqp::types::definitions::{self, ErrorCondition};
use fe2o3_amqp::types::primitives::Symbol;
use shardbridge_core::message::ReasonCode;

use crate::common::quoting::printable;

/// An error that the peer reported.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// Such as `amqp:not-found`.
    pub name: String,
    pub description: String,
}

/// What a [`Condition`] blames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// The message, which can never succeed.
    Message(ReasonCode),
    /// The address, or our right to use it.
    Address,
    /// The address, which has no room for now.
    Full,
    /// The peer's own state. It may say how long to stay away.
    Passing(Option<Duration>),
    /// Perhaps the message, perhaps the peer.
    Unclear,
}

impl Condition {
    /// Makes the peer's words fit for a line of the log.
    pub fn new(name: &str, description: &str) -> Self {
        Self {
            name: printable(name),
            description: printable(description),
        }
    }

    /// The class that the standard gives it.
    pub fn class(&self) -> Class {
        match self.name.strip_prefix("amqp:").unwrap_or_default() {
            "link:message-size-exceeded" => Class::Message(ReasonCode::TooLarge),
            "decode-error" => Class::Message(ReasonCode::Rejected),
            "resource-limit-exceeded" => Class::Full,
            "not-found"
            | "unauthorized-access"
            | "resource-deleted"
            | "resource-locked"
            | "link:redirect" => Class::Address,
            "connection:forced"
            | "connection:redirect"
            | "link:detach-forced"
            | "link:stolen"
            | "link:transfer-limit-exceeded" => Class::Passing(None),
            _ => Class::Unclear,
        }
    }
}

impl From<definitions::Error> for Condition {
    fn from(error: definitions::Error) -> Self {
        #[allow(unreachable_patterns, reason = "a feature of the library adds one")]
        let name = match &error.condition {
            ErrorCondition::AmqpError(name) => name.into(),
            ErrorCondition::ConnectionError(name) => name.into(),
            ErrorCondition::SessionError(name) => name.into(),
            ErrorCondition::LinkError(name) => name.into(),
            ErrorCondition::Custom(name) => name.clone(),
            other => Symbol::from(format!("{other:?}")),
        };
        Self::new(name.as_str(), &error.description.unwrap_or_default())
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.description.as_str() {
            "" => formatter.write_str(&self.name),
            description => write!(formatter, "{} ({description})", self.name),
        }
    }
}

/// Displays as a clause about the peer.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The peer refused or ended a link, or its session. The connection stands.
    Link(Option<Condition>),
    /// The peer closed the connection.
    Closed(Option<Condition>),
    /// The connection is of no more use, for this reason.
    Lost(String),
    /// The connection has ended, and only it knows why.
    Stopped,
}

impl Failure {
    pub fn malformed(what: &str) -> Self {
        Self::Lost(format!(
            "it sent {what}; check that the address has the scheme and port of an AMQP 1.0 listener"
        ))
    }

    pub fn broken(error: std::io::Error) -> Self {
        Self::Lost(match error.kind() {
            std::io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
            _ => format!("the connection broke: {error}"),
        })
    }

    pub fn condition(&self) -> Option<&Condition> {
        match self {
            Self::Link(condition) | Self::Closed(condition) => condition.as_ref(),
            Self::Lost(_) | Self::Stopped => None,
        }
    }

    fn unexpected(error: impl fmt::Display) -> Self {
        let error = printable(&error.to_string());
        Self::Lost(format!("it broke the protocol: {error}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Link(_) => "it detached the link",
            Self::Closed(_) => "it closed the connection",
            Self::Lost(cause) => cause,
            Self::Stopped => "the connection ended",
        })?;
        self.condition()
            .map_or(Ok(()), |condition| write!(formatter, ": {condition}"))
    }
}

impl From<definitions::Error> for Failure {
    fn from(error: definitions::Error) -> Self {
        Self::Link(Some(error.into()))
    }
}

impl From<SessionStopReason> for Failure {
    fn from(reason: SessionStopReason) -> Self {
        match reason {
            SessionStopReason::RemoteEndedWithError(error) => error.into(),
            SessionStopReason::ConnectionStopped(_) => Self::Stopped,
            _ => Self::Link(None),
        }
    }
}

impl From<BeginError> for Failure {
    fn from(error: BeginError) -> Self {
        match error {
            BeginError::RemoteEndedWithError(error) => error.into(),
            BeginError::RemoteEnded => Self::Link(None),
            BeginError::LocalChannelMaxReached => Self::Lost("it allows no more sessions".into()),
            _ => Self::Stopped,
        }
    }
}

impl From<SenderAttachError> for Failure {
    fn from(error: SenderAttachError) -> Self {
        match error {
            SenderAttachError::SessionStopped(reason) => reason.into(),
            SenderAttachError::RemoteClosedWithError(error) => error.into(),
            SenderAttachError::IncomingTargetIsNone => Self::Link(None),
            other => Self::unexpected(other),
        }
    }
}

impl From<ReceiverAttachError> for Failure {
    fn from(error: ReceiverAttachError) -> Self {
        match error {
            ReceiverAttachError::SessionStopped(reason) => reason.into(),
            ReceiverAttachError::RemoteClosedWithError(error) => error.into(),
            ReceiverAttachError::IncomingSourceIsNone => Self::Link(None),
            other => Self::unexpected(other),
        }
    }
}

impl From<DetachError> for Failure {
    fn from(error: DetachError) -> Self {
        match error {
            DetachError::SessionStopped(reason) => reason.into(),
            DetachError::RemoteDetachedWithError(error)
            | DetachError::RemoteClosedWithError(error) => error.into(),
            _ => Self::Link(None),
        }
    }
}

impl From<LinkStateError> for Failure {
    fn from(error: LinkStateError) -> Self {
        match error {
            LinkStateError::SessionStopped(reason) => reason.into(),
            LinkStateError::RemoteDetachedWithError(error)
            | LinkStateError::RemoteClosedWithError(error) => error.into(),
            _ => Self::Link(None),
        }
    }
}

impl From<IllegalLinkStateError> for Failure {
    fn from(error: IllegalLinkStateError) -> Self {
        match error {
            IllegalLinkStateError::SessionStopped(reason) => reason.into(),
            IllegalLinkStateError::IllegalState => Self::Link(None),
        }
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error {
            SendError::LinkStateError(error) => error.into(),
            SendError::Detached(error) => error.into(),
            other => Self::unexpected(other),
        }
    }
}

impl From<RecvError> for Failure {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::LinkStateError(error) => error.into(),
            other => Self::unexpected(other),
        }
    }
}
