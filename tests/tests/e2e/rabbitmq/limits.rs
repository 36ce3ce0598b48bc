//! Large messages, silent brokers, and what exists at the broker already.

use std::time::Duration;

use serde_json::json;
use shardbridge_tests::rabbitmq::{
    FieldTable, Message, RabbitMq, table, text, unique_name, url_of,
};
use shardbridge_tests::{Direction, Flow, Proxy, Router, holds_for, wait_until};

use super::rig::{Rig, numbers};
use crate::rig::assert_reason;

#[test]
fn a_prefetch_beyond_the_memory_budget_waits_on_disk_and_keeps_its_connection() {
    let rig = Rig::shared();
    let target = Proxy::tcp(RabbitMq::shared().port());
    target.go_down();
    let config = (rig.config().holding().with_idle_binding())
        .set("bridge.memory_budget", "1MiB")
        .session("source", "heartbeat", 3)
        .session("target", "broker_url", url_of(target.port()));
    let mut router = Router::new(config).started();
    let mut has_scratch_file = || {
        let files = router.process().open_files();
        files.iter().any(|file| file.ends_with("(deleted)"))
    };
    assert!(!has_scratch_file());
    let large = |number| rig.message(number).padded_to(256 << 10);
    rig.client.publish_all((0..40).map(large));

    wait_until("a scratch file", &mut has_scratch_file);
    // Past two heartbeats. A lost connection would show as duplicates.
    holds_for(Duration::from_secs(7), "they wait", has_scratch_file);
    target.heal();

    let received = rig.client.subscribe(&rig.target).wait_for_numbers(0..40);
    assert_eq!(numbers(&received), Vec::from_iter(0..40));
    assert!(
        received
            .iter()
            .all(|message| message.payload == large(message.number()).payload)
    );
    rig.assert_settled(&mut router);
}

#[test]
fn an_oversize_delivery_is_the_only_dead_letter_and_can_be_redriven() {
    let rig = Rig::shared();
    let large = rig.message(1).header("kept", "yes").padded_to(300_000);
    rig.client
        .publish_all([rig.message(0), large.clone(), rig.message(2)]);
    let config = rig.config().set("bridge.limits.max_message_bytes", "64KiB");
    let mut router = Router::new(config).started();

    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "too_large",
        "max_message_bytes",
    );
    let subscriber = rig.client.subscribe(&rig.target);
    assert_eq!(numbers(&subscriber.wait_for_messages(2)), [0, 2]);
    rig.assert_settled(&mut router);

    router.write_config(rig.config());
    router.start();
    router.succeed(&["dlq", "redrive", "--all"]);
    let redriven = &subscriber.wait_for_messages(3)[2];
    assert!(redriven.payload == large.payload);
    assert_eq!(redriven.header_text("kept"), Some("yes"));
}

#[test]
fn a_broker_that_falls_silent_is_left_for_a_new_connection() {
    let rig = Rig::shared();
    let source = Proxy::tcp(RabbitMq::shared().port());
    let config = (rig.config()).session("source", "heartbeat", 1).session(
        "source",
        "broker_url",
        url_of(source.port()),
    );
    let mut router = Router::new(config).started();

    source.set_flow(Direction::ToClient, Flow::Swallow);
    rig.publish(0..5);
    router.process().wait_for_log("missed two heartbeats");
    source.heal();
    source.cut();

    rig.client.subscribe(&rig.target).wait_for_numbers(0..5);
    rig.assert_settled(&mut router);
}

#[test]
fn an_existing_queue_is_used_as_it_is_but_an_exchange_of_another_type_is_a_fault() {
    let rig = Rig::shared();
    let (queue, exchange) = (unique_name("quorum"), unique_name("mistyped"));
    rig.client
        .declare_queue(&queue, table([("x-queue-type", text("quorum"))]));
    rig.client.declare_exchange(&exchange, "fanout");
    let subscription =
        json!({"exchange": exchange, "exchange_type": "topic", "routing_key": "a.*"});
    let topics = json!([{"topic": queue, "options": {"subscription": subscription}}]);
    let mut router = Router::new(rig.config().set("receivers.in.topics", topics));
    router.spawn();

    router.process().wait_for_log("inequivalent arg 'type'");
    rig.client.delete_exchange(&exchange);
    router.wait_until_ready();

    rig.client
        .publish_all([Message::numbered("a.b", 0).via(&exchange), rig.message(1)]);
    rig.client.subscribe(&rig.target).wait_for_numbers(0..2);
    rig.assert_settled(&mut router);
    assert_eq!(rig.client.ready_count(&queue), 0);
}

/// The messages differ only in their headers, so only those tell which was returned.
fn assert_headers_exchange_returns_only_the_unmatched(rig: &Rig) {
    let exchange = unique_name("by-headers");
    rig.client.declare_exchange(&exchange, "headers");
    let wanted: FieldTable = table([("region", text("eu"))]);
    rig.client.bind(&rig.target, &exchange, "", wanted);
    let config = (rig.config())
        .sender("exchange", exchange.as_str())
        .sender("exchange_type", "headers")
        .policy("max_replay_attempts", 2);
    rig.client.publish_all((0..60).map(|number| {
        let region = if number % 6 == 4 { "us" } else { "eu" };
        (rig.message(0)
            .header("region", region)
            .header("gobridge.subject", "s"))
        .typed_header("number", number)
        .with(|properties| properties.with_expiration("600000".into()))
    }));
    let mut router = Router::new(config).started();

    for entry in router.wait_for_dead_letters(10) {
        assert_reason(&entry, "refused", "matches its headers");
        assert_eq!(entry["message"]["headers"]["region"], "us");
    }
    rig.assert_settled(&mut router);
    assert_eq!(rig.client.ready_count(&rig.target), 50);
}

#[test]
fn a_headers_exchange_returns_only_the_unmatched() {
    assert_headers_exchange_returns_only_the_unmatched(&Rig::shared());
}

mod conda {
    use super::*;

    #[test]
    fn a_headers_exchange_returns_only_the_unmatched() {
        assert_headers_exchange_returns_only_the_unmatched(&Rig::on(RabbitMq::shared_conda()));
    }
}
