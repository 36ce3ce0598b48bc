//! A bound on the memory of what a config compiles to.
//!
//! A short regular expression can take megabytes, and an alias repeats a long selector for a few
//! bytes, so neither the size of the file nor that of its tree bounds the plan.

use bytesize::ByteSize;

use super::Setting;

/// What a byte of a selector, a path or a template takes when it is all operators or steps.
const COMPILED_BYTES_PER_BYTE: usize = 32;

/// `bridge.limits.max_compiled_bytes`, and how much of it is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    bytes_max: u64,
    used_bytes: u64,
}

impl Budget {
    pub const DEFAULT: Self = Self::new(256 << 20);
    /// For text without aliases or regular expressions, which its own size bounds.
    pub const UNLIMITED: Self = Self::new(u64::MAX);

    pub const fn new(bytes_max: u64) -> Self {
        Self {
            bytes_max,
            used_bytes: 0,
        }
    }

    fn is_exceeded(self) -> bool {
        self.used_bytes > self.bytes_max
    }
}

impl<'a> Setting<'a> {
    /// The text of a selector, a field, a template or a pattern, if there is room to compile it.
    pub(crate) fn text_to_compile(&self) -> Option<&'a str> {
        let text = self.text()?;
        self.charge(text.len() * COMPILED_BYTES_PER_BYTE)?;
        Some(text)
    }

    /// Counts memory that this value compiles to. Only the first value that has no room is reported.
    pub(crate) fn charge(&self, size_bytes: usize) -> Option<()> {
        let mut budget = self.report.budget.get();
        if budget.is_exceeded() {
            return None;
        }
        budget.used_bytes += size_bytes as u64;
        self.report.budget.set(budget);
        if budget.is_exceeded() {
            self.error(format!(
                "the regular expressions, selectors, fields and addresses up to here compile to more than the limit of {}; shorten them, or raise `bridge.limits.max_compiled_bytes`",
                ByteSize(budget.bytes_max)
            ));
            return None;
        }
        Some(())
    }
}
