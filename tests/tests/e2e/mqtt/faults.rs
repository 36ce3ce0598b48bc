//! Broker behaviour that Mosquitto cannot be made to show. The test plays one end, and Mosquitto the other.

use std::time::Duration;

use shardbridge_tests::mqtt::{Kind, Message, ScriptedBroker, ScriptedConnection};
use shardbridge_tests::{Config, Direction, Flow, Io, Router, holds_for, on_each_driver};

use crate::rig::{Rig, assert_reason, numbered, numbers};

on_each_driver!(
    target_acks_out_of_order_leave_in_source_order,
    reason_codes_decide_between_success_retry_and_dead_letter,
    under_strict_ordering_a_refused_message_is_not_overtaken,
    an_old_connection_s_ack_is_not_sent_on_a_new_one,
    packets_may_arrive_a_byte_at_a_time,
    malformed_packets_cost_only_the_connection,
    a_silent_broker_is_left_after_its_own_keep_alive,
);

const SUCCESS: u8 = 0x00;
const GRANTED_QOS_1: u8 = 0x01;
const NO_MATCHING_SUBSCRIBERS: u8 = 0x10;
const NOT_AUTHORIZED: u8 = 0x87;
const QUOTA_EXCEEDED: u8 = 0x97;
const PAYLOAD_FORMAT_INVALID: u8 = 0x99;

fn with_scripted_target(io: Io, config: Config) -> (Router, ScriptedConnection) {
    let broker = ScriptedBroker::listen();
    let mut router = Router::new(config.session("target", "broker_url", broker.url())).io(io);
    router.spawn();
    let target = broker.accept();
    router.wait_until_ready();
    (router, target)
}

fn with_scripted_source(io: Io, config: Config) -> (Router, ScriptedBroker) {
    let broker = ScriptedBroker::listen();
    let mut router = Router::new(config.session("source", "broker_url", broker.url())).io(io);
    router.spawn();
    (router, broker)
}

fn subscribed(broker: &ScriptedBroker) -> ScriptedConnection {
    let mut source = broker.accept();
    source.answer_subscribe(GRANTED_QOS_1);
    source
}

fn target_acks_out_of_order_leave_in_source_order(io: Io) {
    let rig = Rig::start();
    let (_router, mut target) = with_scripted_target(io, rig.config().holding());
    rig.publisher.publish_all(numbered(0..10, 5));
    let mut held = Vec::from_iter((0..10).map(|_| target.expect_publish()));
    held.sort_by_key(|(_, message)| message.number());

    held[1..]
        .iter()
        .rev()
        .for_each(|(id, _)| target.acknowledge(*id, SUCCESS));
    holds_for(
        Duration::from_millis(300),
        "the first message holds all acks",
        || rig.source_ack_count() == 0,
    );
    target.acknowledge(held[0].0, SUCCESS);

    for (ack, publish) in rig
        .wait_for_source_acks(10)
        .iter()
        .zip(rig.wait_for_source_publishes(10))
    {
        assert_eq!(ack.packet_id(), publish.packet_id());
    }
}

fn reason_codes_decide_between_success_retry_and_dead_letter(io: Io) {
    let rig = Rig::start();
    let (router, mut target) = with_scripted_target(io, rig.config());
    let scripts: [&[u8]; 4] = [
        &[NO_MATCHING_SUBSCRIBERS],
        &[QUOTA_EXCEEDED, QUOTA_EXCEEDED, SUCCESS],
        &[PAYLOAD_FORMAT_INVALID],
        &[SUCCESS],
    ];

    for (number, script) in scripts.into_iter().enumerate() {
        rig.publisher.publish(Message::numbered("in/a", number));
        for reason_code in script {
            let (id, message) = target.expect_publish();
            assert_eq!(message.number(), number);
            target.acknowledge(id, *reason_code);
        }
        rig.wait_for_source_acks(number + 1);
    }

    let entries = router.wait_for_dead_letters(1);
    assert_reason(&entries[0], "rejected", "0x99");
    assert_eq!(entries[0]["message"]["payload"], 2);
}

