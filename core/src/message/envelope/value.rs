//! The typed value of a header, a property or a JSON field.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// A typed value, borrowed from its message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Present, with no value.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer of any wire width, signed or not.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// UTF-8 text. It is checked once, where it enters, and compared as bytes from then on.
    Text(&'a [u8]),
    /// Bytes that need not be text.
    Bytes(&'a [u8]),
    /// A list or a table, as JSON text.
    Json(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The value as a string, if it is text.
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => std::str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// The value as a number, if it is an integer that fits.
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::Int(number) => u64::try_from(number).ok(),
            _ => None,
        }
    }

    /// Appends the form that text-only protocols carry: null is empty and bytes are base64.
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Bool(true) => out.extend_from_slice(b"true"),
            Self::Bool(false) => out.extend_from_slice(b"false"),
            Self::Int(number) => {
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
            }
            Self::Float(number) => write!(out, "{number}").expect("a Vec takes every write"),
            Self::Text(text) | Self::Json(text) => out.extend_from_slice(text),
            Self::Bytes(bytes) => out.extend_from_slice(STANDARD.encode(bytes).as_bytes()),
        }
    }

    /// Text if `bytes` is UTF-8, and bytes otherwise.
    pub fn text_or_bytes(bytes: &'a [u8]) -> Self {
        if std::str::from_utf8(bytes).is_ok() {
            Self::Text(bytes)
        } else {
            Self::Bytes(bytes)
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number.into())
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Int(number.into())
    }
}

impl From<f64> for Value<'_> {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}
