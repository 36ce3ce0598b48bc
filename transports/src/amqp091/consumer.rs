//! The life of a receiver's connection.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, OptionFuture};
use lapin::protocol::AMQPClass;
use lapin::protocol::basic::AMQPMethod;
use shardbridge_core::ports::LinkSetup;
use shardbridge_core::ports::bridging::Retirement;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use super::acks::Unacknowledged;
use super::bridging::BridgedQueues;
use super::client::{Connection, Content, Event, Failure};
use super::inspection::{self, inspect};
use super::kinds::{self, Kind};
use super::mapping::{Delivery, decode};
use super::offsets::{self, Offsets};
use super::options::ReceiverOptions;
use super::receiver::Consumer;
use super::subscriptions::{Demand, Refused, Subscriptions, position_of};
use super::topology::SourceQueue;
use super::wire::{CONSUME, DELIVER, Reader};
use super::{Blueprint, unix_ms};
use crate::edge::{Down, Feed, Pacer, Source, lock};

/// More acknowledgements than a broker that keeps to the prefetch count can be owed.
const UNWRITTEN_BYTES_MAX: usize = 32 << 20;

impl Source for Consumer {
    async fn run(&self, feed: &Feed) -> Result<(), Down> {
        let result = self.consume(feed).await;
        result.map_err(|failure| self.describe(&failure).into())
    }

    fn retirement(&self) -> Retirement {
        match &self.link.options.bridged {
            Some(sources) if sources.has_retiring() => Retirement::Open,
            _ => Retirement::Over,
        }
    }
}

impl Consumer {
    pub(super) fn new(link: Blueprint<Arc<ReceiverOptions>>, setup: &LinkSetup) -> Self {
        Self {
            link,
            message_bytes_max: setup.limits.max_message_bytes,
            data_dir: setup.data_dir.clone(),
            ledger: setup.ledger.clone(),
            refused: Refused::default(),
            kinds: Mutex::default(),
            has_new_kind: Notify::new(),
        }
    }

    async fn consume(&self, feed: &Feed) -> Result<(), Failure> {
        let options = &self.link.options;
        let mut subscriptions = Subscriptions::new(options.exclusive, &self.refused);
        let mut offsets = None;
        let (mut connection, bridged) = if let Some(sources) = &options.bridged {
            let mut bridged = BridgedQueues::recall(sources, self.ledger.as_deref(), feed).await;
            if bridged.count_max() == 0 {
                // With nothing to read it needs no connection, and only waits to be closed.
                feed.up();
                feed.acknowledged(&mut Vec::new()).await;
                return Ok(());
            }
            let mut connection = self.connect("", bridged.count_max()).await?;
            let consumed = bridged.set_up(&mut connection, feed).await?;
            for (position, bridged_queue) in bridged.all.iter().enumerate() {
                let is_needed = consumed.binary_search(&position).is_ok();
                subscriptions.add(bridged_queue.queue.clone(), is_needed, None);
            }
            (connection, Some(bridged))
        } else {
            (
                self.declare(&mut subscriptions, &mut offsets, feed).await?,
                None,
            )
        };
        connection.limit_prefetch(options.prefetch_count).await?;
        let result = self
            .flow(
                connection,
                &mut subscriptions,
                bridged,
                offsets.as_mut(),
                feed,
            )
            .await;
        if let Some(offsets) = offsets {
            offsets.finish().await;
        }
        if result.is_err() {
            // A queue may have been made anew.
            lock(&self.kinds).retain(|_, kind| *kind != Kind::Stream);
        }
        if let Err(failure @ Failure::Channel(refusal)) = &result
            && refusal.method == CONSUME
        {
            subscriptions.note_refusal(self.describe(failure));
        }
        result
    }

