//! A transport within the process: its receiver generates events, and its senders count them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::{
    AddressStyle, Arrival, Connector, Endpoints, Link, LinkPlan, LinkSetup, LinkState, Offer,
    Outcome, Outgoing, Receipt, ReceiverPlan, Sender, SenderPlan, Ticket, Transport, TransportKeys,
    Turn,
};
use shardbridge_core::time::{Moment, Now};

use super::events::{Flow, event};

/// What the links have seen, for the demo to read.
#[derive(Default)]
pub(super) struct Observations {
    pub generated: AtomicU64,
    pub acknowledged: AtomicU64,
    /// By sender, and complete once the engine has stopped.
    inboxes: Mutex<BTreeMap<String, Inbox>>,
}

/// What one sender was given.
#[derive(Default)]
pub(super) struct Inbox {
    pub counts_by_address: BTreeMap<Vec<u8>, u64>,
    /// One of the first messages, with its address.
    pub sample: Option<(Envelope, Vec<u8>)>,
}

impl Observations {
    pub fn take_inboxes(&self) -> BTreeMap<String, Inbox> {
        std::mem::take(&mut self.inboxes.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[derive(Clone)]
pub(super) struct DemoTransport {
    pub flow: Flow,
    pub observations: Arc<Observations>,
}

impl Transport for DemoTransport {
    fn name(&self) -> &'static str {
        "demo"
    }

    fn keys(&self) -> TransportKeys {
        TransportKeys::default()
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let sources = endpoints.receivers.iter().map(|receiver| LinkPlan {
            name: format!("receiver {:?}", receiver.id),
            receivers: vec![ReceiverPlan {
                id: receiver.id.clone(),
                keyed_by_source: true,
                ..ReceiverPlan::default()
            }],
            senders: Vec::new(),
            per_shard: false,
            ordered_acks: true,
            connector: Arc::new(DemoConnector {
                transport: self.clone(),
                sender_id: None,
            }),
        });
        let sinks = endpoints.senders.iter().map(|sender| LinkPlan {
            name: format!("sender {:?}", sender.id),
            receivers: Vec::new(),
            senders: vec![SenderPlan {
                id: sender.id.clone(),
                sender: Arc::new(TopicSender),
            }],
            per_shard: true,
            ordered_acks: false,
            connector: Arc::new(DemoConnector {
                transport: self.clone(),
                sender_id: Some(sender.id.clone()),
            }),
        });
        sources.chain(sinks).collect()
    }
}

struct TopicSender;

impl Sender for TopicSender {
    fn address_style(&self) -> AddressStyle {
        AddressStyle::MqttTopic {
            allow_empty_levels: false,
        }
    }
}

struct DemoConnector {
    transport: DemoTransport,
    /// The sender whose link this opens, or none for the receiver's.
    sender_id: Option<String>,
}

impl Connector for DemoConnector {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        let generates = setup.receive && self.sender_id.is_none();
        Box::new(DemoLink {
            observations: Arc::clone(&self.transport.observations),
            sender_id: self.sender_id.clone(),
            events: generates.then_some(0..self.transport.flow.events),
            flow: self.transport.flow,
            next_batch: None,
            acknowledged: 0,
            inbox: Inbox::default(),
            accepted: Vec::new(),
            closed: false,
        })
    }
}

struct DemoLink {
    observations: Arc<Observations>,
    sender_id: Option<String>,
    /// The numbers of the events to come, on a link that receives.
    events: Option<std::ops::Range<u64>>,
    flow: Flow,
    next_batch: Option<Moment>,
    /// Since the last flush.
    acknowledged: u64,
    inbox: Inbox,
    accepted: Vec<Ticket>,
    closed: bool,
}

impl Link for DemoLink {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        let Some(events) = &mut self.events else {
            return;
        };
        if let Some(due) = self.next_batch.filter(|due| *due > turn.now.moment) {
            return turn.wake_by(due);
        }
        for _ in 0..self.flow.batch {
            if !turn.room.is_open() {
                break;
            }
            let Some(number) = events.next() else { break };
            turn.arrive(Arrival {
                envelope: event(number, &self.flow),
                receipt: Receipt(number),
                receivers: [0].into_iter().collect(),
                fault: None,
            });
        }
        (self.observations.generated).store(events.start, Ordering::Relaxed);
        let due = *self.next_batch.insert(turn.now.moment + self.flow.pause);
        if turn.room.is_open() && !events.is_empty() {
            turn.wake_by(due);
        }
    }

    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, _now: Now) -> Offer {
        let Inbox {
            counts_by_address,
            sample,
        } = &mut self.inbox;
        match counts_by_address.get_mut(outgoing.address) {
            Some(count) => *count += 1,
            None => drop(counts_by_address.insert(outgoing.address.to_vec(), 1)),
        }
        sample.get_or_insert_with(|| (outgoing.envelope.clone(), outgoing.address.to_vec()));
        self.accepted.push(ticket);
        Offer::Taken
    }

    fn acknowledge(&mut self, _receipt: Receipt) {
        self.acknowledged += 1;
    }

    fn flush(&mut self, turn: &mut Turn<'_>) {
        let outcomes = self
            .accepted
            .drain(..)
            .map(|ticket| (ticket, Outcome::Accepted));
        turn.outcomes.extend(outcomes);
        if self.acknowledged > 0 {
            let acknowledged = std::mem::take(&mut self.acknowledged);
            (self.observations.acknowledged).fetch_add(acknowledged, Ordering::Relaxed);
        }
    }

    fn send_timed_out(&mut self, turn: &mut Turn<'_>) {
        self.flush(turn);
    }

    fn stop_receiving(&mut self) {
        if let Some(events) = &mut self.events {
            events.end = events.start;
        }
    }

    fn close(&mut self) {
        self.closed = true;
    }

    fn state(&self) -> LinkState<'_> {
        match &self.events {
            _ if self.closed => LinkState::Closed,
            Some(events) if events.is_empty() => LinkState::Exhausted,
            _ => LinkState::Up,
        }
    }
}

/// Each shard counts on its own, and adds its share when it ends.
impl Drop for DemoLink {
    fn drop(&mut self) {
        (self.observations.acknowledged).fetch_add(self.acknowledged, Ordering::Relaxed);
        let Some(sender_id) = self.sender_id.take() else {
            return;
        };
        let mut inboxes =
            (self.observations.inboxes.lock()).unwrap_or_else(PoisonError::into_inner);
        let total = inboxes.entry(sender_id).or_default();
        for (address, count) in std::mem::take(&mut self.inbox.counts_by_address) {
            *total.counts_by_address.entry(address).or_default() += count;
        }
        total.sample = total.sample.take().or(self.inbox.sample.take());
    }
}
