//! Managed subscriptions: filters that leave the config also leave the broker.

use serde_json::{Value, json};
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::mqtt::{Kind, Message, Mosquitto};
use shardbridge_tests::{Config, Flow, Io, Router, on_each_driver, wait_until};

use crate::rig::{Rig, assert_reason, numbers};

on_each_driver!(a_changed_filter_leaves_the_broker);

fn config(rig: &Rig, filter: &str) -> Config {
    rig.config()
        .set("receivers.in.topics", json!([{"topic": filter}]))
}

/// The lines of `subscriptions list`, each as `FILTER STATE STORE`.
fn listed(router: &Router) -> Vec<String> {
    let rows = router.succeed(&["subscriptions", "list", "--json"]);
    let brief = |row: &Value| {
        let cells = ["filter", "state", "store"].map(|key| row[key].as_str().unwrap());
        cells.join(" ")
    };
    rows.json_lines().iter().map(brief).collect()
}

#[track_caller]
fn wait_for_list(router: &Router, expected: &[&str]) {
    wait_until(&format!("the ledger lists {expected:?}"), || {
        listed(router) == expected
    });
}

/// The broker keeps one publisher's order, so it would send the router `a/new` before `b/new`.
#[track_caller]
fn assert_b_flows_and_a_is_gone(rig: &Rig) {
    rig.publisher.publish_all([
        Message::numbered("a/new", 99),
        Message::numbered("b/new", 100),
    ]);
    assert_eq!(numbers(&rig.subscriber.wait_for_numbers(100..101)), [100]);
    let sent = rig.source.frames(ToClient, Kind::Publish);
    assert!(sent.iter().all(|frame| frame.topic() != "a/new"));
}

#[track_caller]
fn assert_only_dead_letter_is_from_a(router: &Router) {
    let [entry] = &router.wait_for_dead_letters(1)[..] else {
        panic!("there is more than one dead letter");
    };
    assert_eq!(entry["message"]["source"], "a/queued");
    assert_reason(entry, "unmatched", "no receiver");
}

fn change_filter(io: Io, rig: &Rig, version: &str, old_filter: &str) {
    let config = |filter| config(rig, filter).session("source", "protocol_version", version);
    let mut router = Router::new(config(old_filter)).io(io).started();
    router.stop();
    rig.publisher.publish(Message::numbered("a/queued", 0));
    router.write_config(config("b/#"));
    let leftover = format!("{old_filter} leftover embedded");
    assert_eq!(listed(&router), [&leftover, "b/# unrecorded embedded"]);

    router.start();

    assert_b_flows_and_a_is_gone(rig);
    assert_only_dead_letter_is_from_a(&router);
    router.stop();
    assert_eq!(listed(&router), ["b/# current embedded"]);
}

fn a_changed_filter_leaves_the_broker(io: Io) {
    change_filter(io, &Rig::start(), "v5", "a/#");
}

#[test]
fn a_changed_filter_leaves_the_broker_in_mqtt_3_1_1() {
    change_filter(Io::Auto, &Rig::start(), "v3.1.1", "a/#");
}

mod conda {
    use super::*;

    #[test]
    fn a_shared_filter_leaves_its_group() {
        let rig = Rig::around(Mosquitto::setup().conda_build().start());
        change_filter(Io::Auto, &rig, "v5", "$share/routers/a/#");
    }
}

#[test]
fn what_is_queued_for_a_narrowed_filter_is_delivered_if_it_still_matches() {
    let rig = Rig::start();
    let mut router = Router::new(config(&rig, "a/#")).started();
    router.stop();
    rig.publisher.publish_all([
        Message::numbered("a/queued", 0),
        Message::numbered("a/kept", 1),
    ]);

    router.write_config(config(&rig, "a/kept"));
    router.start();

    assert_eq!(numbers(&rig.subscriber.wait_for_numbers(1..2)), [1]);
    assert_only_dead_letter_is_from_a(&router);
}

#[test]
fn an_unsubscribe_that_a_crash_loses_is_sent_at_the_next_start() {
    let rig = Rig::start();
    let mut router = Router::new(config(&rig, "a/#")).started();
    router.stop();
    router.write_config(config(&rig, "b/#"));
    rig.source
        .set_flow(ToServer, Flow::SwallowOnly(Kind::Unsubscribe));
    router.spawn();
    rig.source.wait_for_frames(ToServer, Kind::Unsubscribe, 1);
    router.kill();
    assert_eq!(
        listed(&router),
        ["a/# leftover embedded", "b/# current embedded"]
    );

    rig.source.heal();
    router.start();

    assert_b_flows_and_a_is_gone(&rig);
}

