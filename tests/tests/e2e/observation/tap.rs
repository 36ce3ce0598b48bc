//! A route's tap over HTTP.

use serde_json::{Value, json};
use shardbridge_tests::http::{Admin, Events};
use shardbridge_tests::{Router, wait_for, wait_until};

use crate::stdio::stdio_to_stdio;

const TAP: &str = "routes/main/tap";

fn start() -> (Router, Admin) {
    let router = Router::new(stdio_to_stdio("out")).with_admin().started();
    let admin = router.admin();
    (router, admin)
}

/// Opens a tap as soon as there is a place for it.
fn open(admin: &Admin, query: &str) -> Events {
    let mut stream = (admin.client).events(&admin.request("GET", &format!("{TAP}{query}"), ""));
    assert_eq!(next(&mut stream), json!({"route": "main", "skipped": 0}));
    stream
}

fn next(stream: &mut Events) -> Value {
    serde_json::from_str(&stream.line().expect("the tap is open")).unwrap()
}

#[test]
fn it_streams_what_its_selector_selects() {
    let (mut router, admin) = start();
    let mut stream = open(&admin, "?selector=qty%20%3E%203");
    for qty in [3, 4] {
        let line = json!({"headers": {"qty": qty}, "payload": "<b>\u{1b}[2J"});
        router.process().write_stdin(&format!("{line}\n"));
    }
    let sample = wait_for("a sample", || {
        Some(next(&mut stream)).filter(|line| line["message"].is_object())
    });
    assert_eq!(sample["message"]["headers"]["qty"], 4);
    assert_eq!(sample["message"]["payload"], "<b>\u{1b}[2J");
    assert_eq!(
        sample["deliveries"],
        json!([{"binding": "forward", "address": "out"}])
    );
}

#[test]
fn a_client_that_never_reads_holds_up_neither_the_route_nor_a_stop() {
    const COUNT: u64 = 900;
    let (mut router, admin) = start();
    let [mut late, _stuck] = [(); 2].map(|()| open(&admin, "?rate=1000"));
    // Far more than the sockets and the tap's queue hold.
    let line = format!("{}\n", json!({"payload_text": "x".repeat(32 << 10)}));
    (0..COUNT).for_each(|_| router.process().write_stdin(&line));
    wait_until("every delivery", || {
        admin.json("status")["routes"][0]["delivered"] == COUNT
    });
    let mut shown = 0;
    wait_until("every message to be shown or skipped", || {
        let line = next(&mut late);
        shown += u64::from(line["message"].is_object());
        shown + line["skipped"].as_u64().unwrap() == COUNT
    });
    assert!(0 < shown && shown < COUNT, "{shown}");
    router.stop();
}

#[test]
fn refusals_name_their_cause_and_a_closed_tap_frees_its_place() {
    let (_router, admin) = start();
    let mut taps = Vec::from_iter((0..8).map(|_| open(&admin, "")));
    for (query, status, cause) in [
        ("?rate=0", 400, "from 1 to 1000"),
        ("?rate=many", 400, "whole number"),
        ("?selector=qty%3E", 400, "of the selector"),
        ("?limit=1", 400, "takes `selector` and `rate`"),
        ("", 503, "8 taps are open"),
    ] {
        let response = admin.get(&format!("{TAP}{query}"));
        assert_eq!(response.status, status, "{query}");
        assert!(response.text().contains(cause), "{}", response.text());
    }
    assert_eq!(admin.get("routes/other/tap").status, 404);
    taps.clear();
    open(&admin, "");
    let stranger = Admin {
        key: "wrong".into(),
        ..admin
    };
    assert_eq!(stranger.get(TAP).status, 401);
}
