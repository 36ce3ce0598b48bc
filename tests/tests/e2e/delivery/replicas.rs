//! What a replica has spilled, when it crashes or stops.

use serde_json::json;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::Kind;
use shardbridge_tests::{Flow, Signal, wait_for, wait_until};

use super::status;
use crate::cluster::rig::{Cluster, LONG_LEASE, Replica, SHORT_LEASE};
use crate::rig::assert_in_order;

/// Leaves the numbers below `count` in the outbox of `owner`, whose target stays frozen.
fn spill(cluster: &Cluster, owner: &Replica, count: usize) {
    owner.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    owner.target.set_flow(ToServer, Flow::Stall);
    cluster.publish(0..count);
    owner.source.wait_for_frames(ToServer, Kind::PubAck, count);
}

#[test]
fn a_restart_on_its_own_directory_takes_the_sessions_back_long_before_the_lease_ends() {
    let cluster = Cluster::start();
    let mut a = cluster.replica("a", LONG_LEASE).started_as_owner();
    let b = cluster.replica("b", LONG_LEASE).started();
    spill(&cluster, &a, 100);

    a.router.kill();
    a.target.go_down();
    a.target.heal();
    a.router.start();
    cluster.publish(100..200);

    assert_in_order(&cluster.subscriber.wait_for_numbers(0..200));
    assert_eq!(b.connection_counts(), [0, 0]);
}

#[test]
fn a_stopping_owner_delivers_what_it_spilled() {
    let cluster = Cluster::start();
    let mut a = cluster.replica("a", LONG_LEASE).started_as_owner();
    let _b = cluster.replica("b", LONG_LEASE).started();
    spill(&cluster, &a, 3000);

    a.target.heal();
    cluster.subscriber.wait_for_numbers(0..1);
    a.router.process().signal(Signal::TERM);

    assert!(a.router.process().finish().stderr.contains("in_outbox=0"));
    assert_in_order(&cluster.subscriber.wait_for_numbers(0..3000));
}

#[test]
fn any_replica_names_a_backlog_on_a_dead_one_until_it_is_forgotten() {
    let mut cluster = Cluster::start();
    let mut a = cluster.replica("a", SHORT_LEASE).started_as_owner();
    let b = cluster.replica("b", LONG_LEASE).started();
    let stranded = || status(&b.router)["cluster"]["stranded"].take();
    spill(&cluster, &a, 100);
    wait_until("the backlog to be noted", || {
        (cluster.etcd.entries().iter()).any(|entry| entry.value.ends_with("forward 100"))
    });
    assert_eq!(stranded(), json!([]));

    a.router.kill();

    let backlog = wait_for("a stranded backlog", || stranded().get(0).cloned());
    assert_eq!(
        (&backlog["instance_id"], &backlog["bindings"]),
        (&json!("a"), &json!([{"id": "forward", "messages": 100}]))
    );
    assert!(
        b.router
            .execute(&["status"])
            .stdout
            .contains("100 messages stranded on replica \"a\"")
    );

    assert_eq!(b.router.execute(&["forget-backlog", "b"]).code, Some(1));
    b.router.succeed(&["forget-backlog", "a"]);
    wait_until("it to be forgotten", || stranded() == json!([]));
}
