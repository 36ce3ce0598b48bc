//! Partitions, and whose fault a refusal is.

use std::collections::BTreeMap;

use serde_json::json;
use shardbridge_tests::Config;
use shardbridge_tests::Router;
use shardbridge_tests::kafka::Error::*;
use shardbridge_tests::kafka::{Kafka, Record, Request};
use shardbridge_tests::mqtt::{Message, Mosquitto};

use super::{send, to_kafka, with_session};
use crate::rig::assert_reason;

#[test]
fn a_templated_key_goes_where_javas_client_puts_it() {
    let kafka = Kafka::start();
    let topic = kafka.topic("out");
    // The murmur2 hashes that Apache Kafka's own tests give for these keys.
    let hashes = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("abc", 479_470_107),
        ("a-little-bit-long-string", -985_981_536),
    ];
    let lines = hashes.map(|(key, _)| json!({"payload": {"customer": key}}));

    let config = to_kafka(&kafka.brokers(), &topic.name).sender("key", "{$.customer}");
    let router = send(config, lines.into_iter().chain([json!({"payload": {}})]));

    let found = topic
        .wait_for_records(4)
        .into_iter()
        .map(|it| (it.key.unwrap(), it.partition.unwrap()));
    let expected = hashes.map(|(key, hash)| (Vec::from(key), (hash & i32::MAX) % 4));
    assert_eq!(BTreeMap::from_iter(found), expected.into());
    assert_reason(&router.dead_letters()[0], "template_error", "`key`");
}

#[test]
fn mqtt_levels_become_dots_and_each_topic_keeps_its_order_without_a_key() {
    let (kafka, broker) = (Kafka::start(), Mosquitto::start());
    let topic = kafka.topic("out.hall.a");
    let config = Config::mqtt_to_mqtt(&broker.url(), "").remove("sessions.target");
    let config = with_session(config, "target", &kafka.brokers())
        .address(&topic.name.replace("hall.a", "{source[1:3]}"));
    let router = Router::new(config).started();

    let client = broker.client();
    client.publish(Message::new("in/hall/no spaces", "x"));
    client.publish_all(
        (0..800).map(|number| Message::numbered(&format!("in/hall/a/{}", number % 8), number)),
    );

    let mut last = BTreeMap::new();
    for Record {
        partition,
        key,
        value,
        ..
    } in topic.wait_for_records(800)
    {
        let number: usize = String::from_utf8(value.unwrap()).unwrap().parse().unwrap();
        let before = last.insert(number % 8, (partition, number));
        assert!(key.is_none() && before.is_none_or(|before| before == (partition, number - 8)));
    }
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "template_error",
        "a Kafka topic",
    );
}

#[test]
fn faults_of_the_cluster_cost_no_record_no_order_and_no_duplicate() {
    let kafka = Kafka::mocked();
    let topic = kafka.topic("out");
    kafka.mock().request_errors(
        Request::Produce,
        &[
            RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
            RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
            RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
            RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR,
            RD_KAFKA_RESP_ERR__TRANSPORT,
        ],
    );

    let config = to_kafka(&kafka.brokers(), "out").policy("max_replay_attempts", 2);
    let router = send(
        config,
        (0..500).map(|number| json!({"source": "k", "payload": number})),
    );

    assert!(
        topic
            .wait_for_records(500)
            .iter()
            .map(Record::text)
            .eq((0..500).map(|it| it.to_string()))
    );
    assert_eq!((topic.length(), router.dead_letters().len()), (500, 0));
}

#[test]
fn a_refused_batch_is_sent_again_record_by_record_and_only_the_culprit_is_dead_lettered() {
    for (error, code) in [
        (RD_KAFKA_RESP_ERR_INVALID_RECORD, "rejected"),
        (RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP, "rejected"),
        (RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, "too_large"),
    ] {
        let kafka = Kafka::mocked();
        let topic = kafka.topic("out");
        // The batch, then its first record and its second.
        (kafka.mock()).request_errors(
            Request::Produce,
            &[error, RD_KAFKA_RESP_ERR_NO_ERROR, error],
        );
        let config = to_kafka(&kafka.brokers(), "out")
            .set("routes.main.delivery_mode", "direct_hold")
            .session("target", "properties", json!({"linger.ms": 500}));

        let router = send(
            config,
            (0..4).map(|number| json!({"source": "k", "payload": number})),
        );

        assert_eq!(
            Vec::from_iter(topic.wait_for_records(3).iter().map(Record::text)),
            ["0", "2", "3"]
        );
        assert_reason(&router.wait_for_dead_letters(1)[0], code, "\"out\"");
    }
}

#[test]
fn a_denial_and_a_fatal_error_are_waited_out() {
    for error in [
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
    ] {
        let kafka = Kafka::mocked();
        let topic = kafka.topic("out");
        kafka.mock().request_errors(Request::Produce, &[error; 4]);

        let config = to_kafka(&kafka.brokers(), "out").policy("max_replay_attempts", 2);
        let router = send(
            config,
            (0..20).map(|number| json!({"source": "k", "payload": number})),
        );

        assert_eq!(
            (topic.length(), router.dead_letters().len()),
            (20, 0),
            "{error:?}"
        );
    }
}
