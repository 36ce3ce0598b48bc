//! The retained values that the receivers have had, so that a replay brings them only what has changed.
//!
//! A lasting session keeps them in a file between runs. The file is renamed while it is in use, so after a crash
//! its topics still count and its values do not. Without it, each value is forwarded once more.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::json;
use shardbridge_core::message::Envelope;
use xxhash_rust::xxh3::xxh3_64;

use super::{Sighting, digest};
use crate::mqtt::codec::Dialect;
use crate::mqtt::filters::Filters;

const FORMAT: u64 = 1;
/// A topic beyond this is not remembered.
const MEMORY_BYTES_MAX: usize = 32 << 20;
const TOPIC_OVERHEAD_BYTES: usize = 96;
/// The digest of a value that may not have reached the receivers.
const UNKNOWN: u64 = 0;

#[derive(Default)]
struct Held {
    /// The digest of the retained value.
    retained: Option<u64>,
    /// That of the last message, where a broker does not say which it retains.
    latest: u64,
    /// How many messages must be safe for these to hold.
    safe_after: u64,
    /// Whether this connection has shown that it is still retained.
    is_confirmed: bool,
    was_replayed: bool,
    /// The value that we have overwritten before its replay came. That may be on its way all the same.
    overwritten: Option<u64>,
}

pub struct Retained {
    topics: BTreeMap<Box<str>, Held>,
    size_bytes: usize,
    /// Whether a target keeps what the source retains.
    is_mirrored: bool,
    /// Stands for the filters and their receivers.
    audience: u64,
    file: Option<PathBuf>,
    is_loaded: bool,
}

impl Retained {
    /// `session` names a lasting one.
    pub fn new(
        filters: &Filters,
        is_mirrored: bool,
        data_dir: &Path,
        session: Option<String>,
    ) -> Self {
        let name = |session: String| format!("retained-{:016x}.json", xxh3_64(session.as_bytes()));
        Self {
            topics: BTreeMap::new(),
            size_bytes: 0,
            is_mirrored,
            audience: filters.fingerprint() ^ u64::from(is_mirrored),
            file: session.map(|session| data_dir.join(name(session))),
            is_loaded: false,
        }
    }

