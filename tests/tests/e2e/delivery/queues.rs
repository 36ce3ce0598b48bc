//! A queue's count of deliveries is not used up.

use serde_json::json;
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::rabbitmq::{Message, RabbitMq, table, text, unique_name};
use shardbridge_tests::sqs::{self, Moto};
use shardbridge_tests::{Proxy, Router};

use super::wait_for_binding;
use crate::rabbitmq::rig::Rig;
use crate::sqs::messages::route;

/// A rig whose source is a quorum queue that gives a message up at its second return.
fn quorum_rig() -> Rig {
    let mut rig = Rig::on(RabbitMq::shared());
    rig.source = unique_name("quorum");
    let arguments = [
        ("x-queue-type", text("quorum")),
        ("x-delivery-limit", 1.into()),
    ];
    rig.client.declare_queue(&rig.source, table(arguments));
    rig
}

#[test]
fn restarts_use_up_no_delivery_of_a_quorum_queue_while_the_target_is_down() {
    let (rig, broker) = (quorum_rig(), Mosquitto::start());
    let (subscriber, target) = (
        broker.client().subscribed_to("out"),
        Proxy::mqtt(broker.port()),
    );
    rig.publish(0..50);
    target.go_down();
    let mut router = Router::new(rig.config_to_mqtt(&target.url(), "out")).started();
    for _ in 0..4 {
        router.kill();
        router.start();
    }
    wait_for_binding(&router, "forward", |it| it["left_at_source"] == true);
    assert_eq!(rig.client.ready_count(&rig.source), 50);

    target.heal();
    assert_eq!(subscriber.wait_for_numbers(0..50).len(), 50);
}

#[test]
fn restarts_use_up_no_receive_of_an_sqs_queue_while_the_target_is_down() {
    let moto = Moto::shared();
    let (source, target, outage) = (moto.queue(), moto.queue(), Proxy::tcp(moto.port()));
    source.publish_all((0..10).map(sqs::Message::new));
    outage.go_down();
    let mut router = Router::new(route(
        Some(source.options()),
        Some(target.options_via(outage.port())),
    ));
    for _ in 0..3 {
        router.start();
        router.stop();
    }

    let input = json!({"MaxNumberOfMessages": 10, "AttributeNames": ["All"]});
    let received = source.call("ReceiveMessage", input)["Messages"].take();
    let counts = received.as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(counts.map(|it| &it["Attributes"]["ApproximateReceiveCount"])),
        ["1"; 10]
    );
}

#[test]
fn a_missing_queue_returns_none_of_its_neighbour_s_messages_and_is_read_once_it_exists() {
    let (rig, missing) = (quorum_rig(), unique_name("missing"));
    rig.publish(0..50);
    let quorum = json!({"subscription": {"queue_arguments": {"x-queue-type": "quorum", "x-delivery-limit": 1}}});
    let config = (rig.config())
        .set("receivers.in.options.receiver.queue_name", missing.as_str())
        .set(
            "receivers.in.topics",
            json!([{"topic": rig.source, "options": quorum}]),
        );
    let mut router = Router::new(config);
    router.spawn();
    let subscriber = rig.client.subscribe(&rig.target);
    subscriber.wait_for_numbers(0..50);
    router.process().wait_for_log(&missing);

    rig.client.declare_queue(&missing, Default::default());
    rig.client.publish(Message::numbered(&missing, 50));

    assert_eq!(subscriber.wait_for_numbers(0..51).len(), 51);
}
