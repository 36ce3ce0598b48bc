//! The distinct clauses of a list of rules, as the index and the search for dead rules need them.

use std::sync::Arc;

use foldhash::HashMap;

use super::Matcher;
use super::clause::Clause;
use super::probe::Cover;

/// A position in [`Catalog::clauses`].
pub(super) type ClauseId = usize;

pub(super) struct Catalog {
    clauses: Vec<(Arc<Clause>, Option<Cover>)>,
    /// The clauses of each rule, in the order in which they run.
    pub rules: Vec<Vec<ClauseId>>,
}

impl Catalog {
    pub fn new(rules: &[Matcher]) -> Self {
        let mut clauses = Vec::new();
        let mut ids = HashMap::default();
        let mut id_of = |clause: Arc<Clause>| {
            *ids.entry(clause.identity()).or_insert_with(|| {
                clauses.push((clause.clone(), clause.cover()));
                clauses.len() - 1
            })
        };
        let rules = rules
            .iter()
            .map(|rule| {
                let mut parts = Vec::from_iter(rule.clauses.iter().flat_map(Clause::split));
                parts.sort_by_key(|part| part.reads_payload());
                parts.into_iter().map(&mut id_of).collect()
            })
            .collect();
        Self { clauses, rules }
    }

    pub fn clause(&self, id: ClauseId) -> &Arc<Clause> {
        &self.clauses[id].0
    }

    pub fn cover(&self, id: ClauseId) -> Option<&Cover> {
        self.clauses[id].1.as_ref()
    }
}
