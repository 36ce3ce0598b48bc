//! From bytes to text that the YAML parser can be trusted with.

use super::Fatal;
use crate::syntax::Position;

/// The size of the largest config. Whoever reads the file need read only one byte more.
pub const FILE_BYTES_MAX: usize = 16 << 20;

pub(super) fn decode(bytes: &[u8]) -> Result<&str, Fatal> {
    let refuse = |before: &str, message: &str| Fatal(end_of(before), message.into());
    if bytes.len() > FILE_BYTES_MAX {
        return Err(refuse(
            "",
            "the file is larger than 16 MiB, the limit for a config; check that it is the right file",
        ));
    }
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, 0, _, ..] | [1..=127, 0, _, 0, ..] =
        bytes
    {
        return Err(refuse("", "the file is UTF-16; save it as UTF-8"));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The parser would take a NUL for the end of the file.
    let is_forbidden = |found: char| found.is_ascii_control() && !"\t\n\r".contains(found);
    if let Some(offset) = text.find(is_forbidden) {
        let message = format!(
            "the control character U+{:04X} may not stand in YAML; remove it",
            bytes[offset]
        );
        return Err(refuse(&text[..offset], &message));
    }
    if text.len() < bytes.len() {
        return Err(refuse(
            text,
            "this character is not valid UTF-8; save the file as UTF-8",
        ));
    }
    Ok(text)
}

/// The lines of `text` as YAML counts them: each ends with LF, CRLF or CR.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split("\r\n").flat_map(|part| part.split(['\n', '\r']))
}

/// Follows the parser through the file, so that finding every scalar takes one pass.
pub(super) struct Cursor<'a> {
    rest: std::str::Chars<'a>,
    position: Position,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            rest: text.chars(),
            position: Position::new(1, 1),
        }
    }

    /// How much of `text` stands at `start` as it is, on one line.
    pub fn verbatim_bytes(&mut self, start: Position, text: &str) -> usize {
        while self.position < start {
            match self.rest.next() {
                Some('\r') if self.rest.as_str().starts_with('\n') => {}
                Some('\r' | '\n') => {
                    self.position.line += 1;
                    self.position.column = 1;
                }
                Some(_) => self.position.column += 1,
                None => return 0,
            }
        }
        (text.chars().zip(self.rest.clone()))
            .take_while(|(meant, written)| meant == written && *meant != '\n')
            .map(|(meant, _)| meant.len_utf8())
            .sum()
    }
}

/// The place just after `text`.
fn end_of(text: &str) -> Position {
    let (index, last) = lines(text).enumerate().last().unwrap_or_default();
    Position::new(index as u32 + 1, last.chars().count() as u32 + 1)
}
