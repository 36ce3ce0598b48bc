//! How the topics and queues of EMS-style bridges map to a transport's endpoints.

use serde_json::Value;

use crate::bridges::{Destination, Kind};
use crate::syntax::{Key, Section};

/// The annotation by which a receiver says which source, as `topic:NAME`, a copy is for. Without it
/// a message is for every source that its address fits.
pub const SOURCE_ANNOTATION: &str = "bridge.source";

/// The id of a side's sender, and of its receiver if one reads all of its sources.
pub fn shared_id(kind: Kind) -> String {
    format!("bridges:{}s", kind.name())
}

/// How far a link has got with the sources whose bridges are deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Retirement {
    /// New messages may still reach them, until the broker confirms otherwise.
    Open,
    /// Another subscription brings their new messages, which cannot be told from the old.
    Mingled,
    /// They get nothing new. The broker does not tell when the old has all come.
    Sealed,
    /// They get nothing new, and [`Over`](Self::Over) will follow.
    Draining,
    /// Nothing is left of them, or there are none.
    #[default]
    Over,
}

/// `bridges.topics` or `bridges.queues`.
pub struct Side<'a> {
    /// Which of the two.
    pub kind: Kind,
    /// Its section, whose keys are checked.
    pub section: Section<'a>,
    /// `bridge.id`, which replicas share.
    pub router_id: &'a str,
}

/// A source of some bridges.
pub struct Source<'a> {
    /// The topic, queue or pattern.
    pub destination: &'a Destination,
    /// Whether its bridges may take its messages from other consumers.
    pub consume: bool,
    /// Whether its bridges are deleted, and only what it already has is to be routed.
    pub is_retiring: bool,
}

/// A receiver for some sources.
pub struct Reading {
    /// The position of the one source that all of its messages are from, or `None` if it reads all.
    pub source: Option<usize>,
    /// The `topics` and `options` of its entry. The side's own `options` are merged in.
    pub entry: Value,
}

/// A transport that can hold the topics or queues of bridges. Errors give the cause and the fix.
pub trait Bridging {
    /// The keys that a side takes besides `session_id`, `transport` and `options`.
    fn keys(&self) -> &'static [Key] {
        &[]
    }

    /// Whether the broker keeps copies for the bridges, which one receiver reads. That receiver is
    /// also given the retiring sources, and its link reports their [`Retirement`]. Otherwise a
    /// deleted bridge ends with what it has taken, and the rest stays in its source.
    fn keeps_copies(&self) -> bool {
        false
    }

    /// Refuses a source that cannot be read.
    fn check_source(&self, side: &Side<'_>, source: &Source<'_>) -> Result<(), String>;

    /// The receivers for these sources, which are checked. There is at least one, unless it
    /// [keeps copies](Self::keeps_copies), which may be left from an earlier run.
    fn receivers(&self, side: &Side<'_>, sources: &[Source<'_>]) -> Vec<Reading>;

    /// The `options` of the one sender for these targets. An error if the side's kind cannot be held.
    fn sender(&self, side: &Side<'_>, targets: &[&Destination]) -> Result<Value, String>;

    /// The address of a target.
    fn address(&self, side: &Side<'_>, target: &Destination) -> Result<String, String>;
}
