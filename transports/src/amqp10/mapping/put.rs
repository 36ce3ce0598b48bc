//! Writing the type system.

use shardbridge_core::message::Value;

use super::item::code::*;

/// Appends a binary, a string or a symbol.
#[inline]
pub fn put_variable(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(size) => out.extend([code, size]),
        Err(_) => put_fixed(out, code | WIDE, (bytes.len() as u32).to_be_bytes()),
    }
    out.extend_from_slice(bytes);
}

#[inline]
pub fn put_fixed<const N: usize>(out: &mut Vec<u8>, code: u8, bytes: [u8; N]) {
    out.push(code);
    out.extend(bytes);
}

/// Appends a value as a simple type. `None`, with nothing appended, if there is none for it.
#[inline]
pub fn put_typed(out: &mut Vec<u8>, value: Value<'_>) -> Option<()> {
    match value {
        Value::Null => out.push(NULL),
        Value::Bool(flag) => out.push(if flag { TRUE } else { FALSE }),
        Value::Int(number) => match i64::try_from(number) {
            Ok(number) => put_fixed(out, LONG, number.to_be_bytes()),
            Err(_) => put_fixed(out, ULONG, value.as_u64()?.to_be_bytes()),
        },
        // Erlang has no such numbers, and older brokers close the connection over one.
        Value::Float(number) if !number.is_finite() => return None,
        Value::Float(number) => put_fixed(out, DOUBLE, number.to_be_bytes()),
        Value::Text(text) => put_variable(out, STRING, text),
        Value::Bytes(bytes) => put_variable(out, BINARY, bytes),
        Value::Json(_) => return None,
    }
    Some(())
}

/// Appends a value. False if it had to become text.
#[inline]
pub fn put_value(out: &mut Vec<u8>, value: Value<'_>) -> bool {
    let is_typed = put_typed(out, value).is_some();
    if !is_typed {
        let mut text = Vec::new();
        value.write_text(&mut text);
        put_variable(out, STRING, &text);
    }
    is_typed
}

/// A list or a map that is being written.
pub struct Compound {
    size_at: usize,
}

impl Compound {
    #[inline]
    pub fn begin(out: &mut Vec<u8>, code: u8) -> Self {
        let size_at = out.len() + 1;
        put_fixed(out, code | WIDE, [0; 8]);
        Self { size_at }
    }

    /// `count` is of keys and values together.
    #[inline]
    pub fn end(self, out: &mut [u8], count: usize) {
        let (size, rest) = out[self.size_at..].split_at_mut(4);
        size.copy_from_slice(&(rest.len() as u32).to_be_bytes());
        rest[..4].copy_from_slice(&(count as u32).to_be_bytes());
    }
}
