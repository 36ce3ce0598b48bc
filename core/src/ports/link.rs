//! A connection to the outside, as a state machine that lives on one shard.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

use super::bridging::Retirement;
use super::ledger::{Holdings, Ledger, LedgerKey};
use super::{Io, ScratchRange, Sender};
use crate::message::{Envelope, Limits, Reason};
use crate::time::{Moment, Now};

/// The header in which direct sends from an exclusive session carry their fencing token.
pub const FENCE_HEADER: &str = "x-bridge.fence";

/// The header of the loop marker.
pub const LOOP_HEADER: &str = "x-bridge.via";

/// A link's own name for a received message. It comes back in [`Link::acknowledge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt(pub u64);

/// The engine's name for a sent message. It comes back with exactly one [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u32);

/// A received message.
pub struct Arrival {
    /// The message.
    pub envelope: Envelope,
    /// What acknowledges it.
    pub receipt: Receipt,
    /// The receivers that it is for, as positions in the link's plan. With none it is dead-lettered.
    pub receivers: SmallVec<[u16; 4]>,
    /// Set if the message cannot be routed, and goes straight to the dead-letter queue.
    pub fault: Option<Box<Fault>>,
}

/// What is wrong with an [`Arrival`].
#[derive(Clone)]
pub struct Fault {
    /// The cause.
    pub reason: Reason,
    /// The payload, where it is too large for memory. The envelope's own is then empty.
    pub payload: Option<ScratchRange>,
}

/// A message to send.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    /// The message.
    pub envelope: &'a Envelope,
    /// The rendered address, as UTF-8.
    pub address: &'a [u8],
    /// The sender's settings, which the link downcasts to the type that its transport made.
    pub sender: &'a dyn Sender,
    /// Tells this message from all others, and stays the same across retries and the outbox.
    pub serial: u64,
    /// The hash of the shard key, if the message has one. Messages of one key must stay in order.
    pub key: Option<u64>,
    /// Whether later messages have passed it already, so that none of its key need wait for it.
    pub is_overtaken: bool,
    /// The token to send as [`FENCE_HEADER`], for a sender that [writes it](Sender::writes_fence).
    pub fence: Option<u64>,
}

/// A link's answer to [`Link::send`].
#[derive(Debug)]
pub enum Offer {
    /// Taken; an [`Outcome`] follows.
    Taken,
    /// Not now: the link is down or its window is full. The engine asks again next turn.
    Busy,
    /// Not taken, with this result.
    Failed(Outcome),
}

/// How a send ended.
///
/// A link reports what the target said. Whether that is the fault of the message or of the target is for the
/// engine to find out, from how other messages fare.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The target has the message.
    Accepted,
    /// The connection was lost. The message is sent again, in order, and nothing is held against it.
    Interrupted,
    /// The target says that it has no room for now, as under a quota or a rate limit.
    Unavailable {
        /// What the target said.
        cause: String,
        /// How long it asked us to wait.
        retry_after: Option<Duration>,
    },
    /// As `Unavailable`, of this address alone, such as a full queue. How other addresses fare proves nothing.
    AddressUnavailable(String),
    /// The target refused the address. If that is fixed, the message goes to today's next time.
    AddressRefused(String),
    /// The target refused the message, and may take it later.
    Refused(String),
    /// The message can never be taken, which is certain by itself: it is too large, or malformed.
    Rejected(Reason),
}

/// How much more the engine can take from a link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    /// In messages.
    pub messages: usize,
    /// In bytes. The last message may exceed it.
    pub bytes: usize,
}

impl Room {
    /// Whether one more message may arrive.
    #[inline]
    pub fn is_open(self) -> bool {
        self.messages > 0 && self.bytes > 0
    }
}

/// One visit of the engine to a link: what the link may use, and where it reports.
pub struct Turn<'a> {
    /// The time.
    pub now: Now,
    /// Sockets and scratch files.
    pub io: &'a mut dyn Io,
    /// What may still arrive. When it reopens the link gets a turn.
    pub room: Room,
    /// Received messages, in source order; see [`arrive`](Self::arrive).
    pub arrivals: &'a mut Vec<Arrival>,
    /// The results of sends.
    pub outcomes: &'a mut Vec<(Ticket, Outcome)>,
    /// When the next turn is due at the latest; see [`wake_by`](Self::wake_by).
    pub deadline: Moment,
}

impl Turn<'_> {
    /// Hands over a message. Call it only while [`room`](Self::room) is open.
    #[inline(always)]
    pub fn arrive(&mut self, arrival: Arrival) {
        self.room.messages = self.room.messages.saturating_sub(1);
        self.room.bytes = self
            .room
            .bytes
            .saturating_sub(arrival.envelope.size_bytes());
        self.arrivals.push(arrival);
    }

    /// Asks for a turn by `deadline`. The request lasts one turn; the present means at once.
    #[inline]
    pub fn wake_by(&mut self, deadline: Moment) {
        self.deadline = self.deadline.min(deadline);
    }
}

