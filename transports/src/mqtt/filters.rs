//! The filters of a link's receivers, compiled: what to subscribe to, and how they overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use smallvec::SmallVec;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::codec::{Qos, VARINT_MAX};
use super::filter_tree::FilterTree;
use super::topic;

/// The identifier under which retained values are asked for again. No filter has it.
pub const REPLAY_IDENTIFIER: u32 = VARINT_MAX as u32;

/// Positions of receivers in the link's plan.
pub type Receivers = SmallVec<[u16; 4]>;

/// An entry of a receiver's `topics`.
pub struct Wish<'a> {
    pub receiver: u16,
    pub receiver_id: &'a str,
    pub filter: &'a str,
    pub qos: Qos,
}

/// One subscription.
#[derive(Clone, PartialEq)]
pub struct Filter {
    pub text: String,
    pub qos: Qos,
    pub receivers: Receivers,
    /// The subscription identifier. A session outlives a config, so it is a hash of all that
    /// gives it meaning, and a message queued under another config comes with an unknown one.
    pub identifier: u32,
    /// Whether another filter may bring its own copy of the same message.
    pub has_rivals: bool,
    /// Whether its identifier says all about a message: it has no rivals, and no dot is in play.
    pub is_simple: bool,
    /// Whether another filter brings every message that this one does.
    pub is_covered: bool,
    /// Whether it only claims what the broker has queued already.
    is_given_up: bool,
}

impl Filter {
    pub fn is_shared(&self) -> bool {
        topic::shared_pattern(&self.text).is_some()
    }

    pub fn matches(&self, topic: &[u8]) -> bool {
        topic::covers(self.pattern().as_bytes(), topic)
    }

    /// Whether some topic matches both this filter and `other`.
    pub fn overlaps(&self, other: &str) -> bool {
        let [own, other] =
            [&self.text, other].map(|text| topic::shared_pattern(text).unwrap_or(text));
        topic::overlap(own.as_bytes(), other.as_bytes())
    }

    /// Without identifiers a second copy cannot be told from the first, so none is asked for.
    pub fn is_needed(&self, has_identifiers: bool) -> bool {
        (has_identifiers || !self.is_covered) && !self.is_given_up
    }

    fn pattern(&self) -> &str {
        topic::shared_pattern(&self.text).unwrap_or(&self.text)
    }
}

/// The subscriptions of a link, highest QoS first.
#[derive(Clone, Default, PartialEq)]
pub struct Filters {
    pub all: Vec<Filter>,
    /// The filters of deleted bridges, each with its receiver. They are not subscribed to, and
    /// still claim what the broker had queued for them.
    pub retiring: Vec<(String, u16)>,
    /// Whether one of `all` brings new messages that one of `retiring` would claim.
    pub is_mingled: bool,
    /// The patterns that have a dot.
    pub dotted: Vec<String>,
    /// Identifiers with their positions in `all`, sorted.
    by_identifier: Vec<(u32, usize)>,
    tree: FilterTree,
    retiring_tree: FilterTree,
}

