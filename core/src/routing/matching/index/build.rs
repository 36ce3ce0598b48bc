//! Choosing the key of each rule.

use std::cmp::Reverse;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Bucket, Entry, Index, Node, Table};
use crate::routing::matching::catalog::{Catalog, ClauseId};
use crate::routing::matching::clause::Clause;
use crate::routing::matching::probe::{Cover, LookupKey, Probe};

/// Fewer rules are scanned as fast as they are looked up.
const INDEXED_RULES_MIN: usize = 3;
/// How many fields of one rule can be keys.
const DEPTH_MAX: usize = 4;

/// A rule on its way into the index.
struct Candidate<'a> {
    entry: Entry,
    clauses: Vec<ClauseId>,
    /// Those of its clauses that can be keys.
    covers: Vec<(ClauseId, &'a Cover)>,
    /// The work of filing it.
    weight: usize,
}

type Candidates<'a> = Vec<Rc<Candidate<'a>>>;
/// The rules of one table, each with a key that leads to it.
type Filings<'a> = Vec<(&'a LookupKey, Rc<Candidate<'a>>)>;

struct Builder<'a> {
    catalog: &'a Catalog,
    remainders: Vec<Box<[Arc<Clause>]>>,
    remainder_positions: HashMap<Vec<ClauseId>, NonZeroU32>,
    /// The lists of one rule multiply when they nest. Once this is spent, buckets are scanned.
    weight_left: usize,
}

impl Index {
    /// An index of these rules, which come in order, each with the clauses that it must pass.
    pub fn new(catalog: &Catalog, rules: Vec<(u32, Vec<ClauseId>)>) -> Self {
        let mut builder = Builder {
            catalog,
            remainders: Vec::new(),
            remainder_positions: HashMap::default(),
            weight_left: 0,
        };
        let candidates = rules
            .into_iter()
            .map(|(rule, clauses)| builder.candidate(rule, clauses));
        let candidates: Candidates<'_> = candidates.collect();
        builder.weight_left = DEPTH_MAX * weight(&candidates);
        Self {
            root: builder.node(&candidates, 0),
            remainders: builder.remainders.into(),
        }
    }
}

impl<'a> Builder<'a> {
    fn candidate(&mut self, rule: u32, clauses: Vec<ClauseId>) -> Rc<Candidate<'a>> {
        let position = self.remainder_positions.entry(clauses.clone());
        let remainder = *position.or_insert_with(|| {
            let tests = clauses.iter().map(|&id| self.catalog.clause(id).clone());
            self.remainders.push(tests.collect());
            NonZeroU32::new(self.remainders.len() as u32).expect("one was just added")
        });
        let catalog = self.catalog;
        let covers: Vec<_> = clauses
            .iter()
            .filter_map(|&id| Some((id, catalog.cover(id)?)))
            .collect();
        let key_count: usize = covers.iter().map(|(_, cover)| cover.key_count()).sum();
        Rc::new(Candidate {
            entry: Entry { rule, remainder },
            weight: clauses.len() + key_count,
            clauses,
            covers,
        })
    }

    fn node(&mut self, candidates: &Candidates<'a>, depth: usize) -> Node {
        let weight = weight(candidates);
        if candidates.len() < INDEXED_RULES_MIN || depth == DEPTH_MAX || weight > self.weight_left {
            return Node {
                tables: Box::default(),
                scanned: candidates.iter().map(|rule| rule.entry).collect(),
            };
        }
        self.weight_left -= weight;
        let census = Census::new(candidates);
        let mut scanned = Vec::new();
        // Lists keep the order of the file, so that one config always makes the same index.
        let mut tables: Vec<(&Probe, u32, Filings<'a>)> = Vec::new();
        let mut table_positions = HashMap::default();
        for candidate in candidates {
            let Some((clause, cover)) = census.best_cover(candidate) else {
                scanned.push(candidate.entry);
                continue;
            };
            let mut left = candidate.clauses.clone();
            left.retain(|&id| id != clause);
            let filed = self.candidate(candidate.entry.rule, left);
            for (probe, keys) in &cover.parts {
                let position = *table_positions.entry(probe).or_insert_with(|| {
                    tables.push((probe, candidate.entry.rule, Vec::new()));
                    tables.len() - 1
                });
                let filings = keys.iter().map(|key| (key, filed.clone()));
                tables[position].2.extend(filings);
            }
        }
        let tables = tables
            .into_iter()
            .map(|(probe, first_rule, filings)| self.table(probe, first_rule, filings, depth));
        Node {
            tables: tables.collect(),
            scanned: scanned.into(),
        }
    }

    fn table(
        &mut self,
        probe: &Probe,
        first_rule: u32,
        mut filings: Filings<'a>,
        depth: usize,
    ) -> Table {
        let mut nodes = Vec::new();
        filings.sort_by_key(|(key, _)| *key);
        let buckets = filings
            .chunk_by(|left, right| left.0 == right.0)
            .map(|same| {
                let bucket = match same {
                    [(_, only)] => Bucket::One(only.entry),
                    _ => {
                        let candidates = same.iter().map(|(_, rule)| rule.clone()).collect();
                        nodes.push(self.node(&candidates, depth + 1));
                        Bucket::Many(nodes.len() as u32 - 1)
                    }
                };
                (same[0].0, bucket)
            });
        Table {
            probe: probe.clone(),
            first_rule,
            buckets: buckets.collect(),
            nodes: nodes.into(),
        }
    }
}

fn weight(candidates: &Candidates<'_>) -> usize {
    candidates.iter().map(|candidate| candidate.weight).sum()
}

/// How many rules could be filed in each table and in each bucket.
#[derive(Default)]
struct Census<'a> {
    by_probe: HashMap<&'a Probe, usize>,
    by_key: HashMap<(&'a Probe, &'a LookupKey), usize>,
}

impl<'a> Census<'a> {
    fn new(candidates: &Candidates<'a>) -> Self {
        let mut census = Self::default();
        for (_, cover) in candidates.iter().flat_map(|candidate| &candidate.covers) {
            for (probe, _) in &cover.parts {
                *census.by_probe.entry(probe).or_default() += 1;
            }
            for key in cover.keys() {
                *census.by_key.entry(key).or_default() += 1;
            }
        }
        census
    }

    /// The cover that tells the rule from most others with one lookup.
    ///
    /// Every table costs every message a lookup, so a field that few rules test is a poor key however
    /// rare its value. So is a field that all rules test for the same value.
    fn best_cover(&self, candidate: &Candidate<'a>) -> Option<(ClauseId, &'a Cover)> {
        candidate.covers.iter().copied().min_by_key(|(_, cover)| {
            let worth = cover.keys().map(|key| {
                let sharing = self.by_key[&key];
                (self.by_probe[key.0] - sharing, Reverse(sharing))
            });
            // Without keys the rule never matches, and filing it nowhere is best.
            worth.min().map(Reverse)
        })
    }
}
