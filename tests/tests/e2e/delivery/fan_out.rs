//! One message goes to several bindings, and each drains on its own.

use std::fs;

use serde_json::json;
use shardbridge_tests::Router;
use shardbridge_tests::mqtt::Message;

use crate::rig::{Audit, Rig, Traffic, assert_reason, numbers};

const TRAFFIC: Traffic = Traffic {
    keys: 16,
    payload_bytes: 200,
};

#[test]
fn a_dead_binding_holds_up_no_other_and_catches_up_after_a_restart() {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    audit.target.go_down();
    let mut router = Router::new(audit.fan_out_config(&rig)).started();

    rig.publisher.publish_all(TRAFFIC.messages(0..2500));
    rig.wait_for_source_acks(2500);
    rig.subscriber.wait_for_numbers(0..2500);
    router.stop();

    audit.target.heal();
    router.start();
    rig.publisher.publish_all(TRAFFIC.messages(2500..2600));
    for subscriber in [&audit.subscriber, &rig.subscriber] {
        let received = subscriber.wait_for_numbers(0..2600);
        TRAFFIC.assert_intact_and_in_order(&received);
        assert_eq!(received.len(), 2600, "each binding gets a message once");
    }
}

#[test]
fn a_payload_is_stored_once_for_all_its_bindings() {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    audit.target.go_down();
    let mut router = Router::new(audit.fan_out_config(&rig)).started();

    rig.build_backlog(TRAFFIC.messages(0..1));
    router.kill();

    let payload = TRAFFIC.message(0).payload;
    let stored = Vec::from_iter(router.outbox_files().iter().flat_map(fs::read)).concat();
    let copies = stored
        .windows(payload.len())
        .filter(|bytes| *bytes == payload);
    assert_eq!(copies.count(), 1);
}

#[test]
fn the_memory_store_fans_out_to_rendered_addresses_and_writes_no_file() {
    let rig = Rig::start();
    let orders = rig.broker.client().subscribed_to("factory/#");
    let events = rig.broker.client().subscribed_to("audit/#");
    let bindings = json!([
        {"id": "orders", "sender_id": "out", "address": "factory/{factory_id}/orders"},
        {"id": "events", "sender_id": "out", "address": "audit/{factory_id}/events"},
    ]);
    let memory = json!({"type": "memory", "options": {"acknowledge_volatile": true}});
    let config = rig
        .config()
        .through_outbox()
        .set("bindings", bindings)
        .set("routes.main.bindings", json!(["orders", "events"]))
        .set("routes.main.dispatch_mode", "fan_out")
        .set("stores.outbox", memory);
    let router = Router::new(config).started();

    rig.build_backlog(
        [
            Message::numbered("in/a", 0).header("factory_id", "A"),
            Message::numbered("in/a", 1),
            Message::numbered("in/a", 2).header("factory_id", "B"),
        ]
        .into_iter(),
    );
    assert!(router.outbox_files().is_empty());
    rig.target.heal();

    for (subscriber, topics) in [
        (orders, ["factory/A/orders", "factory/B/orders"]),
        (events, ["audit/A/events", "audit/B/events"]),
    ] {
        let received = subscriber.wait_for_messages(2);
        assert_eq!(numbers(&received), [0, 2]);
        assert_eq!([&received[0].topic, &received[1].topic], topics);
    }
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "template_error",
        "factory_id",
    );
}
