//! The router's connections to RabbitMQ: prefetch, restarts, declarations, alarms and TLS.

use std::time::Duration;

use serde_json::json;
use shardbridge_tests::Direction::{ToClient, ToServer};
use shardbridge_tests::etcd::Etcd;
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::rabbitmq::{FieldTable, Message, RabbitMq, unique_name, url_of};
use shardbridge_tests::{
    Authority, Config, Flow, Io, Proxy, Router, holds_for, on_each_driver, wait_until,
};

use super::rig::Rig;

on_each_driver!(no_more_than_the_prefetch_count_is_unacknowledged);

fn no_more_than_the_prefetch_count_is_unacknowledged(io: Io) {
    let rig = Rig::shared();
    let target = Proxy::tcp(RabbitMq::shared().port());
    let config = rig
        .config()
        .session("target", "broker_url", url_of(target.port()))
        .set("receivers.in.options.receiver.prefetch_count", 10);
    let mut router = Router::new(config).io(io).started();
    let subscriber = rig.client.subscribe(&rig.target);
    rig.publish(0..1);
    subscriber.wait_for_numbers(0..1);

    target.set_flow(ToServer, Flow::Stall);
    rig.publish(1..51);
    let is_at_limit = || rig.client.ready_count(&rig.source) == 40;
    wait_until("ten are taken", is_at_limit);
    holds_for(
        Duration::from_millis(300),
        "only ten are taken",
        is_at_limit,
    );

    // Ten reach the target without a confirm only if publishes are pipelined.
    target.set_flow(ToClient, Flow::Stall);
    target.set_flow(ToServer, Flow::Pass);
    subscriber.wait_for_numbers(0..11);
    holds_for(
        Duration::from_millis(300),
        "none is acknowledged unconfirmed",
        is_at_limit,
    );

    target.heal();
    assert_eq!(subscriber.wait_for_numbers(0..51).len(), 51);
    rig.assert_settled(&mut router);
}

/// Makes the receiver declare a queue that takes the messages of a headers exchange with `region: eu`.
fn declaring(config: Config, queue: &str, exchange: &str) -> Config {
    let subscription = json!({
        "exchange": exchange,
        "exchange_type": "headers",
        "arguments": {"x-match": "any", "region": "eu", "rush": true},
        "durable": false,
    });
    let topics = json!([{"topic": queue, "options": {"subscription": subscription}}]);
    config
        .remove("receivers.in.options")
        .set("receivers.in.topics", topics)
}

/// Two routers share the restart, because it is slow.
#[test]
fn a_restart_loses_none_of_fifty_unacknowledged_and_declarations_come_back() {
    let mut broker = RabbitMq::start();
    let mut rig = Rig::on(&broker);
    let mosquitto = Mosquitto::start();
    let subscriber = mosquitto.client().subscribed_to("out");
    let target = Proxy::mqtt(mosquitto.port());
    let config = rig
        .config_to_mqtt(&target.url(), "out")
        .holding()
        .with_idle_binding()
        .policy("send_timeout", "5m");
    let mut holder = Router::new(config).started();
    let _declarer = Router::new(declaring(rig.config(), "transient", "regions")).started();
    let european = |number| {
        Message::numbered("", number)
            .via("regions")
            .header("region", "eu")
    };
    rig.client.publish(european(0));
    wait_until("the first copy", || {
        rig.client.ready_count(&rig.target) == 1
    });

    // The held messages get tags from 201, which the next channel never reaches, so the broker would notice one.
    rig.publish(0..200);
    subscriber.wait_for_numbers(0..200);
    target.set_flow(ToServer, Flow::Stall);
    rig.publish(200..250);
    wait_until("fifty are held", || {
        rig.client.ready_count(&rig.source) == 0
    });
    let unacknowledged = format!("{}\t50\n", rig.source);
    wait_until("the rest are acknowledged", || {
        let queues = broker.control(&["list_queues", "name", "messages_unacknowledged"]);
        queues.contains(&unacknowledged)
    });

    broker.restart();
    rig.client = broker.client();
    wait_until("the fifty are delivered again", || {
        rig.client.consumer_count(&rig.source) == 1 && rig.client.ready_count(&rig.source) == 0
    });
    target.heal();
    rig.publish(250..260);
    crate::rig::assert_in_order_per_key(&subscriber.wait_for_numbers(0..260));
    rig.assert_settled(&mut holder);
    holder.wait_for_dead_letters(0);

    wait_until("the queue is declared and consumed again", || {
        rig.client.has_queue("transient") && rig.client.consumer_count("transient") == 1
    });
    let others = rig.client.new_queue("others");
    rig.client
        .bind(&others, "regions", "", FieldTable::default());
    rig.client.publish_all([
        european(9).header("region", "us"),
        european(1),
        european(2)
            .header("region", "us")
            .typed_header("rush", true),
    ]);
    let received = rig.client.subscribe(&rig.target).wait_for_numbers(0..3);
    assert!(received.iter().all(|message| message.number() != 9));

    broker.stop();
    assert!(!broker.log().contains("unknown delivery tag"));
}

