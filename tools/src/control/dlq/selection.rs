//! Which dead letters a request is about.

use anyhow::bail;
use serde::{Deserialize, Serialize};
use shardbridge_shards::store::{DeadLetters, Entry, EntryId, Filter, InvalidEntryId, StoreError};

use crate::base::text;

/// An entry's id, which travels as its text.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Id(pub EntryId);

impl TryFrom<String> for Id {
    type Error = InvalidEntryId;

    fn try_from(text: String) -> Result<Self, InvalidEntryId> {
        text.parse().map(Self)
    }
}

impl From<Id> for String {
    fn from(Id(id): Id) -> Self {
        id.to_string()
    }
}

/// Every condition that is set must hold.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Selection {
    /// In ascending order. None means any.
    pub ids: Vec<Id>,
    pub route: Option<String>,
    pub binding: Option<String>,
    pub reason: Option<String>,
    pub since_unix_ms: Option<u64>,
    pub until_unix_ms: Option<u64>,
    pub after: Option<Id>,
    /// Each file's last id at the time of a count. Later entries are left out.
    pub horizon: Option<Vec<Id>>,
}

/// A step of a walk through the queue.
pub(super) enum Found {
    Entry(Entry),
    /// An entry that is not selected. A long search stays interruptible by yielding these.
    Other,
    Missing(EntryId),
    Fault(StoreError),
}

impl Selection {
    /// Whether the user has set no condition.
    pub fn is_everything(&self) -> bool {
        self.ids.is_empty() && self.filter() == Filter::default()
    }

    /// Goes through the queue in the order of ids.
    pub(super) fn walk<'a>(
        &'a self,
        queue: &'a DeadLetters,
    ) -> Box<dyn Iterator<Item = Found> + 'a> {
        let filter = self.filter();
        let judge = move |read: Result<Entry, StoreError>| match read {
            Ok(entry) if self.reaches(entry.id) && filter.selects(&entry.letter) => {
                Found::Entry(entry)
            }
            Ok(_) => Found::Other,
            Err(StoreError::DamagedEntry { id, .. }) if !self.reaches(id) => Found::Other,
            Err(fault) => Found::Fault(fault),
        };
        if self.ids.is_empty() {
            // The store seeks to `since`.
            let start = Filter {
                since_unix_ms: self.since_unix_ms,
                ..Filter::default()
            };
            return Box::new(queue.list(&start, self.after.map(|Id(id)| id)).map(judge));
        }
        Box::new(
            self.ids
                .iter()
                .map(move |&Id(id)| queue.get(id).transpose().map_or(Found::Missing(id), &judge)),
        )
    }

    /// The id of a damaged entry that is selected all the same, as no filter has to read it.
    pub(super) fn takes_damaged(&self, fault: &StoreError) -> Option<EntryId> {
        match fault {
            StoreError::DamagedEntry { id, .. } if self.filter() == Filter::default() => Some(*id),
            _ => None,
        }
    }

    fn reaches(&self, id: EntryId) -> bool {
        let horizon = self.horizon.as_ref();
        horizon.is_none_or(|ends| ends.iter().any(|&Id(last)| id.is_no_later_than(last)))
    }

    fn filter(&self) -> Filter {
        Filter {
            route: self.route.clone(),
            binding: self.binding.clone(),
            reason: self.reason.clone(),
            since_unix_ms: self.since_unix_ms,
            until_unix_ms: self.until_unix_ms,
        }
    }
}

pub(super) fn missing(id: EntryId) -> String {
    format!("there is no dead letter {id}; `dlq list` shows the ids")
}

/// What a walk passed over, to be reported once the rest of the work is done.
#[derive(Default)]
pub(super) struct Faults {
    count: usize,
    first: Option<String>,
}

impl Faults {
    pub fn note(&mut self, fault: impl ToString) {
        self.count += 1;
        self.first.get_or_insert_with(|| fault.to_string());
    }

    /// `done` is what happened to the rest, such as "listed".
    pub fn into_result(self, done: &str) -> anyhow::Result<()> {
        match self.first {
            None => Ok(()),
            Some(only) if self.count == 1 => bail!(only),
            Some(first) => {
                let parts = text::counted(self.count, "part");
                bail!("{parts} of the dead-letter queue could not be {done}; the first: {first}")
            }
        }
    }
}
