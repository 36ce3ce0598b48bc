//! Order per key, and acks in source order, across shards.

use std::collections::BTreeSet;

use rumqttc::v5::mqttbytes::v5::Packet;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Frame, Kind, Message};
use shardbridge_tests::{Flow, Io, Router, on_each_driver};

use crate::rig::{Rig, assert_in_order_per_key, numbered, peak_in_flight};

on_each_driver!(
    four_shards_ack_in_arrival_order_and_keep_each_key_in_order,
    a_connection_per_shard_keeps_each_key_in_order,
    a_header_can_be_the_shard_key,
    strict_ordering_has_one_message_in_flight_per_key,
);

#[track_caller]
fn assert_acks_in_arrival_order(rig: &Rig, count: usize) {
    let ids = |frames: Vec<Frame>| Vec::from_iter(frames.iter().map(Frame::packet_id));
    assert_eq!(
        ids(rig.wait_for_source_acks(count)),
        ids(rig.wait_for_source_publishes(count))
    );
}

fn four_shards_ack_in_arrival_order_and_keep_each_key_in_order(io: Io) {
    let rig = Rig::start();
    let config = rig.config().set("routes.main.shard_key", "source");
    let _router = Router::new(config.address("out/{source[1]}/{region}"))
        .io(io)
        .shards(4)
        .started();

    // Every hundredth message is followed by one for the DLQ, whose sync lets later messages finish first.
    rig.publisher
        .publish_all(numbered(0..5000, 32).flat_map(|message| {
            let bad = (message.number() % 100 == 0).then(|| message.clone());
            [message.header("region", "eu")].into_iter().chain(bad)
        }));

    let received = rig.subscriber.wait_for_numbers(0..5000);
    assert_in_order_per_key(&received);
    assert_eq!(received.len(), 5000, "without a fault nothing is repeated");
    assert_acks_in_arrival_order(&rig, 5050);
}

fn a_connection_per_shard_keeps_each_key_in_order(io: Io) {
    let rig = Rig::start();
    let config = (rig.config().set("routes.main.shard_key", "source"))
        .set("sessions.target.connections", "per_shard");
    let _router = Router::new(config).io(io).shards(4).started();

    rig.publisher.publish_all(numbered(0..3000, 64));

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..3000));
    assert_acks_in_arrival_order(&rig, 3000);
    let connects = rig.target.wait_for_frames(ToServer, Kind::Connect, 4);
    let client_ids = BTreeSet::from_iter(connects.iter().map(|frame| match frame.decode() {
        Packet::Connect(connect, ..) => connect.client_id,
        other => panic!("{other:?}"),
    }));
    assert_eq!(
        client_ids,
        (0..4)
            .map(|shard| format!("router-target-s{shard}"))
            .collect()
    );
    let publishes = rig
        .target
        .seen()
        .into_iter()
        .filter(|seen| seen.frame.kind() == Kind::Publish);
    assert_eq!(
        BTreeSet::from_iter(publishes.map(|seen| seen.connection)).len(),
        4,
        "all four carry traffic"
    );
}

fn a_header_can_be_the_shard_key(io: Io) {
    let rig = Rig::start();
    let config = rig
        .config()
        .address("out/{device}")
        .set("routes.main.shard_key", "header.device")
        .set("sessions.target.connections", "per_shard");
    let _router = Router::new(config).io(io).shards(4).started();

    // Each device's messages come on all seven topics.
    rig.publisher
        .publish_all(numbered(0..2000, 7).map(|message| {
            let device = (message.number() % 5).to_string();
            message.header("device", &device)
        }));

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..2000));
}

fn strict_ordering_has_one_message_in_flight_per_key(io: Io) {
    let rig = Rig::start();
    let config = rig.config().set("routes.main.shard_key", "source");
    let _router = Router::new(config.set("routes.main.ordering", "strict"))
        .io(io)
        .started();

    rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    rig.target.set_flow(ToClient, Flow::Stall);
    rig.publisher
        .publish_all(numbered(0..200, 4).chain([Message::numbered("in/last", 200)]));
    rig.subscriber.wait_for_numbers(200..201);
    rig.wait_for_target_publishes(5);
    rig.target.heal();

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..201));
    assert_eq!(peak_in_flight(&rig.target.seen(), Frame::topic), 1);
    assert_eq!(
        peak_in_flight(&rig.target.seen(), |_| ""),
        5,
        "keys do not wait for each other"
    );
}
