//! The tests play a router, with rumqttc's codec, and break one promise at a time.

use bytes::{Bytes, BytesMut};
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::broker::{Broker, Side};
use super::pace::Schedule;
use super::{Fault, Load, TOPIC_FILTER, wire};
use crate::harness::workload::{HEADER_TEMPLATE, SHARED_OUTBOX, TWO_JSON_CONDITIONS, Workload};

const LOAD: Load = Load {
    payload_bytes: 256,
    keys: 2,
    window: 200,
};
const SUBSCRIPTION_ID: usize = 300;

struct Peer {
    broker: Broker,
}

impl Peer {
    fn connect(workload: &Workload, receive_maximum: u16) -> Self {
        let mut peer = Self {
            broker: Broker::new(LOAD, workload.routing.as_ref()),
        };
        for side in [Side::Sink, Side::Source] {
            let mut properties = v5::ConnectProperties::new();
            properties.receive_maximum = Some(receive_maximum);
            let connect = v5::Connect {
                keep_alive: 30,
                client_id: "peer".to_owned(),
                clean_start: true,
                properties: Some(properties),
            };
            let answer = peer.send(side, v5::Packet::Connect(connect, None, None));
            assert!(matches!(answer.unwrap()[..], [v5::Packet::ConnAck(_)]));
        }
        assert!(!peer.broker.is_ready());
        let properties = v5::SubscribeProperties {
            id: Some(SUBSCRIPTION_ID),
            user_properties: Vec::new(),
        };
        let mut subscribe = v5::Subscribe::new(
            v5::Filter::new(TOPIC_FILTER, QoS::AtLeastOnce),
            Some(properties),
        );
        subscribe.pkid = 9;
        let answer = peer.send(Side::Source, v5::Packet::Subscribe(subscribe));
        assert!(matches!(
            answer.unwrap()[..],
            [v5::Packet::SubAck(v5::SubAck { pkid: 9, .. })]
        ));
        assert!(peer.broker.is_ready());
        peer
    }

    /// A peer of the header template, and the first four messages as it should forward them.
    fn with_four_messages() -> (Self, Vec<v5::Publish>) {
        let mut peer = Self::connect(&HEADER_TEMPLATE, 4);
        let messages = peer.receive().into_iter().map(route_by_headers).collect();
        (peer, messages)
    }

    fn send(&mut self, side: Side, packet: v5::Packet) -> Result<Vec<v5::Packet>, Fault> {
        let (mut input, mut output) = (BytesMut::new(), Vec::new());
        packet.write(&mut input, None).unwrap();
        assert_eq!(
            self.broker.handle_input(side, &input, &mut output, 7000)?,
            input.len()
        );
        Ok(decode(&output))
    }

    fn receive(&mut self) -> Vec<v5::Publish> {
        let mut output = Vec::new();
        self.broker.publish(&mut output, 6000);
        let publish = |packet| match packet {
            v5::Packet::Publish(publish) => publish,
            other => panic!("the source sent {other:?}"),
        };
        decode(&output).into_iter().map(publish).collect()
    }

    fn deliver(&mut self, message: &v5::Publish) -> Result<(), Fault> {
        let answer = self.send(Side::Sink, v5::Packet::Publish(message.clone()))?;
        assert_eq!(
            answer,
            [v5::Packet::PubAck(v5::PubAck::new(message.pkid, None))]
        );
        Ok(())
    }

    fn ack(&mut self, message: &v5::Publish) -> Result<(), Fault> {
        self.send(
            Side::Source,
            v5::Packet::PubAck(v5::PubAck::new(message.pkid, None)),
        )
        .map(drop)
    }
}

fn decode(bytes: &[u8]) -> Vec<v5::Packet> {
    let mut bytes = BytesMut::from(bytes);
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| v5::Packet::read(&mut bytes, None).unwrap()))
        .collect()
}

fn forward(mut message: v5::Publish, topic: String) -> v5::Publish {
    let ids = &mut message
        .properties
        .as_mut()
        .unwrap()
        .subscription_identifiers;
    assert_eq!(std::mem::take(ids), [SUBSCRIPTION_ID]);
    message.topic = topic.into();
    message
}

fn route_by_headers(message: v5::Publish) -> v5::Publish {
    let headers = &message.properties.as_ref().unwrap().user_properties;
    assert_eq!(headers.len(), 3);
    let header = |name| &headers.iter().find(|(key, _)| key == name).unwrap().1;
    let topic = format!("processed/{}/{}", header("region"), header("event_type"));
    forward(message, topic)
}

#[test]
fn a_faithful_router_passes() {
    let (mut peer, messages) = Peer::with_four_messages();
    for message in &messages {
        peer.deliver(message).unwrap();
        peer.ack(message).unwrap();
    }
    let tracker = &mut peer.broker.tracker;
    assert_eq!((tracker.acknowledged(), tracker.duplicates()), (4, 0));
    assert_eq!(tracker.check_settled(), Ok(()));
    let latency_ns = tracker.take_latency_ns();
    assert_eq!((latency_ns.len(), latency_ns.max()), (4, 1000));
}

