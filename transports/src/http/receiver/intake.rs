//! Handing messages to the shard, and telling each request when its own is safe.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use shardbridge_core::message::Envelope;
use slab::Slab;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Refusal;
use super::repeats::{Identity, Repeats};
use crate::edge::{Feed, lock};

/// How long a request waits for a full route. A burst passes in that time, and a stall does not.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Intake {
    feed: Feed,
    ack_timeout: Duration,
    /// Requests wait for room in the order that they came.
    turnstile: tokio::sync::Mutex<()>,
    /// By tag. An entry lasts as long as its message, even if the client has left, so the route's
    /// window bounds them.
    waiting: Mutex<Slab<(oneshot::Sender<()>, Option<Identity>)>>,
    repeats: Mutex<Repeats>,
}

/// A message that the shard has.
pub(super) struct Submitted(oneshot::Receiver<()>);

impl Intake {
    pub fn new(feed: Feed, ack_timeout: Duration) -> Self {
        Self {
            feed,
            ack_timeout,
            turnstile: tokio::sync::Mutex::default(),
            waiting: Mutex::default(),
            repeats: Mutex::default(),
        }
    }

    /// Runs `work`, unless the router is stopping or starts to.
    pub async fn while_running<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            () = self.feed.stopping() => Err(Refusal::for_now(
                "the router is stopping or reloading, and did not take the message; send it again",
            )),
            result = work => result,
        }
    }

    /// Queues a message only if the window has room for it, so a refused one is never delivered.
    /// `None` for the repeat of one that is safe.
    pub async fn submit(
        &self,
        envelope: Envelope,
        identity: Option<Identity>,
    ) -> Result<Option<Submitted>, Refusal> {
        let is_repeat = || {
            identity.map_or(Ok(false), |it| {
                lock(&self.repeats).has_accepted(it, Instant::now())
            })
        };
        if is_repeat()? {
            return Ok(None);
        }
        let enter = async {
            let _first_in_line = self.turnstile.lock().await;
            self.feed.vacancy().await;
            // Another copy may have stood before it in the line.
            if is_repeat()? {
                return Ok(None);
            }
            identity.inspect(|identity| lock(&self.repeats).submitted(*identity));
            let (safe, submitted) = oneshot::channel();
            let tag = lock(&self.waiting).insert((safe, identity));
            self.feed.push(0, tag as u64, envelope, None);
            Ok(Some(Submitted(submitted)))
        };
        timeout(PATIENCE, enter).await.map_err(|_| {
            Refusal::for_now(
                "the route is at its `max_in_flight` or `memory_budget`, and did not take the message; send it again",
            )
        })?
    }

    /// Waits until the route's promise holds for the message.
    pub async fn safe(&self, submitted: Submitted) -> Result<(), Refusal> {
        let cause = match timeout(self.ack_timeout, submitted.0).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(_)) => "the router stopped before the message was safe",
            Err(_) => "the message was not safe within the receiver's `ack_timeout`",
        };
        Err(Refusal::for_now(format!(
            "{cause}; send it again, though this copy may be delivered too"
        )))
    }

    /// Runs until the link closes, and then fails the requests that still wait.
    pub async fn pass_acknowledgements(&self) {
        let mut tags = Vec::new();
        while self.feed.acknowledged(&mut tags).await {
            let mut waiting = lock(&self.waiting);
            for (request, identity) in tags
                .drain(..)
                .filter_map(|tag| waiting.try_remove(tag as usize))
            {
                identity.inspect(|it| lock(&self.repeats).accepted(*it, Instant::now()));
                // Its client may have left.
                let _ = request.send(());
            }
        }
        lock(&self.waiting).clear();
    }
}
