//! Picking levels out of a source address, as in `{source[1]}` and `{source[1:]}`.

/// Levels, counted from 0, or from the end if negative.
#[derive(Clone, Copy)]
pub(super) enum Levels {
    One(i32),
    /// From the first up to, but without, the second.
    Range(i32, i32),
}

impl Levels {
    /// Parses what follows `source[`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORMS: &str = "write one level as `{source[1]}`, counted from 0, or a range as \
            `{source[1:]}` or `{source[1:3]}`";
        let text = text.strip_suffix(']').ok_or(FORMS)?;
        let Some((start, end)) = text.split_once(':') else {
            return text.parse().map(Self::One).or(Err(FORMS));
        };
        let bound = |text: &str, open| {
            if text.is_empty() {
                Ok(open)
            } else {
                text.parse().or(Err(FORMS))
            }
        };
        let (start, end) = (bound(start, 0)?, bound(end, i32::MAX)?);
        if end == 0 || (start >= end && (start < 0) == (end < 0)) {
            return Err("the range is empty; it stops before its end, so `[1:2]` is one level");
        }
        Ok(Self::Range(start, end))
    }

    /// Whether these are all from some level on, and `source` ends just before that.
    pub fn starts_just_behind(self, source: &[u8], separator: u8) -> bool {
        let count = memchr::memchr_iter(separator, source).count() + 1;
        matches!(self, Self::Range(start, i32::MAX) if usize::try_from(start) == Ok(count))
    }

    /// These levels of `source`, unless it has none of them. A range may reach beyond either end.
    pub fn of(self, source: &[u8], separator: u8) -> Option<&[u8]> {
        let separators = || memchr::memchr_iter(separator, source);
        let from_start = |level: i32| match i64::from(level) {
            level @ 0.. => level,
            level => level + separators().count() as i64 + 1,
        };
        let (first, last) = match self {
            Self::One(level) => (from_start(level), from_start(level)),
            Self::Range(start, end) => (from_start(start).max(0), from_start(end) - 1),
        };
        let (first, last) = (usize::try_from(first).ok()?, usize::try_from(last).ok()?);
        let mut separators = separators();
        let start = match first {
            0 => 0,
            _ => separators.nth(first - 1)? + 1,
        };
        let end = separators
            .nth(last.checked_sub(first)?)
            .unwrap_or(source.len());
        Some(&source[start..end])
    }
}
