//! What all of a receiver's connections share, and how they are opened.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use lapin::types::ShortString;
use shardbridge_core::ports::ledger::Ledger;
use tokio::sync::Notify;

use super::Blueprint;
use super::client::{Connection, Failure, Intake};
use super::kinds::{self, Kind};
use super::options::ReceiverOptions;
use super::subscriptions::Refused;
use crate::edge::lock;

pub struct Consumer {
    pub(super) link: Blueprint<Arc<ReceiverOptions>>,
    pub(super) message_bytes_max: usize,
    pub(super) data_dir: PathBuf,
    pub(super) ledger: Option<Arc<dyn Ledger>>,
    pub(super) refused: Refused,
    /// The types of its queues, as far as they are known. Finding one out puts an error in the broker's log.
    pub(super) kinds: Mutex<HashMap<ShortString, Kind>>,
    /// Wakes the connection that reads, when it must start over for a queue of a type that it is not set up for.
    pub(super) has_new_kind: Notify,
}

impl Consumer {
    /// Opens a connection for reading so many queues. `purpose` ends its name.
    pub(super) async fn connect(
        &self,
        purpose: &str,
        queue_count: usize,
    ) -> Result<Connection, Failure> {
        // A consumer that starts after a pause adds its window to what the last one left.
        let window = 2 * u64::from(self.link.options.prefetch_count) * queue_count as u64;
        let intake = Intake {
            message_bytes_max: self.message_bytes_max,
            overflow_bytes_max: window.saturating_mul(self.message_bytes_max as u64),
            scratch_directory: &self.data_dir,
        };
        let name = format!("{}{purpose}", self.link.name);
        Connection::open(&self.link.broker, &name, intake).await
    }

    pub(super) fn name(&self) -> &str {
        &self.link.name
    }

    pub(super) fn describe(&self, failure: &Failure) -> String {
        failure.describe(&self.link.broker)
    }

    /// The cause, if the broker refused something about a queue. The channel is open again after that.
    pub(super) async fn trouble_of(
        &self,
        outcome: Result<(), Failure>,
        connection: &mut Connection,
    ) -> Result<Option<String>, Failure> {
        let Err(failure @ Failure::Channel(_)) = outcome else {
            return outcome.map(|()| None);
        };
        connection.open_channel().await?;
        Ok(Some(self.describe(&failure)))
    }

    /// For a queue that has appeared since the connection began.
    pub(super) async fn check_kind(
        &self,
        queue: &ShortString,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        if self.link.options.bridged.is_none() && !lock(&self.kinds).contains_key(queue) {
            let kind = self.kind_of(queue, connection).await?;
            if kind == Kind::Stream || (kind == Kind::Quorum && self.is_exclusive()) {
                self.has_new_kind.notify_one();
            }
        }
        Ok(())
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.link.options.exclusive
    }

    pub(super) async fn kind_of(
        &self,
        queue: &ShortString,
        connection: &mut Connection,
    ) -> Result<Kind, Failure> {
        if let Some(&kind) = lock(&self.kinds).get(queue) {
            return Ok(kind);
        }
        let kind = kinds::find(queue, connection).await?;
        lock(&self.kinds).insert(queue.clone(), kind);
        Ok(kind)
    }
}
