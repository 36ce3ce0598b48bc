//! Jakarta Messaging selectors: SQL-like conditions on headers, in three-valued logic.
//!
//! [`lexer`] and [`parser`] turn the text into an [`expression`], which is evaluated as it stands.

mod expression;
mod identifier;
mod lexer;
mod like;
mod numeral;
mod operand;
mod parser;
mod predicates;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::message::{Envelope, Value, excerpt};
use crate::ports::ReceiverPlan;
use crate::syntax::{Setting, Severity};
use expression::{Condition, Scope};
pub(crate) use identifier::Identifier;
pub(crate) use operand::{Literal, Truth};
use parser::Parsed;

const SIZE_BYTES_MAX: usize = 64 << 10;

/// A compiled selector.
pub(crate) struct Selector {
    condition: Condition,
    /// Each once, in the order of the text.
    identifiers: Box<[Identifier]>,
    coerce_text: bool,
    /// The warnings that are yet to be reported.
    doubts: Vec<SelectorError>,
}

/// What is wrong in a selector, and where. It never quotes the text, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SelectorError {
    /// The place in the selector.
    pub offset_bytes: usize,
    /// The cause and the fix.
    pub message: String,
}

impl SelectorError {
    fn new(offset_bytes: usize, message: impl Into<String>) -> Self {
        Self {
            offset_bytes,
            message: message.into(),
        }
    }

    /// The column in `text`, the selector, in characters from 1.
    pub fn column(&self, text: &str) -> usize {
        text[..self.offset_bytes].chars().count() + 1
    }

    fn report(&self, severity: Severity, setting: &Setting<'_>, text: &str) {
        let has_variables = (setting.node.scalar()).is_some_and(|scalar| scalar.written.is_some());
        let rest = &text[self.offset_bytes..];
        let near = match rest.trim_end() {
            "" => " (its end)".into(),
            _ if has_variables => " (with variables expanded)".into(),
            rest => {
                let shown = &rest[..rest.floor_char_boundary(24)];
                let ellipsis = if shown.len() < rest.len() { "..." } else { "" };
                format!(" (at {shown:?}{ellipsis})")
            }
        };
        let column = self.column(text);
        let message = format!("column {column} of the selector{near}: {self}");
        setting.report_within(severity, self.offset_bytes, message);
    }
}

impl fmt::Display for SelectorError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl Selector {
    /// Reads a selector for messages from `receiver`, and warns of tests that cannot work as meant.
    pub fn read(setting: &Setting<'_>, coerce_text: bool, receiver: &ReceiverPlan) -> Option<Self> {
        let text = setting.text_to_compile()?;
        let mut selector = Self::parse(text, coerce_text)
            .map_err(|error| error.report(Severity::Error, setting, text))
            .ok()?;
        for doubt in std::mem::take(&mut selector.doubts) {
            if doubt.message != parser::TEXT_HEADER || (receiver.text_headers && !coerce_text) {
                doubt.report(Severity::Warning, setting, text);
            }
        }
        Some(selector)
    }

    /// Compiles `text`. With `coerce_text`, text serves as the number or boolean that it spells.
    pub fn parse(text: &str, coerce_text: bool) -> Result<Self, SelectorError> {
        if text.len() > SIZE_BYTES_MAX {
            return Err(SelectorError::new(
                text.floor_char_boundary(SIZE_BYTES_MAX),
                "the selector exceeds the limit of 64 KiB; split it over several rules",
            ));
        }
        let Parsed {
            condition,
            identifiers,
            doubts,
        } = parser::parse(text)?;
        Ok(Self {
            condition,
            identifiers: identifiers.into(),
            coerce_text,
            doubts,
        })
    }

    /// The selector's verdict on a message. Only [`Truth::True`] selects it.
    #[inline]
    pub fn evaluate(&self, envelope: &Envelope) -> Truth {
        self.condition.evaluate(Scope {
            envelope,
            coerce_text: self.coerce_text,
        })
    }

    /// The selector's identifiers with their values, as in `region = "eu", qty = NULL`.
    pub fn seen(&self, envelope: &Envelope) -> String {
        const SHOWN_MAX: usize = 16;
        let shown = self.identifiers.iter().take(SHOWN_MAX).map(|identifier| {
            let value = match identifier.value(envelope) {
                None | Some(Value::Null) => "NULL".into(),
                Some(Value::Bool(flag)) => flag.to_string(),
                Some(Value::Int(number)) => number.to_string(),
                Some(Value::Float(number)) => format!("{number:?}"),
                Some(Value::Text(text)) => excerpt(text),
                Some(Value::Bytes(bytes)) => format!("bytes {}", excerpt(bytes)),
                Some(Value::Json(json)) => format!("JSON {}", excerpt(json)),
            };
            format!("{identifier} = {value}")
        });
        let hidden = self.identifiers.len().saturating_sub(SHOWN_MAX);
        let rest = (hidden > 0).then(|| format!("and {hidden} more"));
        shown.chain(rest).collect::<Vec<_>>().join(", ")
    }

    /// The conditions that are ANDed at the top, each as a selector that is only good to evaluate.
    pub fn into_conjuncts(self) -> Vec<Self> {
        let (mut pending, mut conjuncts) = (vec![self.condition], Vec::new());
        while let Some(condition) = pending.pop() {
            match condition {
                Condition::All(conditions) => pending.extend(conditions.into_iter().rev()),
                condition => conjuncts.push(Self {
                    condition,
                    identifiers: Box::default(),
                    coerce_text: self.coerce_text,
                    doubts: Vec::new(),
                }),
            }
        }
        conjuncts
    }

    /// Selectors with the same identity select the same messages.
    pub fn identity(&self) -> String {
        format!("selector {} {:?}", self.coerce_text, self.condition)
    }

    /// Identifiers that equal one of their [`Literal`]s in every message that is selected.
    pub fn necessary_equalities(&self) -> Vec<(Identifier, Vec<Literal>)> {
        let mut found = Vec::new();
        self.condition.collect_equalities(&mut found);
        found
    }
}
