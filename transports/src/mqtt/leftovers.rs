//! A lasting session's part in the ledger: its filters are recorded before they are subscribed to,
//! and those that have left the config are forgotten once every broker has removed them.
//! An ephemeral session has leftovers only from a reload, and until its connection ends.

use std::collections::{BTreeMap, BTreeSet};

use shardbridge_core::ports::ledger::{Account, Standing};

use super::codec::reason::Answer;
use super::topic;

/// The filters that the broker's session may have, and the config does not.
pub struct Leftovers {
    name: String,
    /// `None` if the session ends with its connection.
    account: Option<Box<dyn Account>>,
    wanted: BTreeSet<String>,
    /// Removed filters that stay on record, as that keeps the session until its queue has been read.
    lingering: Vec<String>,
    /// Why nothing may be subscribed to yet.
    obstacle: Option<String>,
    filters: BTreeMap<String, Leftover>,
    /// Brokers may each have a session of their own.
    broker_count: usize,
    /// The position of the one that is connected.
    broker: usize,
}

#[derive(Default)]
struct Leftover {
    /// Whether this round has asked for its removal.
    is_asked: bool,
    removed_at: BTreeSet<usize>,
    was_refused: bool,
}

impl Leftovers {
    pub fn new(name: &str, account: Option<Box<dyn Account>>, broker_count: usize) -> Self {
        Self {
            name: name.into(),
            account,
            wanted: BTreeSet::new(),
            lingering: Vec::new(),
            obstacle: None,
            filters: BTreeMap::new(),
            broker_count,
            broker: 0,
        }
    }

    /// Has `filters` recorded. Until they are, there is an obstacle and no leftover.
    pub fn want(&mut self, filters: BTreeSet<String>) {
        if let Some(account) = &mut self.account {
            account.want(filters.clone());
            (self.wanted, self.lingering) = (filters, Vec::new());
            self.obstacle = Some("waiting for the ledger to record the subscriptions".into());
            self.filters.clear();
        } else {
            for text in std::mem::replace(&mut self.wanted, filters) {
                self.filters.entry(text).or_default();
            }
            self.filters.retain(|text, _| !self.wanted.contains(text));
        }
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// Takes the ledger's news. True if there was any.
    pub fn poll(&mut self) -> bool {
        let Some(account) = &mut self.account else {
            return false;
        };
        match account.poll() {
            None => return false,
            Some(Standing::Failing(cause)) => {
                self.obstacle = Some(format!("the subscriptions cannot be recorded: {cause}"));
            }
            Some(Standing::Recorded { leftovers }) => {
                self.obstacle = None;
                self.filters.retain(|text, _| leftovers.contains(text));
                for text in leftovers {
                    // No broker has such a filter, and one would disconnect over it.
                    if topic::check_filter(&text).is_err() {
                        account.forget(&text);
                    } else {
                        self.filters.entry(text).or_default();
                    }
                }
            }
        }
        true
    }

    pub fn connected(&mut self, broker: usize) {
        self.broker = broker;
        if self.account.is_none() {
            self.filters.clear();
        }
    }

    pub fn start_round(&mut self) {
        (self.filters.values_mut()).for_each(|leftover| leftover.is_asked = false);
    }

    /// Up to `count` filters to unsubscribe from now, less those that are `still_needed`.
    pub fn take_due(&mut self, count: usize, still_needed: impl Fn(&str) -> bool) -> Vec<String> {
        let due = self.filters.iter_mut().filter(|(text, leftover)| {
            !leftover.is_asked && !leftover.removed_at.contains(&self.broker) && !still_needed(text)
        });
        let ask = |(text, leftover): (&String, &mut Leftover)| {
            leftover.is_asked = true;
            text.clone()
        };
        due.take(count).map(ask).collect()
    }

    /// Whether the connected broker may still have some.
    pub fn remain(&self) -> bool {
        (self.filters.values()).any(|leftover| !leftover.removed_at.contains(&self.broker))
    }

    /// Whether the connected broker is known not to have the filter `text`.
    pub fn is_removed(&self, text: &str) -> bool {
        self.obstacle.is_none()
            && (self.filters.get(text)).is_none_or(|left| left.removed_at.contains(&self.broker))
    }

    /// Takes the UNSUBACK for `text`.
    pub fn answered(&mut self, text: &str, answer: Answer<'_>) {
        let Some(leftover) = self.filters.get_mut(text) else {
            return;
        };
        let name = &self.name;
        if answer.is_failure() {
            if !std::mem::replace(&mut leftover.was_refused, true) {
                tracing::warn!(
                    "{name}: the broker refused to unsubscribe from {text:?}: {answer}; it will be asked again"
                );
            }
            return;
        }
        tracing::info!("{name}: unsubscribed from {text:?}, which the config no longer needs");
        leftover.removed_at.insert(self.broker);
        if let Some(account) = &mut self.account {
            if leftover.removed_at.len() < self.broker_count {
                return;
            }
            match self.wanted.is_empty() {
                true => self.lingering.push(text.into()),
                false => account.forget(text),
            }
        }
        self.filters.remove(text);
    }

    pub fn awaits_empty_queue(&self) -> bool {
        !self.lingering.is_empty()
    }

    /// The broker has nothing more for the session.
    pub fn queue_is_empty(&mut self) {
        if let Some(account) = &mut self.account {
            self.lingering
                .drain(..)
                .for_each(|text| account.forget(&text));
        }
    }

    /// Whether an earlier run had subscriptions, once that is known.
    pub fn was_in_use(&self) -> Option<bool> {
        let account = self.account.as_ref();
        (self.obstacle.is_none()).then(|| account.is_some_and(|account| account.was_in_use()))
    }
}