/// Where a link stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState<'a> {
    /// Not usable, for this reason. The link keeps trying.
    Down(&'a str),
    /// Connected, with every subscription in place.
    Up,
    /// Its input has ended for good, and everything in it has arrived. It can still send.
    Exhausted,
    /// It can never work again, for this reason, and the router stops.
    Broken(&'a str),
    /// Finished after [`Link::close`].
    Closed,
}

/// A connection that receives, sends or both.
///
/// Each turn of its shard calls [`poll`](Self::poll), then [`send`](Self::send) and
/// [`acknowledge`](Self::acknowledge) any number of times, then [`flush`](Self::flush). To stop,
/// the engine calls [`stop_receiving`](Self::stop_receiving), settles what is in flight, calls
/// [`close`](Self::close), and gives turns until the state is [`LinkState::Closed`] or time is up.
pub trait Link {
    /// Reads input and runs timers.
    fn poll(&mut self, turn: &mut Turn<'_>);

    /// Queues a message. Messages of one key must reach the target in the order of these calls.
    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, now: Now) -> Offer;

    /// Queues the acknowledgement of a message that is now safe. The link ignores the receipts of
    /// connections that have since been lost.
    fn acknowledge(&mut self, receipt: Receipt);

    /// Writes what is queued. It may report outcomes, but no arrivals.
    fn flush(&mut self, turn: &mut Turn<'_>);

    /// A send has outlasted `send_timeout`. The link drops its connection, if that can help, and
    /// reports every open ticket as [`Outcome::Interrupted`].
    fn send_timed_out(&mut self, turn: &mut Turn<'_>);

    /// Says whether any target could take its messages. While none could, a link whose source keeps them
    /// fetches no more, as each fetch may use up a delivery. It stays [`Up`](LinkState::Up), and its receipts
    /// stay valid. The engine calls this before the first poll, and at each change.
    fn set_fetching(&mut self, _is_wanted: bool) {}

    /// How many of its arrivals so far the source had delivered before, where the source counts deliveries.
    fn redeliveries(&self) -> u64 {
        0
    }

    /// The most messages that the source is known to send unacknowledged on this connection.
    fn source_window(&self) -> usize {
        usize::MAX
    }

    /// How many messages the broker says it has dropped since the link was opened, if it publishes that.
    fn broker_drops(&self) -> Option<u64> {
        None
    }

    /// Takes no more messages from the source, while sends and acknowledgements go on.
    fn stop_receiving(&mut self);

    /// Writes what is queued and says goodbye.
    fn close(&mut self);

    /// Takes on the receivers and senders of `next`; see [`Connector::can_become`]. Later arrivals name
    /// the new receivers.
    fn adjust(&mut self, _next: &dyn Connector) {}

    /// Closes its sockets without writing anything more. The link is dropped next.
    fn abort(&mut self, _io: &mut dyn Io) {}

    /// Where the link stands.
    fn state(&self) -> LinkState<'_>;

    /// Whether it is down only because no client has come to it, which is no fault.
    fn awaits_client(&self) -> bool {
        false
    }

    /// How far it has got with the sources of deleted bridges.
    fn retirement(&self) -> Retirement {
        Retirement::Over
    }

    /// How many headers and properties it has had to re-encode or leave out so far.
    fn fields_adapted(&self) -> u64 {
        0
    }
}

/// What the routes make of a link's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceUse {
    /// Whether a target keeps a copy of what the source retains.
    pub mirrors_retained: bool,
    /// Whether a route may be waiting for what the link's own session sends.
    pub needs_own_messages: bool,
}

/// Opens a link, on the thread of its shard.
pub trait Connector: Any + Send + Sync {
    /// Creates the link, which connects during its turns.
    fn open(&self, setup: LinkSetup) -> Box<dyn Link>;

    /// Whether its source keeps what is not acknowledged for as long as it takes, as a queue does. One that
    /// drops its excess, or whose client cannot wait, must not be held up.
    fn source_can_wait(&self) -> bool {
        true
    }

    /// What the link records in the ledger, if it has an account there. Such a link is asked to
    /// receive even without receivers, so that what its leftovers bring is dead-lettered.
    fn holdings(&self) -> Option<Holdings> {
        None
    }

    /// The same link with [`holdings`](Self::holdings), if it lacks them only by default. The engine
    /// opens that one where the broker may still have some, as this one would discard them.
    fn lasting(&self) -> Option<Arc<dyn Connector>> {
        None
    }

    /// A link that competes with this one for the same messages, and sends nothing. The first has the `number` 2.
    /// An error gives the cause and the fix.
    fn sibling(&self, _number: u16) -> Result<Arc<dyn Connector>, &'static str> {
        Err("this transport receives on one connection; use several sessions")
    }

    /// If `key` is that of one of its siblings: a link that leaves what that has at the broker, and dead-letters
    /// what is queued there.
    fn retired_sibling(&self, _key: &LedgerKey) -> Option<Arc<dyn Connector>> {
        None
    }

    /// The same link, fitted to what its routes do, if that makes a difference.
    fn fitted_to(&self, _usage: SourceUse) -> Option<Arc<dyn Connector>> {
        None
    }

    /// Whether its link can take on the endpoints of `next`, which has the same session, by
    /// [`Link::adjust`]. If not, a reload closes the link and opens another.
    fn can_become(&self, _next: &dyn Connector) -> bool {
        false
    }

    /// Whether its link cannot be added, changed or removed while the router runs.
    fn needs_restart(&self) -> bool {
        false
    }
}

/// What a link learns when it is opened.
#[derive(Clone)]
pub struct LinkSetup {
    /// The number of its shard.
    pub shard: usize,
    /// How many shards there are.
    pub shard_count: usize,
    /// Earns the shard a turn, from any thread.
    pub waker: Waker,
    /// The limits on messages.
    pub limits: Limits,
    /// Where scratch files go, for a link that does its I/O on other threads.
    pub data_dir: PathBuf,
    /// Whether to receive. If not, the link only sends, and leaves its source's messages be.
    pub receive: bool,
    /// This replica's instance id, if the link only sends for an exclusive session that is owned
    /// elsewhere. It must then use no identity that would evict the owner.
    pub stand_in: Option<String>,
    /// Where to record what the link sets up at its broker. Without one, nothing is recorded.
    pub ledger: Option<Arc<dyn Ledger>>,
    /// Seeds the link's jitter.
    pub seed: u64,
}
