//! Properties and headers, with lapin's codec as the other end.

use amq_protocol::protocol::BasicProperties;
use amq_protocol::protocol::basic::{gen_properties, parse_properties};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};

use super::{contents, delivery};
use crate::amqp091::mapping::{Encoder, decode};
use crate::amqp091::options::SenderOptions;
use crate::amqp091::wire::Reader;

const NOW_MS: u64 = 1_700_000_000_000;
const LIMIT_BYTES: usize = 1 << 20;

fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

fn bytes_of(properties: &BasicProperties) -> Vec<u8> {
    gen_properties(properties)(Vec::new().into()).unwrap().write
}

fn receive(properties: &[u8]) -> (Envelope, Option<ReasonCode>) {
    let content = contents(&delivery(properties, b"body", 4), usize::MAX, LIMIT_BYTES).remove(0);
    let delivery = decode(content, NOW_MS, LIMIT_BYTES, None).unwrap();
    assert_eq!(delivery.tag, 7);
    (
        delivery.envelope,
        delivery.fault.map(|fault| fault.reason.code),
    )
}

/// The properties as published, and how many fields were adapted.
fn send(envelope: &Envelope) -> Result<(Vec<u8>, u64), Reason> {
    let (options, mut out) = (SenderOptions::default(), Vec::new());
    let written =
        Encoder::new(options.into(), "router", 4096).put(&mut out, envelope, b"key", NOW_MS);
    assert_eq!(written.is_err(), out.is_empty());
    let adapted = written?.adapted;
    let mut frames = Reader(&out[3..]);
    frames.long_string().unwrap();
    frames.array::<4>().unwrap();
    Ok((frames.long_string().unwrap()[12..].to_vec(), adapted))
}

fn parsed(envelope: &Envelope) -> BasicProperties {
    parse_properties(&send(envelope).unwrap().0[..]).unwrap().1
}

fn everything() -> BasicProperties {
    let death = table([
        ("count", AMQPValue::LongLongInt(1)),
        (
            "routing-keys",
            AMQPValue::FieldArray(vec![AMQPValue::LongString("a\"b".into())].into()),
        ),
        ("time", AMQPValue::Timestamp(5)),
    ]);
    let headers = table([
        ("bool", AMQPValue::Boolean(true)),
        ("bytes", AMQPValue::ByteArray(vec![1].into())),
        (
            "decimal",
            AMQPValue::DecimalValue(DecimalValue {
                scale: 2,
                value: 150,
            }),
        ),
        ("f32", AMQPValue::Float(0.5)),
        ("i16", AMQPValue::ShortInt(-2)),
        ("i32", AMQPValue::LongInt(-3)),
        ("i8", AMQPValue::ShortShortInt(-1)),
        ("latin", AMQPValue::LongString(vec![0xff].into())),
        ("nan", AMQPValue::Double(f64::NAN)),
        ("u16", AMQPValue::ShortUInt(2)),
        ("u32", AMQPValue::LongUInt(3)),
        ("u8", AMQPValue::ShortShortUInt(255)),
        ("void", AMQPValue::Void),
        (
            "x-death",
            AMQPValue::FieldArray(vec![AMQPValue::FieldTable(death)].into()),
        ),
    ]);
    BasicProperties::default()
        .with_content_type("application/json".into())
        .with_content_encoding("gzip".into())
        .with_headers(headers)
        .with_delivery_mode(1)
        .with_priority(9)
        .with_correlation_id("c".into())
        .with_reply_to("r".into())
        .with_expiration("60000".into())
        .with_message_id("m".into())
        .with_timestamp(1_600_000_000)
        .with_type("t".into())
        .with_user_id("router".into())
        .with_app_id("a".into())
        .with_cluster_id("x".into())
}

#[test]
fn a_message_is_sent_on_byte_for_byte() {
    let odd = everything()
        .with_expiration("0".into())
        .with_timestamp(u64::MAX);
    let binary_correlation_id = vec![0x14, 0, 2, 1, 0xff];
    for properties in [
        bytes_of(&everything()),
        bytes_of(&odd),
        binary_correlation_id,
    ] {
        let (envelope, fault) = receive(&properties);
        assert_eq!(fault, None);
        assert!(!envelope.is_expired(NOW_MS));
        assert_eq!(send(&envelope), Ok((properties, 0)));
    }
}

