//! A full outbox or dead-letter queue pushes back on the source, and lets go once there is room.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Router, holds_for, wait_until};

use crate::rig::{Audit, Rig, Traffic, numbered};

const TRAFFIC: Traffic = Traffic {
    keys: 1,
    payload_bytes: 1000,
};

#[track_caller]
fn assert_acks_stop_within(rig: &Rig, expected: RangeInclusive<usize>) {
    rig.wait_for_source_acks(*expected.start());
    let what = format!("{expected:?} messages are acknowledged");
    holds_for(Duration::from_millis(500), &what, || {
        expected.contains(&rig.source_ack_count())
    });
}

fn assert_quota_admits(key: &str, quota: serde_json::Value, admitted: RangeInclusive<usize>) {
    let rig = Rig::start();
    rig.target.go_down();
    let mut router = Router::new(rig.config().through_outbox().policy(key, quota)).started();

    rig.publisher.publish_all(TRAFFIC.messages(0..300));
    assert_acks_stop_within(&rig, admitted.clone());
    router.process().wait_for_log(key);

    // The backlog of an earlier run counts too, whichever shard wrote it.
    router.kill();
    let _router = router.shards(3).started();
    assert_acks_stop_within(&rig, admitted);

    rig.target.heal();
    TRAFFIC.assert_intact_and_in_order(&rig.subscriber.wait_for_numbers(0..300));
    rig.wait_for_source_acks(300);
}

#[test]
fn an_outbox_is_limited_by_count() {
    assert_quota_admits("max_outbox_depth", 50.into(), 50..=50);
}

#[test]
fn an_outbox_is_limited_by_bytes() {
    // Headers count, and the message that crosses the line may be admitted.
    assert_quota_admits("max_outbox_bytes", "64KiB".into(), 55..=66);
}

#[test]
fn a_dead_binding_holds_up_the_others_once_its_quota_is_full() {
    let traffic = Traffic {
        keys: 16,
        ..TRAFFIC
    };
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    audit.target.go_down();
    let config = audit.fan_out_config(&rig).policy("max_outbox_depth", 50);
    let router = Router::new(config).shards(4).started();

    rig.publisher.publish_all(traffic.messages(0..40));
    rig.subscriber.wait_for_numbers(0..40);
    rig.publisher.publish_all(traffic.messages(40..400));
    rig.subscriber.wait_for_messages(50);
    // The shards share the quota, to within one message each.
    assert_acks_stop_within(&rig, 40..=54);
    assert!(rig.subscriber.received().len() <= 54);

    audit.target.heal();
    for subscriber in [&audit.subscriber, &rig.subscriber] {
        traffic.assert_intact_and_in_order(&subscriber.wait_for_numbers(0..400));
    }
    router.wait_for_dead_letters(0);
}

/// Thirty messages, of which a dead-letter queue of 10 KiB holds fewer than ten.
fn thirty_large_messages() -> impl Iterator<Item = Message> {
    numbered(0..30, 30).map(|message| message.padded_to(1024))
}

/// Deletes entries as they appear, until each of the thirty messages has had one.
#[track_caller]
fn work_off_thirty_dead_letters(router: &Router) {
    let mut sources = BTreeSet::new();
    wait_until("thirty messages to pass through the queue", || {
        let entries = router.dead_letters();
        assert!(
            entries.len() < 10,
            "{} entries exceed the quota",
            entries.len()
        );
        if !entries.is_empty() {
            let mut arguments = vec!["dlq", "delete", "--yes"];
            arguments.extend(entries.iter().flat_map(|entry| entry["id"].as_str()));
            router.succeed(&arguments);
        }
        sources.extend(
            entries
                .iter()
                .map(|entry| entry["message"]["source"].to_string()),
        );
        sources.len() == 30
    });
}

#[test]
fn a_full_dead_letter_queue_pushes_back_until_entries_are_deleted() {
    let rig = Rig::start();
    let config = rig.config().through_outbox().address("out/{region}");
    let mut router = Router::new(config.set("stores.dlq.options.max_bytes", "10KiB")).started();

    rig.publisher.publish_all(thirty_large_messages());
    router.process().wait_for_log("dead-letter queue is full");
    assert_acks_stop_within(&rig, 0..=9);

    work_off_thirty_dead_letters(&router);
    rig.wait_for_source_acks(30);
}

#[test]
fn refused_messages_stay_in_the_outbox_while_the_dead_letter_queue_is_full() {
    let rig = Rig::around(Mosquitto::setup().deny_topics("out/secret/#").start());
    let config = rig
        .config()
        .through_outbox()
        .address("out/{source[1:]}")
        .policy("max_replay_attempts", 1)
        .set("stores.dlq.options.max_bytes", "10KiB");
    let mut router = Router::new(config).started();

    let secret = |message: Message| Message {
        topic: message.topic.replace("in/", "in/secret/"),
        ..message
    };
    let mixed = thirty_large_messages().flat_map(|message| [secret(message.clone()), message]);
    rig.publisher.publish_all(mixed);
    rig.wait_for_source_acks(60);
    router.process().wait_for_log("dead-letter queue is full");
    router.kill();
    router.start();

    work_off_thirty_dead_letters(&router);
}
