//! What a send carries, and what it may meet.

use std::time::SystemTime;

use serde_json::{Value, json};
use shardbridge_tests::Router;
use shardbridge_tests::servicebus::{Options, SERVER_BUSY, ServiceBus, Stored};

use super::{
    first_deliveries, numbers, payloads, queue_to_queue, send, to_bus, wait_until_completed,
};
use crate::rig::assert_reason;

#[test]
fn throttling_uses_up_no_attempt_and_keeps_a_strict_order() {
    let bus = ServiceBus::start();
    let (source, target) = (bus.queue("in"), bus.queue("out"));
    numbers(30)
        .into_iter()
        .for_each(|number| source.put_data(number));
    bus.throttle(1);

    let config = queue_to_queue(&bus)
        .policy("max_replay_attempts", 1)
        .set("routes.main.ordering", "strict");
    let mut router = Router::new(config).started();
    router.process().wait_for_log(SERVER_BUSY);

    wait_until_completed(&source, 30);
    assert_eq!(first_deliveries(&target), numbers(30));
    assert_eq!(router.dead_letters(), [] as [Value; 0]);
}

#[test]
fn what_exceeds_a_limit_is_dead_lettered_and_stops_nothing() {
    let bus = ServiceBus::start();
    let queue = bus.queue("out");
    let most = "x".repeat(30 << 10);
    let lines = [
        json!({"payload_text": "x".repeat(256 << 10)}),
        json!({"headers": {"long": "x".repeat(33 << 10)}}),
        json!({"headers": {"a": most, "b": most, "c": most}}),
        json!({"payload_text": "x".repeat(255 << 10)}),
    ];

    let router = send(to_bus(&bus.connection_string(), "out"), &lines);

    assert_eq!(
        payloads(&queue).iter().map(String::len).collect::<Vec<_>>(),
        [255 << 10]
    );
    let entries = router.wait_for_dead_letters(3);
    for limit in ["262144", "32768", "65536"] {
        let is_named = |entry: &&Value| entry["reason"].as_str().unwrap().contains(limit);
        assert_reason(
            entries.iter().find(is_named).expect(limit),
            "too_large",
            limit,
        );
    }
    // The service would have detached the link over them.
    assert_eq!(bus.counts().links, 1);
}

#[test]
fn an_expiry_is_sent_as_the_time_that_is_left() {
    let bus = ServiceBus::start();
    let queue = bus.queue("out");
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;

    let line = json!({"properties": {"expires_at": now_ms + 600_000}});
    send(to_bus(&bus.connection_string(), "out"), &[line]);

    let ttl_ms = queue
        .messages()
        .remove(0)
        .message
        .header
        .unwrap()
        .ttl
        .unwrap();
    assert!((500_000..=600_000).contains(&ttl_ms), "{ttl_ms}");
}

#[test]
fn the_session_id_is_the_group_or_the_default() {
    let bus = ServiceBus::start();
    let queue = bus.queue_with(
        "out",
        Options {
            requires_session: true,
            ..Options::default()
        },
    );
    let config = to_bus(&bus.connection_string(), "out").policy("max_replay_attempts", 1);
    let lines = [
        json!({"properties": {"group_id": "customer-17"}}),
        json!({}),
    ];

    send(config.clone().sender("default_session_id", "other"), &lines);
    let session = |stored: Stored| stored.message.properties.unwrap().group_id.unwrap();
    let mut sessions = Vec::from_iter(queue.messages().into_iter().map(session));
    sessions.sort();
    assert_eq!(sessions, ["customer-17", "other"]);

    // It takes a later success to blame the message.
    let [grouped, bare] = lines;
    let entry = send(config, &[bare, grouped])
        .wait_for_dead_letters(1)
        .remove(0);
    assert!(entry.to_string().contains("no SessionId"), "{entry}");
    assert_eq!(queue.messages().len(), 3);
}

#[test]
fn a_sender_without_an_entity_takes_it_from_the_address() {
    let bus = ServiceBus::start();
    let (queue, topic) = (bus.queue("eu/orders"), bus.topic("news"));
    let lines = ["eu/orders", "missing", "news/$management", "news"]
        .map(|name| json!({"headers": {"to": name}, "payload_text": name}));

    let router = send(to_bus(&bus.connection_string(), "{+to}"), &lines);

    assert_eq!(
        [payloads(&queue), payloads(&topic)],
        [["eu/orders"], ["news"]]
    );
    let mut entries = router.wait_for_dead_letters(2);
    entries.sort_by_key(|entry| entry["message"]["headers"]["to"].to_string());
    assert_reason(&entries[0], "refused", "could not be found");
    assert_reason(&entries[1], "template_error", "up to 260 letters");
}
