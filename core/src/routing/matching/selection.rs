//! A rule's `selector`, as one of its tests.

use super::check::shown_bare;
use super::number::DOUBLE_EXACT_END;
use super::probe::{Cover, Form, LookupKey, Origin, Probe};
use super::selector::{Identifier, Literal, Selector, Truth};
use super::{Check, Matcher};
use crate::message::{Envelope, Value};
use crate::ports::ReceiverPlan;
use crate::syntax::Section;

pub(super) struct Selection {
    pub(super) selector: Selector,
    pub(super) coerce_text: bool,
    pub(super) text: Box<str>,
    /// With its variables unexpanded.
    pub(super) written: String,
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

    pub(super) fn cover(&self, identifier: &Identifier, literals: &[Literal]) -> Option<Cover> {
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
