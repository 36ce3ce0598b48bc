//! Messages stay locked while they are held.

use std::time::Duration;

use shardbridge_tests::http::Webhook;
use shardbridge_tests::servicebus::{MessageState, Operation, SERVER_BUSY, ServiceBus};
use shardbridge_tests::{Router, holds_for, wait_until};

use super::{RECEIVER, locked_for, numbers, queue_to_webhook, wait_until_completed};

/// A lock is renewed after a third of its time, so this one survives a stall of over 3 s.
const LOCK_S: u64 = 6;

#[test]
fn a_lock_outlasts_a_target_that_takes_twice_as_long() {
    let (bus, webhook) = (ServiceBus::start(), Webhook::start());
    let queue = bus.queue_with("in", locked_for(LOCK_S));
    webhook.hold();
    // Most of them wait behind the route's window, and are locked all the same.
    let mut router =
        Router::new(queue_to_webhook(&bus, &webhook).policy("max_in_flight", 4)).started();
    numbers(20)
        .into_iter()
        .for_each(|number| queue.put_data(number));
    wait_until("all are locked", || queue.count(MessageState::Locked) == 20);

    holds_for(Duration::from_secs(2 * LOCK_S), "all are locked", || {
        queue.count(MessageState::Locked) == 20
    });
    webhook.answer(200);

    wait_until_completed(&queue, 20);
    router.stop();
    assert_eq!(
        (queue.deliveries(), webhook.requests().len()),
        (vec![1; 20], 20)
    );
}

#[test]
fn lost_locks_and_throttled_renewals_do_not_end_the_renewal_of_the_rest() {
    let (bus, webhook) = (ServiceBus::start(), Webhook::start());
    let queue = bus.queue_with("in", locked_for(LOCK_S));
    webhook.hold();
    let mut router = Router::new(
        queue_to_webhook(&bus, &webhook)
            .holding()
            .with_idle_binding(),
    )
    .started();
    numbers(3)
        .into_iter()
        .for_each(|number| queue.put_data(number));
    webhook.wait_for_requests(3);

    // Each comes again with a new lock, which is renewed together with the lost ones.
    queue.lose_locks();
    bus.fail_next(Operation::RenewLock, 1, SERVER_BUSY);
    wait_until("the new locks are renewed", || {
        queue.messages().iter().all(|stored| stored.renewals >= 2)
    });
    router.process().wait_for_log("lost the lock");
    webhook.answer(200);

    wait_until_completed(&queue, 3);
    assert_eq!(queue.deliveries(), [2; 3]);
}

#[test]
fn a_stop_hands_back_what_is_held() {
    let (bus, webhook) = (ServiceBus::start(), Webhook::start());
    let queue = bus.queue("in");
    numbers(10)
        .into_iter()
        .for_each(|number| queue.put_data(number));
    webhook.hold();
    // The last tenth of the timeout is all the time that there is for handing back.
    let config = queue_to_webhook(&bus, &webhook)
        .set(&format!("{RECEIVER}.prefetch_count"), 4)
        .set("bridge.shutdown_timeout", "20s");
    let mut router = Router::new(config).started();
    webhook.wait_for_requests(4);

    router.stop();

    assert_eq!(queue.count(MessageState::Available), 10);
    assert_eq!(queue.deliveries().iter().sum::<u32>(), 4);
}

#[test]
fn renewals_go_on_after_their_links_were_detached() {
    let (bus, webhook) = (ServiceBus::start(), Webhook::start());
    let queue = bus.queue_with("in", locked_for(LOCK_S));
    queue.put_data("held");
    webhook.hold();
    let _router = Router::new(
        queue_to_webhook(&bus, &webhook)
            .holding()
            .with_idle_binding(),
    )
    .started();
    wait_until("it is renewed", || queue.messages()[0].renewals > 0);

    bus.detach_links();
    wait_until("it has come again", || queue.deliveries() == [2]);
    let earlier = queue.messages()[0].renewals;
    wait_until("it is renewed again", || {
        queue.messages()[0].renewals > earlier
    });
    webhook.answer(200);

    wait_until_completed(&queue, 1);
    assert_eq!((queue.deliveries(), bus.counts().connections), (vec![2], 1));
}
