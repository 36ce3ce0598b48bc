//! The library's error.

use shardbridge_core::syntax::{Diagnostic, Severity};

/// Why a router did not start, or stopped by itself. Its text names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The config has these errors.
    #[error("{}", .0.join("\n"))]
    Config(Vec<String>),
    /// Anything else: a file, a store, a thread or a transport.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(super) fn failed(error: anyhow::Error) -> Self {
        Self::Failed(crate::base::failure::describe(&error))
    }

    pub(super) fn config(
        diagnostics: &[Diagnostic],
        describe: impl Fn(&Diagnostic) -> String,
    ) -> Self {
        let errors = diagnostics
            .iter()
            .filter(|diagnostic| diagnostic.severity == Severity::Error);
        Self::Config(errors.map(describe).collect())
    }
}