#[test]
fn a_declared_queue_that_is_deleted_comes_back_with_its_binding() {
    let rig = Rig::shared();
    let (queue, exchange) = (unique_name("declared"), unique_name("regions"));
    let _router = Router::new(declaring(rig.config(), &queue, &exchange)).started();

    rig.client.delete_queue(&queue);

    wait_until("the queue is declared and consumed again", || {
        rig.client.has_queue(&queue) && rig.client.consumer_count(&queue) == 1
    });
    rig.client.publish(
        Message::numbered("", 0)
            .via(&exchange)
            .header("region", "eu"),
    );
    rig.assert_receives(&rig.target, 0..1);
}

#[test]
fn a_memory_alarm_holds_publishes_while_the_same_session_goes_on_consuming() {
    let mut broker = RabbitMq::start();
    let rig = Rig::on(&broker);
    let mosquitto = Mosquitto::start();
    let subscriber = mosquitto.client().subscribed_to("out");
    let backlog = rig.client.new_queue("backlog");
    rig.client
        .publish_all((0..30).map(|number| Message::numbered(&backlog, number)));
    rig.publish(0..30);
    broker.set_memory_alarm(true);

    let mqtt = Proxy::mqtt(mosquitto.port());
    mqtt.go_down();
    let receiver = json!({"queue_name": backlog, "prefetch_count": 5});
    let config = rig
        .config_to_mqtt(&mqtt.url(), &rig.target)
        .set("senders.out.session_id", "source")
        .session("source", "heartbeat", "2s")
        .policy("max_replay_attempts", 1)
        .policy("send_timeout", "500ms")
        .set("receivers.backlog.session_id", "source")
        .set("receivers.backlog.options.receiver", receiver)
        .set("senders.mqtt.session_id", "target")
        .set(
            "bindings.mqtt",
            json!({"id": "mqtt", "sender_id": "mqtt", "address": "out"}),
        )
        .set(
            "routes.relief",
            json!({"id": "relief", "receiver_id": "backlog", "bindings": ["mqtt"]}),
        );
    let mut router = Router::new(config).started();

    router.process().wait_for_log("low on memory");
    // Past the prefetch count, this needs acks to get through while publishes do not.
    mqtt.heal();
    subscriber.wait_for_numbers(0..30);
    holds_for(Duration::from_secs(1), "nothing is dead-lettered", || {
        router.dead_letters().is_empty()
    });
    assert!(rig.client.ready_count(&rig.target) < 30);

    broker.set_memory_alarm(false);
    rig.client.subscribe(&rig.target).wait_for_numbers(0..30);
    rig.assert_settled(&mut router);
    router.wait_for_dead_letters(0);
}

#[test]
fn tls_carries_messages_only_when_each_side_trusts_the_other() {
    let (authority, stranger) = (Authority::create("ours"), Authority::create("stranger"));
    let broker = RabbitMq::setup()
        .tls(&authority.issue("localhost"), Some(&authority.cert_file))
        .start();
    let rig = Rig::on(&broker);
    let identity = authority.issue("router");
    let config = |host: &str, tls: serde_json::Value| {
        let url = format!("amqps://guest:guest@{host}:{}/%2f", broker.tls_port());
        ["source", "target"]
            .into_iter()
            .fold(rig.config(), |config, id| {
                config
                    .session(id, "broker_url", url.as_str())
                    .session(id, "tls", tls.clone())
            })
    };
    let trusting = |trusted: &Authority| json!({"ca_cert_file": trusted.cert_file, "cert_file": identity.cert_file, "key_file": identity.key_file});
    rig.publish(0..20);

    let anonymous = json!({"ca_cert_file": authority.cert_file});
    for (config, cause) in [
        (config("localhost", trusting(&stranger)), "UnknownIssuer"),
        (
            config("127.0.0.1", trusting(&authority)),
            "not valid for name",
        ),
        (config("localhost", anonymous), "messages wait"),
    ] {
        let mut router = Router::new(config);
        router.spawn();
        router.process().wait_for_log(cause);
        router.stop();
        assert!(!router.process().log().contains("shardbridge is ready"));
    }
    assert_eq!(rig.client.ready_count(&rig.source), 20);

    let mut router = Router::new(config("localhost", trusting(&authority))).started();
    rig.assert_receives(&rig.target, 0..20);
    rig.assert_settled(&mut router);
}

/// The broker keeps a paused owner's deliveries for longer than its lease lasts. Its successor once consumed what
/// was queued behind them, and so delivered out of order.
#[test]
fn a_new_owner_does_not_overtake_what_the_deposed_one_holds() {
    let (rig, etcd) = (Rig::shared(), Etcd::start());
    let config = rig
        .config()
        .set("stores.lease", etcd.lease_store("5s"))
        .set("sessions.source.session_mode", "exclusive")
        .session("source", "heartbeat", 0)
        .set("receivers.in.options.receiver.prefetch_count", 10);
    let mut old = Router::new(&config).started();
    wait_until("the owner to consume", || {
        rig.client.consumer_count(&rig.source) == 1
    });
    old.process().pause();
    rig.publish(0..30);
    wait_until("the paused owner to hold ten messages", || {
        rig.client.ready_count(&rig.source) == 20
    });

    let mut new = Router::new(&config);
    new.spawn();
    wait_until("the new owner to wait, or to deliver", || {
        new.process().log().contains("other consumers to leave")
            || rig.client.ready_count(&rig.target) > 0
    });
    old.kill();

    rig.assert_receives(&rig.target, 0..30);
}
