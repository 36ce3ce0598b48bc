//! Crashes, restarts and broken connections lose nothing.

use std::time::Duration;

use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Kind, Mosquitto};
use shardbridge_tests::{Config, Flow, Io, Router, holds_for, on_each_driver, wait_until};

use crate::rig::{Rig, assert_in_order_per_key, numbered};

on_each_driver!(
    sigkill_with_a_stalled_target_loses_nothing_at_qos_1,
    sigkill_with_a_stalled_target_loses_nothing_at_qos_2,
    packet_ids_that_await_pubrel_swallow_no_message_after_sigkill,
    subscriptions_return_when_the_broker_restarts_without_sessions,
    a_target_that_restarts_gets_what_waited,
    cut_connections_lose_nothing_and_keep_order,
    a_target_that_is_down_uses_up_no_attempts,
    a_target_that_stops_acknowledging_is_sent_the_messages_again,
    the_router_waits_for_a_source_that_is_down_at_start,
);

fn sigkill_with_a_stalled_target_loses_nothing_at_qos_1(io: Io) {
    sigkill_with_a_stalled_target(io, 1);
}

fn sigkill_with_a_stalled_target_loses_nothing_at_qos_2(io: Io) {
    sigkill_with_a_stalled_target(io, 2);
}

fn sigkill_with_a_stalled_target(io: Io, qos: u8) {
    let rig = Rig::roomy();
    let mut router = Router::new(rig.config().holding().qos(qos, qos))
        .io(io)
        .started();
    let publish = |numbers| {
        rig.publisher
            .publish_all(numbered(numbers, 8).map(|message| message.at_qos(qos)))
    };
    publish(0..300);
    rig.subscriber.wait_for_numbers(0..300);

    rig.target.set_flow(ToServer, Flow::Swallow);
    publish(300..600);
    rig.wait_for_target_publishes(600);
    router.kill();
    assert!(
        rig.source_ack_count() <= 300,
        "acknowledged what the target never got"
    );

    publish(600..900);
    rig.target.cut();
    rig.target.heal();
    let router = router.shards(3).started();
    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..900));
    router.wait_for_dead_letters(0);
}

/// A broker takes a QoS 2 PUBLISH for a duplicate while its packet id awaits PUBREL, and delivers a message
/// only on its PUBREL. A restarted router must trip over neither.
fn packet_ids_that_await_pubrel_swallow_no_message_after_sigkill(io: Io) {
    let rig = Rig::start();
    let config = rig
        .config()
        .qos(2, 2)
        .set("sessions.target.session_mode", "persistent");
    let mut router = Router::new(config).io(io).started();
    let publish = |numbers| {
        rig.publisher
            .publish_all(numbered(numbers, 4).map(|message| message.at_qos(2)))
    };

    rig.target
        .set_flow(ToServer, Flow::SwallowOnly(Kind::PubRel));
    publish(0..20);
    rig.target.wait_for_frames(ToServer, Kind::PubRel, 20);
    router.kill();

    rig.target.cut();
    rig.target.heal();
    publish(20..60);
    router.start();
    rig.subscriber.wait_for_numbers(0..60);
}

fn subscriptions_return_when_the_broker_restarts_without_sessions(io: Io) {
    let mut rig = Rig::start();
    let _router = Router::new(rig.config()).io(io).started();
    rig.publisher.publish_all(numbered(0..5, 1));
    rig.wait_for_source_acks(5);

    rig.broker.restart();
    rig.source.wait_for_frames(ToClient, Kind::SubAck, 2);

    let subscriber = rig.broker.client().subscribed_to("out/#");
    rig.broker.client().publish_all(numbered(5..10, 1));
    subscriber.wait_for_numbers(5..10);
}

fn a_target_that_restarts_gets_what_waited(io: Io) {
    let source = Mosquitto::start();
    let mut target = Mosquitto::start();
    let config = Config::mqtt_to_mqtt(&source.url(), &target.url()).sender("retain", true);
    let _router = Router::new(config).io(io).started();
    target.process().wait_for_log("as router-target ");

    target.stop();
    source.client().publish_all(numbered(0..50, 50));
    target.restart();

    // Retained, so that it does not matter whether the router or this subscriber connects first.
    target
        .client()
        .subscribed_to("out/#")
        .wait_for_numbers(0..50);
}

fn cut_connections_lose_nothing_and_keep_order(io: Io) {
    let rig = Rig::roomy();
    let router = Router::new(rig.config()).io(io).shards(4).started();
    let faults = [
        (&rig.target, ToServer),
        (&rig.source, ToServer),
        (&rig.target, ToClient),
        (&rig.source, ToClient),
    ];

    for (round, (proxy, direction)) in faults.into_iter().enumerate() {
        let (start, middle, end) = (round * 400, round * 400 + 200, round * 400 + 400);
        let seen_before = proxy.seen().len();
        proxy.set_flow(direction, Flow::Swallow);
        rig.publisher.publish_all(numbered(start..middle, 8));
        wait_until("packets to be lost", || {
            let seen = proxy.seen();
            seen[seen_before..]
                .iter()
                .filter(|seen| seen.direction == direction)
                .count()
                >= 100
        });
        proxy.go_down();
        proxy.heal();
        rig.publisher.publish_all(numbered(middle..end, 8));
        assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..end));
    }
    router.wait_for_dead_letters(0);
}

fn a_target_that_is_down_uses_up_no_attempts(io: Io) {
    let rig = Rig::start();
    rig.target.go_down();
    let config = rig
        .config()
        .holding()
        .policy("max_replay_attempts", 1)
        .policy("send_timeout", "200ms");
    let router = Router::new(config).io(io).started();

    rig.publisher.publish_all(numbered(0..20, 4));
    rig.wait_for_source_publishes(20);
    holds_for(Duration::from_secs(1), "nothing is acknowledged", || {
        rig.source_ack_count() == 0
    });
    rig.target.heal();

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..20));
    router.wait_for_dead_letters(0);
}

fn a_target_that_stops_acknowledging_is_sent_the_messages_again(io: Io) {
    let rig = Rig::start();
    let config = rig
        .config()
        .policy("send_timeout", "1s")
        .session("target", "keep_alive", "10m");
    let router = Router::new(config).io(io).started();

    rig.target
        .set_flow(ToServer, Flow::SwallowOnly(Kind::Publish));
    rig.publisher.publish_all(numbered(0..10, 2));
    rig.wait_for_target_publishes(10);
    rig.target.heal();

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..10));
    router.wait_for_dead_letters(0);
}

fn the_router_waits_for_a_source_that_is_down_at_start(io: Io) {
    let rig = Rig::start();
    rig.source.go_down();
    let mut router = Router::new(rig.config()).io(io);
    router.spawn();
    rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);

    holds_for(
        Duration::from_millis(500),
        "it runs and is not ready",
        || {
            router.process().is_running()
                && !router.process().log().contains("shardbridge is ready")
        },
    );
    rig.source.heal();

    router.wait_until_ready();
    rig.publisher.publish_all(numbered(0..3, 1));
    rig.subscriber.wait_for_numbers(0..3);
}
