//! What cannot be delivered is kept with its reason, and stops nothing else.

use std::time::Duration;

use serde_json::json;
use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Flow, Io, Router, holds_for, on_each_driver};

use crate::rig::{Rig, assert_in_order_per_key, assert_reason, entry_from, numbered, numbers};

on_each_driver!(
    bad_messages_are_kept_with_their_reasons_and_the_rest_flow,
    fifty_bad_messages_leak_no_slot_of_a_window_of_ten,
    an_acknowledged_dead_letter_survives_sigkill,
    a_refused_rendered_topic_is_retried_and_then_dead_lettered,
    a_refused_fixed_topic_holds_messages_until_it_is_allowed,
    a_message_over_the_target_s_packet_limit_is_dead_lettered,
    a_message_that_expires_while_it_waits_is_dead_lettered,
);

fn bad_messages_are_kept_with_their_reasons_and_the_rest_flow(io: Io) {
    let rig = Rig::start();
    let config = rig
        .config()
        .address("out/{region}")
        .set("bridge.limits.max_message_bytes", "64KiB");
    let router = Router::new(config).io(io).started();

    let good = |number| Message::numbered("in/good", number).header("region", "eu");
    let bad_values = ["a/b", "#", "+", ""];
    rig.publisher.publish_all([
        Message::new("in/missing", r#"{"a":1}"#).header("kind", "x"),
        good(0),
    ]);
    for (index, value) in bad_values.into_iter().enumerate() {
        let bad = Message::new(&format!("in/value/{index}"), "{}").header("region", value);
        rig.publisher.publish_all([bad, good(1 + index)]);
    }
    let oversize = Message::new("in/oversize", "xyz".repeat(400_000)).header("region", "eu");
    rig.publisher.publish_all([oversize, good(5)]);

    assert_eq!(
        numbers(&rig.subscriber.wait_for_messages(6)),
        [0, 1, 2, 3, 4, 5]
    );
    rig.wait_for_source_acks(12);
    assert_eq!(rig.source.connection_count(), 1);

    let entries = router.wait_for_dead_letters(6);
    let missing = entry_from(&entries, "in/missing");
    assert_reason(missing, "template_error", "region");
    assert_eq!(
        (&missing["route"], &missing["binding"]),
        (&json!("main"), &json!("forward"))
    );
    assert_eq!(missing["message"]["headers"], json!({"kind": "x"}));
    assert_eq!(missing["message"]["payload"], json!({"a": 1}));
    for (index, value) in bad_values.into_iter().enumerate() {
        let entry = entry_from(&entries, &format!("in/value/{index}"));
        assert_reason(entry, "template_error", "region");
        assert_eq!(entry["message"]["headers"]["region"], value);
    }
    let oversize = entry_from(&entries, "in/oversize");
    assert_reason(oversize, "too_large", "max_message_bytes");
    let kept = oversize["message"]["payload_base64"].as_str();
    assert!(
        kept == Some(&"eHl6".repeat(400_000)),
        "kept {:?} characters",
        kept.map(str::len)
    );
}

fn fifty_bad_messages_leak_no_slot_of_a_window_of_ten(io: Io) {
    let rig = Rig::start();
    let config = rig
        .config()
        .address("out/{region}")
        .session("source", "receive_maximum", 10)
        .policy("max_in_flight", 10);
    let router = Router::new(config).io(io).started();
    let good = |numbers| numbered(numbers, 1).map(|message| message.header("region", "eu"));

    rig.publisher
        .publish_all(numbered(100..150, 7).chain(good(0..1)));
    rig.wait_for_source_acks(51);
    router.wait_for_dead_letters(50);

    // With the target's acks withheld, ten messages get out only if all ten slots are free.
    rig.target.set_flow(ToClient, Flow::Stall);
    rig.publisher.publish_all(good(1..11));
    assert_eq!(
        numbers(&rig.subscriber.wait_for_messages(11)),
        Vec::from_iter(0..11)
    );
}

fn an_acknowledged_dead_letter_survives_sigkill(io: Io) {
    let rig = Rig::start();
    let mut router = Router::new(rig.config().address("out/{region}"))
        .io(io)
        .shards(4)
        .started();
    rig.publisher.publish_all(numbered(0..20, 20));
    rig.wait_for_source_acks(20);

    router.kill();

    let entries = router.dead_letters();
    let mut ids: Vec<_> = entries
        .iter()
        .map(|entry| entry["id"].to_string())
        .collect();
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), 20, "each entry has an id of its own");
    for number in 0..20 {
        assert_eq!(
            entry_from(&entries, &format!("in/{number}"))["message"]["payload"],
            number
        );
    }
    let router = router.shards(1).started();
    assert_eq!(
        router.dead_letters().len(),
        20,
        "fewer shards hide no entry"
    );
}

