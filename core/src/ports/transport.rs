//! A protocol: how its options are read, and how its links are opened.

use std::sync::Arc;

use super::bridging::Bridging;
use super::link::Connector;
use super::places::Reads;
use super::sender::Sender;
use super::settings::Settings;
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

impl<'a> Endpoints<'a> {
    /// The session, which `protocol` cannot do without. If there is none, each endpoint gets an error.
    pub fn required_session(&self, protocol: &str) -> Option<&Session<'a>> {
        if self.session.is_none() {
            for endpoint in self.receivers.iter().chain(&self.senders) {
                endpoint.entry.error(format!(
                    "{protocol} needs a session; add one to `sessions` and name it in `session_id`"
                ));
            }
        }
        self.session.as_ref()
    }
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
    /// Whether its messages come in HTTP requests, whose header names have no letter case and which have no source of their own.
    pub is_http: bool,
    /// What parts the levels of its source addresses.
    pub level_separator: Separator,
    /// The header that names a message's partition, which is then its default shard key.
    pub partition_header: Option<&'static str>,
    /// Whether replicas that run it each get a copy of a message, and do not compete for it.
    pub copies_to_every_replica: bool,
    /// Which broker and addresses it reads, if it has a broker.
    pub reads: Option<Arc<Reads>>,
}

/// What parts the levels of a source address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Separator {
    /// `/`.
    #[default]
    Slash,
    /// `.`, which becomes `/` in an MQTT topic.
    Dot,
    /// `.`, which stays in an MQTT topic, as a routing key need have no levels.
    KeptDot,
}

impl Separator {
    /// The character.
    #[inline]
    pub fn byte(self) -> u8 {
        match self {
            Self::Slash => b'/',
            Self::Dot | Self::KeptDot => b'.',
        }
    }
}

/// A sender with its settings.
#[derive(Clone)]
pub struct SenderPlan {
    /// Its id.
    pub id: String,
    /// Its settings.
    pub sender: Arc<dyn Sender>,
}
