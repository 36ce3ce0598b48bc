//! Removing private queues that are unbound, once they are empty and no replica reads them.
//!
//! The broker counts only the messages that it has not handed out. So a queue's consumer is
//! cancelled once all that it brought is acknowledged, and only a count after that is believed.
//! The counting is done on a second connection, as a refusal closes its channel.

use std::collections::VecDeque;
use std::time::Duration;

use shardbridge_core::ports::bridging::Retirement;
use shardbridge_core::ports::ledger::Account;
use shardbridge_core::time::Moment;

use super::queue::BridgedQueue;
use crate::amqp091::acks::Unacknowledged;
use crate::amqp091::client::{Connection, Failure, Switchboard};
use crate::amqp091::private_queue;
use crate::amqp091::receiver::Consumer;
use crate::amqp091::subscriptions::Subscriptions;

const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// Deliveries wait during a round, so it starts on no more queues after this long.
const ROUND: Duration = Duration::from_millis(20);
const ROUND_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    Consuming,
    Stopped,
    Gone,
}

/// A private queue on its way out.
pub struct Drain {
    /// Of its queue.
    pub position: usize,
    pub stage: Sweep,
    /// What the ledger has for it.
    pub entries: Vec<String>,
    /// Whether a deleted bridge still has messages to expect from it.
    pub holds_up_retirement: bool,
}

pub struct Sweeper {
    account: Option<Box<dyn Account>>,
    drains: VecDeque<Drain>,
    connection: Option<Connection>,
    pause: Duration,
    due: Moment,
    logged: Option<String>,
}

impl Sweeper {
    pub(super) fn new(account: Option<Box<dyn Account>>) -> Self {
        Self {
            account,
            drains: VecDeque::new(),
            connection: None,
            pause: PAUSE_MIN,
            due: Moment::default(),
            logged: None,
        }
    }

    pub(super) fn add(&mut self, drain: Drain) {
        self.drains.push_back(drain);
    }

    pub(super) fn forget(&mut self, entries: &[String]) {
        if let Some(account) = &mut self.account {
            entries.iter().for_each(|entry| account.forget(entry));
        }
    }

    pub fn retirement(&self) -> Retirement {
        match self.drains.iter().any(|drain| drain.holds_up_retirement) {
            true => Retirement::Draining,
            false => Retirement::Over,
        }
    }

    /// Whether it is time for a [`round`](Self::round).
    #[inline]
    pub fn is_due(&self, board: &Switchboard) -> bool {
        !self.drains.is_empty() && board.has_reached(self.due)
    }

    /// Takes some queues a step further. A failure is logged and
    /// tried again, so that the other sources flow on.
    pub async fn round(
        &mut self,
        consumer: &Consumer,
        bridged: &[BridgedQueue],
        unacknowledged: &Unacknowledged,
        subscriptions: &mut Subscriptions<'_>,
    ) {
        self.pause = (self.pause * 2).min(PAUSE_MAX);
        let work = self.sweep(consumer, bridged, unacknowledged, subscriptions);
        let outcome = consumer.feed.board.timeout(ROUND_TIMEOUT, work).await;
        let late = || Err(Failure::Lost("it did not answer within 5 s".into()));
        if let Err(failure) = outcome.unwrap_or_else(late) {
            let cause = format!("{}: {}", consumer.name(), consumer.describe(&failure));
            if self.logged.as_ref() != Some(&cause) {
                tracing::warn!("{cause}; a private queue stays until it can be removed");
            }
            self.logged = Some(cause);
        }
        self.due = consumer.feed.board.now().moment + self.pause;
    }

    async fn sweep(
        &mut self,
        consumer: &Consumer,
        bridged: &[BridgedQueue],
        unacknowledged: &Unacknowledged,
        subscriptions: &mut Subscriptions<'_>,
    ) -> Result<(), Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => consumer.connect(" (removing queues)", 0).await?,
        };
        let start = consumer.feed.board.now().moment;
        for _ in 0..self.drains.len() {
            // It goes to the back first, so that one which keeps failing holds up no other.
            self.drains.rotate_left(1);
            let Some(drain) = self.drains.back_mut() else {
                break;
            };
            let (bridged_queue, before) = (&bridged[drain.position], drain.stage);
            let is_settled = !unacknowledged.has_any_up_to(bridged_queue.last_tag)
                && (drain.stage == Sweep::Consuming || subscriptions.is_idle(drain.position));
            (drain.advance(bridged_queue, is_settled, &mut connection)).await?;
            if drain.stage != before {
                self.pause = PAUSE_MIN;
                subscriptions.set_needed(drain.position, drain.stage == Sweep::Consuming);
            }
            if let Some(drain) = self.drains.pop_back_if(|drain| drain.stage == Sweep::Gone) {
                tracing::info!(
                    "removed the private queue {:?}",
                    bridged_queue.queue.name.as_str()
                );
                self.forget(&drain.entries);
            }
            if consumer.feed.board.now().moment - start >= ROUND {
                break;
            }
        }
        if self.drains.is_empty() {
            return connection.close().await;
        }
        self.connection = Some(connection);
        Ok(())
    }
}

impl Drain {
    async fn advance(
        &mut self,
        bridged_queue: &BridgedQueue,
        is_settled: bool,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        // Asked in any case, as it stands in for this connection's heartbeat.
        let counts = private_queue::look(&bridged_queue.queue.name, connection).await?;
        if !is_settled {
            return Ok(());
        }
        let counts = counts.map(|counts| (counts.message_count, counts.consumer_count));
        match (self.stage, counts) {
            (_, None) => self.stage = Sweep::Gone,
            (Sweep::Consuming, Some((0, _))) => self.stage = Sweep::Stopped,
            (Sweep::Stopped, Some((0, 0))) => {
                self.holds_up_retirement = false;
                private_queue::delete(&bridged_queue.queue.name, connection).await?;
                self.stage = Sweep::Gone;
            }
            // A replica has left some behind.
            (Sweep::Stopped, Some((_, 0))) => self.stage = Sweep::Consuming,
            // The last replica to leave removes it.
            (Sweep::Stopped, Some(_)) => self.holds_up_retirement = false,
            _ => {}
        }
        Ok(())
    }
}
