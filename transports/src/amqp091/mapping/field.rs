//! The values of a field table, with the type letters that RabbitMQ uses.

use std::io::Write;

use serde_json::Value as Json;
use shardbridge_core::message::Value;

use crate::amqp091::wire::{Reader, SHORT_STRING_BYTES_MAX, put_short_string, put_sized};

/// How deep tables and lists are converted.
const NESTING_MAX: usize = 64;

/// A value as it is on the wire.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// All of it, from the type letter on.
    pub raw: &'a [u8],
    content: Content<'a>,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Scalar(Value<'a>),
    List(Reader<'a>),
    Table(Reader<'a>),
}

impl<'a> Field<'a> {
    /// Reads a name and its value.
    #[inline]
    pub fn read_entry(table: &mut Reader<'a>) -> Option<(&'a [u8], Self)> {
        Some((table.short_string()?, Self::read(table)?))
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let start = reader.0;
        let content = match reader.octet()? {
            b'A' => Content::List(Reader(reader.long_string()?)),
            b'F' => Content::Table(Reader(reader.long_string()?)),
            letter => Content::Scalar(read_scalar(letter, reader)?),
        };
        let raw = &start[..start.len() - reader.0.len()];
        Some(Self { raw, content })
    }

    /// Whether [`put_value`] writes its value just so.
    #[inline]
    pub fn is_canonical(&self) -> bool {
        match (self.raw[0], self.content) {
            (b'S', Content::Scalar(Value::Text(_))) | (b'V' | b't' | b'l' | b'x', _) => true,
            (b'd', Content::Scalar(Value::Float(number))) => number.is_finite(),
            _ => false,
        }
    }

    /// The value for an envelope. A list or a table becomes JSON in `json`, or failing that stays bytes.
    #[inline]
    pub fn value<'b>(&self, json: &'b mut Vec<u8>) -> Value<'b>
    where
        'a: 'b,
    {
        if let Content::Scalar(value) = self.content {
            return value;
        }
        json.clear();
        match self.write_json(json, 0) {
            Some(()) => Value::Json(json),
            None => Value::Bytes(self.raw),
        }
    }

    /// Whether it is what `value` was read from.
    pub fn holds(&self, value: Value<'_>, json: &mut Vec<u8>) -> bool {
        match (self.value(json), value) {
            (Value::Float(own), Value::Float(other)) => own.to_bits() == other.to_bits(),
            (own, _) => own == value,
        }
    }

    fn write_json(&self, out: &mut Vec<u8>, depth: usize) -> Option<()> {
        let (mut items, is_table) = match self.content {
            Content::Scalar(value) => return write_json_scalar(out, value),
            _ if depth == NESTING_MAX => return None,
            Content::List(items) => (items, false),
            Content::Table(entries) => (entries, true),
        };
        out.push(if is_table { b'{' } else { b'[' });
        while !items.0.is_empty() {
            if is_table {
                write_json_scalar(out, Value::Text(items.short_string()?))?;
                out.push(b':');
            }
            Self::read(&mut items)?.write_json(out, depth + 1)?;
            if !items.0.is_empty() {
                out.push(b',');
            }
        }
        out.push(if is_table { b'}' } else { b']' });
        Some(())
    }
}

#[inline]
fn read_scalar<'a>(letter: u8, reader: &mut Reader<'a>) -> Option<Value<'a>> {
    Some(match letter {
        b'S' => Value::text_or_bytes(reader.long_string()?),
        b'x' => Value::Bytes(reader.long_string()?),
        b'V' => Value::Null,
        b't' => Value::Bool(reader.octet()? != 0),
        b'b' => Value::Int(reader.octet()?.cast_signed().into()),
        b'B' => Value::Int(reader.octet()?.into()),
        b's' | b'U' => Value::Int(i16::from_be_bytes(reader.array()?).into()),
        b'u' => Value::Int(u16::from_be_bytes(reader.array()?).into()),
        b'I' => Value::Int(i32::from_be_bytes(reader.array()?).into()),
        b'i' => Value::Int(u32::from_be_bytes(reader.array()?).into()),
        b'l' | b'L' => Value::Int(i64::from_be_bytes(reader.array()?).into()),
        b'T' => Value::Int(u64::from_be_bytes(reader.array()?).into()),
        b'f' => Value::Float(f32::from_be_bytes(reader.array()?).into()),
        b'd' => Value::Float(f64::from_be_bytes(reader.array()?)),
        b'D' => {
            let scale = 10_f64.powi(reader.octet()?.into());
            Value::Float(f64::from(i32::from_be_bytes(reader.array()?)) / scale)
        }
        _ => return None,
    })
}

fn write_json_scalar(out: &mut Vec<u8>, value: Value<'_>) -> Option<()> {
    match value {
        Value::Null => out.write_all(b"null").ok(),
        Value::Text(_) => serde_json::to_writer(out, value.as_str()?).ok(),
        Value::Float(number) => serde_json::to_writer(out, &number).ok(),
        _ => {
            let quote = matches!(value, Value::Bytes(_)).then_some(b'"');
            out.extend(quote);
            value.write_text(out);
            out.extend(quote);
            Some(())
        }
    }
}

/// Appends a value. False if it had to become text.
#[inline]
pub fn put_value(out: &mut Vec<u8>, value: Value<'_>) -> bool {
    let start = out.len();
    let is_typed = put_typed(out, value).is_some();
    if !is_typed {
        out.truncate(start);
        out.push(b'S');
        put_sized(out, |out| value.write_text(out));
    }
    is_typed
}

#[inline]
fn put_typed(out: &mut Vec<u8>, value: Value<'_>) -> Option<()> {
    match value {
        Value::Null => out.push(b'V'),
        Value::Bool(flag) => out.extend([b't', flag.into()]),
        Value::Int(number) => {
            out.push(b'l');
            out.extend(i64::try_from(number).ok()?.to_be_bytes());
        }
        // Erlang has no such numbers, and older brokers close the connection over one.
        Value::Float(number) if !number.is_finite() => return None,
        Value::Float(number) => {
            out.push(b'd');
            out.extend(number.to_be_bytes());
        }
        Value::Text(bytes) | Value::Bytes(bytes) => {
            out.push(if matches!(value, Value::Text(_)) {
                b'S'
            } else {
                b'x'
            });
            put_sized(out, |out| out.extend_from_slice(bytes));
        }
        Value::Json(text) => put_json(out, &serde_json::from_slice(text).ok()?, 0)?,
    }
    Some(())
}

fn put_json(out: &mut Vec<u8>, json: &Json, depth: usize) -> Option<()> {
    match json {
        Json::Null => put_typed(out, Value::Null),
        Json::Bool(flag) => put_typed(out, Value::Bool(*flag)),
        Json::String(text) => put_typed(out, text.as_str().into()),
        Json::Number(number) => {
            let whole = number.as_i128().map(Value::Int);
            put_typed(out, whole.or(number.as_f64().map(Value::Float))?)
        }
        _ if depth == NESTING_MAX => None,
        Json::Array(items) => {
            out.push(b'A');
            put_sized(out, |out| {
                items
                    .iter()
                    .try_for_each(|item| put_json(out, item, depth + 1))
            })
        }
        Json::Object(entries) => {
            out.push(b'F');
            put_sized(out, |out| {
                entries.iter().try_for_each(|(name, item)| {
                    (name.len() <= SHORT_STRING_BYTES_MAX)
                        .then(|| put_short_string(out, name.as_bytes()))?;
                    put_json(out, item, depth + 1)
                })
            })
        }
    }
}
