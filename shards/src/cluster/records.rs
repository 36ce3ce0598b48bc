//! The coordinator's keys in the store, below a prefix that carries the format's version.
//!
//! | Key | Value | Lease |
//! |---|---|---|
//! | `replicas/INSTANCE` | `serving` or `leaving`, then a line of session ids per group | The replica's |
//! | `owners/SESSION` | The offset when it was taken, a space, and the instance id | The owner's |
//! | `knocks/LEASE` | An instance id that a newcomer found taken | The newcomer's |
//! | `offset` | What to add to a revision to get a token. Every claim writes it anew | None |
//! | `guards/LEASE` | A [`Guard`] | None |
//! | `backlogs/DIRECTORY/INSTANCE` | A [`BacklogNote`] | None |
//!
//! The last two begin with a version of their own. A key that makes no sense is passed over, which
//! lets a release add keys that an older one does not know.

use std::collections::BTreeMap;
use std::sync::Arc;

use shardbridge_core::ports::cluster::{Entry, LeaseId, Revision, key_prefix};

use super::backlog_note::BacklogNote;
use super::guard::Guard;
use super::words::{escape, unescape};
use crate::topology::fence::Fence;

/// Session ids, sorted.
pub(super) type Group = Vec<String>;

/// The names of one router's keys.
pub(super) struct Keys {
    pub prefix: String,
}

impl Keys {
    pub fn new(bridge_id: &str) -> Self {
        let prefix = format!("{}coordinator/", key_prefix(bridge_id));
        Self { prefix }
    }

    pub fn replica(&self, instance_id: &str) -> String {
        format!("{}replicas/{instance_id}", self.prefix)
    }

    pub fn owner(&self, session: &str) -> String {
        format!("{}owners/{session}", self.prefix)
    }

    pub fn knock(&self, lease: LeaseId) -> String {
        format!("{}knocks/{:x}", self.prefix, lease.0)
    }

    pub fn guard(&self, lease: LeaseId) -> String {
        format!("{}guards/{:x}", self.prefix, lease.0)
    }

    pub fn backlog(&self, author: &Author) -> String {
        let (directory, instance) = (&author.directory_id, &author.instance_id);
        format!("{}backlogs/{directory}/{instance}", self.prefix)
    }

    pub fn offset(&self) -> String {
        format!("{}offset", self.prefix)
    }
}

/// A value, with when and under which lease it was put.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stored<T> {
    pub value: T,
    pub revision: Revision,
    pub lease: Option<LeaseId>,
}

impl<T> Stored<T> {
    fn new(entry: &Entry, value: T) -> Self {
        Self {
            value,
            revision: entry.mod_revision,
            lease: entry.lease,
        }
    }
}

/// What a replica says of itself.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub is_leaving: bool,
    pub groups: Vec<Group>,
}

impl Member {
    pub fn new(fences: &[Arc<Fence>], is_leaving: bool) -> Self {
        let groups = fences.iter().map(|fence| fence.sessions().to_vec());
        Self {
            is_leaving,
            groups: groups.collect(),
        }
    }

    pub fn encode(&self) -> String {
        let state = if self.is_leaving {
            "leaving"
        } else {
            "serving"
        };
        let mut lines = vec![state.to_owned()];
        for group in &self.groups {
            let sessions: Vec<_> = group.iter().map(|session| escape(session)).collect();
            lines.push(sessions.join(" "));
        }
        lines.join("\n")
    }

    /// A replica whose state is unknown is given no sessions.
    fn decode(text: &str) -> Self {
        let mut lines = text.split('\n');
        Self {
            is_leaving: lines.next() != Some("serving"),
            groups: lines
                .map(|line| line.split(' ').map(unescape).collect())
                .collect(),
        }
    }
}

/// Who has taken a session.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Claim {
    pub instance_id: String,
    pub token: u64,
}

impl Claim {
    /// The token's other part is the revision, which is not known until this is written.
    pub fn encode(offset: u64, instance_id: &str) -> String {
        format!("{offset} {instance_id}")
    }

    /// A key that makes no sense still keeps its session from being taken.
    fn decode(text: &str, revision: Revision) -> Self {
        let (offset, instance_id) = text.split_once(' ').unwrap_or(("", text));
        Self {
            instance_id: instance_id.to_owned(),
            token: revision.saturating_add(offset.parse().unwrap_or(0)),
        }
    }
}

/// Whose backlog a note describes. A replica that returns on an empty disk is another author.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Author {
    pub instance_id: String,
    pub directory_id: String,
}

/// All of the keys, at one revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Records {
    pub members: BTreeMap<String, Stored<Member>>,
    pub owners: BTreeMap<String, Stored<Claim>>,
    pub knocks: Vec<Stored<String>>,
    pub offset: Option<Stored<u64>>,
    /// By the lease that the process had when it put it.
    pub guards: BTreeMap<LeaseId, Stored<Guard>>,
    pub backlogs: BTreeMap<Author, Stored<BacklogNote>>,
}

impl Records {
    pub fn decode(keys: &Keys, entries: &[Entry]) -> Self {
        let mut records = Self::default();
        for entry in entries {
            let name = entry.key.strip_prefix(&keys.prefix).unwrap_or_default();
            let text = String::from_utf8_lossy(&entry.value);
            match name.split_once('/') {
                Some(("replicas", id)) => {
                    let member = Stored::new(entry, Member::decode(&text));
                    records.members.insert(id.to_owned(), member);
                }
                Some(("owners", session)) => {
                    let claim = Stored::new(entry, Claim::decode(&text, entry.mod_revision));
                    records.owners.insert(session.to_owned(), claim);
                }
                Some(("knocks", _)) => records.knocks.push(Stored::new(entry, text.into_owned())),
                Some(("guards", lease)) => {
                    let guard = Guard::decode(&text).map(|guard| Stored::new(entry, guard));
                    records.guards.extend(LeaseId::from_hex(lease).zip(guard));
                }
                Some(("backlogs", author)) => {
                    let author = author.split_once('/').map(|(directory, instance)| Author {
                        instance_id: instance.to_owned(),
                        directory_id: directory.to_owned(),
                    });
                    let note = BacklogNote::decode(&text).map(|note| Stored::new(entry, note));
                    records.backlogs.extend(author.zip(note));
                }
                None if name == "offset" => {
                    // Tokens travel as signed integers, so a larger offset is damage.
                    let offset = text.parse().ok().filter(|&offset: &u64| offset < 1 << 62);
                    records.offset = Some(Stored::new(entry, offset.unwrap_or(0)));
                }
                _ => {}
            }
        }
        records
    }

    pub fn has_member_with(&self, lease: LeaseId) -> bool {
        (self.members.values()).any(|member| member.lease == Some(lease))
    }

    /// The notes whose authors no longer run.
    pub fn stranded(&self) -> impl Iterator<Item = (&Author, &Stored<BacklogNote>)> {
        (self.backlogs.iter()).filter(|(_, note)| !self.has_member_with(note.value.lease))
    }

    /// Whether none of the sessions has an owner.
    pub fn is_vacant(&self, group: &[String]) -> bool {
        (group.iter()).all(|session| !self.owners.contains_key(session))
    }
}
