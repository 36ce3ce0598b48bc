//! Address templates and the `rules` resolver, on live traffic.

use serde_json::json;
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Config, Io, Router, Scratch, on_each_driver};

use crate::rig::{Rig, assert_reason, numbers};

on_each_driver!(
    a_gobridge_config_routes_by_headers,
    every_kind_of_placeholder_is_rendered,
    the_first_matching_rule_chooses_the_binding,
);

/// The keys are those of GoBridge's documented MQTT-to-MQTT scenario, including the ones that mean little here.
fn a_gobridge_config_routes_by_headers(io: Io) {
    let broker = Mosquitto::start();
    let scratch = Scratch::create();
    let (url, state) = (broker.url(), scratch.path().join("var/state"));
    let config = format!(
        r#"
bridge: {{id: topic-router}}
routes:
  - id: route-by-region
    receiver_id: mqtt-in
    bindings: [to-region-topic]
    delivery_mode: direct_hold
    dispatch_mode: single
    policy: {{allow_unfenced: true}}
bindings:
  - {{id: to-region-topic, sender_id: mqtt-out, session_id: mqtt-conn, address: "processed/{{region}}/{{event_type}}"}}
receivers:
  - {{id: mqtt-in, session_id: mqtt-conn, topics: [{{topic: "events/#", qos: 1}}]}}
senders:
  - {{id: mqtt-out, session_id: mqtt-conn, options: {{sender: {{qos: 1}}}}}}
sessions:
  - id: mqtt-conn
    transport: mqtt
    session_mode: persistent
    options:
      session:
        client_id: topic-router-01
        broker_url: {url}
stores:
  dlq: {{type: sqlite, options: {{path: {state}/dlq.db}}}}
  managed_subscriptions: {{type: sqlite, options: {{path: {state}/managed-subscriptions.db}}}}
"#,
        state = state.display()
    );
    let router = Router::new(config).io(io).started();
    let subscriber = broker.client().subscribed_to("processed/#");

    let reading = Message::new("events/temperature", "21.5").header("event_type", "temperature");
    broker
        .client()
        .publish_all([reading.clone(), reading.header("region", "eu-west")]);

    let received = subscriber.wait_for_messages(1);
    assert_eq!(
        (&*received[0].topic, received[0].text()),
        ("processed/eu-west/temperature", "21.5")
    );
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "template_error",
        "region",
    );
    assert!(
        state.join("dlq.db").is_dir(),
        "the DLQ is where the config puts it"
    );
}

fn every_kind_of_placeholder_is_rendered(io: Io) {
    let rig = Rig::start();
    let template =
        "out/{region}/{$.order.id}/{$.rush}/{source[1]}/{+path}/{{x}}/{header.source}/{source[2:]}";
    let _router = Router::new(rig.config().address(template)).io(io).started();

    let message = Message::new("in/plant/line/3", r#"{"order": {"id": 42}, "rush": true}"#)
        .header("region", "{path}")
        .header("path", "a/b")
        .header("source", "söder");
    rig.publisher.publish(message);

    let received = rig.subscriber.wait_for_messages(1);
    assert_eq!(
        received[0].topic,
        "out/{path}/42/true/plant/a/b/{x}/söder/line/3"
    );
}

fn with_rules(config: Config) -> Config {
    let rules = json!([
        {"binding_id": "urgent", "match": [
            {"field": "$.priority", "operator": "eq", "value": "high"},
            {"field": "$.metadata.region", "operator": "in", "value": ["us-west-1", "eu-west-1"]},
        ]},
        {"binding_id": "bulk", "match": [{"field": "header.qty", "operator": "gt", "value": 9}]},
    ]);
    config
        .set(
            "bindings.urgent",
            json!({"id": "urgent", "sender_id": "out", "address": "out/urgent"}),
        )
        .set(
            "bindings.bulk",
            json!({"id": "bulk", "sender_id": "out", "address": "out/bulk"}),
        )
        .set("routes.main.bindings", json!(["urgent", "bulk"]))
        .set(
            "routes.main.resolver",
            json!({"type": "rules", "rules": rules}),
        )
}

fn the_first_matching_rule_chooses_the_binding(io: Io) {
    let rig = Rig::start();
    let config = with_rules(rig.config())
        .set("routes.main.bindings", json!(["urgent", "bulk", "forward"]))
        .set("routes.main.resolver.default_binding", "forward");
    let _router = Router::new(config).io(io).started();

    let cases = [
        (
            r#"{"priority":"high","metadata":{"region":"eu-west-1"}}"#,
            "10",
            "out/urgent",
        ),
        (
            r#"{"priority":"hi\u0067h","metadata":{"region":"us-west-1"}}"#,
            "1",
            "out/urgent",
        ),
        (
            r#"{"priority":"high","metadata":{"region":"ap-south-1"}}"#,
            "10",
            "out/bulk",
        ),
        (
            r#"{"priority":"low","metadata":{"region":"eu-west-1"}}"#,
            "9",
            "out/rest",
        ),
        (r#"{"priority":"high"}"#, "many", "out/rest"),
    ];
    for (index, (payload, qty, topic)) in cases.into_iter().enumerate() {
        rig.publisher
            .publish(Message::new("in/rest", payload).header("qty", qty));
        let received = &rig.subscriber.wait_for_messages(index + 1)[index];
        assert_eq!((&*received.topic, received.text()), (topic, payload));
    }
}

#[test]
fn an_unmatched_message_is_dead_lettered_unless_the_policy_drops_it() {
    for (policy, dead_letters) in [("dlq", 1), ("drop", 0)] {
        let rig = Rig::start();
        let router = Router::new(with_rules(rig.config()).policy("on_unmatched", policy)).started();

        rig.publisher.publish(Message::numbered("in/a", 0));
        rig.publisher
            .publish(Message::numbered("in/a", 1).header("qty", "10"));

        rig.wait_for_source_acks(2);
        assert_eq!(numbers(&rig.subscriber.wait_for_messages(1)), [1]);
        for entry in router.wait_for_dead_letters(dead_letters) {
            assert_reason(&entry, "unmatched", "");
        }
    }
}

#[test]
fn an_empty_address_falls_back_on_the_default_topic() {
    let rig = Rig::start();
    let _router = Router::new(
        rig.config()
            .address("")
            .sender("default_topic", "out/default"),
    )
    .started();

    rig.publisher.publish(Message::numbered("in/a", 0));

    assert_eq!(rig.subscriber.wait_for_messages(1)[0].topic, "out/default");
}

#[test]
fn the_subject_travels_on_and_bridge_headers_from_outside_are_stripped() {
    for (trusted, tenant) in [(false, None), (true, Some("acme"))] {
        let rig = Rig::start();
        let _router = Router::new(
            rig.config()
                .set("routes.main.trust_bridge_headers", trusted),
        )
        .started();

        let message = Message::numbered("in/a", 0)
            .header("gobridge.subject", "order.created")
            .header("X-Bridge.Tenant", "acme")
            .header("x-bridge.route-override", "forward");
        rig.publisher.publish(message);

        let received = &rig.subscriber.wait_for_messages(1)[0];
        assert_eq!(received.topic, "out/a");
        assert_eq!(
            received.header_value("gobridge.subject"),
            Some("order.created")
        );
        assert_eq!(received.header_value("X-Bridge.Tenant"), tenant);
        assert_eq!(received.header_value("x-bridge.route-override"), None);
    }
}
