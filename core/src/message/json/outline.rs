//! One pass over a payload, 64 bytes at a time, that finds its strings, commas and brackets.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::flaw::Flaw;

pub(super) const BLOCK_BYTES: usize = 64;

/// A bit for each of 64 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Block {
    /// The quotes that open and close strings.
    pub starts: u64,
    pub ends: u64,
    /// The ends of the strings that have an escape.
    pub escaped_ends: u64,
    /// Those outside strings.
    pub commas: u64,
}

/// An array or an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Container {
    /// Where its brackets are. A message has at most 1 GiB.
    pub open: u32,
    pub close: u32,
    /// The first of the containers within it. They come right before it in the list.
    pub first: u32,
}

pub(super) struct Outline {
    pub level: Level,
    pub blocks: Vec<Block>,
    /// In the order in which they close, so the root is the last.
    pub containers: Vec<Container>,
    unclosed: Vec<Container>,
}

impl Default for Outline {
    fn default() -> Self {
        Self {
            level: Level::new(),
            blocks: Vec::new(),
            containers: Vec::new(),
            unclosed: Vec::new(),
        }
    }
}

/// Where a block has each byte that matters, in or out of a string.
struct Marks {
    quotes: u64,
    backslashes: u64,
    commas: u64,
    brackets: u64,
}

impl Marks {
    /// Of `bytes` without the first `skipped`.
    #[inline(always)]
    fn of<S: Simd>(simd: S, bytes: &[u8; BLOCK_BYTES], skipped: usize) -> Self {
        let bytes = u8x64::from_slice(simd, bytes);
        // Square brackets differ from curly ones in this bit alone.
        let curled = bytes | 0x20;
        Self {
            quotes: bytes.simd_eq(b'"').to_bitmask() >> skipped,
            backslashes: bytes.simd_eq(b'\\').to_bitmask() >> skipped,
            commas: bytes.simd_eq(b',').to_bitmask() >> skipped,
            brackets: (curled.simd_eq(b'{') | curled.simd_eq(b'}')).to_bitmask() >> skipped,
        }
    }
}

/// What one block leaves to the next.
#[derive(Default)]
struct Carry {
    /// All ones within a string.
    in_string: u64,
    is_escaping: bool,
    string_has_escape: bool,
}

impl Carry {
    /// The block, and its brackets outside strings.
    #[inline(always)]
    fn advance(&mut self, marks: &Marks) -> (Block, u64) {
        let has_escapes = marks.backslashes != 0 || self.is_escaping || self.string_has_escape;
        let mut quotes = marks.quotes;
        if has_escapes {
            quotes &= !self.escaped(marks.backslashes);
        }
        // From each opening quote to just before its closing one.
        let strings = [1, 2, 4, 8, 16, 32]
            .iter()
            .fold(quotes, |parity, shift| parity ^ parity << shift)
            ^ self.in_string;
        self.in_string = (strings.cast_signed() >> 63).cast_unsigned();
        let mut escaped_ends = 0;
        if has_escapes {
            // Adding to a run of ones carries into the bit after it.
            (escaped_ends, self.string_has_escape) =
                strings.carrying_add(marks.backslashes & strings, self.string_has_escape);
        }
        let block = Block {
            starts: quotes & strings,
            ends: quotes & !strings,
            escaped_ends: escaped_ends & !strings,
            commas: marks.commas & !strings,
        };
        (block, marks.brackets & !strings)
    }

    /// The bytes that follow a backslash which is not itself escaped.
    #[inline(always)]
    fn escaped(&mut self, backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.is_escaping));
        let mut rest = backslashes & !escaped;
        while rest != 0 {
            let escape = rest & rest.wrapping_neg();
            escaped |= escape << 1;
            self.is_escaping = escape == 1 << 63;
            rest &= !(escape | escaped);
        }
        escaped
    }
}

impl Outline {
    /// Outlines `json`, whose bytes at `root` must be one array or object with balanced quotes and brackets.
    #[inline]
    pub fn scan(&mut self, json: &[u8], root: &Range<usize>, depth_max: usize) -> Result<(), Flaw> {
        self.containers.clear();
        self.unclosed.clear();
        (self.blocks).resize(json.len().div_ceil(BLOCK_BYTES), Block::default());
        dispatch!(self.level, simd => self.scan_with(simd, json, depth_max))?;
        match self.containers.last() {
            Some(last) if *root == (last.open as usize..last.close as usize + 1) => Ok(()),
            _ => Err(Flaw::NotJson),
        }
    }

    #[inline(always)]
    fn scan_with<S: Simd>(&mut self, simd: S, json: &[u8], depth_max: usize) -> Result<(), Flaw> {
        let mut carry = Carry::default();
        let (whole, rest) = json.as_chunks::<BLOCK_BYTES>();
        for (number, block) in self.blocks.iter_mut().enumerate() {
            let marks = if let Some(bytes) = whole.get(number) {
                Marks::of(simd, bytes, 0)
            } else if let Some(bytes) = json.last_chunk() {
                Marks::of(simd, bytes, BLOCK_BYTES - rest.len())
            } else {
                let mut padded = [0; BLOCK_BYTES];
                padded[..rest.len()].copy_from_slice(rest);
                Marks::of(simd, &padded, 0)
            };
            let mut brackets;
            (*block, brackets) = carry.advance(&marks);
            while brackets != 0 {
                let position = number * BLOCK_BYTES + brackets.trailing_zeros() as usize;
                brackets &= brackets - 1;
                if matches!(json[position], b'[' | b'{') {
                    if self.unclosed.len() == depth_max {
                        return Err(Flaw::TooDeep);
                    }
                    self.unclosed.push(Container {
                        open: position as u32,
                        close: 0,
                        first: self.containers.len() as u32,
                    });
                } else {
                    // In ASCII a closing bracket is two after its opening one.
                    let is_its_own =
                        |last: &Container| json[last.open as usize] + 2 == json[position];
                    let last = self
                        .unclosed
                        .pop()
                        .filter(is_its_own)
                        .ok_or(Flaw::NotJson)?;
                    self.containers.push(Container {
                        close: position as u32,
                        ..last
                    });
                }
            }
        }
        Ok(())
    }
}
