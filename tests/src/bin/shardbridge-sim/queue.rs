//! A source that keeps its messages, and gives one up after too many deliveries, as a quorum queue does.
//!
//! It is a transport of the simulator's own, with no network in between.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::{
    Arrival, Connector, Endpoints, Link, LinkPlan, LinkSetup, LinkState, Offer, Outgoing, Receipt,
    ReceiverPlan, Ticket, Transport, TransportKeys, Turn,
};
use shardbridge_core::time::Now;
use shardbridge_tests::oracle::Message;

const PREFETCH: usize = 20;

#[derive(Default)]
struct Queue {
    /// Each with the number of its deliveries so far.
    ready: VecDeque<(Message, u32)>,
    unacknowledged: BTreeMap<u64, (Message, u32)>,
    consumer: Option<Waker>,
}

/// What the queues have to tell the oracle.
pub enum News {
    Acknowledged(Message),
    WornOut(Message),
}

#[derive(Default)]
struct State {
    /// By stream.
    queues: BTreeMap<usize, Queue>,
    delivery_limit: u32,
    news: Vec<News>,
}

#[derive(Clone, Default)]
pub struct Queues(Arc<Mutex<State>>);

impl fmt::Debug for Queues {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "delivery limit {}", self.state().delivery_limit)
    }
}

impl Queues {
    pub fn new(delivery_limit: u32) -> Self {
        let queues = Self::default();
        queues.state().delivery_limit = delivery_limit;
        queues
    }

    pub fn publish(&self, message: Message) {
        let mut state = self.state();
        let queue = state.queues.entry(message.stream).or_default();
        queue.ready.push_back((message, 0));
        queue.consumer.iter().for_each(Waker::wake_by_ref);
    }

    pub fn is_empty(&self) -> bool {
        (self.state().queues.values())
            .all(|queue| queue.ready.is_empty() && queue.unacknowledged.is_empty())
    }

    pub fn take_news(&self) -> Vec<News> {
        std::mem::take(&mut self.state().news)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Transport for Queues {
    fn name(&self) -> &'static str {
        "queue"
    }

    fn keys(&self) -> TransportKeys {
        TransportKeys::default()
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let plans = endpoints.receivers.iter().map(|receiver| LinkPlan {
            name: receiver.id.clone(),
            receivers: vec![ReceiverPlan {
                id: receiver.id.clone(),
                keyed_by_source: true,
                text_headers: true,
                ..ReceiverPlan::default()
            }],
            senders: Vec::new(),
            per_shard: false,
            ordered_acks: false,
            connector: Arc::new(Subscription {
                queues: self.clone(),
                stream: receiver.id["in-".len()..]
                    .parse()
                    .expect("a receiver is named for its stream"),
            }),
        });
        plans.collect()
    }
}

#[derive(Clone)]
struct Subscription {
    queues: Queues,
    stream: usize,
}

impl Connector for Subscription {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        self.queues
            .state()
            .queues
            .entry(self.stream)
            .or_default()
            .consumer = Some(setup.waker);
        Box::new(Consumer {
            of: self.clone(),
            is_wanted: true,
            is_stopping: false,
            is_closed: false,
            has_made_room: false,
            redeliveries: 0,
        })
    }
}

struct Consumer {
    of: Subscription,
    is_wanted: bool,
    is_stopping: bool,
    is_closed: bool,
    has_made_room: bool,
    redeliveries: u64,
}

impl Link for Consumer {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        let mut state = self.of.queues.state();
        let queue = state.queues.entry(self.of.stream).or_default();
        while self.is_wanted
            && !self.is_stopping
            && turn.room.is_open()
            && queue.unacknowledged.len() < PREFETCH
            && let Some((message, deliveries)) = queue.ready.pop_front()
        {
            let mut envelope = Envelope::new(message.payload());
            envelope.set_source(&message.source());
            for (name, value) in message.headers() {
                envelope.push_header(&name, value.as_str());
            }
            turn.arrive(Arrival {
                envelope,
                receipt: Receipt(message.id),
                receivers: [0].into_iter().collect(),
                fault: None,
            });
            self.redeliveries += u64::from(deliveries > 0);
            queue
                .unacknowledged
                .insert(message.id, (message, deliveries + 1));
        }
    }

    fn send(&mut self, _: Ticket, _: Outgoing<'_>, _: Now) -> Offer {
        Offer::Busy
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        let mut state = self.of.queues.state();
        let queue = state.queues.entry(self.of.stream).or_default();
        let (message, _) =
            (queue.unacknowledged.remove(&receipt.0)).expect("a receipt comes back once");
        state.news.push(News::Acknowledged(message));
        self.has_made_room = true;
    }

    fn flush(&mut self, turn: &mut Turn<'_>) {
        if std::mem::take(&mut self.has_made_room) {
            turn.wake_by(turn.now.moment);
        }
    }

    fn send_timed_out(&mut self, _: &mut Turn<'_>) {}

    fn set_fetching(&mut self, is_wanted: bool) {
        self.is_wanted = is_wanted;
    }

    fn redeliveries(&self) -> u64 {
        self.redeliveries
    }

    fn stop_receiving(&mut self) {
        self.is_stopping = true;
    }

    fn close(&mut self) {
        (self.is_stopping, self.is_closed) = (true, true);
    }

    fn state(&self) -> LinkState<'_> {
        if self.is_closed {
            LinkState::Closed
        } else {
            LinkState::Up
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let state = &mut *self.of.queues.state();
        let queue = state.queues.entry(self.of.stream).or_default();
        for (message, deliveries) in std::mem::take(&mut queue.unacknowledged)
            .into_values()
            .rev()
        {
            if deliveries < state.delivery_limit {
                queue.ready.push_front((message, deliveries));
            } else {
                state.news.push(News::WornOut(message));
            }
        }
    }
}
