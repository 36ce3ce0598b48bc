//! What `check` says of a sender's options.

use serde_json::json;
use shardbridge_tests::Router;

use super::config;

#[test]
fn mistakes_are_named_and_secrets_are_not() {
    let url = "http://127.0.0.1/hunter2";
    for (options, expected) in [
        (json!({"mode": "webhook"}), "`url` is missing"),
        (
            json!({"mode": "sse", "url": url}),
            "`url` is only for `mode: webhook`",
        ),
        (
            json!({"url": url, "at_most_once_accept_loss": true}),
            "only for `mode: sse`",
        ),
        (
            json!({"url": "localhost:80/hunter2"}),
            "must start with `http://`",
        ),
        (
            json!({"url": "http://{tenant}/hunter2"}),
            "takes no placeholders",
        ),
        (json!({"url": url, "api_key": null}), "`api_key` is empty"),
        (
            json!({"url": url, "headers": {"X-Token": "hunter2\nx"}}),
            "control character",
        ),
        (
            json!({"url": url, "headers": {"Content-Length": "1"}}),
            "belongs to the connection",
        ),
        (
            json!({"url": "http://me:hunter2@127.0.0.1", "api_key": "hunter2"}),
            "`authorization` again",
        ),
        (
            json!({"url": url, "tls": {"ca_cert_file": "ca.pem"}}),
            "not encrypted",
        ),
        (json!({"path": "events"}), "must start with `/`"),
        (json!({"heartbeat_interval": "0s"}), "from 10ms to a day"),
    ] {
        let checked = Router::new(config(options)).execute(&["check"]);
        let said = format!("{checked:?}");
        assert_eq!(checked.code, Some(2), "{said}");
        assert!(
            said.contains(expected) && !said.contains("hunter2"),
            "{expected}: {said}"
        );
    }
}

#[test]
fn two_senders_cannot_share_a_path() {
    let twin = json!({"id": "twin", "transport": "http", "options": {"path": "/transport/http/senders/out/events"}});
    let config = config(json!({}))
        .set("senders.twin", twin)
        .set("bindings.twin.sender_id", "twin")
        .set("routes.main.bindings", json!(["forward", "twin"]))
        .set("routes.main.dispatch_mode", "fan_out")
        .through_outbox();
    let checked = Router::new(config).execute(&["check"]);
    assert_eq!(checked.code, Some(2));
    assert!(format!("{checked:?}").contains("give each its own `path`"));
}
