//! NATS, on a real server.

mod logins;
mod receiving;
mod sending;

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Value, json};
use shardbridge_tests::mqtt::{self, Mosquitto};
use shardbridge_tests::nats::{Client, Message, Nats};
use shardbridge_tests::{Config, Router, wait_for, wait_until};

use crate::stdio::stdio_to_stdio;

pub fn with_session(config: Config, id: &str, url: &str) -> Config {
    config
        .set(&format!("sessions.{id}.transport"), "nats")
        .session(id, "url", url)
}

/// With the streams `in` and `out`.
fn start() -> (Nats, Client) {
    let server = Nats::start();
    let client = server.client();
    ["in", "out"]
        .iter()
        .for_each(|name| client.add_stream(name, json!({})));
    (server, client)
}

/// From stdin.
fn to_nats(url: &str, address: &str) -> Config {
    with_session(stdio_to_stdio(address), "target", url)
        .set("senders.out", json!({"id": "out", "session_id": "target"}))
        .policy("backoff", json!({"initial": "20ms", "max": "100ms"}))
}

fn receiver(topic: &str, options: Value) -> Value {
    json!({"id": "in", "session_id": "source", "topics": [{"topic": topic}], "options": {"receiver": options}})
}

fn between(source_url: &str, target_url: &str) -> Config {
    with_session(
        to_nats(target_url, "out.{source[1:]}"),
        "source",
        source_url,
    )
    .set(
        "receivers.in",
        receiver("in.>", json!({"durable": "router"})),
    )
}

fn numbered(numbers: Range<usize>) -> impl Iterator<Item = Message> {
    numbers.map(|number| Message::new(&format!("in.k{}", number % 3), number.to_string()))
}

/// Waits for the [`numbered`] messages up to `count` in `out`, and expects each to come first in its order.
#[track_caller]
fn assert_in_order(client: &Client, count: usize) {
    let firsts = wait_for(&format!("{count} distinct messages"), || {
        let (mut seen, all) = (HashSet::new(), client.wait_for_messages("out", count));
        Some(Vec::from_iter(
            all.iter()
                .map(Message::text)
                .filter(|text| seen.insert(text.clone())),
        ))
        .filter(|it| it.len() >= count)
    });
    assert_eq!(
        firsts,
        Vec::from_iter((0..count).map(|number| number.to_string()))
    );
}

fn consumer(client: &Client, durable: &str) -> Value {
    client.api(&format!("CONSUMER.INFO.in.{durable}"), &Value::Null)
}

#[track_caller]
fn wait_until_acknowledged(client: &Client) {
    wait_until("every ack", || {
        let info = consumer(client, "router");
        info["num_pending"] == 0 && info["num_ack_pending"] == 0
    });
}

#[test]
fn levels_map_to_mqtt_and_back_and_a_mirror_does_not_loop() {
    let ((server, client), broker) = (start(), Mosquitto::start());
    let config = Config::mqtt_to_mqtt(&broker.url(), "").remove("sessions.target");
    let back = json!({"id": "back", "session_id": "target", "topics": [{"topic": "in.>"}], "options": {"receiver": {"durable": "router"}}});
    let config = with_session(config, "target", &server.url())
        .address("{source}")
        .set("receivers.back", back)
        .set("senders.back.session_id", "source")
        .set(
            "bindings.back",
            json!({"id": "back", "sender_id": "back", "address": "{source}"}),
        )
        .set(
            "routes.back",
            json!({"id": "back", "receiver_id": "back", "bindings": ["back"]}),
        );
    let _router = Router::new(config).started();
    let peer = broker.client().subscribed_to("in/#");

    peer.publish(mqtt::Message::new("in/v1.0/a", "up"));
    client.wait_for_messages("in", 1);
    client.store([Message::new("in.v2/0.b", "down")]).unwrap();

    wait_until_acknowledged(&client);
    assert_eq!(
        Vec::from_iter(peer.wait_for_messages(2).iter().map(|it| &it.topic)),
        ["in/v1.0/a", "in/v2.0/b"]
    );
    peer.publish(mqtt::Message::new("in/last", ""));
    assert_eq!(
        Vec::from_iter(
            client
                .wait_for_messages("in", 3)
                .iter()
                .map(|it| &it.subject)
        ),
        ["in.v1/0.a", "in.v2/0.b", "in.last"]
    );
}

#[test]
fn a_bridge_copies_the_subjects_of_its_pattern() {
    let (server, client) = start();
    let config = Config::new(
        json!({"sessions": [], "bridges": {"topics": {"session_id": "n"}, "file": "bridges.conf"}}),
    );
    let mut router = Router::new(with_session(config, "n", &server.url()));
    std::fs::write(
        router.directory().join("bridges.conf"),
        "[topic:in.*]\ntopic=out.all\n",
    )
    .unwrap();
    router.start();

    client
        .store([
            Message::new("in.a.b", "deeper"),
            Message::new("in.a", "fits"),
        ])
        .unwrap();

    assert_eq!(client.wait_for_messages("out", 1)[0].text(), "fits");
}
