//! Batches, FIFO queues and the choice of a queue. The relay scripts the failures that moto never has.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};
use shardbridge_tests::sqs::{Answer, Call, Message, Moto, Relay};
use shardbridge_tests::{Router, wait_until};

use super::messages::{feed, route};
use crate::rig::assert_reason;

fn sent(relay: &Relay) -> Vec<Message> {
    relay
        .calls("SendMessageBatch")
        .iter()
        .flat_map(|(call, _)| call.messages())
        .collect()
}

fn sorted_bodies(messages: Vec<Message>) -> Vec<String> {
    let mut bodies: Vec<_> = messages.into_iter().map(|message| message.body).collect();
    bodies.sort();
    bodies
}

/// Fails the entries for which `code_of` has an error code, and forwards the others.
fn fail_entries(call: &Call, code_of: impl Fn(&str) -> Option<&'static str>) -> Answer {
    if call.action != "SendMessageBatch" {
        return call.forward();
    }
    let (mut rest, mut failed) = (call.clone(), Vec::new());
    let entries = rest.input["Entries"].as_array_mut().unwrap();
    entries.retain(|entry| {
        let code = code_of(entry["MessageBody"].as_str().unwrap());
        failed.extend(code.map(|code| json!({"Id": entry["Id"], "Code": code, "SenderFault": code.starts_with("Invalid")})));
        code.is_none()
    });
    let mut answer = if entries.is_empty() {
        Answer::ok(json!({"Successful": []}))
    } else {
        rest.forward()
    };
    answer.body["Failed"] = failed.into();
    answer
}

#[test]
fn fifo_groups_keep_their_order_and_a_lost_answer_makes_no_duplicate() {
    let moto = Moto::shared();
    let (source, target) = (moto.fifo_queue(), moto.fifo_queue());
    let loses_answer = AtomicBool::new(true);
    let relay = Relay::scripted(moto, move |call| {
        let answer = call.forward();
        // Unlike a 5xx, this is not retried by the SDK, so the router itself sends again.
        let is_lost = !call.messages().is_empty() && loses_answer.swap(false, SeqCst);
        if is_lost {
            Answer::error(400, "Lost")
        } else {
            answer
        }
    });
    source.publish_all(
        (0..60).map(|number| Message::new(number).in_group(&format!("g{}", number % 3), number)),
    );

    let _router = Router::new(route(
        Some(source.options()),
        Some(target.options_via(relay.port())),
    ))
    .started();

    source.wait_until_empty();
    assert!(sent(&relay).len() > 60);
    let received = target.received();
    for group in 0..3 {
        let own = received
            .iter()
            .filter(|message| message.group_id == Some(format!("g{group}")));
        assert_eq!(
            Vec::from_iter(own.map(Message::number)),
            Vec::from_iter((group..60).step_by(3))
        );
    }
}

#[test]
fn deduplication_ids_outlast_a_crash() {
    for mode in ["direct_hold", "shared_outbox"] {
        let moto = Moto::shared();
        let (source, target) = (moto.queue(), moto.fifo_queue());
        let relay = Relay::scripted(moto, |call| {
            let answer = call.forward();
            if call.messages().is_empty() {
                answer
            } else {
                Answer::error(400, "Lost")
            }
        });
        let config = |target: Value| {
            route(Some(source.options()), Some(target))
                .set("receivers.in.options.visibility_timeout", 2)
                .set("routes.main.delivery_mode", mode)
        };
        source.publish_all([Message::new("same"), Message::new("same")]);
        let mut router = Router::new(config(target.options_via(relay.port()))).started();
        wait_until("both to be sent", || target.depth() == 2);
        router.kill();

        let second = Relay::recording(moto);
        router.write_config(config(target.options_via(second.port())));
        router.start();

        let ids = |relay| {
            HashSet::<_>::from_iter(
                sent(relay)
                    .into_iter()
                    .map(|message| message.deduplication_id),
            )
        };
        wait_until("both to be sent again", || ids(&second).len() >= 2);
        source.wait_until_empty();
        assert_eq!(ids(&second), ids(&relay), "{mode}");
        assert_eq!(target.depth(), 2, "{mode}");
    }
}

#[test]
fn each_message_chooses_its_queue_and_a_bad_choice_stops_no_other() {
    let moto = Moto::shared();
    let (plain, fifo, relay) = (moto.queue(), moto.fifo_queue(), Relay::recording(moto));
    let config =
        route(None, Some(plain.options_via(relay.port()))).remove("senders.out.options.queue_name");
    let mut router = Router::new(
        config
            .address("{queue}")
            .set("routes.main.shard_key", "queue"),
    );
    let line = |queue: &str, number| json!({"headers": {"queue": queue}, "payload": number});
    let good = (0..50).map(|number| line([plain.name(), fifo.name()][number % 2], number));

    feed(
        &mut router,
        [line("absent", 100), line("../1/other", 101)]
            .into_iter()
            .chain(good),
    );

    for (queue, first) in [(&plain, 0), (&fifo, 1)] {
        let mut numbers = Vec::from_iter(queue.received().iter().map(Message::number));
        if queue.name() == plain.name() {
            numbers.sort_unstable();
        }
        assert!(numbers.into_iter().eq((first..50).step_by(2)));
        let lookups = relay.calls("GetQueueUrl");
        let own = lookups
            .iter()
            .filter(|(call, _)| call.input["QueueName"] == queue.name());
        // The first batches for a standard queue set out together.
        assert!(own.count() <= if queue.name() == plain.name() { 16 } else { 1 });
    }
    let mut entries = router.wait_for_dead_letters(2);
    entries.sort_by_key(|entry| entry["message"]["payload"].as_u64());
    assert_reason(&entries[0], "refused", "does not exist");
    assert_reason(&entries[1], "template_error", "up to 80 letters");
}

