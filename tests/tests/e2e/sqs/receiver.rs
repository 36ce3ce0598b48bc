//! Polls, visibility and deletes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use serde_json::json;
use shardbridge_tests::mqtt::Mosquitto;
use shardbridge_tests::sqs::{Answer, Message, Moto, Relay};
use shardbridge_tests::{Direction, Flow, Proxy, Router, Signal, holds_for, wait_until};

use super::messages::{output, route};
use crate::rig::assert_reason;

fn received_count(relay: &Relay) -> usize {
    let count = |(_, answer): &(_, Answer)| answer.body["Messages"].as_array().map_or(0, Vec::len);
    relay.calls("ReceiveMessage").iter().map(count).sum()
}

/// GoBridge's config for this scenario, key for key.
#[test]
fn the_factory_example_runs_with_other_endpoints_and_paths() {
    let queue = Moto::shared().create_queue_in("us-west-1", "factory-events", json!({}));
    let broker = Mosquitto::start();
    let subscriber = broker.client().subscribed_to("factory/#");
    let (broker_url, queue_url) = (broker.url(), queue.url());
    let router = Router::new(format!(
        r#"
bridge:
  id: factory-router
sessions:
  - id: mqtt-conn
    transport: mqtt
    options:
      session:
        broker_url: {broker_url}
        client_id: factory-router-01
receivers:
  - id: sqs-in
    transport: sqs
    options:
      queue_url: {queue_url}
      region: us-west-1
senders:
  - id: mqtt-out
    session_id: mqtt-conn
    options:
      sender:
        qos: 1
bindings:
  - id: to-factory-topic
    sender_id: mqtt-out
    session_id: mqtt-conn
    address: "factory/{{factory_id}}/events"
stores:
  dlq:
    type: sqlite
    options:
      path: state/dlq.db
routes:
  - id: dispatch
    receiver_id: sqs-in
    delivery_mode: direct_hold
    dispatch_mode: single
    bindings: [to-factory-topic]
"#
    ))
    .started();

    let event = |factory| {
        Message::new(factory)
            .header("factory_id", factory)
            .header("Subject", "press.stopped")
    };
    queue.publish_all([
        event("A"),
        Message::new("no factory"),
        event("B"),
        event("C"),
    ]);

    let mut received = subscriber.wait_for_messages(3);
    received.sort_by_key(|message| message.topic.clone());
    for (message, factory) in received.iter().zip(["A", "B", "C"]) {
        assert_eq!(message.topic, format!("factory/{factory}/events"));
        assert_eq!(message.text(), factory);
        assert_eq!(
            message.header_value("gobridge.subject"),
            Some("press.stopped")
        );
    }
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "template_error",
        "factory_id",
    );
    queue.wait_until_empty();
}

/// The router's own poll stays open, so SQS would hand it any message whose visibility ended. An extension
/// starts with half of the time left, which survives a stall of 3 s, and one alone does not last for 11 s.
#[test]
fn messages_stay_invisible_for_7_s_at_a_time_while_the_target_takes_11_s() {
    let moto = Moto::shared();
    let (source, target) = (moto.queue(), moto.queue());
    let (relay, slow) = (Relay::recording(moto), Proxy::tcp(moto.port()));
    let config = route(
        Some(source.options_via(relay.port())),
        Some(target.options_via(slow.port())),
    );
    let _router = Router::new(config.set("receivers.in.options.visibility_timeout", 7)).started();
    source.publish(Message::new(0));
    source.wait_until_empty();

    // A call that was only held up would arrive beside its repetition.
    slow.set_flow(Direction::ToServer, Flow::Swallow);
    source.publish_all((1..13).map(Message::new));
    wait_until("all to be received", || received_count(&relay) >= 13);
    holds_for(Duration::from_secs(11), "none is received again", || {
        received_count(&relay) == 13
    });
    assert_eq!(source.in_flight(), 12);
    slow.go_down();
    slow.heal();

    source.wait_until_empty();
    let mut numbers: Vec<_> = target.received().iter().map(Message::number).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..13));
    assert_eq!(received_count(&relay), 13);
    assert!(
        relay
            .calls("ReceiveMessage")
            .iter()
            .all(|(call, _)| call.input["VisibilityTimeout"] == 7)
    );
}

