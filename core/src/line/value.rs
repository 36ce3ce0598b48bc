//! The value of a header or a property in a line.
//!
//! What JSON has no form for is an object with one key, its tag, whose value is a string.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;

use super::members::{Text, for_each_member};
use crate::message::Value;
use crate::message::json::{Buffers, Document, write_string};

const BYTES_TAG: &str = "$base64";
/// NaN and the infinities.
const FLOAT_TAG: &str = "$float";
/// A nested value that cannot stand in a line as it is.
const JSON_TAG: &str = "$json";

/// Leaves room for the line around a value, as common JSON readers stop at 100 to 128 levels.
const EMBEDDED_DEPTH_MAX: usize = 64;

/// Reads the valid JSON text `json`, decoding into `decoded` where it must.
/// An error completes "the value ...".
pub(super) fn read<'a>(json: &'a str, decoded: &'a mut Vec<u8>) -> Result<Value<'a>, &'static str> {
    Ok(match json.as_bytes() {
        b"null" => Value::Null,
        b"true" => true.into(),
        b"false" => false.into(),
        [b'"', ..] => {
            *decoded = read_string(json)?.into_bytes();
            Value::Text(decoded)
        }
        [b'[' | b'{', ..] => match tagged(json) {
            None => Value::Json(json.as_bytes()),
            Some((BYTES_TAG, text)) => {
                *decoded = read_base64(text)?;
                Value::Bytes(decoded)
            }
            Some((FLOAT_TAG, text)) => Value::Float(
                read_string(text)?
                    .parse()
                    .or(Err("must be \"NaN\", \"inf\" or \"-inf\" under `$float`"))?,
            ),
            Some((_, text)) => {
                *decoded = read_string(text)?.into_bytes();
                serde_json::from_slice::<&RawValue>(decoded)
                    .or(Err("must be JSON text under `$json`"))?;
                Value::Json(decoded)
            }
        },
        // A number that fits no type keeps its digits as text.
        _ if json.contains(['.', 'e', 'E']) => json
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .map_or(json.into(), Value::Float),
        _ => json.parse().map_or(json.into(), Value::Int),
    })
}

pub(super) fn read_string(json: &str) -> Result<String, &'static str> {
    match serde_json::from_str(json) {
        Ok(Text(text)) => Ok(text.into()),
        Err(_) if json.starts_with('"') => {
            Err("holds half of a surrogate pair; add the other half")
        }
        Err(_) => Err("must be a string; put it in quotes"),
    }
}

pub(super) fn read_base64(json: &str) -> Result<Vec<u8>, &'static str> {
    STANDARD.decode(read_string(json)?).or(Err(
        "must be standard base64 with padding, such as \"AP8=\"",
    ))
}

pub(crate) fn write(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(_) | Value::Int(_) => value.write_text(out),
        // Unlike the plain form, this one keeps `1.0` a float.
        Value::Float(number) if number.is_finite() => out.extend(format!("{number:?}").bytes()),
        Value::Float(number) => write_tagged(FLOAT_TAG, &number.to_string(), out),
        Value::Text(bytes) | Value::Json(bytes) | Value::Bytes(bytes) => {
            match (value, str::from_utf8(bytes)) {
                (Value::Text(_), Ok(text)) => write_string(text, out),
                (Value::Json(_), Ok(json)) if reads_back_as_nested(json) => {
                    out.extend_from_slice(bytes)
                }
                (Value::Json(_), Ok(json)) => write_tagged(JSON_TAG, json, out),
                _ => write_tagged(BYTES_TAG, &STANDARD.encode(bytes), out),
            }
        }
    }
}

/// Whether `text` is JSON that can stand in a line and be read back byte for byte.
pub(super) fn can_embed(text: &str) -> bool {
    let bytes = text.as_bytes();
    let is_shallow = || {
        memchr::memchr2_iter(b'[', b'{', bytes)
            .nth(EMBEDDED_DEPTH_MAX)
            .is_none()
            || Document::new(&mut Buffers::default(), EMBEDDED_DEPTH_MAX).is_sound(bytes)
    };
    memchr::memchr2(b'\n', b'\r', bytes).is_none()
        && serde_json::from_str::<&RawValue>(text).is_ok_and(|raw| raw.get().len() == text.len())
        && is_shallow()
}

fn reads_back_as_nested(json: &str) -> bool {
    json.starts_with(['[', '{']) && can_embed(json) && tagged(json).is_none()
}

/// The tag and the JSON text of its value, if `json` is a tagged value.
fn tagged(json: &str) -> Option<(&'static str, &str)> {
    let mut only = None;
    let keep_first = |member| only.replace(member).map_or(Ok(()), Err);
    for_each_member(json, keep_first).ok()?.ok()?;
    let (key, value) = only?;
    Some((
        [BYTES_TAG, FLOAT_TAG, JSON_TAG]
            .into_iter()
            .find(|tag| *tag == key)?,
        value,
    ))
}

fn write_tagged(tag: &str, text: &str, out: &mut Vec<u8>) {
    out.push(b'{');
    write_string(tag, out);
    out.push(b':');
    write_string(text, out);
    out.push(b'}');
}
