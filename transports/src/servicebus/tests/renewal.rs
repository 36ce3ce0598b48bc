//! Locks, and the answers to requests.

use std::time::{Duration, Instant};

use fe2o3_amqp::types::messaging::{ApplicationProperties, Body, Message};

use crate::amqp10::failure::{Class, Condition};
use crate::servicebus::claims::without_token;
use crate::servicebus::errors::classify;
use crate::servicebus::locks::{HeldLocks, lock_token, renewal_wait};
use crate::servicebus::node;

#[test]
fn a_delivery_tag_is_a_guid_in_mixed_byte_order() {
    let tag = Vec::from_iter(0..16);
    let token = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
    assert_eq!(
        (lock_token(&tag), lock_token(&tag[1..])),
        (Some(token), None)
    );
}

#[test]
fn a_lock_is_renewed_after_a_third_whatever_the_clocks_say() {
    for (until_ms, wait_ms) in [
        (Some(106_000), 2000),
        (Some(100_001), 100),
        (Some(i64::MAX), 10_000),
        (Some(i64::MIN), 500),
        (None, 500),
    ] {
        assert_eq!(renewal_wait(until_ms, 100_000).as_millis(), wait_ms);
    }
}

#[test]
fn lost_locks_are_found_in_few_requests_and_the_rest_are_renewed_first() {
    let (mut ledger, now) = (HeldLocks::default(), Instant::now());
    (0..1000).for_each(|serial| ledger.insert(serial, [0; 16], now));
    let (mut renewed, mut lost, mut requests) = (0, Vec::new(), 0);
    while let batch @ [_, ..] = &ledger.next_batch(now)[..] {
        requests += 1;
        if !batch.iter().any(|(serial, _)| [5, 700].contains(serial)) {
            renewed += batch.len();
            let later = now + Duration::from_secs(1);
            batch
                .iter()
                .for_each(|(serial, _)| ledger.renewed(*serial, later));
        } else if ledger.refused(batch) {
            assert!(renewed > 990);
            lost.push(batch[0].0);
        }
    }
    assert_eq!((renewed, lost), (998, vec![5, 700]));
    assert!(requests <= 8 + 2 * 14, "{requests}");
}

#[test]
fn a_status_stands_for_a_condition_in_either_spelling() {
    let read = |name: &str, status: i32| {
        let fields = ApplicationProperties::builder()
            .insert(name, status)
            .build();
        let reply = Message::builder()
            .application_properties(fields)
            .value(())
            .build();
        node::read(reply.map_body(|_| Body::Empty))
            .err()
            .map(|refusal| classify(&refusal))
    };
    let after = |seconds| Some(Class::Passing(Some(Duration::from_secs(seconds))));
    for name in ["status-code", "statusCode"] {
        let classes = [202, 404, 410, 503].map(|status| read(name, status));
        assert_eq!(
            classes,
            [None, Some(Class::Address), Some(Class::Unclear), after(4)]
        );
    }
    assert_eq!(read("neither", 200), after(2));
}

#[test]
fn a_token_that_the_service_quotes_is_cut_off() {
    let refusal = Condition::new("amqp:unauthorized-access", "Bad token sr=a&sig=secret&se=1");
    assert_eq!(without_token(refusal).description, "Bad token sr=a&...");
}
