//! Under `shared_outbox` the source is acknowledged once a message is on disk, and the target can take its time.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde_json::json;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Frame, Kind, Message, Mosquitto};
use shardbridge_tests::{Flow, Io, Router, Signal, holds_for, on_each_driver, wait_until};

use crate::rig::{Audit, Rig, Traffic, assert_reason, numbered, numbers, peak_in_flight};

const TRAFFIC: Traffic = Traffic {
    keys: 16,
    payload_bytes: 200,
};

on_each_driver!(the_source_is_acknowledged_while_the_target_is_down);

fn the_source_is_acknowledged_while_the_target_is_down(io: Io) {
    let rig = Rig::start();
    rig.target.go_down();
    let config = rig
        .config()
        .through_outbox()
        .policy("max_replay_attempts", 1);
    let router = Router::new(config).io(io).started();

    rig.build_backlog(TRAFFIC.messages(0..2000));
    assert_eq!(rig.subscriber.received(), []);

    // New messages arrive while the backlog drains, and after it has.
    rig.target.heal();
    rig.publisher.publish_all(TRAFFIC.messages(2000..3000));
    rig.subscriber.wait_for_numbers(0..3000);
    rig.publisher.publish_all(TRAFFIC.messages(3000..3100));

    let received = rig.subscriber.wait_for_numbers(0..3100);
    TRAFFIC.assert_intact_and_in_order(&received);
    assert_eq!(received.len(), 3100, "nothing is sent twice");
    router.wait_for_dead_letters(0);
}

#[test]
fn nothing_is_deleted_while_a_link_swallows_it() {
    let rig = Rig::roomy();
    let config = rig
        .config()
        .through_outbox()
        .set("bridge.shutdown_timeout", "200ms");
    let mut router = Router::new(config.clone().policy("send_timeout", "10m")).started();
    rig.target
        .set_flow(ToServer, Flow::SwallowOnly(Kind::Publish));
    rig.publisher.publish_all(TRAFFIC.messages(0..100));
    rig.wait_for_source_acks(100);
    rig.wait_for_target_publishes(100);

    // These commits would carry the deletions, if a message counted as delivered once it is written.
    rig.publisher.publish_all(TRAFFIC.messages(100..200));
    rig.wait_for_source_acks(200);
    rig.wait_for_target_publishes(200);
    router.kill();

    // An orderly stop writes down all that it takes for delivered.
    router.start();
    rig.wait_for_target_publishes(400);
    router.process().signal(Signal::TERM);
    router.process().finish();

    // With no restart and no cut, only `send_timeout` reveals the loss.
    router.write_config(config.policy("send_timeout", "500ms"));
    router.start();
    rig.wait_for_target_publishes(600);
    assert_eq!(rig.subscriber.received(), []);
    rig.target.heal();

    rig.subscriber.wait_for_numbers(0..200);
    router.wait_for_dead_letters(0);
}

#[test]
fn a_filter_s_override_selects_the_binding() {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    let suspects = json!([{
        "id": "suspects", "type": "filter", "action": "route", "route_to": "audit",
        "match": [{"field": "header.risk", "operator": "eq", "value": "high"}],
    }]);
    let config = audit
        .fan_out_config(&rig)
        .set("processors", suspects)
        .set("routes.main.processors", json!(["suspects"]));
    let mut router = Router::new(config).started();

    // The restart shows that the choice is stored.
    audit.target.go_down();
    rig.build_backlog(
        [
            Message::numbered("in/a", 0).header("risk", "high"),
            Message::numbered("in/a", 1).header("x-bridge.route-override", "audit"),
            Message::numbered("in/a", 2),
        ]
        .into_iter(),
    );
    router.stop();
    rig.target.heal();
    audit.target.heal();
    router.start();

    assert_eq!(numbers(&rig.subscriber.wait_for_numbers(2..3)), [1, 2]);
    let audited = audit.subscriber.wait_for_numbers(2..3);
    assert_eq!(numbers(&audited), [0, 1, 2]);
    assert_eq!(audited[0].header_value("x-bridge.route-override"), None);
}

