//! What a replica notes in the store of its outbox, so that others can tell once it is gone.

use std::cmp::Reverse;

use shardbridge_core::ports::cluster::LeaseId;
use shardbridge_core::time::Moment;

use super::words::{escape, unescape};

const VERSION: &str = "1";
/// Every replica reads every note several times a second.
const BINDINGS_MAX: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct BacklogNote {
    /// Of the process that wrote it. The backlog is stranded once no replica has this lease.
    pub lease: LeaseId,
    pub as_of: Moment,
    pub messages: u64,
    pub directory_path: String,
    /// Those with the most messages, largest first.
    pub bindings: Vec<(String, u64)>,
}

impl BacklogNote {
    /// `None` if no binding has a backlog.
    pub fn new(
        lease: LeaseId,
        as_of: Moment,
        directory_path: &str,
        bindings: &[(String, u64)],
    ) -> Option<Self> {
        let messages = bindings.iter().map(|(_, messages)| messages).sum();
        let mut largest: Vec<_> = bindings.iter().collect();
        largest.sort_by_key(|(_, messages)| Reverse(*messages));
        (messages > 0).then(|| Self {
            lease,
            as_of,
            messages,
            directory_path: directory_path.to_owned(),
            bindings: largest.into_iter().take(BINDINGS_MAX).cloned().collect(),
        })
    }

    /// Whether they differ in no more than their time.
    pub fn says_the_same(&self, other: &Self) -> bool {
        (self.lease, self.messages, &self.bindings)
            == (other.lease, other.messages, &other.bindings)
    }

    pub fn encode(&self) -> String {
        let mut lines = vec![format!(
            "{VERSION} {:x} {} {} {}",
            self.lease.0,
            self.as_of.as_nanos(),
            self.messages,
            escape(&self.directory_path)
        )];
        let line = |(id, messages): &(String, u64)| format!("{} {messages}", escape(id));
        lines.extend(self.bindings.iter().map(line));
        lines.join("\n")
    }

    /// `None` if it is damaged, or of another version.
    pub fn decode(text: &str) -> Option<Self> {
        let mut lines = text.split('\n');
        let words: Vec<_> = lines.next()?.split(' ').collect();
        let [VERSION, lease, as_of_ns, messages, directory_path] = words[..] else {
            return None;
        };
        let binding = |line: &str| {
            let (id, messages) = line.split_once(' ')?;
            Some((unescape(id), messages.parse().ok()?))
        };
        Some(Self {
            lease: LeaseId::from_hex(lease)?,
            as_of: Moment::from_nanos(as_of_ns.parse().ok()?),
            messages: messages.parse().ok()?,
            directory_path: unescape(directory_path),
            bindings: lines.map(binding).collect::<Option<_>>()?,
        })
    }
}