#[test]
fn each_json_condition_decides_for_some_messages() {
    let mut peer = Peer::connect(&TWO_JSON_CONDITIONS, u16::MAX);
    let mut seen = std::collections::BTreeSet::new();
    for message in peer.receive() {
        let document: serde_json::Value = serde_json::from_slice(&message.payload).unwrap();
        let high = document["priority"] == "high";
        let west = document["metadata"]["region"]
            .as_str()
            .unwrap()
            .ends_with("-west-1");
        let class = if high && west { "urgent" } else { "routine" };
        peer.deliver(&forward(message, format!("processed/{class}")))
            .unwrap();
        seen.insert((high, west));
    }
    assert_eq!(seen.len(), 4);
}

#[test]
fn the_window_is_the_lower_of_the_load_and_receive_maximum() {
    assert_eq!(Peer::connect(&HEADER_TEMPLATE, 5000).receive().len(), 200);
    let (mut peer, messages) = Peer::with_four_messages();
    assert_eq!(messages.len(), 4);
    peer.deliver(&messages[0]).unwrap();
    assert_eq!(peer.receive().len(), 0);
    peer.ack(&messages[0]).unwrap();
    assert_eq!(peer.receive().len(), 1);
}

#[test]
fn a_lost_message_fails_whether_or_not_it_is_acknowledged() {
    let (mut peer, messages) = Peer::with_four_messages();
    for index in [0, 2, 3] {
        peer.deliver(&messages[index]).unwrap();
    }
    assert_eq!(
        peer.broker.tracker.check_settled(),
        Err(Fault::Unacknowledged { sequence: 0 })
    );
    peer.ack(&messages[0]).unwrap();
    assert_eq!(
        peer.broker.tracker.check_settled(),
        Err(Fault::Undelivered { sequence: 1 })
    );
    assert_eq!(peer.ack(&messages[1]), Err(Fault::Lost { sequence: 1 }));
}

#[test]
fn any_flipped_bit_or_changed_length_of_the_payload_fails() {
    let (mut peer, messages) = Peer::with_four_messages();
    let original = &messages[1].payload;
    let flipped = (0..original.len() * 8).map(|bit| {
        let mut payload = original.to_vec();
        payload[bit / 8] ^= 1 << (bit % 8);
        payload
    });
    let truncated = (0..original.len()).map(|length| original[..length].to_vec());
    for payload in flipped
        .chain(truncated)
        .chain([[&original[..], b" "].concat()])
    {
        let altered = v5::Publish {
            payload: Bytes::from(payload),
            ..messages[1].clone()
        };
        let fault = peer.deliver(&altered).unwrap_err();
        assert!(
            matches!(
                fault,
                Fault::Altered {
                    part: "payload",
                    ..
                } | Fault::Unknown { .. }
            ),
            "{fault}"
        );
    }
}

#[test]
fn altered_properties_fail() {
    let changes: [fn(&mut v5::PublishProperties); 4] = [
        |properties| drop(properties.user_properties.pop()),
        |properties| properties.user_properties.swap(0, 1),
        |properties| properties.user_properties[2].1.make_ascii_uppercase(),
        |properties| properties.subscription_identifiers.push(SUBSCRIPTION_ID),
    ];
    for change in changes {
        let (mut peer, mut messages) = Peer::with_four_messages();
        change(messages[0].properties.as_mut().unwrap());
        let outcome = peer.deliver(&messages[0]);
        assert!(matches!(
            outcome,
            Err(Fault::Altered {
                sequence: 0,
                part: "properties",
                ..
            })
        ));
    }
}

#[test]
fn a_misrouted_message_fails() {
    let (mut peer, mut messages) = Peer::with_four_messages();
    messages[0].topic = messages[1].topic.clone();
    assert!(matches!(
        peer.deliver(&messages[0]),
        Err(Fault::Misrouted { sequence: 0, .. })
    ));
}

#[test]
fn behind_the_relay_the_topic_must_stay() {
    let mut peer = Peer {
        broker: Broker::new(LOAD, None),
    };
    let mut messages = peer.receive();
    peer.deliver(&messages[0]).unwrap();
    messages[1].topic = messages[0].topic.clone();
    assert!(matches!(
        peer.deliver(&messages[1]),
        Err(Fault::Misrouted { sequence: 1, .. })
    ));
}

#[test]
fn reordering_fails_within_a_key_only() {
    let (mut peer, messages) = Peer::with_four_messages();
    peer.deliver(&messages[3]).unwrap();
    peer.deliver(&messages[0]).unwrap();
    assert_eq!(
        peer.deliver(&messages[1]),
        Err(Fault::Reordered {
            sequence: 1,
            overtaken_by: 3
        })
    );
}

#[test]
fn acks_out_of_order_fail() {
    let (mut peer, messages) = Peer::with_four_messages();
    peer.deliver(&messages[0]).unwrap();
    peer.deliver(&messages[1]).unwrap();
    assert_eq!(
        peer.ack(&messages[1]),
        Err(Fault::AckOutOfOrder { packet_id: 2 })
    );
}

