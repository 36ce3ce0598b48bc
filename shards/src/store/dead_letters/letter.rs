//! What the dead-letter queue holds.

use std::fmt;

use shardbridge_core::message::{Envelope, Reason};
use shardbridge_core::ports::ScratchRange;
use shardbridge_core::routing::Redo;

use crate::store::entry_id::EntryId;

/// How far a message got, and so where a redrive resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailedIn {
    /// It has no destination yet. The envelope is as it was received.
    Routing,
    /// Its binding and address are decided. [`DeadLetter::redo`] says what its envelope has been through.
    Delivery,
}

impl FailedIn {
    /// The stage as users see it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Routing => "routing",
            Self::Delivery => "delivery",
        }
    }
}

/// A message that was given up on, and why.
#[derive(Clone)]
pub struct DeadLetter {
    /// The route's id, or empty if no route took the message.
    pub route: String,
    /// The binding's id, if one was chosen.
    pub binding: Option<String>,
    /// How far the message got.
    pub stage: FailedIn,
    /// The rendered address, or empty.
    pub address: Vec<u8>,
    /// The cause.
    pub reason: Reason,
    /// How often delivery was tried.
    pub attempts: u32,
    /// When the message was given up on.
    pub unix_ms: u64,
    /// The engine's number for the message, which gives its place in the source's order.
    pub serial: u64,
    /// The hash of its shard key, if it has one.
    pub key: Option<u64>,
    /// The message.
    pub envelope: Envelope,
    /// The payload, where it is too large for memory. The envelope's own is then empty.
    pub payload: Option<ScratchRange>,
}

/// The annotation of a letter that failed in delivery and has not been through its processors.
const REDO: &str = "shardbridge.redo";

/// The annotation of a letter whose message a user has replaced.
const EDITED: &str = "shardbridge.edited";

impl DeadLetter {
    /// Whether a user has replaced its message, which is then no raw input, whatever its reason.
    pub fn is_edited(&self) -> bool {
        self.envelope.annotation(EDITED).is_some()
    }

    /// Makes it [edited](Self::is_edited).
    pub fn set_edited(&mut self) {
        self.envelope.annotate(EDITED, "yes");
    }

    /// How much of its route it must go through again, if it failed in delivery. `None` if it is as it was to be sent.
    pub fn redo(&self) -> Option<Redo> {
        match self.envelope.annotation(REDO)?.as_str()? {
            "all" => Some(Redo::All),
            _ => Some(Redo::Processors),
        }
    }

    /// One that fails again stays what it was.
    pub fn set_redo(&mut self, redo: Redo) {
        if self.redo().is_none() {
            self.envelope.annotate(
                REDO,
                if redo == Redo::All {
                    "all"
                } else {
                    "processors"
                },
            );
        }
    }

    pub(super) fn payload_bytes(&self) -> u64 {
        let in_memory = self.envelope.payload().len() as u64;
        let scratch = self.payload.as_ref();
        scratch.map_or(in_memory, |range| range.length)
    }
}

/// Leaves the message out, which may hold secrets.
impl fmt::Debug for DeadLetter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("DeadLetter")
            .field("route", &self.route)
            .field("binding", &self.binding)
            .field("stage", &self.stage)
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}

/// A dead letter as it is read back.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name.
    pub id: EntryId,
    /// The letter, with no scratch range. A large payload is left out of its envelope:
    /// [`DeadLetters::payload`](super::DeadLetters::payload) reads any payload.
    pub letter: DeadLetter,
    /// The size of the whole payload.
    pub payload_bytes: u64,
}

impl Entry {
    /// Whether the envelope holds the payload.
    pub fn is_whole(&self) -> bool {
        self.letter.envelope.payload().len() as u64 == self.payload_bytes
    }
}
