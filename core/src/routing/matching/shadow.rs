//! Finding rules that can never be the first to match.
//!
//! Comparing all pairs would be quadratic. So each rule is filed under something that a rule in its
//! shadow must mention too, and is compared with only the first few that it finds there. What is
//! reported is certain, but not all is reported.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::catalog::{Catalog, ClauseId};
use super::clause::Clause;
use super::probe::{Form, Origin, Probe};
use super::{Field, Matcher};

const RULES_PER_ANCHOR_MAX: usize = 32;
/// Larger rules, in clauses and headers, are only compared for being the same.
const COMPARED_SIZE_MAX: usize = 32;

/// A hash of something that a rule mentions. A collision only costs a comparison.
type Anchor = u64;

/// For each rule, an earlier one of the same group that matches whenever it does.
pub(crate) fn shadows(rules: &[Matcher], group_of: impl Fn(usize) -> u32) -> Vec<Option<usize>> {
    let catalog = Catalog::new(rules);
    let mut by_clauses = HashMap::default();
    let mut by_anchor: HashMap<(u32, Anchor), Vec<usize>> = HashMap::default();
    let shadow_of = |(rule, clauses): (usize, &Vec<ClauseId>)| {
        let group = group_of(rule);
        let mut sorted = clauses.clone();
        sorted.sort_unstable();
        sorted.dedup();
        let same = [Vec::new(), sorted.clone()]
            .into_iter()
            .find_map(|clauses| by_clauses.get(&(group, clauses)).copied());
        if same.is_some() {
            return same;
        }
        if size(&catalog, clauses) <= COMPARED_SIZE_MAX {
            let filed = |anchor| {
                by_anchor
                    .get(&(group, anchor))
                    .map_or(&[][..], Vec::as_slice)
            };
            let wider = clauses
                .iter()
                .flat_map(|&id| mentions(&catalog, id))
                .flat_map(filed)
                .filter(|&&earlier| rule_implies(&catalog, clauses, &catalog.rules[earlier]))
                .min();
            if wider.is_some() {
                return wider.copied();
            }
            let least_crowded = clauses
                .iter()
                .map(|&id| anchors(&catalog, id))
                .min_by_key(|anchors| anchors.iter().map(|&anchor| filed(anchor).len()).max());
            for anchor in least_crowded.unwrap_or_default() {
                let filed = by_anchor.entry((group, anchor)).or_default();
                if filed.len() < RULES_PER_ANCHOR_MAX {
                    filed.push(rule);
                }
            }
        }
        by_clauses.insert((group, sorted), rule);
        None
    };
    catalog.rules.iter().enumerate().map(shadow_of).collect()
}

fn size(catalog: &Catalog, clauses: &[ClauseId]) -> usize {
    let covers = clauses.iter().filter_map(|&id| catalog.cover(id));
    clauses.len() + covers.map(|cover| cover.parts.len()).sum::<usize>()
}

fn anchor(of: impl Hash) -> Anchor {
    FixedState::default().hash_one(of)
}

fn field_anchor(field: &Field) -> Anchor {
    anchor(Origin::Field(field.clone()))
}

fn key_anchor(probe: &Probe, key: &[u8]) -> Anchor {
    match probe.form {
        Form::Presence => anchor(&probe.origin),
        _ => anchor((probe, key)),
    }
}

/// A clause that implies this one [`mentions`] one of these.
fn anchors(catalog: &Catalog, id: ClauseId) -> Vec<Anchor> {
    match (catalog.cover(id), catalog.clause(id).field()) {
        (Some(cover), _) => cover
            .keys()
            .map(|(probe, key)| key_anchor(probe, key))
            .collect(),
        (None, Some(field)) => vec![field_anchor(field)],
        (None, None) => vec![anchor(id)],
    }
}

fn mentions(catalog: &Catalog, id: ClauseId) -> impl Iterator<Item = Anchor> {
    let first_key = catalog.cover(id).and_then(|cover| cover.keys().next());
    first_key
        .into_iter()
        .flat_map(|(probe, key)| [key_anchor(probe, key), anchor(&probe.origin)])
        .chain(catalog.clause(id).field().map(field_anchor))
        .chain([anchor(id)])
}

fn rule_implies(catalog: &Catalog, narrow: &[ClauseId], wide: &[ClauseId]) -> bool {
    wide.iter()
        .all(|&wide| narrow.iter().any(|&narrow| implies(catalog, narrow, wide)))
}

fn implies(catalog: &Catalog, narrow: ClauseId, wide: ClauseId) -> bool {
    if narrow == wide {
        return true;
    }
    let covers = catalog.cover(narrow).zip(catalog.cover(wide));
    covers.is_some_and(|(narrow, wide)| narrow.is_within(wide))
        || match (&**catalog.clause(narrow), &**catalog.clause(wide)) {
            (Clause::Condition(narrow), Clause::Condition(wide)) => narrow.implies(wide),
            _ => false,
        }
}
