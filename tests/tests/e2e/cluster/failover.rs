//! An owner dies, freezes or loses etcd.

use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::mqtt::{Kind, Mosquitto};
use shardbridge_tests::{Flow, Io, Signal, holds_for, on_each_driver, wait_until};

use super::rig::{Cluster, LONG_LEASE, Replica, SHORT_LEASE, WATCH, repeated, rising_tokens};
use crate::rig::assert_in_order_per_key;

#[test]
fn a_killed_owner_is_replaced_and_nothing_is_lost() {
    // Until the lease runs out there is no router to read, so the broker must have room.
    let cluster = Cluster::around(Mosquitto::setup().roomy().start(), Etcd::start());
    let mut a = cluster.holding_replica("a", SHORT_LEASE).started_as_owner();
    let standbys = ["b", "c"].map(|name| cluster.holding_replica(name, LONG_LEASE).started());

    let count = cluster.under_load(|| {
        a.wait_for_more_sends(100);
        // These die with it, unless the source still has them.
        a.target.set_flow(ToServer, Flow::Swallow);
        a.wait_for_more_sends(20);
        a.router.kill();
        wait_until("a standby to take over", || {
            standbys.iter().any(|standby| standby.ack_count() > 0)
        });
    });

    let received = cluster.subscriber.wait_for_numbers(0..count);
    assert_in_order_per_key(&received);
    assert_eq!(rising_tokens(&received).len(), 2);
    let mut connections = standbys.each_ref().map(Replica::connection_counts);
    connections.sort_unstable();
    assert_eq!(connections, [[0, 0], [1, 1]]);
}

#[test]
fn a_killed_owner_that_restarts_at_once_is_not_taken_for_a_duplicate() {
    let cluster = Cluster::start();
    let mut a = cluster.holding_replica("a", SHORT_LEASE).started_as_owner();
    cluster.pass_through(&a, 0..20);

    a.router.kill();
    a.router.start();

    cluster.publish(20..40);
    let received = cluster.subscriber.wait_for_numbers(0..40);
    assert_eq!(rising_tokens(&received).len(), 2);
}

/// Freezes an owner that has settled 0..20. The target's answers to 20..40 then wait in one of its sockets, and the
/// messages 40..60 in the other.
fn freeze_with_work_waiting(cluster: &Cluster, owner: &mut Replica) {
    cluster.pass_through(owner, 0..20);
    owner.target.set_flow(ToClient, Flow::Stall);
    cluster.publish(20..40);
    cluster.subscriber.wait_for_numbers(20..40);
    owner.router.process().pause();
    owner.target.heal();
    cluster.publish(40..60);
    owner.target.wait_for_frames(ToClient, Kind::PubAck, 40);
    owner.source.wait_for_frames(ToClient, Kind::Publish, 60);
}

/// Whether a replica has done nothing since [`freeze_with_work_waiting`].
fn is_as_it_froze(replica: &Replica) -> bool {
    (replica.ack_count(), replica.sent().len()) == (20, 40) && replica.connection_counts() == [1, 1]
}

#[test]
fn a_paused_owner_does_not_take_its_session_back() {
    let mut cluster = Cluster::start();
    let mut a = cluster.holding_replica("a", SHORT_LEASE).started_as_owner();
    let mut b = cluster.holding_replica("b", LONG_LEASE).started();
    freeze_with_work_waiting(&cluster, &mut a);
    cluster.subscriber.wait_for_numbers(40..60);

    a.router.process().signal(Signal::CONT);
    cluster.wait_for_member(&a);
    cluster.publish(60..80);
    holds_for(WATCH, "the old owner stands by", || is_as_it_froze(&a));

    let received = cluster.subscriber.wait_for_numbers(0..80);
    assert_eq!(repeated(&received), Vec::from_iter(20..40));
    assert_in_order_per_key(&received);
    assert_eq!(b.connection_counts(), [1, 1]);
    assert_eq!(cluster.eviction_count(), 2, "of the frozen connections");

    // It is a standby like any other.
    b.router.stop();
    cluster.publish(80..100);
    let received = cluster.subscriber.wait_for_numbers(0..100);
    assert_eq!(rising_tokens(&received).len(), 3);
}

on_each_driver!(a_paused_owner_goes_by_its_own_clock);

/// No successor closes its connections, and etcd tells it nothing.
fn a_paused_owner_goes_by_its_own_clock(io: Io) {
    let mut cluster = Cluster::start();
    let a = cluster.holding_replica("a", SHORT_LEASE);
    let mut a = a.run_as(|router| router.io(io)).started_as_owner();
    freeze_with_work_waiting(&cluster, &mut a);
    a.cut_off_from_etcd();
    cluster.wait_for_expiry();

    a.router.process().signal(Signal::CONT);
    a.wait_until_deposed();
    holds_for(WATCH, "it starts nothing", || is_as_it_froze(&a));

    a.reconnect_to_etcd();
    let received = cluster.subscriber.wait_for_numbers(0..60);
    assert_eq!(repeated(&received), Vec::from_iter(20..40));
    assert_eq!(rising_tokens(&received).len(), 2);
}

