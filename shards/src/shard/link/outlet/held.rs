//! A delivery in an outlet, and what is known of its sends.

use shardbridge_core::time::Moment;

use crate::shard::lanes::Seat;
use crate::shard::work::Delivery;
use crate::topology::{BindingIndex, index};

index! {
    /// A delivery in an outlet. Its link knows it by the ticket of the same number.
    HeldIndex
}

pub(super) struct Held {
    pub delivery: Delivery,
    /// Its place in the order of the outlet, which it takes again whenever it is sent back.
    pub sequence: u64,
    pub since: Moment,
    pub seat: Seat,
    pub strict_key: Option<StrictKey>,
    /// Orders its latest send among all of the shard's.
    pub send_number: u64,
    pub sent_at: Moment,
    /// When that send times out. Never, unless the link has it.
    pub timeout: Moment,
    pub clearance: Clearance,
    /// Whether it is to be copied to the outbox by itself, as it will be here for long.
    pub wants_twin: bool,
    /// From its first refusal on.
    pub record: Option<Box<Record>>,
}

impl Held {
    pub fn is_with_link(&self) -> bool {
        self.timeout != Moment::NEVER
    }

    /// Whether its target has accepted a later message, and so its place in the order is gone.
    pub fn is_overtaken(&self) -> bool {
        self.strict_key.is_none()
            && (self.record.as_ref()).is_some_and(|record| record.evidence.is_some())
    }

    /// The success of any send after this one speaks against it.
    pub fn send_in_question(&self) -> u64 {
        (self.record.as_ref())
            .and_then(|record| record.doubted_send)
            .unwrap_or(self.send_number)
    }
}

/// Which of the trials in its way have let a delivery through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clearance {
    None,
    Address,
    Binding,
    /// It is sent out of turn, as a retry or a probe.
    Retry,
}

/// Whose fault a refusal may be, if not the message's: a binding's target, or one address of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scope {
    pub binding: BindingIndex,
    /// As a hash.
    pub address: Option<u64>,
}

/// What is held against a delivery.
pub(super) struct Record {
    pub scope: Scope,
    /// Of the latest refusal.
    pub cause: String,
    pub is_for_room: bool,
    pub refused_at: Moment,
    /// How often it was refused, and how many of those times it was to blame.
    pub refusals: u32,
    pub attempts: u32,
    /// Whether the latest refusal has used up an attempt.
    pub is_charged: bool,
    /// The send that has been in doubt since no success followed it. Probes do not move it, or a target that is
    /// quicker to refuse than to accept would never give evidence.
    pub doubted_send: Option<u64>,
    /// Whether it was ever refused just as another was accepted.
    pub was_singled_out: bool,
    pub evidence: Option<Evidence>,
}

/// The target has accepted messages that were sent after one that it refused.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// The trial's count of accepted messages before the first of them.
    pub from: u64,
    /// How many it takes to blame the message for further refusals too.
    pub needed: u64,
}

/// A binding, and a key or the link of a source.
pub(super) type StrictKey = (BindingIndex, u64);
