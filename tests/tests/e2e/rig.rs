//! The arrangement and the assertions that most MQTT tests share.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::Value;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Client, Frame, Kind, Message, Mosquitto};
use shardbridge_tests::{Config, Proxy, Seen};

/// One broker, which the router reaches through one proxy as its source and through another as its target.
pub struct Rig {
    pub publisher: Client,
    /// Subscribed to `out/#`.
    pub subscriber: Client,
    pub source: Proxy,
    pub target: Proxy,
    pub broker: Mosquitto,
}

impl Rig {
    pub fn start() -> Self {
        Self::around(Mosquitto::start())
    }

    /// For a test that needs more in flight or queued than a stock Mosquitto allows.
    pub fn roomy() -> Self {
        Self::around(Mosquitto::setup().roomy().start())
    }

    pub fn around(broker: Mosquitto) -> Self {
        Self {
            publisher: broker.client(),
            subscriber: broker.client().subscribed_to("out/#"),
            source: Proxy::mqtt(broker.port()),
            target: Proxy::mqtt(broker.port()),
            broker,
        }
    }

    pub fn config(&self) -> Config {
        Config::mqtt_to_mqtt(&self.source.url(), &self.target.url())
    }

    /// Waits until the broker has sent the router `count` messages.
    #[track_caller]
    pub fn wait_for_source_publishes(&self, count: usize) -> Vec<Frame> {
        self.source.wait_for_frames(ToClient, Kind::Publish, count)
    }

    /// Waits until the router has sent its target `count` messages.
    #[track_caller]
    pub fn wait_for_target_publishes(&self, count: usize) -> Vec<Frame> {
        self.target.wait_for_frames(ToServer, Kind::Publish, count)
    }

    /// Waits until the router has sent its source `count` PUBACKs.
    #[track_caller]
    pub fn wait_for_source_acks(&self, count: usize) -> Vec<Frame> {
        self.source.wait_for_frames(ToServer, Kind::PubAck, count)
    }

    /// Publishes with the target down, and waits until the router has acknowledged it all. The target stays down.
    #[track_caller]
    pub fn build_backlog(&self, messages: impl Iterator<Item = Message>) {
        self.target.go_down();
        let mut acks = self.source_ack_count();
        self.publisher.publish_all(messages.inspect(|_| acks += 1));
        self.wait_for_source_acks(acks);
    }

    /// How many messages the router has taken off its source's hands, at QoS 1 or 2.
    pub fn source_ack_count(&self) -> usize {
        let count = |kind| self.source.frames(ToServer, kind).len();
        count(Kind::PubAck) + count(Kind::PubRec)
    }
}

/// A second target on a rig's broker, for the binding `audit`.
pub struct Audit {
    /// Subscribed to `audit/#`.
    pub subscriber: Client,
    pub target: Proxy,
}

impl Audit {
    pub fn beside(rig: &Rig) -> Self {
        Self {
            subscriber: rig.broker.client().subscribed_to("audit/#"),
            target: Proxy::mqtt(rig.broker.port()),
        }
    }

    /// The rig's config, with every message going to both targets.
    pub fn fan_out_config(&self, rig: &Rig) -> Config {
        rig.config()
            .through_outbox()
            .with_audit_binding(&self.target.url())
            .set("routes.main.dispatch_mode", "fan_out")
    }
}

/// Numbered messages that take turns over the topics `in/0` to `in/{keys - 1}`.
pub fn numbered(numbers: Range<usize>, keys: usize) -> impl Iterator<Item = Message> {
    numbers.map(move |number| Message::numbered(&format!("in/{}", number % keys), number))
}

/// Numbered messages whose every byte follows from the number, so that any change shows.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub keys: usize,
    pub payload_bytes: usize,
}

impl Traffic {
    pub fn message(self, number: usize) -> Message {
        let mut payload = vec![0; self.payload_bytes];
        fastrand::Rng::with_seed(number as u64).fill(&mut payload);
        let label = format!("{number} ");
        payload[..label.len()].copy_from_slice(label.as_bytes());
        Message::new(&format!("in/{}", number % self.keys), payload)
            .header("copy-of", &number.to_string())
    }

