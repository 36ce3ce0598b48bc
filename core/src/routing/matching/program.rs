//! A list of rules, compiled.
//!
//! The result is that of trying the rules from the top, and the payload is parsed only when that
//! would reach a `$.` path: for a rule before the first match whose other tests all hold.

use foldhash::HashSet;

use super::Matcher;
use super::catalog::Catalog;
use super::index::{Earliest, Index};
use crate::message::Envelope;
use crate::message::json::Body;

const NONE: u32 = u32::MAX;

pub(crate) struct Program {
    /// The rules that read no path.
    plain: Index,
    /// The other rules without their paths. If none of these holds, no path is reached.
    gates: Index,
    /// The other rules.
    payload: Index,
}

impl Program {
    pub fn new(rules: &[Matcher]) -> Self {
        let catalog = Catalog::new(rules);
        let (mut plain, mut gates, mut payload) = (Vec::new(), Vec::new(), Vec::new());
        let mut known_gates = HashSet::default();
        for (clauses, rule) in catalog.rules.iter().zip(0..) {
            let mut gate = clauses.clone();
            gate.retain(|&id| !catalog.clause(id).reads_payload());
            if gate.len() == clauses.len() {
                plain.push((rule, gate));
                continue;
            }
            payload.push((rule, clauses.clone()));
            if known_gates.insert(gate.clone()) {
                gates.push((rule, gate));
            }
        }
        Self {
            plain: Index::new(&catalog, plain),
            gates: Index::new(&catalog, gates),
            payload: Index::new(&catalog, payload),
        }
    }

    /// The position of the first rule that matches.
    #[inline]
    pub fn first(&self, envelope: &Envelope, body: &mut Body<'_>) -> Option<u32> {
        let mut found = Earliest(NONE);
        self.plain.search(envelope, body, &mut found);
        if self.reaches_payload(found.0, envelope, body) {
            self.payload.search(envelope, body, &mut found);
        }
        (found.0 != NONE).then_some(found.0)
    }

    /// Leaves in `found` the positions of the rules that match, in order.
    pub fn all(&self, envelope: &Envelope, body: &mut Body<'_>, found: &mut Vec<u32>) {
        found.clear();
        self.plain.search(envelope, body, found);
        if self.reaches_payload(NONE, envelope, body) {
            self.payload.search(envelope, body, found);
        }
        found.sort_unstable();
        found.dedup();
    }

    /// Whether a rule before `end` gets as far as a path.
    #[inline]
    fn reaches_payload(&self, end: u32, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        let mut gate = Earliest(end);
        self.gates.search(envelope, body, &mut gate);
        gate.0 < end
    }

    /// The most lookups and tries that a message can cause.
    #[cfg(test)]
    pub fn steps_max(&self) -> usize {
        self.plain.steps_max() + self.gates.steps_max() + self.payload.steps_max()
    }
}
