//! Values as a selector sees them: SQL's NULL and truth values, with Java's numbers.

use std::cmp::Ordering;
use std::ops::Not;

use crate::message::Value;
use crate::routing::matching::number::Number;

/// A truth value. In this order, AND is the minimum and OR the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Truth {
    False,
    Unknown,
    True,
}

impl From<bool> for Truth {
    #[inline]
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl Not for Truth {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        match self {
            Self::False => Self::True,
            Self::Unknown => Self::Unknown,
            Self::True => Self::False,
        }
    }
}

/// A constant in a selector.
///
/// Text equals only the same text. A number equals the integers and floats that Java's `==` says
/// it does. With `coerce_text`, a number or a boolean also equals text that spells such a value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    Text(Box<str>),
    Int(i64),
    Float(f64),
    Bool(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Whether it needs numbers.
    #[inline]
    pub fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    #[inline]
    fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// The value of a term.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operand<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a [u8]),
    /// Unlike everything: bytes, a table, or the result of arithmetic on what is no number.
    Other,
}

impl<'a> From<Option<Value<'a>>> for Operand<'a> {
    #[inline]
    fn from(value: Option<Value<'a>>) -> Self {
        match value {
            None | Some(Value::Null) => Self::Null,
            Some(Value::Bool(flag)) => Self::Bool(flag),
            Some(Value::Int(number)) => Self::Number(Number::Int(number)),
            Some(Value::Float(number)) => Self::Number(Number::Float(number)),
            Some(Value::Text(text)) => Self::Text(text),
            Some(Value::Bytes(_) | Value::Json(_)) => Self::Other,
        }
    }
}

impl<'a> From<&'a Literal> for Operand<'a> {
    #[inline]
    fn from(literal: &'a Literal) -> Self {
        match literal {
            Literal::Text(text) => Self::Text(text.as_bytes()),
            Literal::Int(number) => Self::Number(Number::Int((*number).into())),
            Literal::Float(number) => Self::Number(Number::Float(*number)),
            Literal::Bool(flag) => Self::Bool(*flag),
        }
    }
}

impl Operand<'_> {
    /// The number or boolean that text spells, or else the operand as it is.
    #[inline]
    pub fn coerced(self) -> Self {
        match self {
            Self::Text(text) if text.eq_ignore_ascii_case(b"true") => Self::Bool(true),
            Self::Text(text) if text.eq_ignore_ascii_case(b"false") => Self::Bool(false),
            Self::Text(text) => Number::parse(text).map_or(self, Self::Number),
            _ => self,
        }
    }

    #[inline]
    pub fn compare(self, comparison: Comparison, other: Self) -> Truth {
        let differs = comparison == Comparison::NotEqual;
        Truth::from(match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Truth::Unknown,
            (Self::Number(left), Self::Number(right)) => {
                let order = match (left, right) {
                    (Number::Int(left), Number::Int(right)) => Some(left.cmp(&right)),
                    _ => double(left).partial_cmp(&double(right)),
                };
                order.map_or(differs, |order| comparison.accepts(order))
            }
            _ if comparison.orders() => false,
            (Self::Text(left), Self::Text(right)) => (left == right) != differs,
            (Self::Bool(left), Self::Bool(right)) => (left == right) != differs,
            _ => false,
        })
    }

    pub fn calculate(self, operator: Arithmetic, other: Self) -> Self {
        let (left, right) = match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Self::Null,
            (Self::Number(left), Self::Number(right)) => (left, right),
            _ => return Self::Other,
        };
        if let (Some(left), Some(right)) = (long(left), long(right)) {
            let result = match operator {
                Arithmetic::Add => left.wrapping_add(right),
                Arithmetic::Subtract => left.wrapping_sub(right),
                Arithmetic::Multiply => left.wrapping_mul(right),
                Arithmetic::Divide if right == 0 => return Self::Null,
                Arithmetic::Divide => left.wrapping_div(right),
            };
            return Self::Number(Number::Int(result.into()));
        }
        if let (Number::Int(_), Arithmetic::Divide, Number::Int(0)) = (left, operator, right) {
            return Self::Null;
        }
        let (left, right) = (double(left), double(right));
        Self::Number(Number::Float(match operator {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
        }))
    }
}

/// An integer that Java cannot hold, such as a large unsigned one, is calculated with as a double.
fn long(number: Number) -> Option<i64> {
    match number {
        Number::Int(number) => number.try_into().ok(),
        Number::Float(_) => None,
    }
}

#[inline]
fn double(number: Number) -> f64 {
    match number {
        Number::Int(number) => number as f64,
        Number::Float(number) => number,
    }
}
