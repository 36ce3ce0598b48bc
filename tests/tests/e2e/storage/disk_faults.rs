//! A full disk and damaged files are reported, and never lead to a false ack or an altered message.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use shardbridge_tests::{Router, holds_for};

use crate::rig::{Rig, Traffic, numbers};

const TRAFFIC: Traffic = Traffic {
    keys: 4,
    payload_bytes: 16_000,
};

/// Room for the log, and less than one large message.
const FILE_BYTES_MAX: u64 = 256 * 1024;
const LARGE: Traffic = Traffic {
    keys: 1,
    payload_bytes: 300 * 1024,
};

#[track_caller]
fn assert_a_full_disk_stops_acks(rig: &Rig, router: &mut Router, file: &str, acks: usize) {
    router
        .process()
        .wait_for_log("raise the limit on the size of files");
    assert!(
        router.process().log().contains(file),
        "the error names {file}"
    );
    holds_for(
        Duration::from_millis(500),
        "no more is acknowledged",
        || rig.source_ack_count() == acks,
    );
}

#[test]
fn a_full_disk_acknowledges_nothing_and_the_outbox_recovers_without_a_restart() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config().through_outbox()).started();
    rig.build_backlog(LARGE.messages(0..3));

    router.process().limit_file_size(Some(FILE_BYTES_MAX));
    rig.publisher.publish_all(LARGE.messages(3..8));
    assert_a_full_disk_stops_acks(&rig, &mut router, "outbox-", 3);

    router.process().limit_file_size(None);
    rig.wait_for_source_acks(8);
    assert_eq!(rig.source.connection_count(), 1);

    // The restart shows that those acks rest on the disk.
    router.kill();
    rig.target.heal();
    router.start();
    let received = rig.subscriber.wait_for_numbers(0..8);
    LARGE.assert_intact_and_in_order(&received);
    assert_eq!(received.len(), 8, "a repeated commit stores a message once");
}

#[test]
fn a_full_disk_acknowledges_no_dead_letter_until_there_is_room() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config().address("out/{region}")).started();

    router.process().limit_file_size(Some(FILE_BYTES_MAX));
    rig.publisher.publish_all(LARGE.messages(0..2));
    assert_a_full_disk_stops_acks(&rig, &mut router, "dlq-", 0);

    router.process().limit_file_size(None);
    rig.wait_for_source_acks(2);
    router.wait_for_dead_letters(2);
}

/// A stopped router with `count` messages in its one outbox file.
fn stopped_with_backlog(rig: &Rig, count: usize) -> (Router, PathBuf) {
    let config = rig.config().through_outbox().policy("max_in_flight", 50);
    let mut router = Router::new(config).shards(1).started();
    rig.build_backlog(TRAFFIC.messages(0..count));
    router.stop();
    let [file] = router.outbox_files().try_into().expect("one file");
    (router, file)
}

fn open(file: &Path) -> File {
    File::options().write(true).open(file).unwrap()
}

/// Flips a bit of a message's payload, in each copy that the file holds.
fn flip_a_bit(file: &Path, number: usize) {
    let (stored, payload) = (fs::read(file).unwrap(), TRAFFIC.message(number).payload);
    let starts = memchr::memmem::find_iter(&stored, &payload);
    let offsets = Vec::from_iter(starts.map(|start| start + payload.len() / 2));
    assert!(!offsets.is_empty(), "the payload is in the file");
    for offset in offsets {
        open(file)
            .write_all_at(&[stored[offset] ^ 1], offset as u64)
            .unwrap();
    }
}

fn name(file: &Path) -> &str {
    file.file_name().and_then(|name| name.to_str()).unwrap()
}

/// Asserts that `run` and `store check` name the damaged file, and that after `store repair` the router delivers
/// what is left and what is new. Returns the numbers that it delivered of the former.
#[track_caller]
fn salvage(rig: &Rig, mut router: Router, file: &Path, count: usize) -> Vec<usize> {
    rig.target.heal();
    for arguments in [&["run"][..], &["store", "check"]] {
        let refused = router.execute(arguments);
        let output = refused.stdout + &refused.stderr;
        assert_eq!(refused.code, Some(1), "{arguments:?}: {output}");
        assert!(
            output.contains(name(file)) && output.contains("store repair"),
            "{arguments:?}: {output}"
        );
    }
    assert_eq!(rig.subscriber.received(), []);

    router.succeed(&["store", "repair"]);
    router.succeed(&["store", "check"]);
    router.start();
    let newest = count..count + TRAFFIC.keys;
    rig.publisher.publish_all(TRAFFIC.messages(newest.clone()));
    let received = rig.subscriber.wait_for_numbers(newest);
    TRAFFIC.assert_intact_and_in_order(&received);
    numbers(&received)
        .into_iter()
        .filter(|number| *number < count)
        .collect()
}

/// A segment of 64 KiB is lost whole.
const SEGMENT_MESSAGES_MAX: usize = 64 * 1024 / TRAFFIC.payload_bytes;

#[test]
fn a_flipped_bit_is_refused_at_start_and_repair_saves_the_rest() {
    let rig = Rig::start();
    let (router, file) = stopped_with_backlog(&rig, 40);

    flip_a_bit(&file, 20);

    let saved = salvage(&rig, router, &file, 40);
    assert!(!saved.contains(&20));
    assert!(
        (40 - SEGMENT_MESSAGES_MAX..40).contains(&saved.len()),
        "{saved:?}"
    );
}

#[test]
fn a_truncated_file_is_refused_at_start_and_repair_saves_what_is_left() {
    let rig = Rig::start();
    let (router, file) = stopped_with_backlog(&rig, 40);
    let stored = fs::read(&file).unwrap();
    let find = |number| memchr::memmem::find(&stored, &TRAFFIC.message(number).payload);
    let mut offsets = Vec::from_iter((0..40).flat_map(find));
    offsets.sort_unstable();

    open(&file).set_len(offsets[20] as u64).unwrap();

    let saved = salvage(&rig, router, &file, 40);
    assert!(
        (20 - SEGMENT_MESSAGES_MAX..=20).contains(&saved.len()),
        "{saved:?}"
    );
}

#[test]
fn a_bit_that_flips_under_a_running_router_stops_only_its_segment() {
    const COUNT: usize = 600;
    // Beyond what the router reads ahead or caches.
    const DAMAGED: usize = 500;
    let rig = Rig::start();
    let (mut router, file) = stopped_with_backlog(&rig, COUNT);
    router.start();

    flip_a_bit(&file, DAMAGED);
    rig.target.heal();

    rig.subscriber
        .wait_for_numbers(0..DAMAGED - SEGMENT_MESSAGES_MAX);
    let received = rig
        .subscriber
        .wait_for_numbers(DAMAGED + SEGMENT_MESSAGES_MAX..COUNT);
    TRAFFIC.assert_intact_and_in_order(&received);
    assert!(!numbers(&received).contains(&DAMAGED));
    router.process().wait_for_log(name(&file));
    router.stop();
}
