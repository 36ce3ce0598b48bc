//! A backlog outlasts crashes, stops, another shard count and another config.

use std::thread;
use std::time::Duration;

use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::{Flow, Io, Router, on_each_driver, wait_until};

use crate::rig::{Audit, Rig, Traffic};

const TRAFFIC: Traffic = Traffic {
    keys: 16,
    payload_bytes: 300,
};

on_each_driver!(sigkill_at_random_moments_loses_and_alters_nothing);

/// The source sends again only what was not acknowledged, so an ack that came before its commit leaves a gap.
fn sigkill_at_random_moments_loses_and_alters_nothing(io: Io) {
    const ROUNDS: usize = 20;
    const BATCH: usize = 150;
    let mut random = fastrand::Rng::with_seed(io as u64);
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    let mut router = Router::new(audit.fan_out_config(&rig)).io(io);

    for round in 0..ROUNDS {
        for target in [&rig.target, &audit.target] {
            if random.bool() {
                target.heal()
            } else {
                target.go_down()
            }
        }
        router.start();
        let acks = rig.source_ack_count();
        thread::scope(|scope| {
            let batch = TRAFFIC.messages(round * BATCH..(round + 1) * BATCH);
            scope.spawn(|| rig.publisher.publish_all(batch));
            // Every other kill waits for an ack, so that some strike mid-stream however slow the machine is.
            if round % 2 == 1 {
                rig.wait_for_source_acks(acks + 1);
            }
            thread::sleep(Duration::from_micros(random.u64(..20_000)));
            router.kill();
        });
        // The next run dies while it opens the files.
        router.spawn();
        thread::sleep(Duration::from_micros(random.u64(..40_000)));
        router.kill();
    }

    rig.target.heal();
    audit.target.heal();
    router.start();
    for subscriber in [&rig.subscriber, &audit.subscriber] {
        TRAFFIC.assert_intact_and_in_order(&subscriber.wait_for_numbers(0..ROUNDS * BATCH));
    }
    router.wait_for_dead_letters(0);
}

#[test]
fn a_clean_stop_causes_no_duplicates() {
    let rig = Rig::roomy();
    let config = rig.config().through_outbox().policy("max_in_flight", 50);
    let mut router = Router::new(config.set("bridge.shutdown_timeout", "10m")).started();
    rig.build_backlog(TRAFFIC.messages(0..3000));
    router.stop();
    rig.target.heal();

    // Stops in the middle of the backlog, and then with new messages coming in.
    router.start();
    rig.subscriber.wait_for_messages(1);
    router.stop();
    router.start();
    thread::scope(|scope| {
        scope.spawn(|| rig.publisher.publish_all(TRAFFIC.messages(3000..5000)));
        rig.wait_for_source_acks(3001);
        router.stop();
    });
    router.start();
    rig.subscriber.wait_for_numbers(0..5000);
    router.stop();

    // A repeat would come before the newest message of its key.
    router.start();
    let end = 5000 + TRAFFIC.keys;
    rig.publisher.publish_all(TRAFFIC.messages(5000..end));
    let received = rig.subscriber.wait_for_numbers(0..end);
    TRAFFIC.assert_intact_and_in_order(&received);
    assert_eq!(received.len(), end);
}

/// Leaves a backlog of 500 under each shard count but the last, and drains them all under that.
fn assert_backlogs_are_adopted(connections: &str, earlier_shards: &[usize], last_shards: usize) {
    let rig = Rig::start();
    let config = rig
        .config()
        .through_outbox()
        .set("sessions.target.connections", connections)
        .policy("max_in_flight", 50);
    let mut router = Router::new(config);
    let mut published = 0;
    let mut next_batch = || {
        published += 500;
        TRAFFIC.messages(published - 500..published)
    };
    rig.target.go_down();
    for &shards in earlier_shards {
        router = router.shards(shards).started();
        rig.build_backlog(next_batch());
        router.kill();
    }
    let old_files = router.outbox_files();
    assert!(old_files.len() >= earlier_shards.len(), "{old_files:?}");

    // Killed while it opens the old files,
    router = router.shards(last_shards);
    for delay_ms in [10, 20, 40, 80] {
        router.spawn();
        thread::sleep(Duration::from_millis(delay_ms));
        router.kill();
    }
    // and while it drains them, with newer messages of the same keys waiting.
    router.start();
    rig.build_backlog(next_batch());
    for delivered in [150, 450, 750] {
        rig.target.heal();
        rig.subscriber.wait_for_messages(delivered);
        // The drain halts part of the way, and has time to record how far it got.
        rig.target.set_flow(ToClient, Flow::Stall);
        thread::sleep(Duration::from_millis(100));
        router.kill();
        rig.target.go_down();
        router.start();
    }

    rig.target.heal();
    rig.publisher.publish_all(next_batch());
    TRAFFIC.assert_intact_and_in_order(&rig.subscriber.wait_for_numbers(0..published));
    wait_until("the old files to go", || {
        !old_files.iter().any(|file| file.exists())
    });
    router.wait_for_dead_letters(0);
}

#[test]
fn more_shards_adopt_a_backlog_even_if_killed_meanwhile() {
    assert_backlogs_are_adopted("single", &[1, 2], 5);
}

#[test]
fn fewer_shards_adopt_a_backlog_even_if_killed_meanwhile() {
    assert_backlogs_are_adopted("single", &[4, 3], 1);
}

#[test]
fn a_return_to_an_earlier_shard_count_keeps_order_over_a_connection_per_shard() {
    assert_backlogs_are_adopted("per_shard", &[3, 2], 3);
}

#[test]
fn the_backlog_of_a_removed_binding_is_reported_kept_and_delivered_on_its_return() {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    audit.target.go_down();
    let mut router = Router::new(audit.fan_out_config(&rig)).started();
    rig.build_backlog(TRAFFIC.messages(0..137));
    router.stop();

    // The other binding finishes with the segments that the two share, under another shard count.
    router.write_config(rig.config().through_outbox());
    rig.target.heal();
    let mut router = router.shards(3).started();
    wait_until("a report of the backlog", || {
        let log = router.process().log();
        log.lines()
            .any(|line| line.contains("audit") && line.contains("137"))
    });
    rig.publisher.publish_all(TRAFFIC.messages(137..200));
    rig.subscriber.wait_for_numbers(0..200);
    router.stop();

    router.write_config(audit.fan_out_config(&rig));
    audit.target.heal();
    router.start();
    let received = audit.subscriber.wait_for_numbers(0..137);
    TRAFFIC.assert_intact_and_in_order(&received);
    assert_eq!(received.len(), 137);
    router.wait_for_dead_letters(0);
}

#[test]
fn a_backlog_still_drains_when_its_route_changes_to_direct_hold() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config().through_outbox()).started();
    rig.build_backlog(TRAFFIC.messages(0..1500));
    router.stop();

    router.write_config(rig.config());
    rig.publisher.publish_all(TRAFFIC.messages(1500..1600));
    rig.target.heal();
    router.start();

    // No order is promised between the two.
    let received = rig.subscriber.wait_for_numbers(0..1600).into_iter();
    let (stored, held): (Vec<_>, Vec<_>) = received.partition(|message| message.number() < 1500);
    TRAFFIC.assert_intact_and_in_order(&stored);
    TRAFFIC.assert_intact_and_in_order(&held);
}