#[test]
fn routing_sees_typed_values_and_nested_ones_as_json() {
    let (envelope, _) = receive(&bytes_of(&everything()));
    assert_eq!(
        (envelope.source(), envelope.payload()),
        (&b"order.created"[..], &b"body"[..])
    );
    for (name, value) in [
        ("decimal", Value::Float(1.5)),
        ("i8", Value::Int(-1)),
        ("u8", Value::Int(255)),
        ("latin", Value::Bytes(b"\xff")),
        ("void", Value::Null),
        (
            "x-death",
            Value::Json(br#"[{"count":1,"routing-keys":["a\"b"],"time":5}]"#),
        ),
    ] {
        assert_eq!(envelope.header(name), Some(value));
    }
    for (property, value) in [
        (Property::Id, "m".into()),
        (Property::Durable, false.into()),
        (Property::Timestamp, Value::Int(1_600_000_000_000)),
        (Property::ExpiresAt, (NOW_MS + 60_000).into()),
    ] {
        assert_eq!(envelope.property(property), Some(value));
    }
}

#[test]
fn a_changed_header_leaves_the_others_their_wire_types() {
    let (mut envelope, _) = receive(&bytes_of(&everything()));
    envelope.set_header("i16", 70_000_i64);
    envelope.retain_headers(|name| name != b"f32");
    let headers = parsed(&envelope).headers().clone().unwrap();
    let header = |name| headers.inner().get(name);
    assert_eq!(header("i16"), Some(&AMQPValue::LongLongInt(70_000)));
    assert_eq!(header("i32"), Some(&AMQPValue::LongInt(-3)));
    assert_eq!(header("f32"), None);
}

#[test]
fn properties_that_the_broker_would_refuse_travel_as_headers_and_are_read_back() {
    let long = "i".repeat(256);
    let mut envelope = Envelope::new("body");
    for (property, value) in [
        (Property::Id, long.as_str().into()),
        (Property::Subject, "order".into()),
        (Property::CorrelationId, Value::Bytes(b"\xff")),
        (Property::Timestamp, Value::Int(1_234)),
        (Property::Priority, Value::Int(256)),
        (Property::GroupId, "g".into()),
        (Property::UserId, "another".into()),
        (Property::Durable, true.into()),
        (Property::Retain, true.into()),
    ] {
        envelope.set_property(property, value);
    }
    envelope.push_header("nested", Value::Json(br#"{"a":[1,0.5,null,true,"x"]}"#));
    let sent = parsed(&envelope);
    let native = BasicProperties::default()
        .with_delivery_mode(2)
        .with_timestamp(1);
    assert_eq!(sent, native.with_headers(sent.headers().clone().unwrap()));
    let (properties, adapted) = send(&envelope).unwrap();
    let (back, _) = receive(&properties);
    assert!(back.properties().eq(envelope.properties()), "{back:?}");
    assert!(back.headers().eq(envelope.headers()), "{back:?}");
    assert_eq!(adapted, 5);
}

#[test]
fn headers_that_would_reroute_or_have_no_wire_type_are_adapted() {
    let mut envelope = Envelope::default();
    envelope.push_header("CC", "other");
    envelope.push_header("big", u64::MAX);
    envelope.push_header("infinite", f64::INFINITY);
    envelope.set_property(Property::ExpiresAt, u64::MAX);
    let text = |text: &str| AMQPValue::LongString(text.into());
    let expected = BasicProperties::default()
        .with_delivery_mode(2)
        .with_expiration("315360000000".into())
        .with_headers(table([
            ("shardbridge.CC", text("other")),
            ("big", text("18446744073709551615")),
            ("infinite", text("inf")),
        ]));
    assert_eq!(parsed(&envelope), expected);
    assert_eq!(send(&envelope).unwrap().1, 4);
}

#[test]
fn what_fits_no_frame_is_rejected_unsent() {
    let with_header = |name_bytes, value_bytes| {
        let mut envelope = Envelope::default();
        envelope.push_header(&"n".repeat(name_bytes), "v".repeat(value_bytes).as_str());
        send(&envelope)
            .map(|(properties, _)| properties.len() + 20)
            .map_err(|reason| reason.code)
    };
    assert_eq!(with_header(255, 3808), Ok(4096));
    assert_eq!(with_header(255, 3809), Err(ReasonCode::TooLarge));
    assert_eq!(with_header(256, 0), Err(ReasonCode::TooLarge));
}

#[test]
fn damaged_properties_are_a_fault_that_keeps_the_body() {
    let (whole, mut chance) = (bytes_of(&everything()), fastrand::Rng::with_seed(1));
    for end in 0..whole.len() {
        let (envelope, fault) = receive(&whole[..end]);
        assert_eq!(fault, Some(ReasonCode::Malformed));
        assert!(envelope.payload().windows(4).any(|part| part == b"body"));
    }
    for _ in 0..2000 {
        let mut damaged = whole.clone();
        damaged[chance.usize(..whole.len())] = chance.u8(..);
        if let (envelope, None) = receive(&damaged) {
            let (again, fault) = receive(&send(&envelope).unwrap().0);
            assert_eq!(
                (again.headers().count(), fault),
                (envelope.headers().count(), None)
            );
        }
    }
}

#[test]
fn a_list_nested_too_deep_for_json_is_still_sent_on() {
    let sized = |head: &[u8], content: Vec<u8>| {
        [head, &(content.len() as u32).to_be_bytes(), &content].concat()
    };
    let list = (0..500).fold(Vec::new(), |inner, _| sized(b"A", inner));
    let mut properties = sized(&[0x30, 0], [&b"\x01n"[..], &list].concat());
    properties.push(2);
    let (envelope, _) = receive(&properties);
    assert_eq!(envelope.header("n"), Some(Value::Bytes(&list)));
    assert_eq!(send(&envelope), Ok((properties, 0)));
}
