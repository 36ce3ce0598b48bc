//! Streams, quorum queues, topic exchanges and clusters, on both versions of RabbitMQ.

use serde_json::json;
use shardbridge_tests::mqtt::{self, Mosquitto};
use shardbridge_tests::rabbitmq::{RabbitMq, table, text, unique_name};
use shardbridge_tests::{Config, Router, free_port};

use super::rig::{Rig, numbers};

macro_rules! on_both_versions {
    ($($case:ident),+) => {
        mod debian {
            $(#[test] fn $case() { super::$case(super::RabbitMq::shared()); })+
        }
        mod conda {
            $(#[test] fn $case() { super::$case(super::RabbitMq::shared_conda()); })+
        }
    };
}

on_both_versions!(
    a_stream_resumes_where_it_was_left,
    a_quorum_queue_has_one_exclusive_reader,
    topic_levels_become_routing_key_levels_and_a_value_adds_none,
    urls_are_read_as_rabbitmqs_clients_read_them
);

fn with_source_of_type(broker: &RabbitMq, kind: &str) -> Rig {
    let mut rig = Rig::on(broker);
    rig.source = unique_name(kind);
    (rig.client).declare_queue(&rig.source, table([("x-queue-type", text(kind))]));
    rig
}

fn a_stream_resumes_where_it_was_left(broker: &RabbitMq) {
    let rig = with_source_of_type(broker, "stream");
    let (mut router, sink) = (Router::new(rig.config()), rig.client.subscribe(&rig.target));
    for first in [0, 20, 40] {
        rig.publish(first..first + 10);
        router.start();
        rig.publish(first + 10..first + 20);
        assert_eq!(
            numbers(&sink.wait_for_numbers(0..first + 20)),
            Vec::from_iter(0..first + 20)
        );
        router.stop();
    }
}

fn a_quorum_queue_has_one_exclusive_reader(broker: &RabbitMq) {
    let rig = with_source_of_type(broker, "quorum");
    let config = rig
        .config()
        .set("sessions.source.session_mode", "exclusive");
    let (mut first, mut second) = (Router::new(&config).started(), Router::new(&config));
    second.spawn();
    second.process().wait_for_log("in exclusive use");
    assert_eq!(rig.client.consumer_count(&rig.source), 1);

    first.stop();
    second.wait_until_ready();
    rig.publish(0..20);
    rig.assert_receives(&rig.target, 0..20);
}

fn topic_levels_become_routing_key_levels_and_a_value_adds_none(broker: &RabbitMq) {
    let (rig, source, exchange) = (Rig::on(broker), Mosquitto::start(), unique_name("topics"));
    rig.client.declare_exchange(&exchange, "topic");
    rig.client
        .bind(&rig.target, &exchange, "#", Default::default());
    let config = Config::mqtt_to_mqtt(&source.url(), "")
        .set("sessions.target", json!({"id": "target", "transport": "amqp091", "options": {"session": {"broker_url": broker.url()}}}))
        .sender("exchange", exchange)
        .sender("exchange_type", "topic")
        .address("{source}.{site}");
    let router = Router::new(config).started();

    let publish = |site| mqtt::Message::new("in/north/boiler", "x").header("site", site);
    source.client().publish_all([publish("a.b"), publish("a")]);

    let received = rig.client.subscribe(&rig.target).wait_for_messages(1);
    assert_eq!(received[0].routing_key, "in.north.boiler.a");
    assert_eq!(
        router.wait_for_dead_letters(1)[0]["message"]["headers"]["site"],
        "a.b"
    );
}

fn urls_are_read_as_rabbitmqs_clients_read_them(broker: &RabbitMq) {
    let (alive, dead) = (broker.port(), free_port());
    let rig = Rig::on(broker);
    let config = rig
        .config()
        .session(
            "source",
            "broker_url",
            format!("amqp://guest:guest@127.0.0.1:{alive}/?heartbeat=20"),
        )
        .remove("sessions.target.options.session.broker_url")
        .session(
            "target",
            "broker_urls",
            json!([dead, alive].map(|port| format!("amqp://guest:guest@127.0.0.1:{port}"))),
        );
    let _router = Router::new(config).started();
    rig.publish(0..3);
    rig.assert_receives(&rig.target, 0..3);
}
