//! Processors and `rate_limit` keep the promises.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::http::{Response, Webhook};
use shardbridge_tests::mqtt::{Kind, Message};
use shardbridge_tests::{Config, Flow, Router};

use crate::rig::{Rig, assert_in_order, assert_reason, numbered, numbers};
use crate::stdio::{feed, stdio_to_stdio};

fn with(config: Config, mut processor: Value) -> Config {
    processor["id"] = "p".into();
    config
        .set("processors", json!([processor]))
        .set("routes.main.processors", json!(["p"]))
}

#[test]
fn a_kill_in_the_middle_of_a_split_loses_no_element() {
    for mode in ["auto", "direct_hold", "shared_outbox"] {
        let rig = Rig::start();
        let config = with(
            rig.config().set("routes.main.delivery_mode", mode),
            json!({"type": "split", "lines": true}),
        );
        let mut router = Router::new(config).started();
        rig.target.wait_for_frames(ToClient, Kind::ConnAck, 1);
        rig.target.set_flow(ToClient, Flow::Stall);
        let lines = String::from_iter((0..200).map(|number| format!("{number}\n")));
        rig.publisher.publish(Message::new("in/batch", lines));
        rig.subscriber.wait_for_numbers(0..5);

        router.kill();
        rig.target.heal();
        router.start();

        assert_in_order(&rig.subscriber.wait_for_numbers(0..200));
    }
}

#[test]
fn dedupe_filters_repeats_across_a_reload_and_never_a_retry() {
    let rig = Rig::start();
    let config = with(
        rig.config().holding(),
        json!({"type": "dedupe", "key": "$", "window": "1h"}),
    );
    let mut router = Router::new(&config).started();
    rig.target.go_down();
    rig.publisher
        .publish_all(numbered(0..10, 2).chain(numbered(0..10, 2)));
    rig.wait_for_source_publishes(20);
    router.kill();
    assert_eq!(rig.source_ack_count(), 0);

    rig.target.heal();
    router.start();
    rig.wait_for_source_acks(20);
    router.write_config(config.address("out/again"));
    router.succeed(&["reload"]);
    rig.publisher.publish_all(numbered(5..11, 2));

    assert_eq!(
        numbers(&rig.subscriber.wait_for_numbers(0..11)),
        Vec::from_iter(0..11)
    );
}

#[test]
fn a_redrive_after_a_fix_undoes_a_bad_transform() {
    for (mode, target) in [
        ("direct_hold", "$.amount"),
        ("shared_outbox", "$.amount"),
        ("shared_outbox", "header.amount"),
    ] {
        let server = Webhook::start();
        server.answer_with(|request| {
            Some(Response::new(if request.json()["unit"] == "EUR" {
                200
            } else {
                422
            }))
        });
        let config = |target: &str| {
            let config = (stdio_to_stdio("")
                .set("senders.out.transport", "http")
                .set("routes.main.delivery_mode", mode))
            .set(
                "senders.out.options",
                json!({"mode": "webhook", "url": server.url("/")}),
            );
            with(
                config,
                json!({"type": "transform", "mappings": [{"source": "$.currency", "target": target}]}),
            )
        };
        let sent =
            json!({"headers": {"amount": "kept"}, "payload": {"amount": 5, "currency": "EUR"}});
        let mut router = Router::new(config(target));
        feed(&mut router, &sent.to_string());
        // Failing again must not spoil it either.
        router.execute(&["dlq", "redrive", "--all", "--yes"]);
        let letter = &router.wait_for_dead_letters(1)[0]["message"];
        assert_eq!(
            [&letter["headers"], &letter["payload"]],
            [&sent["headers"], &sent["payload"]]
        );

        router.write_config(config("$.unit"));
        router.succeed(&["dlq", "redrive", "--all", "--yes"]);

        assert_eq!(
            server.accepted()[0].json(),
            json!({"amount": 5, "currency": "EUR", "unit": "EUR"})
        );
    }
}

#[test]
fn a_bad_element_is_a_dead_letter_of_its_own_and_is_redriven_alone() {
    let config = |address| {
        with(
            stdio_to_stdio(address),
            json!({"type": "split", "path": "$.r"}),
        )
    };
    let mut router = Router::new(config("{$.a}"));
    assert_eq!(
        feed(
            &mut router,
            r#"{"payload": {"r": [{"a": 1}, {"b": 2}, {"a": 3}]}}"#
        )
        .len(),
        2
    );
    let letter = &router.wait_for_dead_letters(1)[0];
    assert_reason(letter, "template_error", "$.a");
    assert_eq!(letter["message"]["payload"], json!({"b": 2}));

    router.write_config(config("{$.b}"));
    let redriven = router.succeed(&["dlq", "redrive", "--all", "--yes"]);

    assert!(redriven.stdout.contains(r#""address":"2""#), "{redriven:?}");
    router.wait_for_dead_letters(0);
}

#[test]
fn a_rate_limit_spaces_a_senders_messages_in_order() {
    let rig = Rig::start();
    let _router = Router::new(rig.config().set("senders.out.rate_limit", "50/s")).started();
    let start = Instant::now();

    rig.publisher.publish_all(numbered(0..60, 7));

    assert_eq!(
        numbers(&rig.subscriber.wait_for_numbers(0..60)),
        Vec::from_iter(0..60)
    );
    assert!(start.elapsed() >= Duration::from_millis(59 * 20 - 5));
}

#[test]
fn a_rate_limit_holds_up_no_other_sender_of_its_session() {
    let rig = Rig::start();
    let config = (rig.config().set(
        "senders.slow",
        json!({"id": "slow", "session_id": "target", "rate_limit": "1/h"}),
    ))
    .set(
        "bindings.slow",
        json!({"id": "slow", "sender_id": "slow", "address": "slow"}),
    )
    .set("routes.main.bindings", json!(["slow", "forward"]))
    .set("routes.main.dispatch_mode", "fan_out");
    let _router = Router::new(config).started();

    rig.publisher.publish_all(numbered(0..3000, 7));

    rig.subscriber.wait_for_numbers(0..3000);
    let sent = rig.target.frames(ToServer, Kind::Publish);
    assert_eq!(
        sent.iter().filter(|frame| frame.topic() == "slow").count(),
        1
    );
}
