//! The SSE sender.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::http::{Client, Events, Request};
use shardbridge_tests::{Authority, Config, Router, free_port, holds_for, wait_until};

use super::{config, feed, finish, numbered};

const PATH: &str = "/transport/http/senders/out/events";
/// Together these are far more than the buffers of a loopback connection hold.
const LARGE_COUNT: usize = 100;
const LARGE_BYTES: usize = 128 << 10;

fn served(options: Value) -> (Config, u16) {
    let port = free_port();
    (
        config(options).set("http.listen_addr", format!("127.0.0.1:{port}")),
        port,
    )
}

fn start(options: Value) -> (Router, Client) {
    let (config, port) = served(options);
    (Router::new(config).started(), Client::new(port))
}

fn large() -> impl Iterator<Item = Value> {
    (0..LARGE_COUNT).map(|number| json!({"source": "k", "id": number.to_string(), "payload_text": "x".repeat(LARGE_BYTES)}))
}

/// The ids of the messages up to the end of a stream.
fn ids(events: Events) -> Vec<usize> {
    ids_as_they_come(events).collect()
}

fn ids_as_they_come(events: Events) -> impl Iterator<Item = usize> {
    let id = |data: &str| {
        serde_json::from_str::<Value>(data).unwrap()["id"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    events.filter_map(move |event| event.field("data").map(id))
}

fn all(range: Range<usize>) -> Vec<usize> {
    range.collect()
}

#[test]
fn every_client_gets_each_message_whole_over_tls() {
    let authority = Authority::create("test");
    let identity = authority.issue("127.0.0.1");
    let (config, port) = served(json!({"mode": "sse", "path": "/live"}));
    let config = config
        .set("http.tls_cert_file", json!(identity.cert_file))
        .set("http.tls_key_file", json!(identity.key_file));
    let mut router = Router::new(config).started();
    let clients =
        [(); 2].map(|()| Client::with_tls(port, &authority).events(&Request::get("/live")));
    let lines = [
        json!({
            "id": "m1", "subject": "a\n\nevent: other", "source": "k",
            "headers": {"qty": 5, "rush": true, "none": null, "raw": {"$base64": "AP8="}, "table": {"a": [1]}},
            "properties": {"correlation_id": "c", "priority": 4},
            "payload": {"total": 19},
        }),
        json!({"source": "k", "headers": {}, "payload_base64": "AP+A"}),
        json!({"source": "k", "headers": {}, "payload_text": "one\r\n\r\ndata: two"}),
    ];

    feed(&mut router, lines.clone());

    finish(&mut router);
    for mut events in clients {
        assert_eq!(
            events.head.header("content-type"),
            Some("text/event-stream")
        );
        for mut line in lines.clone() {
            line["address"] = "k".into();
            assert_eq!(events.message(), line);
        }
        assert!(events.next().is_none());
    }
}

#[test]
fn messages_wait_for_a_client_that_has_the_key() {
    let (config, port) = served(json!({"api_key": "sesame"}));
    let config = config
        .policy("send_timeout", "50ms")
        .policy("max_replay_attempts", 1);
    let (mut router, client) = (Router::new(config).started(), Client::new(port));
    feed(&mut router, numbered(200, 1));
    router.process().wait_for_log("no client is connected");

    let with_key = |request: Request, key| request.with_header("X-API-Key", key);
    assert_eq!(client.send(&Request::get(PATH)).status, 401);
    assert_eq!(
        client.send(&with_key(Request::get(PATH), "wrong")).status,
        401
    );
    assert_eq!(
        client
            .send(&with_key(Request::post(PATH, ""), "sesame"))
            .status,
        405
    );
    holds_for(Duration::from_millis(300), "no message is given up", || {
        router.dead_letters().is_empty()
    });

    let mut events = client.events(&with_key(Request::get(PATH), "sesame"));
    (0..200).for_each(|number| assert_eq!(events.message()["payload"], number));
    finish(&mut router);
    router.wait_for_dead_letters(0);
}

#[test]
fn accepted_loss_needs_no_client_and_is_logged() {
    let (mut router, _) = start(json!({"at_most_once_accept_loss": true}));
    feed(&mut router, numbered(50, 5));
    finish(&mut router);
    let log = router.process().log();
    assert!(log.contains("messages are lost while") && log.contains("messages are discarded"));
    router.wait_for_dead_letters(0);
}

#[test]
fn an_idle_stream_has_heartbeats_and_its_seat_is_freed_when_it_leaves() {
    let (mut router, client) = start(json!({"heartbeat_interval": "20ms", "max_clients": 1}));
    let mut first = client.events(&Request::get(PATH));
    (0..3).for_each(|_| assert_eq!(first.next().unwrap().field(""), Some("heartbeat")));
    let refused = client.send(&Request::get(PATH));
    assert_eq!(
        (refused.status, refused.header("retry-after")),
        (503, Some("1"))
    );

    drop(first);
    let second = client.events(&Request::get(PATH));
    router.stop();
    assert_eq!(ids(second), all(0..0));
}

#[test]
fn a_stuck_client_is_cut_and_stalls_no_other() {
    // The lag is more than socket buffers let the stuck client gain on a reader that is held up.
    let (mut router, client) = start(json!({"max_client_lag": "4MiB", "write_timeout": "1h"}));
    let [stuck, healthy] = [(); 2].map(|()| client.events(&Request::get(PATH)));
    let reader = std::thread::spawn(|| ids(healthy));

    feed(&mut router, large());

    finish(&mut router);
    assert_eq!(reader.join().unwrap(), all(0..LARGE_COUNT));
    assert!(router.process().log().contains("`max_client_lag` behind"));
    let prefix = ids(stuck);
    assert!(prefix.len() < LARGE_COUNT);
    assert_eq!(prefix, all(0..prefix.len()));
}

#[test]
fn what_a_stuck_client_was_not_written_goes_to_the_next() {
    let (mut router, client) = start(json!({"write_timeout": "1s"}));
    let stuck = client.events(&Request::get(PATH));
    feed(&mut router, large());
    router.process().wait_for_log("within `write_timeout`");

    let before = ids(stuck);
    let mut seen = before.len();
    assert!(seen < LARGE_COUNT);
    assert_eq!(before, all(0..seen));

    // On a slow machine a client that reads is cut too. It connects again as a browser would, and is owed the same.
    wait_until("a client to get the last message", || {
        for (position, id) in ids_as_they_come(client.events(&Request::get(PATH))).enumerate() {
            let is_next = id == seen || (position == 0 && id < seen);
            assert!(is_next, "{id} came where {seen} was due");
            seen = id + 1;
            if seen == LARGE_COUNT {
                return true;
            }
        }
        false
    });
    finish(&mut router);
}

#[test]
fn a_client_that_returns_gets_what_it_missed_or_a_gap() {
    let port = free_port();
    let config = crate::http::receiver::to_stdout(port).set("senders.out.transport", "http");
    let (_router, client) = (Router::new(config).started(), Client::new(port));
    let present = client.events(&Request::get(PATH));
    let post = |number| {
        assert_eq!(
            client.send(&crate::http::receiver::numbered(number)).status,
            200
        )
    };
    (0..3).for_each(post);
    let first_id = present
        .filter_map(|event| event.field("id").map(String::from))
        .next();
    let resume = |id: &str| client.events(&Request::get(PATH).with_header("Last-Event-ID", id));

    let mut returned = resume(&first_id.unwrap());
    post(3);

    assert_eq!(
        [(); 3].map(|()| returned.message()["payload"].clone()),
        [1, 2, 3]
    );
    let kind = resume("earlier-7").find_map(|event| event.field("event").map(String::from));
    assert_eq!(kind.as_deref(), Some("gap"));
}
