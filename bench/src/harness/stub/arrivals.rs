//! The set of sequence numbers that have arrived.

use std::collections::VecDeque;

const WORD_BITS: u64 = u64::BITS as u64;

/// One bit per message, from the oldest that is missing to the newest that has arrived.
#[derive(Default)]
pub struct Arrivals {
    /// Every message before this one has arrived. A multiple of [`WORD_BITS`].
    start: u64,
    words: VecDeque<u64>,
    count: u64,
}

impl Arrivals {
    /// Adds a message that was sent, and returns whether it is new.
    #[inline]
    pub fn insert(&mut self, sequence: u64) -> bool {
        let Some(offset) = sequence.checked_sub(self.start) else {
            return false;
        };
        let (index, bit) = ((offset / WORD_BITS) as usize, 1 << (offset % WORD_BITS));
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        let is_new = self.words[index] & bit == 0;
        self.words[index] |= bit;
        self.count += u64::from(is_new);
        while self.words.front() == Some(&u64::MAX) {
            self.words.pop_front();
            self.start += WORD_BITS;
        }
        is_new
    }

    /// The count of distinct messages.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The least sequence number that has not arrived.
    pub fn first_missing(&self) -> u64 {
        self.start + u64::from(self.words.front().map_or(0, |word| word.trailing_ones()))
    }
}
