//! The value of a condition. Its type decides how a field is compared with it.

use std::cmp::Ordering;

use foldhash::HashSet;

use super::number::Number;
use super::probe::{Form, LookupKey};
use super::slips::{Purpose, refuse_slip};
use super::{Digits, text_of};
use crate::message::Value;
use crate::syntax::Setting;

#[derive(Debug)]
pub(super) enum Literal {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<[u8]>),
}

impl Literal {
    /// Reads a value of `eq`, `ne` or `in`. `field_is_text` if the field can be nothing else.
    pub fn read_for_equality(setting: &Setting<'_>, field_is_text: bool) -> Option<Self> {
        refuse_slip(setting, Purpose::Comparing)?;
        let literal = Self::read(setting)?;
        let (written, shown) = (setting.text()?, setting.shown());
        match literal {
            Self::Number(Number::Float(number)) if number.to_string() != written => {
                setting.warn(format!(
                    "{shown} is read as a number, so it equals every other spelling of that number, \
                     as 1.10 equals 1.1; put it in quotes to compare text, or write its plain form"
                ));
            }
            Self::Bool(_) | Self::Null if field_is_text => setting.warn(format!(
                "{shown} is not read as text, but this field is always text, so the two are never \
                 equal; put the value in quotes"
            )),
            _ => {}
        }
        Some(literal)
    }

    /// Reads a value of `gt`, `lt`, `gte` or `lte`.
    pub fn read_for_order(setting: &Setting<'_>) -> Option<Self> {
        refuse_slip(setting, Purpose::Ordering)?;
        match Self::read(setting)? {
            Self::Null | Self::Bool(_) => {
                setting.error(format!(
                    "{} has no order; give a number, or text in quotes",
                    setting.shown()
                ));
                None
            }
            Self::Text(text) => {
                Some(Number::parse(text.trim_ascii()).map_or(Self::Text(text), Self::Number))
            }
            number => Some(number),
        }
    }

    fn read(setting: &Setting<'_>) -> Option<Self> {
        let written = setting.text()?;
        Some(match setting.value()? {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(number) => Self::Number(Number::Int(number)),
            Value::Float(number) => Self::Number(Number::Float(number)),
            // No header holds an integer beyond 64 bits, but a payload can.
            _ => match written.parse::<i128>() {
                Ok(number) if !setting.node.scalar()?.quoted && number.to_string() == written => {
                    Self::Number(Number::Int(number))
                }
                _ => Self::Text(written.as_bytes().into()),
            },
        })
    }

    /// The key that exactly the values which equal this have.
    pub fn key(&self) -> Option<(Form, LookupKey)> {
        let (form, value) = match self {
            Self::Null => (Form::Scalar, Value::Null),
            Self::Bool(flag) => (Form::Scalar, Value::Bool(*flag)),
            Self::Number(number) => (Form::Number, number.value()),
            Self::Text(text) => (Form::Text, Value::Text(text)),
        };
        Some((form, form.key(value)?))
    }

    /// Whether `value` equals this, or `None` where it is not the number or boolean that this needs.
    #[inline]
    pub fn equals(&self, value: Value<'_>) -> Option<bool> {
        match (self, value) {
            (Self::Text(text), _) => Some(text_of(value, &mut Digits::default()) == Some(text)),
            (Self::Number(_), _) => self.order_of(value).map(Ordering::is_eq),
            (Self::Bool(expected), Value::Bool(found)) => Some(*expected == found),
            (Self::Bool(_), _) => None,
            (Self::Null, _) => Some(value == Value::Null),
        }
    }

    /// Whether `value` is less or greater than this, where the two have an order. A number and other text have none.
    #[inline]
    pub fn order_of(&self, value: Value<'_>) -> Option<Ordering> {
        match self {
            Self::Number(number) => Number::of(value)?.compare(*number),
            Self::Text(bound) => match value {
                Value::Text(text) | Value::Bytes(text) if Number::parse(text).is_none() => {
                    Some(text.cmp(bound))
                }
                _ => None,
            },
            Self::Null | Self::Bool(_) => None,
        }
    }
}

/// The values of `in`.
pub(super) struct LiteralSet {
    literals: Box<[Literal]>,
    keys: Box<[(Form, HashSet<LookupKey>)]>,
}

impl LiteralSet {
    pub fn new(literals: Box<[Literal]>) -> Self {
        let mut keys: Vec<(Form, HashSet<LookupKey>)> = Vec::new();
        for (form, key) in literals.iter().filter_map(Literal::key) {
            match keys.iter_mut().find(|(known, _)| *known == form) {
                Some((_, set)) => _ = set.insert(key),
                None => keys.push((form, HashSet::from_iter([key]))),
            }
        }
        Self {
            literals,
            keys: keys.into(),
        }
    }

    pub fn literals(&self) -> &[Literal] {
        &self.literals
    }

    #[inline]
    pub fn contains(&self, value: Value<'_>) -> bool {
        self.keys
            .iter()
            .any(|(form, set)| form.with_key(value, |key| set.contains(key)) == Some(true))
    }
}