fn under_strict_ordering_a_refused_message_is_not_overtaken(io: Io) {
    let rig = Rig::start();
    let (_router, mut target) =
        with_scripted_target(io, rig.config().set("routes.main.ordering", "strict"));
    rig.publisher.publish_all(numbered(0..3, 1));

    let offered = [QUOTA_EXCEEDED, QUOTA_EXCEEDED, SUCCESS, SUCCESS, SUCCESS].map(|reason_code| {
        let (id, message) = target.expect_publish();
        target.acknowledge(id, reason_code);
        message
    });

    assert_eq!(numbers(&offered), [0, 0, 0, 1, 2]);
    rig.wait_for_source_acks(3);
}

fn an_old_connection_s_ack_is_not_sent_on_a_new_one(io: Io) {
    let rig = Rig::start();
    let (_router, broker) = with_scripted_source(io, rig.config());
    let mut source = subscribed(&broker);
    rig.target
        .wait_for_frames(Direction::ToClient, Kind::ConnAck, 1);
    rig.target.set_flow(Direction::ToClient, Flow::Stall);
    source.publish(7, Message::numbered("in/a", 0));
    rig.subscriber.wait_for_numbers(0..1);

    drop(source);
    let mut source = broker.resume();
    rig.target.heal();
    source.publish(8, Message::numbered("in/a", 1));

    assert_eq!(source.expect(Kind::PubAck).packet_id(), 8);
}

fn packets_may_arrive_a_byte_at_a_time(io: Io) {
    let rig = Rig::start();
    let (_router, broker) = with_scripted_source(io, rig.config());
    let mut source = subscribed(&broker);
    let message = |topic| {
        Message::numbered(topic, 0)
            .padded_to(130)
            .header("region", "eu")
    };

    for byte in ScriptedConnection::encode(1, message("in/a")) {
        source.send(&[byte]);
        // Only makes it likely that the router reads each byte alone.
        std::thread::sleep(Duration::from_millis(1));
    }

    assert_eq!(rig.subscriber.wait_for_messages(1), [message("out/a")]);
}

fn malformed_packets_cost_only_the_connection(io: Io) {
    let packets: [&[u8]; 2] = [
        // A length of five bytes.
        &[0x32, 0xff, 0xff, 0xff, 0xff, 0x7f],
        // A topic longer than its packet.
        &[0x32, 4, 0xff, 0xff, b'i', b'n'],
    ];
    let rig = Rig::start();
    let (router, broker) = with_scripted_source(io, rig.config());

    for packet in packets {
        let mut source = subscribed(&broker);
        source.send(packet);
        source.expect_close();
    }

    let mut source = subscribed(&broker);
    // Properties longer than their packet. This has an id to acknowledge, so it need not come for ever.
    source.send(&[0x32, 9, 0, 4, b'i', b'n', b'/', b'a', 0, 1, 0x7f]);
    source.publish(2, Message::numbered("in/a", 0));
    assert_eq!(numbers(&rig.subscriber.wait_for_messages(1)), [0]);
    assert_reason(&router.wait_for_dead_letters(1)[0], "malformed", "PUBLISH");
}

fn a_silent_broker_is_left_after_its_own_keep_alive(io: Io) {
    let rig = Rig::start();
    let (_router, broker) =
        with_scripted_source(io, rig.config().session("source", "keep_alive", "10m"));
    let mut source = broker.accept_silently();
    // CONNACK with Server Keep Alive 1.
    source.send(&[0x20, 6, 0, 0, 3, 0x13, 0, 1]);
    source.answer_subscribe(GRANTED_QOS_1);

    source.expect(Kind::PingReq);
    source.expect_close();

    subscribed(&broker);
}

#[test]
fn a_refused_subscription_is_reported_and_the_router_is_not_ready() {
    let rig = Rig::start();
    let (mut router, broker) = with_scripted_source(Io::Auto, rig.config());
    let mut source = broker.accept();

    source.answer_subscribe(NOT_AUTHORIZED);

    router.process().wait_for_log("authorized");
    let log = router.process().log();
    assert!(log.contains("in/#") && !log.contains("shardbridge is ready"));
}

#[test]
fn a_takeover_of_the_client_id_is_reported() {
    let rig = Rig::start();
    let (mut router, broker) = with_scripted_source(Io::Auto, rig.config());
    let mut source = subscribed(&broker);

    // The shortest DISCONNECT that says "session taken over".
    source.send(&[0xe0, 1, 0x8e]);

    router.process().wait_for_log("`client_id`");
    source.expect_close();
}
