//! A source that drops what it cannot deliver loses nothing to a target's fault, and other routes go on.

use serde_json::json;
use shardbridge_tests::Direction::ToServer;
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Config, Flow, Router, wait_until};

use super::{OVERFLOW, status, wait_for_binding};
use crate::rig::{Audit, Rig, assert_in_order, numbered};

#[test]
fn a_dead_target_costs_nothing_and_its_path_shows() {
    outage(Mosquitto::start());
}

mod conda {
    use super::*;

    #[test]
    fn a_dead_target_costs_nothing_beside_a_broker_that_keeps_to_the_window() {
        outage(Mosquitto::setup().conda_build().start());
    }
}

fn outage(broker: Mosquitto) {
    let rig = Rig::around(broker);
    let router = Router::new(rig.config()).started();
    rig.publisher.publish_all(numbered(0..10, 7));
    rig.wait_for_source_acks(10);

    rig.build_backlog(numbered(10..OVERFLOW, 7));
    let binding = wait_for_binding(&router, "forward", |it| it["stall"].is_string());
    assert_eq!(
        (&binding["path"], &binding["backlog"]),
        (&json!("outbox"), &json!(OVERFLOW - 10))
    );
    let table = router.execute(&["status"]).stdout;
    assert!(
        table.contains("outbox") && table.contains("4,990") && table.contains("is stalled"),
        "{table}"
    );

    rig.target.heal();
    assert_in_order(&rig.subscriber.wait_for_numbers(0..OVERFLOW));
    wait_for_binding(&router, "forward", |it| {
        it["path"] == "direct" && it["backlog"] == 0
    });
}

#[test]
fn a_hung_target_costs_nothing_and_gets_nothing_twice() {
    let rig = Rig::start();
    let _router = Router::new(rig.config()).started();
    rig.target.set_flow(ToServer, Flow::Stall);
    rig.publisher.publish_all(numbered(0..OVERFLOW, 7));
    rig.wait_for_source_acks(OVERFLOW);

    rig.target.heal();
    let received = rig.subscriber.wait_for_numbers(0..OVERFLOW);
    assert_in_order(&received);
    assert_eq!(received.len(), OVERFLOW);
}

#[test]
fn a_retained_backlog_arrives_whole() {
    let (rig, target) = (Rig::start(), Rig::start());
    let retained = |number| Message::numbered(&format!("in/{number}"), number).retained();
    rig.publisher.publish_all((0..OVERFLOW).map(retained));

    let _router = Router::new(Config::mqtt_to_mqtt(
        &rig.broker.url(),
        &target.broker.url(),
    ))
    .started();

    target.subscriber.wait_for_numbers(0..OVERFLOW);
}

/// The rig's config with the route `audit`, which reads the same messages as `main`.
fn with_audit_route(rig: &Rig, audit: &Audit) -> Config {
    (rig.config().with_audit_binding(&audit.target.url()))
        .set("routes.main.bindings", json!(["forward"]))
        .set(
            "routes.audit",
            json!({"id": "audit", "receiver_id": "in", "bindings": ["audit"]}),
        )
}

#[test]
fn a_dead_target_holds_up_no_other_binding_route_or_receiver() {
    for arrangement in ["binding", "route", "receiver"] {
        let rig = Rig::start();
        let audit = Audit::beside(&rig);
        let config = match arrangement {
            "binding" => audit
                .fan_out_config(&rig)
                .remove("routes.main.delivery_mode"),
            "route" => with_audit_route(&rig, &audit),
            _ => with_audit_route(&rig, &audit)
                .set(
                    "receivers.all",
                    json!({"id": "all", "session_id": "source", "topics": [{"topic": "in/#"}]}),
                )
                .set("routes.audit.receiver_id", "all"),
        };
        audit.target.go_down();
        let _router = Router::new(config).started();

        rig.publisher.publish_all(numbered(0..3000, 7));
        assert_in_order(&rig.subscriber.wait_for_numbers(0..3000));

        audit.target.heal();
        assert_in_order(&audit.subscriber.wait_for_numbers(0..3000));
    }
}

#[test]
fn a_paused_route_holds_up_no_other_and_loses_nothing() {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    let router = Router::new(with_audit_route(&rig, &audit)).started();
    router.succeed(&["pause", "--route", "audit"]);

    rig.publisher.publish_all(numbered(0..3000, 7));
    rig.subscriber.wait_for_numbers(0..3000);
    rig.wait_for_source_acks(3000);
    assert_eq!(audit.subscriber.received().len(), 0);

    router.succeed(&["resume", "--route", "audit"]);
    assert_in_order(&audit.subscriber.wait_for_numbers(0..3000));
}

#[test]
fn a_route_that_is_removed_while_stalled_frees_its_source() {
    let rig = Rig::around(Mosquitto::setup().roomy().start());
    let audit = Audit::beside(&rig);
    // An idle route keeps the dead target's session in the config.
    let config = (with_audit_route(&rig, &audit).holding())
        .set("routes.audit.delivery_mode", "direct_hold")
        .set(
            "receivers.idle",
            json!({"id": "idle", "session_id": "target", "topics": [{"topic": "idle"}]}),
        )
        .set(
            "bindings.idle",
            json!({"id": "idle", "sender_id": "audit", "address": "elsewhere"}),
        )
        .set(
            "routes.idle",
            json!({"id": "idle", "receiver_id": "idle", "bindings": ["idle"]}),
        );
    audit.target.go_down();
    let router = Router::new(&config).started();
    rig.publisher.publish_all(numbered(0..3000, 7));
    rig.subscriber.wait_for_numbers(0..1000);

    router.write_config(config.remove("routes.audit").remove("bindings.audit"));
    router.succeed(&["reload"]);

    rig.wait_for_source_acks(3000);
    audit.target.heal();
    audit.subscriber.wait_for_numbers(0..1000);
}

#[test]
fn a_rise_in_what_the_broker_drops_is_reported() {
    let rig = Rig::around(Mosquitto::setup().setting("sys_interval 1").start());
    let mut absent = Router::new(rig.config().session("source", "client_id", "absent")).started();
    absent.stop();
    let mut router = Router::new(rig.config()).started();
    let drops = |router: &Router| {
        let links = status(router)["links"].as_array().unwrap().clone();
        links.iter().find_map(|link| link["broker_drops"].as_u64())
    };
    wait_until("the first count", || drops(&router) == Some(0));

    rig.publisher.publish_all(numbered(0..1200, 7));

    wait_until("the rise", || drops(&router) == Some(200));
    router.process().wait_for_log("the broker has dropped");
    assert!(
        router
            .execute(&["status"])
            .stdout
            .contains("has dropped 200 messages")
    );
}