    pub fn messages(self, numbers: Range<usize>) -> impl Iterator<Item = Message> {
        numbers.map(move |number| self.message(number))
    }

    /// Asserts that each message has the payload, header and key that it was sent with, and that keys are in order.
    #[track_caller]
    pub fn assert_intact_and_in_order(self, received: &[Message]) {
        let key = |message: &Message| message.topic.split_once('/').map(|(_, key)| key.to_owned());
        for message in received {
            let sent = self.message(message.number());
            assert!(
                message.payload == sent.payload
                    && message.properties.user_properties == sent.properties.user_properties
                    && key(message) == key(&sent),
                "sent {sent:?}, and received {message:?}"
            );
        }
        assert_in_order_per_key(received);
    }
}

pub fn numbers(messages: &[Message]) -> Vec<usize> {
    messages.iter().map(Message::number).collect()
}

/// Asserts that the first deliveries rise in number, across all topics. Repeats are allowed.
#[track_caller]
pub fn assert_in_order(messages: &[Message]) {
    let (mut firsts, mut delivered) = (numbers(messages), HashSet::new());
    firsts.retain(|&number| delivered.insert(number));
    let overtaking = firsts.windows(2).find(|pair| pair[0] > pair[1]);
    assert_eq!(overtaking, None, "the first overtook the second");
}

/// Asserts that on each topic the first deliveries rise in number. Repeats are allowed.
#[track_caller]
pub fn assert_in_order_per_key(messages: &[Message]) {
    let mut delivered = HashSet::new();
    let mut latest = HashMap::new();
    for message in messages
        .iter()
        .filter(|message| delivered.insert(message.number()))
    {
        let (topic, number) = (&message.topic, message.number());
        if let Some(previous) = latest.insert(topic, number) {
            assert!(
                previous < number,
                "on {topic}, {previous} overtook {number}"
            );
        }
    }
}

/// The most QoS 1 messages that the router had unacknowledged on one connection, among those with the same `key`.
pub fn peak_in_flight(seen: &[Seen], key: impl Fn(&Frame) -> &str) -> usize {
    let mut in_flight = HashMap::new();
    let mut counts = HashMap::<_, usize>::new();
    let mut peak = 0;
    for Seen {
        connection,
        direction,
        frame,
    } in seen
    {
        match (direction, frame.kind()) {
            (ToServer, Kind::Publish) => {
                let group = (connection, key(frame));
                let reused = in_flight.insert((connection, frame.packet_id()), group);
                assert_eq!(
                    reused,
                    None,
                    "packet id {} is already in flight",
                    frame.packet_id()
                );
                let count = counts.entry(group).or_default();
                *count += 1;
                peak = peak.max(*count);
            }
            (ToClient, Kind::PubAck) => {
                let group = in_flight.remove(&(connection, frame.packet_id()));
                *counts
                    .entry(group.expect("a PUBACK answers a PUBLISH"))
                    .or_default() -= 1;
            }
            _ => {}
        }
    }
    peak
}

/// Asserts that a dead letter's reason starts with `code` and mentions `detail`.
#[track_caller]
pub fn assert_reason(entry: &Value, code: &str, detail: &str) {
    let reason = entry["reason"].as_str().expect("an entry has a reason");
    assert!(
        reason.starts_with(&format!("{code}: ")) && reason.contains(detail),
        "expected {code} about {detail:?}, and got {reason:?}"
    );
}

/// The dead letter that came from the topic `source`.
#[track_caller]
pub fn entry_from<'a>(entries: &'a [Value], source: &str) -> &'a Value {
    match entries
        .iter()
        .find(|entry| entry["message"]["source"] == source)
    {
        Some(entry) => entry,
        None => panic!("no dead letter came from {source}: {entries:#?}"),
    }
}
