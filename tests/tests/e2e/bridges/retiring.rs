//! A deleted bridge routes what its source already held for it, and nothing that is published later.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use shardbridge_tests::mqtt::{self, Mosquitto};
use shardbridge_tests::rabbitmq::{Client, Message, RabbitMq, unique_name, url_of};
use shardbridge_tests::sqs::{self, Moto};
use shardbridge_tests::{Config, Proxy, Router, amqp10, holds_for, wait_until};

use crate::rig::assert_reason;

const BACKLOG: usize = 200;
const LATER: Range<usize> = BACKLOG..BACKLOG + 20;
const ENDED: &str = "has ended";

/// Topics on an exchange of its own and queues on the shared RabbitMQ, each through a proxy.
struct Rig {
    client: Client,
    /// The `bridge.id`, and the name of the topics' exchange.
    id: String,
    target: String,
    to_topics: Proxy,
    to_queues: Proxy,
}

impl Rig {
    fn new() -> Self {
        let (broker, id) = (RabbitMq::shared(), unique_name("retiring"));
        let client = broker.client();
        client.declare_exchange(&id, "topic");
        // A subscriber of its own, so that no publish is returned.
        client.bind(&client.new_queue("own"), &id, "#", Default::default());
        Self {
            target: client.new_queue("target"),
            to_topics: Proxy::tcp(broker.port()),
            to_queues: Proxy::tcp(broker.port()),
            client,
            id,
        }
    }

    /// While the target is down, a small outbox keeps most of a backlog at the source.
    fn config(&self) -> Config {
        let session = |id, proxy: &Proxy| json!({"id": id, "transport": "amqp091", "options": {"session": {"broker_url": url_of(proxy.port())}}});
        Config::new(json!({
            "bridge": {"id": self.id},
            "sessions": [session("topics", &self.to_topics), session("queues", &self.to_queues)],
            "bridges": {
                "topics": {"session_id": "topics", "exchange": self.id, "options": {"receiver": {"prefetch_count": 10}}},
                "queues": {"session_id": "queues"},
                "policy": {"max_outbox_depth": 10, "max_in_flight": 10},
            },
        }))
    }

    fn config_on_mqtt(&self, broker: &Mosquitto) -> Config {
        self.config()
            .set("bridges.topics", json!({"session_id": "topics"}))
            .set("sessions.topics.transport", "mqtt")
            .session("topics", "broker_url", broker.url())
            .session("topics", "client_id", "router")
    }

    fn bridge(&self, topic: &str) -> String {
        format!("[topic:{topic}]\nqueue={}\n", self.target)
    }

    fn private_queue(&self, topic: &str) -> String {
        format!("shardbridge/{}/topic:{topic}", self.id)
    }

    fn publish(&self, topic: &str, numbers: Range<usize>) {
        let messages = numbers.map(|number| Message::numbered(topic, number).via(&self.id));
        self.client.publish_all(messages);
    }

    /// The numbers in a queue, in the order of their first deliveries.
    fn take(&self, queue: &str) -> Vec<usize> {
        let count = self.client.ready_count(queue);
        let messages = self.client.subscribe(queue).wait_for_messages(count);
        let mut seen = std::collections::HashSet::new();
        let numbers = messages.iter().map(Message::number);
        numbers.filter(|number| seen.insert(*number)).collect()
    }

    #[track_caller]
    fn wait_until_removed(&self, router: &Router, topic: &str) {
        let queue = self.private_queue(topic);
        wait_until("the private queue to go", || !self.client.has_queue(&queue));
        wait_until("the ledger to forget it", || {
            !ledger(router).contains(&queue)
        });
    }
}

fn ledger(router: &Router) -> String {
    router.succeed(&["subscriptions", "list"]).stdout
}

fn write_bridges(router: &Router, bridges: &str) {
    std::fs::write(router.directory().join("bridges.conf"), bridges).unwrap();
}

fn start(config: impl std::fmt::Display, bridges: &str) -> Router {
    let router = Router::new(config);
    write_bridges(&router, bridges);
    router.started()
}

