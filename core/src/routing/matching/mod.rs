//! Tests on a message. The languages share [`Field`]s, and each has its own way to compare.

mod catalog;
mod check;
mod clause;
mod condition;
mod expression;
mod field;
mod headers;
mod index;
mod literal;
mod lookup;
mod number;
mod pattern;
mod probe;
mod program;
mod selection;
pub(crate) mod selector;
mod shadow;
mod slips;
mod text;

use std::sync::Arc;

use crate::message::Envelope;
use crate::message::json::{Body, Flaw};
use crate::ports::ReceiverPlan;
use crate::syntax::{Key, Section, Shape};
pub use check::Check;
pub(crate) use check::describe;
use check::shown_bare;
use clause::Clause;
use condition::Condition;
pub(crate) use expression::Expression;
pub(crate) use field::Field;
use headers::AnyHeader;
pub(crate) use lookup::LookupTable;
pub(crate) use probe::LookupKey;
pub(crate) use program::Program;
use selection::Selection;
pub(crate) use shadow::shadows;
pub(crate) use slips::{Purpose, refuse_slip};
pub(crate) use text::{Digits, text_of};

/// All that a rule asks of a message. With nothing in it, it always holds.
pub(crate) struct Matcher {
    /// Those that read the payload come last, so that it is parsed only if they can decide.
    clauses: Box<[Arc<Clause>]>,
}

impl Matcher {
    /// The `match` key.
    pub const MATCH: Key = Key::new(
        "match",
        Shape::List(&Shape::Section(Condition::KEYS)),
        "Conditions that must all hold. With none, every message matches.",
    );

    /// The `headers` key.
    pub const HEADERS: Key = Key::new(
        "headers",
        Shape::Any,
        "Headers and their values, as in a binding to a headers exchange. `x-match` is `all` (the default), `any`, `all-with-x` or `any-with-x`.",
    );
    /// The `selector` key.
    pub const SELECTOR: Key = Key::new("selector", Shape::Text, "A JMS message selector.");
    /// The `when` key.
    pub const WHEN: Key = Key::new(
        "when",
        Shape::Text,
        "An expression in CEL that must be true, such as `payload.a > payload.b`.",
    );
    /// The `coerce_text` key.
    pub const COERCE_TEXT: Key = Key::new(
        "coerce_text",
        Shape::Flag,
        "Whether the selector reads text as the number or boolean that it spells. By default it does not.",
    );

    /// Reads the tests of `rule`, for messages from `receiver`.
    pub fn read(rule: &Section<'_>, receiver: &ReceiverPlan) -> Self {
        let conditions = rule.list(Self::MATCH.name);
        let conditions = conditions
            .iter()
            .filter_map(|item| Condition::read(&item.section(), receiver));
        let mut clauses: Vec<_> = conditions.map(Clause::Condition).collect();
        if let Some(map) = rule.get(Self::HEADERS.name) {
            clauses.extend(
                AnyHeader::read(&map, receiver)
                    .into_iter()
                    .map(Clause::Header),
            );
        }
        clauses.extend(Selection::read(rule, receiver).map(Clause::Selector));
        let when = rule
            .get(Self::WHEN.name)
            .and_then(|text| Expression::read_condition(&text, receiver));
        clauses.extend(when.map(|expression| Clause::when(expression, receiver)));
        clauses.sort_by_key(Clause::reads_payload);
        Self {
            clauses: clauses.into_iter().map(Arc::new).collect(),
        }
    }

    /// Whether it has no tests, and so matches every message.
    pub fn is_empty(&self) -> bool {
        self.clauses.is_empty()
    }

    /// Whether all of its tests hold, unless that depends on what cannot be read.
    #[inline]
    pub fn matches(&self, envelope: &Envelope, body: &mut Body<'_>) -> Result<bool, Flaw> {
        clause::settle(
            false,
            self.clauses
                .iter()
                .map(|clause| clause.judge(envelope, body)),
        )
    }

    /// What [`matches`](Self::matches) does, test by test. It matches if every check holds.
    pub fn checks(&self, envelope: &Envelope, body: &mut Body<'_>) -> Vec<Check> {
        let mut checks = Vec::new();
        for clause in &self.clauses {
            checks.extend(body.aside(|body| clause.check(envelope, body)));
            if checks.last().is_some_and(|check| !check.holds) {
                break;
            }
        }
        checks
    }
}
