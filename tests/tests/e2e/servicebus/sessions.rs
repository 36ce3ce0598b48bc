//! Receivers of entities that require sessions.

use shardbridge_tests::http::Webhook;
use shardbridge_tests::servicebus::{Entity, MessageState, Options, ServiceBus};
use shardbridge_tests::{Router, wait_until};

use super::{
    RECEIVER, first_deliveries, locked_for, numbers, payload, payloads, queue_to_queue,
    queue_to_webhook, wait_until_completed,
};

pub fn with_sessions(lock_seconds: u64) -> Options {
    Options {
        requires_session: true,
        ..locked_for(lock_seconds)
    }
}

fn session(entity: &Entity, id: &str) -> Vec<String> {
    let all = entity.messages();
    let own = all.iter().filter(|stored| stored.session_id() == Some(id));
    own.map(payload).collect()
}

#[test]
fn every_session_is_read_in_its_order_and_keeps_its_id() {
    let bus = ServiceBus::start();
    let [source, target] = ["in", "out"].map(|name| bus.queue_with(name, with_sessions(60)));
    let config = queue_to_queue(&bus).set(&format!("{RECEIVER}.use_sessions"), true);
    // It is ready with no session to lock.
    let mut router = Router::new(config).started();

    for number in numbers(200) {
        ["a", "b", "c"]
            .iter()
            .for_each(|id| source.put_in_session(id, &*number));
    }

    wait_until_completed(&source, 600);
    for id in ["a", "b", "c"] {
        assert_eq!(session(&target, id), numbers(200), "{id}");
    }
    router.stop();
    assert_eq!((bus.counts().connections, bus.counts().locks_lost), (2, 0));
}

#[test]
fn a_busy_session_starves_no_other() {
    let bus = ServiceBus::start();
    let (source, target) = (bus.queue_with("in", with_sessions(60)), bus.queue("out"));
    source.put_in_session("busy", "first");
    source.put_in_session("quiet", "waiting");
    let config = queue_to_queue(&bus).set(&format!("{RECEIVER}.use_sessions"), true);
    let _router = Router::new(config).started();

    wait_until("the quiet session has had its turn", || {
        source.put_in_session("busy", "more");
        session(&target, "quiet") == ["waiting"]
    });
}

#[test]
fn a_named_session_is_read_alone_and_stays_locked_while_messages_are_held() {
    let (bus, webhook) = (ServiceBus::start(), Webhook::start());
    let source = bus.queue_with("in", with_sessions(3));
    source.put_in_session("theirs", "no");
    source.put_in_session("ours", "yes");
    webhook.hold();
    let config = queue_to_webhook(&bus, &webhook)
        .set("routes.main.delivery_mode", "direct_hold")
        .set(&format!("{RECEIVER}.session_id"), "ours");
    let _router = Router::new(config).started();

    wait_until("the first lock would have ended", || {
        bus.counts().session_renewals >= 4
    });
    webhook.answer(200);

    wait_until_completed(&source, 1);
    assert_eq!(source.deliveries(), [0, 1]);
    assert_eq!(source.count(MessageState::Available), 1);
    assert_eq!(webhook.accepted()[0].text(), "yes");
}

#[test]
fn a_lost_session_lock_loses_no_message_and_no_order() {
    let bus = ServiceBus::start();
    let (source, target) = (bus.queue_with("in", with_sessions(2)), bus.queue("out"));
    let config = queue_to_queue(&bus).set(&format!("{RECEIVER}.session_id"), "s");
    let _router = Router::new(config).started();

    for (count, number) in numbers(600).into_iter().enumerate() {
        source.put_in_session("s", number);
        if count == 300 {
            target.wait_for_messages(1);
            source.lose_locks();
        }
    }

    wait_until_completed(&source, 600);
    assert_eq!(first_deliveries(&target), numbers(600));
}

#[test]
fn a_receiver_without_sessions_is_told_of_the_option() {
    let bus = ServiceBus::start();
    let (source, target) = (bus.queue_with("in", with_sessions(60)), bus.queue("out"));
    source.put_in_session("s", "kept");
    let mut router = Router::new(queue_to_queue(&bus));
    router.spawn();

    router.process().wait_for_log("`use_sessions: true`");
    assert!(payloads(&target).is_empty());
}
