//! A parsed selector and its evaluation.
//!
//! Chains of one precedence are lists, so the tree is only as deep as the text nests.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::HashSet;

use super::like::Pattern;
use super::operand::{Arithmetic, Comparison, Operand};
use super::{Identifier, Literal, Truth};
use crate::message::{Envelope, Value};

/// What an expression is evaluated on.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub envelope: &'a Envelope,
    pub coerce_text: bool,
}

/// An expression with a truth value.
#[derive(Debug)]
pub(super) enum Condition {
    All(Box<[Condition]>),
    Any(Box<[Condition]>),
    Not(Box<Condition>),
    Compare(Term, Comparison, Term),
    Between {
        /// The value, the least and the greatest.
        terms: Box<[Term; 3]>,
        negated: bool,
    },
    /// A test that fails on all but text, negated or not.
    Text {
        identifier: Identifier,
        test: TextTest,
        negated: bool,
    },
    IsNull {
        identifier: Identifier,
        negated: bool,
    },
}

pub(super) enum TextTest {
    Is(Box<str>),
    In(HashSet<Box<[u8]>>),
    Like(Box<Pattern>),
}

/// An expression with a value.
#[derive(Debug)]
pub(super) enum Term {
    Literal(Literal),
    Identifier(Identifier),
    /// Operations from left to right.
    Calculation(Box<Term>, Box<[(Arithmetic, Term)]>),
    Condition(Box<Condition>),
}

impl Condition {
    /// A comparison, with an identifier before a literal and a short cut for text.
    pub fn compare(left: Term, comparison: Comparison, right: Term) -> Self {
        match (left, right) {
            (Term::Identifier(identifier), Term::Literal(literal))
            | (Term::Literal(literal), Term::Identifier(identifier))
                if !comparison.orders() =>
            {
                match literal {
                    Literal::Text(text) => Self::Text {
                        identifier,
                        test: TextTest::Is(text),
                        negated: comparison == Comparison::NotEqual,
                    },
                    _ => Self::Compare(
                        Term::Identifier(identifier),
                        comparison,
                        Term::Literal(literal),
                    ),
                }
            }
            (left, right) => Self::Compare(left, comparison, right),
        }
    }

    pub fn evaluate(&self, scope: Scope<'_>) -> Truth {
        match self {
            Self::All(conditions) => combine(conditions, Truth::False, scope),
            Self::Any(conditions) => combine(conditions, Truth::True, scope),
            Self::Not(condition) => !condition.evaluate(scope),
            Self::Compare(left, comparison, right) => {
                let operands = (left.evaluate(scope), right.evaluate(scope));
                // Two values that differ as text stay different: `007` is not `7`.
                let as_text = !comparison.orders()
                    && matches!(operands, (Operand::Text(_), Operand::Text(_)));
                if as_text {
                    return operands.0.compare(*comparison, operands.1);
                }
                (left.typed(operands.0, scope)).compare(*comparison, right.typed(operands.1, scope))
            }
            Self::Between { terms, negated } => {
                let [value, least, greatest] = terms.each_ref().map(|term| term.number(scope));
                if *negated {
                    let below = value.compare(Comparison::Less, least);
                    below.max(value.compare(Comparison::Greater, greatest))
                } else {
                    let above = value.compare(Comparison::GreaterOrEqual, least);
                    above.min(value.compare(Comparison::LessOrEqual, greatest))
                }
            }
            Self::Text {
                identifier,
                test,
                negated,
            } => match identifier.value(scope.envelope) {
                Some(Value::Text(text)) => (test.holds(text) != *negated).into(),
                Some(_) => Truth::False,
                None => Truth::Unknown,
            },
            Self::IsNull {
                identifier,
                negated,
            } => (identifier.value(scope.envelope).is_none() != *negated).into(),
        }
    }

    /// Adds the equalities without which the condition is not true.
    pub fn collect_equalities(&self, found: &mut Vec<(Identifier, Vec<Literal>)>) {
        if let Self::All(conditions) = self {
            for condition in conditions {
                condition.collect_equalities(found);
            }
        } else if let Some((identifier, literals)) = self.as_equality() {
            found.push((identifier.clone(), literals));
        }
    }

    /// The condition as "this identifier is one of these", if that is all it says.
    fn as_equality(&self) -> Option<(&Identifier, Vec<Literal>)> {
        match self {
            Self::Compare(
                Term::Identifier(identifier),
                Comparison::Equal,
                Term::Literal(literal),
            ) => Some((identifier, vec![literal.clone()])),
            Self::Text {
                identifier,
                test,
                negated: false,
            } => {
                let mut texts: Vec<Box<str>> = match test {
                    TextTest::Is(text) => vec![text.clone()],
                    TextTest::In(set) => (set.iter())
                        .map(|text| String::from_utf8_lossy(text).into())
                        .collect(),
                    TextTest::Like(_) => return None,
                };
                texts.sort_unstable();
                Some((identifier, texts.into_iter().map(Literal::Text).collect()))
            }
            Self::Any(conditions) => {
                let (first, others) = conditions.split_first()?;
                let (identifier, mut literals) = first.as_equality()?;
                for other in others {
                    let (_, more) = other.as_equality().filter(|found| found.0 == identifier)?;
                    literals.extend(more);
                }
                Some((identifier, literals))
            }
            _ => None,
        }
    }
}

/// AND where `decisive` is false, and OR where it is true.
#[inline]
fn combine(conditions: &[Condition], decisive: Truth, scope: Scope<'_>) -> Truth {
    let mut result = !decisive;
    for condition in conditions {
        match condition.evaluate(scope) {
            truth if truth == decisive => return decisive,
            Truth::Unknown => result = Truth::Unknown,
            _ => {}
        }
    }
    result
}

/// The same for equal sets, as it makes a selector's identity.
impl fmt::Debug for TextTest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Is(text) => write!(formatter, "Is({text:?})"),
            Self::In(set) => write!(formatter, "In({:?})", BTreeSet::from_iter(set)),
            Self::Like(pattern) => write!(formatter, "Like({pattern:?})"),
        }
    }
}

impl TextTest {
    #[inline]
    fn holds(&self, text: &[u8]) -> bool {
        match self {
            Self::Is(expected) => expected.as_bytes() == text,
            Self::In(set) => set.contains(text),
            Self::Like(pattern) => pattern.matches(text),
        }
    }
}

impl Term {
    fn evaluate<'a>(&'a self, scope: Scope<'a>) -> Operand<'a> {
        match self {
            Self::Literal(literal) => literal.into(),
            Self::Identifier(identifier) => identifier.value(scope.envelope).into(),
            Self::Calculation(first, steps) => (steps.iter())
                .fold(first.number(scope), |left, (operator, right)| {
                    left.calculate(*operator, right.number(scope))
                }),
            Self::Condition(condition) => match condition.evaluate(scope) {
                Truth::Unknown => Operand::Null,
                truth => Operand::Bool(truth == Truth::True),
            },
        }
    }

    /// The term's value where a number is wanted.
    #[inline]
    fn number<'a>(&'a self, scope: Scope<'a>) -> Operand<'a> {
        self.typed(self.evaluate(scope), scope)
    }

    /// Applies `coerce_text` to the term's `value`. A string in the selector stays a string.
    #[inline]
    fn typed<'a>(&self, value: Operand<'a>, scope: Scope<'_>) -> Operand<'a> {
        match self {
            Self::Identifier(_) if scope.coerce_text => value.coerced(),
            _ => value,
        }
    }
}