    pub fn is_mirrored(&self) -> bool {
        self.is_mirrored
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    /// New receivers have had nothing.
    pub fn set_filters(&mut self, filters: &Filters) {
        self.audience = filters.fingerprint() ^ u64::from(self.is_mirrored);
        self.doubt(|_| true);
    }

    pub fn set_mirrored(&mut self, is_mirrored: bool) {
        if std::mem::replace(&mut self.is_mirrored, is_mirrored) != is_mirrored {
            self.audience ^= 1;
            self.doubt(|_| true);
        }
    }

    pub fn connected(&mut self, session_present: bool) {
        if !std::mem::replace(&mut self.is_loaded, true)
            && let Some(file) = self.file.clone()
        {
            let in_use = file.with_extension("open");
            let was_closed = fs::rename(&file, &in_use).is_ok();
            if session_present && let Ok(text) = fs::read(in_use) {
                self.read(&text, was_closed);
            }
        }
    }

    /// Ends a connection, when the first `safe` messages are safe.
    pub fn disconnected(&mut self, safe: u64) {
        self.doubt(|held| held.safe_after > safe);
        for held in self.topics.values_mut() {
            (held.safe_after, held.is_confirmed, held.was_replayed) = (0, false, false);
            held.overwritten = None;
        }
    }

    /// Writes the file, after [`disconnected`](Self::disconnected).
    pub fn save(&self) -> io::Result<()> {
        let Some(file) = self.file.as_ref().filter(|_| self.is_loaded) else {
            return Ok(());
        };
        let in_use = file.with_extension("open");
        if self.topics.is_empty() {
            return if in_use.exists() {
                fs::remove_file(in_use)
            } else {
                Ok(())
            };
        }
        let topics = (self.topics.iter()).map(|(topic, held)| (topic, held.retained, held.latest));
        fs::write(
            &in_use,
            json!([FORMAT, self.audience, Vec::from_iter(topics)]).to_string(),
        )?;
        fs::rename(in_use, file)
    }

    fn read(&mut self, text: &[u8], was_closed: bool) {
        type Stored = (u64, u64, Vec<(String, Option<u64>, u64)>);
        let Ok((FORMAT, audience, topics)) = serde_json::from_slice::<Stored>(text) else {
            return;
        };
        for (topic, retained, latest) in topics {
            if let Some(held) = self.entry(&topic, MEMORY_BYTES_MAX) {
                (held.retained, held.latest) = (retained, latest);
            }
        }
        if !was_closed || audience != self.audience {
            self.doubt(|_| true);
        }
    }

    /// Notes a message. Returns whether it is the replay of a value that the receivers have had. On MQTT 5,
    /// `is_asked_for` tells a replay from a live message.
    pub fn is_replay(
        &mut self,
        envelope: &Envelope,
        sighting: &Sighting<'_>,
        is_asked_for: bool,
    ) -> bool {
        let is_unmarked = sighting.dialect == Dialect::V311 && !self.is_mirrored;
        let is_concerned = match sighting.is_retained {
            true => self.is_mirrored || sighting.dialect != Dialect::V5,
            false => is_unmarked,
        };
        let (true, Ok(topic)) = (is_concerned, str::from_utf8(envelope.source())) else {
            return false;
        };
        if sighting.is_retained && envelope.payload().is_empty() {
            self.forget(topic);
            return false;
        }
        // A stream of ever new topics must leave room for those that are retained.
        let room_bytes = MEMORY_BYTES_MAX / if sighting.is_retained { 1 } else { 8 };
        let Some(held) = self.entry(topic, room_bytes) else {
            return false;
        };
        let value = value_digest(envelope, sighting.dialect);
        if !sighting.is_retained {
            (held.latest, held.safe_after) = (value, sighting.position + 1);
            return false;
        }
        if held.overwritten.take() == Some(value) {
            held.was_replayed = true;
            return true;
        }
        let is_known =
            held.retained.replace(value) == Some(value) || (is_unmarked && held.latest == value);
        held.is_confirmed = true;
        let is_replay = is_known
            && match sighting.dialect {
                Dialect::V5 => is_asked_for,
                Dialect::V311 => true,
                // Live messages look the same, but one of the equal ones is the replay.
                Dialect::Bridge => !std::mem::replace(&mut held.was_replayed, true),
            };
        if !is_replay {
            held.safe_after = sighting.position + 1;
        }
        is_replay
    }

    /// Notes what we have had retained over 3.1.1, where no marker would keep its replay from going back.
    pub fn published(&mut self, topic: &[u8], payload: &[u8]) {
        let Ok(topic) = str::from_utf8(topic) else {
            return;
        };
        if payload.is_empty() {
            self.forget(topic);
        } else if let Some(held) = self.entry(topic, MEMORY_BYTES_MAX) {
            if !held.is_confirmed {
                held.overwritten = held.retained;
            }
            (held.retained, held.is_confirmed) = (Some(xxh3_64(payload)), true);
        }
    }

    /// The retained topics of which this connection has brought nothing.
    pub fn unconfirmed(&self) -> Vec<Box<str>> {
        let missing =
            (self.topics.iter()).filter(|(_, held)| held.retained.is_some() && !held.is_confirmed);
        missing.map(|(topic, _)| topic.clone()).collect()
    }

    pub fn is_unconfirmed(&self, topic: &str) -> bool {
        self.topics
            .get(topic)
            .is_some_and(|held| !held.is_confirmed)
    }

    pub fn forget(&mut self, topic: &str) {
        if self.topics.remove(topic).is_some() {
            self.size_bytes -= topic.len() + TOPIC_OVERHEAD_BYTES;
        }
    }

    fn entry(&mut self, topic: &str, room_bytes: usize) -> Option<&mut Held> {
        let size_bytes = self.size_bytes + topic.len() + TOPIC_OVERHEAD_BYTES;
        if size_bytes <= room_bytes && !self.topics.contains_key(topic) {
            self.size_bytes = size_bytes;
            self.topics.insert(topic.into(), Held::default());
        }
        self.topics.get_mut(topic)
    }

    fn doubt(&mut self, is_doubtful: impl Fn(&Held) -> bool) {
        for held in self.topics.values_mut().filter(|held| is_doubtful(held)) {
            (held.retained, held.latest) = (held.retained.and(Some(UNKNOWN)), UNKNOWN);
        }
    }
}

fn value_digest(envelope: &Envelope, dialect: Dialect) -> u64 {
    match dialect {
        Dialect::V5 => digest(envelope),
        Dialect::Bridge | Dialect::V311 => xxh3_64(envelope.payload()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_spares_a_replay_unless_its_router_crashed() {
        let directory = tempfile::tempdir().unwrap();
        let open = || {
            let mut retained = Retained::new(
                &Filters::default(),
                true,
                directory.path(),
                Some("s c".into()),
            );
            retained.connected(true);
            retained
        };
        let stored = format!("[1,{},[[\"a\",{},0]]]", xxh3_64(b"") ^ 1, xxh3_64(b"on"));
        fs::write(open().file.unwrap(), stored).unwrap();
        let mut envelope = Envelope::new("on");
        envelope.set_source("a");
        let sighting = Sighting {
            identifiers: &[],
            dialect: Dialect::V311,
            is_retained: true,
            unix_ms: 0,
            position: 0,
        };

        assert!(open().is_replay(&envelope, &sighting, false));
        let mut after_crash = open();
        assert_eq!(after_crash.unconfirmed().concat(), "a");
        assert!(!after_crash.is_replay(&envelope, &sighting, false));
        after_crash.disconnected(1);
        after_crash.save().unwrap();
        assert!(open().is_replay(&envelope, &sighting, false));
    }

    #[test]
    fn a_replay_that_crosses_our_own_newer_value_is_not_passed_on() {
        let mut retained = Retained::new(&Filters::default(), true, Path::new(""), None);
        retained.published(b"a", b"old");
        retained.disconnected(0);
        retained.published(b"a", b"new");
        let mut envelope = Envelope::new("old");
        envelope.set_source("a");
        let sighting = Sighting {
            identifiers: &[],
            dialect: Dialect::Bridge,
            is_retained: true,
            unix_ms: 0,
            position: 0,
        };
        assert!(retained.is_replay(&envelope, &sighting, false));
        assert!(!retained.is_replay(&envelope, &sighting, false));
    }
}
