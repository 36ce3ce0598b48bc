//! Subscriptions, whatever a broker grants and then does.

use shardbridge_tests::Direction::ToClient;
use shardbridge_tests::mqtt::{Brand, Broker, Client, Kind, Message};
use shardbridge_tests::{Proxy, Router, Signal, wait_until};

use super::{bridge, texts};
use crate::rig::numbers;

/// A broker of the brand, a Mosquitto as the target, a client of all that arrives there, and the root of the topics.
fn start(brand: Brand) -> (Broker, Broker, Client, String) {
    let (source, target) = (Broker::start(brand), Broker::start(Brand::Mosquitto11));
    let (sink, root) = (target.client().subscribed_to("#"), source.name("in"));
    (source, target, sink, root)
}

pub fn overlapping_filters_lose_nothing_that_was_queued(brand: Brand) {
    let (source, target, sink, root) = start(brand);
    let [hall, temperature, topic] =
        ["hall/#", "+/temp", "hall/temp"].map(|rest| format!("{root}/{rest}"));
    let mut router = Router::new(bridge(&source, &target, &[&hall])).started();
    router.stop();
    let publisher = source.client();
    publisher.publish_all((0..200).map(|number| Message::numbered(&topic, number)));

    router.write_config(bridge(&source, &target, &[&hall, &temperature]));
    router.start();

    assert_eq!(
        numbers(&sink.wait_for_numbers(0..200)),
        Vec::from_iter(0..200)
    );
    publisher.publish_all([200, 200, 201].map(|number| Message::numbered(&topic, number)));
    let later = numbers(&sink.wait_for_numbers(0..202)[200..]);
    // Without identifiers, two copies of one message look like two messages.
    if brand != Brand::Rumqttd311 {
        assert_eq!(later, [200, 200, 201]);
    }
}

pub fn a_dot_in_a_filter_comes_through(brand: Brand) {
    let (source, target, sink, root) = start(brand);
    let _router = Router::new(bridge(&source, &target, &[&format!("{root}v1.0/#")])).started();
    let topic = format!("{root}v1.0/plant/NDATA");
    source.client().publish(Message::new(&topic, "x"));
    assert_eq!(texts(&sink.wait_for_messages(1)), [(&*topic, "x")]);
}

pub fn a_shared_filter_works_or_the_router_is_not_ready(brand: Brand) {
    let (source, target, sink, root) = start(brand);
    let mut router = Router::new(bridge(&source, &target, &[&format!("$share/g/{root}/#")]));
    router.spawn();
    if matches!(
        brand,
        Brand::RabbitMq3 | Brand::RabbitMq4 | Brand::Rumqttd311
    ) {
        router.process().wait_for_log("would bring nothing");
        return assert!(!router.process().log().contains("shardbridge is ready"));
    }
    router.wait_until_ready();
    (source.client())
        .publish_all((0..20).map(|number| Message::numbered(&format!("{root}/a"), number)));
    assert_eq!(
        numbers(&sink.wait_for_numbers(0..20)),
        Vec::from_iter(0..20)
    );
}

pub fn no_local_holds_whatever_the_broker_makes_of_it(brand: Brand) {
    let broker = Broker::start(brand);
    let [filter, topic, copy] =
        ["#", "a", "copy"].map(|rest| format!("{}/{rest}", broker.name("in")));
    let config = bridge(&broker, &broker, &[&filter])
        .on_one_connection()
        .address(&copy);
    // Mosquitto keeps the options that a subscription was first made with.
    let mut router = Router::new(&config).started();
    router.stop();
    router.write_config(config.session("source", "no_local", true));
    router.start();

    let client = broker.client().subscribed_to(&copy);
    for number in 0..3 {
        client.publish(Message::numbered(&topic, number));
        assert_eq!(
            numbers(&client.wait_for_messages(number + 1)),
            Vec::from_iter(0..=number)
        );
    }
}

pub fn qos_2_ends_in_one_copy(brand: Brand) {
    let broker = Broker::start(brand);
    let (input, output) = (broker.name("in"), broker.name("out"));
    let config = (bridge(&broker, &broker, &[&input]).address(&output))
        .set(
            "receivers.in.topics",
            serde_json::json!([{"topic": input, "qos": 2}]),
        )
        .set("sessions.target.session_mode", "persistent")
        .sender("qos", 2);
    let (mut router, client) = (Router::new(config), broker.client().subscribed_to(&output));
    for round in [0..30, 30..60] {
        router.start();
        client.publish_all(
            round
                .clone()
                .map(|number| Message::numbered(&input, number)),
        );
        assert_eq!(
            numbers(&client.wait_for_numbers(0..round.end)),
            Vec::from_iter(0..round.end)
        );
        router.stop();
    }
}

pub fn a_session_that_another_client_has_reset_is_subscribed_again(brand: Brand) {
    let (source, target, sink, root) = start(brand);
    let proxy = Proxy::mqtt(source.port());
    let config = bridge(&source, &target, &[&root]).session("source", "broker_url", proxy.url());
    let mut router = Router::new(config).started();
    let granted = || {
        proxy
            .frames(ToClient, Kind::SubAck)
            .iter()
            .filter(|frame| frame.packet_id() >= 0xff00)
            .count()
    };
    let before = granted();

    router.process().pause();
    drop(Client::evicting(
        source.port(),
        &source.name("router-source"),
        brand.speaks_5(),
    ));
    router.process().signal(Signal::CONT);

    wait_until("a new subscription", || granted() > before);
    source.client().publish(Message::new(&root, "x"));
    assert_eq!(texts(&sink.wait_for_messages(1)), [(&*root, "x")]);
}

pub fn a_session_that_was_lost_between_two_runs_is_logged(brand: Brand) {
    let (source, target, _sink, root) = start(brand);
    let mut router = Router::new(bridge(&source, &target, &[&root])).started();
    router.stop();
    assert!(!router.process().log().contains("no longer has the session"));
    drop(Client::evicting(
        source.port(),
        &source.name("router-source"),
        false,
    ));
    router.start();
    router.process().wait_for_log("no longer has the session");
}

pub fn a_reconnect_replays_no_retained_value(brand: Brand) {
    let (source, target, sink, root) = start(brand);
    let (proxy, publisher) = (Proxy::mqtt(source.port()), source.client());
    publisher.publish(Message::numbered(&root, 0).retained());
    let config = bridge(&source, &target, &[&root]).session("source", "broker_url", proxy.url());
    let mut router = Router::new(config).started();
    sink.wait_for_numbers(0..1);

    router.stop();
    router.start();
    publisher.publish(Message::numbered(&root, 1));
    sink.wait_for_numbers(0..2);
    router.stop();
    router.start();
    publisher.publish(Message::numbered(&root, 2));

    assert_eq!(numbers(&sink.wait_for_numbers(0..3)), [0, 1, 2]);
}
