//! A real disk that is full can be drained, redriven and purged, and work then resumes by itself.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use shardbridge_tests::mqtt::Message;
use shardbridge_tests::{Config, Router, SmallDisk, wait_for, wait_until};

use crate::rig::{Rig, Traffic, assert_in_order_per_key, numbers};

const DISK_MEBIBYTES: usize = 8;
/// The least that a reserve has, and so that of a disk this small.
const RESERVE_BYTES: u64 = 256 << 10;
const TRAFFIC: Traffic = Traffic {
    keys: 8,
    payload_bytes: 20_000,
};
/// Half again as much as the disk holds.
const TOO_MANY: usize = 600;

const OUTBOX_IS_FULL: &str = "cannot write to the outbox";
const DLQ_IS_FULL: &str = "cannot dead-letter";

/// A route through the outbox, on which a message without the header `region` is a dead letter.
fn config(rig: &Rig, disk: &SmallDisk) -> Config {
    let data_dir = disk.path().join("data");
    (rig.config().through_outbox())
        .address("{region}/{source[1:]}")
        .set("bridge.data_dir", data_dir.to_str().unwrap())
        // Spreads the messages over the files of all shards.
        .set("routes.main.shard_key", "source")
}

fn good(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Message> {
    (TRAFFIC.messages(numbers)).map(|message| message.header("region", "out"))
}

fn reserve_bytes(disk: &SmallDisk, store: &str) -> Option<u64> {
    let file = disk.path().join(format!("data/{store}/{store}.reserve"));
    fs::metadata(file).ok().map(|file| file.len())
}

#[track_caller]
fn wait_for_one_more(router: &mut Router, text: &str, logged: usize) {
    wait_until(text, || router.process().log()[logged..].contains(text));
}

fn summary(router: &Router, arguments: &[&str]) -> Value {
    let arguments = [&["dlq"], arguments, &["--json"]].concat();
    router.succeed(&arguments).json_lines().pop().unwrap()
}

#[test]
fn an_outbox_that_fills_its_disk_drains_and_resumes_again_and_again() {
    let (rig, disk) = (Rig::start(), SmallDisk::mount(DISK_MEBIBYTES));
    let mut router = Router::new(config(&rig, &disk)).started();
    assert_eq!(reserve_bytes(&disk, "outbox"), None);

    for end in [TOO_MANY, 2 * TOO_MANY, 3 * TOO_MANY] {
        let logged = router.process().log().len();
        rig.target.go_down();
        rig.publisher.publish_all(good(end - TOO_MANY..end));
        wait_for_one_more(&mut router, OUTBOX_IS_FULL, logged);
        assert!(rig.source_ack_count() < end);
        assert_eq!(reserve_bytes(&disk, "outbox"), Some(RESERVE_BYTES));

        rig.target.heal();
        rig.wait_for_source_acks(end);
        assert_in_order_per_key(&rig.subscriber.wait_for_numbers(0..end));
    }
    assert_eq!(rig.source.connection_count(), 1);
    assert_eq!(reserve_bytes(&disk, "dlq"), None);
}

#[test]
fn dead_letters_that_fill_the_disk_are_redriven_and_counted() {
    let (rig, disk) = (Rig::start(), SmallDisk::mount(DISK_MEBIBYTES));
    let mut router = Router::new(config(&rig, &disk)).started();
    rig.publisher.publish_all(TRAFFIC.messages(0..TOO_MANY));
    router.process().wait_for_log(DLQ_IS_FULL);
    disk.fill();

    router.write_config(config(&rig, &disk).address("out/{source[1:]}"));
    router.succeed(&["reload"]);
    let mut delivered = 0;
    wait_until("every letter to be redriven", || {
        let summary = summary(&router, &["redrive", "--all"]);
        delivered += summary["delivered"].as_u64().unwrap() as usize;
        delivered >= TOO_MANY
    });

    let received = rig.subscriber.wait_for_numbers(0..TOO_MANY);
    assert_eq!((delivered, received.len()), (TOO_MANY, TOO_MANY));
    rig.wait_for_source_acks(TOO_MANY);
    assert_eq!(router.dead_letters(), Vec::<Value>::new());
}

#[test]
fn an_outbox_drains_beside_dead_letters_that_fill_the_disk_and_a_purge_lets_work_resume() {
    const STORED: usize = 50;
    let (rig, disk) = (Rig::start(), SmallDisk::mount(DISK_MEBIBYTES));
    let mut router = Router::new(config(&rig, &disk)).started();
    rig.build_backlog(good(0..STORED));
    let end = STORED + TOO_MANY;
    rig.publisher.publish_all(TRAFFIC.messages(STORED..end));
    router.process().wait_for_log(DLQ_IS_FULL);

    rig.target.heal();
    rig.subscriber.wait_for_numbers(0..STORED);
    let mut deleted = 0;
    wait_until("every letter to be purged", || {
        let summary = summary(&router, &["purge", "--yes"]);
        deleted += summary["deleted"].as_u64().unwrap() as usize;
        deleted >= TOO_MANY
    });
    assert_eq!(deleted, TOO_MANY);

    rig.publisher.publish_all(good(end..end + 10));
    rig.subscriber.wait_for_numbers(end..end + 10);
}

#[test]
fn a_disk_that_another_program_filled_allows_a_restart_a_purge_and_a_drain() {
    const STORED: usize = 100;
    let (rig, disk) = (Rig::start(), SmallDisk::mount(DISK_MEBIBYTES));
    let mut router = Router::new(config(&rig, &disk)).started();
    rig.build_backlog(good(0..STORED));
    rig.publisher.publish_all(TRAFFIC.messages(1000..1020));
    router.wait_for_dead_letters(20);
    rig.wait_for_source_acks(STORED + 20);

    router.kill();
    disk.fill();
    router.start();
    disk.fill();
    rig.publisher.publish_all(good(STORED..2 * STORED));
    router.process().wait_for_log(OUTBOX_IS_FULL);
    disk.fill();
    assert_eq!(summary(&router, &["purge", "--yes"])["deleted"], json!(20));
    disk.fill();
    rig.target.heal();
    rig.subscriber.wait_for_numbers(0..STORED);

    disk.unfill();
    let received = rig.subscriber.wait_for_numbers(0..2 * STORED);
    assert_in_order_per_key(&received);
    assert_eq!(BTreeSet::from_iter(numbers(&received)).len(), 2 * STORED);
    let whole = Some(RESERVE_BYTES);
    rig.publisher.publish_all(good(2000..2001));
    wait_for("both reserves to be whole", || {
        (reserve_bytes(&disk, "outbox") == whole && reserve_bytes(&disk, "dlq") == whole)
            .then_some(())
    });
}
