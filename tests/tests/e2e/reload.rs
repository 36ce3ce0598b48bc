//! Changing the config of a running router.

mod http;
mod load;
mod mqtt;
mod secrets;

use std::ops::Range;

use serde_json::{Value, json};
use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::mqtt::Message;
use shardbridge_tests::{Config, Finished, Flow, Process, Router, Signal, free_port, shardbridge};

use crate::rig::{Audit, Rig, assert_in_order_per_key, numbered, numbers};
use crate::stdio::stdio_to_stdio;

/// Applies `config`, and returns the lines that name the links which changed.
#[track_caller]
fn reload(router: &Router, config: &Config) -> Vec<String> {
    router.write_config(config);
    let finished = router.succeed(&["reload"]);
    assert!(!finished.stderr.contains("not up yet"), "{finished:?}");
    let mut lines: Vec<_> = finished.stdout.lines().map(String::from).collect();
    assert_eq!(lines.pop().as_deref(), Some("reloaded"));
    lines
}

/// `reload --data-dir`, which leaves all checks to the router.
fn reload_by_data_dir(router: &Router, arguments: &[&str]) -> Finished {
    let mut command = shardbridge();
    command.current_dir(router.directory());
    command.args(["reload", "--data-dir", "shardbridge-data"]);
    Process::spawn("shardbridge", command.args(arguments)).finish()
}

#[track_caller]
fn assert_refused(finished: &Finished, mentions: &[&str]) {
    assert_eq!(finished.code, Some(2), "{finished:?}");
    for text in mentions {
        assert!(finished.stderr.contains(text), "no {text:?}: {finished:?}");
    }
}

fn status(router: &Router) -> Value {
    router.succeed(&["status", "--json"]).json_lines().remove(0)
}

fn pass_through(rig: &Rig, range: Range<usize>) {
    rig.publisher.publish_all(numbered(range.clone(), 4));
    rig.subscriber.wait_for_numbers(range);
}

fn connection_counts(rig: &Rig) -> [usize; 2] {
    [&rig.source, &rig.target].map(|proxy| proxy.connection_count())
}

#[test]
fn a_bad_config_is_refused_with_every_error_while_the_old_runs_on() {
    let rig = Rig::start();
    let mut router = Router::new(rig.config()).started();
    let bad = (0..100).fold(rig.config().address("elsewhere"), |config, number| {
        config.policy(&format!("wrong_{number}"), 1)
    });
    router.write_config(bad);

    let mentions = ["bridge.yaml:", "wrong_0", "wrong_99"];
    router.process().signal(Signal::HUP);
    router.process().wait_for_log("the reload is refused");
    assert!(router.process().log().contains("wrong_99"));
    assert_refused(&router.execute(&["reload"]), &mentions);
    assert_refused(&reload_by_data_dir(&router, &[]), &mentions);

    // As an editor may leave it for a moment.
    router.write_config("");
    assert_refused(&reload_by_data_dir(&router, &[]), &["bridge.yaml"]);
    let file = router.directory().join("bridge.yaml");
    std::fs::rename(&file, file.with_extension("old")).unwrap();
    assert_refused(&reload_by_data_dir(&router, &[]), &["cannot read"]);
    router.write_config(rig.config().address("elsewhere"));
    let other = reload_by_data_dir(&router, &["-c", "bridge.old"]);
    assert_refused(&other, &["another file", "bridge.yaml"]);

    pass_through(&rig, 0..10);
    assert_eq!(connection_counts(&rig), [1, 1]);
}

#[test]
fn what_needs_a_restart_is_named() {
    let config = stdio_to_stdio("old");
    let mut router = Router::new(&config);
    assert_eq!(router.execute(&["reload"]).code, Some(1));
    router.start();

    let settings = config.clone().set("bridge.shards", 3);
    router.write_config(settings.set("bridge.memory_budget", "1MiB"));
    let keys = ["`bridge.shards` needs a restart", "`bridge.memory_budget`"];
    assert_refused(&router.execute(&["reload"]), &keys);
    let renamed = (config.clone().set("senders.out.id", "renamed"))
        .set("bindings.forward.sender_id", "renamed");
    router.write_config(renamed);
    assert_refused(&router.execute(&["reload"]), &["stdio", "restart"]);

    assert!(reload(&router, &config.address("new")).is_empty());
    router.process().write_stdin("{}\n");
    assert_eq!(router.process().finish().json_lines()[0]["address"], "new");
}

