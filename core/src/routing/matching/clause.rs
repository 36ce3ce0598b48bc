//! One test of a rule, in any of the languages.

use std::sync::Arc;

use super::condition::Condition;
use super::headers::AnyHeader;
use super::probe::Cover;
use super::selection::Selection;
use super::selector::{Selector, Truth};
use super::{Check, Field};
use crate::message::Envelope;
use crate::message::json::Document;

pub(super) enum Clause {
    Condition(Condition),
    Header(AnyHeader),
    Selector(Selection),
    /// A part of a selector that is a lookup.
    Equality(Cover),
    /// Any other part of a selector.
    Conjunct(Selector),
}

impl Clause {
    #[inline]
    pub fn holds(&self, envelope: &Envelope, json: &mut Document<'_>) -> bool {
        match self {
            Self::Condition(condition) => condition.holds(envelope, json),
            Self::Header(header) => header.holds(envelope),
            Self::Selector(selection) => selection.holds(envelope),
            Self::Equality(cover) => cover.holds(envelope, json),
            Self::Conjunct(selector) => selector.evaluate(envelope) == Truth::True,
        }
    }

    /// The result in words, for a clause that the user wrote.
    pub fn check(&self, envelope: &Envelope, json: &mut Document<'_>) -> Option<Check> {
        match self {
            Self::Condition(condition) => Some(condition.check(envelope, json)),
            Self::Header(header) => Some(header.check(envelope)),
            Self::Selector(selection) => Some(selection.check(envelope)),
            Self::Equality(_) | Self::Conjunct(_) => None,
        }
    }

    /// Clauses that together say the same, with each equality on its own.
    pub fn split(self: &Arc<Self>) -> Vec<Arc<Self>> {
        let parts = match &**self {
            Self::Selector(selection) => selection.split(),
            _ => None,
        };
        parts.map_or_else(
            || vec![self.clone()],
            |parts| parts.into_iter().map(Arc::new).collect(),
        )
    }

    /// The field of a condition.
    pub fn field(&self) -> Option<&Field> {
        match self {
            Self::Condition(condition) => Some(condition.field()),
            _ => None,
        }
    }

    pub fn reads_payload(&self) -> bool {
        matches!(self.field(), Some(Field::Payload(_)))
    }

    /// The clause as a lookup, if it is one.
    pub fn cover(&self) -> Option<Cover> {
        match self {
            Self::Condition(condition) => condition.cover(),
            Self::Header(header) => Some(header.cover()),
            Self::Selector(_) | Self::Conjunct(_) => None,
            Self::Equality(cover) => Some(cover.clone()),
        }
    }

    /// Clauses with the same identity hold for the same messages.
    pub fn identity(&self) -> String {
        match self {
            Self::Condition(condition) => condition.identity(),
            Self::Header(header) => format!("headers {:?}", header.cover()),
            Self::Selector(selection) => selection.identity(),
            Self::Equality(cover) => format!("equality {cover:?}"),
            Self::Conjunct(selector) => selector.identity(),
        }
    }
}

impl Selection {
    /// A clause for each condition that is ANDed at the top, so that equalities can be looked up
    /// and rules can share the rest.
    pub fn split(&self) -> Option<Vec<Clause>> {
        let conjuncts = Selector::parse(&self.text, self.coerce_text)
            .ok()?
            .into_conjuncts();
        let clause = |conjunct: Selector| {
            let equality = conjunct.necessary_equalities().pop();
            match equality.and_then(|(identifier, literals)| self.cover(&identifier, &literals)) {
                Some(cover) => Clause::Equality(cover),
                None => Clause::Conjunct(conjunct),
            }
        };
        Some(conjuncts.into_iter().map(clause).collect())
    }
}
