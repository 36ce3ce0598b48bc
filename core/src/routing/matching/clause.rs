//! One test of a rule, in any of the languages.

use std::sync::Arc;

use super::condition::Condition;
use super::expression::{Expression, Lowered};
use super::headers::AnyHeader;
use super::probe::Cover;
use super::selection::Selection;
use super::selector::{Selector, Truth};
use super::{Check, Field};
use crate::message::Envelope;
use crate::message::json::{Body, Flaw};
use crate::ports::ReceiverPlan;

pub(super) enum Clause {
    Condition(Condition),
    Header(AnyHeader),
    Selector(Selection),
    /// A part of a selector that is a lookup.
    Equality(Cover),
    /// Any other part of a selector.
    Conjunct(Selector),
    /// An expression as it is explained, and the clauses that all hold when it does.
    When(Expression, Vec<Arc<Self>>),
    /// The parts of an expression.
    All(Vec<Self>),
    Any(Vec<Self>),
    Expression(Expression),
}

impl Clause {
    pub fn when(expression: Expression, receiver: &ReceiverPlan) -> Self {
        let mut parts = match Self::of_lowered(expression.lower(receiver)) {
            Self::All(parts) => parts,
            whole => vec![whole],
        };
        parts.sort_by_key(Self::reads_payload);
        Self::When(expression, parts.into_iter().map(Arc::new).collect())
    }

    fn of_lowered(lowered: Lowered<Expression>) -> Self {
        let each = |parts: Vec<_>| parts.into_iter().map(Self::of_lowered).collect();
        match lowered {
            Lowered::All(parts) => Self::All(each(parts)),
            Lowered::Any(parts) => Self::Any(each(parts)),
            Lowered::Condition(condition) => Self::Condition(condition),
            Lowered::Other(expression) => Self::Expression(expression),
        }
    }

    #[inline]
    pub fn holds(&self, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        match self {
            Self::Condition(condition) => condition.holds(envelope, body),
            Self::Header(header) => header.holds(envelope),
            Self::Selector(selection) => selection.holds(envelope),
            Self::Equality(cover) => cover.holds(envelope, body),
            Self::Conjunct(selector) => selector.evaluate(envelope) == Truth::True,
            _ => self.holds_as_expression(envelope, body),
        }
    }

    #[inline(never)]
    fn holds_as_expression(&self, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        match self {
            Self::When(_, parts) => parts.iter().all(|part| part.holds(envelope, body)),
            Self::All(parts) => parts.iter().all(|part| part.holds(envelope, body)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(envelope, body)),
            Self::Expression(expression) => expression.holds(envelope, body),
            _ => self.holds(envelope, body),
        }
    }

    /// Whether it holds, unless that depends on what cannot be read.
    pub fn judge(&self, envelope: &Envelope, body: &mut Body<'_>) -> Result<bool, Flaw> {
        match self {
            Self::When(_, parts) => {
                settle(false, parts.iter().map(|part| part.judge(envelope, body)))
            }
            Self::All(parts) => settle(false, parts.iter().map(|part| part.judge(envelope, body))),
            Self::Any(parts) => settle(true, parts.iter().map(|part| part.judge(envelope, body))),
            _ => {
                let holds = self.holds(envelope, body);
                body.take_flaw().map_or(Ok(holds), Err)
            }
        }
    }

    /// The result in words, for a clause that the user wrote.
    pub fn check(&self, envelope: &Envelope, body: &mut Body<'_>) -> Option<Check> {
        match self {
            Self::Condition(condition) => Some(condition.check(envelope, body)),
            Self::Header(header) => Some(header.check(envelope)),
            Self::Selector(selection) => Some(selection.check(envelope)),
            Self::When(expression, _) => Some(expression.check(envelope, body)),
            _ => None,
        }
    }

    /// Clauses that together say the same, with each equality on its own.
    pub fn split(self: &Arc<Self>) -> Vec<Arc<Self>> {
        let parts = match &**self {
            Self::When(_, parts) => return parts.clone(),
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
        match self {
            Self::When(expression, _) | Self::Expression(expression) => expression.reads_payload(),
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::reads_payload),
            _ => matches!(self.field(), Some(Field::Payload(_))),
        }
    }

    /// The clause as a lookup, if it is one.
    pub fn cover(&self) -> Option<Cover> {
        match self {
            Self::Condition(condition) => condition.cover(),
            Self::Header(header) => Some(header.cover()),
            Self::Equality(cover) => Some(cover.clone()),
            Self::Any(parts) => {
                let covers = parts.iter().map(Self::cover).collect::<Option<Vec<_>>>()?;
                let keys = covers.iter().flat_map(Cover::keys);
                Some(Cover::new(
                    keys.map(|(probe, key)| (probe.clone(), key.clone())),
                ))
            }
            _ => None,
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
            Self::When(expression, _) | Self::Expression(expression) => expression.identity(),
            Self::All(parts) => {
                format!("all {:?}", Vec::from_iter(parts.iter().map(Self::identity)))
            }
            Self::Any(parts) => {
                format!("any {:?}", Vec::from_iter(parts.iter().map(Self::identity)))
            }
        }
    }
}

/// `decisive` if one of `verdicts` is, whatever the others are. Otherwise each of them must be known.
pub(super) fn settle(
    decisive: bool,
    verdicts: impl Iterator<Item = Result<bool, Flaw>>,
) -> Result<bool, Flaw> {
    let mut worst = None;
    for verdict in verdicts {
        if verdict == Ok(decisive) {
            return verdict;
        }
        worst = worst.max(verdict.err());
    }
    worst.map_or(Ok(!decisive), Err)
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
