//! Following a path through an outline.
//!
//! A container is searched from its end, because the last of duplicate keys wins. The search passes over the
//! containers within it, and looks only at the *gaps* between them.

use std::ops::Range;

use smallvec::SmallVec;

use super::decode::Decoder;
use super::outline::{BLOCK_BYTES, Block, Outline};
use super::path::Step;
use crate::message::{Value, words};

/// Why a path has no value.
#[derive(Debug, PartialEq)]
pub(super) enum Miss {
    /// The object at this range lacks the name of this step.
    NoMember(Range<usize>, usize),
    NoObject,
    NoElement,
    /// What lies on its way is not JSON.
    Malformed,
}

/// Some bytes of a container that are in none of those within it.
#[derive(Clone)]
struct Gap {
    range: Range<usize>,
    /// The container that follows it, if it is not the last gap.
    next: Option<usize>,
}

/// A payload with its outline.
#[derive(Clone, Copy)]
pub(super) struct Finder<'a> {
    pub json: &'a [u8],
    pub outline: &'a Outline,
}

impl<'a> Finder<'a> {
    /// Where the value is that `steps` lead to from `root`.
    #[inline]
    pub fn find(
        self,
        root: Range<usize>,
        steps: &[Step],
        decoder: &mut Decoder,
    ) -> Result<Range<usize>, Miss> {
        let (mut range, mut container) = (root, self.outline.containers.len().checked_sub(1));
        for (depth, step) in steps.iter().enumerate() {
            let (gap, before) = match (step, container, self.json[range.start]) {
                (Step::Name(name), Some(object), b'{') => self
                    .member(object, name.as_bytes(), decoder, |gap, colon| {
                        Some((gap.clone(), colon))
                    })
                    .ok_or_else(|| self.lack(range.clone(), depth))?,
                (&Step::Index(index), Some(array), b'[') => {
                    self.element(array, index).ok_or(Miss::NoElement)?
                }
                (Step::Name(_), ..) => return Err(Miss::NoObject),
                (Step::Index(_), ..) => return Err(Miss::NoElement),
            };
            (range, container) = self.value_after(before, &gap).ok_or(Miss::Malformed)?;
        }
        Ok(range)
    }

    /// An object whose keys have no double quotes would seem to lack them all.
    fn lack(self, object: Range<usize>, depth: usize) -> Miss {
        match self.json[self.token_after(object.start)] {
            b'"' | b'}' => Miss::NoMember(object, depth),
            _ => Miss::Malformed,
        }
    }

    /// See [`Document::hidden`](super::Document::hidden).
    pub fn hidden(
        self,
        root: Range<usize>,
        steps: &[Step],
        decoder: &mut Decoder,
    ) -> SmallVec<[Range<usize>; 2]> {
        let (mut hidden, mut value) = (
            SmallVec::new(),
            Some((root, self.outline.containers.len().checked_sub(1))),
        );
        for step in steps {
            let Some((range, Some(container))) = value.take() else {
                break;
            };
            match (step, self.json[range.start]) {
                (Step::Name(name), b'{') => {
                    let mut is_last = true;
                    self.member(container, name.as_bytes(), decoder, |gap, colon| {
                        let found = self.value_after(colon, gap);
                        if std::mem::take(&mut is_last) {
                            value = found;
                        } else if let Some(((range, _), start)) =
                            found.zip(self.string_start(colon))
                        {
                            hidden.push(start..self.token_after(range.end - 1) + 1);
                        }
                        None::<()>
                    });
                }
                (&Step::Index(index), b'[') => {
                    value = (self.element(container, index))
                        .and_then(|(gap, before)| self.value_after(before, &gap));
                }
                _ => {}
            }
        }
        hidden
    }

    /// The commas between the items of the outermost container, from the last to the first.
    pub fn commas_of_root(self) -> impl Iterator<Item = usize> {
        let gaps = self.gaps(self.outline.containers.len() - 1);
        let blocks =
            gaps.flat_map(move |gap| self.marks_in(&gap.range, |block| block.commas).rev());
        blocks.flat_map(|(start, mut commas)| {
            std::iter::from_fn(move || {
                let bit = commas.checked_ilog2()?;
                commas ^= 1 << bit;
                Some(start + bit as usize)
            })
        })
    }

    /// Where the last string starts that does so before `end`.
    #[inline(always)]
    pub fn string_start(self, end: usize) -> Option<usize> {
        let (number, starts) = (blocks_of(&(0..end)).rev())
            .map(|(number, within)| (number, self.outline.blocks[number].starts & within))
            .find(|(_, starts)| *starts != 0)?;
        Some(number * BLOCK_BYTES + starts.ilog2() as usize)
    }

    /// Shows `take` the colon of each member of this name, from the last on, until it gives something.
    #[inline(always)]
    fn member<T>(
        self,
        object: usize,
        name: &[u8],
        decoder: &mut Decoder,
        mut take: impl FnMut(&Gap, usize) -> Option<T>,
    ) -> Option<T> {
        let blocks = &self.outline.blocks[..];
        // Only a string of the name's length can be it, or one with an escape.
        let candidates = |number: usize| {
            let (block, distance) = (&blocks[number], name.len() + 1);
            let earlier = blocks.get(number.wrapping_sub(1)).map_or(0, |it| it.starts);
            let starts = u128::from(block.starts) << 64 | u128::from(earlier);
            let shifted =
                (BLOCK_BYTES.checked_sub(distance)).map_or(!0, |by| (starts >> by) as u64);
            block.ends & shifted | block.escaped_ends
        };
        for gap in self.gaps(object) {
            for (number, within) in blocks_of(&gap.range).rev() {
                let mut ends = candidates(number) & within;
                while let Some(bit) = ends.checked_ilog2() {
                    ends ^= 1 << bit;
                    let end = number * BLOCK_BYTES + bit as usize;
                    let is_escaped = blocks[number].escaped_ends >> bit & 1 != 0;
                    if let Some(taken) = self
                        .colon_of(name, end, is_escaped, decoder)
                        .and_then(|colon| take(&gap, colon))
                    {
                        return Some(taken);
                    }
                }
            }
        }
        None
    }

