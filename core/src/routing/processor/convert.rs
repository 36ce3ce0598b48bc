//! The conversions of a mapping's `transform`.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

use crate::message::Value;
use crate::routing::matching::{Digits, text_of};

pub(super) const NOT_TEXT: &str = "its bytes are not UTF-8; use `transform: base64encode`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conversion {
    String,
    Int,
    Float,
    Bool,
    Base64Encode,
    Base64Decode,
}

impl Conversion {
    pub const CHOICES: &[(&str, Self)] = &[
        ("string", Self::String),
        ("int", Self::Int),
        ("float", Self::Float),
        ("bool", Self::Bool),
        ("base64encode", Self::Base64Encode),
        ("base64decode", Self::Base64Decode),
    ];

    /// The converted value, which may lie in `room`, or why there is none.
    pub fn apply<'a>(
        self,
        value: Value<'a>,
        room: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, &'static str> {
        room.clear();
        let mut digits = Digits::default();
        let text = text_of(value, &mut digits).ok_or("it is null")?;
        match self {
            Self::String => {
                str::from_utf8(text).map_err(|_| NOT_TEXT)?;
                room.extend_from_slice(text);
                Ok(Value::Text(room))
            }
            Self::Int => to_int(value, text)
                .filter(|number| (i64::MIN.into()..=u64::MAX.into()).contains(number))
                .map(Value::Int)
                .ok_or("it is no integer of up to 64 bits"),
            Self::Float => parse::<f64>(text)
                .filter(|number| number.is_finite())
                .map(Value::Float)
                .ok_or("it is no finite number"),
            Self::Bool => to_bool(value, text)
                .map(Value::Bool)
                .ok_or("it is neither true nor false"),
            Self::Base64Encode => {
                room.resize(text.len().div_ceil(3) * 4, 0);
                STANDARD
                    .encode_slice(text, room)
                    .expect("three bytes take four characters");
                Ok(Value::Text(room))
            }
            Self::Base64Decode => {
                let is_text = matches!(value, Value::Text(_) | Value::Bytes(_));
                if !is_text || STANDARD_PAD_INDIFFERENT.decode_vec(text, room).is_err() {
                    return Err("it is not base64 text");
                }
                Ok(Value::text_or_bytes(room))
            }
        }
    }
}

fn to_int(value: Value<'_>, text: &[u8]) -> Option<i128> {
    match value {
        Value::Bool(flag) => Some(flag.into()),
        Value::Float(number) => number.is_finite().then_some(number as i128),
        _ => parse(text),
    }
}

fn to_bool(value: Value<'_>, text: &[u8]) -> Option<bool> {
    match (value, text) {
        (Value::Int(number), _) => Some(number != 0),
        (Value::Float(number), _) => (!number.is_nan()).then_some(number != 0.0),
        (_, b"1" | b"t" | b"T" | b"true" | b"True" | b"TRUE") => Some(true),
        (_, b"0" | b"f" | b"F" | b"false" | b"False" | b"FALSE") => Some(false),
        _ => None,
    }
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
