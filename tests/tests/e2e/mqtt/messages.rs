//! What a message keeps on its way: payload, properties, QoS and the retain flag.

use rumqttc::v5::mqttbytes::v5::PublishProperties;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Client, Kind, Message, Mosquitto};
use shardbridge_tests::{Io, Router, on_each_driver};

use crate::rig::{Rig, assert_in_order_per_key, numbered, numbers};

on_each_driver!(
    mqtt_5_carries_each_qos,
    mqtt_3_1_1_carries_each_qos,
    all_properties_are_carried_over,
    payloads_arrive_byte_for_byte,
    a_retained_value_and_its_deletion_are_mirrored,
);

fn mqtt_5_carries_each_qos(io: Io) {
    each_qos(io, "v5", 5, Client::connect);
}

fn mqtt_3_1_1_carries_each_qos(io: Io) {
    each_qos(io, "v3.1.1", 4, Client::connect_v311);
}

fn each_qos(io: Io, version: &str, protocol_level: u8, connect: fn(u16) -> Client) {
    for (source_qos, target_qos) in [(0, 0), (1, 1), (2, 2), (0, 2), (2, 0)] {
        let rig = Rig::start();
        let config = rig
            .config()
            .qos(source_qos, target_qos)
            .session("source", "protocol_version", version)
            .session("target", "protocol_version", version);
        let _router = Router::new(config).io(io).started();
        let subscriber = connect(rig.broker.port()).subscribed_to("out/#");

        connect(rig.broker.port())
            .publish_all(numbered(0..100, 4).map(|message| message.at_qos(2)));

        let received = subscriber.wait_for_numbers(0..100);
        assert_eq!(received.len(), 100);
        assert_in_order_per_key(&received);
        assert!(received.iter().all(|message| message.qos == target_qos));
        assert!(
            rig.wait_for_source_publishes(100)
                .iter()
                .all(|frame| frame.qos() == source_qos)
        );
        match source_qos {
            0 => assert_eq!(rig.source_ack_count(), 0),
            1 => assert_eq!(rig.wait_for_source_acks(100).len(), 100),
            _ => assert_eq!(
                rig.source
                    .wait_for_frames(ToServer, Kind::PubComp, 100)
                    .len(),
                100
            ),
        }
        for proxy in [&rig.source, &rig.target] {
            let connects = proxy.frames(ToServer, Kind::Connect);
            assert_eq!(
                Vec::from_iter(connects.iter().map(|frame| frame.protocol_level() & 0x7f)),
                [protocol_level]
            );
        }
    }
}

#[test]
fn a_3_1_1_target_gets_a_message_that_came_with_properties() {
    let rig = Rig::start();
    let config =
        rig.config()
            .address("out/{region}")
            .session("target", "protocol_version", "v3.1.1");
    let _router = Router::new(config).started();

    rig.publisher.publish(
        Message::new("in/a", "body")
            .header("region", "eu")
            .expiring_in(600),
    );

    assert_eq!(
        rig.subscriber.wait_for_messages(1),
        [Message::new("out/eu", "body")]
    );
}

#[test]
fn a_broker_s_maximum_qos_is_honoured() {
    let source = Rig::start();
    let target = Mosquitto::setup().setting("max_qos 1").start();
    let subscriber = target.client().subscribed_to("out/#");
    let config = source
        .config()
        .qos(1, 2)
        .session("target", "broker_url", target.url());
    let _router = Router::new(config).started();

    source.publisher.publish(Message::numbered("in/a", 0));

    assert_eq!(
        subscriber.wait_for_messages(1),
        [Message::numbered("out/a", 0)]
    );
}