#[track_caller]
fn change(router: &Router, bridges: &str) {
    write_bridges(router, bridges);
    router.succeed(&["reload"]);
}

#[track_caller]
fn wait_until_delivered(router: &Router) {
    wait_until("the outbox to drain", || {
        router.succeed(&["status", "--json"]).json_lines()[0]["in_outbox"] == 0
    });
}

/// Stops the router once a deleted bridge has ended and its copies are delivered.
#[track_caller]
fn finish(router: &mut Router) {
    router.process().wait_for_log(ENDED);
    wait_until_delivered(router);
    router.stop();
}

#[test]
fn a_private_queue_is_unbound_at_once_then_drained_in_order_and_removed() {
    let rig = Rig::new();
    let other = rig.client.new_queue("other");
    // It overlaps, and keeps the target declared, so that the sender's link stays as it is.
    let staying = format!("[topic:T.>]\nqueue={other}\n{}", rig.bridge("U"));
    let config = rig.config();
    let mut router = start(config, &format!("{}{staying}", rig.bridge("T.A")));
    rig.to_queues.go_down();
    rig.publish("T.A", 0..BACKLOG);

    change(&router, &staying);
    rig.publish("T.A", LATER);
    assert!(rig.client.ready_count(&rig.private_queue("T.A")) > BACKLOG / 2);
    rig.to_queues.heal();

    rig.wait_until_removed(&router, "T.A");
    rig.client.subscribe(&other).wait_for_numbers(0..LATER.end);
    finish(&mut router);
    assert_eq!(rig.take(&rig.target), Vec::from_iter(0..BACKLOG));
    assert_eq!(router.dead_letters(), [] as [Value; 0]);
    assert!(ledger(&router).contains(&rig.private_queue("T.>")));
}

#[test]
fn a_crash_while_draining_loses_nothing_and_the_queue_still_goes() {
    let rig = Rig::new();
    let staying = rig.bridge("U");
    let mut router = start(rig.config(), &format!("{}{staying}", rig.bridge("T")));
    rig.to_queues.go_down();
    rig.publish("T", 0..BACKLOG);
    change(&router, &staying);
    router.kill();
    rig.publish("T", LATER);
    rig.to_queues.heal();

    router.start();
    rig.wait_until_removed(&router, "T");
    wait_until_delivered(&router);
    router.stop();
    let mut numbers = rig.take(&rig.target);
    assert!(!numbers.is_empty(), "the outbox held some");
    numbers.extend(dead_numbers(&router));
    numbers.sort_unstable();
    numbers.dedup();
    assert_eq!(numbers, Vec::from_iter(0..BACKLOG));
}

fn dead_numbers(router: &Router) -> Vec<usize> {
    let number = |entry: &Value| {
        assert_reason(entry, "unmatched", "the last bridge of topic:T was deleted");
        let message = &entry["message"];
        let text = message["payload_text"].as_str().map(String::from);
        let text = text.unwrap_or_else(|| message["payload"].to_string());
        text.trim().parse().unwrap()
    };
    router.dead_letters().iter().map(number).collect()
}

#[test]
fn the_queue_of_the_only_bridge_is_dead_lettered_if_that_left_while_the_router_was_down() {
    let rig = Rig::new();
    let mut router = start(rig.config(), &rig.bridge("T"));
    router.stop();
    rig.publish("T", 0..30);
    write_bridges(&router, "");

    router.start();
    rig.wait_until_removed(&router, "T");
    assert_eq!(dead_numbers(&router), Vec::from_iter(0..30));
    assert_eq!(rig.client.ready_count(&rig.target), 0);
}

#[test]
fn a_bridge_that_is_deleted_while_its_broker_is_out_of_reach_copies_no_more() {
    let rig = Rig::new();
    let mut router = start(rig.config(), &rig.bridge("T"));
    rig.to_topics.go_down();
    rig.publish("T", 0..5);
    write_bridges(&router, "");
    router.execute(&["reload"]);
    rig.publish("T", 5..10);
    rig.to_topics.heal();

    rig.wait_until_removed(&router, "T");
    finish(&mut router);
    assert_eq!(dead_numbers(&router), Vec::from_iter(0..10));
    assert_eq!(rig.client.ready_count(&rig.target), 0);
}

