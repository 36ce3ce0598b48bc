//! Replacing a value in JSON text, with every other byte left as it is.

use super::document::Document;
use super::find::Miss;
use super::path::{Path, Step};
use super::write_string;

const NO_ELEMENT: &str = "the path names an array element that does not exist";

/// A copy of `payload`, whose document is `json`, with the JSON text `value` at `path`. Missing objects on the way
/// are made.
pub(crate) fn splice(
    json: &mut Document<'_>,
    payload: &[u8],
    path: &Path,
    value: &[u8],
) -> Result<Vec<u8>, &'static str> {
    let (object, missing) = match json.find(payload, path) {
        Ok(found) => return Ok([&payload[..found.start], value, &payload[found.end..]].concat()),
        Err(Miss::NoMember(object, depth)) => (object, &path.steps()[depth..]),
        Err(Miss::NoObject) => return Err("the path leads through a value that is no object"),
        Err(Miss::NoElement) => return Err(NO_ELEMENT),
        Err(Miss::Malformed) => return Err("the payload is not JSON"),
    };
    // A new member goes right behind the last one, before any blanks and the closing brace.
    let before = payload[..object.end - 1].trim_ascii_end();
    let mut out = Vec::with_capacity(payload.len() + value.len() + 32 * missing.len());
    out.extend_from_slice(before);
    for (depth, step) in missing.iter().enumerate() {
        let Step::Name(name) = step else {
            return Err(NO_ELEMENT);
        };
        match depth {
            0 if before.len() == object.start + 1 => {}
            0 => out.push(b','),
            _ => out.push(b'{'),
        }
        write_string(name, &mut out);
        out.push(b':');
    }
    out.extend_from_slice(value);
    out.resize(out.len() + missing.len() - 1, b'}');
    out.extend_from_slice(&payload[before.len()..]);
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
