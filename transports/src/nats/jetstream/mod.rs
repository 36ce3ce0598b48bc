//! The life of a JetStream receiver: it pulls what there is room for, and keeps what it holds from coming again.

mod consumer;
mod gaps;
mod leftovers;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use shardbridge_core::message::{Envelope, Property};
use shardbridge_core::ports::{Connector, Link, LinkSetup};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::connection::Connection;
use super::mapping;
use super::options::{Durable, ReceiverOptions};
use crate::edge::{self, Down, Feed, Source};
use consumer::Consumer;
use gaps::Gaps;
use leftovers::Leftovers;

const BATCH_MAX: u64 = 1024;
const BATCH_BYTES_MAX: u64 = 4 << 20;
/// Short, since a pull cannot be taken back. Its end also stands in for a heartbeat.
const EXPIRY: Duration = Duration::from_secs(2);
/// How long after its expiry a pull is taken for lost.
const GRACE: Duration = Duration::from_secs(3);
/// After a pull that the server had no room for.
const RETRY_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Puller {
    options: ReceiverOptions,
    durable: Durable,
    is_exclusive: bool,
    gaps: Arc<Gaps>,
}

impl Puller {
    pub fn new(options: ReceiverOptions, durable: Durable, is_exclusive: bool) -> Self {
        Self {
            options,
            durable,
            is_exclusive,
            gaps: Arc::default(),
        }
    }
}

impl Connector for Puller {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::receiver(&self.options.name, &setup, self.clone())
    }
}

impl Source for Puller {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let connection = Connection::open(&self.options.server, &self.options.name).await?;
        let work = async {
            let consumer =
                Consumer::find(&connection, &self.durable, self.options.subject.as_deref()).await?;
            let pulling = Pulling {
                puller: self,
                last_delivery: consumer.info["delivered"]["consumer_seq"]
                    .as_u64()
                    .unwrap_or(0),
                connection: &connection,
                consumer: &consumer,
                feed,
                inbox: connection.client.new_inbox().into(),
                held: BTreeMap::new(),
                pull: None,
            };
            pulling.run().await
        };
        tokio::select! {
            biased;
            down = connection.ended() => return Err(down),
            result = work => result?,
        }
        connection.close().await;
        Ok(())
    }
}

struct Pulling<'a> {
    puller: &'a Puller,
    /// The consumer numbers its deliveries, repeats included.
    last_delivery: u64,
    connection: &'a Connection,
    consumer: &'a Consumer,
    feed: &'a Feed,
    inbox: Subject,
    /// Where each is acknowledged, by its sequence number in the stream.
    held: BTreeMap<u64, Subject>,
    /// One is open at a time.
    pull: Option<Pull>,
}

struct Pull {
    messages_left: u64,
    lost_at: Instant,
}