    /// Connects, and declares or finds each queue.
    async fn declare(
        &self,
        subscriptions: &mut Subscriptions<'_>,
        offsets: &mut Option<Offsets>,
        feed: &Feed,
    ) -> Result<Connection, Failure> {
        let options = &self.link.options;
        let mut connection = self.connect("", options.queues.len()).await?;
        for (position, name) in options.queues.iter().enumerate() {
            let own = (options.declarations.iter()).filter(|(queue, _)| queue.name == *name);
            let queue = SourceQueue {
                name: name.clone(),
                declarations: own.cloned().collect(),
            };
            let mut kind = Kind::Classic;
            let set_up = async {
                queue.set_up(&mut connection).await?;
                kind = self.kind_of(name, &mut connection).await?;
                Ok(())
            };
            let trouble = match set_up.await {
                // With no other queue to serve, it may as well start over.
                Err(failure) if options.queues.len() == 1 => return Err(failure),
                outcome => self.trouble_of(outcome, &mut connection).await?,
            };
            if options.exclusive && kind != Kind::Classic {
                kinds::lock(name, &mut connection).await?;
            }
            if kind == Kind::Stream {
                let offsets = match offsets {
                    Some(offsets) => offsets,
                    None => offsets.insert(
                        Offsets::recall(self.ledger.as_deref(), &options.streams, feed).await,
                    ),
                };
                offsets.add_stream(position, name);
            }
            subscriptions.add(queue, true, trouble);
        }
        Ok(connection)
    }