fn a_refused_rendered_topic_is_retried_and_then_dead_lettered(io: Io) {
    let rig = Rig::around(Mosquitto::setup().deny_topics("out/secret").start());
    let router = Router::new(rig.config().policy("max_replay_attempts", 3))
        .io(io)
        .started();

    rig.publisher.publish_all([
        Message::numbered("in/secret", 0),
        Message::numbered("in/open", 1),
    ]);

    rig.wait_for_source_acks(2);
    assert_eq!(numbers(&rig.subscriber.wait_for_messages(1)), [1]);
    let entries = router.wait_for_dead_letters(1);
    assert_reason(entry_from(&entries, "in/secret"), "refused", "");
    let sent = rig.wait_for_target_publishes(1);
    assert_eq!(
        sent.iter()
            .filter(|frame| frame.topic() == "out/secret")
            .count(),
        3
    );
}

fn a_refused_fixed_topic_holds_messages_until_it_is_allowed(io: Io) {
    let mut rig = Rig::around(Mosquitto::setup().deny_topics("out/fixed").start());
    let config = rig
        .config()
        .holding()
        .address("out/fixed")
        .policy("max_replay_attempts", 2);
    let router = Router::new(config).io(io).started();

    rig.publisher.publish_all(numbered(0..3, 1));
    rig.wait_for_target_publishes(3 * 4);
    assert_eq!(rig.source_ack_count(), 0);

    rig.broker.allow_all_topics();
    rig.subscriber.wait_for_numbers(0..3);
    rig.wait_for_source_acks(3);
    router.wait_for_dead_letters(0);
}

fn a_message_over_the_target_s_packet_limit_is_dead_lettered(io: Io) {
    let source = Rig::start();
    let target = Rig::around(Mosquitto::setup().setting("max_packet_size 1000").start());
    let config = source
        .config()
        .session("target", "broker_url", target.target.url());
    let router = Router::new(config).io(io).started();

    let large = Message::numbered("in/0", 9).padded_to(1000);
    source
        .publisher
        .publish_all([large].into_iter().chain(numbered(0..3, 1)));

    assert_in_order_per_key(&target.subscriber.wait_for_numbers(0..3));
    assert_reason(&router.wait_for_dead_letters(1)[0], "too_large", "1000");
    assert_eq!(
        target.target.connection_count(),
        1,
        "the broker had no cause to disconnect"
    );
}

fn a_message_that_expires_while_it_waits_is_dead_lettered(io: Io) {
    let rig = Rig::start();
    rig.target.go_down();
    let router = Router::new(rig.config().holding()).io(io).started();

    let lasting = Message::numbered("in/a", 0).expiring_in(1000);
    rig.publisher
        .publish_all([lasting, Message::numbered("in/a", 1).expiring_in(2)]);
    rig.publisher.publish(Message::numbered("in/a", 2));
    rig.wait_for_source_publishes(3);
    holds_for(Duration::from_secs(3), "nothing is acknowledged", || {
        rig.source_ack_count() == 0
    });
    rig.target.heal();

    let received = rig.subscriber.wait_for_messages(2);
    assert_eq!(numbers(&received), [0, 2]);
    let left = received[0]
        .properties
        .message_expiry_interval
        .expect("the expiry is forwarded");
    assert!(
        (800..=998).contains(&left),
        "{left} s are left of 1000 after waiting for 3"
    );
    assert_eq!(received[1].properties.message_expiry_interval, None);
    let entries = router.wait_for_dead_letters(1);
    assert_reason(&entries[0], "expired", "");
    assert_eq!(entries[0]["message"]["payload"], 1);
}
