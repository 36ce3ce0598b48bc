//! A quick way to the tape of an ordinary payload.
//!
//! simd-json makes two passes, and has a fixed cost. This makes one, and reads only what is
//! plainly JSON: no escape, exponent, long number or deep nesting. All else, valid or not, is left to it.

use simd_json::{Node, StaticNode};

const DEPTH_MAX: usize = 24;
/// Up to this many digits a decimal is a quotient of two exact floats, and so correctly rounded.
const DECIMAL_DIGITS_MAX: usize = 15;
const INTEGER_DIGITS_MAX: usize = 18;
const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Fills the empty `tape` as simd-json would. False if the payload is not plain.
pub(super) fn fill_tape<'a>(json: &'a [u8], depth_max: usize, tape: &mut Vec<Node<'a>>) -> bool {
    let Ok(text) = str::from_utf8(json) else {
        return false;
    };
    let mut reader = Reader {
        text,
        position: 0,
        tape,
    };
    reader
        .document(depth_max.saturating_sub(1).min(DEPTH_MAX))
        .is_some()
        && reader.position > json.len()
}

/// An array or an object that has yet to close.
#[derive(Clone, Copy, Default)]
struct Open {
    /// Its place on the tape.
    start: u32,
    members: u32,
    /// `]` or `}`, or 0 for the document itself.
    closer: u8,
}

struct Reader<'a, 't> {
    text: &'a str,
    position: usize,
    tape: &'t mut Vec<Node<'a>>,
}

impl Reader<'_, '_> {
    /// The next byte, or 0 at the end.
    #[inline(always)]
    fn peek(&self) -> u8 {
        self.text
            .as_bytes()
            .get(self.position)
            .copied()
            .unwrap_or(0)
    }

    /// Takes the next byte that is not white space.
    #[inline(always)]
    fn token(&mut self) -> u8 {
        loop {
            let byte = self.peek();
            self.position += 1;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
        }
    }

    /// One loop and no recursion, so that the position stays in a register.
    #[inline(always)]
    fn document(&mut self, depth_max: usize) -> Option<()> {
        let (mut parents, mut depth, mut open) = ([Open::default(); DEPTH_MAX], 0, Open::default());
        let mut next = self.token();
        loop {
            if open.members > 0 || depth == 0 || next != open.closer {
                if open.closer == b'}' {
                    (next == b'"').then_some(())?;
                    self.string()?;
                    (self.token() == b':').then_some(())?;
                    next = self.token();
                }
                open.members += 1;
                if matches!(next, b'{' | b'[') {
                    *parents[..depth_max].get_mut(depth)? = open;
                    let closer = if next == b'{' { b'}' } else { b']' };
                    (open, depth) = (
                        Open {
                            start: self.tape.len() as u32,
                            members: 0,
                            closer,
                        },
                        depth + 1,
                    );
                    self.tape.push(Node::Static(StaticNode::Null));
                    next = self.token();
                    continue;
                }
                self.scalar(next)?;
                next = self.token();
            }
            while next == open.closer {
                let Some(outer) = depth.checked_sub(1) else {
                    return Some(());
                };
                let (start, len) = (open.start as usize, open.members as usize);
                let count = self.tape.len() - start - 1;
                self.tape[start] = if next == b'}' {
                    Node::Object { len, count }
                } else {
                    Node::Array { len, count }
                };
                (open, depth, next) = (parents[outer], outer, self.token());
            }
            (next == b',' && depth > 0).then_some(())?;
            next = self.token();
        }
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8) -> Option<()> {
        let node = match first {
            b'"' => return self.string(),
            b't' => self.word("rue", StaticNode::Bool(true))?,
            b'f' => self.word("alse", StaticNode::Bool(false))?,
            b'n' => self.word("ull", StaticNode::Null)?,
            _ => self.number(first)?,
        };
        self.tape.push(Node::Static(node));
        Some(())
    }

