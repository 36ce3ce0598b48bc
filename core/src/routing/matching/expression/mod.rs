//! CEL, in `when` and `expr`.
//!
//! The `cel` crate parses it. Its evaluator would need the whole payload as a tree, cannot bound memory, and keeps
//! whole and fractional numbers apart. So expressions run on a `machine` that reads only the fields that they name.

mod compile;
mod datum;
mod functions;
mod lower;
mod machine;
mod parse;
#[cfg(test)]
mod tests;
mod tree;
mod workshop;

use self::compile::Compiler;
use self::datum::Datum;
pub(super) use self::lower::Lowered;
use self::machine::evaluate;
use self::parse::Mistake;
use self::tree::Node;
use super::check::{Check, describe, shown_bare};
use super::field::Field;
use crate::message::json::Body;
use crate::message::{Envelope, Value};
use crate::ports::ReceiverPlan;
use crate::syntax::{Setting, Severity};

/// How many of its inputs an explanation shows.
const SHOWN_INPUTS_MAX: usize = 12;

/// A compiled expression.
pub(crate) struct Expression {
    root: Node,
    /// On one line, and with its variables unexpanded.
    pub written: String,
}

impl Expression {
    /// Compiles a `when`.
    pub fn read_condition(setting: &Setting<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        Self::compile(setting, receiver, true)
    }

    /// Compiles an `expr`.
    pub fn read(setting: &Setting<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        Self::compile(setting, receiver, false)
    }

    fn compile(setting: &Setting<'_>, receiver: &ReceiverPlan, is_condition: bool) -> Option<Self> {
        let text = setting.text_to_compile()?;
        let root = parse::parse(text).and_then(|(tree, places)| {
            let level_separator = receiver.level_separator.byte().into();
            let mut compiler = Compiler {
                setting,
                places: &places,
                level_separator,
                locals: Vec::new(),
            };
            if is_condition {
                compiler.condition(&tree)
            } else {
                compiler.compile(&tree)
            }
        });
        let report = |Mistake(offset, cause)| {
            let (name, column) = (setting.name, text[..offset].chars().count() + 1);
            setting.report_within(
                Severity::Error,
                offset,
                format!("column {column} of `{name}`: {cause}"),
            );
        };
        Some(Self {
            root: root.map_err(report).ok()?,
            written: shown_bare(setting),
        })
    }

    /// Whether it is true. One that fails, as for a missing field, is not.
    pub(super) fn holds(&self, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        evaluate(
            &self.root,
            envelope,
            body,
            |datum, shop| Ok(matches!(shop.open(datum)?, Datum::Bool(true))),
            |_| false,
        )
    }

    /// Gives `take` its value. If `keeps_json`, a value of the payload that is just passed on stays JSON text.
    pub fn value<T>(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        keeps_json: bool,
        take: impl FnOnce(Value<'_>) -> T,
    ) -> Result<T, String> {
        evaluate(
            &self.root,
            envelope,
            body,
            |datum, shop| {
                let is_json = matches!(datum, Datum::Json([b'[' | b'{', ..]))
                    || (keeps_json && matches!(datum, Datum::Json(_)));
                Ok(Ok(take(
                    match if is_json { datum } else { shop.open(datum)? } {
                        Datum::Null => Value::Null,
                        Datum::Bool(flag) => flag.into(),
                        Datum::Int(number) => Value::Int(number),
                        Datum::Float(number) => number.into(),
                        Datum::Bytes(bytes) => Value::Bytes(bytes),
                        nested @ (Datum::Json(_) | Datum::List(_) | Datum::Map(_)) => {
                            Value::Json(shop.json_of(nested)?)
                        }
                        other => shop.spell(other)?.into(),
                    },
                )))
            },
            |failure| Err(failure.to_string()),
        )
    }

    /// The result of a `when` in words.
    pub(super) fn check(&self, envelope: &Envelope, body: &mut Body<'_>) -> Check {
        let result = body.aside(|body| {
            self.value(envelope, body, false, |value| match value {
                Value::Bool(holds) => Ok(holds),
                other => Err(format!(
                    "{} is neither true nor false",
                    describe(Some(other))
                )),
            })
        });
        let (result, inputs) = (result.flatten(), self.inputs(envelope, body));
        let saw = match &result {
            Ok(holds) if inputs.is_empty() => holds.to_string(),
            Ok(_) => inputs,
            Err(cause) => format!("{inputs}, and {cause}"),
        };
        Check {
            test: self.written.clone(),
            saw,
            holds: result == Ok(true),
        }
    }

    /// Each part of the message that it names, with its value.
    pub fn inputs(&self, envelope: &Envelope, body: &mut Body<'_>) -> String {
        let mut named = Vec::new();
        self.root.walk(&mut |node| {
            let name = match node {
                Node::Field(_, written) | Node::Has(_, written) => written,
                Node::Headers => "headers",
                Node::Properties => "properties",
                Node::Levels(_) => "levels",
                Node::Now => "now",
                _ => return,
            };
            if named.len() < SHOWN_INPUTS_MAX && named.iter().all(|(known, _)| *known != name) {
                named.push((name, node));
            }
        });
        let shown = named.into_iter().map(|(name, node)| {
            let value = body.aside(|body| match node {
                Node::Field(field, _) | Node::Has(field, _) => {
                    describe(field.value(envelope, body))
                }
                _ => Self::of(node.clone())
                    .value(envelope, body, false, |value| describe(Some(value)))
                    .unwrap_or_else(|cause| cause),
            });
            format!("{name} = {value}")
        });
        shown.collect::<Vec<_>>().join(", ")
    }

    fn of(root: Node) -> Self {
        Self {
            root,
            written: String::new(),
        }
    }

    pub(super) fn reads_payload(&self) -> bool {
        let mut reads_payload = false;
        self.root.walk(&mut |node| {
            reads_payload |= matches!(
                node,
                Node::Field(Field::Payload(_), _) | Node::Has(Field::Payload(_), _)
            )
        });
        reads_payload
    }

    pub(super) fn identity(&self) -> String {
        format!("when {:?}", self.root)
    }

    /// Tests that hold when it does, as many of them as can be in the terms of `match`.
    pub(super) fn lower(&self, receiver: &ReceiverPlan) -> Lowered<Self> {
        lower::lower(&self.root, receiver.text_headers, &|node| {
            Self::of(node.clone())
        })
    }
}
