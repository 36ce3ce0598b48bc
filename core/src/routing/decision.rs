//! What a route makes of a message.

use super::binding::Dispatch;
use super::loops::Marker;
use super::processor::{self, Claim};
use super::resolver::Scratch;
use crate::message::json::BodyBuffers;
use crate::message::{Envelope, Reason};

/// What becomes of a message, with the route's policy applied.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It goes to the workspace's dispatches, of which there is at least one.
    Deliver,
    /// It has become these messages, of which there is at least one.
    Split(Vec<Piece>),
    /// It is counted and forgotten.
    Filtered(Reason),
    /// It goes to the dead-letter queue, and to no binding.
    DeadLetter {
        /// Why.
        reason: Reason,
        /// The position of the binding whose address failed, if that is the cause.
        binding: Option<u32>,
    },
}

/// A message that has come out of a split, with its own decision.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// As the route left it.
    pub envelope: Envelope,
    /// What becomes of it.
    pub verdict: Verdict,
    /// As [`Workspace::dispatches`].
    pub dispatches: Vec<Dispatch>,
    /// As [`Workspace::claims`].
    pub claims: Vec<Claim>,
    /// The hash of its shard key, if it has one.
    pub key: Option<u64>,
}

impl Piece {
    /// Itself or, if it is split again, all that it ends as.
    pub fn into_leaves(self) -> Vec<Self> {
        match self.verdict {
            Verdict::Split(pieces) => pieces.into_iter().flat_map(Self::into_leaves).collect(),
            _ => vec![self],
        }
    }
}

impl Verdict {
    /// Its name for users: `deliver`, `filtered` or `dead_letter`. A split has the first of `deliver`, `dead_letter`
    /// and `filtered` that one of its messages has.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Deliver => "deliver",
            Self::Split(pieces) => {
                let has = |outcome: &&str| {
                    pieces
                        .iter()
                        .any(|piece| piece.verdict.outcome() == *outcome)
                };
                ["deliver", "dead_letter"]
                    .into_iter()
                    .find(has)
                    .unwrap_or("filtered")
            }
            Self::Filtered(_) => "filtered",
            Self::DeadLetter { .. } => "dead_letter",
        }
    }

    /// Why the message is not delivered, unless it is.
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Deliver => None,
            Self::Split(pieces) => {
                let (outcome, mut verdicts) =
                    (self.outcome(), pieces.iter().map(|piece| &piece.verdict));
                verdicts
                    .find(|verdict| verdict.outcome() == outcome)?
                    .reason()
            }
            Self::Filtered(reason) | Self::DeadLetter { reason, .. } => Some(reason),
        }
    }
}

/// The results of [`Route::decide`](super::Route::decide), and memory that it reuses. One serves any number of routes.
#[derive(Default)]
pub struct Workspace {
    /// Where the last message goes. Empty unless the verdict was [`Verdict::Deliver`].
    pub dispatches: Vec<Dispatch>,
    /// The hash of the last message's shard key, if its route has a late one and it has one.
    pub late_key: Option<u64>,
    /// The last message's route override, quoted for a log, if it named no binding of the route.
    pub ignored_override: Option<String>,
    /// How many copies of the last message, which is delivered elsewhere, were filtered as loops.
    pub looped_copies: usize,
    /// The keys by which the last message is a repeat, if one has been made safe before.
    pub claims: Vec<Claim>,
    pub(super) marker: Marker,
    pub(super) transforms: processor::Scratch,
    pub(super) body: BodyBuffers,
    pub(super) scratch: Scratch,
}

impl Workspace {
    /// The last decision, apart from the workspace. `key` is the message's, unless it has a late one.
    pub fn take_piece(&mut self, envelope: Envelope, verdict: Verdict, key: Option<u64>) -> Piece {
        Piece {
            envelope,
            verdict,
            dispatches: self.dispatches.drain(..).collect(),
            claims: std::mem::take(&mut self.claims),
            key: self.late_key.take().or(key),
        }
    }
}
