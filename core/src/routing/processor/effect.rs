//! What a processor is lent, and what it can make of a message.

use super::claim::Claim;
use super::staging::Scratch;
use crate::message::json::{Body, Flaw};
use crate::message::{Envelope, Limits, Reason};

/// The header by which a processor names the binding.
pub(super) const ROUTE_OVERRIDE: &str = "x-bridge.route-override";

/// What a processor is lent for one message.
pub(crate) struct Work<'a, 'payload> {
    pub body: &'a mut Body<'payload>,
    pub scratch: &'a mut Scratch,
    pub claims: &'a mut Vec<Claim>,
    pub limits: &'a Limits,
    /// What a split may still make.
    pub pieces_max: usize,
    pub piece_bytes_max: usize,
}

impl Work<'_, '_> {
    /// Stops a message from which something could not be read.
    #[inline]
    pub(super) fn heed_flaw(&mut self) -> Result<(), Halt> {
        self.body
            .take_flaw()
            .map_or(Ok(()), |flaw| Err(Halt::Flawed(flaw)))
    }
}

/// What a processor did to a message that goes on.
pub(super) enum Effect {
    Passes,
    Overrides,
    KeepsPayload,
    ChangesPayload,
    Claims,
    Splits(Vec<Envelope>),
}

impl Effect {
    pub fn describe(&self) -> String {
        match self {
            Self::Passes => "passes it on".into(),
            Self::Overrides => "sets the route override".into(),
            Self::KeepsPayload => "passes it on with the same payload".into(),
            Self::ChangesPayload => "passes it on with a changed payload".into(),
            Self::Claims => "passes it on, unless its key has been seen within the window".into(),
            Self::Splits(pieces) => format!("splits it into {}", pieces.len()),
        }
    }
}

/// Why a message does not go on.
pub(super) enum Halt {
    Dropped,
    Failed(String),
    Flawed(Flaw),
    TooLarge,
    TooManyHeaders,
    /// For a reason that lacks only the processor's name.
    Other(Reason),
}
