//! The webhook sender.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shardbridge_tests::http::{Request, Response, Webhook};
use shardbridge_tests::{Authority, Config, Router, holds_for};

use super::{config, feed, finish, numbered};
use crate::rig::{assert_reason, entry_from};

fn posting_to(url: &str) -> Config {
    config(json!({"mode": "webhook", "url": url}))
}

fn start(config: Config, lines: impl IntoIterator<Item = Value>) -> Router {
    let mut router = Router::new(config).started();
    feed(&mut router, lines);
    router
}

fn run(config: Config, lines: impl IntoIterator<Item = Value>) -> Router {
    let mut router = start(config, lines);
    finish(&mut router);
    router
}

fn from_sources(sources: &[&str]) -> Vec<Value> {
    sources
        .iter()
        .map(|source| json!({"source": source, "payload_text": source}))
        .collect()
}

/// Each of `numbered(count, keys)` was accepted once, and in the order of its key.
#[track_caller]
fn assert_complete(server: &Webhook, count: usize, keys: usize) {
    let mut numbers: Vec<usize> = server
        .accepted()
        .iter()
        .map(|request| request.text().parse().unwrap())
        .collect();
    let mut expected: Vec<_> = (0..count).collect();
    numbers.sort_by_key(|number| number % keys);
    expected.sort_by_key(|number| number % keys);
    assert_eq!(numbers, expected);
}

fn sorted_headers(request: &Request) -> Vec<String> {
    let mut lines: Vec<_> = request
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    lines.sort();
    lines
}

#[test]
fn a_message_becomes_a_request_that_it_cannot_steer() {
    let server = Webhook::start();
    let options =
        json!({"url": server.url("/hook?v=1"), "api_key": "sesame", "headers": {"X-Env": "prod"}});
    let line = json!({
        "id": "m1", "subject": "order.created", "source": "a/b",
        "properties": {"content_type": "image/png", "priority": 4},
        "headers": {
            "traceparent": "00-ab-cd-01", "Qty": 5, "city": "Malmö", "two words": "x\r\nHost: y",
            "Host": "127.0.0.1:1", "Authorization": "mine", "X-API-Key": "mine", "Content-Length": "1",
            "Transfer-Encoding": "chunked", "Connection": "close", "Upgrade": "h2c", "X-Forwarded-For": "x",
            "x-env": "test", "gobridge.subject": "other",
        },
        "payload_base64": "AP+A",
    });

    run(config(options), [line]);

    let [request] = &server.requests()[..] else {
        panic!("one request")
    };
    assert_eq!(
        (&*request.method, &*request.target, &*request.body),
        ("POST", "/hook?v=1", &b"\x00\xff\x80"[..])
    );
    let expected = [
        "authorization: Bearer sesame",
        "city: Malmö",
        "content-length: 3",
        "content-type: image/png",
        "gobridge.subject: order.created",
        &format!("host: 127.0.0.1:{}", server.port()),
        "qty: 5",
        "shardbridge.address: a/b",
        "shardbridge.id: m1",
        "shardbridge.priority: 4",
        "traceparent: 00-ab-cd-01",
        "two%20words: x%0D%0AHost:%20y",
        "user-agent: shardbridge",
        "x-api-key: sesame",
        "x-env: prod",
    ];
    assert_eq!(sorted_headers(request), expected);
}

#[test]
fn an_envelope_keeps_types_and_a_login_leaves_the_url() {
    let server = Webhook::start();
    let url = server.url("").replace("//", "//me:p%40ss@");
    let mut line =
        json!({"subject": "s", "source": "k", "headers": {"Qty": 5}, "payload_base64": "AP+A"});

    run(
        config(json!({"url": url, "format": "envelope"})),
        [line.clone()],
    );

    let request = &server.requests()[0];
    line["address"] = "k".into();
    assert_eq!(request.json(), line);
    assert_eq!(request.header("authorization"), Some("Basic bWU6cEBzcw=="));
    assert_eq!(request.header("content-type"), Some("application/json"));
}

#[test]
fn an_appended_address_stays_under_the_url() {
    for (append, nested) in [("true", "/hook/a%2Fb?v=1"), ("levels", "/hook/a/b?v=1")] {
        let server = Webhook::start();
        let config =
            posting_to(&server.url("/hook/?v=1")).set("senders.out.options.append_address", append);

        let router = run(
            config,
            from_sources(&["a/b", "@x:1?y#z", "%2e%2e", "..", ".", "a/../../b"]),
        );

        let targets: HashSet<_> = server
            .requests()
            .into_iter()
            .map(|request| request.target)
            .collect();
        assert_eq!(
            targets,
            [nested, "/hook/%40x%3A1%3Fy%23z?v=1", "/hook/%252e%252e?v=1"]
                .map(String::from)
                .into()
        );
        for entry in router.wait_for_dead_letters(3) {
            assert_reason(&entry, "template_error", "would leave the path");
        }
    }
}

#[test]
fn keys_go_in_parallel_and_in_order_on_pooled_connections() {
    let server = Webhook::start();
    server.hold();
    let mut router = start(posting_to(&server.url("/")), numbered(400, 4));
    server.wait_for_requests(4);
    holds_for(
        Duration::from_millis(200),
        "each key has one request open",
        || server.requests().len() == 4,
    );

    server.answer(204);

    finish(&mut router);
    assert_complete(&server, 400, 4);
    assert!(
        server.connections() < 40,
        "{} connections",
        server.connections()
    );
}

