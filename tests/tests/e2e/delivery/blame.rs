//! The dead-letter queue gets bad messages, and never a good stream that met a bad target.

use std::collections::BTreeSet;

use serde_json::json;
use shardbridge_tests::http::{Response, Webhook};
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::rabbitmq::{RabbitMq, table, text, unique_name};
use shardbridge_tests::{Config, Router, wait_until};

use super::wait_for_binding;
use crate::rig::{Rig, assert_reason, numbered};

fn to_webhook(rig: &Rig, server: &Webhook) -> Config {
    (rig.config().remove("sessions.target")).set(
        "senders.out",
        json!({"id": "out", "transport": "http", "options": {"url": server.url("/")}}),
    )
}

fn to_rabbitmq(rig: &Rig) -> Config {
    let options = json!({"session": {"broker_url": RabbitMq::shared().url()}});
    (rig.config().address("{source[1]}")).set(
        "sessions.target",
        json!({"id": "target", "transport": "amqp091", "options": options}),
    )
}

fn accepted_count(server: &Webhook) -> usize {
    BTreeSet::from_iter(server.accepted().iter().map(|request| request.text())).len()
}

#[test]
fn poison_is_found_out_whatever_code_it_draws() {
    for status in [400, 403, 404, 429, 500, 502, 503] {
        let (rig, server) = (Rig::start(), Webhook::start());
        server.answer_with(move |request| {
            Some(Response::new(if request.text() == "0" {
                status
            } else {
                200
            }))
        });
        let router = Router::new(to_webhook(&rig, &server)).started();

        rig.publisher.publish_all(numbered(0..1500, 4));

        wait_until("the good ones", || accepted_count(&server) == 1499);
        assert_reason(
            &router.wait_for_dead_letters(1)[0],
            "refused",
            &format!("answered {status}"),
        );
    }
}

#[test]
fn a_webhook_that_refuses_everything_is_waited_for() {
    for status in [400, 403, 500, 521] {
        let (rig, server) = (Rig::start(), Webhook::start());
        server.answer(status);
        let router =
            Router::new(to_webhook(&rig, &server).policy("max_replay_attempts", 2)).started();
        rig.publisher.publish_all(numbered(0..20, 4));
        // More than all would get if each refusal were an attempt.
        server.wait_for_requests(20 * 2 + 10);

        server.answer(200);

        wait_until("all to arrive", || accepted_count(&server) == 20);
        router.wait_for_dead_letters(0);
    }
}

#[test]
fn a_lone_refused_message_waits_on_disk_and_shows() {
    let (rig, server) = (Rig::start(), Webhook::start());
    server.answer(500);
    let router = Router::new(to_webhook(&rig, &server)).started();

    rig.publisher.publish_all(numbered(0..1, 1));

    rig.wait_for_source_acks(1);
    let binding = wait_for_binding(&router, "forward", |it| it["stall"].is_string());
    assert_eq!(
        (&binding["backlog"], &binding["refused"]),
        (&json!(1), &json!(1))
    );
    assert!(
        binding["stall"].as_str().unwrap().contains("answered 500"),
        "{binding}"
    );
    router.wait_for_dead_letters(0);
}

#[test]
fn a_wrong_acl_is_waited_for() {
    let mut rig = Rig::around(Mosquitto::setup().deny_topics("out/#").start());
    let router = Router::new(rig.config().policy("max_replay_attempts", 2)).started();
    rig.publisher.publish_all(numbered(0..20, 4));
    rig.wait_for_target_publishes(20 * 2 + 10);

    rig.broker.allow_all_topics();

    rig.subscriber.wait_for_numbers(0..20);
    router.wait_for_dead_letters(0);
}

#[test]
fn a_full_queue_behind_a_rendered_address_is_waited_for_beside_one_that_has_room() {
    let (rig, client) = (Rig::start(), RabbitMq::shared().client());
    let (small, large) = (unique_name("small"), client.new_queue("large"));
    client.declare_queue(
        &small,
        table([
            ("x-max-length", 10.into()),
            ("x-overflow", text("reject-publish")),
        ]),
    );
    let router = Router::new(to_rabbitmq(&rig).policy("max_replay_attempts", 2)).started();

    rig.publisher.publish_all((0..100).flat_map(|number| {
        [&small, &large].map(|queue| Message::numbered(&format!("in/{queue}"), number))
    }));
    client.subscribe(&large).wait_for_numbers(0..100);
    wait_for_binding(&router, "forward", |it| it["stall"].is_string());

    client.subscribe(&small).wait_for_numbers(0..100);
    router.wait_for_dead_letters(0);
}

#[test]
fn a_refused_half_waits_for_its_retries_without_the_other() {
    let (rig, client) = (Rig::start(), RabbitMq::shared().client());
    let queue = client.new_queue("bound");
    let config = to_rabbitmq(&rig).policy("backoff", json!({"initial": "10m", "max": "10m"}));
    let _router = Router::new(config).started();

    rig.publisher.publish_all((0..3000).flat_map(|number| {
        ["nowhere", &queue].map(|queue| Message::numbered(&format!("in/{queue}"), number))
    }));

    client.subscribe(&queue).wait_for_numbers(0..3000);
}
