//! A backlog in PostgreSQL outlives its host.

use serde_json::{Value, json};
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::mqtt::{Kind, Message};
use shardbridge_tests::postgres::Postgres;
use shardbridge_tests::{Config, Proxy, Router, Signal, holds_for, wait_until};

use super::rig::{KEYS, WATCH, repeated};
use crate::rig::{Rig, assert_in_order, numbered};

fn status(router: &Router) -> Value {
    router.succeed(&["status", "--json"]).json_lines().remove(0)
}

fn exclusive(rig: &Rig, stores: Value, name: &str) -> Config {
    (rig.config()
        .set("stores", stores)
        .set("bridge.instance_id", name))
    .set("sessions.source.session_mode", "exclusive")
    .set("sessions.target.session_mode", "exclusive")
}

/// An owner that has subscribed, and its standby.
fn owner_and_standby(rig: &Rig, stores: &Value) -> [Router; 2] {
    let replica = |name| Router::new(exclusive(rig, stores.clone(), name)).started();
    let owner = replica("a");
    rig.source.wait_for_frames(ToClient, Kind::SubAck, 1);
    [owner, replica("b")]
}

fn wait_for_backlog(router: &Router, replica: &str, messages: u64) {
    wait_until("the backlog to be seen", || {
        let backlogs = &status(router)["cluster"]["outbox"]["backlogs"];
        backlogs[0]["instance_id"] == replica
            && backlogs[0]["messages"].as_u64() >= Some(messages)
            && backlogs[1].is_null()
    });
}

#[test]
fn a_new_owner_delivers_the_backlog_of_a_frozen_one_and_of_a_destroyed_one_first() {
    let (rig, mut primary) = (Rig::start(), Postgres::start());
    let standby = primary.add_standby();
    let [mut a, mut b] = owner_and_standby(
        &rig,
        &Postgres::stores(&[primary.port(), standby.port()], "3s"),
    );
    rig.build_backlog(numbered(0..100, KEYS));
    wait_for_backlog(&b, "a", 100);

    a.process().pause();
    rig.build_backlog(numbered(100..200, KEYS));
    a.process().signal(Signal::CONT);
    wait_for_backlog(&a, "b", 200);
    wait_until("the old owner to let go", || status(&a)["in_outbox"] == 0);

    b.kill();
    drop(b);
    primary.crash();
    standby.sql("SELECT pg_promote()");
    rig.publisher.publish_all(numbered(200..300, KEYS));
    rig.target.heal();
    assert_in_order(&rig.subscriber.wait_for_numbers(0..300));
    wait_until("the database to be empty", || {
        standby.sql("SELECT count(*) FROM shardbridge_parts") == "0"
    });
}

#[test]
fn every_store_works_through_a_pooler() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let (_pooler, port) = server.add_pooler();
    let replica = |name| {
        let config = exclusive(&rig, Postgres::stores(&[port], "3s"), name);
        Router::new(config.address("out/{source[1]}")).started()
    };
    let mut a = replica("a");
    rig.source.wait_for_frames(ToClient, Kind::SubAck, 1);
    let b = replica("b");
    rig.build_backlog(numbered(0..100, KEYS).chain([Message::new("in", "no second level")]));

    a.kill();
    rig.publisher.publish_all(numbered(100..200, KEYS));
    rig.target.heal();

    assert_in_order(&rig.subscriber.wait_for_numbers(0..200));
    assert_eq!(b.wait_for_dead_letters(1)[0]["source"], "in");
}

#[test]
fn a_stopping_owner_hands_its_backlog_on_without_a_duplicate() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let [mut a, b] = owner_and_standby(&rig, &Postgres::stores(&[server.port()], "120s"));
    rig.publisher.publish_all(numbered(0..50, KEYS));
    rig.wait_for_source_acks(50);
    rig.build_backlog(numbered(50..150, KEYS));
    a.stop();
    wait_for_backlog(&b, "b", 100);
    assert!(
        b.succeed(&["status"])
            .stdout
            .contains("100 waiting here, 100 in the cluster")
    );
    rig.target.heal();
    rig.publisher.publish_all(numbered(150..200, KEYS));
    let received = rig.subscriber.wait_for_numbers(0..200);
    assert_in_order(&received);
    assert_eq!(repeated(&received), [0; 0]);
}

#[test]
fn a_replica_without_an_owner_takes_over_a_dead_ones_backlog_and_sees_its_dead_letters() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let member = |name: &str| {
        let config = (rig
            .config()
            .set("stores", Postgres::stores(&[server.port()], "3s")))
        .set(
            "receivers.in.topics",
            json!([{"topic": "$share/group/in/#"}]),
        )
        .address("out/{source[1]}")
        .session("source", "client_id", format!("in-{name}"))
        .session("target", "client_id", format!("out-{name}"));
        Router::new(config).started()
    };
    let mut a = member("a");
    rig.build_backlog(numbered(0..100, KEYS).chain([Message::new("in", "no second level")]));
    let b = member("b");
    a.kill();
    drop(a);
    rig.target.heal();
    assert_in_order(&rig.subscriber.wait_for_numbers(0..100));
    assert_eq!(b.wait_for_dead_letters(1)[0]["source"], "in");
    assert_eq!(status(&b)["in_dlq"], 1);
}

