//! The engine's part: it gives a real link its turns, and sends back whatever arrives.

use std::mem;
use std::path::Path;
use std::sync::LazyLock;
use std::task::Waker;
use std::time::Duration;

use shardbridge_core::compile;
use shardbridge_core::message::{Envelope, Limits, Reason};
use shardbridge_core::ports::{
    Arrival, Link, LinkPlan, LinkSetup, LinkState, Offer, Outcome, Outgoing, Receipt, Room, Ticket,
    Turn,
};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::time::Moment;

use super::super::socket::Socket;
use super::{Mode, assert_printable};

/// By version, and then by the sender's QoS.
static PLANS: LazyLock<[[LinkPlan; 2]; 2]> =
    LazyLock::new(|| ["v3.1.1", "v5"].map(|version| [1, 2].map(|qos| plan(version, qos))));

fn plan(version: &str, qos: u8) -> LinkPlan {
    let yaml = format!(
        "sessions: [{{id: s, transport: mqtt, options: {{session: \
           {{broker_url: 'tcp://127.0.0.1', client_id: c, protocol_version: {version}}}}}}}]\n\
         receivers: [{{id: r, session_id: s, topics: [{{topic: 'in/#'}}]}}]\n\
         senders: [{{id: o, session_id: s, options: {{sender: {{qos: {qos}}}}}}}]\n\
         bindings: [{{id: b, sender_id: o, address: out}}]\n\
         routes: [{{id: r, receiver_id: r, bindings: [b], policy: {{allow_unfenced: true}}}}]\n"
    );
    let extensions = Extensions::with_transports(shardbridge_transports::built_in());
    let loaded = compile::load(
        Path::new("fuzz.yaml"),
        yaml.as_bytes(),
        &extensions,
        &|_| None,
    );
    let plan = loaded
        .plan
        .unwrap_or_else(|| panic!("{:?}", loaded.diagnostics));
    plan.links[0].plan.clone()
}

/// All that the link did in answer to some packets.
#[derive(Debug, PartialEq)]
pub struct Reaction {
    pub arrivals: Vec<(Envelope, Receipt, Option<Reason>)>,
    pub outcomes: Vec<(Ticket, Outcome)>,
    pub written: Vec<u8>,
    pub state: String,
}

pub struct Engine {
    plan: &'static LinkPlan,
    mode: Mode,
    link: Box<dyn Link>,
    socket: Socket,
    deadline: Moment,
    arrivals: Vec<Arrival>,
    outcomes: Vec<(Ticket, Outcome)>,
    /// By ticket, whether its outcome is still due.
    is_due: Vec<bool>,
}

impl Engine {
    pub fn new(mode: Mode, chunk_bytes: usize) -> Self {
        let plan = &PLANS[usize::from(mode.is_v5)][usize::from(mode.sends_qos2)];
        let link = plan.connector.open(LinkSetup {
            shard: 0,
            shard_count: 1,
            waker: Waker::noop().clone(),
            limits: Limits {
                max_message_bytes: 1 << 20,
                ..Limits::default()
            },
            data_dir: Default::default(),
            receive: true,
            stand_in: None,
            ledger: None,
            seed: 1,
        });
        Self {
            plan,
            mode,
            link,
            socket: Socket {
                chunk_bytes,
                ..Socket::default()
            },
            deadline: Moment::default(),
            arrivals: Vec::new(),
            outcomes: Vec::new(),
            is_due: Vec::new(),
        }
    }

    /// Feeds `bytes` to the link, after it has dialed if need be. Then a second passes.
    pub fn feed(&mut self, bytes: &[u8]) -> Reaction {
        while !self.socket.is_open {
            assert_ne!(self.deadline, Moment::NEVER, "the link gave up");
            self.socket.now.moment = self.socket.now.moment.max(self.deadline);
            self.run(true);
        }
        self.socket.to_link.extend(bytes);
        self.run(!self.mode.is_congested);
        self.run(true);
        assert!(self.socket.to_link.is_empty(), "the link stopped reading");
        let arrivals = mem::take(&mut self.arrivals);
        let arrivals = arrivals
            .into_iter()
            .map(|each| self.forward(each))
            .collect();
        self.socket.now.moment = self.socket.now.moment + Duration::from_secs(1);
        self.run(true);
        if let LinkState::Down(cause) = self.link.state() {
            assert_printable(cause);
        }
        Reaction {
            arrivals,
            outcomes: self.take_outcomes(),
            written: mem::take(&mut self.socket.to_broker),
            state: format!("{:?}", self.link.state()),
        }
    }

    /// Checks that no send is left without an outcome.
    pub fn finish(mut self) {
        self.visit(true, |link, turn| link.send_timed_out(turn));
        self.take_outcomes();
        assert!(!self.is_due.contains(&true), "a send has no outcome");
    }

    fn forward(&mut self, arrival: Arrival) -> (Envelope, Receipt, Option<Reason>) {
        if arrival.fault.is_none() {
            let ticket = Ticket(self.is_due.len() as u32);
            let outgoing = Outgoing {
                envelope: &arrival.envelope,
                address: b"out",
                sender: &*self.plan.senders[0].sender,
                serial: ticket.0.into(),
                key: None,
                is_overtaken: false,
                fence: None,
            };
            let offer = self.link.send(ticket, outgoing, self.socket.now);
            self.is_due.push(matches!(offer, Offer::Taken));
        }
        self.link.acknowledge(arrival.receipt);
        (
            arrival.envelope,
            arrival.receipt,
            arrival.fault.map(|fault| fault.reason),
        )
    }

    fn take_outcomes(&mut self) -> Vec<(Ticket, Outcome)> {
        for (ticket, _) in &self.outcomes {
            assert!(
                mem::take(&mut self.is_due[ticket.0 as usize]),
                "a second outcome"
            );
        }
        mem::take(&mut self.outcomes)
    }

    /// Gives turns until the link wants none at once.
    fn run(&mut self, has_room: bool) {
        for _ in 0..100_000 {
            self.visit(has_room, |link, turn| {
                link.poll(turn);
                link.flush(turn);
            });
            if self.deadline > self.socket.now.moment {
                return;
            }
        }
        panic!("the link spins");
    }

    fn visit(&mut self, has_room: bool, action: impl FnOnce(&mut dyn Link, &mut Turn<'_>)) {
        let arrived = self.arrivals.len();
        let mut turn = Turn {
            now: self.socket.now,
            io: &mut self.socket,
            room: Room {
                messages: if has_room { usize::MAX } else { 0 },
                bytes: usize::MAX,
            },
            arrivals: &mut self.arrivals,
            outcomes: &mut self.outcomes,
            deadline: Moment::NEVER,
        };
        action(&mut *self.link, &mut turn);
        self.deadline = turn.deadline;
        assert!(
            has_room || self.arrivals.len() == arrived,
            "an arrival without room"
        );
    }
}
