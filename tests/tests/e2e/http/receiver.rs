//! The HTTP receiver: its two formats, and what its answers promise.

use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::http::{Client, Connection, Request, Response, Webhook};
use shardbridge_tests::{
    Config, Io, Router, Signal, free_port, holds_for, on_each_driver, wait_for,
};

pub const PATH: &str = "/transport/http/receivers/in/messages";

on_each_driver!(
    a_full_route_refuses_until_its_target_answers,
    a_stop_refuses_new_requests_and_answers_those_in_hand,
    concurrent_clients_get_every_message_through_a_small_window,
);

/// The receiver `in` on `port`, routed to stdout.
pub fn to_stdout(port: u16) -> Config {
    crate::stdio::stdio_to_stdio("out")
        .set("http.listen_addr", format!("127.0.0.1:{port}"))
        .set("receivers.in.transport", "http")
}

pub fn to_webhook(port: u16, url: &str) -> Config {
    to_stdout(port).set("senders.out.transport", "http").set(
        "senders.out.options",
        json!({"mode": "webhook", "url": url}),
    )
}

pub fn numbered(number: usize) -> Request {
    Request::post_json(PATH, &json!({"payload": number}))
}

/// The lines on stdout. A message that got its 200 is among them.
pub fn delivered(router: &mut Router) -> Vec<Value> {
    let output = router.process().stdout();
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
pub fn assert_accepted(response: &Response) {
    assert_eq!(
        (response.status, response.text().as_str()),
        (200, r#"{"status":"accepted"}"#)
    );
}

#[track_caller]
pub fn assert_refused(response: &Response, status: u16, phrase: &str) {
    let text = response.text();
    assert_eq!(response.status, status, "{text}");
    assert!(
        response.json()["error"].as_str().unwrap().contains(phrase),
        "no {phrase:?} in {text}"
    );
    assert_eq!(
        response.header("retry-after"),
        (status == 503).then_some("1")
    );
}

/// Sends a request, and leaves its response for later.
pub fn begin(client: &Client, request: &Request) -> Connection {
    let mut connection = client.connect();
    connection.write(&request.to_bytes()).unwrap();
    connection
}

fn bodies(requests: &[Request]) -> Vec<String> {
    let mut bodies: Vec<_> = requests.iter().map(Request::text).collect();
    bodies.sort();
    bodies
}

#[test]
fn an_envelope_keeps_its_fields_and_their_types() {
    let port = free_port();
    let mut router = Router::new(to_stdout(port)).started();
    let body = json!({
        "id": "m1",
        "subject": "order.created",
        "headers": {"orderId": "A7", "qty": 5, "rush": true, "x-bridge.route-override": "x"},
        "expires_at": "2100-01-01T01:00:00+01:00",
        "payload": {"total": 19},
    });
    let request = Request::post(PATH, body.to_string())
        .with_header("Traceparent", "00-a-b-01")
        .with_header("X-Other", "no part of the message");

    assert_accepted(&Client::new(port).send(&request));

    let expected = json!({
        "address": "out",
        "id": "m1",
        "subject": "order.created",
        "headers": {"orderId": "A7", "qty": 5, "rush": true, "traceparent": "00-a-b-01"},
        "properties": {"expires_at": 4_102_444_800_000_u64},
        "payload": {"total": 19},
    });
    assert_eq!(delivered(&mut router), [expected]);
}

#[test]
fn a_raw_request_gives_its_body_and_its_headers_less_credentials() {
    let port = free_port();
    let config = to_stdout(port).set(
        "receivers.in.options",
        json!({"format": "raw", "path": "/größe"}),
    );
    let mut router = Router::new(config).started();
    let mut request = Request::post(
        "/gr%C3%B6%C3%9Fe?bare",
        *b"1\r\n\x00\r\n2\r\n\xff\x80\r\n0\r\n\r\n",
    );
    for (name, value) in [
        ("Transfer-Encoding", "chunked"),
        ("X-Tenant", "Åcme"),
        ("Content-Type", "image/png"),
        ("GoBridge.Subject", "photo"),
        ("shardbridge.priority", "high"),
        ("Authorization", "Basic secret"),
        ("Proxy-Authorization", "Basic secret"),
        ("X-API-Key", "secret"),
        ("Cookie", "session=secret"),
    ] {
        request = request.with_header(name, value);
    }

    assert_accepted(&Client::new(port).send(&request));

    let expected = json!({
        "address": "out",
        "subject": "photo",
        "headers": {"host": "127.0.0.1", "x-tenant": "Åcme", "content-type": "image/png", "shardbridge.priority": "high", "query.bare": ""},
        "properties": {"content_type": "image/png"},
        "payload_base64": "AP+A",
    });
    assert_eq!(delivered(&mut router), [expected]);
}

#[test]
fn both_formats_read_back_what_a_webhook_sender_writes() {
    for format in ["raw", "envelope"] {
        let (first, second) = (free_port(), free_port());
        let receiving = to_stdout(second).set(
            "receivers.in.options",
            json!({"format": format, "api_key": "k"}),
        );
        let sending = to_webhook(first, &format!("http://127.0.0.1:{second}{PATH}"))
            .set("senders.out.options.format", format)
            .set("senders.out.options.api_key", "k")
            .address("orders/eu");
        let (mut receiving, _sending) = (
            Router::new(receiving).started(),
            Router::new(sending).started(),
        );
        let message = json!({
            "id": "m1",
            "subject": "größe",
            "headers": {"region": "eu"},
            "properties": {"content_type": "text/x", "content_encoding": "br", "correlation_id": "c", "priority": 4, "durable": true},
            "payload_base64": "AP+A",
        });

        assert_accepted(&Client::new(first).send(&Request::post_json(PATH, &message)));

        let line = &delivered(&mut receiving)[0];
        for key in ["id", "subject", "properties", "payload_base64"] {
            assert_eq!(line[key], message[key], "{format}");
        }
        assert_eq!(line["headers"]["region"], "eu");
        assert_eq!(
            line["source"].as_str(),
            (format == "raw").then_some("orders/eu")
        );
    }
}

#[test]
fn a_bad_request_is_told_why_and_leaves_no_trace() {
    let port = free_port();
    let config = to_stdout(port)
        .set("bridge.limits.max_headers", 1)
        .set("receivers.in.options.format", "envelope");
    let (mut router, client) = (Router::new(config).started(), Client::new(port));
    let post = |body: &str| Request::post(PATH, body);
    for (request, status, phrase) in [
        (post(""), 400, "the body is not JSON"),
        (post("[1]"), 400, "no JSON object"),
        (post(r#"{"payload":1}{"payload":2}"#), 400, "not JSON"),
        (post(r#"{"paylod":1}"#), 400, "did you mean `payload`"),
        (post(r#"{"subject":5}"#), 400, "must be a string"),
        (post(r#"{"expires_at":4102444800}"#), 400, "seconds"),
        (post(r#"{"headers":{"a":1,"b":2}}"#), 413, "max_headers"),
        (
            post("zz\r\n").with_header("Transfer-Encoding", "chunked"),
            400,
            "chunked",
        ),
        (
            post("{}").with_header("Content-Encoding", "gzip"),
            400,
            "not valid gzip",
        ),
        (
            post("{}").with_header("Content-Encoding", "br"),
            415,
            "is not read",
        ),
        (Request::get(PATH), 405, "POST"),
        (Request::post("/elsewhere", "{}"), 404, "path"),
    ] {
        assert_refused(&client.send(&request), status, phrase);
    }

    assert_accepted(&client.send(&post("\u{feff}{\r\n  \"payload\": 1\r\n}\r\n")));
    assert_eq!(delivered(&mut router).len(), 1);
    assert!(router.dead_letters().is_empty());
}

#[test]
fn a_dead_letter_is_stored_before_its_answer() {
    let port = free_port();
    let mut router = Router::new(to_stdout(port).address("{missing}")).started();
    assert_accepted(&Client::new(port).send(&numbered(7)));
    router.kill();
    assert_eq!(router.dead_letters()[0]["message"]["payload"], 7);
}

#[test]
fn an_outbox_answers_without_its_target_and_survives_a_kill() {
    let (port, mut webhook) = (free_port(), Webhook::start());
    webhook.stop();
    let mut router = Router::new(to_webhook(port, &webhook.url("/")).through_outbox()).started();

    assert_accepted(&Client::new(port).send(&numbered(7)));
    router.kill();
    webhook.restart();
    router.start();

    assert_eq!(bodies(&webhook.wait_for_accepted(1)), ["7"]);
}

#[test]
fn a_request_that_waits_too_long_is_told_that_it_may_yet_be_delivered() {
    let (port, webhook) = (free_port(), Webhook::start());
    webhook.hold();
    let config =
        to_webhook(port, &webhook.url("/")).set("receivers.in.options.ack_timeout", "100ms");
    let _router = Router::new(config).started();

    assert_refused(&Client::new(port).send(&numbered(7)), 503, "ack_timeout");

    webhook.answer(200);
    assert_eq!(bodies(&webhook.wait_for_accepted(1)), ["7"]);
}

fn a_full_route_refuses_until_its_target_answers(io: Io) {
    let (port, webhook) = (free_port(), Webhook::start());
    webhook.hold();
    let config = to_webhook(port, &webhook.url("/"))
        .holding()
        .policy("max_in_flight", 2);
    let (_router, client) = (Router::new(config).io(io).started(), Client::new(port));
    let (mut patient, leaving) = (begin(&client, &numbered(1)), begin(&client, &numbered(2)));
    webhook.wait_for_requests(2);
    drop(leaving);

    std::thread::scope(|scope| {
        let first = scope.spawn(move || patient.response().unwrap());
        assert_refused(&client.send(&numbered(3)), 503, "did not take the message");
        holds_for(
            Duration::from_millis(50),
            "there is no answer before the target's",
            || !first.is_finished(),
        );
        webhook.answer(200);
        assert_accepted(&first.join().unwrap());
    });

    assert_accepted(&client.send(&numbered(4)));
    assert_eq!(bodies(&webhook.wait_for_accepted(3)), ["1", "2", "4"]);
}

#[test]
fn a_used_up_memory_budget_refuses_too() {
    let (port, webhook) = (free_port(), Webhook::start());
    webhook.hold();
    let config = to_webhook(port, &webhook.url("/"))
        .holding()
        .set("bridge.memory_budget", "64KiB");
    let (_router, client) = (Router::new(config).started(), Client::new(port));
    let mut large = begin(
        &client,
        &Request::post_json(PATH, &json!({"payload": "x".repeat(70_000)})),
    );
    webhook.wait_for_requests(1);

    assert_refused(&client.send(&numbered(1)), 503, "memory_budget");

    webhook.answer(200);
    assert_accepted(&large.response().unwrap());
    assert_accepted(&client.send(&numbered(2)));
}

fn a_stop_refuses_new_requests_and_answers_those_in_hand(io: Io) {
    let (port, webhook) = (free_port(), Webhook::start());
    webhook.hold();
    let mut router = Router::new(to_webhook(port, &webhook.url("/")))
        .io(io)
        .started();
    let client = Client::new(port);
    let mut held = begin(&client, &numbered(1));
    let mut half_sent = begin(
        &client,
        &Request::post(PATH, "{").with_header("Content-Length", "2"),
    );
    webhook.wait_for_requests(1);

    router.process().signal(Signal::TERM);

    assert_refused(&half_sent.response().unwrap(), 503, "stopping");
    assert_refused(&client.send(&numbered(2)), 503, "stopping");
    webhook.answer(200);
    assert_eq!(router.process().finish().code, Some(0));
    assert_accepted(&held.response().unwrap());
    assert_eq!(bodies(&webhook.requests()), ["1"]);
}

#[test]
fn a_stop_that_runs_out_of_time_accepts_nothing() {
    let (port, webhook) = (free_port(), Webhook::start());
    webhook.hold();
    let config = to_webhook(port, &webhook.url("/"))
        .holding()
        .set("bridge.shutdown_timeout", "3s");
    let mut router = Router::new(config).started();
    let mut held = begin(&Client::new(port), &numbered(1));
    webhook.wait_for_requests(1);

    router.process().signal(Signal::TERM);

    // On a starved machine the process may end before it has written the answer.
    if let Ok(response) = held.response() {
        assert_refused(&response, 503, "stopped before");
    }
    router.process().finish();
    assert!(webhook.accepted().is_empty());
}

fn concurrent_clients_get_every_message_through_a_small_window(io: Io) {
    const CLIENTS: usize = 16;
    const EACH: usize = 50;
    let port = free_port();
    let mut router = Router::new(to_stdout(port).policy("max_in_flight", 3))
        .io(io)
        .started();

    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || {
                let mut connection = Client::new(port).connect();
                for number in client * EACH..(client + 1) * EACH {
                    assert_accepted(&wait_for("room", || {
                        connection
                            .send(&numbered(number))
                            .ok()
                            .filter(|response| response.status != 503)
                    }));
                }
            });
        }
    });

    let lines = wait_for("what went through the outbox", || {
        Some(delivered(&mut router)).filter(|lines| lines.len() >= CLIENTS * EACH)
    });
    let mut numbers: Vec<_> = lines
        .iter()
        .map(|line| line["payload"].as_u64().unwrap() as usize)
        .collect();
    // A stable sort by client leaves each one's messages in the order of delivery.
    numbers.sort_by_key(|number| number / EACH);
    assert_eq!(numbers, Vec::from_iter(0..CLIENTS * EACH));
}