#[test]
fn an_owner_that_is_cut_off_from_etcd_stops_before_its_lease_ends() {
    let mut cluster = Cluster::start();
    let a = cluster.holding_replica("a", SHORT_LEASE).started_as_owner();
    let b = cluster.holding_replica("b", LONG_LEASE).started();
    cluster.pass_through(&a, 0..20);

    // The successor's CONNECT is held up, so that it is not the broker that stops the old owner.
    for proxy in [&b.source, &b.target] {
        proxy.set_flow(ToServer, Flow::Stall);
    }
    a.cut_off_from_etcd();
    wait_until("a takeover", || b.source.connection_count() > 0);
    cluster.publish(20..40);
    let is_idle = || (a.ack_count(), a.sent().len(), a.connection_counts()) == (20, 20, [1, 1]);
    holds_for(WATCH, "the old owner consumes nothing", is_idle);

    b.source.heal();
    b.target.heal();
    a.reconnect_to_etcd();
    cluster.wait_for_member(&a);
    cluster.publish(40..60);
    holds_for(WATCH, "the old owner stands by", is_idle);

    assert_eq!(rising_tokens(&cluster.assert_one_copy_each(60)).len(), 2);
    assert_eq!(b.sent().len(), 40);
}

/// The target's connection outlasts the lease here, and only the fence keeps it from sending.
#[test]
fn a_deposed_owner_starts_no_send_on_a_session_that_is_not_exclusive() {
    let broker = Mosquitto::setup().receive_maximum(5).start();
    let cluster = Cluster::around(broker, Etcd::start());
    let a = cluster
        .holding_replica("a", SHORT_LEASE)
        .with_unfenced_target();
    let mut a = a.started_as_owner();
    cluster.pass_through(&a, 0..1);
    // Five messages fill the target's window, and the others wait for a place in it.
    a.target.set_flow(ToClient, Flow::Stall);
    cluster.publish(1..20);
    cluster.subscriber.wait_for_messages(6);
    a.cut_off_from_etcd();
    a.wait_until_deposed();

    a.target.heal();
    holds_for(WATCH, "it starts nothing", || {
        (a.ack_count(), a.sent().len()) == (1, 6)
    });

    a.reconnect_to_etcd();
    let received = cluster.subscriber.wait_for_numbers(0..20);
    assert_in_order_per_key(&received);
    assert_eq!(rising_tokens(&received).len(), 2);
}

#[test]
fn a_deposed_owner_sends_nothing_when_its_target_returns() {
    let cluster = Cluster::start();
    let a = cluster
        .holding_replica("a", SHORT_LEASE)
        .with_unfenced_target();
    let mut a = a.started_as_owner();
    let b = cluster
        .holding_replica("b", LONG_LEASE)
        .with_unfenced_target()
        .started();
    a.target
        .set_flow(ToServer, Flow::SwallowOnly(Kind::Publish));
    cluster.publish(0..20);
    a.target.wait_for_frames(ToServer, Kind::Publish, 20);
    a.cut_off_from_etcd();
    a.wait_until_deposed();
    cluster.subscriber.wait_for_numbers(0..20);

    a.target.cut();
    a.target.heal();
    holds_for(3 * WATCH, "it sends nothing again", || a.sent().len() == 20);

    cluster.assert_one_copy_each(20);
    assert_eq!(b.sent().len(), 20);
}

#[test]
fn the_owner_keeps_its_lease_when_the_member_that_it_uses_dies() {
    let mut cluster = Cluster::around(Mosquitto::start(), Etcd::setup().members(3).start());
    // A follower, because an election may rightly outlast a short lease.
    let follower = (cluster.etcd.leader() + 1) % 3;
    let a = cluster
        .holding_replica("a", SHORT_LEASE)
        .calling_first(follower);
    let a = a.started_as_owner();

    cluster.etcd.kill(follower);
    let count = cluster.under_load(|| {
        holds_for(SHORT_LEASE + WATCH, "it stays connected", || {
            a.connection_counts() == [1, 1]
        });
    });

    assert_eq!(rising_tokens(&cluster.assert_one_copy_each(count)).len(), 1);
}

#[test]
fn sessions_still_move_after_the_leader_of_etcd_dies() {
    let mut cluster = Cluster::around(Mosquitto::start(), Etcd::setup().members(3).start());
    let leader = cluster.etcd.leader();
    let [a, b] = ["a", "b"].map(|name| {
        cluster
            .holding_replica(name, LONG_LEASE)
            .calling_first(leader)
    });
    let (mut a, b) = (a.started_as_owner(), b.started());

    cluster.etcd.kill(leader);
    cluster.pass_through(&a, 0..20);
    // It tries only once to give up its lease, so the election must be over.
    cluster.etcd.entries();
    a.router.stop();
    cluster.pass_through(&b, 20..40);

    assert_eq!(rising_tokens(&cluster.assert_one_copy_each(40)).len(), 2);
}

#[test]
fn nothing_is_consumed_while_all_of_etcd_is_away_and_nothing_is_lost() {
    // A restart also ends every login.
    let mut cluster = Cluster::around(
        Mosquitto::start(),
        Etcd::setup().tls().password("router", "s3cret").start(),
    );
    let [a, b, mut late] =
        ["a", "b", "late"].map(|name| cluster.holding_replica(name, SHORT_LEASE));
    let (mut a, mut b) = (a.started_as_owner(), b.started());
    cluster.pass_through(&a, 0..20);

    cluster.etcd.kill(0);
    late.router.spawn();
    a.wait_until_deposed();
    cluster.publish(20..40);
    holds_for(WATCH, "no replica consumes", || {
        cluster.subscriber.received().len() == 20
    });
    cluster.etcd.restart();

    assert_eq!(rising_tokens(&cluster.assert_one_copy_each(40)).len(), 2);
    late.router.wait_until_ready();
    for replica in [&mut a, &mut b, &mut late] {
        cluster.wait_for_member(replica);
        let process = replica.router.process();
        assert!(process.is_running() && !process.log().contains("s3cret"));
    }
    cluster.assert_no_eviction();
}