#[test]
fn status_follows_the_new_config() {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    let router = Router::new(rig.config()).started();
    let ids = |list: &str, key: &str| -> Vec<Value> {
        let status = status(&router);
        let entries = status[list].as_array().unwrap().iter();
        entries.map(|entry| entry[key].clone()).collect()
    };
    let route = |id, binding| json!({"id": id, "receiver_id": "in", "bindings": [binding]});
    let config = rig.config().with_audit_binding(&audit.target.url());
    let routes = json!([route("first", "audit"), route("main", "forward")]);

    let changes = reload(&router, &config.clone().set("routes", routes));
    assert_eq!(changes, [r#"added session "audit""#]);
    assert_eq!(ids("routes", "id"), ["first", "main"]);

    let changes = reload(
        &router,
        &config.set("routes", json!([route("first", "audit")])),
    );
    assert_eq!(changes, [r#"removed session "target""#]);
    assert_eq!(ids("routes", "id"), ["first"]);
    assert_eq!(
        ids("links", "name"),
        [r#"session "audit""#, r#"session "source""#]
    );
    rig.publisher.publish_all(numbered(0..4, 1));
    audit.subscriber.wait_for_numbers(0..4);
    assert!(rig.subscriber.received().is_empty());
}

#[test]
fn a_wrong_broker_url_is_put_right_with_messages_waiting() {
    for mode in ["direct_hold", "shared_outbox"] {
        let rig = Rig::start();
        let right = rig.config().set("routes.main.delivery_mode", mode);
        let nowhere = format!("tcp://127.0.0.1:{}", free_port());
        let router = Router::new(right.clone().session("target", "broker_url", nowhere)).started();
        rig.publisher.publish_all(numbered(0..200, 4));
        rig.wait_for_source_publishes(200);

        assert_eq!(reload(&router, &right), [r#"reconnected session "target""#]);

        pass_through(&rig, 200..210);
        let received = rig.subscriber.wait_for_numbers(0..210);
        assert_in_order_per_key(&received);
        assert_eq!((received.len(), connection_counts(&rig)), (210, [1, 1]));
    }
}

#[test]
fn an_exclusive_session_is_added_and_changed() {
    add_and_change_an_exclusive_session(|config| config);
}

#[test]
fn an_exclusive_session_is_added_and_changed_on_etcd() {
    let etcd = Etcd::start();
    add_and_change_an_exclusive_session(|config| {
        config
            .set("stores.lease", etcd.lease_store("30s"))
            .policy("allow_unfenced", true)
    });
}

fn add_and_change_an_exclusive_session(with_store: impl Fn(Config) -> Config) {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    let alone = (with_store(rig.config()).with_audit_binding(&audit.target.url()))
        .set("sessions.target.session_mode", "exclusive")
        .set("routes.main.bindings", json!(["audit"]));
    let router = Router::new(&alone).started();
    let token = || status(&router)["cluster"]["sessions"][0]["token"].as_u64();
    assert_eq!(token(), None);

    let added = alone
        .set(
            "receivers.own",
            json!({"id": "own", "session_id": "target", "topics": [{"topic": "own/#"}]}),
        )
        .set(
            "routes.own",
            json!({"id": "own", "receiver_id": "own", "bindings": ["forward"]}),
        );
    assert_eq!(reload(&router, &added), [r#"added session "target""#]);
    let fence_of = |number| {
        let message = Message::numbered("own/0", number);
        rig.publisher.publish(message);
        let received = rig.subscriber.wait_for_numbers(number..number + 1);
        received[number]
            .header_value("x-bridge.fence")?
            .parse::<u64>()
            .ok()
    };
    let first = token();
    assert!(first.is_some());
    assert_eq!(fence_of(0), first);

    let changed = added.session("target", "keep_alive", "20s");
    assert_eq!(
        reload(&router, &changed),
        [r#"reconnected session "target""#]
    );
    assert_eq!(fence_of(1), first);

    // A route that joins a second exclusive session to it makes a new group, with a new token.
    let joined = (changed.set("sessions.source.session_mode", "exclusive"))
        .set("routes.main.bindings", json!(["forward"]));
    reload(&router, &joined);
    assert!(token() > first);
    assert_eq!(fence_of(2), token());
    pass_through(&rig, 3..4);
    assert_eq!(numbers(&rig.subscriber.received()), [0, 1, 2, 3]);
}

#[test]
fn a_stop_does_not_wait_for_a_reload() {
    let rig = Rig::start();
    let config = rig.config().set("bridge.shutdown_timeout", "200ms");
    let mut router = Router::new(&config).started();
    pass_through(&rig, 0..1);
    rig.wait_for_source_acks(1);
    rig.target.set_flow(ToClient, Flow::Swallow);
    pass_through(&rig, 1..2);

    // The source's old connection now waits for a message that never settles.
    router.write_config(config.session("source", "keep_alive", "20s"));
    router.process().signal(Signal::HUP);
    router.process().wait_for_log("reloading");
    router.stop();

    assert_eq!(connection_counts(&rig), [1, 1]);
    rig.target.heal();
    router.start();
    assert_eq!(numbers(&rig.subscriber.wait_for_messages(3)), [0, 1, 1]);
}
