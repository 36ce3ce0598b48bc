//! Keeps the scripted Service Bus honest: Microsoft's Python SDK must work against it, and understand its refusals.

use std::process::Command;
use std::time::{Duration, SystemTime};

use shardbridge_tests::servicebus::{KEY, KEY_NAME, MessageState, Options, Rights, ServiceBus};
use shardbridge_tests::{Process, wait_until};

/// Starts a scenario of `client.py`.
fn launch(scenario: &str, connection_string: &str) -> Process {
    let python = std::env::var_os("SHARDBRIDGE_TEST_PYTHON").expect(
        "SHARDBRIDGE_TEST_PYTHON names a Python with azure-servicebus; tests/run installs one",
    );
    let arguments = ["-c", include_str!("client.py"), scenario, connection_string];
    Process::spawn("the SDK", Command::new(python).args(arguments))
}

#[track_caller]
fn run(scenario: &str, connection_string: &str) {
    assert_eq!(launch(scenario, connection_string).finish().code, Some(0));
}

fn in_an_hour() -> SystemTime {
    SystemTime::now() + Duration::from_secs(3600)
}

#[test]
fn sends_receives_and_renews_a_lock() {
    let bus = ServiceBus::start();
    let queue = bus.queue("orders");

    run("round_trip", &bus.connection_string());

    wait_until("the last outcome", || {
        queue.count(MessageState::DeadLettered) == 1
    });
    let first = &queue.messages()[0];
    assert_eq!((first.stage, first.renewals), (MessageState::Completed, 1));
    assert_eq!(first.text(), "hello");
    assert_eq!(first.session_id(), Some("g"));
    assert_eq!(first.ttl(), Some(Duration::from_secs(300)));
    assert_eq!(first.header("rush"), Some(&true.into()));
    assert_eq!(queue.deliveries(), [1, 2]);
}

#[test]
fn a_batch_reaches_each_subscription_and_its_ttl_counts() {
    let bus = ServiceBus::start();
    let topic = bus.topic("events");
    let [audit, other] =
        ["audit", "other"].map(|name| topic.subscription(name, Options::default()));

    run(
        "topic",
        &bus.signed_connection_string("events", in_an_hour()),
    );

    wait_until("the outcome", || audit.count(MessageState::Completed) == 1);
    assert_eq!(audit.deliveries(), [0, 1]);
    let stages = Vec::from_iter(other.messages().iter().map(|stored| stored.stage));
    assert_eq!(stages, [MessageState::Expired, MessageState::Available]);
}

#[test]
fn an_expired_lock_is_lost() {
    let bus = ServiceBus::start();
    let options = Options {
        lock: Duration::from_millis(500),
        ..Options::default()
    };
    bus.queue_with("orders", options).put_data("slow");

    run("lost_lock", &bus.connection_string());

    assert_eq!(bus.counts().locks_lost, 1);
}

#[test]
fn refusals_become_the_sdks_own_errors() {
    let bus = ServiceBus::start();
    let small = Options {
        max_message_bytes: 1024,
        ..Options::default()
    };
    let sessions = Options {
        requires_session: true,
        ..Options::default()
    };
    let queues = [
        bus.queue_with("small", small),
        bus.queue_with("sessions", sessions),
    ];
    bus.throttle(1);

    run("refusals", &bus.connection_string());

    assert!(queues.iter().all(|queue| queue.messages().is_empty()));
}

#[test]
fn a_wrong_key_expiry_scope_or_right_is_refused() {
    let bus = ServiceBus::start();
    let queue = bus.queue("orders");
    bus.set_key("reader", KEY, "orders", Rights::Listen);
    let with_key = |name, key| ServiceBus::connection_string_for(bus.port(), name, key);

    run("unauthenticated", &with_key(KEY_NAME, "d3Jvbmc="));
    run(
        "unauthenticated",
        &bus.signed_connection_string("order", in_an_hour()),
    );
    run(
        "unauthenticated",
        &bus.signed_connection_string("orders", SystemTime::now()),
    );
    assert_eq!(bus.counts().tokens_accepted, 0);
    assert!(bus.counts().tokens_refused >= 3);
    run("unauthorized", &with_key("reader", KEY));

    assert!(queue.messages().is_empty());
}

#[test]
fn an_idle_link_is_detached() {
    let bus = ServiceBus::start();
    let queue = bus.queue("orders");
    let mut sdk = launch("detached", &bus.connection_string());
    queue.wait_for_messages(1);

    bus.set_idle_timeout(Duration::from_millis(100));

    wait_until("the detach", || bus.counts().idle_detaches == 1);
    assert_eq!(sdk.finish().code, Some(0));
    assert_eq!(queue.messages().len(), 1);
}

#[test]
fn a_link_ends_with_its_token() {
    let bus = ServiceBus::start();
    let queue = bus.queue("orders");
    let mut sdk = launch("detached", &bus.connection_string());
    queue.wait_for_messages(1);

    bus.expire_tokens();

    wait_until("the detach", || bus.counts().expiry_detaches == 1);
    assert_eq!(sdk.finish().code, Some(0));
    assert_eq!(queue.messages().len(), 1);
}

#[test]
fn sessions_are_locked_by_name_or_as_the_next_free_one() {
    let bus = ServiceBus::start();
    let queue = bus.queue_with("orders", super::sessions::with_sessions(60));

    run("sessions", &bus.connection_string());

    super::wait_until_completed(&queue, 3);
    assert_eq!(bus.counts().session_renewals, 1);
}