impl Pulling<'_> {
    async fn run(mut self) -> Result<(), Down> {
        let (connection, feed) = (self.connection, self.feed);
        let subscription = connection.client.subscribe(self.inbox.clone()).await;
        let mut subscription = subscription.map_err(|error| connection.lost(error))?;
        let mut progress = interval((self.consumer.ack_wait() / 4).max(Duration::from_millis(50)));
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut stopping, mut is_stopping) = (pin!(feed.stopping()), false);
        let (mut leftovers, mut safe) = (Leftovers::of(self.consumer), Vec::new());
        feed.up();
        loop {
            let is_fetching = feed.is_fetching();
            let wants_more = is_fetching && !is_stopping && self.pull.is_none();
            let can_take = wants_more && feed.has_room();
            if can_take && leftovers.is_empty() {
                self.start_pull().await?;
                continue;
            }
            if can_take
                && let Some((sequence, envelope)) =
                    leftovers.read(connection, self.consumer).await?
            {
                // Of such a subject the server reads only the sequence number in the stream.
                let reply = format!("$JS.ACK.{}.1.{sequence}.0.0.0", self.consumer.path);
                feed.count_redelivery();
                self.hold(sequence, reply.into(), envelope);
            }
            let lost_at = self.pull.as_ref().map(|pull| pull.lost_at);
            tokio::select! {
                biased;
                is_open = feed.acknowledged(&mut safe) => {
                    for reply in Vec::from_iter(safe.drain(..).filter_map(|sequence| self.held.remove(&sequence))) {
                        self.answer(reply, "").await?;
                    }
                    if !is_open {
                        return Ok(());
                    }
                }
                () = &mut stopping, if !is_stopping => is_stopping = true,
                _ = progress.tick() => {
                    for reply in self.held.values() {
                        self.answer(reply.clone(), "+WPI").await?;
                    }
                }
                // What comes after the stop is left over for the next connection.
                Some(first) = subscription.next(), if !is_stopping => {
                    let mut next = Some(first);
                    while let Some(message) = next {
                        self.receive(message)?;
                        next = subscription.next().now_or_never().flatten();
                    }
                }
                () = feed.room(), if wants_more => {}
                () = feed.fetching_changed(is_fetching) => {}
                () = async { if let Some(at) = lost_at { sleep_until(at).await } }, if lost_at.is_some() => {
                    // A server does not answer the pulls of a consumer that is gone.
                    let info = connection.ask(&format!("CONSUMER.INFO.{}", self.consumer.path), &serde_json::Value::Null).await?;
                    if let Some(words) = info["error"]["description"].as_str() {
                        return Err(connection.down(words));
                    }
                    self.pull = None;
                }
            }
        }
    }

    async fn start_pull(&mut self) -> Result<(), Down> {
        let (client, consumer) = (&self.connection.client, self.consumer);
        let batch = BATCH_MAX.min(consumer.limit("max_batch"));
        let request = json!({
            "batch": batch,
            "max_bytes": BATCH_BYTES_MAX.max(2 * client.max_payload() as u64).min(consumer.limit("max_bytes")),
            "expires": (EXPIRY.as_nanos() as u64).min(consumer.limit("max_expires")),
        });
        self.pull = Some(Pull {
            messages_left: batch,
            lost_at: Instant::now() + EXPIRY + GRACE,
        });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", consumer.path);
        let sent =
            client.publish_with_reply(subject, self.inbox.clone(), request.to_string().into());
        sent.await.map_err(|error| self.connection.lost(error))
    }

    fn receive(&mut self, mut message: Message) -> Result<(), Down> {
        let numbers = message.reply.as_deref().and_then(read_reply);
        let (Some([deliveries, sequence, delivery]), Some(reply)) = (numbers, message.reply.take())
        else {
            return self.end_pull(&message);
        };
        if std::mem::replace(&mut self.last_delivery, delivery) + 1 != delivery
            && (self.puller.is_exclusive
                || self.puller.gaps.call_for_restart(Instant::now().into_std()))
        {
            return Err(self.connection.down("another connection has taken messages of the consumer, so it resumes from the first that is unacknowledged"));
        }
        if let Some(pull) = &mut self.pull {
            pull.messages_left -= 1;
        }
        self.pull.take_if(|pull| pull.messages_left == 0);
        if !self.held.contains_key(&sequence) {
            if deliveries > 1 {
                self.feed.count_redelivery();
            }
            self.hold(sequence, reply, mapping::decode(message));
        }
        Ok(())
    }

    fn end_pull(&mut self, status: &Message) -> Result<(), Down> {
        let words = status
            .description
            .as_deref()
            .unwrap_or("it no longer exists");
        match status.status {
            Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => self.pull = None,
            Some(StatusCode::REQUEST_TERMINATED)
                if words.contains("Exceeds MaxBytes") || words.contains("Batch Completed") =>
            {
                self.pull = None
            }
            Some(StatusCode::REQUEST_TERMINATED)
                if words.contains("MaxWaiting") || words.contains("MaxAckPending") =>
            {
                (self.pull.iter_mut()).for_each(|pull| pull.lost_at = Instant::now() + RETRY_WAIT);
            }
            None | Some(StatusCode::IDLE_HEARTBEAT) => {}
            Some(_) => {
                return Err(self
                    .connection
                    .down(&format!("the consumer {}: {words}", self.consumer.path)));
            }
        }
        Ok(())
    }

    fn hold(&mut self, sequence: u64, reply: Subject, mut envelope: Envelope) {
        envelope.set_property(Property::Durable, true);
        self.held.insert(sequence, reply);
        self.feed.push(0, sequence, envelope, None);
    }

    async fn answer(&self, reply: Subject, word: &'static str) -> Result<(), Down> {
        let sent = self
            .connection
            .client
            .publish(reply, Bytes::from_static(word.as_bytes()));
        sent.await.map_err(|error| self.connection.lost(error))
    }
}

/// The count of its deliveries, and its numbers in the stream and at the consumer. Newer servers put a domain and an account first.
fn read_reply(reply: &str) -> Option<[u64; 3]> {
    let levels = reply.strip_prefix("$JS.ACK.")?.split('.');
    let names = if levels.clone().count() == 7 { 2 } else { 4 };
    let mut numbers = levels.skip(names).map(|level| level.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}
