//! A backlog on the disk of a replica that no longer runs.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use shardbridge_shards::cluster::StrandedBacklog;

use crate::base::text::{counted, grouped};

/// As that replica last counted it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stranded {
    pub instance_id: String,
    /// On that replica's host.
    pub data_dir: String,
    pub messages: u64,
    /// Those with the most messages, largest first.
    pub bindings: Vec<StrandedBinding>,
    /// In RFC 3339.
    pub as_of: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StrandedBinding {
    pub id: String,
    pub messages: u64,
}

impl From<&StrandedBacklog> for Stranded {
    fn from(backlog: &StrandedBacklog) -> Self {
        let bindings = backlog.bindings.iter().cloned();
        let as_of = UNIX_EPOCH + Duration::from_nanos(backlog.as_of.as_nanos());
        Self {
            instance_id: backlog.instance_id.clone(),
            data_dir: backlog.directory_path.clone(),
            messages: backlog.messages,
            bindings: bindings
                .map(|(id, messages)| StrandedBinding { id, messages })
                .collect(),
            as_of: humantime::format_rfc3339_seconds(as_of).to_string(),
        }
    }
}

impl fmt::Display for Stranded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bindings: Vec<_> = (self.bindings.iter())
            .map(|binding| format!("{} for {:?}", grouped(binding.messages), binding.id))
            .collect();
        write!(
            formatter,
            "{} stranded on replica {:?} as of {} ({})",
            counted(self.messages as usize, "message"),
            self.instance_id,
            self.as_of,
            bindings.join(", ")
        )
    }
}
