//! The names of entries.

use std::fmt::{self, Write};
use std::str::FromStr;

const FILE_BITS: u32 = 10;
const SEQUENCE_BITS: u32 = 10;

/// How many files ids can tell apart.
pub(super) const FILES_MAX: usize = 1 << FILE_BITS;

/// The year 2248. Later times count as this one, which leaves half of all ids to count on with.
const UNIX_MS_MAX: u64 = (1 << 43) - 1;

/// Crockford's base 32, whose digits sort as their values do.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const LENGTH: usize = 13;

/// Names an entry for good. Ids sort by time, as values and as their 13 characters.
///
/// From the top, the bits are milliseconds, a sequence number and the file's number. A file's ids
/// only rise: after a burst, or when the clock steps back, they run ahead of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub(in crate::store) u64);

impl EntryId {
    /// No entry from `unix_ms` or later has an id below this one.
    pub(super) fn floor(unix_ms: u64) -> Self {
        Self(unix_ms.min(UNIX_MS_MAX) << (SEQUENCE_BITS + FILE_BITS))
    }

    /// The id that follows this one in `file`.
    pub(super) fn next(self, file: usize, unix_ms: u64) -> Self {
        let following = (self.0 | (FILES_MAX as u64 - 1)).saturating_add(1);
        Self(following.max(Self::floor(unix_ms).0) | file as u64)
    }

    /// Whether this entry was in its file by the time that `last` was.
    pub fn is_no_later_than(self, last: Self) -> bool {
        self.file() == last.file() && self <= last
    }

    pub(in crate::store) fn file(self) -> usize {
        self.0 as usize % FILES_MAX
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::with_capacity(LENGTH);
        for place in (0..LENGTH).rev() {
            text.write_char(DIGITS[(self.0 >> (5 * place)) as usize % 32].into())?;
        }
        formatter.pad(&text)
    }
}

/// Text that is no [`EntryId`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a dead letter's id is {LENGTH} letters and digits, as `dlq list` prints it")]
pub struct InvalidEntryId;

impl FromStr for EntryId {
    type Err = InvalidEntryId;

    fn from_str(text: &str) -> Result<Self, InvalidEntryId> {
        let number = text.bytes().try_fold(0_u64, |number, byte| {
            let byte = byte.to_ascii_lowercase();
            let digit = DIGITS.iter().position(|&digit| digit == byte)?;
            Some(number.checked_mul(32)? | digit as u64)
        });
        let number = number.filter(|_| text.len() == LENGTH);
        number.map(Self).ok_or(InvalidEntryId)
    }
}
