//! Logins by Entra ID, whose tokens come from a server on loopback.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::http::{Response, Webhook};
use shardbridge_tests::servicebus::ServiceBus;
use shardbridge_tests::{Config, Router, wait_until};

use super::{numbers, payloads, queue_to_queue, wait_until_completed};

/// Gives out a new token each time, which the bus accepts for `seconds`.
fn token_server(bus: &Arc<ServiceBus>, seconds: u64) -> Webhook {
    let (server, bus, mut count) = (Webhook::start(), Arc::clone(bus), 0);
    server.answer_with(move |_| {
        count += 1;
        let token = format!("eyJ.token.{count}");
        bus.trust_token(&token, Duration::from_secs(seconds));
        let body = json!({"access_token": token, "expires_in": seconds.to_string()});
        Some(Response {
            body: body.to_string().into(),
            ..Response::new(200)
        })
    });
    server
}

fn with_login(bus: &ServiceBus, server: &Webhook, mut connection: Value) -> Config {
    let port = bus.port();
    connection["connection_string"] =
        format!("Endpoint=sb://127.0.0.1:{port};UseDevelopmentEmulator=true").into();
    connection["authority_host"] = server.url("").into();
    queue_to_queue(bus).set("receivers.in.options.connection", connection)
}

fn application() -> Value {
    json!({"tenant_id": "tenant", "client_id": "router", "client_secret": "hunter2"})
}

#[test]
fn an_application_logs_in_and_renews_its_token_in_time() {
    let bus = Arc::new(ServiceBus::start());
    let (source, target, server) = (bus.queue("in"), bus.queue("out"), token_server(&bus, 6));
    let _router = Router::new(with_login(&bus, &server, application())).started();

    let mut count = 0;
    wait_until("the first token has expired", || {
        source.put_data(count.to_string());
        count += 1;
        server.requests().len() >= 4
    });

    wait_until_completed(&source, count);
    assert_eq!(payloads(&target), numbers(count));
    assert_eq!((bus.counts().expiry_detaches, bus.counts().links), (0, 2));
    let request = &server.requests()[0];
    assert_eq!(request.target, "/tenant/oauth2/v2.0/token");
    assert_eq!(
        request.text(),
        "grant_type=client_credentials&scope=https%3A%2F%2Fservicebus.azure.net%2F.default"
    );
}

#[test]
fn a_managed_identity_asks_the_metadata_service() {
    let bus = Arc::new(ServiceBus::start());
    let (source, target, server) = (bus.queue("in"), bus.queue("out"), token_server(&bus, 3600));
    source.put_data("0");
    let login = json!({"use_managed_identity": true, "client_id": "a b"});
    let _router = Router::new(with_login(&bus, &server, login)).started();

    wait_until_completed(&source, 1);
    assert_eq!(payloads(&target), ["0"]);
    let request = &server.requests()[0];
    assert_eq!(
        (&*request.method, request.header("metadata")),
        ("GET", Some("true"))
    );
    assert_eq!(
        request.target,
        "/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https%3A%2F%2Fservicebus.azure.net&client_id=a+b"
    );
}

#[test]
fn a_refused_secret_is_named_and_not_shown() {
    let (bus, server) = (ServiceBus::start(), Webhook::start());
    let body = json!({"error": "invalid_client", "error_description": "hunter2 is wrong"});
    server.answer_with(move |_| {
        Some(Response {
            body: body.to_string().into(),
            ..Response::new(401)
        })
    });
    let mut router = Router::new(with_login(&bus, &server, application()));
    router.spawn();

    router.process().wait_for_log("invalid_client");
    assert!(!router.process().log().contains("hunter2"));
}
