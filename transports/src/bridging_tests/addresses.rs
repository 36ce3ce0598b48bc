//! The endpoints that names become.

use std::any::Any;

use shardbridge_core::bridges::{Bridge, Destination};
use shardbridge_core::plan::Plan;

use super::{MIXED, load, load_retiring, on_amqp10, plan};
use crate::amqp10::hooks::Standard;
use crate::amqp10::source::Inlet;

fn targets(plan: &Plan) -> Vec<&str> {
    let bindings = plan.routes.iter().flat_map(|route| &route.bindings);
    bindings
        .filter_map(|binding| binding.fixed_address())
        .collect()
}

fn amqp10_sources(plan: &Plan) -> Vec<(&str, &str)> {
    let inlets = (plan.links.iter())
        .filter_map(|link| (&*link.connector as &dyn Any).downcast_ref::<Inlet<Standard>>());
    inlets
        .map(|inlet| (&*inlet.address, inlet.capability.unwrap()))
        .collect()
}

#[test]
fn mqtt_subscribes_to_no_more_than_the_sources() {
    let plan = plan(
        MIXED,
        "[topic:a.>]\nqueue=Q\n[topic:a.b.c]\nqueue=Q\n[topic:*.c.d]\nqueue=Q",
    );
    let holdings = plan.links.iter().find_map(|link| link.connector.holdings());
    assert_eq!(
        Vec::from_iter(holdings.unwrap().entries),
        ["+/c/d", "a/+/#"]
    );
}

#[test]
fn on_sqs_dots_become_hyphens_but_for_a_fifo_ending() {
    let plan = plan(
        MIXED,
        "[topic:T]\nqueue=APP1.QUEUE\nqueue=a.b.fifo\nqueue=fifo.x_y",
    );
    assert_eq!(targets(&plan), ["APP1-QUEUE", "a-b.fifo", "fifo-x_y"]);
}

#[test]
fn on_amqp10_the_form_gives_the_address_and_only_rabbitmqs_is_encoded() {
    let file = "[queue:a.b]\nqueue=c/d% consume=true";
    let bare = plan(&on_amqp10("queues", ""), file);
    assert_eq!(
        (amqp10_sources(&bare), targets(&bare)),
        (vec![("a.b", "queue")], vec!["c/d%"])
    );

    let forms = on_amqp10(
        "queues",
        "address: '/queues/{name}', copy_address: '/queues/copy.{name}'",
    );
    let rabbit = plan(
        &forms,
        &format!("{file}\n[queue:e.*]\nqueue=f\n[queue:g]\nqueue=h"),
    );
    let sources = ["/queues/a.b", "/queues/copy.e.%2A", "/queues/copy.g"];
    assert_eq!(
        amqp10_sources(&rabbit),
        sources.map(|address| (address, "queue"))
    );
    assert_eq!(
        targets(&rabbit),
        ["/queues/c%2Fd%25", "/queues/f", "/queues/h"]
    );
}

#[test]
fn an_amqp10_topic_without_a_queue_of_copies_is_subscribed_to_with_a_warning() {
    let loaded = load(
        &on_amqp10("topics", "address: 'topic://{name}'"),
        "[topic:a]\ntopic=b\n[topic:c]\ntopic=b",
    );
    let [warning] = &loaded.diagnostics[..] else {
        panic!("{:#?}", loaded.diagnostics);
    };
    assert!(
        warning
            .message
            .starts_with("bridges.topics: what a topic gets while the router is away"),
        "{warning}"
    );
    assert_eq!(
        amqp10_sources(&loaded.plan.unwrap()),
        [("topic://a", "topic"), ("topic://c", "topic")]
    );
}

#[test]
fn a_deleted_bridge_consumes_no_more_and_its_sender_stays() {
    let [source, target] = ["queue:A", "queue:B"].map(|name| Destination::parse(name).unwrap());
    for (yaml, consume) in [
        (MIXED, true),
        (MIXED, false),
        (&on_amqp10("queues", ""), true),
    ] {
        let deleted = Bridge {
            consume,
            ..Bridge::new(source.clone(), target.clone()).unwrap()
        };
        let loaded = load_retiring(yaml, "", &[deleted]);
        assert_eq!(loaded.diagnostics, []);
        let links = loaded.plan.unwrap().links;
        assert!(links.iter().all(|link| link.receivers.is_empty()));
        assert!(
            (links.iter().flat_map(|link| &link.senders))
                .any(|sender| sender.id == "bridges:queues")
        );
    }
}
