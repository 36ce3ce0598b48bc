//! Replacing or removing a value in JSON text, with every other byte left as it is.

use std::ops::Range;

use super::document::Document;
use super::find::Miss;
use super::path::{Path, Step};
use super::write_string;

const NO_ELEMENT: &str = "the path names an array element that does not exist";
pub(super) const NOT_JSON: &str = "the payload is not JSON";

/// A copy of `payload`, whose document is `json`, with the JSON text `value` at `path`. Missing objects on the way
/// are made.
pub(crate) fn splice(
    json: &mut Document<'_>,
    payload: &[u8],
    path: &Path,
    value: &[u8],
) -> Result<Vec<u8>, &'static str> {
    let (object, missing) = match json.find(payload, path) {
        Ok(found) => {
            return Ok(rewrite(json, payload, path, found, |out| {
                out.extend_from_slice(value)
            }));
        }
        Err(Miss::NoMember(object, depth)) => (object, &path.steps()[depth..]),
        Err(Miss::NoObject) => return Err("the path leads through a value that is no object"),
        Err(Miss::NoElement) => return Err(NO_ELEMENT),
        Err(Miss::Malformed) => return Err(NOT_JSON),
    };
    if missing.iter().any(|step| matches!(step, Step::Index(_))) {
        return Err(NO_ELEMENT);
    }
    // A new member goes right behind the last one, before any blanks and the closing brace.
    let end = payload[..object.end - 1].trim_ascii_end().len();
    Ok(rewrite(json, payload, path, end..end, |out| {
        out.extend((!matches!(payload[end - 1], b'{' | b',')).then_some(b','));
        for (depth, step) in missing.iter().enumerate() {
            let Step::Name(name) = step else { continue };
            out.extend((depth > 0).then_some(b'{'));
            write_string(name, out);
            out.push(b':');
        }
        out.extend_from_slice(value);
        out.resize(out.len() + missing.len() - 1, b'}');
    }))
}

/// A copy of `payload` without what is at `path`, unless nothing is.
pub(super) fn remove(
    json: &mut Document<'_>,
    payload: &[u8],
    path: &Path,
) -> Result<Option<Vec<u8>>, &'static str> {
    let value = match json.find(payload, path) {
        Ok(value) => value,
        Err(Miss::Malformed) => return Err(NOT_JSON),
        Err(_) if json.hidden(payload, path).is_empty() => return Ok(None),
        Err(_) => {
            return Ok(Some(rewrite(
                json,
                payload,
                path,
                payload.len()..payload.len(),
                |_| {},
            )));
        }
    };
    let start = json.item_start(payload, &value);
    Ok(Some(match payload[value.end..].trim_ascii_start() {
        [b',', rest @ ..] => rewrite(
            json,
            payload,
            path,
            start..payload.len() - rest.trim_ascii_start().len(),
            |_| {},
        ),
        _ => rewrite(json, payload, path, start..value.end, |out| {
            if let [before @ .., b','] = out.trim_ascii_end() {
                out.truncate(before.len());
            }
        }),
    }))
}

/// A copy with what `write` appends in place of `range`. Duplicate keys on the way to `path` are left out, since
/// they would keep the old value.
fn rewrite(
    json: &mut Document<'_>,
    payload: &[u8],
    path: &Path,
    range: Range<usize>,
    write: impl FnOnce(&mut Vec<u8>),
) -> Vec<u8> {
    const HEADROOM_BYTES: usize = 64;
    let mut hidden = json.hidden(payload, path);
    hidden.sort_unstable_by_key(|member| member.start);
    let (mut out, mut copied) = (Vec::with_capacity(payload.len() + HEADROOM_BYTES), 0);
    for member in hidden {
        out.extend_from_slice(&payload[copied..member.start]);
        copied = member.end;
    }
    out.extend_from_slice(&payload[copied..range.start]);
    write(&mut out);
    out.extend_from_slice(&payload[range.end..]);
    out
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
