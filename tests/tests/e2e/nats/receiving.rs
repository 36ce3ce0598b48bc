//! Durable consumers, and subscriptions of core NATS.

use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::nats::Message;
use shardbridge_tests::{Flow, Proxy, Router, holds_for, wait_until};

use super::{
    assert_in_order, between, consumer, numbered, receiver, start, wait_until_acknowledged,
};

fn url_of(proxy: &Proxy) -> String {
    format!("nats://127.0.0.1:{}", proxy.port())
}

#[test]
fn after_a_kill_what_was_held_comes_before_newer_messages() {
    let (server, client) = start();
    let target = Proxy::tcp(server.port());
    let mut router = Router::new(between(&server.url(), &url_of(&target)).holding()).started();
    client.store(numbered(0..10)).unwrap();
    wait_until_acknowledged(&client);
    target.set_flow(ToServer, Flow::Sever);
    client.store(numbered(10..200)).unwrap();
    wait_until("they are held", || {
        consumer(&client, "router")["num_ack_pending"] == 190
    });

    router.kill();
    target.heal();
    client.store(numbered(200..300)).unwrap();
    router.start();

    assert_in_order(&client, 300);
    wait_until_acknowledged(&client);
    assert_eq!(client.length("out"), 300);
}

#[test]
fn what_is_left_over_behind_acknowledged_messages_keeps_its_place() {
    let (server, client) = start();
    client.add_consumer(
        "in",
        "router",
        json!({"ack_policy": "explicit", "filter_subject": "in.>"}),
    );
    client.store(numbered(0..20)).unwrap();
    // A router that has died had pulled ten, and acknowledged some in the middle.
    let dead = server.client();
    dead.subscribe("dead");
    let pull = Message {
        reply: "dead".into(),
        ..Message::new("$JS.API.CONSUMER.MSG.NEXT.in.router", "10")
    };
    dead.publish(&[pull]).unwrap();
    let pulled = Vec::from_iter((0..10).map(|_| dead.read().unwrap()));
    let acks = Vec::from_iter(pulled[2..6].iter().map(|it| Message::new(&it.reply, "")));
    dead.publish(&acks).unwrap();
    wait_until("the acks", || {
        consumer(&client, "router")["num_ack_pending"] == 6
    });

    let _router = Router::new(between(&server.url(), &server.url())).started();

    assert_in_order(&client, 20);
}

#[test]
fn what_a_dead_connection_has_pulled_keeps_its_place() {
    let (server, client) = start();
    client.add_consumer(
        "in",
        "router",
        json!({"ack_policy": "explicit", "filter_subject": "in.>"}),
    );
    let source = Proxy::tcp(server.port());
    let _router = Router::new(between(&url_of(&source), &server.url())).started();
    let stray = server.client();
    stray.subscribe("stray");
    source.set_flows(&[ToServer, ToClient], Flow::Stall);
    wait_until("its own pull has expired", || {
        consumer(&client, "router")["num_waiting"] == 0
    });

    client.store(numbered(0..100)).unwrap();
    stray
        .publish(&[Message {
            reply: "stray".into(),
            ..Message::new("$JS.API.CONSUMER.MSG.NEXT.in.router", "1")
        }])
        .unwrap();
    stray.read().unwrap();
    source.heal();

    assert_in_order(&client, 100);
}

#[test]
fn a_held_message_is_not_delivered_again() {
    let (server, client) = start();
    client.add_consumer(
        "in",
        "router",
        json!({"ack_policy": "explicit", "filter_subject": "in.>", "ack_wait": 2_000_000_000}),
    );
    let target = Proxy::tcp(server.port());
    let _router = Router::new(
        between(&server.url(), &url_of(&target))
            .holding()
            .policy("max_in_flight", 4),
    )
    .started();
    target.set_flow(ToServer, Flow::Stall);

    client.store(numbered(0..50)).unwrap();

    holds_for(Duration::from_secs(5), "none comes again", || {
        consumer(&client, "router")["num_redelivered"] == 0
    });
    target.heal();
    assert_in_order(&client, 50);
}

