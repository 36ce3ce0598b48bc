//! Sessions and subscriptions.

use serde_json::json;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Kind, Message, Mosquitto};
use shardbridge_tests::{Io, Proxy, Router, free_port, on_each_driver};

use crate::rig::{Rig, numbered, numbers};

on_each_driver!(
    only_a_persistent_session_gets_what_came_while_it_was_away,
    the_will_is_published_after_a_crash_and_not_after_a_stop,
    the_next_url_is_used_when_one_is_down,
    routers_in_a_shared_group_split_the_messages,
    overlapping_filters_give_each_receiver_one_copy,
);

fn only_a_persistent_session_gets_what_came_while_it_was_away(io: Io) {
    for (mode, expected) in [("persistent", &[0, 1][..]), ("ephemeral", &[1])] {
        let rig = Rig::start();
        let mut router = Router::new(rig.config().set("sessions.source.session_mode", mode))
            .io(io)
            .started();

        router.stop();
        rig.publisher.publish(Message::numbered("in/a", 0));
        router.start();
        rig.publisher.publish(Message::numbered("in/a", 1));

        assert_eq!(
            numbers(&rig.subscriber.wait_for_numbers(1..2)),
            expected,
            "{mode}"
        );
    }
}

fn the_will_is_published_after_a_crash_and_not_after_a_stop(io: Io) {
    let rig = Rig::start();
    let config = |payload| {
        let will = json!({"topic": "out/status", "payload": payload, "qos": 1, "retain": true});
        rig.config().session("source", "will", will)
    };
    let mut router = Router::new(config("stopped")).io(io).started();
    router.stop();

    router.write_config(config("crashed"));
    router.start();
    router.kill();

    assert_eq!(
        rig.subscriber.wait_for_messages(1),
        [Message::new("out/status", "crashed").retained()]
    );
}

fn the_next_url_is_used_when_one_is_down(io: Io) {
    let rig = Rig::start();
    let spare = Proxy::mqtt(rig.broker.port());
    let urls = json!([
        format!("tcp://127.0.0.1:{}", free_port()),
        rig.source.url(),
        spare.url()
    ]);
    let config = rig
        .config()
        .remove("sessions.source.options.session.broker_url");
    let _router = Router::new(config.session("source", "broker_urls", urls))
        .io(io)
        .started();
    rig.publisher.publish_all(numbered(0..5, 1));
    rig.wait_for_source_acks(5);
    assert_eq!(spare.connection_count(), 0);

    rig.source.go_down();
    rig.publisher.publish_all(numbered(5..10, 1));

    rig.subscriber.wait_for_numbers(0..10);
    assert_eq!(spare.connection_count(), 1);
}

fn routers_in_a_shared_group_split_the_messages(io: Io) {
    let rig = Rig::start();
    let _routers = ["a", "b"].map(|name| {
        let config = rig
            .config()
            .set(
                "receivers.in.topics",
                json!([{"topic": "$share/routers/in/#"}]),
            )
            .session("source", "client_id", format!("source-{name}"))
            .session("target", "client_id", format!("target-{name}"))
            .address(&format!("out/{name}"));
        Router::new(config).io(io).started()
    });

    rig.publisher.publish_all(numbered(0..100, 4));

    let received = rig.subscriber.wait_for_numbers(0..100);
    let through_a = received
        .iter()
        .filter(|message| message.topic == "out/a")
        .count();
    assert_eq!((through_a, received.len()), (50, 100));
}

fn overlapping_filters_give_each_receiver_one_copy(io: Io) {
    overlapping_filters(io, Mosquitto::start(), "v5");
}

#[test]
fn overlapping_filters_give_each_receiver_one_copy_in_mqtt_3_1_1() {
    overlapping_filters(Io::Auto, Mosquitto::start(), "v3.1.1");
}

mod conda {
    use super::*;

    #[test]
    fn overlapping_filters_give_each_receiver_one_copy() {
        overlapping_filters(Io::Auto, Mosquitto::setup().conda_build().start(), "v5");
    }
}

fn overlapping_filters(io: Io, broker: Mosquitto, version: &str) {
    let rig = Rig::around(broker);
    let config = rig
        .config()
        .session("source", "protocol_version", version)
        .address("out/all")
        .set(
            "receivers.alarms",
            json!({"id": "alarms", "session_id": "source", "topics": [{"topic": "in/+/alarm"}]}),
        )
        .set(
            "bindings.alarms",
            json!({"id": "alarms", "sender_id": "out", "address": "out/alarms"}),
        )
        .set(
            "routes.alarms",
            json!({"id": "alarms", "receiver_id": "alarms", "bindings": ["alarms"]}),
        );
    let mut router = Router::new(config).io(io).shards(1).started();

    for (number, topic) in ["in/1/alarm", "in/1/reading", "in/2/alarm"]
        .into_iter()
        .enumerate()
    {
        rig.publisher.publish(Message::numbered(topic, number));
    }
    rig.subscriber.wait_for_messages(5);
    router.stop();
    rig.publisher.publish(Message::numbered("out/end", 3));

    let received = rig.subscriber.wait_for_numbers(0..4);
    let on = |topic| {
        Vec::from_iter(
            received
                .iter()
                .filter(|message| message.topic == topic)
                .map(Message::number),
        )
    };
    assert_eq!(
        (on("out/all"), on("out/alarms")),
        (vec![0, 1, 2], vec![0, 2])
    );
}

#[test]
fn no_local_keeps_the_router_s_own_messages_from_coming_back() {
    let rig = Rig::start();
    let config = rig
        .config()
        .on_one_connection()
        .address("in/copy")
        .session("source", "no_local", true);
    let _router = Router::new(config).started();

    rig.publisher.publish(Message::numbered("in/a", 0));
    rig.wait_for_source_acks(1);
    rig.publisher.publish(Message::numbered("in/b", 1));
    rig.wait_for_source_acks(2);

    let incoming = rig.source.frames(ToClient, Kind::Publish);
    assert_eq!(
        Vec::from_iter(incoming.iter().map(|frame| frame.topic())),
        ["in/a", "in/b"]
    );
    assert_eq!(rig.source.frames(ToServer, Kind::Publish).len(), 2);
}
