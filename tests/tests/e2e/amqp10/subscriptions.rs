//! Durable subscriptions, on a scripted topic and on a RabbitMQ, which has none.

use serde_json::{Value, json};
use shardbridge_tests::amqp10::{ScriptedTarget, ScriptedTopic, Verdict, url_of};
use shardbridge_tests::rabbitmq::RabbitMq;
use shardbridge_tests::{Config, Router, wait_until};

use super::rig::Rig;

const REFUSAL: &str = "keeps no durable subscriptions";

fn config(topic: &ScriptedTopic, target: &ScriptedTarget, receiver: Value) -> Config {
    let session = |id, port| json!({"id": id, "transport": "amqp10", "options": {"session": {"address": url_of(port)}}});
    Config::new(json!({
        "bridge": {"id": "test"},
        "sessions": [session("source", topic.port()), session("target", target.port())],
        "receivers": [{"id": "in", "session_id": "source", "options": {"receiver": receiver}}],
        "senders": [{"id": "out", "session_id": "target"}],
        "bindings": [{"id": "forward", "sender_id": "out", "address": "orders"}],
        "routes": [{"id": "main", "receiver_id": "in", "bindings": ["forward"]}],
    }))
}

fn peers() -> (ScriptedTopic, ScriptedTarget) {
    (
        ScriptedTopic::start(true),
        ScriptedTarget::start(|_, _| Verdict::Accept),
    )
}

#[test]
fn a_subscription_outlasts_a_stop_a_kill_and_the_host() {
    let (topic, target) = peers();
    let receiver =
        json!({"address": "prices", "routing": "multicast", "subscription_name": "router"});
    let on_a_new_host = || Router::new(config(&topic, &target, receiver.clone())).started();
    let wait_for = |count| {
        wait_until("the messages", || {
            target.accepted().len() >= count && topic.waiting_count() == 0
        })
    };

    on_a_new_host().stop();
    topic.publish(0..10);
    let mut router = on_a_new_host();
    wait_for(10);
    router.kill();
    topic.publish(10..20);
    let _router = on_a_new_host();
    wait_for(20);

    assert_eq!(target.accepted(), Vec::from_iter(0..20));
    assert_eq!(
        topic.subscriptions(),
        [("shardbridge-test-in".into(), "router".into())]
    );
}

#[test]
fn a_link_that_fails_leaves_its_subscription_whole() {
    let (topic, target) = peers();
    let receiver = json!({"address": "topic://prices", "durability_mode": 2});
    let _router = Router::new(config(&topic, &target, receiver)).started();

    topic.break_link();
    topic.publish(0..10);

    wait_until("the messages", || target.accepted().len() >= 10);
    assert_eq!(target.accepted(), Vec::from_iter(0..10));
    assert!(topic.attachment_count() > 1);
}

#[test]
fn a_subscription_has_the_names_that_gobridge_gave_it() {
    let (topic, target) = peers();
    let receiver = json!({"address": "topic://prices", "durability_mode": 1});
    let config = config(&topic, &target, receiver)
        .session("source", "container_id", "plant")
        .set("sessions.source.connections", "per_shard");

    let _router = Router::new(config).started();

    assert_eq!(
        topic.subscriptions(),
        [("plant".into(), "plant:topic://prices".into())]
    );
}

#[test]
fn a_broker_that_grants_no_durability_is_not_trusted() {
    let (topic, (_, target)) = (ScriptedTopic::start(false), peers());
    let rig = Rig::on(RabbitMq::shared(), |queue| format!("/amq/queue/{queue}"));
    let receiver =
        json!({"address": "/topic/prices", "routing": "multicast", "durability_mode": 2});
    let on_rabbitmq = rig
        .config()
        .set("receivers.in.options.receiver", receiver.clone());

    for config in [config(&topic, &target, receiver), on_rabbitmq] {
        let mut router = Router::new(config);
        router.spawn();
        router.process().wait_for_log(REFUSAL);
        assert!(!router.process().log().contains("shardbridge is ready"));
    }
}
