//! HTTP receivers and SSE senders, which share one socket.

use serde_json::json;
use shardbridge_tests::http::{Client, Request};
use shardbridge_tests::{Router, free_port};

use super::reload;
use crate::http::receiver::{assert_accepted, numbered, to_stdout};

#[test]
fn a_connection_outlasts_a_change_of_the_only_receiver() {
    let port = free_port();
    let router = Router::new(to_stdout(port)).started();
    let mut connection = Client::new(port).connect();
    assert_accepted(&connection.send(&numbered(0)).unwrap());

    let moved = to_stdout(port).set("receivers.in.options.path", "/moved");
    assert_eq!(reload(&router, &moved), [r#"reconnected receiver "in""#]);

    let request = Request::post_json("/moved", &json!({"payload": 1}));
    assert_accepted(&connection.send(&request).unwrap());
    assert_eq!(connection.send(&numbered(2)).unwrap().status, 404);
}

#[test]
fn a_stream_goes_on_and_a_sender_without_clients_is_not_waited_for() {
    let port = free_port();
    let config = to_stdout(port).set("senders.out.transport", "http");
    let (router, client) = (Router::new(&config).started(), Client::new(port));
    let mut events = client.events(&Request::get("/transport/http/senders/out/events"));

    let changed = config
        .address("changed")
        .set("receivers.other.transport", "http")
        .set("senders.other.transport", "http")
        .set("bindings.other.sender_id", "other")
        .set("routes.other.receiver_id", "other")
        .set("routes.other.bindings", json!(["other"]));
    let changes = reload(&router, &changed);

    assert_eq!(
        changes,
        [r#"added receiver "other""#, r#"added sender "other""#]
    );
    assert_accepted(&client.send(&numbered(0)));
    assert_eq!(events.message()["address"], "changed");
}
