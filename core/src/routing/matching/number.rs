//! Numbers that compare exactly, whether they are integers or floats.

use std::cmp::Ordering;

use crate::message::Value;

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    /// `value` if it is a number, or the number that its text spells.
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(number) => Some(Self::Int(number)),
            Value::Float(number) => Some(Self::Float(number)),
            Value::Text(text) | Value::Bytes(text) => Self::parse(text),
            Value::Null | Value::Bool(_) | Value::Json(_) => None,
        }
    }

    /// Reads decimal notation only: `inf` and `NaN` are words.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let in_number = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        let text = text
            .iter()
            .all(in_number)
            .then(|| str::from_utf8(text))?
            .ok()?;
        text.parse()
            .map(Self::Int)
            .or_else(|_| text.parse().map(Self::Float))
            .ok()
    }

    /// Whether `written` is the shortest spelling of `float`, with or without a closing `.0`.
    pub fn is_plain(float: f64, written: &str) -> bool {
        float.to_string() == written.strip_suffix(".0").unwrap_or(written)
    }

    pub fn value(self) -> Value<'static> {
        match self {
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
        }
    }

    /// The same number, as an integer if one equals it.
    #[inline]
    pub fn canonical(self) -> Self {
        match self {
            Self::Float(float) if compare_mixed(float as i128, float) == Some(Ordering::Equal) => {
                Self::Int(float as i128)
            }
            _ => self,
        }
    }

    /// The order of the two, which NaN lacks.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
            (Self::Int(left), Self::Float(right)) => compare_mixed(left, right),
            (Self::Float(left), Self::Int(right)) => {
                compare_mixed(right, left).map(Ordering::reverse)
            }
        }
    }
}

fn compare_mixed(integer: i128, float: f64) -> Option<Ordering> {
    // Rounding keeps order, so only a tie needs a closer look, and then the float is whole.
    Some(match (integer as f64).partial_cmp(&float)? {
        // `i128::MAX` rounds up to 2^127, which no i128 reaches.
        Ordering::Equal if float == i128::MAX as f64 => Ordering::Less,
        Ordering::Equal => integer.cmp(&(float as i128)),
        order => order,
    })
}

/// Below this, no two integers are promoted to the same double.
pub(super) const DOUBLE_EXACT_END: f64 = (1u64 << 53) as f64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_and_floats_compare_without_rounding() {
        for (left, right, order) in [
            ("9007199254740993", "9007199254740992.0", Ordering::Greater),
            ("9007199254740992", "9007199254740992.0", Ordering::Equal),
            ("-1", "-0.5", Ordering::Less),
            ("0", "-0.0", Ordering::Equal),
            (
                &i128::MAX.to_string(),
                "170141183460469231731687303715884105728",
                Ordering::Less,
            ),
            (&i128::MIN.to_string(), "-1e999", Ordering::Greater),
        ] {
            let [left, right] = [left, right].map(|text| Number::parse(text.as_bytes()).unwrap());
            assert_eq!(left.compare(right), Some(order), "{left:?} {right:?}");
            assert_eq!(right.compare(left), Some(order.reverse()));
        }
    }

    #[test]
    fn words_are_no_numbers() {
        for text in [
            "", "inf", "NaN", "infinity", "0x10", "5 ", "1_000", "e", "-", "1.2.3",
        ] {
            assert!(Number::parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
