//! A link opened from a config, with the engine's and the broker's part in the hands of a test.

use std::path::Path;
use std::task::Waker;
use std::time::Duration;

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::{Packet, Publish, PublishProperties, Subscribe};
use rumqttc::v5::mqttbytes::{self, Error};
use shardbridge_core::compile::{self, Loaded};
use shardbridge_core::message::{Envelope, Limits};
use shardbridge_core::ports::{
    Arrival, Link, LinkPlan, LinkSetup, LinkState, Offer, Outcome, Outgoing, Room, Ticket, Turn,
};
use shardbridge_core::routing::extension::Extensions;
use shardbridge_core::time::Moment;

use super::machine::Machine;
use crate::mqtt::codec::{kind, put_packet};

/// One session with its receivers and a sender. Each field is YAML in flow style.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    pub entry: &'a str,
    pub login: &'a str,
    pub session: &'a str,
    /// The `topics` of each receiver.
    pub receivers: &'a [&'a str],
    pub sender: &'a str,
}

pub const CONFIG: Config<'static> = Config {
    entry: "",
    login: "broker_url: tcp://one, client_id: router",
    session: "",
    receivers: &["{topic: in/#}"],
    sender: "retain: false",
};

impl Config<'_> {
    pub fn load(self) -> Loaded {
        let Self {
            entry,
            login,
            session,
            sender,
            ..
        } = self;
        let (mut receivers, mut routes) = (String::new(), String::new());
        for (index, topics) in self.receivers.iter().enumerate() {
            receivers += &format!("{{id: r{index}, session_id: s, topics: [{topics}]}},");
            routes += &format!(
                "{{id: r{index}, receiver_id: r{index}, bindings: [b], policy: {{allow_unfenced: true}}}},"
            );
        }
        let yaml = format!(
            "sessions: [{{id: s, transport: mqtt, options: {{session: {{{login}, {session}}}}}, {entry}}}]\n\
             receivers: [{receivers}]\n\
             senders: [{{id: out, session_id: s, options: {{sender: {{{sender}}}}}}}]\n\
             bindings: [{{id: b, sender_id: out, address: out}}]\n\
             routes: [{routes}]\n"
        );
        compile::load(
            Path::new("bridge.yaml"),
            yaml.as_bytes(),
            &Extensions::with_transports(crate::built_in()),
            &|_| None,
        )
    }

    pub fn links(self) -> Vec<LinkPlan> {
        let Loaded { plan, diagnostics } = self.load();
        plan.unwrap_or_else(|| panic!("{diagnostics:#?}"))
            .links
            .into_iter()
            .map(|link| link.plan)
            .collect()
    }

    pub fn open(self) -> Rig {
        Rig::new(self.links().remove(0), setup())
    }

    /// A link that is connected to a new session, and subscribed.
    pub fn up(self) -> Rig {
        let mut rig = self.open();
        rig.connect(false, &[]);
        rig.grant();
        assert_eq!(rig.link.state(), LinkState::Up);
        rig
    }
}

pub fn setup() -> LinkSetup {
    LinkSetup {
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
    }
}

pub struct Rig {
    pub link: Box<dyn Link>,
    pub machine: Machine,
    /// How many more messages may arrive.
    pub room: usize,
    pub arrivals: Vec<Arrival>,
    pub outcomes: Vec<(Ticket, Outcome)>,
    plan: LinkPlan,
    deadline: Moment,
}

impl Rig {
    pub fn new(plan: LinkPlan, setup: LinkSetup) -> Self {
        Self {
            link: plan.connector.open(setup),
            machine: Machine::default(),
            room: usize::MAX,
            arrivals: Vec::new(),
            outcomes: Vec::new(),
            plan,
            deadline: Moment::default(),
        }
    }