#[test]
fn nothing_is_acknowledged_while_the_database_is_away() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let way = Proxy::tcp(server.port());
    way.go_down();
    let router = Router::new(
        rig.config()
            .through_outbox()
            .set("stores.outbox", Postgres::store(&[way.port()])),
    )
    .started();
    for round in 0..2 {
        way.go_down();
        rig.publisher
            .publish_all(numbered(round * 10..round * 10 + 10, KEYS));
        wait_until("the route to name the cause", || {
            status(&router)["routes"][0]["stall"]
                .as_str()
                .is_some_and(|cause| cause.contains("PostgreSQL"))
        });
        holds_for(WATCH, "nothing is acknowledged", || {
            rig.source.frames(ToServer, Kind::PubAck).len() == round * 10
        });
        way.heal();
        rig.wait_for_source_acks(round * 10 + 10);
    }
    assert_in_order(&rig.subscriber.wait_for_numbers(0..20));
}

#[test]
fn a_switch_of_stores_is_refused_until_they_are_moved() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let embedded = rig.config().address("out/{source[1]}");
    let shared = embedded
        .clone()
        .set("stores", Postgres::stores(&[server.port()], "5s"))
        .remove("stores.lease");
    let mut router = Router::new(&embedded).started();
    rig.build_backlog(numbered(0..50, KEYS).chain([Message::new("in", "no second level")]));
    router.stop();

    router.write_config(&shared);
    let refused = router.execute(&["run"]);
    assert!(
        refused.code == Some(1)
            && refused.stderr.contains("50 messages")
            && refused.stderr.contains("store move"),
        "{refused:?}"
    );
    assert!(router.succeed(&["store", "move"]).stderr.contains("outbox: moved 50 messages\ndlq: moved 1 dead letter\nmanaged_subscriptions: moved 1 session"));
    router.start();
    rig.build_backlog(numbered(50..100, KEYS));
    router.stop();

    let old = router.directory().join("old.yaml");
    std::fs::write(&old, shared.to_string()).unwrap();
    router.write_config(&embedded);
    assert!(
        router
            .execute(&["run"])
            .stderr
            .contains("store move --from")
    );
    assert!(
        router
            .succeed(&["store", "move", "--from", old.to_str().unwrap()])
            .stderr
            .contains("moved 100 messages")
    );
    assert_eq!(server.sql("SELECT count(*) FROM shardbridge_parts"), "0");
    rig.target.heal();
    router.start();
    let received = rig.subscriber.wait_for_numbers(0..100);
    assert_in_order(&received);
    assert_eq!(
        (repeated(&received).len(), router.dead_letters().len()),
        (0, 1)
    );
}

#[test]
fn a_binding_cannot_both_move_with_a_session_and_stay() {
    let config = Config::mqtt_to_mqtt("tcp://127.0.0.1:1", "tcp://127.0.0.1:2")
        .set("stores.outbox", Postgres::store(&[3]))
        .set("sessions.source.session_mode", "exclusive")
        .set("receivers.lines.transport", "stdio")
        .set("routes.other.receiver_id", "lines")
        .set("routes.other.bindings", json!(["forward"]));
    let refused = Router::new(config).execute(&["check"]);
    assert!(
        refused.code == Some(2) && refused.stderr.contains("a binding of its own"),
        "{refused:?}"
    );
}

#[test]
fn a_move_does_not_succeed_while_a_live_replica_keeps_a_backlog() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let shared = rig
        .config()
        .set("stores.outbox", Postgres::store(&[server.port()]));
    let mut live = Router::new(&shared).started();
    rig.build_backlog(numbered(0..50, KEYS));
    let other = Router::new(rig.config());
    let old = other.directory().join("old.yaml");
    std::fs::write(&old, shared.to_string()).unwrap();
    let arguments = ["store", "move", "--from", old.to_str().unwrap()];

    let refused = other.execute(&arguments);
    assert!(
        refused.code == Some(1) && refused.stderr.contains("50 messages belong to replicas"),
        "{refused:?}"
    );
    live.stop();
    assert!(
        other
            .succeed(&arguments)
            .stderr
            .contains("moved 50 messages")
    );
}

#[test]
fn a_replica_whose_writes_are_slow_is_not_taken_for_dead() {
    let (rig, server) = (Rig::start(), Postgres::start());
    let config = rig
        .config()
        .set("stores.dlq", Postgres::store(&[server.port()]))
        .set("stores.outbox", Postgres::store(&[server.port()]));
    let _router = Router::new(config.address("out/{source[1]}"))
        .shards(1)
        .started();
    let poison = || Message::new("in", "no second level");
    rig.build_backlog([poison()].into_iter());
    server.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(50); RETURN NULL; END';
         CREATE TRIGGER slow BEFORE INSERT ON shardbridge_letters EXECUTE FUNCTION slow()",
    );
    rig.publisher.publish(poison());
    let is_writing =
        || server.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1";
    wait_until("the slow write", is_writing);

    let renewal = || server.sql("SELECT expires_at FROM shardbridge_holders");
    let before = renewal();
    wait_until("a renewal", || renewal() != before);
    assert!(is_writing());
}