#[test]
fn entries_of_one_batch_end_each_in_their_own_way() {
    let queue = Moto::shared().queue();
    let attempts = Mutex::new(Vec::new());
    let relay = Relay::scripted(Moto::shared(), move |call| {
        fail_entries(call, |body| {
            let mut attempts = attempts.lock().unwrap();
            attempts.push(body.to_owned());
            match (
                body,
                attempts.iter().filter(|earlier| *earlier == body).count(),
            ) {
                ("invalid", _) => Some("InvalidMessageContents"),
                ("flaky", 1) | ("hopeless", _) => Some("InternalError"),
                ("throttled", ..=3) => Some("RequestThrottled"),
                _ => None,
            }
        })
    });
    let mut router = Router::new(
        route(None, Some(queue.options_via(relay.port()))).policy("max_replay_attempts", 2),
    );

    // Two runs, as a target that has just relented is not believed when it refuses.
    for bodies in [
        ["first", "flaky", "throttled"],
        ["invalid", "hopeless", "last"],
    ] {
        feed(
            &mut router,
            bodies.map(|body| json!({"payload_text": body})),
        );
    }

    assert_eq!(
        sorted_bodies(queue.received()),
        ["first", "flaky", "last", "throttled"]
    );
    let mut entries = router.wait_for_dead_letters(2);
    entries.sort_by_key(|entry| entry["message"]["payload_text"].to_string());
    assert_reason(&entries[0], "refused", "InternalError");
    assert_reason(&entries[1], "rejected", "InvalidMessageContents");
    assert_eq!(
        sent(&relay)
            .iter()
            .filter(|message| message.body == "invalid")
            .count(),
        1
    );
}

#[test]
fn a_batch_that_fails_over_one_message_loses_only_that_one() {
    let moto = Moto::shared();
    let queue = moto.create_queue(&Moto::unique_name(), json!({"MaximumMessageSize": "1024"}));
    let relay = Relay::recording(moto);
    let mut router = Router::new(route(None, Some(queue.options_via(relay.port())))).shards(1);

    feed(
        &mut router,
        ["a".into(), "x".repeat(2000), "b".into()]
            .map(|body: String| json!({"payload_text": body})),
    );

    assert!(
        relay
            .calls("SendMessageBatch")
            .iter()
            .any(|(call, answer)| call.messages().len() > 1 && answer.status == 400)
    );
    assert_eq!(sorted_bodies(queue.received()), ["a", "b"]);
    assert_reason(&router.wait_for_dead_letters(1)[0], "too_large", "1024");
}

#[test]
fn no_request_exceeds_ten_entries_or_a_mebibyte() {
    let (queue, relay) = (Moto::shared().queue(), Relay::recording(Moto::shared()));
    let mut router = Router::new(route(None, Some(queue.options_via(relay.port())))).shards(1);
    let sizes = [1; 25]
        .into_iter()
        .chain([400 << 10; 3])
        .chain([(1 << 20) + 1]);

    feed(
        &mut router,
        sizes.map(|size| json!({"payload_text": "x".repeat(size)})),
    );

    let calls = relay.calls("SendMessageBatch");
    assert!(calls.iter().all(|(_, answer)| answer.status == 200));
    assert_eq!(
        calls.iter().map(|(call, _)| call.messages().len()).max(),
        Some(10)
    );
    assert_eq!(queue.depth(), 28);
    assert_reason(
        &router.wait_for_dead_letters(1)[0],
        "too_large",
        "max_message_bytes",
    );
}

#[test]
fn a_sender_with_a_url_needs_no_permission_but_to_send_and_can_delay() {
    let queue = Moto::shared().queue();
    let relay = Relay::scripted(Moto::shared(), |call| match call.action.as_str() {
        "SendMessageBatch" => call.forward(),
        _ => Answer::error(403, "AccessDenied"),
    });
    let url = format!(
        "http://127.0.0.1:{}/123456789012/{}",
        relay.port(),
        queue.name()
    );
    let options = json!({"queue_url": url, "delay_seconds": 900});

    feed(
        &mut Router::new(route(None, Some(options))),
        [json!({"payload": 1})],
    );

    assert_eq!((queue.depth(), queue.received().len()), (1, 0));
}
