//! From the text of one JSON value to a [`Value`].

use std::mem;

use simd_json::{ErrorType, Node, StaticNode, Tape};

use super::{text, wide_numbers};
use crate::message::{Value, words};

/// Any integer with this many digits fits 64 bits.
const DIGITS_MAX: usize = 18;

/// The memory that decoding reuses.
#[derive(Default)]
pub(super) struct Decoder {
    parser: Option<simd_json::Buffers>,
    /// simd-json decodes strings in place, so it works on copies.
    pub copy: Vec<u8>,
    quoted_copy: Vec<u8>,
    nodes: Vec<Node<'static>>,
    decoded: Vec<u8>,
}

impl Decoder {
    /// `None` unless `json` is one valid value. An array or an object is written out as compact JSON.
    #[inline]
    pub fn decode<'a>(&'a mut self, json: &'a [u8]) -> Option<Value<'a>> {
        match json {
            [b'"', text @ .., b'"'] if words::is_printable_ascii_without(text, *b"\"\\") => {
                Some(Value::Text(text))
            }
            b"true" => Some(true.into()),
            b"false" => Some(false.into()),
            b"null" => Some(Value::Null),
            _ => plain_number(json).or_else(|| self.parse(json)),
        }
    }

    #[inline(never)]
    fn parse(&mut self, json: &[u8]) -> Option<Value<'_>> {
        // simd-json takes a NUL for the end of a number or a word.
        if memchr::memchr(0, json).is_some() {
            return None;
        }
        // The outline has applied the limit on depth.
        let parser = (self.parser)
            .get_or_insert_with(|| simd_json::Buffers::with_max_depth(json.len(), usize::MAX));
        let mut tape = Tape(mem::take(&mut self.nodes));
        self.copy.clear();
        self.copy.extend_from_slice(json);
        let mut result = simd_json::fill_tape(&mut self.copy, parser, &mut tape);
        let blames_a_number = result.as_ref().is_err_and(|error| {
            matches!(
                error.error(),
                ErrorType::InvalidNumber | ErrorType::InvalidExponent
            )
        });
        if blames_a_number && wide_numbers::quote(json, &mut self.quoted_copy) {
            result = simd_json::fill_tape(&mut self.quoted_copy, parser, &mut tape);
        }
        let decoded = &mut self.decoded;
        decoded.clear();
        let value = result.ok().and(tape.0.first()).map(|first| match *first {
            Node::String(text) => {
                decoded.extend_from_slice(text.as_bytes());
                Value::Text(decoded)
            }
            Node::Static(StaticNode::Null) => Value::Null,
            Node::Static(StaticNode::Bool(flag)) => flag.into(),
            Node::Static(StaticNode::I64(number)) => number.into(),
            Node::Static(StaticNode::U64(number)) => number.into(),
            Node::Static(StaticNode::F64(number)) => number.into(),
            Node::Array { .. } | Node::Object { .. } => {
                text::write_nodes(&tape.0, decoded);
                Value::Json(decoded)
            }
        });
        self.nodes = tape.reset().0;
        value
    }
}

/// A short number without an exponent.
#[inline]
fn plain_number(json: &[u8]) -> Option<Value<'static>> {
    let unsigned = json.strip_prefix(b"-").unwrap_or(json);
    let count = unsigned
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let (whole, rest) = unsigned.split_at(count);
    if unsigned.len() > DIGITS_MAX || matches!(whole, [] | [b'0', _, ..]) {
        return None;
    }
    match rest {
        [] => {
            let size = (whole.iter()).fold(0, |size, digit| size * 10 + i64::from(digit - b'0'));
            Some(Value::from(if json[0] == b'-' { -size } else { size }))
        }
        [b'.', fraction @ ..]
            if !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit) =>
        {
            str::from_utf8(json).ok()?.parse().ok().map(Value::Float)
        }
        _ => None,
    }
}