fn all_properties_are_carried_over(io: Io) {
    let rig = Rig::start();
    let _router = Router::new(rig.config()).io(io).started();
    let headers = [
        ("b", "1"),
        ("a", "2"),
        ("b", "3"),
        ("b", "1"),
        ("empty", ""),
        ("Ünï", "çödé"),
    ];
    let properties = PublishProperties {
        payload_format_indicator: Some(1),
        response_topic: Some("replies/7".to_owned()),
        correlation_data: Some(vec![0, 0xff, 0x80, b'x'].into()),
        content_type: Some("application/json".to_owned()),
        user_properties: headers
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
        ..PublishProperties::default()
    };

    let full = |topic| Message {
        properties: properties.clone(),
        ..Message::new(topic, "{}")
    };
    rig.publisher
        .publish_all([full("in/a"), Message::new("in/a", "bare")]);

    assert_eq!(
        rig.subscriber.wait_for_messages(2),
        [full("out/a"), Message::new("out/a", "bare")]
    );
}

fn payloads_arrive_byte_for_byte(io: Io) {
    let rig = Rig::start();
    let _router = Router::new(rig.config()).io(io).started();
    // Around each size at which a packet's length takes one more byte.
    let sizes = (0..3)
        .chain(110..130)
        .chain(16_365..16_385)
        .chain([2_097_130, 2_097_152, 5_000_000]);
    let payloads = Vec::from_iter(
        sizes.map(|size| Vec::from_iter((0..size).map(|index: u32| (index % 251) as u8))),
    );

    rig.publisher
        .publish_all(payloads.iter().map(|payload| Message::new("in/a", payload)));

    for (received, payload) in rig
        .subscriber
        .wait_for_messages(payloads.len())
        .iter()
        .zip(&payloads)
    {
        assert!(
            received.payload == *payload,
            "the payload of {} bytes differs",
            payload.len()
        );
    }
}

/// What a new subscriber finds retained under `out/`. The broker sends that before any later message.
fn retained_now(broker: &Mosquitto) -> Vec<Message> {
    let client = broker.client().subscribed_to("out/#").subscribed_to("end");
    client.publish(Message::numbered("end", usize::MAX - 1));
    let mut retained = client.wait_for_numbers(usize::MAX - 1..usize::MAX);
    retained.retain(|message| message.retain);
    retained.sort_by_key(Message::number);
    retained
}

fn a_retained_value_and_its_deletion_are_mirrored(io: Io) {
    let rig = Rig::start();
    let retained = |topic, number| Message::numbered(topic, number).retained();
    rig.publisher.publish(retained("in/before", 0));
    let _router = Router::new(rig.config().sender("retain", "preserve"))
        .io(io)
        .started();

    rig.publisher
        .publish_all([retained("in/live", 1), Message::numbered("in/plain", 2)]);
    rig.subscriber.wait_for_messages(3);
    assert_eq!(
        retained_now(&rig.broker),
        [retained("out/before", 0), retained("out/live", 1)]
    );

    rig.publisher
        .publish(Message::new("in/live", "").retained());
    assert_eq!(
        rig.subscriber.wait_for_messages(4)[3],
        Message::new("out/live", "").retained()
    );
    assert_eq!(retained_now(&rig.broker), [retained("out/before", 0)]);
}

#[test]
fn the_retain_flag_can_be_left_off() {
    let rig = Rig::start();
    let _router = Router::new(rig.config().sender("retain", false)).started();

    rig.publisher
        .publish(Message::numbered("in/a", 0).retained());

    assert_eq!(
        rig.subscriber.wait_for_messages(1),
        [Message::numbered("out/a", 0)]
    );
}

#[test]
fn resuming_a_session_does_not_replay_retained_messages() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config().sender("retain", "preserve")).started();
    rig.publisher
        .publish(Message::numbered("in/a", 0).retained());
    rig.wait_for_source_acks(1);

    router.stop();
    router.start();
    rig.source.wait_for_frames(ToClient, Kind::ConnAck, 2);
    rig.publisher.publish(Message::numbered("in/a", 1));

    assert_eq!(numbers(&rig.subscriber.wait_for_numbers(0..2)), [0, 1]);
}
