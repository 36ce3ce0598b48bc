//! Loop safety on real brokers.
//!
//! A copy too many would take the same way as later messages, so those prove that there is none.

use std::fs;

use serde_json::{Value, json};
use shardbridge_tests::mqtt::{Client, Message, Mosquitto};
use shardbridge_tests::rabbitmq::{self, RabbitMq, unique_name};
use shardbridge_tests::{Config, Router, wait_until};

use crate::rig::{assert_reason, numbers};

const VIA: &str = "x-bridge.via";

fn empty() -> Config {
    Config::new(
        json!({"sessions": [], "receivers": [], "senders": [], "bindings": [], "routes": []}),
    )
}

fn with_session(config: Config, id: &str, url: &str) -> Config {
    config
        .set(&format!("sessions.{id}.transport"), "mqtt")
        .session(id, "broker_url", url)
        .session(id, "client_id", id)
}

/// Adds a route `id` from a broker and a filter to a broker and an address, on sessions of its own.
fn with_route(config: Config, id: &str, from: (&str, &str), to: (&str, &str)) -> Config {
    let (source, target) = (format!("{id}-in"), format!("{id}-out"));
    with_session(with_session(config, &source, from.0), &target, to.0)
        .set(
            &format!("receivers.{id}"),
            json!({"id": id, "session_id": source, "topics": [{"topic": from.1}]}),
        )
        .set(&format!("senders.{id}.session_id"), target)
        .set(
            &format!("bindings.{id}"),
            json!({"id": id, "sender_id": id, "address": to.1}),
        )
        .set(
            &format!("routes.{id}"),
            json!({"id": id, "receiver_id": id, "bindings": [id]}),
        )
}

fn with_mirror(config: Config, id: &str, from: &str, to: &str) -> Config {
    with_route(config, id, (from, "t/#"), (to, "{source}"))
}

/// Publishes twice on each broker in turn, and asserts that all of them get each message once.
#[track_caller]
fn assert_one_copy_on_each(brokers: &[Mosquitto]) {
    let clients: Vec<Client> = (brokers.iter())
        .map(|broker| broker.client().subscribed_to("t/#"))
        .collect();
    for number in 0..2 * clients.len() {
        clients[number % clients.len()].publish(Message::numbered("t/a", number));
        for client in &clients {
            assert_eq!(
                numbers(&client.wait_for_messages(number + 1)),
                Vec::from_iter(0..=number)
            );
        }
    }
}

/// Waits until the routes have filtered this many copies in all.
#[track_caller]
fn wait_for_filtered(router: &Router, count: u64) {
    wait_until(&format!("{count} filtered copies"), || {
        let status: Value =
            serde_json::from_str(&router.succeed(&["status", "--json"]).stdout).unwrap();
        let routes = status["routes"].as_array().unwrap().iter();
        routes
            .map(|route| route["filtered"].as_u64().unwrap())
            .sum::<u64>()
            == count
    });
}

fn topics(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*message.topic).collect()
}

#[test]
fn one_router_mirrors_two_brokers_both_ways() {
    let brokers = [Mosquitto::start(), Mosquitto::start()];
    let [a, b] = brokers.each_ref().map(Mosquitto::url);
    let config = with_mirror(with_mirror(empty(), "there", &a, &b), "back", &b, &a)
        .set("routes.back.delivery_mode", "shared_outbox");
    let router = Router::new(config).started();

    assert_one_copy_on_each(&brokers);
    wait_for_filtered(&router, 4);
    assert_eq!(router.dead_letters(), [] as [Value; 0]);
}

#[test]
fn two_routers_mirror_both_ways_under_loop_guard() {
    let brokers = [Mosquitto::start(), Mosquitto::start()];
    let [a, b] = brokers.each_ref().map(Mosquitto::url);
    let respelt = format!("mqtt://LOCALHOST:{}", brokers[0].port());
    let routers = [("there", &a, &b), ("back", &b, &respelt)].map(|(id, from, to)| {
        let config =
            with_mirror(empty(), id, from, to).set("bridge", json!({"id": id, "loop_guard": true}));
        Router::new(config).started()
    });

    assert_one_copy_on_each(&brokers);
    routers
        .iter()
        .for_each(|router| wait_for_filtered(router, 2));
}

#[test]
fn a_ring_of_three_gives_one_copy_on_each() {
    let brokers = [(); 3].map(|()| Mosquitto::start());
    let [a, b, c] = brokers.each_ref().map(Mosquitto::url);
    let ring = [("ab", &a, &b), ("bc", &b, &c), ("ca", &c, &a)].into_iter();
    let router = Router::new(ring.fold(empty(), |config, (id, from, to)| {
        with_mirror(config, id, from, to)
    }))
    .started();

    assert_one_copy_on_each(&brokers);
    wait_for_filtered(&router, 6);
}

#[test]
fn an_ever_growing_address_ends_at_the_hop_limit_which_can_be_raised() {
    let broker = Mosquitto::start();
    let (url, client) = (broker.url(), broker.client().subscribed_to("t/#"));
    let config = with_route(empty(), "grow", (&url, "t/#"), (&url, "{source}/x"));
    let mut router = Router::new(&config).started();
    let after = |hops: usize| format!("t{}", "/x".repeat(hops));

    client.publish(Message::new("t", "once"));
    let letters = router.wait_for_dead_letters(1);
    assert_reason(&letters[0], "hop_limit", "`bridge.limits.max_hops`");
    assert_eq!(letters[0]["message"]["source"], after(16));
    assert_eq!(
        topics(&client.wait_for_messages(17)),
        Vec::from_iter((0..=16).map(after))
    );

    router.stop();
    router.write_config(config.set("bridge.limits.max_hops", 20));
    router.start();
    router.succeed(&["dlq", "redrive", "--all"]);
    assert_eq!(
        router.wait_for_dead_letters(1)[0]["message"]["source"],
        after(20)
    );
    assert_eq!(
        topics(&client.wait_for_messages(21)),
        Vec::from_iter((0..=20).map(after))
    );
}

