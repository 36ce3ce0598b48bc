//! Dead letters are delivered once their cause is fixed, with the router running or stopped.

use std::time::Duration;

use serde_json::json;
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::mqtt::{Kind, Message, Mosquitto};
use shardbridge_tests::{Flow, Router, holds_for};

use crate::rig::{Audit, Rig, Traffic, assert_reason, numbers};

const REDRIVE: &[&str] = &["dlq", "redrive", "--all", "--yes"];

/// Each message has a topic of its own, and the broker refuses that of number 42.
const TRAFFIC: Traffic = Traffic {
    keys: 1000,
    payload_bytes: 100,
};

/// Fans a hundred messages out, of which `forward`'s target refuses one, and then lifts the refusal.
fn with_one_refused_of_a_hundred() -> (Rig, Audit, Router) {
    let mut rig = Rig::around(Mosquitto::setup().deny_topics("out/42").start());
    let audit = Audit::beside(&rig);
    let config = audit.fan_out_config(&rig).policy("max_replay_attempts", 3);
    let router = Router::new(config).started();

    rig.publisher.publish_all(TRAFFIC.messages(0..100));

    let entry = &router.wait_for_dead_letters(1)[0];
    assert_reason(entry, "refused", "");
    assert_eq!(
        [
            &entry["route"],
            &entry["binding"],
            &entry["attempts"],
            &entry["message"]["source"]
        ],
        [
            &json!("main"),
            &json!("forward"),
            &json!(3),
            &json!("in/42")
        ]
    );
    assert_eq!(rig.wait_for_target_publishes(99 + 3).len(), 99 + 3);
    rig.subscriber.wait_for_numbers(0..42);
    assert_eq!(rig.subscriber.wait_for_numbers(43..100).len(), 99);
    audit.subscriber.wait_for_numbers(0..100);
    rig.broker.allow_all_topics();
    (rig, audit, router)
}

#[track_caller]
fn assert_redriven_only_where_it_failed(rig: &Rig, audit: &Audit, router: &Router) {
    router.wait_for_dead_letters(0);
    // On the same key as the dead letter, so any further copy of that comes first.
    rig.publisher.publish(TRAFFIC.message(1042));
    for subscriber in [&rig.subscriber, &audit.subscriber] {
        subscriber.wait_for_numbers(0..100);
        let received = subscriber.wait_for_numbers(1042..1043);
        TRAFFIC.assert_intact_and_in_order(&received);
        assert_eq!(received.len(), 101);
    }
}

#[test]
fn a_running_router_redrives_only_to_the_binding_that_failed() {
    let (rig, audit, router) = with_one_refused_of_a_hundred();

    router.succeed(REDRIVE);

    assert_redriven_only_where_it_failed(&rig, &audit, &router);
}

#[test]
fn with_the_router_stopped_a_redrive_connects_only_to_the_binding_that_failed() {
    let (rig, audit, mut router) = with_one_refused_of_a_hundred();
    router.stop();
    let connections = || [&rig.source, &audit.target].map(|proxy| proxy.connection_count());
    let before = connections();

    router.succeed(REDRIVE);

    rig.subscriber.wait_for_numbers(42..43);
    assert_eq!(connections(), before);
    router.start();
    assert_redriven_only_where_it_failed(&rig, &audit, &router);
}

#[test]
fn an_entry_stays_until_the_target_acknowledges_its_redrive() {
    let (rig, _audit, mut router) = with_one_refused_of_a_hundred();
    rig.target
        .set_flow(ToServer, Flow::SwallowOnly(Kind::Publish));

    let mut redrive = router.launch(REDRIVE);
    rig.wait_for_target_publishes(99 + 3 + 1);
    holds_for(Duration::from_millis(300), "the entry is there", || {
        router.dead_letters().len() == 1
    });
    router.kill();

    assert_eq!(redrive.finish().code, Some(1));
    router.wait_for_dead_letters(1);
    rig.target.heal();
    router.start();
    router.succeed(REDRIVE);
    rig.subscriber.wait_for_numbers(42..43);
    router.wait_for_dead_letters(0);
}

#[test]
fn what_failed_in_routing_goes_through_today_s_rules_or_is_kept() {
    let rig = Rig::start();
    let config = rig.config().through_outbox();
    let mut router = Router::new(config.clone().address("out/{region}")).started();
    rig.publisher.publish_all([
        Message::numbered("in/a", 0).header("zone", "north"),
        Message::numbered("in/a", 1),
    ]);
    router.wait_for_dead_letters(2);
    router.stop();
    router.write_config(config.address("out/{zone}"));
    router.start();

    let redriven = router.execute(REDRIVE);

    assert_eq!(redriven.code, Some(1), "one failed again: {redriven:?}");
    let received = rig.subscriber.wait_for_messages(1);
    assert_eq!(
        (numbers(&received), &*received[0].topic),
        (vec![0], "out/north")
    );
    let entry = &router.wait_for_dead_letters(1)[0];
    assert_reason(entry, "template_error", "zone");
    assert_eq!(entry["message"]["payload"], 1);
}
