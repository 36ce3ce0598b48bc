//! RabbitMQ's three ways to refuse a message: a return, a nack and a closed channel.

use std::time::Duration;

use shardbridge_tests::rabbitmq::{FieldTable, RabbitMq, table, text, unique_name};
use shardbridge_tests::{Router, holds_for, wait_until};

use super::rig::{Rig, numbers};
use crate::rig::assert_reason;

/// Several times what two attempts take.
const WHILE_RETRYING: Duration = Duration::from_millis(500);

#[test]
fn only_the_returned_messages_of_a_pipeline_are_dead_lettered() {
    let rig = Rig::shared();
    let config = rig
        .config()
        .address("{queue}")
        .policy("max_replay_attempts", 2);
    // A return names no delivery, so the bodies are alike and all are in flight together.
    let is_routable = |number: &usize| number % 7 != 3;
    rig.client.publish_all((0..70).map(|number| {
        let queue = if is_routable(&number) {
            &rig.target
        } else {
            "nowhere"
        };
        rig.message(0)
            .header("queue", queue)
            .header("number", &number.to_string())
    }));
    let mut router = Router::new(config).started();

    for entry in router.wait_for_dead_letters(10) {
        assert_reason(&entry, "refused", "NO_ROUTE");
        assert_eq!(entry["message"]["headers"]["queue"], "nowhere");
    }
    wait_until("the rest to arrive", || {
        rig.client.ready_count(&rig.target) >= 60
    });
    rig.assert_settled(&mut router);
    assert_eq!(rig.client.ready_count(&rig.target), 60);
    let received = rig.client.subscribe(&rig.target).wait_for_messages(60);
    let received = (received.iter()).map(|message| {
        message
            .header_text("number")
            .unwrap()
            .parse::<usize>()
            .unwrap()
    });
    assert_eq!(
        Vec::from_iter(received),
        Vec::from_iter((0..70).filter(is_routable))
    );
}

#[test]
fn messages_returned_from_a_fixed_address_wait_for_its_binding() {
    let rig = Rig::shared();
    let exchange = unique_name("unbound");
    rig.client.declare_exchange(&exchange, "direct");
    let config = rig
        .config()
        .sender("exchange", exchange.as_str())
        .address("key")
        .policy("max_replay_attempts", 2);
    let mut router = Router::new(config).started();

    rig.publish(0..20);
    router.process().wait_for_log("NO_ROUTE");
    holds_for(WHILE_RETRYING, "nothing is dead-lettered", || {
        router.dead_letters().is_empty()
    });
    rig.client
        .bind(&rig.target, &exchange, "key", FieldTable::default());

    rig.client.subscribe(&rig.target).wait_for_numbers(0..20);
    rig.assert_settled(&mut router);
}

#[test]
fn without_mandatory_an_unroutable_message_counts_as_delivered() {
    let rig = Rig::shared();
    let config = rig
        .config()
        .address("{queue}")
        .sender("mandatory", false)
        .policy("max_replay_attempts", 1);
    let mut router = Router::new(config).started();

    rig.client.publish_all([
        rig.message(9).header("queue", "nowhere"),
        rig.message(0).header("queue", &rig.target),
    ]);

    rig.assert_receives(&rig.target, 0..1);
    rig.assert_settled(&mut router);
    router.wait_for_dead_letters(0);
}

#[test]
fn messages_that_a_full_queue_nacks_arrive_once_it_has_room() {
    let rig = Rig::shared();
    let small = unique_name("small");
    let arguments = [
        ("x-max-length", 5.into()),
        ("x-overflow", text("reject-publish")),
    ];
    rig.client.declare_queue(&small, table(arguments));
    let config = rig
        .config()
        .address(&small)
        .policy("max_replay_attempts", 2);
    let mut router = Router::new(config).started();

    rig.publish(0..30);
    wait_until("the queue to fill", || rig.client.ready_count(&small) == 5);
    holds_for(WHILE_RETRYING, "nothing is dead-lettered", || {
        router.dead_letters().is_empty()
    });

    let mut received = numbers(&rig.client.subscribe(&small).wait_for_numbers(0..30));
    received.sort_unstable();
    assert_eq!(received, Vec::from_iter(0..30));
    rig.assert_settled(&mut router);
}

#[test]
fn a_forbidden_routing_key_closes_the_channel_and_is_the_only_dead_letter() {
    let broker = RabbitMq::shared();
    let rig = Rig::on(broker);
    let exchange = unique_name("guarded");
    rig.client.declare_exchange(&exchange, "topic");
    rig.client
        .bind(&rig.target, &exchange, "#", FieldTable::default());
    broker.control(&["set_topic_permissions", "guest", &exchange, "^open$", ".*"]);
    let config = rig
        .config()
        .sender("exchange", exchange.as_str())
        .address("{key}")
        .policy("max_replay_attempts", 2);
    let open = |number| rig.message(number).header("key", "open");
    let forbidden = rig.message(999).header("key", "secret");
    rig.client.publish_all(
        (0..50)
            .map(open)
            .chain([forbidden])
            .chain((50..100).map(open)),
    );
    let mut router = Router::new(config).started();

    assert_only_dead_letter(&rig, &mut router, "ACCESS_REFUSED");
}

mod conda {
    use super::*;

    #[test]
    fn a_message_over_the_broker_s_limit_closes_the_channel_and_is_the_only_dead_letter() {
        let strict = RabbitMq::setup()
            .conda_build()
            .setting("max_message_size = 4096")
            .start();
        let rig = Rig::on(&strict);
        // The limit keeps the large message out of this broker's queues, so it starts on another.
        let origin = RabbitMq::shared();
        let client = origin.client();
        client.declare_queue(&rig.source, FieldTable::default());
        let numbered = |number| rig.message(number);
        let large = rig.message(999).padded_to(5000);
        client.publish_all(
            (0..50)
                .map(numbered)
                .chain([large])
                .chain((50..100).map(numbered)),
        );
        let config = rig
            .config()
            .session("source", "broker_url", origin.url())
            .policy("max_replay_attempts", 2);
        let mut router = Router::new(config).started();

        assert_only_dead_letter(&rig, &mut router, "4096");
        assert_eq!(client.ready_count(&rig.source), 0, "unacknowledged");
    }
}

/// Asserts that 0 to 99 arrive in order, repeats aside, and that 999 is dead-lettered with the broker's words.
#[track_caller]
fn assert_only_dead_letter(rig: &Rig, router: &mut Router, cause: &str) {
    let mut received = numbers(&rig.client.subscribe(&rig.target).wait_for_numbers(0..100));
    let mut seen = std::collections::HashSet::new();
    received.retain(|number| seen.insert(*number));
    assert_eq!(received, Vec::from_iter(0..100));
    router.wait_for_dead_letters(1);
    router.stop();
    let entry = &router.wait_for_dead_letters(1)[0];
    assert!(entry["reason"].as_str().unwrap().contains(cause), "{entry}");
}
