//! The forms that a message takes on its way through the shards.

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::FENCE_HEADER;
use shardbridge_core::routing::{Address, Claim, Dispatch, Verdict};
use shardbridge_core::time::Moment;
use smallvec::SmallVec;

use crate::topology::fence::UNFENCED;
use crate::topology::{LegIndex, LinkIndex, RouteIndex, index};

index! {
    /// A message in its source's window.
    SlotIndex
}
index! {
    /// A drain of an outbox.
    DrainIndex
}
index! {
    /// A part of a segment that a drain is handing out.
    PartIndex
}
index! {
    /// A message whose deliveries end apart.
    ForkIndex
}
index! {
    /// A delivery that is in an outlet and in the outbox.
    TwinIndex
}
index! {
    /// A dead letter that is being redriven.
    RedriveIndex
}

/// Who waits for a message to become safe, and on which shard.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub shard: u16,
    pub waiter: Waiter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiter {
    /// A slot in a source's window.
    Source { link: LinkIndex, slot: SlotIndex },
    /// A record of an outbox.
    Outbox {
        part: PartIndex,
        record: u32,
        size_bytes: u32,
        /// The age of its drain, while younger ones wait for it to reach its outlet.
        awaited_age: Option<u32>,
    },
    /// One of several deliveries of a message, whose origin waits for them all.
    Fork { slot: ForkIndex },
    /// A delivery that was copied to the outbox while it was in an outlet.
    Twin { slot: TwinIndex },
    /// A dead letter that is being redriven.
    Redrive { slot: RedriveIndex },
}

impl Waiter {
    /// Whether a source is kept waiting, as the message is on no disk.
    #[inline]
    pub fn holds_source(self) -> bool {
        matches!(self, Self::Source { .. } | Self::Fork { .. })
    }
}

/// How a message became safe, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ending {
    /// Delivered, or synced to an outbox.
    Safe,
    Filtered,
    DeadLettered,
    /// Not safe at all: its lease has ended, and its source must deliver it again.
    Abandoned,
}

/// A message and what the engine knows of it.
pub(crate) struct Message {
    pub envelope: Envelope,
    pub origin: Origin,
    pub key: Option<u64>,
    pub serial: u64,
    /// The fencing token that it was received under. An outbox does not keep it.
    pub token: u64,
    pub received: Moment,
}

impl Message {
    /// Removes the fence header, if a send may have added it.
    pub fn strip_fence(&mut self) {
        if self.token != UNFENCED {
            (self.envelope).retain_headers(|name| name != FENCE_HEADER.as_bytes());
        }
    }

    /// The same message, for which `origin` waits.
    pub fn copy_for(&self, origin: Origin) -> Self {
        Self {
            envelope: self.envelope.clone(),
            origin,
            ..*self
        }
    }
}

/// The serial of a message of a split, counted from 0. Those of arrivals count up by one, so none comes near it.
pub(crate) fn serial_of_piece(whole: u64, number: u64) -> u64 {
    whole.wrapping_add(number << 40)
}

/// A message on its way to be routed.
pub(crate) struct Job {
    pub message: Message,
    pub route: RouteIndex,
}

/// A job's place in the order of its source, on that source's shard.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub link: LinkIndex,
    pub number: u64,
}

/// A job with its route's decision, which has yet to be acted on.
pub(crate) struct Decided {
    pub job: Job,
    pub verdict: Verdict,
    pub dispatches: SmallVec<[Dispatch; 1]>,
    pub claims: Vec<Claim>,
}

/// A routed message on its way to an outbox.
pub(crate) struct Parcel {
    pub message: Message,
    pub route: RouteIndex,
    /// Each leg, with its address.
    pub destinations: SmallVec<[(LegIndex, Address); 1]>,
}

impl Parcel {
    pub fn destinations(&self) -> impl Iterator<Item = (LegIndex, &Address)> + Clone {
        (self.destinations.iter()).map(|(leg, address)| (*leg, address))
    }
}

/// A routed message on its way to a sender.
pub(crate) struct Delivery {
    pub message: Message,
    pub leg: LegIndex,
    pub address: Address,
}
