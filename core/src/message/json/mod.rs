//! Reading values out of a JSON payload.

mod document;
mod path;
mod plain;
mod splice;
#[cfg(test)]
mod tests;
mod text;
mod wide_numbers;

pub(crate) use document::{Buffers, Document, Flaw};
pub(crate) use path::{Path, Step};
pub(crate) use splice::{raw_value, splice, write_compact};
pub(crate) use text::write_string;

/// `bytes` without the byte order mark that some producers put first.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}
