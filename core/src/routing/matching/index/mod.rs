//! Finding the rules that match a message without trying each.
//!
//! A rule that needs a field to equal something is filed in a hash table under that value, with the
//! tests that are left to run. Other rules are scanned. Rules that share a value form an index of
//! their own, on their other fields.

mod build;

use std::num::NonZeroU32;
use std::sync::Arc;

use super::clause::Clause;
use super::lookup::LookupTable;
use super::probe::Probe;
use crate::message::Envelope;
use crate::message::json::Body;

pub(super) struct Index {
    root: Node,
    /// The distinct lists of tests that are left. Rules that differ only in their key share one, so
    /// that it stays in the cache however many they are.
    remainders: Box<[Box<[Arc<Clause>]>]>,
}

struct Node {
    /// In the order of their first rules.
    tables: Box<[Table]>,
    /// In order.
    scanned: Box<[Entry]>,
}

struct Table {
    probe: Probe,
    first_rule: u32,
    buckets: LookupTable<Bucket>,
    nodes: Box<[Node]>,
}

enum Bucket {
    One(Entry),
    /// A position among the table's nodes.
    Many(u32),
}

#[derive(Clone, Copy)]
struct Entry {
    rule: u32,
    /// Counted from 1, which lets a bucket fit in eight bytes.
    remainder: NonZeroU32,
}

/// Takes the rules that match, in any order and perhaps repeatedly.
pub(super) trait Findings {
    /// Only rules before this one are still of interest.
    fn end(&self) -> u32;
    fn add(&mut self, rule: u32);
}

/// The earliest rule found, or the end that it started with.
pub(super) struct Earliest(pub u32);

impl Findings for Earliest {
    #[inline]
    fn end(&self) -> u32 {
        self.0
    }

    #[inline]
    fn add(&mut self, rule: u32) {
        self.0 = rule;
    }
}

impl Findings for Vec<u32> {
    #[inline]
    fn end(&self) -> u32 {
        u32::MAX
    }

    #[inline]
    fn add(&mut self, rule: u32) {
        self.push(rule);
    }
}

impl Index {
    #[inline]
    pub fn search(&self, envelope: &Envelope, body: &mut Body<'_>, found: &mut impl Findings) {
        if !(self.root.tables.is_empty() && self.root.scanned.is_empty()) {
            self.search_node(&self.root, envelope, body, found);
        }
    }

    fn search_node(
        &self,
        node: &Node,
        envelope: &Envelope,
        body: &mut Body<'_>,
        found: &mut impl Findings,
    ) {
        let mut scanned = node.scanned.iter().peekable();
        for table in &node.tables {
            // Going by the order of the rules spares all that lies behind an early match.
            while let Some(entry) = scanned.next_if(|entry| entry.rule < table.first_rule) {
                if !self.try_entry(*entry, envelope, body, found) {
                    return;
                }
            }
            if table.first_rule >= found.end() {
                return;
            }
            let bucket = table
                .probe
                .with_key(envelope, body, |key| table.buckets.get(key));
            match bucket.flatten() {
                Some(Bucket::One(entry)) => _ = self.try_entry(*entry, envelope, body, found),
                Some(Bucket::Many(node)) => {
                    self.search_node(&table.nodes[*node as usize], envelope, body, found)
                }
                None => {}
            }
        }
        scanned.all(|entry| self.try_entry(*entry, envelope, body, found));
    }

    /// Returns whether the entry was still of interest.
    #[inline]
    fn try_entry(
        &self,
        entry: Entry,
        envelope: &Envelope,
        body: &mut Body<'_>,
        found: &mut impl Findings,
    ) -> bool {
        if entry.rule >= found.end() {
            return false;
        }
        let remainder = &self.remainders[entry.remainder.get() as usize - 1];
        if remainder.iter().all(|clause| clause.holds(envelope, body)) {
            found.add(entry.rule);
        }
        true
    }

    /// The most lookups and tries that a message can cause.
    #[cfg(test)]
    pub fn steps_max(&self) -> usize {
        fn of(node: &Node) -> usize {
            let of_table = |table: &Table| {
                let of_bucket = |bucket: &Bucket| match bucket {
                    Bucket::One(_) => 1,
                    Bucket::Many(node) => of(&table.nodes[*node as usize]),
                };
                table.buckets.values().map(of_bucket).max()
            };
            let tables = node.tables.iter().filter_map(of_table);
            node.scanned.len() + tables.map(|steps| 1 + steps).sum::<usize>()
        }
        of(&self.root)
    }
}