#[test]
fn a_session_that_loses_its_last_receiver_is_cleaned_up() {
    let rig = Rig::start();
    let config = config(&rig, "a/#")
        .on_one_connection()
        .set("sessions.source.session_mode", "persistent");
    let mut router = Router::new(config.clone()).started();
    router.stop();
    rig.publisher.publish(Message::numbered("a/queued", 0));

    let config = config
        .set("sessions.other.transport", "mqtt")
        .session("other", "broker_url", rig.target.url())
        .session("other", "client_id", "router-other")
        .set("receivers.in.session_id", "other")
        .set("receivers.in.topics", json!([{"topic": "b/#"}]));
    router.write_config(config);
    router.start();

    wait_for_list(&router, &["b/# current embedded"]);
    assert_b_flows_and_a_is_gone(&rig);
    assert_only_dead_letter_is_from_a(&router);
}

/// A router for `b/#` with an empty ledger, whose session is subscribed to `a/#`.
fn heir(rig: &Rig) -> Router {
    Router::new(config(rig, "a/#")).started().stop();
    Router::new(config(rig, "b/#"))
}

#[test]
fn a_filter_that_is_seeded_before_the_first_start_is_removed() {
    let rig = Rig::start();
    let mut router = heir(&rig);
    assert_eq!(listed(&router), ["b/# unrecorded embedded"]);
    assert!(!router.directory().join("shardbridge-data").exists());

    let seeded = router.succeed(&["subscriptions", "seed", "a/#"]);
    assert!(seeded.stderr.contains("1 filter, 1 of them new"));
    router.succeed(&["subscriptions", "seed"]);
    assert_eq!(
        router.succeed(&["subscriptions", "list"]).stdout,
        "SESSION  CLIENT ID      FILTER  STATE     STORE\n\
         source   router-source  a/#     leftover  embedded\n\
         source   router-source  b/#     current   embedded\n"
    );
    router.start();

    assert_b_flows_and_a_is_gone(&rig);
}

#[test]
fn a_filter_that_is_seeded_while_the_router_runs_is_removed_on_the_same_connection() {
    let rig = Rig::start();
    let router = heir(&rig).started();
    rig.publisher.publish(Message::numbered("a/queued", 0));
    assert_only_dead_letter_is_from_a(&router);

    // More than one request to the router holds.
    let absent = Vec::from_iter((0..300).map(|number| format!("x/{number:0300}")));
    let mut arguments = vec!["subscriptions", "seed", "--session", "source", "a/#"];
    arguments.extend(absent.iter().map(String::as_str));
    router.succeed(&arguments);

    wait_for_list(&router, &["b/# current embedded"]);
    assert_b_flows_and_a_is_gone(&rig);
    assert_eq!(rig.source.connection_count(), 2);
}

#[test]
fn a_bad_seed_changes_nothing_and_another_client_id_orphans_a_good_one() {
    let config = Config::mqtt_to_mqtt("tcp://127.0.0.1:1", "tcp://127.0.0.1:1");
    let router = Router::new(config.clone());
    for (arguments, cause) in [
        (["a/#", "#/a"], "`#` must be the last level"),
        (["--session", "target"], "--session: \"source\""),
    ] {
        let refused = router.execute(&[&["subscriptions", "seed"], &arguments[..]].concat());
        assert!(
            refused.code == Some(2) && refused.stderr.contains(cause),
            "{refused:?}"
        );
    }

    router.succeed(&["subscriptions", "seed"]);
    router.write_config(config.session("source", "client_id", "zone-2"));
    assert_eq!(
        listed(&router),
        ["in/# orphaned embedded", "in/# unrecorded embedded"]
    );
}

#[test]
fn an_exclusive_session_takes_its_ledger_to_another_data_directory() {
    let (rig, mut etcd) = (Rig::start(), Etcd::start());
    let replica = |filter| {
        let config = config(&rig, filter).set("sessions.source.session_mode", "exclusive");
        Router::new(config.set("stores.lease", etcd.lease_store("5s")))
    };
    let (mut first, mut second, bystander) = (replica("a/#"), replica("b/#"), replica("b/#"));
    first.start();
    rig.source.wait_for_frames(ToClient, Kind::SubAck, 1);
    first.stop();
    rig.publisher.publish(Message::numbered("a/queued", 0));
    assert_eq!(
        listed(&second),
        ["a/# leftover etcd", "b/# unrecorded etcd"]
    );

    second.start();

    wait_for_list(&second, &["b/# current etcd"]);
    assert_b_flows_and_a_is_gone(&rig);
    assert_only_dead_letter_is_from_a(&second);

    // The owner finds what is seeded on another host.
    bystander.succeed(&["subscriptions", "seed", "c/#"]);
    rig.source.wait_for_frames(ToClient, Kind::UnsubAck, 2);
    second.stop();
    let key = "shardbridge/v1/test/subscriptions/source/router-source";
    let mut entries = etcd.entries().into_iter();
    let page = entries.find(|entry| entry.key == key).unwrap();
    let stored = r#"{"format":1,"session":"source","identity":"router-source","entries":["b/#"]}"#;
    assert_eq!((&*page.value, page.lease), (stored, 0));
}
