//! How a reload ended, for the command and for the log.

use serde::{Deserialize, Serialize};

use crate::base::failure;
use crate::base::logging::LIFECYCLE;

/// What a reload did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reloaded {
    /// The links that were opened.
    pub added: Vec<String>,
    /// Those that took new receivers or senders on the connection that they had.
    pub adjusted: Vec<String>,
    /// Those that were closed and opened anew.
    pub reconnected: Vec<String>,
    /// Those that were closed.
    pub removed: Vec<String>,
    /// Changed links that are not up yet, each with the cause.
    pub down: Vec<String>,
    /// The config's warnings and notices.
    pub remarks: Vec<String>,
}

impl Reloaded {
    /// A line for each link that changed.
    pub fn changes(&self) -> impl Iterator<Item = String> {
        let kinds = [
            ("added", &self.added),
            ("adjusted", &self.adjusted),
            ("reconnected", &self.reconnected),
            ("removed", &self.removed),
        ];
        (kinds.into_iter())
            .flat_map(|(verb, names)| names.iter().map(move |name| format!("{verb} {name}")))
    }
}

/// Every reason why a config cannot be applied.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{}", .0.join("\n"))]
pub(crate) struct Refused(pub Vec<String>);

impl Refused {
    pub(super) fn for_one(problem: String) -> Self {
        Self(vec![problem])
    }
}

/// The last line is logged at any level, as a script that sends SIGHUP has no other answer.
pub(super) fn log(result: &anyhow::Result<Reloaded>) {
    match result {
        Ok(reloaded) => {
            (reloaded.remarks.iter()).for_each(|remark| tracing::warn!("{remark}"));
            (reloaded.changes()).for_each(|change| tracing::info!("{change}"));
            (reloaded.down.iter()).for_each(|link| tracing::warn!("not up yet: {link}"));
            tracing::info!(target: LIFECYCLE, "shardbridge has reloaded");
        }
        Err(error) => {
            match error.downcast_ref() {
                Some(Refused(problems)) => {
                    (problems.iter()).for_each(|problem| tracing::error!("{problem}"));
                }
                None => tracing::error!("{}", failure::describe(error)),
            }
            tracing::error!(target: LIFECYCLE, "the reload is refused, and nothing has changed");
        }
    }
}