    /// The colon after the string that ends at `end`, if that is the key `name`.
    #[inline(always)]
    fn colon_of(
        self,
        name: &[u8],
        end: usize,
        is_escaped: bool,
        decoder: &mut Decoder,
    ) -> Option<usize> {
        if !is_escaped && !words::equal(&self.json[end.checked_sub(name.len())?..end], name) {
            return None;
        }
        let colon = Some(self.token_after(end)).filter(|&next| self.json[next] == b':')?;
        let start = self.string_start(end)?;
        let is_named = match is_escaped {
            true => decoder.decode(&self.json[start..=end]) == Some(Value::Text(name)),
            false => end - start == name.len() + 1,
        };
        is_named.then_some(colon)
    }

    /// The comma or bracket before an element.
    fn element(self, array: usize, index: i64) -> Option<(Gap, usize)> {
        let open = self.outline.containers[array].open as usize;
        if self.json[self.token_after(open)] == b']' {
            return None;
        }
        let commas_of = |gap: &Gap| self.marks_in(&gap.range, |block| block.commas);
        let mut later = match u32::try_from(index) {
            Ok(index) => (self.gaps(array).flat_map(|gap| commas_of(&gap)))
                .map(|(_, commas)| commas.count_ones())
                .sum::<u32>()
                .checked_sub(index)?,
            Err(_) => u32::try_from(!index).ok()?,
        };
        for gap in self.gaps(array) {
            for (start, mut commas) in commas_of(&gap).rev() {
                if later < commas.count_ones() {
                    (0..later).for_each(|_| commas ^= 1 << commas.ilog2());
                    return Some((gap, start + commas.ilog2() as usize));
                }
                later -= commas.count_ones();
            }
            if gap.range.start == open && later == 0 {
                return Some((gap, open));
            }
        }
        None
    }

    /// The value that follows the byte at `before`, and its container if it is one.
    #[inline(always)]
    fn value_after(self, before: usize, gap: &Gap) -> Option<(Range<usize>, Option<usize>)> {
        let start = self.token_after(before);
        let container = gap.next.filter(|_| start == gap.range.end);
        let last = if let Some(container) = container {
            self.outline.containers[container].close as usize
        } else if self.json[start] == b'"' {
            let mut ends = self.marks_in(&(start..gap.range.end), |block| block.ends);
            let (block_start, ends) = ends.find(|(_, ends)| *ends != 0)?;
            block_start + ends.trailing_zeros() as usize
        } else {
            let is_within = |byte: &&u8| **byte != b',' && !byte.is_ascii_whitespace();
            let length = self.json[start..gap.range.end]
                .iter()
                .take_while(is_within)
                .count();
            start + length.checked_sub(1)?
        };
        matches!(self.json[self.token_after(last)], b',' | b']' | b'}')
            .then_some((start..last + 1, container))
    }

    /// The gaps of a container, from the last to the first. Each starts at the bracket before it.
    #[inline(always)]
    fn gaps(self, container: usize) -> impl Iterator<Item = Gap> {
        let containers = &self.outline.containers[..];
        let own = containers[container];
        let mut cursor = Some((container, own.close, None));
        std::iter::from_fn(move || {
            let (after, end, next) = cursor?;
            let inner = (after > own.first as usize).then(|| (after - 1, containers[after - 1]));
            cursor = inner.map(|(index, inner)| (inner.first as usize, inner.open, Some(index)));
            let start = inner.map_or(own.open, |(_, inner)| inner.close);
            Some(Gap {
                range: start as usize..end as usize,
                next,
            })
        })
    }

    /// Where each block of `range` starts, and those of its marks that lie in the range.
    #[inline(always)]
    fn marks_in<M: Fn(&Block) -> u64>(
        self,
        range: &Range<usize>,
        marks: M,
    ) -> impl DoubleEndedIterator<Item = (usize, u64)> + use<'a, M> {
        blocks_of(range).map(move |(number, within)| {
            (
                number * BLOCK_BYTES,
                marks(&self.outline.blocks[number]) & within,
            )
        })
    }

    /// The next byte that is not white space. Within a container there is always one.
    #[inline(always)]
    fn token_after(self, mut position: usize) -> usize {
        position += 1;
        while self.json[position].is_ascii_whitespace() {
            position += 1;
        }
        position
    }
}

/// The number of each block that `range` touches, and the bits of its bytes there.
#[inline(always)]
fn blocks_of(range: &Range<usize>) -> impl DoubleEndedIterator<Item = (usize, u64)> + use<> {
    let (first, last) = (range.start / BLOCK_BYTES, range.end / BLOCK_BYTES);
    let (from_start, from_end) = (
        !0 << (range.start % BLOCK_BYTES),
        !0u64 << (range.end % BLOCK_BYTES),
    );
    (first..last + 1).map(move |number| {
        let head = if number == first { from_start } else { !0 };
        (
            number,
            if number == last {
                head & !from_end
            } else {
                head
            },
        )
    })
}
