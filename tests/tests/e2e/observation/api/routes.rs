//! Watching and steering routes.

use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::http::{Admin, Request};
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Config, Router, holds_for, wait_for, wait_until};

use super::{assert_refused, plain, start};

fn route(admin: &Admin) -> Value {
    admin.json("status")["routes"][0].take()
}

/// The code and the body of an open probe.
fn probe(admin: &Admin, name: &str) -> (u16, Value) {
    let response = admin
        .client
        .send(&Request::get(&format!("/api/v1/monitor/{name}")));
    (response.status, response.json())
}

#[test]
fn a_paused_route_delivers_nothing_until_it_is_resumed() {
    let broker = Mosquitto::start();
    let (_router, admin) = start(&Config::mqtt_to_mqtt(&broker.url(), &broker.url()));
    let subscriber = broker.client().subscribed_to("out/#");

    assert_eq!(
        admin.post("routes/main/pause", "").json(),
        json!({"route": "main", "paused": true})
    );
    assert_eq!(route(&admin)["state"], "paused");
    broker
        .client()
        .publish_all((0..10).map(|number| Message::numbered("in/a", number)));
    holds_for(Duration::from_millis(300), "nothing is delivered", || {
        subscriber.received().is_empty()
    });

    assert_eq!(admin.post("routes/main/resume", "").json()["paused"], false);
    subscriber.wait_for_numbers(0..10);
    wait_until("the count", || route(&admin)["delivered"] == 10);
    assert_eq!(route(&admin)["state"], "running");
    assert_refused(&admin.post("routes/other/pause", ""), 404, "no route");
}

#[test]
fn readiness_follows_the_links_and_a_stall_shows_its_cause() {
    let (mut source, mut target) = (Mosquitto::start(), Mosquitto::start());
    let mut router = Router::new(Config::mqtt_to_mqtt(&source.url(), &target.url())).with_admin();
    source.stop();
    router.spawn();
    let admin = router.admin();
    let (code, health) = probe(&admin, "ready");
    assert_eq!((code, &health["status"]), (503, &json!("starting")));
    source.restart();
    wait_until("readiness", || probe(&admin, "ready").0 == 200);

    target.stop();
    source.client().publish(Message::numbered("in/a", 0));
    let stalled = wait_for("a stall", || {
        Some(route(&admin)).filter(|route| route["state"] == "stalled")
    });
    let cause = stalled["stall"].as_str().unwrap();
    assert!(
        cause.contains("forward") && cause.contains("target"),
        "{cause}"
    );
    let (code, health) = probe(&admin, "ready");
    assert_eq!((code, &health["status"]), (200, &json!("degraded")));
    assert_eq!(health["routes_stalled"], json!(["main"]));
    assert_eq!(
        health["links_down"].as_array().unwrap().len(),
        1,
        "{health}"
    );
    assert_eq!(probe(&admin, "live"), (200, json!({"status": "live"})));

    target.restart();
    wait_until("the delivery", || route(&admin)["delivered"] == 1);
    assert_eq!(route(&admin)["stall"], Value::Null);
    wait_until("readiness", || probe(&admin, "ready").0 == 200);
}

#[test]
fn explain_and_topology_follow_a_reload_and_not_a_refused_one() {
    let config = plain().address("old/{site}");
    let (router, admin) = start(&config);
    let explain = |message: Value| admin.post("routes/main/explain", message);
    let address =
        || explain(json!({"headers": {"site": "a"}})).json()["deliveries"][0]["address"].take();
    assert_eq!(address(), "old/a");
    assert_eq!(explain(json!({})).json()["outcome"], "dead_letter");
    assert_refused(&explain(json!({"heeders": {}})), 400, "heeders");
    assert_refused(&admin.post("routes/other/explain", "{}"), 404, "no route");

    router.write_config(
        config
            .clone()
            .set("routes.main.bindings", json!(["nowhere"])),
    );
    assert_refused(&admin.post("reload", ""), 409, "nowhere");
    assert_eq!(address(), "old/a");

    router.write_config(config.address("new/{site}").through_outbox());
    let reloaded = admin.post("reload", "");
    assert_eq!(reloaded.status, 200, "{}", reloaded.text());
    assert_eq!(address(), "new/a");
    let expected = json!([{
        "id": "main",
        "receiver_id": "in",
        "delivery_mode": "shared_outbox",
        "bindings": [{"id": "forward", "sender_id": "out"}],
    }]);
    assert_eq!(admin.json("topology")["routes"], expected);
    assert_eq!(route(&admin)["received"], 0);
}
