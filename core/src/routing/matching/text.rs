//! The text of a value, as conditions, addresses and shard keys see it.

use std::fmt::{self, Write};

use smallvec::SmallVec;

use crate::message::Value;

/// Room for the text of a number.
#[derive(Default)]
pub(crate) struct Digits(SmallVec<[u8; 48]>);

impl Write for Digits {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// The text of `value`, which null lacks. Bytes are themselves. `digits` must be empty.
#[inline]
pub(crate) fn text_of<'a>(value: Value<'a>, digits: &'a mut Digits) -> Option<&'a [u8]> {
    match value {
        Value::Text(text) | Value::Bytes(text) | Value::Json(text) => return Some(text),
        Value::Null => return None,
        Value::Bool(flag) => return Some(if flag { b"true" } else { b"false" }),
        Value::Int(number) => digits.write_str(itoa::Buffer::new().format(number)).ok()?,
        Value::Float(number) => write!(digits, "{number}").ok()?,
    }
    Some(&digits.0)
}
