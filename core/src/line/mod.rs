//! Message lines: a message as one JSON object on one line.
//!
//! What [`write()`] writes, [`parse`] reads back as the same message, less its annotations.

mod expiry;
mod members;
mod parse;
#[cfg(test)]
mod tests;
mod value;
mod write;

pub use parse::{LineError, bytes_max, content, parse, parse_posted, recognize_posted};
pub(crate) use value::write as write_value;
pub use write::write;