    pub fn visit(&mut self, action: impl FnOnce(&mut dyn Link, &mut Turn<'_>)) {
        let mut turn = Turn {
            now: self.machine.now,
            io: &mut self.machine,
            room: Room {
                messages: self.room,
                bytes: usize::MAX,
            },
            arrivals: &mut self.arrivals,
            outcomes: &mut self.outcomes,
            deadline: Moment::NEVER,
        };
        action(&mut *self.link, &mut turn);
        (self.room, self.deadline) = (turn.room.messages, turn.deadline);
    }

    /// Gives turns until the link wants none at once.
    pub fn run(&mut self) {
        for _ in 0..100_000 {
            self.visit(|link, turn| {
                link.poll(turn);
                link.flush(turn);
            });
            if self.deadline > self.machine.now.moment {
                return;
            }
        }
        panic!("the link spins");
    }

    /// Lets time pass, with the turns that the link asks for.
    pub fn pass(&mut self, time: Duration) {
        let end = self.machine.now.moment + time;
        while self.deadline <= end {
            self.step();
        }
        self.move_to(end);
    }

    /// Lets time pass until the link has a socket, and returns how long that took.
    pub fn await_dial(&mut self) -> Duration {
        let start = self.machine.now.moment;
        while !self.machine.is_open {
            assert_ne!(self.deadline, Moment::NEVER, "the link gave up");
            self.step();
        }
        self.machine.now.moment - start
    }

    fn step(&mut self) {
        self.move_to(self.deadline.max(self.machine.now.moment));
        self.run();
    }

    fn move_to(&mut self, moment: Moment) {
        self.machine.now.moment = moment;
        self.machine.now.unix_ms = moment.as_nanos() / 1_000_000;
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.machine.to_link.extend(bytes);
        self.run();
    }

    pub fn hang_up(&mut self) {
        self.machine.is_hung_up = true;
        self.run();
    }

    /// Accepts the next connection, with these CONNACK properties.
    pub fn connect(&mut self, session_present: bool, properties: &[u8]) {
        self.await_dial();
        assert!(matches!(self.packets()[..], [Packet::Connect(..)]));
        let mut connack = Vec::new();
        let body = [
            &[session_present.into(), 0, properties.len() as u8],
            properties,
        ]
        .concat();
        put_packet(&mut connack, kind::CONNACK, &body);
        self.feed(&connack);
    }

    /// Answers the SUBSCRIBEs that were written, and returns them.
    pub fn answer_subscribes(&mut self, code: u8) -> Vec<Subscribe> {
        let subscribes: Vec<_> = (self.packets().into_iter())
            .filter_map(|packet| match packet {
                Packet::Subscribe(subscribe) => Some(subscribe),
                _ => None,
            })
            .collect();
        for subscribe in &subscribes {
            let [high, low] = subscribe.pkid.to_be_bytes();
            self.feed(&[kind::SUBACK, 4, high, low, 0, code]);
        }
        subscribes
    }

    pub fn grant(&mut self) -> Vec<Subscribe> {
        self.answer_subscribes(2)
    }

    /// What the link has written since the last call.
    pub fn bytes(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.machine.to_broker)
    }

    pub fn packets(&mut self) -> Vec<Packet> {
        let mut bytes = BytesMut::from(&self.bytes()[..]);
        std::iter::from_fn(|| match Packet::read(&mut bytes, None) {
            Err(Error::InsufficientBytes(_)) if bytes.is_empty() => None,
            packet => Some(packet.unwrap()),
        })
        .collect()
    }

    pub fn publishes(&mut self) -> Vec<Publish> {
        self.run();
        (self.packets().into_iter())
            .filter_map(|packet| match packet {
                Packet::Publish(publish) => Some(publish),
                _ => None,
            })
            .collect()
    }

    /// Offers a message whose ticket and serial are `number`.
    pub fn offer(&mut self, number: u32, envelope: &Envelope) -> Offer {
        let outgoing = Outgoing {
            fence: None,
            envelope,
            address: b"out",
            sender: &*self.plan.senders[0].sender,
            serial: number.into(),
            key: None,
            is_overtaken: false,
        };
        self.link.send(Ticket(number), outgoing, self.machine.now)
    }

    /// Offers messages, each with its number as payload, and returns how many were taken.
    pub fn offer_all(&mut self, numbers: impl IntoIterator<Item = u32>) -> usize {
        let is_taken = |number: &u32| {
            matches!(
                self.offer(*number, &Envelope::new(number.to_string())),
                Offer::Taken
            )
        };
        numbers.into_iter().take_while(is_taken).count()
    }

    pub fn take_outcomes(&mut self) -> Vec<(u32, Outcome)> {
        self.outcomes
            .drain(..)
            .map(|(ticket, outcome)| (ticket.0, outcome))
            .collect()
    }

    pub fn cause(&self) -> &str {
        match self.link.state() {
            LinkState::Down(cause) => cause,
            state => panic!("the link is {state:?}"),
        }
    }
}

/// A PUBLISH of MQTT 5.
pub fn publish(
    topic: &str,
    qos: u8,
    packet_id: u16,
    payload: &[u8],
    properties: Option<PublishProperties>,
) -> Vec<u8> {
    let mut publish = Publish::new(
        topic,
        mqttbytes::qos(qos).unwrap(),
        payload.to_vec(),
        properties,
    );
    publish.pkid = packet_id;
    let mut bytes = BytesMut::new();
    publish.write(&mut bytes).unwrap();
    bytes.into()
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
