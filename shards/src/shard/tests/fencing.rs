//! What a shard does as its fence is granted, released and lost.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shardbridge_core::ports::Outcome;

use super::rig::Rig;
use super::{MINUTE, NOW, numbers};

const LEASE: Duration = Duration::from_secs(5);
const OUTBOX: &str = "delivery_mode: shared_outbox";

fn owner(shard_count: usize, route_keys: &str) -> Rig {
    let rig = Rig::exclusive(shard_count, route_keys);
    rig.topology.fences[0].grant(7, rig.now() + LEASE);
    rig
}

/// A deferred acknowledgement could leave after the fence that it was checked against had lapsed.
#[test]
fn only_a_shard_without_fences_defers_writes() {
    for (mut rig, expected) in [(owner(1, ""), false), (Rig::new(1, "out", ""), true)] {
        rig.publish(1, 1);
        rig.run(NOW);
        assert_eq!(rig.has_deferred_writes(), expected);
    }
}

#[test]
fn a_standby_opens_nothing() {
    let mut rig = Rig::exclusive(2, "");
    rig.topology.fences[0].revoke();
    rig.publish(3, 1);
    rig.run(MINUTE);
    assert!(rig.wire().opened.is_empty());
}

#[test]
fn after_a_lapse_nothing_is_acknowledged_or_sent_again() {
    let mut rig = owner(3, "policy: {max_in_flight: 2}");
    rig.publish(4, 4);
    rig.run(NOW);
    rig.answer(|number| {
        if number == 0 {
            Outcome::Accepted
        } else {
            Outcome::Interrupted
        }
    });
    rig.run(LEASE);

    let wire = rig.wire();
    assert_eq!(wire.tokens, [Some(7), Some(7)]);
    assert_eq!(
        (&wire.acknowledged[..], &wire.opened[..]),
        (&[][..], &[false][..])
    );
    assert!(rig.topology.fences[0].is_vacated());
    assert!(!rig.topology.fences[0].extend(rig.now() + LEASE, rig.now()));
}

#[test]
fn a_lapse_keeps_what_is_committed_and_commits_nothing_more() {
    let mut rig = owner(1, OUTBOX);
    rig.publish(2, 1);
    rig.run(NOW);
    assert_eq!(rig.wire().acknowledged, numbers(2));

    // One commit fails and waits for its retry, and the next messages gather behind it.
    rig.disk_is_full.store(true, Relaxed);
    for _ in 0..2 {
        rig.publish(1, 1);
        rig.run(NOW);
    }
    rig.disk_is_full.store(false, Relaxed);
    rig.wire().sent.clear();
    rig.run(LEASE);

    let wire = rig.wire();
    assert_eq!(
        wire.sent,
        numbers(3),
        "the write that was under way may land"
    );
    assert_eq!(wire.acknowledged, numbers(2));
    assert_eq!(wire.opened, [false, true]);
    assert!(wire.tokens.iter().all(Option::is_none));
}

#[test]
fn a_release_settles_what_was_received_before_the_fence_is_vacated() {
    let mut rig = owner(2, "");
    rig.publish(5, 5);
    rig.run(NOW);
    rig.topology.fences[0].release();
    rig.publish(1, 1);
    rig.run(NOW);
    assert!(!rig.topology.fences[0].is_vacated());

    rig.answer(|_| Outcome::Accepted);
    rig.run(NOW);
    assert_eq!(rig.wire().acknowledged, numbers(5));
    assert!(rig.wire().is_closed && rig.topology.fences[0].is_vacated());

    rig.topology.fences[0].grant(9, rig.now() + LEASE);
    rig.run(NOW);
    assert_eq!(rig.wire().tokens.last(), Some(&Some(9)));
}

/// The messages that stayed in a commit were encoded anew, at another size than they had been charged for.
#[test]
fn the_quota_is_exact_after_a_lapse() {
    let text = "sessions: [{id: s, transport: scripted, session_mode: exclusive}, {id: t, transport: scripted}]
receivers: [{id: in, session_id: s}, {id: other, session_id: t}]
senders: [{id: out, session_id: t}]
bindings: [{id: b, sender_id: out, address: out}]
routes: [{id: r, receiver_id: in, bindings: [b], delivery_mode: shared_outbox},
         {id: q, receiver_id: other, bindings: [b], delivery_mode: shared_outbox}]";
    let mut rig = Rig::of(Default::default(), 1, text);
    rig.topology.fences[0].grant(7, rig.now() + LEASE);
    rig.disk_is_full.store(true, Relaxed);
    // The first commit fails, and messages of both sources gather behind it.
    for count in [1, 4] {
        rig.publish(count, 1);
        let unfenced = rig.wire().incoming.split_off(count as usize / 2);
        rig.wire_of("t").incoming.extend(unfenced);
        rig.run(NOW);
    }
    rig.disk_is_full.store(false, Relaxed);
    rig.run(LEASE);

    assert_eq!(rig.serve("t", LEASE, |_| Outcome::Accepted), [0, 3, 4]);
    assert_eq!(rig.in_outbox(), (0, 0));
}
