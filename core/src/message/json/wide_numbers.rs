//! Numbers that are valid JSON but fit no 64-bit type, for which simd-json rejects a whole document.

use serde::de::IgnoredAny;

/// Copies `json` to `out` with such numbers in quotes, and tells whether there was one.
/// Text that is not JSON does not become JSON.
#[cold]
pub(super) fn quote(json: &[u8], out: &mut Vec<u8>) -> bool {
    out.clear();
    let mut rest = json;
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        // In quotes, a number would pass for a key.
        if is_wide(token) && !after.trim_ascii_start().starts_with(b":") {
            out.push(b'"');
            out.extend_from_slice(token);
            out.push(b'"');
        } else {
            out.extend_from_slice(token);
        }
        rest = after;
    }
    out.len() > json.len()
}

/// The length of the string or number that `text` starts with, or else 1.
fn token_length(text: &[u8]) -> usize {
    if text.starts_with(b"\"") {
        let mut end = 1;
        while let Some(byte) = text.get(end).filter(|byte| **byte != b'"') {
            end += if *byte == b'\\' { 2 } else { 1 };
        }
        return text.len().min(end + 1);
    }
    let in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
    text.iter().take_while(in_number).count().max(1)
}

fn is_wide(token: &[u8]) -> bool {
    let (Some(b'0'..=b'9' | b'-'), Ok(text)) = (token.first(), str::from_utf8(token)) else {
        return false;
    };
    let fits = if text.contains(['.', 'e', 'E']) {
        text.parse().is_ok_and(f64::is_finite)
    } else {
        text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok()
    };
    !fits && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
