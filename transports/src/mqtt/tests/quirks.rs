//! Brokers that say one thing and do another, and AWS IoT Core as its documentation describes it.

use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::Packet;
use shardbridge_core::ports::{LinkState, Outcome};

use super::rig::{CONFIG, Config, Rig, publish, seconds};
use crate::mqtt::Blueprint;
use crate::mqtt::codec::control::ack;
use crate::mqtt::codec::kind::PUBACK;

/// Maximum QoS 1, Receive Maximum 100, and no subscription identifiers.
const AWS_TERMS: &[u8] = b"\x24\x01\x21\0\x64\x29\0";

fn time_out(rig: &mut Rig) {
    rig.visit(|link, turn| link.send_timed_out(turn));
}

/// How many messages are taken in one second, if each is acknowledged at once.
fn rate(rig: &mut Rig) -> usize {
    let mut count = 0;
    for _ in 0..100 {
        count += rig.offer_all(0..50);
        for publish in rig.publishes() {
            rig.feed(&ack(PUBACK, publish.pkid));
        }
        rig.pass(Duration::from_millis(10));
    }
    count
}

#[test]
fn a_retransmission_on_a_live_connection_is_no_new_message() {
    let mut rig = CONFIG.up();
    let first = publish("in/a", 1, 7, b"x", None);
    let resent = [&[first[0] | 8], &first[1..]].concat();
    rig.feed(&[first, resent.clone(), resent.clone()].concat());
    assert_eq!(rig.arrivals.len(), 1);
    rig.link.acknowledge(rig.arrivals[0].receipt);
    rig.feed(&resent);
    assert_eq!(
        (rig.arrivals.len(), rig.bytes()),
        (2, ack(PUBACK, 7).to_vec())
    );
}

#[test]
fn hang_ups_without_a_word_are_taken_for_evictions() {
    let mut rig = CONFIG.open();
    let waits = [(); 8].map(|()| {
        rig.connect(true, &[]);
        rig.hang_up();
        rig.await_dial().as_secs_f64()
    });
    assert!(
        waits[1] < 0.5 && waits[2] >= 0.8 && waits[7] >= 24.0,
        "{waits:?}"
    );
    assert!(rig.cause().contains("`client_id`"));
}

#[test]
fn identifiers_that_are_offered_and_then_refused_are_done_without() {
    let mut rig = CONFIG.open();
    rig.connect(false, &[]);
    assert!(rig.answer_subscribes(0xa1)[0].properties.is_some());
    assert!(rig.grant()[0].properties.is_none());
    assert_eq!(rig.link.state(), LinkState::Up);
}

#[test]
fn qos_2_that_gets_no_answer_becomes_qos_1() {
    let mut rig = Config {
        receivers: &["{topic: in/#, qos: 2}"],
        sender: "qos: 2, retain: false",
        ..CONFIG
    }
    .open();
    rig.connect(false, &[]);
    assert!(
        matches!(&rig.packets()[..], [Packet::Subscribe(it)] if it.filters[0].qos == QoS::ExactlyOnce)
    );
    assert_eq!(rig.offer_all(0..1), 1);
    assert_eq!(rig.publishes()[0].qos, QoS::ExactlyOnce);
    time_out(&mut rig);

    rig.connect(true, &[]);
    assert_eq!(rig.grant()[0].filters[0].qos, QoS::AtLeastOnce);
    assert_eq!(rig.offer_all(0..1), 1);
    assert_eq!(rig.publishes()[0].qos, QoS::AtLeastOnce);
}

#[test]
fn the_parent_of_a_filter_is_subscribed_to_by_itself() {
    let mut rig = Config {
        receivers: &["{topic: a/#}, {topic: a}, {topic: a/b}"],
        ..CONFIG
    }
    .open();
    rig.connect(false, AWS_TERMS);
    let filters = Vec::from_iter(
        rig.grant()
            .into_iter()
            .map(|mut it| it.filters.remove(0).path),
    );
    assert_eq!(filters, ["a", "a/#"]);
}

#[test]
fn aws_is_sent_fewer_than_a_hundred_messages_a_second() {
    let mut rig = CONFIG.open();
    rig.connect(false, AWS_TERMS);
    rig.grant();
    assert!((80..100).contains(&rate(&mut rig)));
}

#[test]
fn only_a_broker_that_reads_on_and_passes_messages_over_is_slowed_down_and_only_for_a_while() {
    for (answered, is_paced) in [([0, 1], false), ([0, 4], true)] {
        let mut rig = CONFIG.up();
        rig.offer_all(0..5);
        let sent = rig.publishes();
        answered
            .iter()
            .for_each(|&position| rig.feed(&ack(PUBACK, sent[position].pkid)));
        time_out(&mut rig);
        let outcomes = rig.take_outcomes();
        assert_eq!(
            outcomes
                .iter()
                .filter(|(_, outcome)| *outcome == Outcome::Interrupted)
                .count(),
            3
        );
        rig.connect(true, &[]);
        rig.grant();
        assert_eq!(rate(&mut rig) < 100, is_paced);
        rig.pass(seconds(10));
        assert!(rate(&mut rig) > 1000);
    }
}

#[test]
fn aws_is_offered_its_protocol_on_port_443_unless_another_is_named() {
    let offered = |login, session| {
        let link = Config {
            login,
            session,
            ..CONFIG
        }
        .links()
        .remove(0);
        let broker = &Blueprint::of(&*link.connector).unwrap().options.brokers[0];
        String::from_utf8(broker.tls.as_ref().unwrap().0.alpn_protocols.concat()).unwrap()
    };
    let aws = "broker_url: 'ssl://a1-ats.iot.eu-west-1.amazonaws.com:443', client_id: c";
    let identity = shardbridge_tests::Authority::create("aws");
    let client = identity.issue("thing");
    let mutual = format!(
        "tls: {{cert_file: {:?}, key_file: {:?}}}",
        client.cert_file, client.key_file
    );
    assert_eq!(offered(aws, &mutual), "x-amzn-mqtt-ca");
    assert_eq!(offered(aws, ""), "mqtt");
    assert_eq!(offered(aws, "tls: {alpn: own}"), "own");
    assert_eq!(
        offered("broker_url: 'ssl://other:443', client_id: c", ""),
        ""
    );
    assert_eq!(
        offered(
            "broker_url: 'ssl://other:443', client_id: c",
            "broker_kind: aws_iot"
        ),
        "mqtt"
    );
}

#[test]
fn once_our_messages_end_connections_a_redelivery_waits_for_its_original() {
    let mut rig = CONFIG.up();
    let reconnect = |rig: &mut Rig| {
        rig.offer_all(0..1);
        rig.run();
        rig.hang_up();
        rig.connect(true, &[]);
        rig.grant();
    };
    let resent = |packet_id, payload| {
        let mut packet = publish("in/a", 1, packet_id, payload, None);
        packet[0] |= 8;
        packet
    };
    reconnect(&mut rig);
    rig.feed(
        &[
            publish("in/a", 1, 1, b"one", None),
            publish("in/a", 1, 2, b"two", None),
        ]
        .concat(),
    );
    reconnect(&mut rig);

    rig.feed(&[resent(1, b"one"), resent(2, b"other")].concat());

    assert_eq!((rig.arrivals.len(), rig.bytes()), (3, vec![]));
    let acks = [0, 1, 2].map(|position| {
        rig.link.acknowledge(rig.arrivals[position].receipt);
        rig.run();
        rig.bytes()
    });
    assert_eq!(
        acks,
        [ack(PUBACK, 1).to_vec(), vec![], ack(PUBACK, 2).to_vec()]
    );
}
