//! A rule's `selector`, as one of its tests.

use super::check::shown_bare;
use super::clause::Clause;
use super::number::Number;
use super::probe::{Cover, Form, LookupKey, Origin, Probe};
use super::selector::{Identifier, Literal, Selector, Truth};
use super::{Check, Matcher};
use crate::message::{Envelope, Value};
use crate::ports::ReceiverPlan;
use crate::syntax::Section;

/// Below this, no two integers are promoted to the same double.
const DOUBLE_EXACT_END: f64 = (1u64 << 53) as f64;

pub(super) struct Selection {
    selector: Selector,
    coerce_text: bool,
    text: Box<str>,
    /// With its variables unexpanded.
    written: String,
}

impl Selection {
    /// Reads the selector of `rule`, unless it has none or an empty one.
    pub fn read(rule: &Section<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        let flag = rule.get(Matcher::COERCE_TEXT.name);
        let coerce_text = flag.as_ref().and_then(|flag| flag.flag()).unwrap_or(false);
        let Some(setting) = rule.get(Matcher::SELECTOR.name) else {
            if coerce_text && !rule.is_misspelt(Matcher::SELECTOR.name) {
                flag?.warn(
                    "`coerce_text` only applies to a `selector`, and there is none; remove it",
                );
            }
            return None;
        };
        let selector = Selector::read(&setting, coerce_text, receiver)?;
        let text = setting.text()?;
        (!text.trim().is_empty()).then(|| Self {
            selector,
            coerce_text,
            text: text.into(),
            written: shown_bare(&setting),
        })
    }

    #[inline]
    pub fn holds(&self, envelope: &Envelope) -> bool {
        self.selector.evaluate(envelope) == Truth::True
    }

    pub fn check(&self, envelope: &Envelope) -> Check {
        let (truth, mut saw) = (
            self.selector.evaluate(envelope),
            self.selector.seen(envelope),
        );
        if truth == Truth::Unknown {
            saw.push_str(", so it is UNKNOWN");
        }
        Check {
            test: self.written.clone(),
            saw,
            holds: truth == Truth::True,
        }
    }

    pub fn identity(&self) -> String {
        self.selector.identity()
    }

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

    fn cover(&self, identifier: &Identifier, literals: &[Literal]) -> Option<Cover> {
        let scalar = Form::JmsScalar {
            coerce_text: self.coerce_text,
        };
        let mut keys = Vec::new();
        let mut add = |form: Form, value: Value<'_>| {
            let origin = Origin::Identifier(identifier.clone());
            let key: Option<LookupKey> = form.key(value);
            keys.extend(key.map(|key| (Probe { origin, form }, key)));
        };
        for literal in literals {
            match *literal {
                Literal::Text(ref text) => add(Form::JmsText, (&**text).into()),
                Literal::Bool(flag) => add(scalar, flag.into()),
                Literal::Int(number) => {
                    add(scalar, number.into());
                    add(scalar, (number as f64).into());
                }
                Literal::Float(number) if number.abs() < DOUBLE_EXACT_END => {
                    add(scalar, number.into())
                }
                // It equals too many integers to list.
                Literal::Float(_) => return None,
            }
        }
        Some(Cover::new(keys))
    }
}

/// `value` as a selector compares it with a number or a boolean. A float that only one integer is
/// promoted to becomes that integer.
#[inline]
pub(super) fn jms_scalar(value: Value<'_>, coerce_text: bool) -> Option<Value<'static>> {
    let number = match value {
        Value::Bool(flag) => return Some(flag.into()),
        Value::Int(_) | Value::Float(_) => Number::of(value)?,
        Value::Text(text) if coerce_text => match Number::parse(text) {
            Some(number) => number,
            None if text.eq_ignore_ascii_case(b"true") => return Some(true.into()),
            None => return text.eq_ignore_ascii_case(b"false").then_some(false.into()),
        },
        _ => return None,
    };
    Some(match number {
        Number::Float(float) if float.abs() < DOUBLE_EXACT_END => number.canonical().value(),
        _ => number.value(),
    })
}
