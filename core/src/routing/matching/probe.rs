//! Equality as a lookup.
//!
//! Each way to compare has a [`Form`], which gives two values the same key exactly if it takes them
//! for equal. A test that needs a value to be one of a few can then be found in a hash table.

use smallvec::SmallVec;

use super::number::{DOUBLE_EXACT_END, Number};
use super::selector::Identifier;
use super::{Digits, Field, text_of};
use crate::message::json::Body;
use crate::message::{Envelope, Value};

/// A value in some [`Form`]. Most are short enough to lie in the table itself.
pub(crate) type LookupKey = SmallVec<[u8; 24]>;

/// A way to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// By the text of any value.
    Text,
    /// By the number that a value is or spells.
    Number,
    /// Text and bytes, by their bytes.
    String,
    /// Null, booleans, integers and floats, each equal only within its type.
    Scalar,
    /// All values are equal.
    Presence,
    /// Text alone.
    JmsText,
    /// Numbers and booleans, as a selector compares them.
    JmsScalar { coerce_text: bool },
}

impl Form {
    /// Calls `find` with the key of `value`, if it has one in this form.
    #[inline]
    pub fn with_key<T>(self, value: Value<'_>, find: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let value = match self {
            Self::Number => Number::of(value)?.canonical().value(),
            Self::JmsScalar { coerce_text } => jms_scalar(value, coerce_text)?,
            _ => value,
        };
        // The types of a form differ in length, so their keys need no tag.
        Some(match (self, value) {
            (Self::Text | Self::String, Value::Text(text) | Value::Bytes(text)) => find(text),
            (Self::Text, _) => find(text_of(value, &mut Digits::default())?),
            (Self::JmsText, Value::Text(text)) => find(text),
            (Self::JmsText | Self::String, _) => return None,
            (Self::Presence, _) | (_, Value::Null) => find(&[]),
            (_, Value::Int(number)) => find(&number.to_le_bytes()),
            (_, Value::Float(number)) => find(&number.to_le_bytes()),
            (_, Value::Bool(flag)) => find(&[flag.into()]),
            (_, Value::Text(_) | Value::Bytes(_) | Value::Json(_)) => return None,
        })
    }

    pub fn key(self, value: Value<'_>) -> Option<LookupKey> {
        self.with_key(value, LookupKey::from_slice)
    }
}

/// Where a key is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Field(Field),
    Identifier(Identifier),
}

/// A part of a message, compared in one way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Probe {
    pub origin: Origin,
    pub form: Form,
}

impl Probe {
    /// Calls `find` with the message's key, if it has one.
    #[inline]
    pub fn with_key<T>(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        find: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let value = match &self.origin {
            Origin::Field(field) => field.value(envelope, body),
            Origin::Identifier(identifier) => identifier.value(envelope),
        };
        self.form.with_key(value?, find)
    }
}

/// A test as a lookup: it holds exactly if the message has one of these keys.
#[derive(Clone, Debug)]
pub(super) struct Cover {
    /// The keys of each are sorted and distinct.
    pub parts: Vec<(Probe, Vec<LookupKey>)>,
}

impl Cover {
    pub fn new(keys: impl IntoIterator<Item = (Probe, LookupKey)>) -> Self {
        let mut parts: Vec<(Probe, Vec<LookupKey>)> = Vec::new();
        let mut positions = foldhash::HashMap::default();
        for (probe, key) in keys {
            let position = *positions.entry(probe).or_insert_with_key(|probe| {
                parts.push((probe.clone(), Vec::new()));
                parts.len() - 1
            });
            parts[position].1.push(key);
        }
        for (_, keys) in &mut parts {
            keys.sort_unstable();
            keys.dedup();
        }
        Self { parts }
    }

    #[inline]
    pub fn holds(&self, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        self.parts.iter().any(|(probe, keys)| {
            let is_listed =
                |key: &[u8]| keys.binary_search_by(|listed| listed[..].cmp(key)).is_ok();
            probe.with_key(envelope, body, is_listed) == Some(true)
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = (&Probe, &LookupKey)> {
        self.parts
            .iter()
            .flat_map(|(probe, keys)| keys.iter().map(move |key| (probe, key)))
    }

    pub fn key_count(&self) -> usize {
        self.parts.iter().map(|(_, keys)| keys.len()).sum()
    }

    /// Whether a message that has one of these keys has one of `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.parts.iter().all(|(probe, keys)| {
            other.parts.iter().any(|(wider, wider_keys)| {
                let is_listed = |key| wider_keys.binary_search(key).is_ok();
                wider.origin == probe.origin
                    && (wider.form == Form::Presence
                        || wider.form == probe.form && keys.iter().all(is_listed))
            })
        })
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