#[test]
fn replicas_share_a_private_queue_and_the_last_to_leave_removes_it() {
    let rig = Rig::new();
    let mut replicas = [(); 2].map(|()| start(rig.config(), &rig.bridge("T")));
    let queue = rig.private_queue("T");
    assert_eq!(rig.client.consumer_count(&queue), 2);
    rig.publish("T", 0..BACKLOG);

    change(&replicas[0], "");
    replicas[0].process().wait_for_log(ENDED);
    assert_eq!(rig.client.consumer_count(&queue), 1);
    change(&replicas[1], "");
    for replica in &mut replicas {
        rig.wait_until_removed(replica, "T");
        finish(replica);
        assert_eq!(replica.dead_letters(), [] as [Value; 0]);
    }
    assert_eq!(rig.client.ready_count(&rig.target), BACKLOG);
}

#[test]
fn a_change_of_the_exchange_moves_the_binding_and_keeps_the_queue() {
    let rig = Rig::new();
    let mut router = start(rig.config(), &rig.bridge("T"));
    router.stop();
    rig.publish("T", 0..5);
    let moved = format!("{}.moved", rig.id);
    router.write_config(rig.config().set("bridges.topics.exchange", moved.as_str()));

    router.start();
    rig.publish("T", 100..105);
    rig.client.publish(Message::numbered("T", 5).via(&moved));
    let received = rig.client.subscribe(&rig.target).wait_for_numbers(0..6);
    assert_eq!(received.len(), 6);
}

#[test]
fn a_source_queue_keeps_its_messages_and_its_binding() {
    let rig = Rig::new();
    let [exchange, copied, consumed] = ["X", "COPIED", "TAKEN"].map(|n| format!("{}.{n}", rig.id));
    let bridges = format!(
        "[queue:{copied}]\nqueue={0}\n[queue:{consumed}]\nqueue={0} consume=true",
        rig.target
    );
    let config = rig
        .config()
        .set("bridges.queues.exchange", exchange.as_str());
    let mut router = start(config, &bridges);
    let publish = |first| {
        for (queue, number) in [(&copied, first), (&consumed, first + 1)] {
            (rig.client).publish(Message::numbered(queue, number).via(&exchange));
        }
    };
    publish(0);
    wait_until("both copies", || rig.client.ready_count(&rig.target) == 2);

    change(&router, "");
    publish(2);
    finish(&mut router);
    assert_eq!(
        (rig.take(&copied), rig.take(&consumed)),
        (vec![0, 2], vec![3])
    );
    assert_eq!(rig.client.ready_count(&rig.target), 2);
    assert!(!(rig.client).has_queue(&format!("shardbridge/{}/queue:{copied}", rig.id)));
}

fn publish_mqtt(client: &mqtt::Client, numbers: Range<usize>) {
    client.publish_all(numbers.map(|number| mqtt::Message::numbered("T/A", number)));
}

#[test]
fn on_mqtt_what_the_session_has_queued_is_routed_after_the_unsubscribe() {
    let (rig, broker) = (Rig::new(), Mosquitto::setup().receive_maximum(10).start());
    let (publisher, staying) = (broker.client(), rig.bridge("U"));
    let bridges = format!("{}{staying}", rig.bridge("T.*"));
    let mut router = start(rig.config_on_mqtt(&broker), &bridges);
    rig.to_queues.go_down();
    publish_mqtt(&publisher, 0..BACKLOG);

    change(&router, &staying);
    publish_mqtt(&publisher, LATER);
    rig.to_queues.heal();
    finish(&mut router);
    assert_eq!(rig.take(&rig.target), Vec::from_iter(0..BACKLOG));
    assert_eq!(router.dead_letters(), [] as [Value; 0]);
    assert!(!ledger(&router).contains("T/+"));
}

