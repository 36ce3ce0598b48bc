//! Values from files, which rotate as Kubernetes does it: by swapping a symbolic link.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use shardbridge_tests::http::{Client, Request, Response, Webhook};
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::rabbitmq::{self, RabbitMq};
use shardbridge_tests::servicebus::{KEY, KEY_NAME, MessageState, Rights, ServiceBus};
use shardbridge_tests::{Config, Router, Scratch, free_port, wait_until};

use crate::http::receiver::{PATH, assert_accepted, to_stdout, to_webhook};
use crate::rig::{assert_in_order_per_key, numbered};

/// A mounted secret: `value` leads through the link `..data` into the current version's directory.
struct Secret(Scratch);

impl Secret {
    fn mount(value: &str) -> Self {
        let secret = Self(Scratch::create());
        secret.swap(value);
        symlink("..data/value", secret.0.path().join("value")).unwrap();
        secret
    }

    fn swap(&self, value: &str) {
        let root = self.0.path();
        let version = format!("..{}", fs::read_dir(root).unwrap().count());
        fs::create_dir(root.join(&version)).unwrap();
        fs::write(
            root.join(&version).join("value"),
            format!("\u{feff}{value} \r\n\n"),
        )
        .unwrap();
        symlink(version, root.join("..data_tmp")).unwrap();
        fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
    }

    fn reference(&self) -> String {
        format!("${{file:{}/value}}", self.0.path().display())
    }
}

#[test]
fn the_keys_of_a_receiver_and_of_a_webhook_rotate() {
    let (port, webhook, secret) = (free_port(), Webhook::start(), Secret::mount("old-key"));
    let config = to_webhook(port, &webhook.url("/"))
        .set("receivers.in.options.api_key", secret.reference())
        .set("senders.out.options.api_key", secret.reference());
    let mut router = Router::new(config).started();
    let post = |key, body| {
        Client::new(port).send(&Request::post(PATH, body).with_header("X-API-Key", key))
    };
    webhook.answer_with(|it| {
        Some(Response::new(
            if it.header("x-api-key") == Some("new-key") {
                200
            } else {
                401
            },
        ))
    });
    assert_accepted(&post("old-key", "1"));

    secret.swap("new-key");

    wait_until("the new key is taken", || {
        post("new-key", "2").status == 200
    });
    assert_eq!(post("old-key", "3").status, 401);
    let mut bodies = Vec::from_iter(webhook.wait_for_accepted(2).iter().map(Request::text));
    bodies.sort();
    assert_eq!(bodies, ["1", "2"]);
    assert!(!router.process().log().contains("-key"));
}

#[test]
fn an_mqtt_password_is_put_right_while_messages_wait() {
    let (broker, secret) = (
        Mosquitto::setup().password("router", "right").start(),
        Secret::mount("stale"),
    );
    let (source, target) = (
        Mosquitto::start(),
        format!("tcp://127.0.0.1:{}", broker.guarded_port()),
    );
    let config = Config::mqtt_to_mqtt(&source.url(), &target)
        .session("target", "username", "router")
        .session("target", "password", secret.reference());
    let subscriber = broker.client().subscribed_to("out/#");
    let mut router = Router::new(config).with_admin();
    router.spawn();
    router.process().wait_for_log("not authorized");
    wait_until("it has subscribed", || {
        let request = Request::get("/api/v1/monitor/ready");
        Client::new(router.admin_port())
            .try_send(&request)
            .is_ok_and(|it| it.status == 200)
    });
    source.client().publish_all(numbered(0..500, 4));

    secret.swap("right");

    assert_in_order_per_key(&subscriber.wait_for_numbers(0..500));
}

#[test]
fn a_rabbitmq_login_rotates_in_mid_stream() {
    let (broker, secret) = (RabbitMq::shared(), Secret::mount("guest:guest"));
    let (client, user) = (broker.client(), rabbitmq::unique_name("rotated"));
    broker.add_user(&user, "next");
    let [source, target] = ["in", "out"].map(|stem| client.new_queue(stem));
    let url = format!("amqp://{}@127.0.0.1:{}", secret.reference(), broker.port());
    let mut router = Router::new(Config::new(json!({
        "sessions": [{"id": "s", "transport": "amqp091", "options": {"session": {"broker_url": url}}}],
        "receivers": [{"id": "in", "session_id": "s", "topics": [{"topic": source}]}],
        "senders": [{"id": "out", "session_id": "s"}],
        "bindings": [{"id": "b", "sender_id": "out", "address": target}],
        "routes": [{"id": "main", "receiver_id": "in", "bindings": ["b"]}],
    })))
    .started();
    let (subscriber, mut count) = (client.subscribe(&target), 0);

    secret.swap(&format!("{user}:next"));
    wait_until("the new user has logged in", || {
        client.publish_all(
            (count..count + 10).map(|number| rabbitmq::Message::numbered(&source, number)),
        );
        count += 10;
        broker
            .log()
            .contains(&format!("user '{user}' authenticated"))
    });

    subscriber.wait_for_numbers(0..count);
    router.stop();
}

#[test]
fn a_service_bus_key_is_replaced_after_it_was_revoked() {
    let (port, bus, secret) = (free_port(), ServiceBus::start(), Secret::mount(KEY));
    let string = ServiceBus::connection_string_for(bus.port(), KEY_NAME, &secret.reference());
    let config = to_stdout(port)
        .set("senders.out.transport", "servicebus")
        .set("senders.out.options.connection.connection_string", string);
    let (queue, _router) = (bus.queue("out"), Router::new(config).started());
    bus.set_key(KEY_NAME, "next", "", Rights::Manage);
    bus.expire_tokens();
    assert_accepted(&Client::new(port).send(&Request::post(PATH, "kept")));

    secret.swap("next");

    wait_until("the message arrives", || {
        queue.count(MessageState::Available) == 1
    });
}

#[test]
fn an_emptied_file_leaves_the_old_value_in_force() {
    let (port, secret) = (free_port(), Secret::mount("key"));
    let mut router =
        Router::new(to_stdout(port).set("receivers.in.options.api_key", secret.reference()))
            .started();

    secret.swap("");

    router.process().wait_for_log("is empty");
    let request = Request::post(PATH, "1");
    assert_eq!(Client::new(port).send(&request).status, 401);
    assert_accepted(&Client::new(port).send(&request.with_header("X-API-Key", "key")));
}

#[test]
fn the_monitor_key_reads_changes_nothing_and_rotates() {
    let secret = Secret::mount("watch-1");
    let config = to_stdout(free_port()).set("http.monitor_api_key", secret.reference());
    let router = Router::new(config).with_admin().started();
    let mut monitor = router.admin();
    monitor.key = "watch-1".into();

    assert_eq!(monitor.get("status").status, 200);
    assert_eq!(
        monitor
            .post("routes/main/explain", json!({"payload": 1}))
            .status,
        200
    );
    for path in [
        "reload",
        "routes/main/pause",
        "routes/main/inject",
        "dlq/redrive",
    ] {
        assert_eq!(monitor.post(path, "{}").status, 403, "{path}");
    }
    assert_eq!(monitor.delete("dlq").status, 403);

    secret.swap("watch-2");
    wait_until("the old key is refused", || {
        monitor.get("status").status == 401
    });
    monitor.key = "watch-2".into();
    assert_eq!(monitor.get("status").status, 200);
}
