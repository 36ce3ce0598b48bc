//! Memory follows the traffic and the budget, and slow readers keep nobody out.

use std::process::Stdio;

use serde_json::{Value, json};
use shardbridge_tests::mqtt::Message;
use shardbridge_tests::{Router, shardbridge, wait_until};

use crate::rig::Rig;

const MIB: u64 = 1 << 20;

#[test]
fn a_backlog_of_large_messages_over_many_bindings_stays_on_disk() {
    let (rig, count) = (Rig::roomy(), 160);
    let ids = Vec::from_iter((0..count).map(|number| format!("b{number}")));
    let by_name = serde_json::Map::from_iter(ids.iter().map(|id| (id.clone(), json!(id))));
    let bindings = ids
        .iter()
        .map(|id| json!({"id": id, "sender_id": "out", "address": format!("out/{id}")}));
    let config = (rig.config().through_outbox())
        .set("bridge.memory_budget", "8MiB")
        .set("bindings", Value::from_iter(bindings))
        .set("routes.main.bindings", json!(ids))
        .set(
            "routes.main.resolver",
            json!({"type": "header_map", "header_key": "site", "header_map": by_name}),
        );
    let mut router = Router::new(config).shards(2).started();
    let idle_bytes = router.process().resident_bytes();
    let large = |number: usize| {
        Message::numbered("in/a", number)
            .padded_to(MIB as usize / 2)
            .header("site", &ids[number])
    };
    rig.build_backlog((0..count).map(large));
    router.stop();

    router.start();
    wait_until("every binding to be found stalled", || {
        router
            .succeed(&["status"])
            .stdout
            .contains("cannot connect")
    });

    assert!(router.process().resident_bytes() < idle_bytes + 32 * MIB);
    rig.target.heal();
    rig.subscriber.wait_for_numbers(0..count);
}

#[test]
fn the_memory_of_one_large_document_is_given_back() {
    large_document_leaves_nothing("direct_hold");
}

#[test]
fn the_memory_of_one_large_document_is_given_back_by_the_outbox() {
    large_document_leaves_nothing("shared_outbox");
}

fn large_document_leaves_nothing(delivery_mode: &str) {
    let rig = Rig::start();
    let transform = json!([{"id": "copy", "type": "transform", "mappings": [{"source": "$.last", "target": "$.copy"}]}]);
    let config = rig
        .config()
        .set("routes.main.delivery_mode", delivery_mode)
        .set("processors", transform)
        .set("routes.main.processors", json!(["copy"]));
    let mut router = Router::new(config).shards(1).started();
    let idle_bytes = router.process().resident_bytes();

    rig.publisher.publish(Message::new(
        "in/a",
        format!("{{\"all\":[{}0],\"last\":1}}", "0,".repeat(4 << 20)),
    ));

    assert!(
        rig.subscriber.wait_for_messages(1)[0]
            .text()
            .ends_with("\"copy\":1}")
    );
    wait_until("the memory to be back", || {
        router.process().resident_bytes() < idle_bytes + 8 * MIB
    });
}

#[test]
fn listings_that_nobody_reads_do_not_keep_status_out() {
    let rig = Rig::roomy();
    let router = Router::new(rig.config().address("{missing}")).started();
    rig.publisher
        .publish_all((0..200).map(|number| Message::numbered("in/a", number).padded_to(8000)));
    router.wait_for_dead_letters(200);
    let list = || {
        let mut command = shardbridge();
        command
            .args(["dlq", "list", "--json", "-c", "bridge.yaml"])
            .current_dir(router.directory());
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut listings = Vec::from_iter((0..40).map(|_| list()));

    wait_until("a listing to be refused", || {
        router
            .execute(&["dlq", "list", "--limit", "1"])
            .stderr
            .contains("too many")
    });

    assert!(router.succeed(&["status"]).stdout.contains("main"));
    for listing in &mut listings {
        listing.kill().unwrap();
        listing.wait().unwrap();
    }
}

#[test]
fn many_routes_on_one_receiver_keep_to_the_budget() {
    let (rig, count) = (Rig::roomy(), 500);
    let each = |entry: fn(usize) -> Value| Value::from_iter((0..count).map(entry));
    let config = (rig.config().set("bridge.memory_budget", "8MiB"))
        .set("routes", each(|n| json!({"id": format!("r{n}"), "receiver_id": "in", "bindings": ["forward"], "delivery_mode": "direct_hold"})));
    let mut router = Router::new(config).shards(2).started();
    let idle_bytes = router.process().resident_bytes();
    rig.target.go_down();

    rig.publisher
        .publish_all((0..1000).map(|number| Message::numbered("in/a", number)));

    rig.wait_for_source_publishes(1000);
    shardbridge_tests::holds_for(
        std::time::Duration::from_secs(1),
        "memory stays low",
        || router.process().resident_bytes() < idle_bytes + 24 * MIB,
    );
}
