//! The life of a receiver's connection.

use std::task::Poll;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::AMQPMethod;

use super::acks::Unacknowledged;
use super::bridging::BridgedQueues;
use super::client::{Connection, Content, Event, Failure, Script, next_step, step};
use super::feed::{Feed, Phase};
use super::inspection::{self, inspect};
use super::kinds::{self, Kind};
use super::mapping::{Delivery, decode};
use super::offsets::{self, Offsets};
use super::receiver::Consumer;
use super::subscriptions::{Demand, Subscriptions, position_of};
use super::topology::SourceQueue;
use super::wire::{CONSUME, DELIVER, Reader};

/// More acknowledgements than a broker that keeps to the prefetch count can be owed.
const UNWRITTEN_BYTES_MAX: usize = 32 << 20;

impl Consumer {
    /// Connects, sets up the queues, and reads them until the link closes.
    pub(super) async fn consume(&self) -> Result<(), Failure> {
        let (options, feed) = (&self.link.options, &self.feed);
        let mut subscriptions = Subscriptions::new(options.exclusive, &self.refused);
        let mut offsets = None;
        let (mut connection, bridged) = if let Some(sources) = &options.bridged {
            let mut bridged = BridgedQueues::recall(sources, self.ledger.as_deref(), feed).await;
            if bridged.count_max() == 0 {
                // With nothing to read it needs no connection, and only waits to be closed.
                feed.standing.set(Some(Ok(())));
                return std::future::pending().await;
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
            offsets.finish(&feed.board).await;
        }
        if result.is_err() {
            // A queue may have been made anew.
            self.kinds
                .borrow_mut()
                .retain(|_, kind| *kind != Kind::Stream);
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
            // Every consumer of a stream gets all of it.
            let is_needed = !(kind == Kind::Stream && self.link.is_sibling);
            if kind == Kind::Stream && is_needed {
                let offsets = match offsets {
                    Some(offsets) => offsets,
                    None => offsets.insert(
                        Offsets::recall(self.ledger.as_deref(), &options.streams, feed).await,
                    ),
                };
                offsets.add_stream(position, name);
            }
            subscriptions.add(queue, is_needed, trouble);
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
        let (board, mut unacknowledged) = (&feed.board, Unacknowledged::default());
        let window = usize::from(self.link.options.prefetch_count) * subscriptions.count();
        let (mut inspection, mut inspecting) = (None::<Script<'_, _>>, None::<Connection>);
        let mut next_inspection = board.now().moment + inspection::INTERVAL;
        let (mut next_store, mut announced, mut held) = (board.now().moment, None, None);
        feed.is_flowing.set(true);
        loop {
            if !feed.safe.borrow().is_empty() {
                connection.put(|out| unacknowledged.acknowledge(&mut feed.safe.borrow_mut(), out));
                offsets
                    .iter_mut()
                    .for_each(|offsets| offsets.note_safe(&unacknowledged));
                if connection.unwritten_bytes() > UNWRITTEN_BYTES_MAX {
                    return Err(Failure::Lost(
                        "it delivers, but reads no acknowledgements".into(),
                    ));
                }
            }
            if feed.phase.get() == Phase::Closing {
                if let Some(side) = inspecting {
                    side.hang_up();
                }
                return connection.close().await;
            }
            let is_stopping = feed.phase.get() == Phase::Draining;
            if let Some(offsets) = offsets.as_mut().filter(|_| board.has_reached(next_store)) {
                offsets.store();
                next_store = board.now().moment + offsets::STORE_INTERVAL;
                board.has_reached(next_store);
            }
            if let Some(BridgedQueues { sweeper, all, .. }) =
                bridged.as_mut().filter(|_| !is_stopping)
                && sweeper.is_due(board)
            {
                sweeper
                    .round(self, all, &unacknowledged, subscriptions)
                    .await;
                feed.retirement.set(sweeper.retirement());
                continue;
            }
            if !is_stopping && inspection.is_none() && board.has_reached(next_inspection) {
                inspection = Some(Box::pin(inspect(
                    self,
                    subscriptions.checks(),
                    inspecting.take(),
                )));
            }
            if let Some(Poll::Ready((findings, side))) = inspection.as_mut().map(step) {
                subscriptions.note_findings(findings);
                (inspection, inspecting) = (None, side);
                next_inspection = board.now().moment + inspection::INTERVAL;
                board.has_reached(next_inspection);
            }
            if self.has_new_kind.take() {
                return Err(Failure::Lost(
                    "a stream or a quorum queue has appeared, which takes a new connection".into(),
                ));
            }

            // Methods are read also without room, up to the first delivery.
            while let Some(event) = held
                .take()
                .map_or_else(|| connection.next_event(), |event| Ok(Some(event)))?
            {
                match event {
                    // Its tag is above all that will be acknowledged, so the broker keeps it.
                    Event::Content(_) if is_stopping => {}
                    Event::Content(_) if !feed.room.get().is_open() => {
                        held = Some(event);
                        break;
                    }
                    Event::Content(content) => {
                        let position = offsets.as_ref().and_then(|_| queue_of(&content));
                        let delivery = (self.read(content, board.now().unix_ms, bridged.as_mut()))
                            .ok_or_else(|| Failure::malformed("a delivery that cannot be read"))?;
                        if let (Some(offsets), Some(position)) = (&mut offsets, position) {
                            offsets.note_delivery(position, delivery.tag, &delivery.envelope);
                        }
                        unacknowledged.push(delivery.tag);
                        feed.push(delivery);
                    }
                    Event::Method(AMQPClass::Basic(method)) => self.note(&method, subscriptions),
                    Event::Method(_) => {}
                }
            }
            let in_flight = unacknowledged.count();
            let demand = match feed.is_fetching.get() {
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
            feed.is_holding.set(held.is_some());
            connection.listen(held.is_none())?;
            next_step().await;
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
        feed.standing.set(Some(announced.insert(standing).clone()));
    }
}
