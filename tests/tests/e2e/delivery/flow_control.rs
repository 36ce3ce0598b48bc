//! Windows are honoured, and a slow target costs neither memory nor the source's connection.

use std::time::Duration;

use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Kind, Mosquitto};
use shardbridge_tests::{Config, Flow, Io, Router, holds_for, on_each_driver};

use crate::rig::{Rig, assert_in_order_per_key, numbered, peak_in_flight};

const MIB: u64 = 1 << 20;

on_each_driver!(
    a_long_stall_keeps_the_source_connected_and_memory_flat,
    a_broker_with_receive_maximum_five_never_sees_six,
    max_in_flight_bounds_what_a_route_sends,
    one_connection_for_both_directions_survives_a_backlog,
    one_connection_for_both_directions_spills_what_exceeds_the_memory_budget,
);

/// The same against a broker that keeps to the router's Receive Maximum, so that the window does the pushing back.
mod conda {
    use super::*;

    on_each_driver!(
        a_long_stall_keeps_the_source_connected_and_memory_flat,
        a_backlog_passes_one_connection
    );

    fn a_long_stall_keeps_the_source_connected_and_memory_flat(io: Io) {
        long_stall(io, Mosquitto::setup().roomy().conda_build().start());
    }

    fn a_backlog_passes_one_connection(io: Io) {
        backlog(io, Mosquitto::setup().roomy().conda_build().start(), 10_000);
    }
}

fn a_long_stall_keeps_the_source_connected_and_memory_flat(io: Io) {
    long_stall(io, Mosquitto::setup().roomy().start());
}

fn long_stall(io: Io, broker: Mosquitto) {
    // Five periods are twice the silence that the broker allows, and each ping may be over 3 s late.
    const KEEP_ALIVE: &str = "5s";
    const PERIOD: Duration = Duration::from_secs(3);
    const PER_PERIOD: usize = 1000;
    let rig = Rig::around(broker);
    let config = rig
        .config()
        .holding()
        .set("bridge.memory_budget", "8MiB")
        .session("source", "keep_alive", KEEP_ALIVE)
        .session("source", "receive_maximum", 100);
    let mut router = Router::new(config).io(io).started();
    let publish = |numbers| {
        rig.publisher
            .publish_all(numbered(numbers, 8).map(|message| message.padded_to(16 << 10)))
    };
    publish(0..PER_PERIOD);
    rig.wait_for_source_acks(PER_PERIOD);

    // Each period offers twice the budget: 80 MiB in all.
    rig.target.set_flow(ToServer, Flow::Stall);
    let resident_bytes_max = router.process().resident_bytes() + 20 * MIB;
    for period in 1..=5 {
        publish(period * PER_PERIOD..(period + 1) * PER_PERIOD);
        holds_for(
            PERIOD,
            "memory is flat and nothing more is acknowledged",
            || {
                router.process().resident_bytes() < resident_bytes_max
                    && rig.source_ack_count() == PER_PERIOD
            },
        );
    }
    let pings = rig.source.frames(ToServer, Kind::PingReq).len();
    assert!(pings >= 3, "{pings} pings in three keep-alive periods");
    rig.target.heal();

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..6 * PER_PERIOD));
    assert_eq!(
        rig.source.connection_count(),
        1,
        "the source stayed connected"
    );
    router.wait_for_dead_letters(0);
}

fn a_broker_with_receive_maximum_five_never_sees_six(io: Io) {
    let source = Rig::start();
    let target = Rig::around(Mosquitto::setup().receive_maximum(5).start());
    let config = source
        .config()
        .session("target", "broker_url", target.target.url());
    let _router = Router::new(config).io(io).shards(4).started();

    // The window fills, and then its messages are sent again on a new connection, where they count too.
    target.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    target.target.set_flow(ToClient, Flow::Stall);
    source.publisher.publish_all(numbered(0..500, 16));
    source.wait_for_source_publishes(500);
    target.wait_for_target_publishes(5);
    target.target.go_down();
    target.target.heal();

    assert_in_order_per_key(&target.subscriber.wait_for_numbers(0..500));
    assert_eq!(peak_in_flight(&target.target.seen(), |_| ""), 5);
}

fn max_in_flight_bounds_what_a_route_sends(io: Io) {
    let rig = Rig::start();
    let _router = Router::new(rig.config().policy("max_in_flight", 10))
        .io(io)
        .shards(4)
        .started();

    rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    rig.target.set_flow(ToClient, Flow::Stall);
    rig.publisher.publish_all(numbered(0..200, 16));
    rig.wait_for_source_publishes(200);
    rig.wait_for_target_publishes(10);
    rig.target.heal();

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..200));
    assert_eq!(peak_in_flight(&rig.target.seen(), |_| ""), 10);
}

fn one_connection_for_both_directions_survives_a_backlog(io: Io) {
    backlog(io, Mosquitto::setup().roomy().start(), 100_000);
}

/// The target's acks queue behind the backlog, so a router that pushed back by not reading would deadlock.
fn backlog(io: Io, mut broker: Mosquitto, count: usize) {
    let config = Config::mqtt_to_mqtt(&broker.url(), &broker.url()).on_one_connection();
    let mut router = Router::new(config).io(io).started();
    router.stop();
    broker.client().publish_all(numbered(0..count, 16));

    let subscriber = broker.client().subscribed_to("out/#");
    router.start();

    for tenth in 1..=10 {
        subscriber.wait_for_numbers(0..count / 10 * tenth);
    }
    assert_in_order_per_key(&subscriber.received());
    assert_eq!(
        broker.process().log().matches("as router-source ").count(),
        2,
        "one connection a run"
    );
    router.wait_for_dead_letters(0);
}

/// MQTT 3.1.1 has no Receive Maximum, so this broker sends 96 MiB without waiting for any ack.
fn one_connection_for_both_directions_spills_what_exceeds_the_memory_budget(io: Io) {
    const COUNT: usize = 1500;
    let rig = Rig::around(Mosquitto::setup().roomy().receive_maximum(2000).start());
    let config = rig
        .config()
        .on_one_connection()
        .session("source", "protocol_version", "v3.1.1")
        .set("bridge.memory_budget", "8MiB");
    let mut router = Router::new(config).io(io).started();
    let resident_bytes_max = router.process().resident_bytes() + 40 * MIB;

    rig.source.set_flow(ToServer, Flow::Stall);
    rig.publisher
        .publish_all(numbered(0..COUNT, 8).map(|message| message.padded_to(64 << 10)));
    rig.wait_for_source_publishes(COUNT);
    let resident_bytes = router.process().resident_bytes();
    assert!(
        resident_bytes < resident_bytes_max,
        "{} MiB are resident",
        resident_bytes / MIB
    );
    rig.source.heal();

    let received = rig.subscriber.wait_for_numbers(0..COUNT);
    assert_in_order_per_key(&received);
    assert!(
        received
            .iter()
            .all(|message| message.payload.len() == 64 << 10)
    );
}
