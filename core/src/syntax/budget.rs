//! A bound on the memory of what a config compiles to.
//!
//! A short regular expression can take megabytes, and an alias repeats a long selector for a few
//! bytes, so neither the size of the file nor that of its tree bounds the plan.

/// `bridge.limits.max_compiled_bytes`, and how much of it is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(super) bytes_max: u64,
    pub(super) used_bytes: u64,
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

    pub fn is_exceeded(self) -> bool {
        self.used_bytes > self.bytes_max
    }
}
