//! Finding and replacing a value in JSON text, with every other byte left as it is.
//!
//! The tape forgets where a value stood and how a number was written, so this works on the text.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::path::{Path, Step};
use super::{without_bom, write_string};

const NOT_JSON: &str = "the payload is not JSON";
const NO_OBJECT: &str = "the path leads through a value that is no object";
const NO_ELEMENT: &str = "the path names an array element that does not exist";

/// The value at `path`, as it is written.
pub(crate) fn raw_value<'a>(payload: &'a [u8], path: &Path) -> Option<&'a [u8]> {
    let (value, missing) = descend(payload, path).ok()?;
    missing.is_empty().then_some(value.as_bytes())
}

/// A copy of `payload` with the JSON text `value` at `path`. Missing objects on the way are made.
pub(crate) fn splice(payload: &[u8], path: &Path, value: &[u8]) -> Result<Vec<u8>, &'static str> {
    let (found, missing) = descend(payload, path)?;
    let mut out = Vec::with_capacity(payload.len() + value.len() + 32 * missing.len());
    if missing.is_empty() {
        let Range { start, end } = range_in(payload, found);
        out.extend_from_slice(&payload[..start]);
        out.extend_from_slice(value);
        out.extend_from_slice(&payload[end..]);
        return Ok(out);
    }
    // A new member goes right behind the last one, before any blanks and the closing brace.
    let members = found[..found.len() - 1].trim_ascii_end();
    let (before, after) = payload.split_at(range_in(payload, members).end);
    out.extend_from_slice(before);
    for (depth, step) in missing.iter().enumerate() {
        let Step::Name(name) = step else {
            return Err(NO_ELEMENT);
        };
        match depth {
            0 if members == "{" => {}
            0 => out.push(b','),
            _ => out.push(b'{'),
        }
        write_string(name, &mut out);
        out.push(b':');
    }
    out.extend_from_slice(value);
    out.resize(out.len() + missing.len() - 1, b'}');
    out.extend_from_slice(after);
    Ok(out)
}

/// Appends the JSON text `json` without the blanks between its tokens.
pub(crate) fn write_compact(json: &[u8], out: &mut Vec<u8>) {
    let (mut in_string, mut escaped) = (false, false);
    out.extend(json.iter().filter(|byte| {
        in_string ^= **byte == b'"' && !escaped;
        escaped = **byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    }));
}

/// The value at `path`, or the last object on the way and the steps that it lacks.
fn descend<'a, 'p>(
    payload: &'a [u8],
    path: &'p Path,
) -> Result<(&'a str, &'p [Step]), &'static str> {
    let root: &RawValue = serde_json::from_slice(without_bom(payload)).map_err(|_| NOT_JSON)?;
    let mut value = root.get();
    for (depth, step) in path.steps.iter().enumerate() {
        value = match step {
            Step::Name(_) if !value.starts_with('{') => return Err(NO_OBJECT),
            Step::Name(name) => {
                let member =
                    serde_json::Deserializer::from_str(value).deserialize_map(Member(name));
                match member.map_err(|_| NOT_JSON)? {
                    Some(member) => member.get(),
                    None => return Ok((value, &path.steps[depth..])),
                }
            }
            Step::Index(index) => element(value, *index).ok_or(NO_ELEMENT)?,
        };
    }
    Ok((value, &[]))
}

fn element(array: &str, index: i64) -> Option<&str> {
    let elements: Vec<&RawValue> = serde_json::from_str(array).ok()?;
    let from_start = index + if index < 0 { elements.len() as i64 } else { 0 };
    Some(elements.get(usize::try_from(from_start).ok()?)?.get())
}

fn range_in(whole: &[u8], part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// Finds the last member of this name, which is the one that paths read.
struct Member<'a>(&'a str);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((is_wanted, value)) = members.next_entry_seed(KeyIs(self.0), PhantomData)? {
            if is_wanted {
                found = Some(value);
            }
        }
        Ok(found)
    }
}

/// Compares a key, with its escapes decoded, without keeping it.
struct KeyIs<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for KeyIs<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<bool, D::Error> {
        key.deserialize_bytes(self)
    }
}

impl Visitor<'_> for KeyIs<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_bytes<E>(self, key: &[u8]) -> Result<bool, E> {
        Ok(key == self.0.as_bytes())
    }
}
