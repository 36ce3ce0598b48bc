//! Data, value and sequence bodies.

use fe2o3_amqp::types::messaging::{AmqpSequence, AmqpValue};
use fe2o3_amqp::types::primitives::{Array, Symbol, Uuid};
use shardbridge_core::message::Property;

use super::*;

fn value(value: impl Into<Amqp>) -> Body<Amqp> {
    Body::Value(AmqpValue(value.into()))
}

fn sequence(sections: Vec<Vec<Amqp>>) -> Body<Amqp> {
    let sections: Vec<_> = sections.into_iter().map(AmqpSequence).collect();
    Body::Sequence(sections.into())
}

fn map(entries: Vec<(Amqp, Amqp)>) -> Amqp {
    Amqp::Map(entries.into_iter().collect())
}

#[test]
fn every_body_has_a_plain_payload_and_goes_on_as_it_came() {
    let list = Amqp::List(vec![Amqp::Null, true.into(), 0.5_f64.into(), "\"".into()]);
    let order = map(vec![
        ("n".into(), Amqp::Short(-2)),
        (Amqp::Uint(7), list),
        ("raw".into(), Amqp::Binary(vec![255].into())),
    ]);
    let cases: [(_, &[u8]); 13] = [
        (data(&[b"\xff\0"]), b"\xff\0"),
        (data(&[b""]), b""),
        (data(&[b"one", b"", b"two"]), b"onetwo"),
        (value("hello"), b"hello"),
        (value(Symbol::from("hello")), b"hello"),
        (value(Amqp::Binary(vec![255; 300].into())), &[255; 300]),
        (value(Amqp::Null), b""),
        (value(Amqp::Int(-5)), b"-5"),
        (
            value(Uuid::from([0xab; 16])),
            b"abababab-abab-abab-abab-abababababab",
        ),
        (
            value(order),
            br#"{"n":-2,"7":[null,true,0.5,"\""],"raw":"/w=="}"#,
        ),
        (
            value(Amqp::Array(Array(vec![Amqp::Int(1), Amqp::Int(300)]))),
            b"[1,300]",
        ),
        (sequence(vec![vec![]]), b"[]"),
        (
            sequence(vec![vec![1.into()], vec![], vec!["a".into(), 2.into()]]),
            br#"[1,"a",2]"#,
        ),
    ];
    for (body, payload) in cases {
        let envelope = receive(&message(body.clone()));
        assert_eq!(envelope.payload(), payload, "{body:?}");
        assert_eq!(envelope.is(Property::PayloadIsText), body == value("hello"));
        let (sent, adapted) = send(&envelope);
        assert_eq!(
            (sent.body, adapted, sent.application_properties),
            (body, 0, None)
        );
    }
}

#[test]
fn a_changed_payload_keeps_the_kind_where_it_fits() {
    let cases: [(_, &[u8], _, _); 7] = [
        (value("old"), b"new", value("new"), 0),
        (value("old"), b"\xff", data(&[b"\xff"]), 1),
        (
            value(map(vec![])),
            br#"{"a":1}"#,
            value(map(vec![("a".into(), Amqp::Long(1))])),
            0,
        ),
        (value(map(vec![])), b"{", data(&[b"{"]), 1),
        (
            sequence(vec![vec![]]),
            b"[true]",
            sequence(vec![vec![true.into()]]),
            0,
        ),
        (sequence(vec![vec![]]), b"{}", data(&[b"{}"]), 1),
        (data(&[b"a", b"b"]), b"new", data(&[b"new"]), 0),
    ];
    for (body, payload, expected, expected_adapted) in cases {
        let mut envelope = receive(&message(body));
        envelope.set_payload(payload);
        let (sent, adapted) = send(&envelope);
        assert_eq!((sent.body, adapted), (expected, expected_adapted));
    }
}

#[test]
fn another_protocols_payload_is_one_data_section() {
    let mut envelope = Envelope::new("hello");
    envelope.set_property(Property::PayloadIsText, true);
    let (sent, _) = send(&envelope);
    assert_eq!(sent.body, data(&[b"hello"]));
    assert!(receive(&sent).is(Property::PayloadIsText));
}

#[test]
fn symbolic_descriptors_and_a_missing_body_are_read() {
    let named = decoded(b"\x00\xa3\x11amqp:amqp-value:*\xa1\x05hello");
    assert_eq!(named.envelope.payload(), b"hello");
    let bodiless = decoded(b"\x00\x53\x70\x45");
    assert!(bodiless.fault.is_none());
    assert_eq!(send(&bodiless.envelope).0.body, data(&[b""]));
}
