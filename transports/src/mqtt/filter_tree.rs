//! Topic filters by level, so that no search has to try thousands of them.
//!
//! A search goes no deeper than the longest filter, which has at most 201 levels. It does not know
//! that wildcards pass over `$` topics, so what it finds are candidates.

use std::collections::BTreeMap;

/// Filters, each known by a position. A search ends when its `test` holds, and says if it did.
#[derive(Clone, Default, PartialEq)]
pub struct FilterTree {
    by_level: BTreeMap<Box<[u8]>, FilterTree>,
    any_level: Option<Box<FilterTree>>,
    /// The filters that end here, and those that go on with `#`.
    ending: Vec<usize>,
    any_rest: Vec<usize>,
}

type Test<'a> = &'a mut dyn FnMut(usize) -> bool;

impl FilterTree {
    pub fn insert(&mut self, filter: &str, position: usize) {
        let mut node = self;
        for level in filter.split('/') {
            node = match level {
                "#" => return node.any_rest.push(position),
                "+" => node.any_level.get_or_insert_default(),
                _ => node.by_level.entry(level.as_bytes().into()).or_default(),
            };
        }
        node.ending.push(position);
    }

    /// Searches the filters that match all that `other`, a topic or a filter, stands for.
    pub fn any_covering(&self, other: &[u8], test: Test<'_>) -> bool {
        self.search(Some(other), false, test)
    }

    /// Searches the filters that have some topic in common with `other`.
    pub fn any_overlapping(&self, other: &[u8], test: Test<'_>) -> bool {
        self.search(Some(other), true, test)
    }

    fn search(&self, rest: Option<&[u8]>, spreads: bool, test: Test<'_>) -> bool {
        if self.any_rest.iter().any(|position| test(*position)) {
            return true;
        }
        let Some(whole) = rest else {
            return self.ending.iter().any(|position| test(*position));
        };
        let (level, rest) = match memchr::memchr(b'/', whole) {
            Some(end) => (&whole[..end], Some(&whole[end + 1..])),
            None => (whole, None),
        };
        let any_level = self.any_level.as_deref();
        let mut children = self.by_level.values().chain(any_level);
        match level {
            b"#" if spreads => {
                self.ending.iter().any(|position| test(*position))
                    || children.any(|child| child.search(Some(whole), spreads, test))
            }
            b"+" if spreads => children.any(|child| child.search(rest, spreads, test)),
            _ => (self.by_level.get(level).into_iter().chain(any_level))
                .any(|child| child.search(rest, spreads, test)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mqtt::topic;

    #[test]
    fn searches_find_what_trying_every_filter_finds() {
        let levels = ["a", "b", "", "+", "#"];
        let mut filters = Vec::from(levels.map(String::from));
        for shorter in 0..30 {
            filters.extend(levels.map(|level| format!("{}/{level}", filters[shorter])));
        }
        filters.retain(|filter| topic::check_filter(filter).is_ok());
        let mut tree = FilterTree::default();
        (filters.iter().enumerate()).for_each(|(position, filter)| tree.insert(filter, position));

        for other in filters.iter().map(String::as_bytes) {
            let (mut covering, mut overlapping) = (Vec::new(), Vec::new());
            let note = |found: &mut Vec<usize>, position| {
                found.push(position);
                false
            };
            tree.any_covering(other, &mut |position| note(&mut covering, position));
            tree.any_overlapping(other, &mut |position| note(&mut overlapping, position));
            covering.retain(|position| topic::covers(filters[*position].as_bytes(), other));
            covering.sort_unstable();
            overlapping.sort_unstable();
            let tried = |holds: fn(&[u8], &[u8]) -> bool| -> Vec<_> {
                (0..filters.len())
                    .filter(|position| holds(filters[*position].as_bytes(), other))
                    .collect()
            };
            assert_eq!(covering, tried(topic::covers));
            assert_eq!(overlapping, tried(topic::overlap));
        }
    }
}
