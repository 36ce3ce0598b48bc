//! A sender against a scripted target: the outcomes that RabbitMQ never gives, and what a broker does not show.

use std::ops::Range;

use fe2o3_amqp::types::definitions::AmqpError;
use serde_json::json;
use shardbridge_tests::amqp10::{ScriptedTarget, Verdict, url_of};
use shardbridge_tests::{Config, Router, wait_until};

use crate::rig::assert_reason;

const ATTEMPTS: usize = 3;

/// From standard input to the address `orders`.
fn config(port: u16) -> Config {
    Config::new(json!({
        "bridge": {"id": "test"},
        "sessions": [{"id": "target", "transport": "amqp10", "options": {"session": {"address": url_of(port)}}}],
        "receivers": [{"id": "in", "transport": "stdio"}],
        "senders": [{"id": "out", "session_id": "target"}],
        "bindings": [{"id": "forward", "sender_id": "out", "address": "orders"}],
        "routes": [{
            "id": "main",
            "receiver_id": "in",
            "bindings": ["forward"],
            "shard_key": "subject",
            "policy": {"max_replay_attempts": ATTEMPTS, "backoff": {"initial": "10ms", "max": "20ms"}},
        }],
    }))
}

/// Starts a router, and gives it messages whose header `number` is their number too.
fn feed(config: Config, numbers: Range<usize>) -> Router {
    let mut router = Router::new(config).started();
    for number in numbers {
        let line = json!({"payload": number, "subject": "one key", "headers": {"number": number}});
        router.process().write_stdin(&format!("{line}\n"));
    }
    router
}

/// As [`feed`], and waits until the router has settled them all.
#[track_caller]
fn run(config: Config, numbers: Range<usize>) -> Router {
    let mut router = feed(config, numbers);
    assert!(router.process().finish().code.is_some());
    router
}

fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn passing_refusals_are_retried() {
    let target = ScriptedTarget::start(|number, earlier| match (number, earlier) {
        (1, 0) => Verdict::Release,
        (2, 0) => Verdict::Modify {
            is_undeliverable: false,
        },
        (3, 0) => Verdict::Reject(None),
        (4, 0) => Verdict::Reject(Some(AmqpError::InternalError)),
        // A target that is full uses up no attempts.
        (5, ..=ATTEMPTS) => Verdict::Reject(Some(AmqpError::ResourceLimitExceeded)),
        _ => Verdict::Accept,
    });

    let router = run(config(target.port()), 0..7);

    router.wait_for_dead_letters(0);
    assert_eq!(sorted(target.accepted()), Vec::from_iter(0..7));
}

#[test]
fn lasting_refusals_are_dead_lettered() {
    let target = ScriptedTarget::start(|number, _| match number {
        1 => Verdict::Reject(Some(AmqpError::DecodeError)),
        2 => Verdict::Modify {
            is_undeliverable: true,
        },
        3 => Verdict::Modify {
            is_undeliverable: false,
        },
        4 => Verdict::Reject(None),
        _ => Verdict::Accept,
    });

    let router = run(config(target.port()), 0..6);

    let mut entries = router.wait_for_dead_letters(4);
    entries.sort_by_key(|entry| entry["message"]["headers"]["number"].as_u64());
    assert_reason(&entries[0], "rejected", "amqp:decode-error");
    assert_reason(&entries[1], "refused", "undeliverable");
    assert_reason(&entries[2], "refused", "modified");
    assert_reason(&entries[3], "refused", "rejected");
    let offers = [1, 2, 3, 4].map(|number| target.offers_of(number));
    assert_eq!(offers, [1, ATTEMPTS, ATTEMPTS, ATTEMPTS]);
    assert_eq!(target.accepted(), [0, 5]);
}

#[test]
fn what_a_detached_link_left_unsettled_goes_again_in_order() {
    let target = ScriptedTarget::start(|number, earlier| match (number, earlier) {
        (10 | 30, 0) => Verdict::Detach,
        _ => Verdict::Accept,
    });

    let router = run(config(target.port()), 0..50);

    router.wait_for_dead_letters(0);
    assert_eq!(target.accepted(), Vec::from_iter(0..50));
    assert_eq!((target.connection_count(), target.link_counts().0), (1, 3));
}

#[test]
fn links_to_rendered_addresses_are_bounded() {
    let target = ScriptedTarget::start(|_, _| Verdict::Accept);
    let config = config(target.port())
        .address("orders-{number}")
        .sender("max_links", 4);

    let _router = feed(config, 0..40);

    wait_until("every message", || target.accepted().len() >= 40);
    wait_until("the older links to go", || target.link_counts().1 <= 4);
    assert_eq!(sorted(target.accepted()), Vec::from_iter(0..40));
    assert_eq!((target.connection_count(), target.link_counts().0), (1, 40));
}

#[test]
fn a_sender_with_an_address_refuses_another_at_load() {
    let target = ScriptedTarget::start(|_, _| Verdict::Accept);
    let with_address = |address| Router::new(config(target.port()).sender("address", address));

    with_address("orders").succeed(&["check"]);
    for command in ["check", "run"] {
        let refusal = with_address("invoices").execute(&[command]);
        assert_ne!(refusal.code, Some(0));
        for part in ["bridge.yaml:", "orders", "invoices"] {
            assert!(refusal.stderr.contains(part), "{refusal:?}");
        }
    }
    assert_eq!(target.connection_count(), 0);
}
