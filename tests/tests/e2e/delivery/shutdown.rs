//! Signals.

use std::time::Duration;

use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::Kind;
use shardbridge_tests::{Flow, Io, Router, Signal, holds_for, on_each_driver, wait_until};

use crate::rig::{Rig, assert_in_order_per_key, numbered};

on_each_driver!(
    sigterm_drains_what_is_in_flight,
    sigterm_under_load_loses_nothing,
    the_drain_ends_at_the_shutdown_timeout_and_loses_nothing,
    a_second_signal_exits_at_once_and_loses_nothing,
);

/// Starts a router, and leaves twenty messages in flight to a target that does not answer.
fn with_messages_in_flight(
    rig: &Rig,
    io: Io,
    shutdown_timeout: &str,
    fault: impl FnOnce(),
) -> Router {
    let config = rig
        .config()
        .holding()
        .set("bridge.shutdown_timeout", shutdown_timeout)
        .policy("send_timeout", "10m");
    let router = Router::new(config).io(io).started();
    rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    fault();
    rig.publisher.publish_all(numbered(0..20, 4));
    rig.wait_for_target_publishes(20);
    router
}

fn assert_a_restart_delivers_them(rig: &Rig, mut router: Router) {
    assert_eq!(rig.source_ack_count(), 0);
    rig.target.go_down();
    rig.target.heal();
    router.start();
    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..20));
    router.wait_for_dead_letters(0);
}

fn sigterm_drains_what_is_in_flight(io: Io) {
    let rig = Rig::start();
    let mut router = with_messages_in_flight(&rig, io, "10m", || {
        rig.target.set_flow(ToClient, Flow::Stall)
    });

    router.process().signal(Signal::TERM);
    holds_for(
        Duration::from_millis(500),
        "it waits for the target",
        || router.process().is_running(),
    );
    rig.target.heal();

    assert_eq!(router.process().finish().code, Some(0));
    rig.source.wait_for_frames(ToServer, Kind::Disconnect, 1);
    assert_eq!(rig.source_ack_count(), 20);
    router.start();
    rig.publisher.publish_all(numbered(20..24, 4));
    assert_eq!(
        rig.subscriber.wait_for_numbers(0..24).len(),
        24,
        "nothing is sent twice"
    );
}

fn sigterm_under_load_loses_nothing(io: Io) {
    let rig = Rig::roomy();
    let mut router = Router::new(rig.config().set("bridge.shutdown_timeout", "10m"))
        .io(io)
        .started();

    std::thread::scope(|scope| {
        scope.spawn(|| rig.publisher.publish_all(numbered(0..5000, 16)));
        rig.subscriber.wait_for_messages(200);
        router.stop();
    });
    router.start();

    assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..5000));
}

fn the_drain_ends_at_the_shutdown_timeout_and_loses_nothing(io: Io) {
    let rig = Rig::start();
    let mut router = with_messages_in_flight(&rig, io, "500ms", || {
        rig.target.set_flow(ToServer, Flow::Swallow)
    });

    router.process().signal(Signal::TERM);

    let finished = router.process().finish();
    assert!(
        finished.code.is_some() && finished.stderr.contains("shutdown_timeout"),
        "{finished:?}"
    );
    assert_a_restart_delivers_them(&rig, router);
}

fn a_second_signal_exits_at_once_and_loses_nothing(io: Io) {
    let rig = Rig::start();
    let mut router = with_messages_in_flight(&rig, io, "10m", || {
        rig.target.set_flow(ToServer, Flow::Swallow)
    });

    router.process().signal(Signal::TERM);
    holds_for(
        Duration::from_millis(500),
        "it waits for the target",
        || router.process().is_running(),
    );
    router.process().signal(Signal::INT);

    wait_until("the router to exit", || !router.process().is_running());
    assert_a_restart_delivers_them(&rig, router);
}
