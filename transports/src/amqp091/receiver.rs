//! What all of a receiver's connections share, and how they are opened.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use amq_protocol::types::ShortString;
use shardbridge_core::ports::LinkSetup;
use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::ledger::Ledger;

use super::Blueprint;
use super::client::{Connection, Failure, Intake};
use super::feed::Feed;
use super::kinds::{self, Kind};
use super::options::ReceiverOptions;
use super::subscriptions::Refused;

pub struct Consumer {
    pub(super) link: Blueprint<Arc<ReceiverOptions>>,
    pub(super) message_bytes_max: usize,
    pub(super) data_dir: PathBuf,
    pub(super) ledger: Option<Arc<dyn Ledger>>,
    pub(super) refused: Refused,
    /// The types of its queues, as far as they are known. Finding one out puts an error in the broker's log.
    pub(super) kinds: RefCell<HashMap<ShortString, Kind>>,
    /// Whether the connection that reads must start over for a queue of a type that it is not set up for.
    pub(super) has_new_kind: Cell<bool>,
    pub(super) feed: Feed,
}

impl Consumer {
    pub(super) fn new(link: Blueprint<Arc<ReceiverOptions>>, setup: &LinkSetup) -> Self {
        let retirement = match &link.options.bridged {
            Some(sources) if sources.has_retiring() => Retirement::Open,
            _ => Retirement::Over,
        };
        Self {
            link,
            message_bytes_max: setup.limits.max_message_bytes,
            data_dir: setup.data_dir.clone(),
            ledger: setup.ledger.clone(),
            refused: Refused::default(),
            kinds: RefCell::default(),
            has_new_kind: Cell::default(),
            feed: Feed::new(setup.waker.clone(), retirement),
        }
    }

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
        Connection::open(&self.feed.board, &self.link.broker, &name, intake).await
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
        if self.link.options.bridged.is_none() && !self.kinds.borrow_mut().contains_key(queue) {
            let kind = self.kind_of(queue, connection).await?;
            if kind == Kind::Stream || (kind == Kind::Quorum && self.is_exclusive()) {
                self.has_new_kind.set(true);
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
        if let Some(&kind) = self.kinds.borrow_mut().get(queue) {
            return Ok(kind);
        }
        let kind = kinds::find(queue, connection).await?;
        self.kinds.borrow_mut().insert(queue.clone(), kind);
        Ok(kind)
    }
}
