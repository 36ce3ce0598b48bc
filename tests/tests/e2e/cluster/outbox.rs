//! An outbox stays on its host when the sessions move.

use std::time::Duration;

use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Kind, Message};
use shardbridge_tests::{Config, Signal, holds_for};

use super::rig::{Cluster, LONG_LEASE, Replica, SHORT_LEASE, WATCH, client_ids, repeated};
use crate::rig::{assert_in_order_per_key, numbers};

/// An owner with a lease of `lease_ttl`, and its standby.
fn owner_and_standby(cluster: &Cluster, sender_mode: &str, lease_ttl: Duration) -> [Replica; 2] {
    let [a, b] = [("a", lease_ttl), ("b", LONG_LEASE)].map(|(name, lease_ttl)| {
        cluster
            .replica(name, lease_ttl)
            .with(|config| config.set("sessions.target.session_mode", sender_mode))
            .with(Config::through_outbox)
    });
    [a.started_as_owner(), b.started()]
}

/// Leaves 0..100 in the outbox of `a`, lets `b` take over through `fault`, and expects `a` to deliver after `recover`.
fn drains_beside_its_successor(
    sender_mode: &str,
    lease_ttl: Duration,
    fault: fn(&mut Replica),
    recover: fn(&mut Replica),
) {
    let mut cluster = Cluster::start();
    let [mut a, b] = owner_and_standby(&cluster, sender_mode, lease_ttl);
    a.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    a.target.go_down();
    cluster.publish(0..100);
    a.source.wait_for_frames(ToServer, Kind::PubAck, 100);

    fault(&mut a);
    b.wait_for_tenure(1);
    cluster.pass_through(&b, 100..200);
    recover(&mut a);
    a.target.heal();
    cluster.subscriber.wait_for_numbers(0..100);
    cluster.pass_through(&b, 200..300);

    let received = cluster.subscriber.wait_for_numbers(0..300);
    assert_eq!(repeated(&received), [0; 0]);
    assert_in_order_per_key(&a.sent());
    let has_token = |message: &Message| message.header_value("x-bridge.fence").is_some();
    assert!(!received.iter().any(has_token));
    assert_eq!(
        client_ids(&a.target),
        ["router-target", "router-target-drain-a"]
    );
    assert_eq!(a.source.connection_count(), 1);
    assert_eq!(b.connection_counts(), [1, 1]);
    cluster.assert_no_eviction();
}

#[test]
fn a_deposed_owner_drains_its_outbox_without_etcd() {
    let depose = |a: &mut Replica| {
        a.cut_off_from_etcd();
        a.wait_until_deposed();
    };
    for sender_mode in ["exclusive", "ephemeral"] {
        drains_beside_its_successor(sender_mode, SHORT_LEASE, depose, |_| {});
    }
}

#[test]
fn a_restarted_owner_drains_its_outbox() {
    drains_beside_its_successor(
        "exclusive",
        SHORT_LEASE,
        |a| a.router.kill(),
        |a| a.router.start(),
    );
}

#[test]
fn a_backlog_does_not_hold_up_a_hand_over() {
    drains_beside_its_successor(
        "exclusive",
        LONG_LEASE,
        |a| a.router.stop(),
        |a| a.router.start(),
    );
}

#[test]
fn a_paused_owner_commits_nothing_more() {
    let mut cluster = Cluster::start();
    let a = cluster.replica("a", SHORT_LEASE);
    let mut a = a.with(Config::through_outbox).started_as_owner();
    cluster.pass_through(&a, 0..20);
    a.router.process().pause();
    cluster.publish(20..40);
    a.source.wait_for_frames(ToClient, Kind::Publish, 40);
    a.cut_off_from_etcd();
    cluster.wait_for_expiry();

    a.router.process().signal(Signal::CONT);
    a.wait_until_deposed();

    // Whatever it committed, it would send.
    holds_for(WATCH, "it takes nothing more", || {
        a.ack_count() == 20 && numbers(&a.sent()).iter().all(|&number| number < 20)
    });
    a.reconnect_to_etcd();
    cluster.subscriber.wait_for_numbers(0..40);
    a.router.stop();
    let mut repeats = repeated(&a.sent());
    repeats.retain(|&number| number >= 20);
    assert_eq!(repeats, [0; 0]);
}