#[test]
fn a_message_expires_in_the_outbox_also_while_no_router_runs() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config().through_outbox()).started();
    let lasting = Message::numbered("in/a", 0).expiring_in(1000);
    // Long enough that the broker does not drop it, even if the machine stalls.
    let brief = Message::numbered("in/a", 1).expiring_in(5);
    rig.build_backlog([lasting, brief, Message::numbered("in/a", 2)].into_iter());
    router.stop();

    std::thread::sleep(Duration::from_secs(6));
    rig.target.heal();
    router.start();

    let received = rig.subscriber.wait_for_numbers(2..3);
    assert_eq!(numbers(&received), [0, 2]);
    let left = received[0].properties.message_expiry_interval;
    assert!(
        matches!(left, Some(800..=995)),
        "{left:?} s are left of 1000 after 6"
    );
    let entries = router.wait_for_dead_letters(1);
    assert_reason(&entries[0], "expired", "");
    assert_eq!(entries[0]["message"]["payload"], 1);
}

#[test]
fn a_refused_fixed_topic_keeps_its_backlog_until_it_is_allowed() {
    let mut rig = Rig::around(Mosquitto::setup().deny_topics("out/fixed").start());
    let config = rig.config().through_outbox().address("out/fixed");
    let router = Router::new(config.policy("max_replay_attempts", 2)).started();

    rig.publisher.publish_all(numbered(0..3, 1));
    rig.wait_for_source_acks(3);
    rig.wait_for_target_publishes(3 * 4);
    rig.broker.allow_all_topics();

    rig.subscriber.wait_for_numbers(0..3);
    router.wait_for_dead_letters(0);
}

#[test]
fn strict_ordering_drains_one_message_per_key_at_a_time() {
    let rig = Rig::start();
    let config = rig
        .config()
        .through_outbox()
        .set("routes.main.shard_key", "source");
    let _router = Router::new(config.set("routes.main.ordering", "strict")).started();
    rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    rig.target.set_flow(ToClient, Flow::Stall);

    rig.publisher.publish_all(TRAFFIC.messages(0..200));
    rig.wait_for_source_acks(200);
    rig.wait_for_target_publishes(TRAFFIC.keys);
    holds_for(Duration::from_millis(200), "one per key is out", || {
        rig.subscriber.received().len() <= TRAFFIC.keys
    });
    rig.target.heal();

    TRAFFIC.assert_intact_and_in_order(&rig.subscriber.wait_for_numbers(0..200));
    assert_eq!(peak_in_flight(&rig.target.seen(), Frame::topic), 1);
}

#[test]
fn disk_space_returns_after_a_backlog_drains() {
    const BACKLOG_BYTES: u64 = 32_000_000;
    let rig = Rig::start();
    let router = Router::new(rig.config().through_outbox()).started();
    let used_bytes = || -> u64 {
        let files = router.outbox_files().into_iter();
        files
            .flat_map(std::fs::metadata)
            .map(|file| file.blocks() * 512)
            .sum()
    };

    rig.build_backlog(numbered(0..1600, 16).map(|message| message.padded_to(20_000)));
    assert!(used_bytes() >= BACKLOG_BYTES, "{} bytes", used_bytes());
    rig.target.heal();

    rig.subscriber.wait_for_numbers(0..1600);
    wait_until("the files to shrink", || used_bytes() < BACKLOG_BYTES / 8);
}

#[test]
fn a_second_process_cannot_take_the_outbox() {
    let rig = Rig::start();
    let config = rig.config().through_outbox();
    let first = Router::new(&config).started();
    rig.build_backlog(TRAFFIC.messages(0..50));

    let outbox = first.directory().join("shardbridge-data/outbox");
    let second = Router::new(config.set("stores.outbox.options.path", outbox.to_str()));
    for refused in [first.execute(&["run"]), second.execute(&["run"])] {
        assert_eq!(refused.code, Some(1), "{refused:?}");
        assert!(refused.stderr.contains("shardbridge-data"), "{refused:?}");
    }

    assert_eq!(
        rig.source.connection_count(),
        1,
        "neither evicted the first"
    );
    rig.target.heal();
    TRAFFIC.assert_intact_and_in_order(&rig.subscriber.wait_for_numbers(0..50));
}
