//! Reading values out of a JSON payload, on demand.
//!
//! `outline` finds the quotes, commas and brackets with vector instructions. `find` follows a path through them, and
//! `decode` reads the one value at its end. What no path leads to is never looked at, and so need not be valid.

mod decode;
mod document;
mod find;
mod outline;
mod path;
mod splice;
#[cfg(test)]
mod tests;
mod text;
mod wide_numbers;

pub(crate) use document::{Buffers, Document};
pub(crate) use outline::Flaw;
pub(crate) use path::{Path, Step};
pub(crate) use splice::{splice, write_compact};
pub(crate) use text::write_string;

/// `bytes` without the byte order mark that some producers put first.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}
