//! What a message looks like in SQS, and what comes back out.

use serde_json::{Value, json};
use shardbridge_tests::sqs::{Message, Moto, Relay};
use shardbridge_tests::{Config, Router, wait_for};

use crate::rig::assert_reason;

/// One route between two endpoints, each SQS with these options or else stdio, with quick retries.
pub fn route(source: Option<Value>, target: Option<Value>) -> Config {
    let endpoint = |id, options| match options {
        Some(options) => json!([{"id": id, "transport": "sqs", "options": options}]),
        None => json!([{"id": id, "transport": "stdio"}]),
    };
    Config::new(json!({
        "bridge": {"id": "test"},
        "receivers": endpoint("in", source),
        "senders": endpoint("out", target),
        "bindings": [{"id": "forward", "sender_id": "out"}],
        "routes": [{"id": "main", "receiver_id": "in", "bindings": ["forward"]}],
    }))
    .policy("backoff", json!({"initial": "20ms", "max": "100ms"}))
}

/// Runs the router until it has settled these message lines.
#[track_caller]
pub fn feed(router: &mut Router, lines: impl IntoIterator<Item = Value>) {
    router.spawn();
    let input: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
    router.process().write_stdin(&input);
    assert_eq!(router.process().finish().code, Some(0));
}

/// Waits until the router has written at least `count` message lines.
#[track_caller]
pub fn output(router: &mut Router, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} lines"), || {
        let stdout = router.process().stdout();
        let lines: Vec<_> = stdout
            .lines()
            .map_while(|line| serde_json::from_str(line).ok())
            .collect();
        (lines.len() >= count).then_some(lines)
    })
}

#[test]
fn awkward_messages_make_a_lossless_round_trip() {
    let queue = Moto::shared().queue();
    let many: serde_json::Map<_, _> = (0..25)
        .map(|number| (format!("h{number}"), json!(number)))
        .collect();
    let lines = [
        json!({"id": "binary", "subject": "s", "payload_base64": "AP+A"}),
        json!({"id": "empty", "payload_text": ""}),
        json!({"id": "nul", "payload_text": "a\u{0}b"}),
        json!({"id": "many", "headers": many, "payload": 1}),
        json!({"id": "names", "headers": {"a b": 1, "AWS.x": "y", ".": true, "Subject": "header", "ü": "\u{ffff}"}, "payload": 1}),
        json!({"id": "types", "headers": {"n": null, "e": "", "f": 1.0, "t": {"a": [1]}, "b": {"$base64": "/w=="}}, "payload": 1}),
        json!({"id": "properties", "properties": {"timestamp": 5, "priority": 9, "group_id": "g", "durable": false}, "payload": 1}),
    ];

    feed(
        &mut Router::new(route(None, Some(queue.options()))),
        lines.clone(),
    );
    let mut reader = Router::new(route(Some(queue.options()), None)).started();

    let output = output(&mut reader, lines.len());
    for line in lines {
        let back = output
            .iter()
            .find(|back| back["id"] == line["id"])
            .expect("each id");
        assert_eq!(back["headers"], line["headers"]);
        for (key, value) in line.as_object().unwrap() {
            assert_eq!(&back[key], value, "{key}");
        }
    }
    queue.wait_until_empty();
}

#[test]
fn an_ordinary_message_stays_ordinary() {
    let (source, target) = (Moto::shared().queue(), Moto::shared().queue());
    let plain = Message::new("{\"größe\": 1}\n")
        .header("Subject", "order.created")
        .header(
            "traceparent",
            "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        )
        .attribute("price", "Number.euro", "1.50")
        .attribute("picture", "Binary.png", [0, 0xff]);
    let full = (0..10).fold(Message::new("ten"), |message, number| {
        message.header(&format!("h{number}"), "v")
    });
    source.publish_all([plain.clone(), full.clone()]);

    let _router = Router::new(route(Some(source.options()), Some(target.options()))).started();

    let received = target.wait_for_messages(2);
    assert!(
        received.contains(&plain) && received.contains(&full),
        "{received:#?}"
    );
}

#[test]
fn an_sns_notification_is_unwrapped_on_request() {
    for unwraps in [true, false] {
        let queue = Moto::shared().queue();
        let attribute = "MessageAttributes.entry.1";
        queue.publish_through_sns(&format!(
            "Message=inner&Subject=alarm&{attribute}.Name=qty&{attribute}.Value.DataType=Number&{attribute}.Value.StringValue=5"
        ));
        queue.publish(Message::new("plain"));
        let config =
            route(Some(queue.options()), None).set("receivers.in.options.sns_unwrap", unwraps);

        let lines = output(&mut Router::new(config).started(), 2);

        let notification = lines
            .iter()
            .find(|line| line["payload_text"] != "plain")
            .unwrap();
        assert!(lines.iter().any(|line| line["payload_text"] == "plain"));
        if unwraps {
            assert_eq!(notification["payload_text"], "inner");
            assert_eq!(notification["subject"], "alarm");
            assert_eq!(notification["headers"]["qty"], 5);
            assert!(
                notification["headers"]["sns.topic_arn"]
                    .as_str()
                    .unwrap()
                    .starts_with("arn:aws:sns:")
            );
        } else {
            assert!(notification.to_string().contains("TopicArn"));
        }
    }
}

#[test]
fn an_unknown_encoding_is_dead_lettered_whole() {
    let queue = Moto::shared().queue();
    queue.publish_all([
        Message::new("future").header("shardbridge.encoding", "v2;zstd"),
        Message::new(1),
    ]);

    let mut router = Router::new(route(Some(queue.options()), None)).started();

    let entry = &router.wait_for_dead_letters(1)[0];
    assert_reason(entry, "malformed", "upgrade");
    assert_eq!(entry["message"]["payload_text"], "future");
    queue.wait_until_empty();
    assert_eq!(output(&mut router, 1)[0]["payload"], 1);
}

#[test]
fn a_profile_beats_the_environment_and_check_calls_nothing() {
    let (queue, relay) = (Moto::shared().queue(), Relay::recording(Moto::shared()));
    let options = queue.options_via(relay.port());
    let router =
        Router::new(route(None, Some(options.clone())).set("senders.out.options.profile", "plant"));
    let file = router.directory().join("credentials");
    std::fs::write(
        &file,
        "[plant]\naws_access_key_id = plant-key\naws_secret_access_key = dummy\n",
    )
    .unwrap();
    let mut router = router.env("AWS_SHARED_CREDENTIALS_FILE", file.to_str().unwrap());

    router.succeed(&["check"]);
    Router::new(route(Some(options.clone()), None)).succeed(&["check"]);
    assert!(relay.calls("GetQueueUrl").is_empty());
    feed(&mut router, [json!({"payload": 1})]);
    feed(
        &mut Router::new(route(None, Some(options))),
        [json!({"payload": 2})],
    );

    let keys = relay
        .calls("SendMessageBatch")
        .into_iter()
        .map(|(call, _)| call.access_key);
    assert!(keys.eq(["plant-key", "test"]));
}
