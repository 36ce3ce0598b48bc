//! What a record keeps on its way.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::{Value, json};
use shardbridge_tests::kafka::{Kafka, Record, Topic};
use shardbridge_tests::{Process, Router};

use super::between;

/// All in the first partition.
fn samples() -> Vec<Record> {
    let header = |name: &str, value: Option<&[u8]>| (name.into(), value.map(Vec::from));
    let first = Record {
        partition: Some(0),
        key: None,
        value: None,
        timestamp: Some(1_700_000_000_123),
        headers: vec![
            header("b", Some(b"1")),
            header("a", Some(b"\xff\x00")),
            header("b", Some(b"")),
            header("null", None),
            header("kafka.key", Some(b"only a header")),
        ],
    };
    let with = |key: Option<&[u8]>, value: Option<&[u8]>| Record {
        key: key.map(Vec::from),
        value: value.map(Vec::from),
        ..first.clone()
    };
    vec![
        with(None, Some(b"")),
        with(Some(b""), Some(b"\x80")),
        with(Some(b"\xfe\x01"), None),
        with(Some(b"k"), Some(b"{}")),
    ]
}

#[track_caller]
fn assert_kept(target: &Topic) {
    let received = target.wait_for_records(samples().len());
    for sample in samples() {
        assert!(
            received.iter().any(|it| Record {
                partition: Some(0),
                ..it.clone()
            } == sample),
            "no {sample:?} in {received:?}"
        );
    }
}

#[test]
fn keys_timestamps_headers_and_tombstones_survive_directly_and_through_the_outbox() {
    for mode in ["direct_hold", "shared_outbox"] {
        let kafka = Kafka::start();
        let (source, target) = (kafka.topic("in"), kafka.topic("out"));
        source.produce(samples());

        let _router = Router::new(
            between(&kafka.brokers(), &source, &target).set("routes.main.delivery_mode", mode),
        )
        .started();

        assert_kept(&target);
    }
}

#[test]
fn they_survive_the_dead_letter_queue_too() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("in"), kafka.topic("out"));
    source.produce(samples());
    let config = between(&kafka.brokers(), &source, &target);
    let router = Router::new(config.clone().address("{absent}")).started();
    router.wait_for_dead_letters(samples().len());

    router.write_config(config);
    router.succeed(&["reload"]);
    router.succeed(&["dlq", "redrive", "--all"]);

    assert_kept(&target);
}

fn kcat(kafka: &Kafka, topic: &Topic, arguments: &[&[u8]], input: &str) -> String {
    let mut command = Command::new("kcat");
    command
        .args(["-b", &kafka.brokers(), "-t", &topic.name])
        .args(arguments.iter().map(|it| OsStr::from_bytes(it)));
    let mut process = Process::spawn("kcat", &mut command);
    process.write_stdin(input);
    let finished = process.finish();
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

#[test]
fn rules_read_the_key_partition_and_offset_of_what_kcat_writes_in_any_codec() {
    let kafka = Kafka::start();
    let (source, target) = (kafka.topic("in"), kafka.topic("out"));
    let when = "headers['kafka.key'] == 'yes' && headers['kafka.partition'] == 2 && headers['kafka.offset'] > 0";
    let config = between(&kafka.brokers(), &source, &target)
        .set(
            "processors",
            json!([{"id": "some", "type": "filter", "when": when, "action": "pass"}]),
        )
        .set("routes.main.processors", json!(["some"]));
    let (mut router, text) = (Router::new(config).started(), "compressible ".repeat(50));

    for codec in ["gzip", "snappy", "lz4", "zstd", "none"] {
        let arguments: [&[u8]; 8] = [
            b"-P",
            b"-K:",
            b"-p2",
            b"-Z",
            b"-z",
            codec.as_bytes(),
            b"-H",
            b"caf\xe9=1",
        ];
        kcat(
            &kafka,
            &source,
            &arguments,
            &format!("yes:{text}\nno:{text}\nyes:\n"),
        );
    }

    target.wait_for_records(9);
    let read = kcat(&kafka, &target, &[b"-C", b"-J", b"-c9"], "");
    let records = Vec::from_iter(
        read.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        Vec::from_iter(records.iter().map(|it| it["payload"].as_str())),
        [None, Some(&*text)].repeat(5)[..9]
    );
    assert!(
        records
            .iter()
            .all(|it| it["key"] == "yes" && it["headers"] == json!(["caf%E9", "1"])),
        "{read}"
    );
    assert!(!router.process().log().contains("panicked"));
}
