//! The `match:` language: a field, an operator and a value.

mod analysis;

use std::cmp::Ordering;

use memchr::memmem::Finder;

use super::check::{shown_bare, shown_typed};
use super::literal::{Literal, LiteralSet};
use super::pattern::Pattern;
use super::slips::{Purpose, refuse_slip};
use super::{Check, Digits, Field, describe, text_of};
use crate::message::json::Body;
use crate::message::{Envelope, Value};
use crate::ports::ReceiverPlan;
use crate::syntax::{Content, Key, Section, Setting, Shape};

#[derive(Clone, Copy)]
enum Operator {
    Eq,
    Ne,
    Prefix,
    Contains,
    Regex,
    Order(fn(Ordering) -> bool),
    Exists,
    In,
}

const OPERATORS: [(&str, Operator); 11] = [
    ("eq", Operator::Eq),
    ("ne", Operator::Ne),
    ("prefix", Operator::Prefix),
    ("contains", Operator::Contains),
    ("regex", Operator::Regex),
    ("gt", Operator::Order(Ordering::is_gt)),
    ("lt", Operator::Order(Ordering::is_lt)),
    ("gte", Operator::Order(Ordering::is_ge)),
    ("lte", Operator::Order(Ordering::is_le)),
    ("exists", Operator::Exists),
    ("in", Operator::In),
];

/// One item of a `match` list.
pub(super) struct Condition {
    field: Field,
    test: Test,
    written: String,
}

pub(super) enum Test {
    Equal(Literal),
    Unequal(Literal),
    /// Unlike `Unequal`, it also holds for a value of another type.
    Different(Literal),
    Prefix(Box<[u8]>),
    Contains(Box<Finder<'static>>),
    Regex(Box<Pattern>),
    Order(Literal, fn(Ordering) -> bool),
    Exists(bool),
    In(LiteralSet),
}

impl Condition {
    pub const KEYS: &[Key] = &[
        Key::new(
            "field",
            Shape::Text,
            "`subject`, `source`, `header.NAME`, a header's name, `properties.NAME` or a `$.` path.",
        ),
        Key::new(
            "operator",
            Shape::Choice(&[
                "eq", "ne", "prefix", "contains", "regex", "gt", "lt", "gte", "lte", "exists", "in",
            ]),
            "How the field is tested.",
        ),
        Key::new(
            "value",
            Shape::Any,
            "What the field is compared with. Its type decides how.",
        ),
    ];

    /// One that no user wrote, and no explanation shows.
    pub fn new(field: Field, test: Test) -> Self {
        Self {
            field,
            test,
            written: String::new(),
        }
    }

    pub fn read(entry: &Section<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        let field = entry
            .require("field", "header.region")
            .and_then(|name| Field::read(&name));
        let field_is_text = match field {
            Some(Field::Subject | Field::Source | Field::MqttTopic) => true,
            Some(Field::Header(_)) => receiver.text_headers,
            Some(Field::Property(_) | Field::Payload(_)) | None => false,
        };
        let test = Test::read(entry, field_is_text);
        Some(Self {
            field: field?,
            test: test?,
            written: written(entry),
        })
    }

    pub fn check(&self, envelope: &Envelope, body: &mut Body<'_>) -> Check {
        Check {
            test: self.written.clone(),
            saw: describe(self.field.value(envelope, body)),
            holds: self.holds(envelope, body),
        }
    }

    #[inline]
    pub fn holds(&self, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        match self.test {
            Test::Exists(wanted) => self.field.exists(envelope, body) == wanted,
            _ => self
                .field
                .value(envelope, body)
                .is_some_and(|value| self.test.accepts(value)),
        }
    }
}

impl Test {
    fn read(entry: &Section<'_>, field_is_text: bool) -> Option<Self> {
        let operator = entry.require("operator", "eq")?.choice(&OPERATORS)?;
        // `value: null` is a value, while a `value:` with nothing after it was forgotten.
        let spelled_null = entry.entries().find(|setting| {
            setting.name == "value"
                && setting.node.is_null()
                && setting.text().is_some_and(|text| !text.is_empty())
        });
        let value = |example| spelled_null.or_else(|| entry.require("value", example));
        let literal = |value: &Setting<'_>| Literal::read_for_equality(value, field_is_text);
        Some(match operator {
            Operator::Eq => Self::Equal(literal(&single(value("eu")?)?)?),
            Operator::Ne => Self::Unequal(literal(&single(value("eu")?)?)?),
            Operator::Prefix => Self::Prefix(text(value("eu-")?)?.as_bytes().into()),
            Operator::Contains => {
                Self::Contains(Finder::new(text(value("west")?)?).into_owned().into())
            }
            Operator::Regex => Self::Regex(Pattern::read(&value("'^eu-'")?)?.into()),
            Operator::Order(accepts) => {
                Self::Order(Literal::read_for_order(&value("5")?)?, accepts)
            }
            Operator::Exists => Self::Exists(
                entry
                    .get("value")
                    .map_or(Some(true), |wanted| wanted.flag())?,
            ),
            Operator::In => {
                let list = value("[eu, us]")?;
                if matches!(&list.node.content, Content::List(items) if items.is_empty()) {
                    list.warn("the list is empty, so the condition never holds; add values");
                }
                Self::In(LiteralSet::new(
                    list.list().iter().filter_map(literal).collect(),
                ))
            }
        })
    }

    #[inline]
    fn accepts(&self, value: Value<'_>) -> bool {
        match self {
            Self::Equal(literal) => literal.equals(value) == Some(true),
            Self::Unequal(literal) => literal.equals(value) == Some(false),
            Self::Different(literal) => literal.equals(value) != Some(true),
            Self::Prefix(prefix) => text_is(value, |text| text.starts_with(prefix)),
            Self::Contains(finder) => text_is(value, |text| finder.find(text).is_some()),
            Self::Regex(regex) => text_is(value, |text| regex.is_match(text)),
            Self::Order(literal, accepts) => literal.order_of(value).is_some_and(accepts),
            Self::Exists(wanted) => *wanted,
            Self::In(set) => set.contains(value),
        }
    }
}

#[inline]
fn text_is(value: Value<'_>, test: impl FnOnce(&[u8]) -> bool) -> bool {
    text_of(value, &mut Digits::default()).is_some_and(test)
}

fn text(value: Setting<'_>) -> Option<&str> {
    refuse_slip(&value, Purpose::Comparing)?;
    single(value)?.text()
}

fn single(value: Setting<'_>) -> Option<Setting<'_>> {
    if matches!(value.node.content, Content::List(_)) {
        value.error("this operator takes one value; for a list use `operator: in`");
        return None;
    }
    Some(value)
}

/// A condition on one line, such as `$.qty gt 3`.
fn written(entry: &Section<'_>) -> String {
    let part = |name| entry.entries().find(|setting| setting.name == name);
    let words = [part("field"), part("operator")].into_iter().flatten();
    let words = words
        .map(|word| shown_bare(&word))
        .chain(part("value").as_ref().map(shown_typed));
    words.collect::<Vec<_>>().join(" ")
}