#[test]
fn a_chain_of_routes_works_with_the_marker_and_without() {
    for loop_guard in [false, true] {
        let broker = Mosquitto::start();
        let (url, client) = (broker.url(), broker.client().subscribed_to("d/#"));
        let config =
            [("a", "b"), ("b", "c"), ("c", "d")]
                .iter()
                .fold(empty(), |config, (from, to)| {
                    with_route(
                        config,
                        from,
                        (&url, &format!("{from}/#")),
                        (&url, &format!("{to}/{{source[1:]}}")),
                    )
                });
        let _router = Router::new(config.set("bridge.loop_guard", loop_guard)).started();

        client.publish(Message::numbered("a/1", 0));
        let received = client.wait_for_messages(1);
        assert_eq!(topics(&received), ["d/1"]);
        let places = received[0]
            .header_value(VIA)
            .map(|via| via.matches(',').count());
        assert_eq!(places, loop_guard.then_some(3));
    }
}

#[test]
fn of_a_fan_out_only_the_copy_that_goes_back_is_filtered() {
    let broker = Mosquitto::start();
    let (url, client) = (broker.url(), broker.client().subscribed_to("#"));
    let config = with_route(empty(), "main", (&url, "t/#"), (&url, "{source}"))
        .set(
            "bindings.audit",
            json!({"id": "audit", "sender_id": "main", "address": "audit"}),
        )
        .set("routes.main.bindings", json!(["main", "audit"]))
        .set("routes.main.dispatch_mode", "fan_out")
        .through_outbox();
    let router = Router::new(config).started();

    for number in 0..2 {
        client.publish(Message::numbered("t/a", number));
        client.wait_for_messages(2 * number + 2);
    }
    assert_eq!(topics(&client.received()), ["t/a", "audit", "t/a", "audit"]);
    wait_for_filtered(&router, 2);
}

#[test]
fn a_bridged_copy_is_bridged_again_only_after_a_route_has_forwarded_it() {
    let broker = Mosquitto::start();
    let (url, client) = (broker.url(), broker.client().subscribed_to("#"));
    let config = with_route(
        with_session(empty(), "ems", &url),
        "on",
        (&url, "B"),
        (&url, "C"),
    )
    .set("bridges.topics.session_id", "ems");
    let mut router = Router::new(config);
    let bridges = "[topic:A]\ntopic=B\n[topic:B]\ntopic=SKIPPED\n[topic:C]\ntopic=D\n";
    fs::write(router.directory().join("bridges.conf"), bridges).unwrap();
    router.start();

    client.publish(Message::numbered("A", 0));
    let received = client.wait_for_messages(4);
    assert_eq!(topics(&received), ["A", "B", "C", "D"]);
    let flags = received
        .iter()
        .map(|message| message.header_value(VIA).map(|via| &via[..4]));
    assert_eq!(
        Vec::from_iter(flags),
        [None, Some("1:b:"), Some("1:r:"), Some("1:b:")]
    );
    wait_for_filtered(&router, 1);
}

#[test]
fn on_rabbitmq_a_place_is_an_exchange_and_a_key_even_where_the_config_shows_no_binding() {
    let broker = RabbitMq::shared();
    let client = broker.client();
    let exchanges = [unique_name("east"), unique_name("west")];
    let mut config = empty()
        .set("bridge.loop_guard", true)
        .set("sessions.rabbit.transport", "amqp091")
        .session("rabbit", "broker_url", broker.url());
    let mut observers = Vec::new();
    for (id, from, to) in [
        ("there", &exchanges[0], &exchanges[1]),
        ("back", &exchanges[1], &exchanges[0]),
    ] {
        let queues = [client.new_queue(id), client.new_queue("observer")];
        client.declare_exchange(from, "topic");
        queues
            .iter()
            .for_each(|queue| client.bind(queue, from, "t.#", Default::default()));
        observers.push(client.subscribe(&queues[1]));
        config = config
            .set(&format!("receivers.{id}"), json!({"id": id, "session_id": "rabbit", "options": {"receiver": {"queue_name": queues[0]}}}))
            .set(&format!("senders.{id}"), json!({"id": id, "session_id": "rabbit", "options": {"sender": {"exchange": to}}}))
            .set(&format!("bindings.{id}"), json!({"id": id, "sender_id": id, "address": "{source}"}))
            .set(&format!("routes.{id}"), json!({"id": id, "receiver_id": id, "bindings": [id]}));
    }
    let router = Router::new(config).started();

    for number in 0..4 {
        client.publish(rabbitmq::Message::numbered("t.a", number).via(&exchanges[number % 2]));
        for observer in &observers {
            let received = observer.wait_for_messages(number + 1);
            assert_eq!(
                crate::rabbitmq::rig::numbers(&received),
                Vec::from_iter(0..=number)
            );
        }
    }
    wait_for_filtered(&router, 4);
}
