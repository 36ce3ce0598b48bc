//! What the receiver makes of the requests that services really send.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use shardbridge_tests::http::{Client, Request, Webhook};
use shardbridge_tests::{Router, free_port, wait_until};

use super::receiver::{PATH, assert_accepted, assert_refused, delivered, to_stdout, to_webhook};

#[test]
fn a_signature_is_checked_and_goes_no_further() {
    // The example in GitHub's guide to validating deliveries.
    let (secret, body) = ("It's a Secret to Everybody", "Hello, World!");
    let hex = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    for (auth, header, value) in [
        (
            json!({"type": "github", "secret": ["next", secret]}),
            "X-Hub-Signature-256",
            format!("sha256={hex}"),
        ),
        (
            json!({"type": "hmac", "secret": secret, "header": "X-Proof"}),
            "X-Proof",
            hex.to_uppercase(),
        ),
        (
            json!({"type": "hmac", "secret": secret, "header": "X-Proof", "prefix": "v1=", "encoding": "base64"}),
            "X-Proof",
            "v1=dXEH6g6yUJ/CESIczphLijdXC211hsIsRvQ3nIsEPhc=".into(),
        ),
    ] {
        let port = free_port();
        let mut router =
            Router::new(to_stdout(port).set("receivers.in.options.auth", auth)).started();
        let send = |request| Client::new(port).send(&request);

        assert_refused(&send(Request::post(PATH, body)), 401, "has no");
        assert_refused(
            &send(Request::post(PATH, "changed").with_header(header, &value)),
            401,
            "does not match",
        );
        assert_accepted(&send(Request::post(PATH, body).with_header(header, &value)));

        assert_eq!(delivered(&mut router).len(), 1);
        assert!(!router.process().stdout().contains(&value));
    }
}

#[test]
fn a_repeated_idempotency_key_is_answered_and_not_routed() {
    let port = free_port();
    let mut router = Router::new(to_stdout(port)).started();
    let send = |key, body| {
        Client::new(port).send(&Request::post(PATH, body).with_header("Idempotency-Key", key))
    };

    [("a", "1"), ("a", "1"), ("b", "1")]
        .into_iter()
        .for_each(|(key, body)| assert_accepted(&send(key, body)));
    assert_accepted(
        &Client::new(port).send(&Request::post(PATH, "1").with_header("X-Dedup-Id", "b")),
    );
    assert_refused(&send("a", "2"), 422, "another body");

    assert_eq!(delivered(&mut router).len(), 2);
}

#[test]
fn a_compressed_request_is_read_by_name_in_any_case_and_explain_agrees() {
    let port = free_port();
    let filter = json!({"id": "only", "type": "filter", "action": "pass", "when": "headers['X-GitHub-Event'] == 'push' && payload.n == 1"});
    let config = to_stdout(port)
        .address("{X-GITHUB-EVENT}/{query.site}")
        .set("processors", json!([filter]))
        .set("routes.main.processors", json!(["only"]));
    let mut router = Router::new(config).with_admin().started();

    for (event, body) in [
        ("push", r#"{"n":1}"#),
        ("push", r#"{"n":2}"#),
        ("ping", r#"{"n":1}"#),
    ] {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(body.as_bytes()).unwrap();
        let request = Request::post(&format!("{PATH}?site=north"), encoder.finish().unwrap());
        let request = request
            .with_header("Content-Encoding", "gzip")
            .with_header("X-Github-Event", event);
        assert_accepted(&Client::new(port).send(&request));
    }

    let messages = delivered(&mut router);
    assert_eq!(
        Vec::from_iter(messages.iter().map(|it| &it["address"])),
        ["push/north"]
    );
    let line =
        json!({"headers": {"x-GitHub-event": "push", "query.site": "north"}, "payload": {"n": 1}});
    let explained = router.admin().post("routes/main/explain", line).text();
    assert!(explained.contains("push/north"), "{explained}");
}

#[test]
fn the_router_is_ready_while_its_outbox_takes_what_the_target_cannot() {
    for (mode, status) in [("auto", 200), ("direct_hold", 503)] {
        let (port, mut webhook) = (free_port(), Webhook::start());
        let config = to_webhook(port, &webhook.url("/"))
            .set("routes.main.delivery_mode", mode)
            .set("receivers.in.options.ack_timeout", "2s");
        let router = Router::new(config).with_admin().started();
        webhook.stop();

        assert_eq!(
            Client::new(port).send(&Request::post(PATH, "1")).status,
            status
        );

        let ready = || router.admin().get("/api/v1/monitor/ready");
        wait_until("the outage is noticed", || {
            ready().json()["status"] == "degraded"
        });
        assert_eq!(ready().status, status);
    }
}
