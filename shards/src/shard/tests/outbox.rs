//! The outbox's promises.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shardbridge_core::ports::Outcome;
use shardbridge_core::time::Moment;

use super::{MINUTE, NOW, Rig, SECOND, numbers};
use crate::store::{Disk, MemoryDisk};

const OUTBOX: &str = "delivery_mode: shared_outbox";

/// Accepts whatever is sent, for some rounds.
fn accept_all(rig: &mut Rig, rounds: usize, accepted: &mut Vec<u64>) {
    for _ in 0..rounds {
        rig.run(SECOND);
        rig.answer(|number| {
            accepted.push(number);
            Outcome::Accepted
        });
    }
}

#[test]
fn nothing_is_acknowledged_or_sent_before_its_commit() {
    let mut rig = Rig::new(2, "out", OUTBOX);
    rig.disk_is_full.store(true, Relaxed);
    for _ in 0..3 {
        rig.publish(5, 1);
        rig.run(MINUTE);
    }
    assert!(rig.wire().acknowledged.is_empty() && rig.wire().sent.is_empty());

    rig.disk_is_full.store(false, Relaxed);
    rig.run(MINUTE);
    assert_eq!(rig.wire().acknowledged, numbers(15));
    assert_eq!(rig.wire().sent, numbers(15));
}

#[test]
fn a_full_quota_holds_the_source_back_until_any_shard_makes_room() {
    let mut rig = Rig::new(
        3,
        "out",
        &format!("{OUTBOX}, policy: {{max_outbox_depth: 10}}"),
    );
    rig.publish(100, 9);
    rig.run(NOW);
    assert_eq!(rig.wire().sent.len(), 10);
    assert!(rig.wire().acknowledged.len() <= 10);

    let mut accepted = Vec::new();
    accept_all(&mut rig, 12, &mut accepted);
    assert_eq!(
        (accepted.len(), rig.wire().acknowledged.clone()),
        (100, numbers(100))
    );
}

#[test]
fn what_is_done_behind_a_refused_message_is_not_sent_again_after_a_crash() {
    let disk = Arc::<MemoryDisk>::default();
    let mut rig = Rig::on(disk.clone(), 1, "out", OUTBOX);
    rig.publish(10, 1);
    rig.run(NOW);
    rig.answer(|number| {
        if number == 4 {
            Outcome::Refused("no".into())
        } else {
            Outcome::Accepted
        }
    });
    (0..3).for_each(|_| rig.run(SECOND));
    drop(rig);

    let mut rig = Rig::on(disk, 1, "out", OUTBOX);
    rig.run(NOW);
    assert_eq!(rig.wire().sent, [4]);
}

/// A shard that holds nothing lets a stop go on, though a read may be under way. To send what that
/// read brings would race with the closing of the links, and cause duplicates.
#[test]
fn a_read_that_ends_after_a_stop_has_settled_sends_nothing() {
    let disk = Arc::<MemoryDisk>::default();
    let mut rig = Rig::on(disk.clone(), 1, "out", OUTBOX);
    rig.publish(10, 1);
    rig.run(NOW);
    drop(rig);

    let mut rig = Rig::on(disk.clone(), 1, "out", OUTBOX);
    rig.turn_one_at_random();
    let outbox = rig.shards[0].parts.outbox_mut();
    outbox.begin_stop(Moment::default());
    assert!(outbox.try_settle(Moment::default()));
    rig.run(NOW);
    assert!(rig.wire().sent.is_empty());
    drop(rig);

    let mut rig = Rig::on(disk, 1, "out", OUTBOX);
    rig.run(NOW);
    assert_eq!(rig.wire().sent, numbers(10));
}

#[test]
fn keys_keep_their_order_across_crashes_that_change_the_shard_count() {
    const KEYS: u64 = 11;
    let keys = format!("{OUTBOX}, shard_key: source, policy: {{max_in_flight: 20}}");
    for seed in 0..6 {
        let (disk, mut chance) = (Arc::<MemoryDisk>::default(), fastrand::Rng::with_seed(seed));
        let (mut acknowledged, mut accepted) = (0, Vec::new());
        for _ in 0..5 {
            let mut rig = Rig::on(disk.clone(), chance.usize(1..5), "out", &keys);
            rig.published = acknowledged;
            rig.publish(150, KEYS);
            for _ in 0..chance.usize(..60) {
                rig.turn_one_at_random();
            }
            accept_all(&mut rig, chance.usize(..4), &mut accepted);
            acknowledged += rig.wire().acknowledged.len() as u64;
        }
        let mut rig = Rig::on(disk.clone(), 5, "out", &keys);
        accept_all(&mut rig, 80, &mut accepted);

        let mut seen = HashSet::new();
        accepted.retain(|number| seen.insert(*number));
        assert!(
            (0..acknowledged).all(|number| seen.contains(&number)),
            "seed {seed}"
        );
        for key in 0..KEYS {
            assert!(
                accepted
                    .iter()
                    .filter(|number| *number % KEYS == key)
                    .is_sorted(),
                "seed {seed}"
            );
        }
        assert_eq!(disk.list().unwrap(), [""; 0], "seed {seed}");
    }
}
