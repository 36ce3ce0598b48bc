//! A transport whose far side the test plays by hand.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use shardbridge_core::message::Envelope;
use shardbridge_core::ports::*;
use shardbridge_core::syntax::{Key, Shape};
use shardbridge_core::time::Now;

/// The far side of one session.
#[derive(Default)]
pub struct Wire {
    pub incoming: VecDeque<(Envelope, Receipt)>,
    pub acknowledged: Vec<u64>,
    /// The number in each sent payload, in the order of sending.
    pub sent: Vec<u64>,
    pub unanswered: VecDeque<(Ticket, u64)>,
    pub answers: Vec<(Ticket, Outcome)>,
    pub addresses: Vec<String>,
    /// The fence header of each send.
    pub tokens: Vec<Option<u64>>,
    /// For each link that was opened, whether it was a stand-in.
    pub opened: Vec<bool>,
    pub is_closed: bool,
    /// Whether a link takes new endpoints without reconnecting.
    pub can_adjust: bool,
    pub is_down: bool,
    /// Whether the engine has told it not to fetch.
    pub is_left_alone: bool,
    pub redeliveries: u64,
    pub source_window: Option<usize>,
    is_receiving: bool,
}

const SESSIONS: [&str; 3] = ["s", "t", "u"];
const RECEIVER_KEYS: &[Key] = &[Key::new(
    "drops",
    Shape::Flag,
    "Whether its source cannot wait.",
)];

/// The transport, and the link of one of its sessions.
#[derive(Clone, Default)]
pub struct Scripted {
    wires: Arc<[Mutex<Wire>; SESSIONS.len()]>,
    session: usize,
    drops: bool,
}

impl Scripted {
    pub fn wire_of(&self, session: &str) -> MutexGuard<'_, Wire> {
        self.wires[position_of(session)].lock().unwrap()
    }

    fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wires[self.session].lock().unwrap()
    }
}

fn position_of(session: &str) -> usize {
    SESSIONS.iter().position(|id| *id == session).unwrap()
}

impl Sender for Scripted {}

impl Transport for Scripted {
    fn name(&self) -> &'static str {
        "scripted"
    }

    fn keys(&self) -> TransportKeys {
        TransportKeys {
            session: Some(&[]),
            receiver: RECEIVER_KEYS,
            ..TransportKeys::default()
        }
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let receiver = |end: &Endpoint<'_>| ReceiverPlan {
            id: end.id.clone(),
            keyed_by_source: true,
            ..Default::default()
        };
        let sender = |end: &Endpoint<'_>| SenderPlan {
            id: end.id.clone(),
            sender: Arc::new(self.clone()),
        };
        let id = &endpoints.session.as_ref().unwrap().endpoint.id;
        let connector = Self {
            wires: self.wires.clone(),
            session: position_of(id),
            drops: (endpoints.receivers.iter()).any(|end| end.options.get("drops").is_some()),
        };
        vec![LinkPlan {
            name: format!("wire {id}"),
            receivers: endpoints.receivers.iter().map(receiver).collect(),
            senders: endpoints.senders.iter().map(sender).collect(),
            per_shard: false,
            ordered_acks: true,
            connector: Arc::new(connector),
        }]
    }
}

impl Connector for Scripted {
    fn source_can_wait(&self) -> bool {
        !self.drops
    }

    fn can_become(&self, _: &dyn Connector) -> bool {
        self.wire().can_adjust
    }

    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        let mut wire = self.wire();
        wire.opened.push(setup.stand_in.is_some());
        (wire.is_receiving, wire.is_closed) = (setup.receive, false);
        Box::new(self.clone())
    }
}

impl Link for Scripted {
    fn poll(&mut self, turn: &mut Turn<'_>) {
        let mut wire = self.wire();
        turn.outcomes.append(&mut wire.answers);
        while wire.is_receiving
            && !wire.is_left_alone
            && let Some((envelope, receipt)) = wire.incoming.pop_front_if(|_| turn.room.is_open())
        {
            turn.arrive(Arrival {
                envelope,
                receipt,
                receivers: smallvec::smallvec![0],
                fault: None,
            });
        }
    }

    fn send(&mut self, ticket: Ticket, outgoing: Outgoing<'_>, _: Now) -> Offer {
        let number = std::str::from_utf8(outgoing.envelope.payload())
            .unwrap()
            .parse()
            .unwrap();
        let mut wire = self.wire();
        if wire.is_down {
            return Offer::Busy;
        }
        wire.sent.push(number);
        wire.addresses
            .push(String::from_utf8_lossy(outgoing.address).into());
        let token = outgoing.envelope.header(FENCE_HEADER);
        wire.tokens.push(token.and_then(|token| token.as_u64()));
        wire.unanswered.push_back((ticket, number));
        Offer::Taken
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        self.wire().acknowledged.push(receipt.0);
    }

    fn flush(&mut self, _: &mut Turn<'_>) {}

    fn send_timed_out(&mut self, turn: &mut Turn<'_>) {
        let mut wire = self.wire();
        turn.outcomes.extend(
            wire.unanswered
                .drain(..)
                .rev()
                .map(|(ticket, _)| (ticket, Outcome::Interrupted)),
        );
    }

    fn set_fetching(&mut self, is_wanted: bool) {
        self.wire().is_left_alone = !is_wanted;
    }

    fn redeliveries(&self) -> u64 {
        self.wire().redeliveries
    }

    fn source_window(&self) -> usize {
        self.wire().source_window.unwrap_or(usize::MAX)
    }

    fn stop_receiving(&mut self) {
        self.wire().is_receiving = false;
    }

    fn close(&mut self) {
        self.wire().is_closed = true;
    }

    fn abort(&mut self, _: &mut dyn Io) {
        let mut wire = self.wire();
        wire.unanswered.clear();
        wire.answers.clear();
    }

    fn state(&self) -> LinkState<'_> {
        match &*self.wire() {
            wire if wire.is_closed => LinkState::Closed,
            wire if wire.is_down => LinkState::Down("it is down"),
            _ => LinkState::Up,
        }
    }
}
