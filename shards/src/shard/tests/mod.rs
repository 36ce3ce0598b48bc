//! The promises of the engine, under schedules that real threads would seldom produce.

mod auto;
mod blame;
mod fencing;
mod observation;
mod outbox;
mod reload;
mod rig;
mod wire;

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::Outcome;

use self::rig::Rig;

const NOW: Duration = Duration::ZERO;
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn numbers(count: u64) -> Vec<u64> {
    (0..count).collect()
}

#[test]
fn messages_and_acks_keep_their_order_under_any_schedule_of_shards_and_lost_connections() {
    const KEYS: u64 = 7;
    for seed in 0..40 {
        let mut rig = Rig::new(4, "out", "policy: {max_in_flight: 100}");
        rig.chance.seed(seed);
        let (mut published, mut accepted) = (0, Vec::new());
        for _ in 0..100_000 {
            match rig.chance.u8(..40) {
                0 if published < 1000 => {
                    let count = [1, 2, 60][rig.chance.usize(..3)];
                    rig.publish(count, KEYS);
                    published += count;
                }
                1 => rig.answer(|_| Outcome::Interrupted),
                2..8 => rig.answer(|number| {
                    accepted.push(number);
                    Outcome::Accepted
                }),
                _ => rig.turn_one_at_random(),
            }
            let acknowledged = rig.wire().acknowledged.len();
            assert!(acknowledged <= accepted.len(), "seed {seed}");
            if published >= 1000 && acknowledged as u64 == published {
                break;
            }
        }
        assert_eq!(rig.wire().acknowledged, numbers(published), "seed {seed}");
        assert_eq!(accepted, numbers(published), "seed {seed}");
        let busy_shards = rig.shards.iter_mut().map(|shard| {
            shard
                .snapshot(crate::observe::metrics::Detail::Counts)
                .routes[0]
                .counts
                .routed
        });
        assert!(
            busy_shards.filter(|routed| *routed > 0).count() > 1,
            "seed {seed}"
        );
    }
}

#[test]
fn a_silent_target_holds_one_window_which_is_sent_again_in_order_after_the_timeout() {
    let mut rig = Rig::new(1, "out", "policy: {max_in_flight: 3}");
    rig.publish(10, 1);
    rig.run(NOW);
    rig.run(Duration::from_secs(29));
    assert_eq!(rig.wire().sent, [0, 1, 2]);
    rig.run(Duration::from_secs(1));
    assert_eq!(rig.wire().sent, [0, 1, 2, 0, 1, 2]);
    assert_eq!(rig.wire().incoming.len(), 7);
    assert!(rig.wire().acknowledged.is_empty());
}

#[test]
fn a_refused_message_is_overtaken_and_dead_lettered_after_its_attempts() {
    let mut rig = Rig::new(
        2,
        "out",
        "delivery_mode: direct_hold, policy: {max_replay_attempts: 3}",
    );
    rig.publish(3, 1);
    rig.run(NOW);
    for _ in 0..3 {
        assert!(rig.wire().acknowledged.is_empty());
        rig.answer(|number| {
            if number == 0 {
                Outcome::Refused("no".into())
            } else {
                Outcome::Accepted
            }
        });
        rig.run(NOW);
        rig.run(MINUTE);
    }
    assert_eq!(rig.wire().sent, [0, 1, 2, 0, 0]);
    assert_eq!(rig.wire().acknowledged, [0, 1, 2]);
    assert_eq!(rig.dead_letters(), [("0".into(), "refused: no".into(), 3)]);
}

#[test]
fn strict_ordering_holds_a_key_behind_its_refused_message_and_no_other_key() {
    let mut rig = Rig::new(1, "out", "ordering: strict, shard_key: source");
    rig.publish(4, 2);
    let mut refused = HashSet::new();
    for time in [NOW, NOW, NOW, MINUTE, NOW, NOW] {
        rig.run(time);
        rig.answer(|number| {
            if number == 0 && refused.insert(0) {
                Outcome::Refused("no".into())
            } else {
                Outcome::Accepted
            }
        });
    }
    assert_eq!(rig.wire().sent, [0, 1, 3, 0, 2]);
    assert_eq!(rig.wire().acknowledged, numbers(4));
}

/// The key was freed when its message was given up. A crash before the dead letter was synced then
/// brought that message back, behind those that had followed it.
#[test]
fn strict_ordering_holds_a_key_until_its_dead_letter_is_synced() {
    let mut rig = Rig::new(1, "out", "ordering: strict");
    rig.disk_is_full.store(true, Relaxed);
    rig.publish(2, 1);
    rig.run(NOW);
    rig.answer(|_| Outcome::Rejected(Reason::new(ReasonCode::TooLarge, "no")));
    rig.deliver_all();
    assert_eq!(rig.wire().sent, [0]);

    rig.disk_is_full.store(false, Relaxed);
    rig.deliver_all();
    assert_eq!(rig.wire().sent, [0, 1]);
    assert_eq!(rig.dead_letters().len(), 1);
}

#[test]
fn a_failed_dead_letter_write_acknowledges_nothing_until_one_succeeds() {
    let mut rig = Rig::new(1, "{missing}", "policy: {max_in_flight: 10}");
    rig.disk_is_full.store(true, Relaxed);
    rig.publish(15, 1);
    (0..3).for_each(|_| rig.run(MINUTE));
    assert!(rig.wire().acknowledged.is_empty());

    rig.disk_is_full.store(false, Relaxed);
    (0..2).for_each(|_| rig.run(MINUTE));
    assert_eq!(rig.wire().acknowledged, numbers(15));
    assert!(
        rig.dead_letters()
            .iter()
            .map(|letter| letter.0.parse::<u64>().unwrap())
            .eq(0..15)
    );
}
