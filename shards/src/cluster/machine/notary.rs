//! Keeping this replica's backlog note current, with few writes: etcd keeps every revision.

use std::time::Duration;

use shardbridge_core::ports::cluster::{Change, Condition, LeaseId, Revision};
use shardbridge_core::time::Moment;

use crate::cluster::Identity;
use crate::cluster::backlog_note::BacklogNote;
use crate::cluster::records::{Author, Keys, Records};

/// The least time between two writes.
const PAUSE: Duration = Duration::from_millis(250);
/// The time between them in the long run, and how many may come sooner.
const SUSTAINED_PAUSE: Duration = Duration::from_secs(10);
const BURST: u32 = 120;

pub(super) struct Notary {
    author: Author,
    directory_path: String,
    /// The store's revision when this process first read it.
    first_revision: Option<Revision>,
    write_at: Moment,
    /// When the writes so far would have been over at the sustained pace.
    paid_until: Moment,
}

impl Notary {
    pub fn new(identity: &Identity) -> Self {
        Self {
            author: Author {
                directory_id: identity.directory_id.clone(),
                instance_id: identity.instance_id.clone(),
            },
            directory_path: identity.directory_path.clone(),
            first_revision: None,
            write_at: Moment::default(),
            paid_until: Moment::default(),
        }
    }

    pub fn observe(&mut self, revision: Revision) {
        self.first_revision.get_or_insert(revision);
    }

    /// Whether the note of `author` is this replica's.
    pub fn writes_as(&self, author: &Author) -> bool {
        self.author == *author
    }

    /// The write that is due, for these bindings and their messages.
    pub fn next_change(
        &mut self,
        backlog: &[(String, u64)],
        records: &Records,
        keys: &Keys,
        lease: LeaseId,
        now: Moment,
    ) -> Option<(Condition, Change)> {
        let stored = records.backlogs.get(&self.author);
        let note = BacklogNote::new(lease, now, &self.directory_path, backlog);
        let is_current = match (stored, &note) {
            (Some(stored), Some(note)) => stored.value.says_the_same(note),
            (stored, note) => stored.is_none() && note.is_none(),
        };
        if is_current {
            return self.drop_earlier_name(records, keys);
        }
        // Under an earlier lease the others take the backlog for stranded.
        let misleads = stored.is_some_and(|stored| stored.value.lease != lease);
        let is_affordable = self.paid_until <= now + SUSTAINED_PAUSE * BURST;
        if now < self.write_at || !(is_affordable || misleads) {
            return None;
        }
        (self.write_at, self.paid_until) =
            (now + PAUSE, self.paid_until.max(now) + SUSTAINED_PAUSE);
        let revision = stored.map_or(0, |stored| stored.revision);
        let unchanged = Condition::ModifiedAt(keys.backlog(&self.author), revision);
        Some((unchanged, self.change(backlog, keys, lease, now)))
    }

    /// Makes the note say `backlog`, whatever it said.
    pub fn change(
        &self,
        backlog: &[(String, u64)],
        keys: &Keys,
        lease: LeaseId,
        now: Moment,
    ) -> Change {
        let key = keys.backlog(&self.author);
        match BacklogNote::new(lease, now, &self.directory_path, backlog) {
            Some(note) => Change::put(key, note.encode(), None),
            None => Change::Delete(key),
        }
    }

    /// Deletes a note that this directory left under another instance id. One that is newer than this
    /// process is from a copy with a life of its own.
    fn drop_earlier_name(&self, records: &Records, keys: &Keys) -> Option<(Condition, Change)> {
        let (author, note) = records.stranded().find(|(author, note)| {
            author.directory_id == self.author.directory_id
                && Some(note.revision) <= self.first_revision
        })?;
        let key = keys.backlog(author);
        let unchanged = Condition::ModifiedAt(key.clone(), note.revision);
        Some((unchanged, Change::Delete(key)))
    }
}
