//! A hundred reloads while messages flow.

use std::collections::HashSet;
use std::sync::mpsc;

use serde_json::json;
use shardbridge_tests::mqtt::Client;
use shardbridge_tests::{Config, Io, Router, Signal, on_each_driver, wait_until};

use super::connection_counts;
use crate::rig::{Audit, Rig, assert_in_order_per_key, numbered};

on_each_driver!(under_direct_hold, through_the_outbox);

const RELOADS: usize = 100;
const WARM_UP_RELOADS: usize = 20;
const MESSAGES_PER_RELOAD: usize = 100;
/// Each config holds this four times, so plans that leak would come to 20 MiB.
const BALLAST_BYTES: usize = 64 << 10;
const GROWTH_BYTES_MAX: u64 = 8 << 20;

fn under_direct_hold(io: Io) {
    reload_a_hundred_times(io, "direct_hold");
}

fn through_the_outbox(io: Io) {
    reload_a_hundred_times(io, "shared_outbox");
}

/// Each round stamps messages with its number. Every other one has a further route and session,
/// and a further receiver and sender on the sessions that carry the load.
fn config(rig: &Rig, audit: &Audit, mode: &str, round: usize) -> Config {
    let stamp =
        json!({"source": "header.absent", "target": "header.round", "default": round.to_string()});
    let ballast = json!({"field": "subject", "operator": "eq", "value": "${BALLAST}".repeat(4)});
    let processors = json!([
        {"id": "stamp", "type": "transform", "mappings": [stamp]},
        {"id": "ballast", "type": "filter", "action": "drop", "match": [ballast]},
    ]);
    let mut config = rig.config();
    if round % 2 == 1 {
        config = config
            .with_audit_binding(&audit.target.url())
            .set("routes.audit.receiver_id", "in")
            .set("routes.audit.bindings", json!(["audit"]))
            .set(
                "receivers.aside",
                json!({"id": "aside", "session_id": "source", "topics": [{"topic": "aside/#"}]}),
            )
            .set("senders.aside.session_id", "target")
            .set(
                "bindings.aside",
                json!({"id": "aside", "sender_id": "aside", "address": "elsewhere"}),
            )
            .set(
                "routes.aside",
                json!({"id": "aside", "receiver_id": "aside", "bindings": ["aside"]}),
            );
    }
    config
        .set("processors", processors)
        .set("routes.main.bindings", json!(["forward"]))
        .set("routes.main.processors", json!(["ballast", "stamp"]))
        .set("routes.main.delivery_mode", mode)
}

fn reload_a_hundred_times(io: Io, mode: &str) {
    let rig = Rig::start();
    let audit = Audit::beside(&rig);
    let mut router = Router::new(config(&rig, &audit, mode, 0))
        .env("BALLAST", &"x".repeat(BALLAST_BYTES))
        .io(io)
        .started();
    let (port, (bursts, due)) = (rig.broker.port(), mpsc::sync_channel(0));
    let publishing = std::thread::spawn(move || {
        let publisher = Client::connect(port);
        due.iter()
            .for_each(|burst| publisher.publish_all(numbered(burst, 16)));
    });

    let mut warm_bytes = 0;
    for round in 1..=RELOADS {
        router.write_config(config(&rig, &audit, mode, round));
        let end = round * MESSAGES_PER_RELOAD;
        bursts.send(end - MESSAGES_PER_RELOAD..end).unwrap();
        let process = router.process();
        process.signal(Signal::HUP);
        wait_until("the reload", || {
            process.log().matches("shardbridge has reloaded").count() == round
        });
        if round == WARM_UP_RELOADS {
            warm_bytes = process.resident_bytes();
        }
    }
    drop(bursts);
    publishing.join().unwrap();

    let count = RELOADS * MESSAGES_PER_RELOAD;
    let received = rig.subscriber.wait_for_numbers(0..count);
    assert_eq!(received.len(), count, "some came twice");
    assert_in_order_per_key(&received);
    assert_eq!(connection_counts(&rig), [1, 1]);
    assert_eq!(audit.target.connection_count(), RELOADS / 2);
    let rounds: HashSet<_> = (received.iter())
        .map(|message| message.header_value("round").unwrap())
        .collect();
    assert!(rounds.len() > RELOADS / 4, "only {rounds:?} routed any");
    let end_bytes = router.process().resident_bytes();
    println!("resident bytes: {warm_bytes} when warm, {end_bytes} at the end");
    assert!(end_bytes < warm_bytes + GROWTH_BYTES_MAX);
    router.stop();
    assert!(router.dead_letters().is_empty());
}
