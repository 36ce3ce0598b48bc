//! Reading values out of a JSON payload, on demand, and changing them.
//!
//! `outline` finds the quotes, commas and brackets with vector instructions. `find` follows a path through them, and
//! `decode` reads the one value at its end. What no path leads to is never looked at, and so need not be valid.
//! A [`Document`] does that for JSON text, and a [`Body`] for a message, whose payload may be anything.

mod body;
mod decode;
mod document;
mod find;
mod flaw;
mod outline;
mod path;
mod revision;
mod splice;
#[cfg(test)]
mod tests;
mod text;
mod wide_numbers;

pub(crate) use body::{Body, BodyBuffers, Terms};
pub(crate) use document::{Buffers, Document, split_member};
pub(crate) use flaw::Flaw;
pub(crate) use path::{Path, Step};
pub(crate) use revision::Revision;
pub(crate) use splice::{splice, write_compact};
pub(crate) use text::write_string;

/// `bytes` without the byte order mark that some producers put first.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

/// Where `payload` is, without a byte order mark, the blanks around it, and the NUL that firmware in C sends along.
#[inline]
pub(crate) fn trimmed(payload: &[u8]) -> std::ops::Range<usize> {
    let start = payload.len() - without_bom(payload).trim_ascii_start().len();
    let last = payload
        .iter()
        .rposition(|byte| *byte != 0 && !byte.is_ascii_whitespace());
    start..last.map_or(0, |last| last + 1).max(start)
}
