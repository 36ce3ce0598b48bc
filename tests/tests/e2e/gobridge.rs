//! What only a config that was written for GoBridge has.

use std::fs;

use serde_json::{Value, json};
use shardbridge_tests::http::{Client, Request};
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::servicebus::ServiceBus;
use shardbridge_tests::sqs::{Message, Moto, Relay};
use shardbridge_tests::{Config, Router, free_port, wait_until};

use crate::http::receiver::{PATH, assert_accepted, to_stdout};
use crate::rig::{assert_in_order_per_key, numbered};
use crate::servicebus::{payloads, queue_to_queue, wait_until_completed};
use crate::sqs::messages::route;

fn store(router: &Router, contents: impl ToString) {
    let directory = router.directory().join("credentials/north");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("broker.json"), contents.to_string()).unwrap();
}

fn login(password: &str) -> Value {
    json!({"credentials": {"Password": {"Username": "router", "Password": password}}})
}

#[test]
fn a_credentials_file_logs_in_and_rotates() {
    let (source, target) = (
        Mosquitto::start(),
        Mosquitto::setup().password("router", "tin-whistle").start(),
    );
    let url = format!("tcp://127.0.0.1:{}", target.guarded_port());
    let config = Config::mqtt_to_mqtt(&source.url(), &url)
        .set("sessions.target.transport", "mqtt.paho")
        .set(
            "sessions.target.options.credentials_uri",
            "file://north/broker",
        );
    let subscriber = target.client().subscribed_to("out/#");
    let mut router = Router::new(config);
    store(&router, login("stale"));
    router.spawn();
    router.process().wait_for_log("not authorized");

    store(&router, format!("\u{feff}{:#}\r\n", login("tin-whistle")));

    router.wait_until_ready();
    source.client().publish_all(numbered(0..20, 2));
    assert_in_order_per_key(&subscriber.wait_for_numbers(0..20));
    assert!(!router.process().log().contains("tin-whistle"));
}

#[test]
fn a_credentials_file_guards_a_receiver_and_is_never_taken_for_no_login() {
    let port = free_port();
    let config = to_stdout(port).set(
        "receivers.in.options.credentials_uri",
        "file://north/broker",
    );
    let mut router = Router::new(config);
    let refusal = |router: &Router| {
        let finished = router.execute(&["check"]);
        assert!(finished.code == Some(2) && !finished.stderr.contains("tin-whistle"));
        finished.stderr
    };
    assert!(refusal(&router).contains("cannot read"));
    for (contents, cause) in [
        (login("").to_string(), "nothing to log in with"),
        ("[]".into(), "nothing to log in with"),
        ("router:tin-whistle".into(), "is not JSON"),
    ] {
        store(&router, contents);
        assert!(refusal(&router).contains(cause), "{cause}");
    }

    store(&router, login("tin-whistle"));
    router.start();
    let request = Request::post(PATH, "1");
    assert_eq!(Client::new(port).send(&request).status, 401);
    assert_accepted(&Client::new(port).send(&request.with_header("X-API-Key", "tin-whistle")));
}

#[test]
fn replicas_of_one_config_get_client_ids_of_their_own() {
    let mut broker = Mosquitto::setup().setting("log_type all").start();
    let config = Config::mqtt_to_mqtt(&broker.url(), &broker.url())
        .set("sessions.source.session_mode", "ephemeral")
        .session("source", "client_id_suffix", "nonce")
        .session("target", "client_id_suffix", "nonce");
    let _replicas = [0, 1].map(|_| Router::new(&config).started());
    wait_until("the broker has seen four ids", || {
        let log = broker.process().log();
        let ids = log
            .split(" as router-")
            .skip(1)
            .filter_map(|rest| rest.split(' ').next());
        std::collections::BTreeSet::from_iter(ids).len() == 4
    });
}

#[test]
fn the_monitor_address_serves_the_probes_and_no_more() {
    let (monitor, key) = (free_port(), "m".repeat(16));
    let config = to_stdout(free_port())
        .set("http.monitor_addr", format!("127.0.0.1:{monitor}"))
        .set("http.monitor_api_key", &*key);
    let _router = Router::new(config).started();
    let status = |path: &str, key: &str| {
        let request = Request::get(&format!("/api/v1/{path}")).with_header("X-API-Key", key);
        Client::new(monitor).send(&request).status
    };
    for probe in ["live", "ready", "health"] {
        assert_eq!(status(&format!("monitor/{probe}"), "none"), 200);
    }
    for guarded in ["monitor/topology", "monitor/routes", "monitor/deephealth"] {
        assert_eq!([status(guarded, "none"), status(guarded, &key)], [401, 200]);
    }
    assert_eq!(status("admin/status", &key), 404);
}

#[test]
fn a_receiver_on_the_port_of_the_admin_server_is_refused() {
    let port = free_port();
    let config = to_stdout(port).set("http.admin_addr", format!(":{port}"));
    let finished = Router::new(config).execute(&["check"]);
    assert!(finished.code == Some(2) && finished.stderr.contains("`http.admin_addr` has the port"));
}

#[test]
fn sqs_queues_are_found_by_their_tags_with_the_keys_of_a_credentials_file() {
    let moto = Moto::shared();
    let (source, target, decoy) = (moto.queue(), moto.fifo_queue(), moto.queue());
    let (team, relay) = (Moto::unique_name(), Relay::recording(moto));
    for (queue, role) in [(&source, "in"), (&target, "out"), (&decoy, "in")] {
        queue.call("TagQueue", json!({"Tags": {"team": team, "role": role}}));
    }
    let options = |role| {
        let mut options = source.options_via(relay.port());
        options.as_object_mut().unwrap().remove("queue_name");
        options["queue_tags"] = json!({"team": team, "role": role});
        options["credentials_uri"] = "file://north/broker".into();
        Some(options)
    };
    let config = route(options("in"), options("out")).set("bindings.forward.address", "sqs:queue");
    let mut router = Router::new(config);
    store(&router, login("tin-whistle"));
    router.spawn();
    router.process().wait_for_log("have these tags; add a tag");

    decoy.call("UntagQueue", json!({"TagKeys": ["role"]}));
    source.publish(Message::new(7));
    assert_eq!(target.wait_for_messages(1)[0].number(), 7);
    let (call, _) = &relay.calls("SendMessageBatch")[0];
    assert_eq!(call.access_key, "router");
}

#[test]
fn a_credentials_file_gives_service_bus_its_connection_string() {
    let bus = ServiceBus::start();
    let (source, target) = (bus.queue("in"), bus.queue("out"));
    let options =
        json!({"credentials_uri": "file://north/broker", "sender": {"queue_name": "out"}});
    let mut router = Router::new(queue_to_queue(&bus).set("senders.out.options", options));
    store(&router, login(&bus.connection_string()));
    router.start();
    source.put_data("1");
    wait_until_completed(&source, 1);
    assert_eq!(payloads(&target), ["1"]);
}
