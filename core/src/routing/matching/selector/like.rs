//! LIKE patterns, matched in one pass over the text.
//!
//! What precedes the first `%` and follows the last is compared in place. The parts between are
//! found by substring search or, if they hold a `_`, by a bit-parallel automaton (Shift-And).

use memchr::memmem::Finder;

use super::SIZE_BYTES_MAX;

// UTF-8 never uses these two bytes, so they can stand for the wildcards among a pattern's own.
const ANY_ONE: u8 = 0xff;
const ANY_RUN: u8 = 0xfe;

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Debug)]
pub(super) struct Pattern {
    head: Anchored,
    /// What follows the head, if there is a `%`.
    rest: Option<(Middle, Anchored)>,
}

/// A part without `%`, at one end of the text.
#[derive(Debug)]
struct Anchored {
    symbols: Box<[u8]>,
    is_plain: bool,
}

#[derive(Debug)]
enum Middle {
    Plain(Box<[Box<[u8]>]>),
    /// The usual `%text%`, whose searcher is worth its memory.
    Contains(Box<Finder<'static>>),
    Wild(Box<Automaton>),
}

impl Pattern {
    /// Compiles `pattern`, unless it ends in an `escape` with nothing to escape.
    pub fn new(pattern: &str, escape: Option<char>) -> Option<Self> {
        let mut symbols = Vec::with_capacity(pattern.len());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let plain = match character {
                _ if Some(character) == escape => characters.next()?,
                '%' | '_' => {
                    symbols.push(if character == '%' { ANY_RUN } else { ANY_ONE });
                    continue;
                }
                _ => character,
            };
            symbols.extend_from_slice(plain.encode_utf8(&mut [0; 4]).as_bytes());
        }
        let mut parts = symbols.split(|symbol| *symbol == ANY_RUN);
        let head = Anchored::new(parts.next()?);
        let rest = parts.next_back().map(|tail| {
            let middle: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
            (Middle::new(&middle), Anchored::new(tail))
        });
        Some(Self { head, rest })
    }

    /// Whether the whole of `text`, which is UTF-8, matches.
    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(text) = self.head.strip_start(text) else {
            return false;
        };
        match &self.rest {
            None => text.is_empty(),
            Some((middle, tail)) => tail.strip_end(text).is_some_and(|text| middle.is_in(text)),
        }
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

impl Anchored {
    fn new(symbols: &[u8]) -> Self {
        Self {
            symbols: symbols.into(),
            is_plain: !symbols.contains(&ANY_ONE),
        }
    }

    #[inline]
    fn strip_start<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        if self.is_plain {
            return text.strip_prefix(&*self.symbols);
        }
        self.symbols.iter().try_fold(text, |text, &symbol| {
            let (&first, rest) = text.split_first()?;
            if symbol != ANY_ONE {
                return (first == symbol).then_some(rest);
            }
            Some(
                &rest[rest
                    .iter()
                    .take_while(|byte| is_continuation(**byte))
                    .count()..],
            )
        })
    }

    #[inline]
    fn strip_end<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        if self.is_plain {
            return text.strip_suffix(&*self.symbols);
        }
        self.symbols
            .iter()
            .try_rfold(text, |text, &symbol| match symbol {
                ANY_ONE => Some(&text[..text.iter().rposition(|byte| !is_continuation(*byte))?]),
                _ => text.strip_suffix(&[symbol]),
            })
    }
}

impl Middle {
    fn new(parts: &[&[u8]]) -> Self {
        match parts {
            _ if parts.iter().any(|part| part.contains(&ANY_ONE)) => {
                Self::Wild(Box::new(Automaton::new(parts)))
            }
            [only] => Self::Contains(Box::new(Finder::new(only).into_owned())),
            _ => Self::Plain(parts.iter().map(|part| (*part).into()).collect()),
        }
    }

    /// Whether the parts occur in `text`, in order.
    fn is_in(&self, text: &[u8]) -> bool {
        match self {
            // The earliest place for each part leaves the most room for the others.
            Self::Plain(parts) => (parts.iter())
                .try_fold(text, |text, part| {
                    Some(&text[memchr::memmem::find(text, part)? + part.len()..])
                })
                .is_some(),
            Self::Contains(finder) => finder.find(text).is_some(),
            Self::Wild(automaton) => match automaton.after_part.len() {
                1 => automaton.finds::<1>(text),
                2..=16 => automaton.finds::<16>(text),
                _ => automaton.finds::<{ SIZE_BYTES_MAX / WORD_BITS }>(text),
            },
        }
    }
}

/// Has a bit for each symbol, which is set while the text so far can end with that symbol.
#[derive(Debug)]
struct Automaton {
    /// Each byte's row of `rows`. Row 0 serves the bytes that the pattern lacks.
    row_by_byte: [u8; 256],
    /// For each row, the symbols that are its byte.
    rows: Box<[u64]>,
    /// The `_` symbols. They take a character's first byte, and stay set through its others.
    any_one: Box<[u64]>,
    /// The symbols before a `%`, which stay set for good.
    after_part: Box<[u64]>,
    last_bit: u64,
}

impl Automaton {
    fn new(parts: &[&[u8]]) -> Self {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let words = length.div_ceil(WORD_BITS);
        let set = |mask: &mut [u64], bit: usize| mask[bit / WORD_BITS] |= 1 << (bit % WORD_BITS);
        let mut row_by_byte = [0; 256];
        let [mut rows, mut any_one, mut after_part] = [(); 3].map(|()| vec![0; words]);
        let mut bit = 0;
        for part in parts {
            for &symbol in *part {
                if symbol == ANY_ONE {
                    set(&mut any_one, bit);
                } else {
                    let row = &mut row_by_byte[usize::from(symbol)];
                    if *row == 0 {
                        // UTF-8 has fewer than 255 different bytes.
                        *row = (rows.len() / words) as u8;
                        rows.resize(rows.len() + words, 0);
                    }
                    set(&mut rows[usize::from(*row) * words..], bit);
                }
                bit += 1;
            }
            set(&mut after_part, bit - 1);
        }
        Self {
            row_by_byte,
            rows: rows.into(),
            any_one: any_one.into(),
            after_part: after_part.into(),
            last_bit: 1 << ((length - 1) % WORD_BITS),
        }
    }

    fn finds<const WORDS_MAX: usize>(&self, text: &[u8]) -> bool {
        let words = self.after_part.len();
        let state = &mut [0_u64; WORDS_MAX][..words];
        text.iter().any(|&byte| {
            let row = &self.rows[usize::from(self.row_by_byte[usize::from(byte)]) * words..];
            let mut carry = 1;
            for (index, word) in state.iter_mut().enumerate() {
                let (mut entered, mut kept) = (row[index], self.after_part[index]);
                if is_continuation(byte) {
                    kept |= self.any_one[index];
                } else {
                    entered |= self.any_one[index];
                }
                let advanced = *word << 1 | carry;
                carry = *word >> (WORD_BITS - 1);
                *word = advanced & entered | *word & kept;
            }
            state[words - 1] & self.last_bit != 0
        })
    }
}
