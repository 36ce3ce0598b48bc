//! Confirmed publishes, and what NATS cannot carry.

use serde_json::{Value, json};
use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::nats::{Message, Nats};
use shardbridge_tests::{Flow, Proxy, Router, wait_until};

use super::{assert_in_order, start, to_nats};
use crate::kafka::send;
use crate::rig::assert_reason;

fn lines(count: usize) -> String {
    (0..count)
        .map(|number| format!("{}\n", json!({"payload": number})))
        .collect()
}

#[test]
fn a_message_whose_answer_was_lost_is_stored_once() {
    let (server, client) = start();
    let proxy = Proxy::tcp(server.port());
    let mut router =
        Router::new(to_nats(&format!("127.0.0.1:{}", proxy.port()), "out.a")).started();
    router.process().wait_for_log("sender \"out\": ready");
    proxy.set_flow(ToClient, Flow::Sever);
    router.process().write_stdin(&lines(100));
    client.wait_for_messages("out", 100);

    proxy.reset();
    proxy.heal();

    assert_eq!(router.process().finish().code, Some(0));
    assert_eq!(
        (client.length("out"), proxy.connection_count() > 1),
        (100, true)
    );
}

#[test]
fn equal_messages_and_the_copies_of_a_fan_out_are_no_duplicates_and_give_the_server_no_orders() {
    let (server, client) = start();
    let config = to_nats(&server.url(), "out.a")
        .set(
            "bindings.copy",
            json!({"id": "copy", "sender_id": "out", "address": "out.b"}),
        )
        .set("routes.main.bindings", json!(["forward", "copy"]))
        .set("routes.main.dispatch_mode", "fan_out");
    let headers =
        json!({"Nats-Msg-Id": "same", "nats-rollup": "all", "Nats-Expected-Stream": "other"});

    let router = send(
        config,
        vec![json!({"id": "same", "headers": headers, "payload": 1}); 2],
    );

    assert_eq!((client.length("out"), router.dead_letters().len()), (4, 0));
}

#[test]
fn what_would_break_the_protocol_is_escaped_or_dead_lettered_on_a_connection_that_lasts() {
    let (server, client) = start();
    let proxy = Proxy::tcp(server.port());
    let places = ["a b", "a.*", "a..b", "a\r\nPUB x 0", &"a".repeat(4000)];
    let bad = places.map(|place| json!({"headers": {"place": place}}));
    let odd = json!({"headers": {"place": "a", "two: words": "x\r\nNats-Rollup: all", "größe": " 1", "": "nameless"}});
    let long = json!({"headers": {"place": "a", "long": "x".repeat(70_000)}});

    let router = send(
        to_nats(&format!("127.0.0.1:{}", proxy.port()), "out.{+place}"),
        bad.into_iter().chain([long, odd]),
    );

    let letters = router.wait_for_dead_letters(6);
    letters[..5]
        .iter()
        .for_each(|letter| assert_reason(letter, "template_error", "cannot be used"));
    assert_reason(&letters[5], "too_large", "header");
    let mut headers = client.messages("out").remove(0).headers;
    headers.retain(|(name, _)| name != "Nats-Msg-Id" && name != "place");
    headers.sort();
    let expected = Message::default()
        .header("gr%C3%B6%C3%9Fe", "%201")
        .header("two%3A%20words", "x%0D%0ANats-Rollup:%20all");
    assert_eq!((headers, proxy.connection_count()), (expected.headers, 1));
}

#[test]
fn a_full_stream_makes_messages_wait_and_an_oversized_one_is_dead_lettered() {
    let server = Nats::start();
    let client = server.client();
    let mut limits = json!({"name": "out", "subjects": ["out.>"], "max_msgs": 5, "discard": "new", "max_msg_size": 1000});
    client.add_stream("out", limits.clone());
    let mut router =
        Router::new(to_nats(&server.url(), "out.a").policy("max_replay_attempts", 2)).started();
    router.process().write_stdin(&format!(
        "{}\n{}",
        json!({"payload_text": "x".repeat(2000)}),
        lines(20)
    ));
    wait_until("`status` has the cause", || {
        router
            .succeed(&["status"])
            .stdout
            .contains("maximum messages exceeded")
    });

    limits["max_msgs"] = (-1).into();
    client.api("STREAM.UPDATE.out", &limits);

    assert_eq!(router.process().finish().code, Some(0));
    assert_eq!(client.length("out"), 20);
    assert_reason(&router.wait_for_dead_letters(1)[0], "too_large", "size");
}

#[test]
fn a_plain_subscriber_does_not_hide_that_no_stream_listens() {
    let server = Nats::start();
    let (client, listener) = (server.client(), server.client());
    listener.subscribe("out.>");
    let mut router =
        Router::new(to_nats(&server.url(), "out.a").policy("max_replay_attempts", 2)).started();
    router.process().write_stdin(&lines(1));
    router.process().wait_for_log("no stream stores");

    client.add_stream("out", Value::Null);

    assert_in_order(&client, 1);
}