#[test]
fn a_consumer_that_could_lose_messages_is_refused() {
    let (server, client) = start();
    for (durable, config, words) in [
        (
            "limited",
            json!({"ack_policy": "explicit", "max_deliver": 5}),
            "has a `max_deliver`",
        ),
        (
            "careless",
            json!({"ack_policy": "all"}),
            "is not `explicit`",
        ),
        (
            "pushed",
            json!({"ack_policy": "explicit", "deliver_subject": "there"}),
            "push consumer",
        ),
        (
            "narrow",
            json!({"ack_policy": "explicit", "filter_subject": "in.a"}),
            "its filter",
        ),
    ] {
        client.add_consumer("in", durable, config);
        let config = between(&server.url(), &server.url())
            .set("receivers.in.options.receiver.durable", durable);
        let mut router = Router::new(config);
        router.spawn();

        router.process().wait_for_log(words);
        assert!(!router.process().log().contains("shardbridge is ready"));
    }
}

#[test]
fn it_outlasts_a_restart_of_the_server_and_the_deletion_of_its_consumer() {
    let (mut server, client) = start();
    let _router = Router::new(between(&server.url(), &server.url())).started();
    client.store(numbered(0..500)).unwrap();

    server.restart();
    let client = server.client();
    client.store(numbered(500..600)).unwrap();
    assert_in_order(&client, 600);
    client.api("CONSUMER.DELETE.in.router", &Value::Null);
    client.store(numbered(600..610)).unwrap();

    assert_in_order(&client, 610);
}

#[test]
fn a_header_that_the_library_cannot_read_holds_nothing_up() {
    let (server, client) = start();
    let mut messages = Vec::from_iter(numbered(0..20));
    messages[7] = messages[7]
        .clone()
        .header("latin", b"caf\xe9")
        .header("Nats-Msg-Id", "m7");
    client.store(messages).unwrap();

    let _router = Router::new(between(&server.url(), &server.url())).started();

    assert_in_order(&client, 20);
    wait_until_acknowledged(&client);
    let copy = client
        .messages("out")
        .into_iter()
        .find(|it| it.text() == "7")
        .unwrap();
    assert!(
        copy.headers.contains(&("latin".into(), "Y2Fm6Q==".into())),
        "{copy:?}"
    );
    assert!(
        copy.headers
            .contains(&("shardbridge.id".into(), "m7".into())),
        "{copy:?}"
    );
}

#[test]
fn a_reload_moves_to_another_subject_and_consumer() {
    let (server, client) = start();
    let config = between(&server.url(), &server.url());
    let router = Router::new(config.clone().set(
        "receivers.in",
        receiver("in.old", json!({"durable": "old"})),
    ))
    .started();

    router.write_config(config);
    router.succeed(&["reload"]);
    client.store(numbered(0..5)).unwrap();

    assert_in_order(&client, 5);
}

#[test]
fn replicas_with_one_durable_lose_nothing() {
    let (server, client) = start();
    let config = between(&server.url(), &server.url());
    let _routers = [(); 2].map(|()| Router::new(&config).started());

    (0..20).for_each(|round| {
        client
            .store(numbered(round * 100..round * 100 + 100))
            .unwrap()
    });

    wait_until_acknowledged(&client);
    assert_eq!(
        std::collections::HashSet::<_>::from_iter(client.messages("out").iter().map(Message::text))
            .len(),
        2000
    );
}

#[test]
fn core_messages_are_routed_in_order_and_never_answered() {
    let (server, client) = start();
    let config = between(&server.url(), &server.url())
        .set(
            "receivers.in",
            receiver("plain.>", json!({"jetstream": false})),
        )
        .sender("jetstream", false)
        .address("copy.{source[1]}");
    let mut router = Router::new(config).started();
    ["copy.>", "asker"]
        .iter()
        .for_each(|filter| client.subscribe(filter));
    let ask = |number: usize| Message {
        reply: "asker".into(),
        ..Message::new("plain.a", number.to_string())
    };

    client.publish(&Vec::from_iter((0..500).map(ask))).unwrap();

    for number in 0..500 {
        let copy = client.read().unwrap();
        assert_eq!(
            (&*copy.subject, copy.text()),
            ("copy.a", number.to_string())
        );
        assert_eq!(
            copy.headers,
            [("shardbridge.reply_to".into(), "asker".into())]
        );
    }
    router.stop();
    client
        .publish(&[Message::new("asker", "the first")])
        .unwrap();
    assert_eq!(client.read().unwrap().text(), "the first");
}
