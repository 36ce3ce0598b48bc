//! One session that receives on several connections.

use serde_json::json;
use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::mqtt::Kind;
use shardbridge_tests::{Config, Router, wait_until};

use crate::rig::{Rig, numbered, numbers};

fn shared(rig: &Rig, connections: u16) -> Config {
    (rig.config().set(
        "receivers.in.topics",
        json!([{"topic": "$share/routers/in/#"}]),
    ))
    .set("sessions.source.receive_connections", connections)
}

#[test]
fn a_shared_subscription_is_read_on_each_connection() {
    let rig = Rig::start();
    let _router = Router::new(shared(&rig, 3)).shards(3).started();

    rig.publisher.publish_all(numbered(0..300, 10));

    assert_eq!(rig.subscriber.wait_for_numbers(0..300).len(), 300);
    let seen = rig.source.seen();
    let publishes =
        (seen.iter()).filter(|it| it.direction == ToClient && it.frame.kind() == Kind::Publish);
    let connections = std::collections::HashSet::<_>::from_iter(publishes.map(|it| it.connection));
    assert_eq!(connections.len(), 3);
}

#[test]
fn what_waits_for_a_connection_that_was_given_up_is_still_delivered() {
    let rig = Rig::start();
    let mut router = Router::new(shared(&rig, 3)).started();
    router.stop();
    rig.publisher.publish_all(numbered(0..90, 10));

    router.write_config(shared(&rig, 1));
    router.start();
    rig.source.wait_for_frames(ToClient, Kind::UnsubAck, 2);
    rig.publisher.publish_all(numbered(90..180, 10));

    let mut received = numbers(&rig.subscriber.wait_for_numbers(0..180));
    received.sort_unstable();
    received.dedup();
    assert_eq!(received, Vec::from_iter(0..180));
    assert!(router.dead_letters().is_empty());
}

#[test]
fn a_plain_subscription_cannot_be_read_on_several() {
    let config = Config::mqtt_to_mqtt("mqtt://127.0.0.1:1", "mqtt://127.0.0.1:2");
    let check =
        Router::new(config.set("sessions.source.receive_connections", 2)).execute(&["check"]);
    assert_ne!(check.code, Some(0));
    assert!(check.stderr.contains("`$share/GROUP/FILTER`"), "{check:?}");
}

#[test]
fn a_queue_gets_a_consumer_for_each_connection() {
    let rig = crate::rabbitmq::rig::Rig::shared();
    let config = rig.config().set("sessions.source.receive_connections", 3);
    let mut router = Router::new(config).started();
    wait_until("three consumers", || {
        rig.client.consumer_count(&rig.source) == 3
    });

    rig.publish(0..300);

    assert_eq!(
        rig.client
            .subscribe(&rig.target)
            .wait_for_numbers(0..300)
            .len(),
        300
    );
    rig.assert_settled(&mut router);
}
