//! Service Bus, on the scripted server.

mod credentials;
mod entra;
mod locks;
mod sdk;
mod sending;
mod sessions;

use std::time::Duration;

use fe2o3_amqp::types::messaging::Body;
use serde_json::{Value, json};
use shardbridge_tests::http::{Client, Request, Webhook};
use shardbridge_tests::servicebus::{Entity, MessageState, Options, Rights, ServiceBus, Stored};
use shardbridge_tests::{Config, Router, free_port, wait_until};

use crate::http::receiver::{PATH, assert_accepted};
use crate::stdio::stdio_to_stdio;

const RECEIVER: &str = "receivers.in.options.receiver";

fn with_endpoint(config: Config, endpoint: &str, connection_string: &str) -> Config {
    let key = format!("{endpoint}.options.connection.connection_string");
    config
        .set(&format!("{endpoint}.transport"), "servicebus")
        .set(&key, connection_string)
}

/// From stdin to the entity that `address` names.
fn to_bus(connection_string: &str, address: &str) -> Config {
    with_endpoint(stdio_to_stdio(address), "senders.out", connection_string)
        .policy("backoff", json!({"initial": "20ms", "max": "100ms"}))
}

/// From the queue `in` to the queue `out`, with one key for all messages.
pub fn queue_to_queue(bus: &ServiceBus) -> Config {
    let string = bus.connection_string();
    with_endpoint(to_bus(&string, "out"), "receivers.in", &string)
        .set(RECEIVER, json!({"queue_name": "in"}))
        .set("routes.main.shard_key", "source")
}

fn queue_to_webhook(bus: &ServiceBus, webhook: &Webhook) -> Config {
    queue_to_queue(bus)
        .set("routes.main.shard_key", "none")
        .set("senders.out.transport", "http")
        .set(
            "senders.out.options",
            json!({"mode": "webhook", "url": webhook.url("/")}),
        )
}

/// Runs the router until these message lines are settled.
#[track_caller]
fn send(config: Config, lines: &[Value]) -> Router {
    let mut router = Router::new(config);
    router.spawn();
    let input: String = lines.iter().map(|line| format!("{line}\n")).collect();
    router.process().write_stdin(&input);
    assert_eq!(router.process().finish().code, Some(0));
    router
}

fn payload(stored: &Stored) -> String {
    let Body::Data(sections) = &stored.message.body else {
        panic!("no data in {stored:?}");
    };
    String::from_utf8(sections[0].0.to_vec()).unwrap()
}

pub fn payloads(entity: &Entity) -> Vec<String> {
    entity.messages().iter().map(payload).collect()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// The payloads without those that came again.
fn first_deliveries(entity: &Entity) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    (payloads(entity).into_iter())
        .filter(|payload| seen.insert(payload.clone()))
        .collect()
}

fn locked_for(seconds: u64) -> Options {
    Options {
        lock: Duration::from_secs(seconds),
        ..Options::default()
    }
}

#[track_caller]
pub fn wait_until_completed(entity: &Entity, count: usize) {
    wait_until("the source is completed", || {
        entity.count(MessageState::Completed) == count
    });
}

#[test]
fn the_tenant_example_fills_a_queue_in_each_of_three_namespaces() {
    let tenants = [
        ("NORTH_CONNECTION", "north-events", "northwind"),
        ("SOUTH_CONNECTION", "south-events", "southgate"),
        ("OTHERS_CONNECTION", "unassigned-events", "unknown"),
    ];
    let (port, example) = (
        free_port(),
        include_str!("../../../../docs/examples/servicebus.yaml"),
    );
    let mut router = Router::new(example.replace(":8080", &format!(":{port}")));
    let mut targets = Vec::new();
    for (variable, queue, tenant) in tenants {
        let bus = ServiceBus::start();
        bus.set_key("send", tenant, queue, Rights::Send);
        router = router.env(
            variable,
            &ServiceBus::connection_string_for(bus.port(), "send", tenant),
        );
        targets.push((tenant, bus.queue(queue), bus));
    }
    router.start();

    for (tenant, queue, _) in &targets {
        let event = json!({"subject": "signup", "headers": {"x-tenant": tenant}, "payload": {"of": tenant}});
        assert_accepted(&Client::new(port).send(&Request::post_json(PATH, &event)));
        // The answer means that the queue has it.
        assert_eq!(payloads(queue), [json!({"of": tenant}).to_string()]);
        let message = queue.messages().remove(0).message;
        assert_eq!(
            message.properties.unwrap().subject.as_deref(),
            Some("signup")
        );
        assert_eq!(
            message.application_properties.unwrap().0.get("x-tenant"),
            Some(&(*tenant).into())
        );
    }
    router.stop();
    assert!(
        targets
            .iter()
            .all(|(_, queue, _)| queue.messages().len() == 1)
    );
}