#[test]
fn duplicates_are_counted_before_and_after_the_ack() {
    let (mut peer, messages) = Peer::with_four_messages();
    for index in [0, 2, 0] {
        peer.deliver(&messages[index]).unwrap();
    }
    peer.ack(&messages[0]).unwrap();
    peer.deliver(&v5::Publish {
        dup: true,
        ..messages[0].clone()
    })
    .unwrap();
    assert_eq!(peer.broker.tracker.duplicates(), 2);
}

#[test]
fn a_lowered_qos_a_retain_flag_and_an_error_ack_fail() {
    let (mut peer, messages) = Peer::with_four_messages();
    let lowered = v5::Publish {
        qos: QoS::AtMostOnce,
        ..messages[0].clone()
    };
    let retained = v5::Publish {
        retain: true,
        ..messages[0].clone()
    };
    assert!(matches!(peer.deliver(&lowered), Err(Fault::Protocol(_))));
    assert!(matches!(peer.deliver(&retained), Err(Fault::Protocol(_))));
    assert_eq!(wire::parse_puback(&[0, 1, 0x10]), Ok(1));
    assert!(wire::parse_puback(&[0, 1, 0x80]).is_err());
}

#[test]
fn a_ping_is_answered_once_it_is_complete() {
    let (mut broker, mut output) = (Broker::new(LOAD, None), Vec::new());
    assert_eq!(
        broker.handle_input(Side::Sink, &[0xc0, 0, 0xc0], &mut output, 0),
        Ok(2)
    );
    assert_eq!(output, [0xd0, 0]);
}

/// A peer with an outbox that has acknowledged a whole window, and delivered nothing.
fn peer_with_backlog() -> (Peer, Vec<v5::Publish>) {
    let mut peer = Peer::connect(&SHARED_OUTBOX, LOAD.window);
    let messages: Vec<_> = peer.receive().into_iter().map(route_by_headers).collect();
    messages
        .iter()
        .for_each(|message| peer.ack(message).unwrap());
    assert_eq!(
        (
            peer.broker.tracker.verified(),
            peer.broker.tracker.backlog()
        ),
        (0, 200)
    );
    (peer, messages)
}

#[test]
fn an_outbox_may_deliver_late_and_twice() {
    let (mut peer, messages) = peer_with_backlog();
    for message in messages[..150].iter().chain(&messages) {
        peer.deliver(message).unwrap();
    }
    let tracker = &peer.broker.tracker;
    assert_eq!(tracker.check_settled(), Ok(()));
    assert_eq!(
        (tracker.verified(), tracker.duplicates(), tracker.backlog()),
        (200, 150, 0)
    );
}

#[test]
fn an_outbox_may_not_lose_or_reorder() {
    for lost in [0, 63, 64, 197] {
        let (mut peer, mut messages) = peer_with_backlog();
        let late = messages.remove(lost);
        messages
            .iter()
            .for_each(|message| peer.deliver(message).unwrap());
        let sequence = lost as u64;
        assert_eq!(
            peer.broker.tracker.check_settled(),
            Err(Fault::Undelivered { sequence })
        );
        let overtaken_by = 198 + sequence % 2;
        assert_eq!(
            peer.deliver(&late),
            Err(Fault::Reordered {
                sequence,
                overtaken_by
            })
        );
    }
}

#[test]
fn at_a_fixed_rate_the_wait_for_the_window_counts_as_latency() {
    let mut peer = Peer::connect(&HEADER_TEMPLATE, 2);
    let schedule = Schedule {
        start_ns: 5000,
        rate: 2_000_000.try_into().unwrap(),
    };
    let mut forward_due = |now_ns| {
        let mut output = Vec::new();
        peer.broker.publish_due(&mut output, schedule, now_ns);
        let packets = decode(&output);
        for packet in &packets {
            let v5::Packet::Publish(message) = packet else {
                panic!("the source sent {packet:?}")
            };
            let message = route_by_headers(message.clone());
            peer.deliver(&message).unwrap();
            peer.ack(&message).unwrap();
        }
        packets.len()
    };
    // Four are due by 6500 ns, and each arrives at 7000 ns.
    assert_eq!(
        [4999, 5499, 6500, 6999, 6999].map(&mut forward_due),
        [0, 1, 2, 1, 0]
    );
    let latency = peer.broker.tracker.take_latency_ns();
    let times: Vec<_> = latency
        .iter_recorded()
        .map(|step| step.value_iterated_to())
        .collect();
    assert_eq!(times, [500, 1000, 1500, 2000]);
}

#[test]
fn skewed_keys_are_sent_and_verified() {
    let mut peer = Peer::connect(&HEADER_TEMPLATE, 200);
    peer.broker.set_skew(3.0);
    let messages = peer.receive();
    let on_first_key = (messages.iter())
        .filter(|message| message.topic.ends_with(b"000000"))
        .count();
    assert!(
        (160..195).contains(&on_first_key),
        "{on_first_key} of 200, not 8 in 9"
    );
    for message in messages.into_iter().map(route_by_headers) {
        peer.deliver(&message).unwrap();
        peer.ack(&message).unwrap();
    }
    assert_eq!(peer.broker.tracker.verified(), 200);
}
