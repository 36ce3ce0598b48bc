//! How an error becomes a message and an exit status.

use std::io;
use std::process::ExitCode;

use super::{logging, text};

/// A mistake in the arguments or the config, which no retry will cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub String);

/// Why standard output did not take a command's data.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the output")]
pub(crate) struct Output(#[from] io::Error);

/// Prints `error` with its causes, and gives the exit status.
pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` has seen all that it wants.
    if matches!(error.downcast_ref(), Some(Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    logging::remark([(
        tracing::Level::ERROR,
        format!("error: {}", text::escape(&describe(error))),
    )]);
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// An error and its causes on one line, less the causes that it already quotes.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