#[test]
fn a_held_message_that_sqs_hands_out_again_is_routed_once() {
    let moto = Moto::shared();
    let (source, target) = (moto.queue(), moto.queue());
    let (has_come, is_hidden) = (AtomicBool::new(false), Arc::new(AtomicBool::new(false)));
    let hides = is_hidden.clone();
    let relay = Relay::scripted(moto, move |call| match call.action.as_str() {
        "ChangeMessageVisibilityBatch" => Answer::error(403, "AccessDenied"),
        // A redelivery hides it for good. One that crossed the delete would rightly be routed again.
        "ReceiveMessage" => {
            let (mut call, is_again) = (call.clone(), has_come.load(SeqCst));
            if is_again {
                call.input["VisibilityTimeout"] = 600.into();
            }
            let answer = call.forward();
            if answer.body["Messages"][0].is_object() {
                has_come.store(true, SeqCst);
                hides.fetch_or(is_again, SeqCst);
            }
            answer
        }
        _ => call.forward(),
    });
    let outage = Proxy::tcp(moto.port());
    outage.go_down();
    let config = route(
        Some(source.options_via(relay.port())),
        Some(target.options_via(outage.port())),
    )
    .holding()
    .with_idle_binding();
    let mut router =
        Router::new(config.set("receivers.in.options.visibility_timeout", 1)).started();

    source.publish(Message::new(0));
    wait_until("a redelivery", || {
        is_hidden.load(SeqCst) && received_count(&relay) >= 2
    });
    router.process().wait_for_log("cannot extend visibility");
    outage.heal();

    source.wait_until_empty();
    assert_eq!(target.received().len(), 1);
}

#[test]
fn long_polls_multiply_under_load_up_to_their_limit() {
    let queue = Moto::shared().queue();
    queue.publish_all((0..60).map(Message::new));
    let (open, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let relay = Relay::scripted(Moto::shared(), move |call| {
        let polls = usize::from(call.input["WaitTimeSeconds"] == 20);
        seen.fetch_max(open.fetch_add(polls, SeqCst) + polls, SeqCst);
        let answer = call.forward();
        open.fetch_sub(polls, SeqCst);
        answer
    });
    let config = route(Some(queue.options_via(relay.port())), None)
        .set("receivers.in.options.max_concurrent_polls", 3);

    let mut router = Router::new(config).started();

    queue.wait_until_empty();
    assert_eq!(output(&mut router, 60).len(), 60);
    wait_until("three polls at once", || most.load(SeqCst) >= 3);
    assert_eq!(most.load(SeqCst), 3);
}

#[test]
fn deletes_that_fail_are_repeated() {
    let queue = Moto::shared().queue();
    let is_denied = Arc::new(AtomicBool::new(true));
    let (denies, fails_entry) = (is_denied.clone(), AtomicBool::new(true));
    let relay = Relay::scripted(Moto::shared(), move |call| match call.action.as_str() {
        "DeleteMessageBatch" if denies.load(SeqCst) => Answer::error(403, "AccessDenied"),
        "DeleteMessageBatch" if fails_entry.swap(false, SeqCst) => {
            let failed = json!({"Id": call.input["Entries"][0]["Id"], "Code": "InternalError", "SenderFault": false});
            Answer::ok(json!({"Successful": [], "Failed": [failed]}))
        }
        _ => call.forward(),
    });
    let config = route(Some(queue.options_via(relay.port())), None)
        .set("receivers.in.options.visibility_timeout", 600);
    let mut router = Router::new(config).started();

    queue.publish(Message::new(0));
    router.process().wait_for_log("cannot delete from queue");
    is_denied.store(false, SeqCst);

    queue.wait_until_empty();
    assert_eq!(output(&mut router, 1).len(), 1);
}

#[test]
fn a_stop_hands_back_what_was_not_delivered() {
    let (source, outage) = (Moto::shared().queue(), Proxy::tcp(Moto::shared().port()));
    outage.go_down();
    source.publish_all((0..3).map(Message::new));
    // The last tenth of the shutdown timeout is all the time that there is for handing back.
    let config = route(
        Some(source.options()),
        Some(source.options_via(outage.port())),
    )
    .set("receivers.in.options.visibility_timeout", 600)
    .set("bridge.shutdown_timeout", "20s");
    let mut router = Router::new(config).started();

    router.process().signal(Signal::TERM);
    router.process().finish();

    assert_eq!(source.wait_for_messages(3).len(), 3);
}
