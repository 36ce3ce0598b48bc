//! Mirrors with every default: retained values follow, and nothing goes round.

use serde_json::json;
use shardbridge_tests::mqtt::{Brand, Broker, Message};
use shardbridge_tests::{Config, Router, wait_until};

use super::{bridge, texts};
use crate::rig::numbers;

/// Both ways, with one session for each broker. `addresses` are those at `near` and at `far`.
fn two_way(near: &Broker, far: &Broker, filter: &str, addresses: [&str; 2]) -> Config {
    bridge(near, far, &[filter])
        .address(addresses[1])
        .set(
            "receivers.back",
            json!({"id": "back", "session_id": "target", "topics": [{"topic": filter}]}),
        )
        .set("senders.back.session_id", "source")
        .set(
            "bindings.back",
            json!({"id": "back", "sender_id": "back", "address": addresses[0]}),
        )
        .set(
            "routes.back",
            json!({"id": "back", "receiver_id": "back", "bindings": ["back"]}),
        )
}

fn on_311(config: Config) -> Config {
    (config.session("source", "protocol_version", "v3.1.1")).session(
        "target",
        "protocol_version",
        "v3.1.1",
    )
}

pub fn a_two_way_mirror_makes_one_copy(brand: Brand) {
    let (near, far) = (Broker::start(brand), Broker::start(Brand::Mosquitto11));
    let [filter, topic] = ["#", "a"].map(|rest| format!("{}/{rest}", near.name("t")));
    let _router = Router::new(two_way(&near, &far, &filter, ["{source}"; 2])).started();
    let clients = [&near, &far].map(|broker| broker.client().subscribed_to(&filter));
    for number in 0..6 {
        clients[number % 2].publish(Message::numbered(&topic, number));
        for client in &clients {
            assert_eq!(
                numbers(&client.wait_for_messages(number + 1)),
                Vec::from_iter(0..=number)
            );
        }
    }
}

pub fn a_prefixed_mirror_makes_one_copy(brand: Brand) {
    let (near, far) = (Broker::start(brand), Broker::start(Brand::Mosquitto11));
    let root = near.name("t");
    // All of a broker that is its own, and else all below the root.
    let (filter, prefix) = match root.as_str() {
        "t" => ("#".into(), String::new()),
        _ => (format!("{root}/#"), format!("{root}/")),
    };
    let addresses = ["far", "near"].map(|from| format!("{prefix}from-{from}/{{source}}"));
    let router = Router::new(two_way(
        &near,
        &far,
        &filter,
        addresses.each_ref().map(|it| &**it),
    ))
    .started();
    let [here, there] = [&near, &far].map(|broker| broker.client().subscribed_to(&filter));
    let door = format!("{root}/door");
    for number in 0..3 {
        here.publish(Message::numbered(&door, 2 * number));
        there.wait_for_numbers(2 * number..2 * number + 1);
        there.publish(Message::numbered(&door, 2 * number + 1));
        here.wait_for_numbers(0..2 * number + 2);
    }
    for client in [here, there] {
        assert_eq!(
            numbers(&client.wait_for_numbers(0..6)),
            Vec::from_iter(0..6)
        );
    }
    router.wait_for_dead_letters(0);
}

pub fn retained_values_follow_on_5(brand: Brand) {
    retained_values_follow(brand, |config| config);
}

pub fn retained_values_follow_on_311(brand: Brand) {
    retained_values_follow(brand, on_311);
}

fn retained_values_follow(brand: Brand, dialect: fn(Config) -> Config) {
    let (near, far) = (Broker::start(brand), Broker::start(brand));
    let (publisher, sink) = (near.client(), far.client().subscribed_to("t/#"));
    let set = |topic: &str, value: &str, qos| {
        publisher.publish(Message::new(topic, value).retained().at_qos(qos))
    };
    let wait_for_values = |broker: &Broker, expected: &[(&str, &str)]| {
        wait_until(&format!("{expected:?} to be retained"), || {
            let late = broker.client().subscribed_to("t/#").subscribed_to("end");
            late.publish(Message::new("end", ""));
            wait_until("the end", || {
                late.received().iter().any(|message| message.topic == "end")
            });
            let mut received = late.received();
            received.retain(|message| message.topic != "end");
            received.sort_by(|one, other| one.topic.cmp(&other.topic));
            texts(&received) == expected
        });
    };
    ["t/changed", "t/deleted", "t/live", "t/same"]
        .iter()
        .for_each(|topic| set(topic, "1", 1));
    let mut router = Router::new(dialect(two_way(&near, &far, "t/#", ["{source}"; 2]))).started();
    sink.wait_for_messages(4);
    set("t/live", "", 1);
    set("t/new", "1", 1);
    wait_for_values(
        &far,
        &[
            ("t/changed", "1"),
            ("t/deleted", "1"),
            ("t/new", "1"),
            ("t/same", "1"),
        ],
    );

    router.stop();
    // No broker queues these.
    set("t/changed", "2", 0);
    set("t/deleted", "", 0);
    let after = [("t/changed", "2"), ("t/new", "1"), ("t/same", "1")];
    wait_for_values(&near, &after);
    router.start();

    wait_for_values(&far, &after);
    wait_for_values(&near, &after);
    assert_eq!(
        texts(&sink.wait_for_messages(8)[6..]),
        [("t/changed", "2"), ("t/deleted", "")]
    );
}

pub fn equal_messages_from_both_sides_of_a_311_mirror_all_arrive(brand: Brand) {
    let (near, far) = (Broker::start(brand), Broker::start(brand));
    for retain in ["preserve", "false"] {
        let config = two_way(&near, &far, "t/#", ["{source}"; 2])
            .sender("retain", retain)
            .set("senders.back.options.sender.retain", retain)
            .session("source", "client_id", retain)
            .session("target", "client_id", retain);
        let mut router = Router::new(on_311(config)).started();
        let clients = [&near, &far].map(|broker| broker.client().subscribed_to("t/#"));
        for count in 1..=40 {
            clients[count % 2].publish(Message::new("t/beat", "same"));
            clients
                .iter()
                .for_each(|client| assert_eq!(client.wait_for_messages(count).len(), count));
        }
        router.stop();
    }
}

pub fn a_reply_with_its_requests_headers_arrives(brand: Brand) {
    let (near, far) = (Broker::start(brand), Broker::start(brand));
    let _router = Router::new(two_way(&near, &far, "t/#", ["{source}"; 2])).started();
    let [asker, service] = [&near, &far].map(|broker| broker.client().subscribed_to("t/#"));
    asker.publish(Message::new("t/job", "request"));
    let properties = service.wait_for_messages(1).remove(0).properties;
    service.publish(Message {
        properties,
        ..Message::new("t/job", "reply")
    });
    assert_eq!(
        texts(&asker.wait_for_messages(2)),
        [("t/job", "request"), ("t/job", "reply")]
    );
}

pub fn every_legal_topic_is_forwarded(brand: Brand) {
    let (source, target) = (Broker::start(brand), Broker::start(brand));
    let _router = Router::new(bridge(&source, &target, &["#", "$aws/things/#"])).started();
    let sink = target.client().subscribed_to("#").subscribed_to("$aws/#");
    let topics = [
        "/a",
        "a//b",
        "a/",
        "/",
        "a b/é.c",
        "$aws/things",
        "$aws/things/pump/shadow",
    ];
    source
        .client()
        .publish_all(topics.map(|topic| Message::new(topic, "x")));
    assert_eq!(
        texts(&sink.wait_for_messages(topics.len())),
        topics.map(|topic| (topic, "x"))
    );
}
