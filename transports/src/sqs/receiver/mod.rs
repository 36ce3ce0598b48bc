//! Polls a queue, keeps the messages that the router holds invisible, and deletes those that are safe.
//!
//! A receipt handle outlives connections. So one run lasts through outages and keeps its leases,
//! and what was held during an outage is not routed a second time.

mod calls;
pub(super) mod leases;

use std::time::Duration;

use aws_sdk_sqs::types::{BatchResultErrorEntry, Message, MessageSystemAttributeName};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, MissedTickBehavior, sleep, sleep_until, timeout_at};

use super::failure::{Blame, Failure};
use super::limits::BATCH_ENTRIES_MAX;
use super::mapping;
use super::options::ReceiverOptions;
use crate::edge::{Down, Feed, RECONNECT, Source};
use calls::{Answer, Queue};
use leases::{Claim, Leases};

/// Of deletes, and of extensions.
const CALLS_MAX: usize = 16;
/// Fewer polls run where their answers would together exceed this.
const POLLED_BYTES_MAX: usize = 16 << 20;
/// Keeps polls that come back empty at once from spinning.
const EMPTY_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a stop waits for answers that may be on their way. The messages of a poll that is cut
/// off stay hidden until their timeout ends.
const POLL_GRACE: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

type Calls<'a, T> = FuturesUnordered<BoxFuture<'a, T>>;
type Polled = Result<(Queue, Vec<Message>), Failure>;
/// With the queue, if that was connected anew.
type Deleted = (Vec<Claim>, Answer, Option<Queue>);

impl Source for ReceiverOptions {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let mut receiver = Receiver::new(self, feed);
        let mut checks = tokio::time::interval(receiver.leases.check_interval());
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut safe = Vec::new();
        loop {
            receiver.start_upkeep();
            let is_fetching = feed.is_fetching();
            if !is_fetching && receiver.is_unsure_of_queue() && receiver.wants_poll() {
                receiver.start_poll(false);
            }
            tokio::select! {
                biased;
                () = feed.stopping(), if receiver.stopped.is_none() => receiver.stopped = Some(Instant::now()),
                _ = checks.tick(), if !receiver.leases.is_empty() => receiver.leases.find_due(Instant::now()),
                Some((claims, started, answer)) = receiver.extensions.next() => receiver.on_extended(&claims, started, &answer),
                Some(deleted) = receiver.deletions.next() => receiver.on_deleted(deleted),
                is_open = feed.acknowledged(&mut safe) => {
                    safe.drain(..).for_each(|tag| receiver.leases.delete(tag));
                    if !is_open {
                        break;
                    }
                }
                Some(polled) = receiver.polls.next() => receiver.on_polled(polled),
                () = feed.fetching_changed(is_fetching) => {}
                () = feed.vacancy(), if is_fetching && receiver.wants_poll() => receiver.start_poll(true),
            }
        }
        receiver.finish().await;
        Ok(())
    }
}

struct Receiver<'a> {
    options: &'a ReceiverOptions,
    feed: &'a Feed,
    /// Known from the first poll that succeeds, and so whenever there is a lease.
    queue: Option<Queue>,
    leases: Leases,
    polls: Calls<'a, Polled>,
    deletions: Calls<'a, Deleted>,
    extensions: Calls<'a, (Vec<Claim>, Instant, Answer)>,
    /// Grows while polls bring messages, and falls to one on an idle queue, as each poll is billed.
    polls_wanted: usize,
    /// Failures in a row. While either kind lasts, the link is down.
    poll_failures: u32,
    delete_failures: u32,
    stopped: Option<Instant>,
    warned: Option<Instant>,
}

impl<'a> Receiver<'a> {
    fn new(options: &'a ReceiverOptions, feed: &'a Feed) -> Self {
        Self {
            options,
            feed,
            queue: None,
            leases: Leases::new(options.visibility_s),
            polls: Calls::new(),
            deletions: Calls::new(),
            extensions: Calls::new(),
            polls_wanted: 1,
            poll_failures: 0,
            delete_failures: 0,
            stopped: None,
            warned: None,
        }
    }

