//! Groups, offsets and pushback.

use std::time::Duration;

use serde_json::json;
use shardbridge_tests::http::{Response, Webhook};
use shardbridge_tests::kafka::{Kafka, Record};
use shardbridge_tests::{Config, Router, holds_for, wait_until};

use super::{assert_in_order, between, numbered, receiver, wait_until_committed, with_session};
use crate::stdio::stdio_to_stdio;

fn to_stdout(kafka: &Kafka, source: &shardbridge_tests::kafka::Topic) -> Config {
    with_session(stdio_to_stdio("out"), "source", &kafka.brokers())
        .set("receivers.in", receiver(source))
}

fn to_webhook(config: Config, webhook: &Webhook) -> Config {
    config
        .set(
            "senders.out",
            json!({"id": "out", "transport": "http", "options": {"url": webhook.url("/")}}),
        )
        .set("routes.main.delivery_mode", "direct_hold")
}

#[test]
fn a_new_group_starts_at_the_earliest_offset_and_a_restart_repeats_nothing() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("in"), kafka.topic("out"));
    source.produce(numbered(0..3000));
    let mut router = Router::new(between(&kafka.brokers(), &source, &target)).started();
    assert_in_order(&target, 3000);

    router.stop();
    assert_eq!(source.committed(&source.name), 3000);
    source.produce(numbered(3000..3100));
    router.start();

    assert_in_order(&target, 3100);
    assert_eq!(target.length(), 3100);
}

#[test]
fn later_successes_commit_nothing_past_a_record_that_is_held() {
    let (kafka, webhook) = (Kafka::start(), Webhook::start());
    let source = kafka.topic("in");
    webhook.answer_with(|request| (request.text() != "8").then(|| Response::new(200)));
    let config =
        to_webhook(to_stdout(&kafka, &source), &webhook).set("routes.main.shard_key", "none");
    let _router = Router::new(config).started();

    source.produce(numbered(0..40));

    webhook.wait_for_accepted(39);
    // Two of its own partition, and all of the three others.
    wait_until_committed(&source, 32);
    holds_for(Duration::from_secs(1), "no more is committed", || {
        source.committed(&source.name) == 32
    });
    webhook.answer(200);
    wait_until_committed(&source, 40);
}

#[test]
fn a_member_that_is_held_up_keeps_its_place_in_the_group_and_takes_no_more() {
    let (kafka, webhook) = (Kafka::start(), Webhook::start());
    let source = kafka.topic("in");
    webhook.hold();
    let config = to_webhook(to_stdout(&kafka, &source), &webhook)
        .policy("max_in_flight", 8)
        .session("source", "properties", json!({"session.timeout.ms": 6000, "max.poll.interval.ms": 6000, "heartbeat.interval.ms": 300}));
    let mut router = Router::new(config).started();
    source.produce(numbered(0..1600));
    webhook.wait_for_requests(1);

    holds_for(Duration::from_secs(8), "nothing is committed", || {
        source.committed(&source.name) == 0
    });
    webhook.answer(200);

    wait_until_committed(&source, 1600);
    let numbers = Vec::from_iter(
        webhook
            .accepted()
            .iter()
            .map(|it| it.text().parse::<usize>().unwrap()),
    );
    for partition in 0..4 {
        assert!(
            numbers
                .iter()
                .copied()
                .filter(|number| number % 4 == partition)
                .eq((partition..1600).step_by(4))
        );
    }
    assert!(!router.process().log().contains("max.poll"));
}

#[test]
fn replicas_share_the_partitions_and_a_kill_loses_no_record_and_no_order() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("in"), kafka.topic("out"));
    let config = between(&kafka.brokers(), &source, &target);
    let mut first = Router::new(&config).started();
    let (mut second, mut count) = (Router::new(&config), 0);
    let mut produce = || {
        source.produce(numbered(count..count + 8));
        count += 8;
    };
    let has_delivered = |router: &Router| {
        let status = router.execute(&["status", "--json"]).json_lines();
        status
            .first()
            .is_some_and(|it| it["routes"][0]["delivered"].as_u64() > Some(0))
    };

    second.spawn();
    wait_until("both have partitions", || {
        produce();
        has_delivered(&first) && has_delivered(&second)
    });
    produce();
    first.kill();
    produce();

    assert_in_order(&target, count);
    wait_until_committed(&source, count);
}

#[test]
fn several_connections_spread_the_partitions_over_the_shards() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("in"), kafka.topic("out"));
    let config =
        between(&kafka.brokers(), &source, &target).set("sessions.source.receive_connections", 2);
    let router = Router::new(config).shards(2).started();

    source.produce(numbered(0..2000));

    assert_in_order(&target, 2000);
    let status = router.succeed(&["status", "--json"]).json_lines().remove(0);
    let members = status["links"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|link| link["name"].as_str().unwrap().contains("receiver"));
    assert_eq!(
        std::collections::BTreeSet::from_iter(members.map(|link| link["shard"].as_u64())).len(),
        2,
        "{status}"
    );
}

#[test]
fn records_that_were_deleted_unread_are_counted_and_logged() {
    let kafka = Kafka::mocked();
    let source = kafka.topic("in");
    let in_first = |value| Record {
        partition: Some(0),
        ..Record::new(value)
    };
    let filter = json!({"id": "none", "type": "filter", "when": "false", "action": "pass"});
    let config = to_stdout(&kafka, &source)
        .set("processors", json!([filter]))
        .set("routes.main.processors", json!(["none"]));
    let mut router = Router::new(config).started();
    source.produce([in_first(vec![b'0'])]);
    wait_until_committed(&source, 1);
    router.stop();

    // The mock keeps 5 MiB.
    (0..10).for_each(|_| source.produce([in_first(vec![b'1'; 900_000])]));
    router.start();

    router
        .process()
        .wait_for_log("no longer has offset 1: up to 5 records were deleted unread");
    wait_until("`status` has the count", || {
        router
            .succeed(&["status"])
            .stdout
            .contains("dropped 5 messages")
    });
}

#[test]
fn a_reload_that_changes_the_session_loses_nothing() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("in"), kafka.topic("out"));
    let config = between(&kafka.brokers(), &source, &target);
    let router = Router::new(&config).started();
    source.produce(numbered(0..2000));

    let properties = json!({"client.id": "next", "session.timeout.ms": 6000});
    router.write_config(
        config
            .session("source", "properties", properties.clone())
            .session("target", "properties", properties),
    );
    router.succeed(&["reload"]);
    source.produce(numbered(2000..3000));

    assert_in_order(&target, 3000);
}
