//! What a route makes of one message, in a form that can be shown and compared.

use super::binding::Dispatch;
use super::decision::{Piece, Verdict, Workspace};
use super::route::Route;
use super::trace::Trace;
use crate::message::Envelope;

/// A decision that nothing acts on.
pub struct DryRun {
    /// That of the message as a whole.
    pub verdict: Verdict,
    /// The message as the route left it, or each that it was split into.
    pub messages: Vec<Piece>,
    /// The steps.
    pub trace: Trace,
}

impl DryRun {
    /// Puts `envelope` through `route`.
    pub fn of(route: &Route, mut envelope: Envelope, unix_ms: u64) -> Self {
        let (mut workspace, mut trace) = (Workspace::default(), Trace::default());
        let verdict = route.explain(&mut envelope, unix_ms, &mut workspace, &mut trace);
        let messages = workspace
            .take_piece(envelope, verdict.clone(), None)
            .into_leaves();
        Self {
            verdict,
            messages,
            trace,
        }
    }

    /// Each delivery with its message, in order.
    pub fn deliveries(&self) -> impl Iterator<Item = (&Dispatch, &Envelope)> {
        (self.messages.iter()).flat_map(|piece| {
            piece
                .dispatches
                .iter()
                .map(|dispatch| (dispatch, &piece.envelope))
        })
    }
}
