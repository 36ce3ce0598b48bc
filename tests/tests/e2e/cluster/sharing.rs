//! Healthy replicas share the exclusive sessions, and hand them over without a duplicate.

use serde_json::json;
use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::mqtt::Kind;
use shardbridge_tests::{Config, Io, Router, holds_for, on_each_driver, wait_until};

use super::rig::{
    Cluster, KEYS, LONG_LEASE, Replica, WATCH, client_ids, connected_ids, repeated,
    rising_direct_tokens, topics,
};
use crate::rig::{Rig, numbered};

#[test]
fn three_replicas_deliver_one_copy_of_each_message() {
    let mut cluster = Cluster::start();
    // The target has the same client id everywhere, so only the source's owner may connect to it.
    let mut replicas = ["a", "b", "c"].map(|name| {
        let replica = cluster.replica(name, LONG_LEASE);
        replica.with(|config| config.remove("sessions.target.session_mode"))
    });
    for replica in &mut replicas {
        replica.router.spawn();
    }
    for replica in &mut replicas {
        replica.router.wait_until_ready();
    }
    wait_until("the owner to subscribe", || {
        replicas.iter().any(|it| it.subscription_count() > 0)
    });

    cluster.publish(0..2000);
    cluster.subscriber.wait_for_numbers(0..2000);
    holds_for(WATCH, "no copy follows", || {
        cluster.subscriber.received().len() == 2000
    });

    assert_eq!(
        rising_direct_tokens(&cluster.assert_one_copy_each(2000)).len(),
        1
    );
    let mut connections = replicas.each_ref().map(Replica::connection_counts);
    connections.sort_unstable();
    assert_eq!(connections, [[0, 0], [0, 0], [1, 1]]);
    cluster.assert_no_eviction();
}

/// A replica with a route for each topic, between two exclusive sessions of the route's own.
fn replica_with_lanes(cluster: &Cluster, name: &str) -> Replica {
    let replica = cluster.replica(name, LONG_LEASE);
    let urls = [replica.source.url(), replica.target.url()];
    let add_lane = |mut config: Config, lane: usize| {
        let [source, target] = ["source", "target"].map(|end| format!("{end}-{lane}"));
        for (id, url) in [&source, &target].into_iter().zip(&urls) {
            config = config
                .set(&format!("sessions.{id}.transport"), "mqtt")
                .set(&format!("sessions.{id}.session_mode"), "exclusive")
                .session(id, "broker_url", url.as_str())
                .session(id, "client_id", id.as_str());
        }
        let id = format!("lane-{lane}");
        let filter = topics(&format!("in/{lane}"));
        config
            .set(&format!("receivers.{id}.session_id"), source)
            .set(&format!("receivers.{id}.topics"), filter)
            .set(&format!("senders.{id}.session_id"), target)
            .set(&format!("bindings.{id}.sender_id"), id.as_str())
            .set(&format!("bindings.{id}.address"), format!("out/{lane}"))
            .set(&format!("routes.{id}.receiver_id"), id.as_str())
            .set(&format!("routes.{id}.bindings"), json!([id]))
    };
    replica.with(|config| {
        let sections = ["sessions", "receivers", "senders", "bindings", "routes"];
        let empty = (sections.iter()).fold(config, |config, name| config.set(name, json!([])));
        (0..KEYS).fold(empty, add_lane)
    })
}

/// Waits until the replicas have equal shares, each with both ends of its routes, and have sent on them.
#[track_caller]
fn wait_for_even_spread(replicas: &[&Replica]) {
    wait_until("the sessions to spread evenly", || {
        replicas.iter().all(|replica| {
            let sources = connected_ids(&replica.source);
            let targets = sources.iter().map(|id| id.replace("source", "target"));
            sources.len() == KEYS / replicas.len() && targets.eq(connected_ids(&replica.target))
        })
    });
    for replica in replicas {
        replica.wait_for_more_sends(50);
    }
}

