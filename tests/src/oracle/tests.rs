//! Each check of the oracle can fail, and allows what the promises allow.

use super::*;

/// An oracle with one key, and two readings that it has issued.
fn two_readings(stream: Stream) -> (Oracle, Message, Message) {
    let mut oracle = Oracle::new(vec![Stream { keys: 1, ..stream }]);
    let (first, second) = (oracle.fresh_message(0), oracle.fresh_message(0));
    (oracle, first, second)
}

fn address(message: &Message, binding: Binding) -> String {
    message.address_stem(binding).unwrap() + "/e0"
}

fn deliver(oracle: &mut Oracle, message: &Message) {
    oracle
        .delivered(
            &address(message, Binding::Readings),
            &message.headers(),
            &message.payload(),
        )
        .unwrap();
}

fn refuse(oracle: &mut Oracle, message: &Message, is_bad: bool) {
    oracle
        .refused(
            &address(message, Binding::Readings),
            &message.headers(),
            &message.payload(),
            is_bad,
        )
        .unwrap();
}

#[test]
fn a_duplicate_is_counted_and_makes_up_for_no_loss() {
    let (mut oracle, first, second) = two_readings(Stream::default());
    deliver(&mut oracle, &first);
    deliver(&mut oracle, &first);
    assert_eq!(
        oracle.verdict(),
        Err(Violation::Lost {
            first: second.id,
            count: 1
        })
    );
    deliver(&mut oracle, &second);
    deliver(&mut oracle, &first);
    assert_eq!(
        oracle.verdict(),
        Ok(Tally {
            published: 2,
            delivered: 2,
            duplicates: 2,
            dead_lettered: 0
        })
    );
}

#[test]
fn only_a_refused_message_of_a_pipelined_route_may_be_overtaken() {
    for (is_refused, is_strict, passes) in [
        (false, false, false),
        (true, false, true),
        (true, true, false),
    ] {
        let (mut oracle, first, second) = two_readings(Stream {
            is_strict,
            ..Stream::default()
        });
        if is_refused {
            refuse(&mut oracle, &first, false);
        }
        deliver(&mut oracle, &second);
        deliver(&mut oracle, &first);
        let violation = Violation::OutOfOrder {
            id: first.id,
            overtaker: second.id,
        };
        assert_eq!(oracle.verdict().err(), (!passes).then_some(violation));
    }
}

#[test]
fn what_is_invented_altered_or_misrouted_fails_at_once() {
    let (mut oracle, message, _) = two_readings(Stream::default());
    let (right, headers, payload) = (
        address(&message, Binding::Readings),
        message.headers(),
        message.payload(),
    );
    let unborn = Message::of(1000, &oracle.streams[0]).payload();
    let mut judge =
        |address: &str, headers, payload| oracle.delivered(address, headers, payload).unwrap_err();
    assert!(matches!(
        judge(&right, &headers, b"{}"),
        Violation::Invented(_)
    ));
    assert!(matches!(
        judge(&right, &headers, &unborn),
        Violation::Invented(_)
    ));
    assert!(matches!(
        judge(&right, &headers, &payload[..payload.len() - 1]),
        Violation::Altered(..)
    ));
    assert!(matches!(
        judge(&right, &headers[1..], &payload),
        Violation::Altered(..)
    ));
    for wrong in [
        address(&message, Binding::Alerts),
        right.replace("/e0", "/e1"),
    ] {
        assert!(matches!(
            judge(&wrong, &headers, &payload),
            Violation::Misrouted(..)
        ));
    }
}

#[test]
fn a_dead_letter_needs_its_cause_and_then_excuses_an_acknowledgement() {
    let (mut oracle, first, second) = two_readings(Stream::default());
    let bury =
        |oracle: &mut Oracle| oracle.dead_lettered(Some("readings-0"), "refused", &first.payload());
    assert!(matches!(bury(&mut oracle), Err(Violation::Misrouted(..))));
    refuse(&mut oracle, &first, false);
    assert_eq!(bury(&mut oracle), Err(Violation::WronglyBlamed(first.id)));
    refuse(&mut oracle, &first, true);
    oracle.acknowledged(&first);
    oracle.acknowledged(&second);
    bury(&mut oracle).unwrap();
    deliver(&mut oracle, &second);
    assert_eq!(
        oracle.verdict(),
        Err(Violation::AcknowledgedEarly(second.id))
    );
}

#[test]
fn tokens_rise_and_only_the_newest_acknowledges() {
    let mut oracle = Oracle::new(vec![Stream::default()]);
    oracle.granted(0, 5).unwrap();
    oracle.granted(0, 7).unwrap();
    assert_eq!(oracle.acknowledges_under(0, 7), Ok(()));
    assert_eq!(
        oracle.acknowledges_under(0, 5),
        Err(Violation::StaleAck {
            token: 5,
            newest: 7
        })
    );
    assert_eq!(
        oracle.granted(0, 7),
        Err(Violation::TokenFell {
            token: 7,
            newest: 7
        })
    );
}