impl Filters {
    pub fn new(wishes: &[Wish<'_>]) -> Self {
        let mut wide = FilterTree::default();
        for (position, Wish { filter, .. }) in wishes.iter().enumerate() {
            if filter.contains(['+', '#']) && topic::shared_pattern(filter).is_none() {
                wide.insert(filter, position);
            }
        }
        let is_covered = |wish: &Wish<'_>, by_receiver: Option<u16>| {
            topic::shared_pattern(wish.filter).is_none()
                && wide.any_covering(wish.filter.as_bytes(), &mut |position| {
                    let other = &wishes[position];
                    by_receiver.is_none_or(|receiver| receiver == other.receiver)
                        && other.filter != wish.filter
                        && other.qos >= wish.qos
                        && topic::covers(other.filter.as_bytes(), wish.filter.as_bytes())
                        // On AWS IoT Core, `a/#` does not match `a`.
                        && other.filter.split('/').count() <= wish.filter.split('/').count()
                })
        };
        let mut groups: BTreeMap<&str, Vec<&Wish<'_>>> = BTreeMap::new();
        for wish in wishes {
            if !is_covered(wish, Some(wish.receiver)) {
                groups.entry(wish.filter).or_default().push(wish);
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        for group in &mut groups {
            group.sort_by_key(|wish| (Reverse(wish.qos), wish.receiver_id));
        }
        groups.sort_by_key(|group| Reverse(group[0].qos));

        let mut filters = Self::default();
        let mut taken = HashSet::from([REPLAY_IDENTIFIER]);
        for (position, group) in groups.iter().enumerate() {
            let mut receivers: Receivers = group.iter().map(|wish| wish.receiver).collect();
            receivers.sort_unstable();
            receivers.dedup();
            let filter = Filter {
                text: group[0].filter.into(),
                qos: group[0].qos,
                receivers,
                identifier: identifier(group, &mut taken),
                has_rivals: false,
                is_simple: false,
                is_covered: is_covered(group[0], None),
                is_given_up: false,
            };
            filters.tree.insert(filter.pattern(), position);
            filters.by_identifier.push((filter.identifier, position));
            filters.all.push(filter);
        }
        filters.by_identifier.sort_unstable();
        let dotted = wishes
            .iter()
            .map(|wish| topic::shared_pattern(wish.filter).unwrap_or(wish.filter));
        filters.dotted = dotted
            .filter(|pattern| pattern.contains('.'))
            .map(String::from)
            .collect();
        for position in 0..filters.all.len() {
            let has_rivals = filters.has_rivals(position);
            let is_simple = !has_rivals && filters.dotted.is_empty();
            (
                filters.all[position].has_rivals,
                filters.all[position].is_simple,
            ) = (has_rivals, is_simple);
        }
        filters
    }

    /// The same filters, of which none is subscribed to.
    pub fn given_up(&self) -> Self {
        let mut filters = self.clone();
        filters
            .all
            .iter_mut()
            .for_each(|filter| filter.is_given_up = true);
        filters
    }

    pub fn with_retiring(self, retiring: Vec<(String, u16)>) -> Self {
        let overlaps = |text: &str| {
            let test = &mut |position: usize| self.all[position].overlaps(text);
            self.tree.any_overlapping(text.as_bytes(), test)
        };
        let mut retiring_tree = FilterTree::default();
        for (position, (text, _)) in retiring.iter().enumerate() {
            retiring_tree.insert(text, position);
        }
        Self {
            is_mingled: retiring.iter().any(|(text, _)| overlaps(text)),
            retiring,
            retiring_tree,
            ..self
        }
    }

    /// Adds the receivers of the retiring filters that match `topic`.
    pub fn add_retiring(&self, topic: &[u8], receivers: &mut Receivers) {
        self.retiring_tree.any_covering(topic, &mut |position| {
            let (text, receiver) = &self.retiring[position];
            receivers.extend(topic::covers(text.as_bytes(), topic).then_some(*receiver));
            false
        });
    }

    /// The filters to subscribe to.
    pub fn needed(&self, has_identifiers: bool) -> BTreeSet<String> {
        let needed = (self.all.iter()).filter(|filter| filter.is_needed(has_identifiers));
        needed.map(|filter| filter.text.clone()).collect()
    }

    #[inline]
    pub fn find(&self, identifier: u32) -> Option<&Filter> {
        let index = self
            .by_identifier
            .binary_search_by_key(&identifier, |entry| entry.0)
            .ok()?;
        Some(&self.all[self.by_identifier[index].1])
    }

    /// Tries the filters that match `topic`, until `test` holds for one.
    pub fn any_matching(&self, topic: &[u8], mut test: impl FnMut(&Filter) -> bool) -> bool {
        self.tree.any_covering(topic, &mut |position| {
            let filter = &self.all[position];
            filter.matches(topic) && test(filter)
        })
    }

    /// Changes with the filters and their receivers.
    pub fn fingerprint(&self) -> u64 {
        let identifiers = self
            .by_identifier
            .iter()
            .flat_map(|entry| entry.0.to_le_bytes());
        xxh3_64(&Vec::from_iter(identifiers))
    }

    /// A shared subscription has no rival and is none, as its copy may go to another client.
    fn has_rivals(&self, position: usize) -> bool {
        let filter = &self.all[position];
        !filter.is_shared()
            && self
                .tree
                .any_overlapping(filter.text.as_bytes(), &mut |other| {
                    other != position
                        && !self.all[other].is_shared()
                        && self.all[other].overlaps(&filter.text)
                })
    }
}

fn identifier(group: &[&Wish<'_>], taken: &mut HashSet<u32>) -> u32 {
    let mut hash = Xxh3::new();
    for part in (group.iter()).flat_map(|wish| [wish.filter, "\0", wish.receiver_id, "\0"]) {
        hash.update(part.as_bytes());
    }
    loop {
        let identifier = 1 + (hash.digest() % VARINT_MAX as u64) as u32;
        if taken.insert(identifier) {
            return identifier;
        }
        hash.update(b"+");
    }
}
