//! The command that waits for an answer.

use std::io::Write;

use anyhow::ensure;

/// The command that waits for an answer.
pub(crate) struct Asker<'a> {
    pub out: &'a mut dyn Write,
    pub(super) is_interrupted: &'a dyn Fn() -> bool,
}

impl<'a> Asker<'a> {
    pub fn new(out: &'a mut dyn Write, is_interrupted: &'a dyn Fn() -> bool) -> Self {
        Self {
            out,
            is_interrupted,
        }
    }

    /// Whether it wants the work to end, or is gone.
    pub fn has_interrupted(&self) -> bool {
        (self.is_interrupted)()
    }

    /// Fails if it [has interrupted](Self::has_interrupted).
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.has_interrupted(),
            "interrupted; run the command again for the rest"
        );
        Ok(())
    }
}
