//! The values of expressions, and the ways in which one can fail.

use std::fmt;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::message::json::Flaw;
use crate::message::{Value, excerpt};
use crate::routing::matching::number::Number;

/// A value. What it points at lies in the message, in the expression, or in the arena of one evaluation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    List(&'a [Self]),
    /// Of repeated keys the last counts.
    Map(&'a [(&'a str, Self)]),
    Time(Timestamp),
    Span(SignedDuration),
    Zone(&'a TimeZone),
    /// JSON that nothing has looked into yet. If nothing does, it is written out digit for digit.
    Json(&'a [u8]),
}

/// Why an expression has no value.
#[derive(Debug)]
pub(super) enum Failure<'a> {
    /// What is not there, as it was written.
    Missing(&'a str),
    /// The values do not suit the operation, which whoever knows its name will spell out.
    Unsuitable,
    Wrong(String),
    Flawed(Flaw),
}

pub(super) type Outcome<'a, T = Datum<'a>> = Result<T, Failure<'a>>;

impl Failure<'_> {
    pub fn wrong(cause: impl ToString) -> Self {
        Self::Wrong(cause.to_string())
    }

    /// Spells out [`Unsuitable`](Self::Unsuitable).
    pub fn of(self, operation: &str, operands: &[Datum<'_>]) -> Self {
        let Self::Unsuitable = self else { return self };
        let shown = Vec::from_iter(operands.iter().map(Datum::to_string));
        Self::Wrong(format!("`{operation}` cannot take {}", shown.join(" and ")))
    }
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => write!(formatter, "{} is missing", excerpt(name.as_bytes())),
            Self::Unsuitable => formatter.write_str("a value has the wrong type"),
            Self::Wrong(cause) => formatter.write_str(cause),
            Self::Flawed(Flaw::TooMuchWork) => formatter.write_str("it takes too much work"),
            Self::Flawed(_) => formatter.write_str("the payload cannot be read"),
        }
    }
}

/// For messages.
impl fmt::Display for Datum<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Bool(flag) => flag.fmt(formatter),
            Self::Int(number) => number.fmt(formatter),
            Self::Float(number) => write!(formatter, "{number:?}"),
            Self::Text(text) => formatter.write_str(&excerpt(text.as_bytes())),
            other => write!(formatter, "a value of type {}", other.type_name()),
        }
    }
}

impl<'a> Datum<'a> {
    pub fn of_value(value: Value<'a>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::Float(number),
            Value::Text(text) => str::from_utf8(text).map_or(Self::Bytes(text), Self::Text),
            Value::Bytes(bytes) => Self::Bytes(bytes),
            Value::Json(json) => Self::Json(json.trim_ascii()),
        }
    }

    pub fn of_number(number: Number) -> Self {
        Self::of_value(number.value())
    }

    /// A result of arithmetic, which must fit a signed or an unsigned 64 bits.
    pub fn whole(number: Option<i128>) -> Outcome<'a> {
        let fitting = number.filter(|number| (i64::MIN.into()..=u64::MAX.into()).contains(number));
        fitting
            .map(Self::Int)
            .ok_or_else(|| Failure::wrong("the result is no integer of up to 64 bits"))
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "double",
            Self::Text(_) | Self::Zone(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Time(_) => "timestamp",
            Self::Span(_) => "duration",
            Self::Json(_) => "dyn",
        }
    }

    /// The number that it is, or that its text spells.
    #[inline]
    pub fn number(self) -> Outcome<'a, Number> {
        match self {
            Self::Int(number) => Ok(Number::Int(number)),
            Self::Float(number) => Ok(Number::Float(number)),
            _ => Number::parse(self.bytes()?).ok_or(Failure::Unsuitable),
        }
    }

    pub fn float(self) -> Outcome<'a, f64> {
        Ok(match self.number()? {
            Number::Int(number) => number as f64,
            Number::Float(number) => number,
        })
    }

    /// A number without a fraction.
    pub fn integer(self) -> Outcome<'a, i128> {
        match self.number()?.canonical() {
            Number::Int(number) => Ok(number),
            Number::Float(_) => Err(Failure::Unsuitable),
        }
    }

    pub fn text(self) -> Outcome<'a, &'a str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => str::from_utf8(self.bytes()?).or(Err(Failure::Unsuitable)),
        }
    }

    #[inline]
    pub fn bytes(self) -> Outcome<'a, &'a [u8]> {
        match self {
            Self::Text(text) => Ok(text.as_bytes()),
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Failure::Unsuitable),
        }
    }

    pub fn list(self) -> Outcome<'a, &'a [Self]> {
        match self {
            Self::List(items) => Ok(items),
            _ => Err(Failure::Unsuitable),
        }
    }

    /// The time that it is, or that its text spells.
    pub fn time(self) -> Outcome<'a, Timestamp> {
        match self {
            Self::Time(time) => Ok(time),
            _ => self.text()?.parse().or(Err(Failure::Unsuitable)),
        }
    }

    /// What going through it once costs.
    #[inline]
    pub fn size_bytes(self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) | Self::Json(bytes) => bytes.len(),
            Self::List(items) => size_of_val(items),
            Self::Map(entries) => size_of_val(entries),
            _ => 0,
        }
    }
}