    /// While deletes fail, more messages would only become more duplicates.
    fn wants_poll(&self) -> bool {
        self.stopped.is_none() && self.delete_failures == 0 && self.polls.len() < self.polls_wanted
    }

    fn is_unsure_of_queue(&self) -> bool {
        self.queue.is_none() || self.poll_failures > 0
    }

    /// Unless it `may_fetch`, it only finds out whether the queue is there.
    fn start_poll(&mut self, may_fetch: bool) {
        let (options, feed, pause) = (self.options, self.feed, backoff(self.poll_failures));
        let poll = match self.queue.clone().filter(|_| self.poll_failures == 0) {
            Some(queue) => async move {
                let earliest_end = Instant::now() + EMPTY_POLL_INTERVAL;
                let messages = queue.receive(options, options.wait_s).await?;
                if messages.is_empty() {
                    sleep_until(earliest_end).await;
                }
                Ok((queue, messages))
            }
            .boxed(),
            // A poll that does not wait shows at once whether the queue can be read.
            None => async move {
                sleep(pause).await;
                let queue = Queue::connect(options).await?;
                let messages = if may_fetch && feed.is_fetching() {
                    queue.receive(options, 0).await?
                } else {
                    queue.verify().await.map(|()| Vec::new())?
                };
                Ok((queue, messages))
            }
            .boxed(),
        };
        self.polls.push(poll);
    }

    fn on_polled(&mut self, polled: Polled) {
        let (queue, messages) = match polled {
            Ok(polled) => polled,
            Err(failure) => {
                self.polls_wanted = 1;
                // Polls that fail together count once.
                self.poll_failures = (self
                    .poll_failures
                    .saturating_add(self.polls.is_empty().into()))
                .max(1);
                return self.feed.blocked(&failure.about(&self.options.queue.name));
            }
        };
        let queue_name = queue.name.clone();
        let is_new = self.queue.replace(queue).is_none();
        if (std::mem::take(&mut self.poll_failures) > 0 || is_new) && self.delete_failures == 0 {
            self.feed.up();
        }
        let (now, mut size_bytes) = (Instant::now(), 0);
        for mut message in messages {
            let Some(handle) = message.receipt_handle.take() else {
                continue;
            };
            let tag = self.leases.admit(message.message_id.clone(), handle, now);
            if let Some(tag) = tag.filter(|_| self.stopped.is_none()) {
                if was_received_before(&message) {
                    self.feed.count_redelivery();
                }
                let (envelope, fault) =
                    mapping::decode(message, &queue_name, self.options.sns_unwrap);
                size_bytes += envelope.size_bytes();
                self.feed.push(0, tag, envelope, fault);
            }
        }
        self.polls_wanted = match POLLED_BYTES_MAX.checked_div(size_bytes) {
            Some(affordable) => (self.polls_wanted + 1)
                .min(affordable)
                .clamp(1, self.options.polls_max),
            None => (self.polls_wanted / 2).max(1),
        };
    }

    /// Starts the deletes and extensions that are due.
    fn start_upkeep(&mut self) {
        let Some(queue) = &self.queue else { return };
        let deletions_max = if self.delete_failures == 0 {
            CALLS_MAX
        } else {
            1
        };
        while self.deletions.len() < deletions_max
            && let claims = self.leases.next_deletions()
            && !claims.is_empty()
        {
            let (mut queue, options, failures) =
                (queue.clone(), self.options, self.delete_failures);
            self.deletions.push(Box::pin(async move {
                if failures > 0 {
                    sleep(backoff(failures)).await;
                    // No poll runs now that could pick up corrected credentials.
                    queue = Queue::connect(options).await.unwrap_or(queue);
                }
                let answer = queue.delete(&claims).await;
                (claims, answer, (failures > 0).then_some(queue))
            }));
        }
        let now = Instant::now();
        while self.extensions.len() < CALLS_MAX
            && let claims = self.leases.next_extensions(now)
            && !claims.is_empty()
        {
            let queue = queue.clone();
            self.extensions.push(Box::pin(async move {
                let answer = queue.change_visibility(&claims).await;
                (claims, now, answer)
            }));
        }
    }