#[test]
fn a_subscription_feeds_a_topic() {
    let bus = ServiceBus::start();
    let (events, alerts) = (bus.topic("events"), bus.topic("alerts"));
    let [ours, theirs] =
        ["router", "audit"].map(|name| events.subscription(name, Options::default()));
    let readers = ["a", "b"].map(|name| alerts.subscription(name, Options::default()));
    let config = queue_to_queue(&bus)
        .set(
            RECEIVER,
            json!({"topic_name": "events", "subscription_name": "router"}),
        )
        .sender("topic_name", "alerts");
    let _router = Router::new(config).started();

    numbers(50)
        .into_iter()
        .for_each(|number| events.put_data(number));

    wait_until_completed(&ours, 50);
    assert_eq!(readers.each_ref().map(payloads), [numbers(50), numbers(50)]);
    assert_eq!(theirs.count(MessageState::Available), 50);
}

#[test]
fn a_missing_queue_is_named_and_waited_for() {
    let bus = ServiceBus::start();
    let mut router = Router::new(queue_to_queue(&bus).policy("max_replay_attempts", 1));
    router.spawn();

    router.process().wait_for_log("'in' could not be found");
    let source = bus.queue("in");
    source.put_data("kept");
    router.process().wait_for_log("'out' could not be found");
    let target = bus.queue("out");

    wait_until_completed(&source, 1);
    assert_eq!(payloads(&target), ["kept"]);
}

#[test]
fn links_that_were_detached_as_idle_are_attached_again() {
    let bus = ServiceBus::start();
    let (source, target) = (bus.queue_with("in", locked_for(2)), bus.queue("out"));
    let _router = Router::new(queue_to_queue(&bus)).started();
    source.put_data("0");
    wait_until_completed(&source, 1);

    bus.set_idle_timeout(Duration::from_millis(300));
    wait_until("both are detached", || bus.counts().idle_detaches >= 2);
    bus.set_idle_timeout(Duration::from_secs(600));
    source.put_data("1");

    wait_until_completed(&source, 2);
    assert_eq!(first_deliveries(&target), numbers(2));
    assert_eq!(bus.counts().connections, 2);
}

/// The AMQP library goes on sending what a link had queued after it has answered the service's `detach`. The
/// scripted server fails the test if any of that reaches it.
#[test]
fn links_that_are_detached_while_busy_send_nothing_more() {
    const ROUNDS: usize = 8;
    const EACH: usize = 300;
    let bus = ServiceBus::start();
    let options = Options {
        max_delivery_count: u32::MAX,
        ..locked_for(2)
    };
    let (source, target) = (bus.queue_with("in", options), bus.queue("out"));
    let _router = Router::new(queue_to_queue(&bus)).started();

    for round in numbers(ROUNDS * EACH).chunks(EACH) {
        let earlier = target.count(MessageState::Available);
        round.iter().for_each(|number| source.put_data(&**number));
        target.wait_for_messages(earlier + 1);
        bus.detach_links();
    }

    wait_until_completed(&source, ROUNDS * EACH);
    assert_eq!(first_deliveries(&target).len(), ROUNDS * EACH);
    assert_eq!(bus.counts().connections, 2);
}