    /// Passes on deliveries until the link closes.
    async fn flow(
        &self,
        mut connection: Connection,
        subscriptions: &mut Subscriptions<'_>,
        mut bridged: Option<BridgedQueues<'_>>,
        mut offsets: Option<&mut Offsets>,
        feed: &Feed,
    ) -> Result<(), Failure> {
        let (mut unacknowledged, mut safe) = (Unacknowledged::default(), Vec::new());
        let window = usize::from(self.link.options.prefetch_count) * subscriptions.count();
        let mut pacer = Pacer::new(Instant::now());
        let (mut stopping, mut is_stopping) = (pin!(feed.stopping()), false);
        let mut is_fetching = feed.is_fetching();
        let mut fetching_changed = pin!(feed.fetching_changed(is_fetching));
        let (mut inspection, mut inspecting) = (pin!(Fuse::terminated()), None);
        let mut inspections = interval(inspection::INTERVAL);
        inspections.set_missed_tick_behavior(MissedTickBehavior::Delay);
        inspections.reset();
        let (mut announced, mut stores) = (None, interval(offsets::STORE_INTERVAL));
        stores.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut new_kind = pin!(self.has_new_kind.notified());
        loop {
            let (mut wants_input, count_before) = (false, unacknowledged.count());
            let now_ms = unix_ms();
            while !wants_input && (is_stopping || feed.has_room()) {
                match connection.next_event()? {
                    None => wants_input = true,
                    // Its tag is above all that will be acknowledged, so the broker keeps it.
                    Some(Event::Content(_)) if is_stopping => {}
                    Some(Event::Content(content)) => {
                        let position = offsets.as_ref().and_then(|_| queue_of(&content));
                        let delivery = self
                            .read(content, now_ms, bridged.as_mut())
                            .ok_or_else(|| Failure::malformed("a delivery that cannot be read"))?;
                        if delivery.adapted > 0 {
                            feed.count_adapted(delivery.adapted);
                        }
                        if delivery.is_redelivered {
                            feed.count_redelivery();
                        }
                        if let (Some(offsets), Some(position)) = (&mut offsets, position) {
                            offsets.note_delivery(position, delivery.tag, &delivery.envelope);
                        }
                        unacknowledged.push(delivery.tag);
                        feed.push(0, delivery.tag, delivery.envelope, delivery.fault);
                    }
                    Some(Event::Method(AMQPClass::Basic(method))) => {
                        self.note(&method, subscriptions)
                    }
                    Some(Event::Method(_)) => {}
                }
            }
            let in_flight = unacknowledged.count();
            let demand = match is_fetching {
                _ if is_stopping => Demand::Stop,
                true if in_flight < window => Demand::Fetch,
                true => Demand::Hold,
                false => Demand::Pause {
                    holds_deliveries: in_flight > 0,
                },
            };
            if subscriptions.meet(demand, offsets.as_deref(), &mut connection)? {
                announce(subscriptions, &mut announced, feed);
            }
            if pacer.is_due(Instant::now(), in_flight - count_before, in_flight)
                && connection.is_trickling()
            {
                Pacer::pause().await;
            }
            let sweep_due = (bridged.as_ref().filter(|_| !is_stopping))
                .and_then(|bridged| bridged.sweeper.due());
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(sweep_due.map(sleep_until)) => {
                    if let Some(BridgedQueues { sweeper, all, .. }) = &mut bridged {
                        sweeper.round(self, all, &unacknowledged, subscriptions).await;
                        feed.set_retirement(sweeper.retirement());
                    }
                }
                () = &mut fetching_changed => {
                    is_fetching = feed.is_fetching();
                    fetching_changed.set(feed.fetching_changed(is_fetching));
                }
                () = &mut new_kind => {
                    return Err(Failure::Lost("a stream or a quorum queue has appeared, which takes a new connection".into()));
                }
                _ = stores.tick(), if offsets.is_some() => offsets.iter_mut().for_each(|offsets| offsets.store()),
                (findings, connection) = &mut inspection => {
                    subscriptions.note_findings(findings);
                    inspecting = connection;
                }
                _ = inspections.tick(), if !is_stopping && inspection.is_terminated() => {
                    inspection.set(inspect(self, subscriptions.checks(), inspecting.take()).fuse());
                }
                is_open = feed.acknowledged(&mut safe) => {
                    if !is_open {
                        let goodbye = inspect(self, Vec::new(), inspecting.take());
                        return tokio::join!(connection.close(), goodbye).0;
                    }
                    unacknowledged.acknowledge(&mut safe, connection.output());
                    offsets.iter_mut().for_each(|offsets| offsets.note_safe(&unacknowledged));
                    if connection.output().len() > UNWRITTEN_BYTES_MAX {
                        return Err(Failure::Lost("it delivers, but reads no acknowledgements".into()));
                    }
                }
                () = &mut stopping, if !is_stopping => is_stopping = true,
                result = connection.transfer(wants_input) => result?,
                () = feed.room(), if !wants_input => {}
            }
        }
    }

    fn note(&self, method: &AMQPMethod, subscriptions: &mut Subscriptions<'_>) {
        match method {
            AMQPMethod::ConsumeOk(answer) => subscriptions.started(&answer.consumer_tag),
            AMQPMethod::CancelOk(answer) => subscriptions.cancelled(&answer.consumer_tag),
            AMQPMethod::Cancel(notice) => subscriptions.evicted(&notice.consumer_tag, |queue| {
                self.describe(&Failure::Lost(format!(
                    "it cancelled the consumer of {queue:?}, as that queue was deleted or its node failed"
                )))
            }),
            _ => {}
        }
    }

    #[inline]
    fn read(
        &self,
        content: Content,
        now_ms: u64,
        bridged: Option<&mut BridgedQueues<'_>>,
    ) -> Option<Delivery> {
        let Some(bridged) = bridged else {
            return decode(content, now_ms, self.message_bytes_max, None);
        };
        let bridged_queue = bridged.all.get_mut(queue_of(&content)?)?;
        let mut delivery = decode(
            content,
            now_ms,
            self.message_bytes_max,
            Some(&bridged_queue.source),
        )?;
        bridged_queue.last_tag = delivery.tag;
        delivery.fault = delivery.fault.or_else(|| bridged_queue.fault());
        Some(delivery)
    }
}

/// The position of the queue that a delivery is from.
#[inline]
fn queue_of(content: &Content) -> Option<usize> {
    let method = content.buffer[content.method.clone()].strip_prefix(&DELIVER)?;
    position_of(Reader(method).short_string()?)
}

/// Tells the feed where the queues stand, unless that is what was `announced` last.
fn announce(
    subscriptions: &Subscriptions<'_>,
    announced: &mut Option<Result<(), String>>,
    feed: &Feed,
) {
    let standing = match subscriptions.trouble() {
        Some(cause) => Err(cause),
        None if subscriptions.is_starting() => return,
        None => Ok(()),
    };
    if announced.as_ref() != Some(&standing) {
        match announced.insert(standing) {
            Ok(()) => feed.up(),
            Err(cause) => feed.blocked(cause),
        }
    }
}
