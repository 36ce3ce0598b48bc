//! Kafka, on librdkafka's mock. A test that injects no fault uses the cluster of `SHARDBRIDGE_TEST_KAFKA`, if any.

mod receiving;
mod records;
mod sending;

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Value, json};
use shardbridge_tests::kafka::{Front, Kafka, Record, Topic};
use shardbridge_tests::{Authority, Config, Router, wait_for, wait_until};

use crate::stdio::stdio_to_stdio;

/// The mock holds each rebalance up for nearly a whole session timeout, so this is the shortest that brokers allow.
pub fn with_session(config: Config, id: &str, brokers: &str) -> Config {
    (config.set(&format!("sessions.{id}.transport"), "kafka"))
        .session(id, "brokers", json!([brokers]))
        .session(
            id,
            "properties",
            json!({"session.timeout.ms": 6000, "heartbeat.interval.ms": 300}),
        )
}

/// The receiver `in`, whose group has the topic's name.
pub fn receiver(topic: &Topic) -> Value {
    let options = json!({"receiver": {"group_id": topic.name}});
    json!({"id": "in", "session_id": "source", "topics": [{"topic": topic.name}], "options": options})
}

/// From stdin.
fn to_kafka(brokers: &str, address: &str) -> Config {
    with_session(stdio_to_stdio(address), "target", brokers)
        .set("senders.out", json!({"id": "out", "session_id": "target"}))
        .policy("backoff", json!({"initial": "20ms", "max": "100ms"}))
}

fn between(brokers: &str, source: &Topic, target: &Topic) -> Config {
    with_session(to_kafka(brokers, &target.name), "source", brokers)
        .set("receivers.in", receiver(source))
}

/// Without keys, in the four partitions in turn.
fn numbered(numbers: Range<usize>) -> impl Iterator<Item = Record> {
    numbers.map(|number| Record {
        partition: Some(number as i32 % 4),
        ..Record::new(number.to_string())
    })
}

/// Waits for the [`numbered`] records up to `count`, and expects each to come first in its partition's order.
#[track_caller]
fn assert_in_order(target: &Topic, count: usize) {
    let firsts = wait_for(&format!("{count} distinct records"), || {
        let mut seen = HashSet::new();
        let numbers = target
            .received()
            .into_iter()
            .map(|it| it.text().parse::<usize>().unwrap());
        Some(Vec::from_iter(
            numbers.filter(|number| seen.insert(*number)),
        ))
        .filter(|all| all.len() >= count)
    });
    for partition in 0..4 {
        let own = firsts
            .iter()
            .copied()
            .filter(|number| number % 4 == partition);
        assert!(
            own.eq((partition..count).step_by(4)),
            "partition {partition}: {firsts:?}"
        );
    }
}

#[track_caller]
fn wait_until_committed(source: &Topic, count: usize) {
    wait_until(&format!("{count} are committed"), || {
        source.committed(&source.name) == count
    });
}

/// Runs the router until these lines are settled.
#[track_caller]
pub fn send(config: Config, lines: impl IntoIterator<Item = Value>) -> Router {
    let mut router = Router::new(config);
    router.spawn();
    router.process().write_stdin(&String::from_iter(
        lines.into_iter().map(|line| format!("{line}\n")),
    ));
    assert_eq!(router.process().finish().code, Some(0));
    router
}

#[test]
fn each_login_works_over_tls() {
    let (kafka, authority) = (Kafka::mocked(), Authority::create("test"));
    let front = Front::start(
        kafka.mock(),
        Some("pa:ss, word"),
        Some(&authority.issue("127.0.0.1")),
    );
    let topic = kafka.topic("out");

    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let config = to_kafka(&front.address(), "out")
            .session(
                "target",
                "tls",
                json!({"ca_cert_file": authority.cert_file}),
            )
            .session(
                "target",
                "sasl",
                json!({"mechanism": mechanism, "username": "router", "password": "pa:ss, word"}),
            );
        send(config, [json!({"payload_text": mechanism})]);
    }

    assert_eq!(topic.length(), 3);
}

#[test]
fn a_certificate_of_another_authority_or_host_is_refused_with_the_brokers_address() {
    let (kafka, authority) = (Kafka::mocked(), Authority::create("test"));
    for identity in [
        Authority::create("other").issue("127.0.0.1"),
        authority.issue("elsewhere.test"),
    ] {
        let front = Front::start(kafka.mock(), None, Some(&identity));
        let config = to_kafka(&front.address(), "out").session(
            "target",
            "tls",
            json!({"ca_cert_file": authority.cert_file}),
        );
        let mut router = Router::new(config);
        router.spawn();

        router.process().wait_for_log("certificate verify failed");
        assert!(router.process().log().contains(&front.address()));
    }
}

#[test]
fn two_topics_that_mirror_each_other_make_one_copy() {
    let kafka = Kafka::start();
    let (one, other) = (kafka.topic("one"), kafka.topic("other"));
    let mut back = receiver(&other);
    back["id"] = "back".into();
    let config = between(&kafka.brokers(), &one, &other)
        .set("receivers.back", back)
        .set(
            "bindings.back",
            json!({"id": "back", "sender_id": "out", "address": one.name}),
        )
        .set(
            "routes.back",
            json!({"id": "back", "receiver_id": "back", "bindings": ["back"]}),
        );
    let _router = Router::new(config).started();

    one.produce(numbered(0..8));

    wait_until_committed(&other, 8);
    assert_eq!((one.length(), other.length()), (8, 8));
}

#[test]
fn a_bridge_copies_a_topic_by_its_selector() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("orders.eu"), kafka.topic("shipping"));
    let config = Config::new(
        json!({"sessions": [], "bridges": {"topics": {"session_id": "k"}, "file": "bridges.conf"}}),
    );
    let mut router = Router::new(with_session(config, "k", &kafka.brokers()));
    let bridge = format!(
        "[topic:{}]\ntopic={} selector=\"rush = 'yes'\"\n",
        source.name, target.name
    );
    std::fs::write(router.directory().join("bridges.conf"), bridge).unwrap();
    router.start();

    source.produce(["no", "yes"].map(|rush| Record {
        partition: Some(0),
        headers: vec![("rush".into(), Some(rush.into()))],
        ..Record::new(rush)
    }));

    assert_eq!(target.wait_for_records(1)[0].text(), "yes");
}
