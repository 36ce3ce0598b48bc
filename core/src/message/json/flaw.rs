//! What keeps a decision from the values that it needs.

use crate::message::encoding::Encoding;

/// Why a payload, or a value in it, cannot be read. Of several, the later variant counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flaw {
    NotJson,
    Binary,
    /// It is not in the encoding that its message declares.
    Undecodable(Encoding),
    TooDeep,
    /// It decodes to more than a message may have.
    TooLarge,
    /// Expressions have used up the work of one message.
    TooMuchWork,
}

impl Flaw {
    /// Whether a limit of the router is the cause, and not the payload's form.
    pub fn is_limit(self) -> bool {
        self >= Self::TooDeep
    }
}