#[test]
fn sessions_spread_evenly_as_replicas_join_and_leave() {
    let mut cluster = Cluster::start();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| replica_with_lanes(&cluster, name));
    a.router.start();
    wait_until("every route to subscribe", || {
        a.subscription_count() == KEYS
    });

    let count = cluster.under_load(|| {
        wait_for_even_spread(&[&a]);
        b.router.start();
        wait_for_even_spread(&[&a, &b]);
        c.router.start();
        wait_for_even_spread(&[&a, &b, &c]);
        a.router.stop();
        wait_for_even_spread(&[&b, &c]);
    });

    let received = cluster.assert_one_copy_each(count);
    let tenures = |lane| {
        let topic = format!("out/{lane}");
        rising_direct_tokens(received.iter().filter(|message| message.topic == topic)).len()
    };
    let moves = (0..KEYS).map(tenures).sum::<usize>() - KEYS;
    assert_eq!(moves, 3 + 2 + 2, "no route moves without need");
    cluster.assert_no_eviction();
}

on_each_driver!(sigterm_hands_over_without_a_duplicate);

fn sigterm_hands_over_without_a_duplicate(io: Io) {
    let mut cluster = Cluster::start();
    let [a, b] = ["a", "b"].map(|name| {
        cluster
            .replica(name, LONG_LEASE)
            .run_as(|router| router.io(io))
    });
    let (mut a, mut b) = (a.started_as_owner(), b.started());

    // A rolling restart.
    let count = cluster.under_load(|| {
        a.wait_for_more_sends(100);
        a.router.stop();
        b.wait_for_more_sends(100);
        a.router.start();
        b.router.stop();
        a.wait_for_more_sends(100);
    });

    assert_eq!(
        rising_direct_tokens(&cluster.assert_one_copy_each(count)).len(),
        3
    );
    cluster.assert_no_eviction();
}

#[test]
fn a_shared_subscription_runs_everywhere_and_only_the_owner_sends_as_itself() {
    let mut cluster = Cluster::start();
    let [a, b] = ["a", "b"].map(|name| {
        let share = |config: Config| {
            config
                .remove("sessions.source.session_mode")
                .session("source", "client_id", format!("source-{name}"))
                .set("receivers.in.topics", topics("$share/routers/in/#"))
        };
        cluster.replica(name, LONG_LEASE).with(share)
    });
    let a = a.started();
    a.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
    let b = b.started();

    cluster.publish(0..200);

    let received = cluster.subscriber.wait_for_numbers(0..200);
    assert_eq!(repeated(&received), [0; 0]);
    assert_eq!(client_ids(&a.target), ["router-target"]);
    assert_eq!(client_ids(&b.target), ["router-target-drain-b"]);
    cluster.assert_no_eviction();
}

#[test]
fn a_second_replica_with_the_same_instance_id_is_refused() {
    let cluster = Cluster::start();
    let first = cluster.replica("twin", LONG_LEASE).started_as_owner();
    let mut second = cluster.replica("twin", LONG_LEASE);

    second.router.spawn();
    let refused = second.router.process().finish();

    assert_eq!(refused.code, Some(1), "{refused:?}");
    let names_it = |line: &str| line.contains("instance_id") && line.contains("twin");
    assert!(refused.stderr.lines().any(names_it), "{refused:?}");
    assert_eq!(second.connection_counts(), [0, 0]);
    cluster.pass_through(&first, 0..20);
    assert_eq!(first.connection_counts(), [1, 1]);
}

#[test]
fn the_embedded_token_rises_across_restarts() {
    let rig = Rig::start();
    let mut router = Router::new((rig.config()).set("sessions.source.session_mode", "exclusive"));

    for (run, end) in [Router::stop, Router::kill, Router::stop]
        .iter()
        .enumerate()
    {
        router.start();
        let numbers = run * 10..run * 10 + 10;
        rig.publisher.publish_all(numbered(numbers.clone(), 2));
        rig.subscriber.wait_for_numbers(numbers);
        end(&mut router);
    }

    assert_eq!(rising_direct_tokens(&rig.subscriber.received()).len(), 3);
}
