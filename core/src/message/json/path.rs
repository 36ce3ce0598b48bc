//! Paths to one value: the singular queries of RFC 9535, whose dotted names may also hold `-`.

/// The largest index that the RFC allows.
const INDEX_MAX: u64 = (1 << 53) - 1;
const BLANKS: [char; 4] = [' ', '\t', '\n', '\r'];

const ONE_VALUE: &str = "wildcards, slices, filters, unions and `..` can select several values; \
    name one, as in `$.items[0].id`";
const BAD_NAME: &str = "a name after `.` is made of letters, digits, `_` and `-`, and starts with \
    no digit; write any other as `$['a b']`, and an index as `$.a[0]`";
const BAD_BRACKETS: &str = "brackets hold a quoted name or an index, as in `$['a b']` or `$.a[-1]`";
const BAD_INDEX: &str = "an index is a whole number below 2^53 with no leading zero, as in `[0]`";
const BAD_ESCAPE: &str = "the escapes are \\b \\f \\n \\r \\t \\/ \\\\, the enclosing quote and \
    \\uXXXX, with surrogates in pairs; write a backslash as \\\\";

/// A parsed path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    pub(super) steps: Box<[Step]>,
    /// Tells at a glance whether two paths are the same.
    pub(super) digest: u128,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Name(Box<str>),
    /// Counted from the end if negative.
    Index(i64),
}

impl Path {
    /// The path that takes these steps from the root.
    pub fn new(steps: Vec<Step>) -> Self {
        Self {
            digest: xxhash_rust::xxh3::xxh3_128(format!("{steps:?}").as_bytes()),
            steps: steps.into(),
        }
    }

    /// Parses `text`. An error gives the place, the cause and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text };
        parser.path().map_err(|cause| {
            let read = &text[..text.len() - parser.rest.len()];
            format!("at character {}, {cause}", read.chars().count() + 1)
        })
    }

    /// Its names and indexes, from the root on.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether it is `$`, the whole payload.
    pub fn is_root(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether, in some payload, the value at one path is or holds that at the other.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.steps
            .iter()
            .zip(&other.steps)
            .all(|steps| match steps {
                (Step::Index(left), Step::Index(right)) => {
                    left == right || (*left < 0) != (*right < 0)
                }
                (left, right) => left == right,
            })
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn path(&mut self) -> Result<Path, &'static str> {
        if !self.eat("$") {
            return Err("a path starts with `$`, as in `$.a.b`");
        }
        let mut steps = Vec::new();
        while !self.rest.is_empty() {
            self.skip_blanks();
            steps.push(if self.eat(".") {
                self.dotted()?
            } else if self.eat("[") {
                self.bracketed()?
            } else if steps.is_empty() {
                return Err("`$` is followed by `.name` or `[`; for a header write `header.$name`");
            } else {
                return Err(BAD_NAME);
            });
        }
        Ok(Path::new(steps))
    }

    fn dotted(&mut self) -> Result<Step, &'static str> {
        let may_start = |next: char| next.is_ascii_alphabetic() || next == '_' || !next.is_ascii();
        if self.rest.starts_with(['.', '*']) {
            return Err(ONE_VALUE);
        }
        if !self.rest.starts_with(|next| may_start(next) || next == '-') {
            return Err(BAD_NAME);
        }
        let name = self.take(|next| may_start(next) || next.is_ascii_digit() || next == '-');
        Ok(Step::Name(name.into()))
    }

    fn bracketed(&mut self) -> Result<Step, &'static str> {
        self.skip_blanks();
        let step = match self.rest.chars().next() {
            Some(quote @ ('\'' | '"')) => self.quoted(quote)?,
            Some('-' | '0'..='9') => self.index()?,
            Some('*' | '?' | ':') => return Err(ONE_VALUE),
            _ => return Err(BAD_BRACKETS),
        };
        self.skip_blanks();
        if self.rest.starts_with([',', ':']) {
            return Err(ONE_VALUE);
        }
        self.eat("]")
            .then_some(step)
            .ok_or("`]` is missing; add it")
    }

    fn index(&mut self) -> Result<Step, &'static str> {
        let text = self.take(|next| next.is_ascii_digit() || next == '-');
        text.parse()
            .ok()
            .filter(|index: &i64| index.unsigned_abs() <= INDEX_MAX && index.to_string() == text)
            .map(Step::Index)
            .ok_or(BAD_INDEX)
    }

    fn quoted(&mut self, quote: char) -> Result<Step, &'static str> {
        self.next();
        let mut name = String::new();
        loop {
            match self.next().ok_or("the closing quote is missing; add it")? {
                '\\' => name.push(self.escape(quote).ok_or(BAD_ESCAPE)?),
                '\0'..='\x1f' => return Err("a control character needs an escape, such as \\n"),
                next if next == quote => return Ok(Step::Name(name.into())),
                next => name.push(next),
            }
        }
    }

    fn escape(&mut self, quote: char) -> Option<char> {
        match self.next()? {
            'b' => Some('\x08'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'u' => {
                let first = self.code_unit()?;
                char::from_u32(first.into()).or_else(|| {
                    let second = self.eat("\\u").then(|| self.code_unit())??;
                    char::decode_utf16([first, second]).next()?.ok()
                })
            }
            next => ['/', '\\', quote].contains(&next).then_some(next),
        }
    }

    fn code_unit(&mut self) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| {
            Some(unit << 4 | self.next()?.to_digit(16)? as u16)
        })
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self
            .rest
            .find(|next| !wanted(next))
            .unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches(BLANKS);
    }
}
