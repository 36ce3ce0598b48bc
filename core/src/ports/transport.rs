//! A protocol: how its options are read, and how its links are opened.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;

use super::Link;
use super::bridging::Bridging;
use super::ledger::{Holdings, Ledger};
use super::places::{Reads, Writes};
use super::settings::Settings;
use crate::message::Limits;
use crate::syntax::{Key, Section};

/// A protocol that receivers and senders can name.
pub trait Transport: Send + Sync {
    /// The value of `transport:` that selects it.
    fn name(&self) -> &'static str;

    /// The keys that its `options` take.
    fn keys(&self) -> TransportKeys;

    /// Reads the options of some endpoints and plans their links, without connecting.
    ///
    /// Problems are reported on the sections. Every receiver and sender belongs in exactly one
    /// link even then, where possible, so that the rest of the file can still be checked.
    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan>;

    /// How it holds the topics or queues of bridges, if it can.
    fn bridging(&self) -> Option<&dyn Bridging> {
        None
    }
}

/// The keys under `options`, wherever a transport has them.
#[derive(Clone, Copy, Default)]
pub struct TransportKeys {
    /// Of a session, or `None` if the transport has no sessions.
    pub session: Option<&'static [Key]>,
    /// Of a receiver.
    pub receiver: &'static [Key],
    /// Of an entry in a receiver's `topics`, or `None` if the transport has no topics.
    pub topic: Option<&'static [Key]>,
    /// Of a sender.
    pub sender: &'static [Key],
}

/// One session with its receivers and senders or, for a transport without sessions, all of its
/// receivers and senders. Only endpoints that a route uses are planned for running.
pub struct Endpoints<'a> {
    /// The session.
    pub session: Option<Session<'a>>,
    /// The receivers.
    pub receivers: Vec<Endpoint<'a>>,
    /// The senders.
    pub senders: Vec<Endpoint<'a>>,
    /// The router's own settings.
    pub settings: &'a Settings,
}

/// An entry of `sessions`.
pub struct Session<'a> {
    /// Its id, entry and options.
    pub endpoint: Endpoint<'a>,
    /// Its `session_mode`, with the default applied.
    pub mode: SessionMode,
    /// Whether it has `connections: per_shard`.
    pub per_shard: bool,
}

/// How long a broker keeps a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionMode {
    /// Until the connection ends.
    Ephemeral,
    /// Across connections.
    Persistent,
    /// Across connections, with one owner among the replicas.
    Exclusive,
}

/// An entry of `sessions`, `receivers` or `senders`. Its keys are already checked.
#[derive(Clone)]
pub struct Endpoint<'a> {
    /// Its id.
    pub id: String,
    /// The whole entry, which holds a receiver's `topics`.
    pub entry: Section<'a>,
    /// Its `options`, which may be empty.
    pub options: Section<'a>,
}

/// A link before it is opened.
#[derive(Clone)]
pub struct LinkPlan {
    /// Names the link in logs, such as `session "plant"`. Unique in a config.
    pub name: String,
    /// What it receives for. An [`Arrival`](super::Arrival) names these by position.
    pub receivers: Vec<ReceiverPlan>,
    /// What it sends for.
    pub senders: Vec<SenderPlan>,
    /// Whether each shard opens its own. Such a link has no receivers.
    pub per_shard: bool,
    /// Whether acknowledgements must leave in the order of arrival.
    pub ordered_acks: bool,
    /// Opens it.
    pub connector: Arc<dyn Connector>,
}

/// What routing needs to know of a receiver.
#[derive(Clone, Debug, Default)]
pub struct ReceiverPlan {
    /// Its id.
    pub id: String,
    /// Whether a message's source is its default shard key. If not, the group id is.
    pub keyed_by_source: bool,
    /// Whether its headers are always text.
    pub text_headers: bool,
    /// What parts the levels of its source addresses, where that is not `/`.
    pub level_separator: Option<u8>,
    /// Whether replicas that run it each get a copy of a message, and do not compete for it.
    pub copies_to_every_replica: bool,
    /// Which broker and addresses it reads, if it has a broker.
    pub reads: Option<Arc<Reads>>,
}

/// A sender with its settings.
#[derive(Clone)]
pub struct SenderPlan {
    /// Its id.
    pub id: String,
    /// Its settings.
    pub sender: Arc<dyn Sender>,
}

/// The settings of a sender. Routing asks it about addresses, and its link gets it with each message.
pub trait Sender: Any + Send + Sync {
    /// The address of a binding that has none.
    fn default_address(&self) -> &str {
        ""
    }

    /// The rules that an address follows.
    fn address_style(&self) -> AddressStyle {
        AddressStyle::Plain
    }

    /// Whether its link writes [`Outgoing::fence`](super::Outgoing::fence) itself, which is cheaper
    /// than a header in each envelope.
    fn writes_fence(&self) -> bool {
        false
    }

    /// Whether its target keeps order only within a key, as one that cannot pipeline does.
    fn orders_by_key(&self) -> bool {
        false
    }

    /// Whether its target retains the messages that their source retains.
    fn mirrors_retained(&self) -> bool {
        false
    }

    /// Which broker it writes to, if it has one. Without one, none of its copies is taken for a loop.
    fn writes(&self) -> Option<&Writes> {
        None
    }

    /// Refuses an address that can never work, with the cause and the fix. A fixed address is
    /// checked at load, and a rendered one with each message.
    fn check_address(&self, _address: &[u8]) -> Result<(), String> {
        Ok(())
    }
}

/// The rules that an address follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddressStyle {
    /// Any text.
    Plain,
    /// An MQTT topic, which values from a message must not reshape.
    MqttTopic {
        /// Whether a value may leave a level empty.
        allow_empty_levels: bool,
    },
    /// The routing key of a topic exchange, whose levels dots part.
    RoutingKey,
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