#[test]
fn concurrency_has_a_limit() {
    let server = Webhook::start();
    server.hold();
    let config = posting_to(&server.url("/")).set("senders.out.options.max_concurrency", 3);
    let mut router = start(config, numbered(20, 20));
    server.wait_for_requests(3);
    holds_for(
        Duration::from_millis(200),
        "three requests are open",
        || server.requests().len() == 3,
    );
    server.answer(200);
    finish(&mut router);
    assert_complete(&server, 20, 20);
}

#[test]
fn a_refusal_of_one_message_costs_only_that_message() {
    let server = Webhook::start();
    server.answer_with(|request| Some(Response::new(request.text().parse().unwrap())));
    let config = posting_to(&server.url("/"))
        .set("senders.out.options.append_address", true)
        .policy("max_replay_attempts", 3);

    let router = run(config, from_sources(&["422", "413", "500", "404", "201"]));

    let entries = router.wait_for_dead_letters(4);
    for (status, code, attempts) in [
        ("422", "rejected", 1),
        ("413", "too_large", 1),
        ("500", "refused", 3),
        ("404", "refused", 3),
    ] {
        assert_reason(
            entry_from(&entries, status),
            code,
            &format!("answered {status}"),
        );
        let sends = server
            .requests()
            .iter()
            .filter(|request| request.text() == status)
            .count();
        // A refusal that no success has followed yet uses up no attempt.
        assert!(
            sends == attempts || (code == "refused" && sends > attempts),
            "{status}: {sends}"
        );
    }
    assert_eq!(server.accepted().len(), 1);
}

#[test]
fn a_message_on_which_the_server_hangs_up_stops_no_other() {
    let server = Webhook::start();
    server.answer_with(|request| {
        Some(if request.text() == "1" {
            Response::HANG_UP
        } else {
            Response::new(200)
        })
    });

    let router = run(
        posting_to(&server.url("/")).policy("max_replay_attempts", 2),
        numbered(3, 1),
    );

    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "refused",
        "hangs up on the request",
    );
    let posts = server
        .accepted()
        .into_iter()
        .filter(|request| request.method == "POST");
    assert_eq!(
        posts.map(|request| request.text()).collect::<Vec<_>>(),
        ["0", "2"]
    );
}

#[test]
fn faults_of_the_server_hold_messages_in_order() {
    let redirect = Response::new(302).with_header("Location", "/login");
    for (fault, logged) in [
        (Response::new(401), "answered 401"),
        (Response::new(404), "answered 404"),
        (Response::new(503), "answered 503"),
        (redirect, "a sign-in page"),
        (Response::HANG_UP, "hangs up"),
    ] {
        let server = Webhook::start();
        let answer = fault.clone();
        server.answer_with(move |_| Some(answer.clone()));
        let config = posting_to(&server.url("/hunter2")).policy("max_replay_attempts", 1);
        let mut router = start(config, numbered(30, 3));
        router.process().wait_for_log(logged);
        // A request that is hung up on is repeated at once.
        server.wait_for_requests(if logged == "hangs up" { 60 } else { 30 });

        // An outage that ends between two sends lets the second overtake, so this one ends at a probe.
        let probes = AtomicUsize::new(0);
        server.answer_with(move |request| {
            let is_probe = usize::from(request.text() == "0");
            let is_over = probes.fetch_add(is_probe, SeqCst) + is_probe >= 3;
            Some(match request.method.as_str() {
                "POST" if is_over => Response::new(200),
                _ => fault.clone(),
            })
        });

        finish(&mut router);
        assert_complete(&server, 30, 3);
        assert!(!router.process().log().contains("hunter2"));
    }
}

#[test]
fn retry_after_is_honoured() {
    let server = Webhook::start();
    let (times, arrivals) = mpsc::channel();
    let mut answers = [Response::new(429).with_header("Retry-After", "1")].into_iter();
    server.answer_with(move |_| {
        times.send(Instant::now()).unwrap();
        answers.next().or(Some(Response::new(200)))
    });

    run(posting_to(&server.url("/")), numbered(3, 1));

    let (refused, repeated) = (arrivals.recv().unwrap(), arrivals.recv().unwrap());
    assert!(repeated - refused >= Duration::from_secs(1));
    assert_complete(&server, 3, 1);
}

#[test]
fn a_silent_server_and_its_restart_lose_nothing() {
    let mut server = Webhook::start();
    server.hold();
    let config = posting_to(&server.url("/"))
        .policy("send_timeout", "300ms")
        .policy("max_replay_attempts", 1);
    let mut router = start(config, numbered(20, 1));
    router
        .process()
        .wait_for_log("did not answer within `send_timeout`");
    server.stop();
    router.process().wait_for_log("cannot connect");

    server.answer(200);
    server.restart();

    finish(&mut router);
    // A busy machine may outlast so short a timeout again, which repeats a request.
    let mut firsts = HashSet::new();
    let numbers = server.accepted().into_iter().map(|request| request.json());
    assert!(
        numbers
            .filter(|number| firsts.insert(number.to_string()))
            .eq(0..20)
    );
}

#[test]
fn tls_trusts_only_the_given_authority() {
    let (authority, stranger) = (Authority::create("test"), Authority::create("stranger"));
    let server = Webhook::with_tls(&authority.issue("127.0.0.1"));
    let trusting = |authority: &Authority| {
        posting_to(&server.url("/")).set(
            "senders.out.options.tls.ca_cert_file",
            json!(authority.cert_file),
        )
    };

    let mut doubter = start(trusting(&stranger), numbered(1, 1));
    doubter.process().wait_for_log("UnknownIssuer");
    assert!(server.requests().is_empty());

    run(trusting(&authority), numbered(10, 2));
    assert_complete(&server, 10, 2);
}
