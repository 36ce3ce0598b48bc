//! Message lines on stdin and stdout.

use serde_json::json;
use shardbridge_tests::mqtt::{Message, Mosquitto};
use shardbridge_tests::{Config, Io, Router, on_each_driver, wait_until};

use crate::rig::{assert_in_order_per_key, assert_reason};

on_each_driver!(
    lines_are_routed_and_the_run_ends_with_its_input,
    a_long_input_arrives_whole_and_in_order_per_key,
    a_bad_line_stops_nothing,
    stdin_reaches_mqtt_before_the_run_ends,
    mqtt_reaches_stdout,
);

pub fn stdio_to_stdio(address: &str) -> Config {
    Config::new(json!({
        "bridge": {"id": "test"},
        "sessions": [],
        "receivers": [{"id": "in", "transport": "stdio"}],
        "senders": [{"id": "out", "transport": "stdio"}],
        "bindings": [{"id": "forward", "sender_id": "out", "address": address}],
        "routes": [{"id": "main", "receiver_id": "in", "bindings": ["forward"]}],
    }))
}

#[track_caller]
pub fn feed(router: &mut Router, input: &str) -> Vec<serde_json::Value> {
    router.spawn();
    router.process().write_stdin(input);
    let finished = router.process().finish();
    assert_eq!(finished.code, Some(0));
    finished.json_lines()
}

fn lines_are_routed_and_the_run_ends_with_its_input(io: Io) {
    let line = json!({
        "id": "m1",
        "subject": "order.created",
        "source": "events/orders",
        "headers": {"region": "eu", "qty": 5, "rush": true, "note": null},
        "properties": {"correlation_id": "APP1", "content_type": "application/json", "priority": 4},
        "payload": {"priority": "high"},
    });
    let binary = json!({"source": "events/orders", "headers": {"region": "us", "qty": 1}, "payload_base64": "AP+A"});
    let mut router = Router::new(stdio_to_stdio("{region}/{qty}")).io(io);

    // The last line has no line feed.
    let output = feed(&mut router, &format!("{line}\n{binary}"));

    assert_eq!(output.len(), 2);
    for (address, input) in [("eu/5", line), ("us/1", binary)] {
        let sent = output
            .iter()
            .find(|sent| sent["address"] == address)
            .expect(address);
        for (key, value) in input.as_object().unwrap() {
            assert_eq!(&sent[key], value, "{key}");
        }
    }
}

fn a_long_input_arrives_whole_and_in_order_per_key(io: Io) {
    let config = stdio_to_stdio("{key}").set("routes.main.shard_key", "header.key");
    let line = |number| {
        format!(
            "{}\n",
            json!({"headers": {"key": number % 16}, "payload": number})
        )
    };

    let output = feed(
        &mut Router::new(config).io(io).shards(4),
        &String::from_iter((0..10_000).map(line)),
    );

    let as_message = |sent: &serde_json::Value| {
        Message::new(&sent["address"].to_string(), sent["payload"].to_string())
    };
    let messages = Vec::from_iter(output.iter().map(as_message));
    assert_in_order_per_key(&messages);
    let mut numbers = Vec::from_iter(messages.iter().map(Message::number));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..10_000));
}

fn a_bad_line_stops_nothing(io: Io) {
    let mut router = Router::new(stdio_to_stdio("{region}")).io(io);

    let output = feed(
        &mut router,
        "{\"payload\": 1}\nnot json\n{\"headers\": {\"region\": \"eu\"}, \"payload\": 2}\n",
    );

    assert_eq!(
        Vec::from_iter(output.iter().map(|sent| &sent["payload"])),
        [2]
    );
    let entries = router.wait_for_dead_letters(2);
    let unaddressed = entries
        .iter()
        .find(|entry| entry["message"]["payload"] == 1);
    assert_reason(
        unaddressed.expect("the line without a region is kept"),
        "template_error",
        "region",
    );
    assert!(
        entries
            .iter()
            .any(|entry| entry["message"]["payload_text"] == "not json"),
        "{entries:#?}"
    );
}

fn stdin_reaches_mqtt_before_the_run_ends(io: Io) {
    let broker = Mosquitto::start();
    let subscriber = broker.client().subscribed_to("out/#");
    let config = Config::mqtt_to_mqtt(&broker.url(), &broker.url())
        .remove("sessions.source")
        .set("receivers.in", json!({"id": "in", "transport": "stdio"}))
        .address("out/{qty}");
    let line = json!({"subject": "made", "headers": {"qty": 5}, "payload_text": "hello"});

    feed(&mut Router::new(config).io(io), &format!("{line}\n"));

    let received = &subscriber.wait_for_messages(1)[0];
    assert_eq!((&*received.topic, received.text()), ("out/5", "hello"));
    assert_eq!(received.header_value("qty"), Some("5"));
    assert_eq!(received.header_value("gobridge.subject"), Some("made"));
}

fn mqtt_reaches_stdout(io: Io) {
    let broker = Mosquitto::start();
    let config = Config::mqtt_to_mqtt(&broker.url(), &broker.url())
        .remove("sessions.target")
        .set("senders.out", json!({"id": "out", "transport": "stdio"}));
    let mut router = Router::new(config).io(io).started();

    broker
        .client()
        .publish(Message::new("in/a", "two\nlines").header("region", "eu"));

    wait_until("a line on stdout", || {
        router.process().stdout().ends_with('\n')
    });
    router.stop();
    let output = router.process().finish().json_lines();
    assert_eq!(output.len(), 1);
    assert_eq!(output[0]["address"], "out/a");
    assert_eq!(output[0]["source"], "in/a");
    assert_eq!(output[0]["headers"], json!({"region": "eu"}));
    assert_eq!(output[0]["payload_text"], "two\nlines");
}
