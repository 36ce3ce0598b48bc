//! The parts of a webhook that need no server.

use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode, Uri};
use proptest::prelude::*;
use shardbridge_core::message::{Envelope, Property, Value};
use shardbridge_core::ports::{Outcome, Ticket};

use super::append::Append;
use super::lanes::Lanes;
use super::request::uri;
use super::{answer, headers};
use crate::edge::Parcel;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_address_only_lengthens_the_path(address in r"([./\\@?#%:;é a]|%2e){1,8}", by_level: bool) {
        let base = Uri::from_static("https://example.com/hooks/?key=1");
        let append = if by_level { Append::Levels } else { Append::Segment };
        let Ok(extended) = uri(&base, append, address.as_bytes()) else {
            prop_assert!(address.contains(['.', '/']));
            return Ok(());
        };
        // This parser resolves dot segments, encoded ones too, as a server would.
        let url = url::Url::parse(&extended.to_string()).unwrap();
        prop_assert_eq!((url.authority(), url.query()), ("example.com", Some("key=1")));
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8().unwrap();
        prop_assert_eq!(path, format!("/hooks/{address}"));
    }
}

#[test]
fn each_field_that_is_changed_or_left_out_counts_once() {
    let count = |change: &dyn Fn(&mut Envelope)| {
        let mut envelope = Envelope::default();
        envelope.set_property(Property::Subject, "s");
        envelope.set_property(Property::Priority, 4_i64);
        change(&mut envelope);
        headers::add(&mut HeaderMap::new(), &envelope, b"a/b").unwrap()
    };
    for (name, value, adapted) in [
        ("Region", "Malmö 100%".into(), 0),
        ("qty", 5_i64.into(), 1),
        ("a b", "x\n".into(), 1),
        ("", "x".into(), 1),
        ("Transfer_Encoding", "chunked".into(), 1),
        ("gobridge.subject", Value::Null, 1),
    ] {
        assert_eq!(
            count(&|envelope| envelope.push_header(name, value)),
            adapted,
            "{name}"
        );
    }
    assert_eq!(
        count(&|envelope| envelope.set_property(Property::Id, Value::Bytes(b"\xff"))),
        1
    );
}

#[test]
fn statuses_fall_into_their_classes() {
    let class = |status, wait, has_address| match answer::judge(
        "host",
        StatusCode::from_u16(status).unwrap(),
        "",
        wait,
        has_address,
    ) {
        Outcome::Accepted => "accepted",
        Outcome::Unavailable { .. } => "busy",
        Outcome::AddressUnavailable(_) => "address busy",
        Outcome::AddressRefused(_) => "address",
        Outcome::Refused(_) => "refused",
        Outcome::Rejected(reason) => reason.code.name(),
        Outcome::Interrupted => "interrupted",
    };
    for (statuses, fixed, appended) in [
        (&[200, 202, 204][..], "accepted", "accepted"),
        (&[301, 307, 403, 404, 405, 410], "refused", "address"),
        (&[101, 400, 401, 408, 409, 415, 425], "refused", "refused"),
        (&[429, 503], "busy", "address busy"),
        (&[500, 502, 504, 521, 999], "refused", "refused"),
        (&[413, 414, 431], "too_large", "too_large"),
        (&[422], "rejected", "rejected"),
    ] {
        for &status in statuses {
            assert_eq!(
                [class(status, None, false), class(status, None, true)],
                [fixed, appended],
                "{status}"
            );
        }
    }
    assert_eq!(class(500, Some(Duration::ZERO), false), "busy");
}

fn parcel(ticket: u32, is_overtaken: bool) -> Parcel {
    Parcel {
        ticket: Ticket(ticket),
        envelope: Envelope::default(),
        address: Default::default(),
        serial: 0,
        key: Some(7),
        is_overtaken,
    }
}

#[test]
fn a_long_queue_is_not_a_stuck_request() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut lanes = Lanes::default();
    lanes.push(parcel(0, false), start);
    lanes.push(parcel(1, false), start);
    let first = lanes.start(start).unwrap();
    assert!(lanes.start(start).is_none());
    lanes.finish(&first);
    assert_eq!(lanes.start(at(29)).unwrap().ticket, Ticket(1));
    assert_eq!(lanes.stuck(at(30)), []);
    assert_eq!(lanes.stuck(at(60)), [Ticket(1)]);
}

#[test]
fn an_overtaken_message_neither_blocks_nor_frees_its_key() {
    let (now, mut lanes) = (Instant::now(), Lanes::default());
    for (ticket, is_overtaken) in [(0, true), (1, false), (2, false)] {
        lanes.push(parcel(ticket, is_overtaken), now);
    }
    let overtaken = lanes.start(now).unwrap();
    assert_eq!(lanes.start(now).unwrap().ticket, Ticket(1));
    lanes.finish(&overtaken);
    assert!(lanes.start(now).is_none());
}
