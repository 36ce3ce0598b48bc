//! TLS and passwords. The router's source is the guarded listener, and its target too.

use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::{Authority, Config, Io, Proxy, Router, holds_for, on_each_driver};

use crate::rig::{assert_in_order_per_key, numbered};

on_each_driver!(
    tls_carries_messages,
    tls_resumes_after_a_cut,
    mutual_tls_carries_messages,
    a_password_opens_the_broker
);

const PASSWORD: &str = "s3cret: {not} #yaml";

fn guarded(broker: &Mosquitto, scheme: &str, settings: &[(&str, Value)]) -> Config {
    let url = format!("{scheme}://127.0.0.1:{}", broker.guarded_port());
    settings
        .iter()
        .fold(Config::mqtt_to_mqtt(&url, &url), |config, (key, value)| {
            config
                .session("source", key, value.clone())
                .session("target", key, value.clone())
        })
}

/// The messages span several TLS records each, and together more than a socket's buffer.
fn assert_routes(broker: &Mosquitto) {
    let subscriber = broker.client().subscribed_to("out/#");
    broker
        .client()
        .publish_all(numbered(0..200, 4).map(|message| message.padded_to(40_000)));
    let received = subscriber.wait_for_numbers(0..200);
    assert_in_order_per_key(&received);
    assert!(
        received
            .iter()
            .all(|message| message.payload.len() == 40_000)
    );
}

/// Expects the router to name the cause, to keep trying, and not to become ready. Returns its log.
fn assert_kept_out(mut router: Router, cause: &str) -> String {
    router.spawn();
    router.process().wait_for_log(cause);
    holds_for(
        Duration::from_millis(300),
        "it runs and is not ready",
        || {
            router.process().is_running()
                && !router.process().log().contains("shardbridge is ready")
        },
    );
    router.process().log()
}

fn tls_carries_messages(io: Io) {
    let authority = Authority::create("test authority");
    let broker = Mosquitto::setup()
        .tls(&authority.issue("127.0.0.1"), None)
        .start();
    let config = guarded(
        &broker,
        "ssl",
        &[("tls", json!({"ca_cert_file": authority.cert_file}))],
    );
    let _router = Router::new(config).io(io).started();

    assert_routes(&broker);
}

fn tls_resumes_after_a_cut(io: Io) {
    let authority = Authority::create("test authority");
    let broker = Mosquitto::setup()
        .tls(&authority.issue("127.0.0.1"), None)
        .start();
    let proxy = Proxy::tcp(broker.guarded_port());
    let config = guarded(
        &broker,
        "ssl",
        &[("tls", json!({"ca_cert_file": authority.cert_file}))],
    )
    .session(
        "source",
        "broker_url",
        format!("ssl://127.0.0.1:{}", proxy.port()),
    );
    let _router = Router::new(config).io(io).started();

    proxy.cut();

    assert_routes(&broker);
    assert_eq!(proxy.connection_count(), 2);
}

fn mutual_tls_carries_messages(io: Io) {
    let authority = Authority::create("test authority");
    let broker = Mosquitto::setup()
        .tls(&authority.issue("127.0.0.1"), Some(&authority.cert_file))
        .start();
    let client = authority.issue("router");
    let tls = json!({"ca_cert_file": authority.cert_file, "cert_file": client.cert_file, "key_file": client.key_file});
    let _router = Router::new(guarded(&broker, "mqtts", &[("tls", tls)]))
        .io(io)
        .started();

    assert_routes(&broker);
}

#[test]
fn a_broker_certificate_from_another_authority_or_for_another_name_is_refused() {
    let trusted = Authority::create("test authority");
    let other = Authority::create("other authority");
    for server in [other.issue("127.0.0.1"), trusted.issue("other.invalid")] {
        let mut broker = Mosquitto::setup().tls(&server, None).start();
        let config = guarded(
            &broker,
            "ssl",
            &[("tls", json!({"ca_cert_file": trusted.cert_file}))],
        );

        assert_kept_out(Router::new(config), "certificate");
        assert!(
            !broker.process().log().contains("as router-"),
            "the router sent its CONNECT"
        );
    }
}

fn with_password(broker: &Mosquitto, password: &str) -> Router {
    let settings = [
        ("username", json!("router")),
        ("password", json!("${BROKER_PASSWORD}")),
    ];
    let config = guarded(broker, "tcp", &settings).set("bridge.log_level", "debug");
    Router::new(config).env("BROKER_PASSWORD", password)
}

fn a_password_opens_the_broker(io: Io) {
    let broker = Mosquitto::setup().password("router", PASSWORD).start();
    let mut router = with_password(&broker, PASSWORD).io(io).started();

    assert_routes(&broker);
    assert!(!router.process().log().contains("s3cret"));
}

#[test]
fn a_wrong_password_is_reported_and_not_shown() {
    let broker = Mosquitto::setup().password("router", "another").start();

    let log = assert_kept_out(with_password(&broker, PASSWORD), "authorized");

    assert!(!log.contains("s3cret"));
}

#[test]
fn websocket_carries_messages() {
    let broker = Mosquitto::setup().websockets().start();
    let _router = Router::new(guarded(&broker, "ws", &[])).started();
    assert_routes(&broker);
}

#[test]
fn websocket_over_tls_carries_messages_and_resumes_after_a_cut() {
    let authority = Authority::create("test");
    let setup = Mosquitto::setup().websockets();
    let broker = setup.tls(&authority.issue("127.0.0.1"), None).start();
    let proxy = Proxy::tcp(broker.guarded_port());
    let config = guarded(
        &broker,
        "wss",
        &[("tls", json!({"ca_cert_file": authority.cert_file}))],
    );
    let url = format!("wss://127.0.0.1:{}/mqtt", proxy.port());
    let _router = Router::new(config.session("target", "broker_url", url)).started();
    proxy.cut();
    assert_routes(&broker);
}

#[test]
fn a_listener_without_websocket_is_named_as_the_cause() {
    let server = shardbridge_tests::http::Webhook::start();
    server.answer(404);
    let url = format!("ws://127.0.0.1:{}/wrong", server.port());
    let log = assert_kept_out(Router::new(Config::mqtt_to_mqtt(&url, &url)), "404");
    assert!(log.contains("WebSocket"), "{log}");
}