    /// Finds the first quote, backslash or control character, eight bytes at a time.
    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        let start = self.position;
        let bytes = self.text.as_bytes();
        while let Some(chunk) = bytes.get(self.position..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*chunk);
            let below = |word: u64, bound: u8| word.wrapping_sub(u64::from(bound) * ONES) & !word;
            let equal = |byte: u8| below(word ^ (u64::from(byte) * ONES), 1);
            // A borrow can flag bytes wrongly, but only after one that is flagged rightly.
            let stops = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (0x80 * ONES);
            if stops != 0 {
                self.position += stops.trailing_zeros() as usize / 8;
                break;
            }
            self.position += 8;
        }
        while !matches!(self.peek(), b'"' | b'\\' | ..b' ') {
            self.position += 1;
        }
        let string = self
            .text
            .get(start..self.position)
            .filter(|_| self.peek() == b'"')?;
        self.position += 1;
        self.tape.push(Node::String(string));
        Some(())
    }

    #[inline(always)]
    fn word(&mut self, rest: &str, node: StaticNode) -> Option<StaticNode> {
        let is_there = self.text.get(self.position..)?.starts_with(rest);
        self.position += rest.len();
        is_there.then_some(node)
    }

    /// An exponent is left unread, and so fails as the next token.
    #[inline(always)]
    fn number(&mut self, first: u8) -> Option<StaticNode> {
        let is_negative = first == b'-';
        self.position -= usize::from(!is_negative);
        let (starts_with_zero, mut digits) = (self.peek() == b'0', 0);
        let whole = self.digits(&mut digits);
        if !(1..=INTEGER_DIGITS_MAX).contains(&whole) || (starts_with_zero && whole > 1) {
            return None;
        }
        if self.peek() != b'.' {
            return match is_negative {
                true => (digits > 0).then(|| StaticNode::I64(-(digits as i64))),
                false => Some(StaticNode::U64(digits)),
            };
        }
        self.position += 1;
        let fraction = self.digits(&mut digits);
        (fraction > 0 && whole + fraction <= DECIMAL_DIGITS_MAX).then(|| {
            let size = digits as f64 / 10u64.pow(fraction as u32) as f64;
            StaticNode::F64(if is_negative { -size } else { size })
        })
    }

    /// Appends a run of digits to `number`, and returns its length.
    #[inline(always)]
    fn digits(&mut self, number: &mut u64) -> usize {
        let start = self.position;
        while let digit @ b'0'..=b'9' = self.peek() {
            *number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.position += 1;
        }
        self.position - start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"{"id":1207,"name":"kiln né 2, by the door","t":-21.50,"zero":0,"tags":[true,false,null,[],{}],
        "big":123456789012345678, "fine" : 0.12345678901234 ,"nested":{"a":[{"b":""}],"a":-7}}"#;

    /// Whether `json` is plain. If so, simd-json must make the same of it.
    fn agrees(json: &[u8]) -> bool {
        let (mut tape, mut copy) = (Vec::new(), json.to_vec());
        let is_plain = fill_tape(json, 512, &mut tape);
        if is_plain {
            let expected = simd_json::to_tape(&mut copy).map(|tape| format!("{:?}", tape.0));
            assert_eq!(
                expected.ok(),
                Some(format!("{tape:?}")),
                "{}",
                String::from_utf8_lossy(json)
            );
        }
        is_plain
    }

    #[test]
    fn whatever_one_changed_byte_makes_of_a_payload_is_read_as_simd_json_reads_it_or_left() {
        assert!(agrees(SAMPLE.as_bytes()));
        for position in 0..SAMPLE.len() {
            assert!(!agrees(&SAMPLE.as_bytes()[..position]));
            let mut changed = SAMPLE.as_bytes().to_vec();
            for byte in 0..=u8::MAX {
                changed[position] = byte;
                agrees(&changed);
            }
            changed.remove(position);
            agrees(&changed);
        }
    }

    #[test]
    fn what_is_not_plain_is_left() {
        let deep = "[".repeat(25) + &"]".repeat(25);
        for json in [
            r#""a\n""#,
            "1e3",
            "-0",
            "1234567890123456789",
            "0.1234567890123456",
            "1\0",
            "[1,]",
            "1,2",
            "[1}",
            "{,}",
            &deep,
        ] {
            assert!(!agrees(json.as_bytes()), "{json}");
        }
        assert!(
            ["7", " \"\" ", "null", "-0.0"]
                .iter()
                .all(|json| agrees(json.as_bytes()))
        );
    }
}
