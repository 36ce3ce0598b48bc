//! Entries in the order of their ids, merged from all files a few rows at a time.

use std::collections::VecDeque;

use shardbridge_core::message::{Reason, ReasonCode};

use super::tables::Scanned;
use super::{DeadLetter, DeadLetters, Entry};
use crate::store::StoreError;
use crate::store::entry_id::EntryId;

/// Selects entries. Every condition that is set must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The route's id.
    pub route: Option<String>,
    /// The binding's id.
    pub binding: Option<String>,
    /// The name of a reason code, or else any part of the reason's text. Case is ignored.
    pub reason: Option<String>,
    /// The earliest time that is selected.
    pub since_unix_ms: Option<u64>,
    /// The earliest time that is no longer selected.
    pub until_unix_ms: Option<u64>,
}

impl Filter {
    /// Whether every condition holds for `letter`.
    pub fn selects(&self, letter: &DeadLetter) -> bool {
        (self.route.as_ref()).is_none_or(|route| *route == letter.route)
            && (self.binding.is_none() || self.binding == letter.binding)
            && (self.since_unix_ms).is_none_or(|since| letter.unix_ms >= since)
            && (self.until_unix_ms).is_none_or(|until| letter.unix_ms < until)
            && (self.reason.as_ref()).is_none_or(|wanted| describes(wanted, &letter.reason))
    }
}

fn describes(wanted: &str, reason: &Reason) -> bool {
    let wanted = wanted.to_lowercase();
    match ReasonCode::from_name(&wanted) {
        Some(code) => code == reason.code,
        None => reason.to_string().to_lowercase().contains(&wanted),
    }
}

/// How far the listing has come in one file.
struct Cursor {
    file: usize,
    ahead: VecDeque<Scanned>,
    /// The lowest id that is not read yet, or `None` at the end.
    unread: Option<u64>,
    /// The file's last id when the listing reached it, so that appends cannot keep it going.
    last: Option<u64>,
}

impl Cursor {
    fn fill(&mut self, queue: &DeadLetters) -> Result<(), StoreError> {
        let Some(first) = self.unread.take_if(|_| self.ahead.is_empty()) else {
            return Ok(());
        };
        let last = match self.last {
            Some(last) => last,
            None => *self.last.insert(queue.shelf.last_id(self.file)?.0),
        };
        if first <= last {
            let scanned = queue.shelf.scan(self.file, first..=last)?;
            // A damaged key can be anything, and must not send the cursor back.
            self.unread = (scanned.last()).and_then(|(id, _)| id.0.max(first).checked_add(1));
            self.ahead = scanned.into();
        }
        Ok(())
    }
}

pub(super) struct Listing<'a> {
    queue: &'a DeadLetters,
    filter: Filter,
    cursors: Vec<Cursor>,
}

impl<'a> Listing<'a> {
    pub fn new(queue: &'a DeadLetters, filter: Filter, after: Option<EntryId>) -> Self {
        let floor = EntryId::floor(filter.since_unix_ms.unwrap_or(0)).0;
        let first = after.map_or(Some(0), |id| id.0.checked_add(1));
        let cursors = queue.shelf.files().into_iter().map(|file| Cursor {
            file,
            ahead: VecDeque::new(),
            unread: first.map(|first| first.max(floor)),
            last: None,
        });
        Self {
            queue,
            filter,
            cursors: cursors.collect(),
        }
    }
}

impl Iterator for Listing<'_> {
    type Item = Result<Entry, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let mut cursors = self.cursors.iter_mut();
            if let Err(error) = cursors.try_for_each(|cursor| cursor.fill(self.queue)) {
                return Some(Err(error));
            }
            let (_, cursor) = (self.cursors.iter_mut())
                .filter_map(|cursor| Some((cursor.ahead.front()?.0, cursor)))
                .min_by_key(|(id, _)| *id)?;
            match cursor.ahead.pop_front()? {
                (_, Ok(entry)) if self.filter.selects(&entry.letter) => return Some(Ok(entry)),
                (_, Ok(_)) => {}
                (id, Err(damage)) => {
                    return Some(Err(self.queue.damaged(cursor.file, id, damage)));
                }
            }
        }
    }
}