    fn on_deleted(&mut self, (claims, answer, queue): Deleted) {
        self.queue = queue.or(self.queue.take());
        let mut obstacle = None;
        for claim in &claims {
            let failure = match answer.as_ref().map(|failed| entry_of(claim, failed)) {
                Ok(None) => None,
                Ok(Some(entry)) if !entry.sender_fault => Some(Failure::of_entry(entry)),
                // SQS will never take this handle. Its text for that would quote it.
                Ok(Some(entry)) => {
                    self.warn(&format!(
                        "a delete failed with {:.80}, so its message may arrive again",
                        entry.code
                    ));
                    None
                }
                // The messages went with the queue.
                Err(failure) if failure.blame == Blame::Queue => None,
                Err(failure) => Some(failure.clone()),
            };
            match failure {
                None => self.leases.deleted(claim),
                Some(_) => self.leases.delete(claim.tag),
            }
            obstacle = obstacle.or(failure);
        }
        if let Some(failure) = obstacle {
            self.delete_failures = (self
                .delete_failures
                .saturating_add(self.deletions.is_empty().into()))
            .max(1);
            self.feed.blocked(&format!(
                "cannot delete from {}",
                failure.about(&self.options.queue.name)
            ));
        } else if std::mem::take(&mut self.delete_failures) > 0 && self.poll_failures == 0 {
            self.feed.up();
        }
    }

    fn on_extended(&mut self, claims: &[Claim], started: Instant, answer: &Answer) {
        for claim in claims {
            let has_succeeded = answer
                .as_ref()
                .is_ok_and(|failed| entry_of(claim, failed).is_none());
            self.leases.extended(claim.tag, started, has_succeeded);
        }
        // Single entries fail in the normal course, when a delete overtakes them.
        if let Err(failure) = answer {
            self.warn(&format!(
                "cannot extend visibility, so other consumers may get held messages: {}",
                failure.cause
            ));
        }
    }

    fn warn(&mut self, problem: &str) {
        if self
            .warned
            .is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL)
        {
            self.warned = Some(Instant::now());
            tracing::warn!("{}: {problem}", self.options.name);
        }
    }

    /// Deletes what is safe and hands back the rest. The engine waits only briefly for it.
    async fn finish(mut self) {
        let grace_end = *self.stopped.get_or_insert_with(Instant::now) + POLL_GRACE;
        self.start_upkeep();
        while let Some(deleted) = self.deletions.next().await {
            self.on_deleted(deleted);
            if self.delete_failures > 0 {
                return;
            }
            self.start_upkeep();
        }
        while let Ok(Some(polled)) = timeout_at(grace_end, self.polls.next()).await {
            self.on_polled(polled);
        }
        self.polls.clear();
        while self.extensions.next().await.is_some() {}
        let Some(queue) = self.queue else { return };
        let claims = self.leases.release();
        let calls: Vec<_> = claims
            .chunks(BATCH_ENTRIES_MAX)
            .map(|claims| queue.change_visibility(claims))
            .collect();
        stream::iter(calls)
            .buffer_unordered(CALLS_MAX)
            .count()
            .await;
    }
}

fn was_received_before(message: &Message) -> bool {
    (message.attributes())
        .and_then(|all| all.get(&MessageSystemAttributeName::ApproximateReceiveCount))
        .is_some_and(|count| count.parse().is_ok_and(|count: u64| count > 1))
}

fn entry_of<'a>(
    claim: &Claim,
    failed: &'a [BatchResultErrorEntry],
) -> Option<&'a BatchResultErrorEntry> {
    failed
        .iter()
        .find(|entry| entry.id.parse() == Ok(claim.tag))
}

fn backoff(failures: u32) -> Duration {
    match failures {
        0 => Duration::ZERO,
        _ => RECONNECT.delay(failures, fastrand::f64()),
    }
}
