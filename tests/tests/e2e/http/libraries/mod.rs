//! Clients and servers that others wrote: curl, Flask, and the libraries of Standard Webhooks and CloudEvents.

use std::process::Command;

use serde_json::{Value, json};
use shardbridge_tests::http::{Client, Request};
use shardbridge_tests::{Process, Router, free_port, wait_for};

use super::receiver::{PATH, assert_accepted, delivered, to_stdout, to_webhook};

const OLD: &str = "whsec_b2xkLW9sZC1vbGQtb2xkLW9sZC1vbGQt";
const NEW: &str = "whsec_bmV3LW5ldy1uZXctbmV3LW5ldy1uZXct";
const UNKNOWN: &str = "whsec_YmFkLWJhZC1iYWQtYmFkLWJhZC1iYWQt";

fn python(arguments: &[&str]) -> Process {
    let python = std::env::var_os("SHARDBRIDGE_TEST_PYTHON")
        .expect("tests/run sets SHARDBRIDGE_TEST_PYTHON");
    let mut command = Command::new(python);
    Process::spawn(
        "peer.py",
        command
            .args(["-c", include_str!("peer.py")])
            .args(arguments),
    )
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}{PATH}")
}

/// Flask, and the URL of its `path`.
fn flask(path: &str) -> (Process, String) {
    let port = free_port();
    let mut server = python(&["serve", &port.to_string(), NEW]);
    server.wait_for_log("Running on");
    (server, format!("http://127.0.0.1:{port}{path}"))
}

fn shown(server: &Process, count: usize) -> Vec<Value> {
    wait_for("what Flask has parsed", || {
        let lines = Vec::from_iter(
            server
                .stdout()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok()),
        );
        (lines.len() >= count).then_some(lines)
    })
}

#[test]
fn curl_posts_json_a_form_and_text_with_a_login() {
    let port = free_port();
    let auth = json!({"type": "basic", "username": "ann", "password": ["old", "pa:ss"]});
    let mut router = Router::new(to_stdout(port).set("receivers.in.options.auth", auth)).started();
    let curl = |arguments: &[&str]| {
        let mut command = Command::new("curl");
        command.args([
            "-qs",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
        ]);
        command
            .args(arguments)
            .arg(url(port) + "?site=north&access_token=hidden");
        Process::spawn("curl", &mut command).finish().stdout
    };

    assert_eq!(curl(&["-u", "ann:wrong", "-d", "x"]), "401");
    assert_eq!(
        curl(&["-u", "ann:pa:ss", "--json", r#"{"id":7,"subject":"s"}"#]),
        "200"
    );
    assert_eq!(
        curl(&["-u", "ann:old", "--anyauth", "-d", "a=1&b=2"]),
        "200"
    );
    assert_eq!(
        curl(&[
            "-u",
            "ann:old",
            "-XPUT",
            "-HContent-Type: text/plain",
            "-d",
            "on"
        ]),
        "200"
    );

    let messages = delivered(&mut router);
    assert_eq!(messages[0]["payload"], json!({"id": 7, "subject": "s"}));
    assert_eq!(
        [1, 2].map(|index| &messages[index]["payload_text"]),
        ["a=1&b=2", "on"]
    );
    assert_eq!(messages[0]["headers"]["query.site"], "north");
    let output = router.process().stdout();
    assert!(
        !output.contains("hidden") && !output.contains("Basic"),
        "{output}"
    );
}

#[test]
fn standard_webhooks_pass_with_either_secret_once_and_only_while_fresh_and_whole() {
    let port = free_port();
    let auth = json!({"type": "standard_webhooks", "secret": [OLD, NEW]});
    let mut router = Router::new(to_stdout(port).set("receivers.in.options.auth", auth)).started();

    let sent = python(&["send_signed", &url(port), OLD, NEW, UNKNOWN]).finish();

    assert_eq!(
        sent.json_lines(),
        [200, 200, 200, 401, 401, 401],
        "{sent:?}"
    );
    let messages = delivered(&mut router);
    assert_eq!(
        Vec::from_iter(messages.iter().map(|it| &it["payload"]["n"])),
        ["a", "b"]
    );
    assert!(!router.process().stdout().contains("signature"));
}

#[test]
fn flask_parses_and_verifies_a_signed_message_and_a_signed_batch() {
    for (batch, expected) in [
        (Value::Null, json!({"n": 1})),
        (json!({"max_messages": 9}), json!([{"n": 1}])),
    ] {
        let (port, (server, url)) = (free_port(), flask("/signed"));
        let config = to_webhook(port, &url)
            .set("senders.out.options.method", "put")
            .set("senders.out.options.batch", batch)
            .set(
                "senders.out.options.auth",
                json!({"type": "standard_webhooks", "secret": [OLD, NEW]}),
            );
        let _router = Router::new(config).started();

        assert_accepted(&Client::new(port).send(&Request::post(PATH, r#"{"n":1}"#)));

        assert_eq!(shown(&server, 1), [expected]);
    }
}

#[test]
fn one_rule_serves_cloud_events_of_both_modes_and_they_arrive_as_events() {
    let (port, (server, target)) = (free_port(), flask("/events"));
    let filter = json!({"id": "orders", "type": "filter", "action": "pass", "match": [{"field": "CE-Type", "operator": "eq", "value": "order.created"}]});
    let config = to_webhook(port, &target)
        .set("processors", json!([filter]))
        .set("routes.main.processors", json!(["orders"]));
    let _router = Router::new(config).started();
    let handshake =
        Request::new("OPTIONS", PATH, "").with_header("WebHook-Request-Origin", "shop.example");
    assert_eq!(
        Client::new(port)
            .send(&handshake)
            .header("webhook-allowed-origin"),
        Some("*")
    );

    let sent = python(&["send_events", &url(port)]).finish();

    assert_eq!(sent.code, Some(0), "{sent:?}");
    assert_eq!(
        shown(&server, 2),
        vec![json!(["order.created", {"total": 19}]); 2]
    );
}
