//! Why a message was not delivered.

use std::borrow::Cow;
use std::fmt;

/// The class of a [`Reason`]. Its name is stored, and used in filters and metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ReasonCode {
    /// A filter dropped the message.
    Filtered,
    /// No rule, route or subscription takes the message.
    Unmatched,
    /// The message's time ran out.
    Expired,
    /// The address could not be rendered.
    TemplateError,
    /// A processor failed.
    ProcessorError,
    /// The message exceeds a limit of ours or of the target.
    TooLarge,
    /// The source sent something that is no message.
    Malformed,
    /// The target refused every attempt.
    Refused,
    /// The target can never accept the message.
    Rejected,
    /// The message has passed too many routes.
    HopLimit,
    /// A decision needed a value from a payload that is broken or binary.
    Unreadable,
    /// The payload does not fit a schema.
    Invalid,
}

impl ReasonCode {
    /// Every code, in the order of its discriminant.
    pub const ALL: [Self; 12] = [
        Self::Filtered,
        Self::Unmatched,
        Self::Expired,
        Self::TemplateError,
        Self::ProcessorError,
        Self::TooLarge,
        Self::Malformed,
        Self::Refused,
        Self::Rejected,
        Self::HopLimit,
        Self::Unreadable,
        Self::Invalid,
    ];

    /// The code as users see it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Filtered => "filtered",
            Self::Unmatched => "unmatched",
            Self::Expired => "expired",
            Self::TemplateError => "template_error",
            Self::ProcessorError => "processor_error",
            Self::TooLarge => "too_large",
            Self::Malformed => "malformed",
            Self::Refused => "refused",
            Self::Rejected => "rejected",
            Self::HopLimit => "hop_limit",
            Self::Unreadable => "unreadable",
            Self::Invalid => "invalid",
        }
    }

    /// The code with this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|code| code.name() == name)
    }
}

/// Why a message was filtered or dead-lettered. Displays as `code: detail`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// The class.
    pub code: ReasonCode,
    /// The cause and, where there is one, the fix.
    pub detail: Cow<'static, str>,
}

impl Reason {
    /// What the detail of a `too_large` says if the payload is raw input, rather than the message's own.
    pub const UNDECODED: &'static str = "kept undecoded";

    /// Whether the payload that goes with this reason is raw input, which no target should get.
    pub fn is_about_raw_input(&self) -> bool {
        self.code == ReasonCode::Malformed
            || (self.code == ReasonCode::TooLarge && self.detail.contains(Self::UNDECODED))
    }

    /// A reason of class `code`.
    pub fn new(code: ReasonCode, detail: impl Into<Cow<'static, str>>) -> Self {
        Self {
            code,
            detail: detail.into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code.name(), self.detail)
    }
}