#[test]
fn on_mqtt_an_overlapping_source_brings_a_deleted_bridge_nothing() {
    let (rig, broker) = (Rig::new(), Mosquitto::start());
    let (publisher, other) = (broker.client(), rig.client.new_queue("other"));
    let staying = format!("[topic:T.>]\nqueue={other}\n");
    let bridges = format!("{}{staying}", rig.bridge("T.A"));
    let mut router = start(rig.config_on_mqtt(&broker), &bridges);
    publish_mqtt(&publisher, 0..BACKLOG);

    change(&router, &staying);
    publish_mqtt(&publisher, LATER);
    rig.client.subscribe(&other).wait_for_numbers(0..LATER.end);
    finish(&mut router);
    assert_eq!(rig.take(&rig.target), Vec::from_iter(0..BACKLOG));
}

#[test]
fn on_sqs_later_messages_stay_in_the_source() {
    let stem = Moto::unique_name();
    let [source, target] =
        ["IN", "OUT"].map(|name| Moto::shared().create_queue(&format!("{stem}-{name}"), json!({})));
    let mut options = source.options();
    options.as_object_mut().unwrap().remove("queue_name");
    options["wait_time_seconds"] = 1.into();
    let mut router = start(
        json!({"bridges": {"queues": {"transport": "sqs", "options": options}}}),
        &format!("[queue:{stem}.IN]\nqueue={stem}.OUT consume=true"),
    );
    source.publish_all((0..3).map(sqs::Message::new));
    source.wait_until_empty();

    change(&router, "");
    source.publish_all((3..5).map(sqs::Message::new));
    holds_for(
        Duration::from_millis(500),
        "the source to keep them",
        || source.depth() == 2,
    );
    finish(&mut router);
    assert_eq!((source.depth(), target.depth()), (2, 3));
}

/// On RabbitMQ 4.2.
mod conda {
    use super::*;

    #[test]
    fn on_amqp10_later_messages_stay_in_the_source() {
        let broker = RabbitMq::shared_conda();
        let (manager, client) = (broker.client(), amqp10::Client::connect(broker.port()));
        let [source, target] = ["source", "target"].map(|stem| manager.new_queue(stem));
        let session = json!({"address": amqp10::url_of(broker.port()), "username": "guest", "password": "guest"});
        let config = json!({
            "sessions": [{"id": "rabbit", "transport": "amqp10", "options": {"session": session}}],
            "bridges": {"queues": {"session_id": "rabbit", "address": "/queues/{name}"}},
        });
        let mut router = start(
            config,
            &format!("[queue:{source}]\nqueue={target} consume=true"),
        );
        let send = |numbers: Range<usize>| {
            client.send_all(
                &amqp10::queue_address(&source),
                numbers.map(amqp10::numbered),
            );
        };
        send(0..20);
        wait_until("the copies", || manager.ready_count(&target) == 20);

        change(&router, "");
        assert_eq!(manager.consumer_count(&source), 0);
        send(20..25);
        finish(&mut router);
        assert_eq!(
            [&source, &target].map(|queue| manager.ready_count(queue)),
            [5, 20]
        );
    }

    #[test]
    fn a_quorum_queue_that_was_made_beforehand_serves_and_is_removed() {
        let broker = RabbitMq::shared_conda();
        let (client, id) = (broker.client(), unique_name("retiring"));
        let (private, target) = (
            format!("shardbridge/{id}/topic:T"),
            client.new_queue("target"),
        );
        let quorum = [("x-queue-type", shardbridge_tests::rabbitmq::text("quorum"))];
        client.declare_queue(&private, shardbridge_tests::rabbitmq::table(quorum));
        let config = json!({
            "bridge": {"id": id},
            "sessions": [{"id": "s", "transport": "amqp091", "options": {"session": {"broker_url": broker.url()}}}],
            "bridges": {"topics": {"session_id": "s", "exchange": id}, "queues": {"session_id": "s"}},
        });
        let mut router = start(config, &format!("[topic:T]\nqueue={target}"));
        client.publish_all((0..BACKLOG).map(|number| Message::numbered("T", number).via(&id)));

        change(&router, "");
        finish(&mut router);
        assert!(!client.has_queue(&private));
        client.subscribe(&target).wait_for_numbers(0..BACKLOG);
    }
}
