//! Properties, headers and annotations.

use fe2o3_amqp::types::messaging::{
    ApplicationProperties, Footer, Header, MessageAnnotations, MessageId, Properties,
};
use fe2o3_amqp::types::primitives::{Dec32, SimpleValue as Simple, Timestamp, Uuid};
use shardbridge_core::message::{Property, ReasonCode, Value};

use super::*;

const UUID_TEXT: &str = "01010101-0101-0101-0101-010101010101";

fn at(offset_ms: i64) -> Timestamp {
    Timestamp::from_milliseconds(NOW_MS as i64 + offset_ms)
}

/// A name, its value on the wire, and its value in an envelope.
fn typed_headers() -> Vec<(&'static str, Simple, Value<'static>)> {
    vec![
        ("null", Simple::Null, Value::Null),
        ("bool", Simple::Bool(true), true.into()),
        ("ubyte", Simple::Ubyte(200), Value::Int(200)),
        ("ushort", Simple::Ushort(60_000), Value::Int(60_000)),
        ("uint", Simple::Uint(0), Value::Int(0)),
        ("ulong", Simple::Ulong(u64::MAX), u64::MAX.into()),
        ("byte", Simple::Byte(-1), Value::Int(-1)),
        ("short", Simple::Short(-300), Value::Int(-300)),
        ("int", Simple::Int(-7), Value::Int(-7)),
        ("long", Simple::Long(i64::MIN), i64::MIN.into()),
        ("float", 0.5_f32.into(), 0.5.into()),
        ("double", f64::INFINITY.into(), f64::INFINITY.into()),
        (
            "decimal",
            Simple::Decimal32(Dec32::from([1; 4])),
            Value::Bytes(&[1; 4]),
        ),
        ("char", Simple::Char('é'), "é".into()),
        ("time", Simple::Timestamp(at(0)), NOW_MS.into()),
        ("uuid", Simple::Uuid(Uuid::from([1; 16])), UUID_TEXT.into()),
        (
            "binary",
            Simple::Binary(b"ab".to_vec().into()),
            Value::Bytes(b"ab"),
        ),
        ("string", "text".into(), "text".into()),
        ("symbol", Simple::Symbol("name".into()), "name".into()),
    ]
}

pub fn everything() -> Message {
    let headers = typed_headers()
        .into_iter()
        .map(|(name, wire, _)| (name.to_owned(), wire));
    let annotations = MessageAnnotations::builder()
        .insert("x-tenant", "acme")
        .insert("x-path", Amqp::List(vec![Amqp::Ubyte(1)]));
    Message {
        header: Some(Header {
            durable: true,
            priority: 7.into(),
            ttl: Some(5000),
            ..Header::default()
        }),
        delivery_annotations: None,
        message_annotations: Some(annotations.build()),
        properties: Some(Properties {
            message_id: Some(MessageId::Uuid([1; 16].into())),
            user_id: Some(b"router".to_vec().into()),
            to: Some("there".into()),
            subject: Some("order.created".into()),
            reply_to: Some("replies".into()),
            correlation_id: Some(MessageId::Ulong(42)),
            content_type: Some("text/plain".into()),
            content_encoding: Some("identity".into()),
            absolute_expiry_time: Some(at(5000)),
            creation_time: Some(at(-1)),
            group_id: Some("group".into()),
            group_sequence: Some(3),
            reply_to_group_id: Some("reply-group".into()),
        }),
        application_properties: Some(ApplicationProperties(headers.collect())),
        body: data(&[b"body"]),
        footer: Some(Footer::builder().insert("x-sum", 9_u8).build()),
    }
}

#[test]
fn every_field_is_read() {
    let envelope = receive(&everything());
    let properties = [
        (Property::Id, UUID_TEXT.into()),
        (Property::Subject, "order.created".into()),
        (Property::CorrelationId, "42".into()),
        (Property::ContentType, "text/plain".into()),
        (Property::ContentEncoding, "identity".into()),
        (Property::ReplyTo, "replies".into()),
        (Property::Timestamp, (NOW_MS - 1).into()),
        (Property::Priority, Value::Int(7)),
        (Property::ExpiresAt, (NOW_MS + 5000).into()),
        (Property::GroupId, "group".into()),
        (Property::UserId, "router".into()),
        (Property::Durable, true.into()),
    ];
    assert_eq!(envelope.properties().collect::<Vec<_>>(), properties);
    let mut headers = vec![
        ("x-tenant", "acme".into()),
        ("x-path", Value::Json(b"[1]")),
        ("amqp10.to", "there".into()),
        ("amqp10.group_sequence", Value::Int(3)),
        ("amqp10.reply_to_group_id", "reply-group".into()),
    ];
    headers.extend(
        typed_headers()
            .into_iter()
            .map(|(name, _, value)| (name, value)),
    );
    let read = envelope
        .headers()
        .map(|(name, value)| (str::from_utf8(name).unwrap(), value));
    assert_eq!(read.collect::<Vec<_>>(), headers);
}

#[test]
fn every_field_goes_on_with_its_wire_type() {
    let dialect = Dialect {
        username: Some("router".into()),
        ..Dialect::STANDARD
    };
    assert_eq!(
        send_as(&receive(&everything()), &dialect),
        (everything(), 0)
    );
}

#[test]
fn the_notes_of_a_stored_message_keep_their_meaning() {
    let mut envelope = Envelope::new("5");
    envelope.set_property(Property::Id, "1");
    envelope.set_property(Property::CorrelationId, "2");
    envelope.push_header("x-a", true);
    envelope.push_header("n", 3_i64);
    for (name, raw) in [
        ("amqp10.id", &b"\x53\x01"[..]),
        ("amqp10.correlation_id", b"\x53\x02"),
        ("amqp10.annotations", b"\xc1\x07\x02\xa3\x03x-a\x41"),
        ("amqp10.headers", b"\xc1\x06\x02\xa1\x01n\x50\x03"),
        ("amqp10.body", b"\x00\x53\x77\x54\x05"),
        ("amqp10.footer", b"\xc1\x01\x00"),
        ("amqp10.immediate", b""),
    ] {
        envelope.annotate(name, Value::Bytes(raw));
    }
    let (sent, _) = send(&envelope);
    let properties = sent.properties.unwrap();
    assert_eq!(properties.message_id, Some(MessageId::Ulong(1)));
    assert_eq!(properties.correlation_id, Some(MessageId::Ulong(2)));
    assert_eq!(sent.message_annotations.unwrap().len(), 1);
    assert_eq!(
        sent.application_properties.unwrap().get("n"),
        Some(&Simple::Ubyte(3))
    );
    assert_eq!(sent.body.try_into_value().unwrap(), Amqp::Int(5));
    assert_eq!(
        (sent.header.unwrap().ttl, sent.footer.is_some()),
        (Some(0), true)
    );
    envelope.annotate("amqp10.value", 0xa1_i64);
    assert_eq!(send(&envelope).0.body.try_into_value().unwrap(), "5".into());
}

#[test]
fn what_a_processor_changed_is_not_restored() {
    let mut envelope = receive(&everything());
    envelope.set_property(Property::Id, "new");
    envelope.set_header("ubyte", 300_i64);
    envelope.set_header("x-tenant", "other");
    envelope.retain_headers(|name| name != b"short" && name != b"x-path");
    let (sent, _) = send(&envelope);
    let headers = sent.application_properties.unwrap();
    assert_eq!(
        sent.properties.unwrap().message_id,
        Some(MessageId::String("new".into()))
    );
    assert_eq!(headers.get("ubyte"), Some(&Simple::Long(300)));
    assert_eq!(
        (headers.get("short"), headers.get("int")),
        (None, Some(&Simple::Int(-7)))
    );
    let annotations = MessageAnnotations::builder().insert("x-tenant", "other");
    assert_eq!(sent.message_annotations, Some(annotations.build()));
}

#[test]
fn properties_without_a_fitting_field_are_carried_and_read_back() {
    let mut envelope = Envelope::new("");
    for (property, value) in [
        (Property::Subject, Value::Bytes(b"\xff")),
        (Property::ContentType, "tëxt".into()),
        (Property::Type, "kind".into()),
        (Property::Timestamp, Value::Int(-1)),
        (Property::Priority, Value::Int(256)),
        (Property::UserId, "someone else".into()),
        (Property::Durable, false.into()),
        (Property::Retain, true.into()),
    ] {
        envelope.set_property(property, value);
    }
    let (sent, adapted) = send(&envelope);
    assert_eq!((&sent.properties, adapted), (&None, 5));
    let read = receive(&sent);
    assert!(read.properties().eq(envelope.properties()), "{read:?}");
    assert_eq!(read.headers().count(), 0);
}

#[test]
fn headers_that_a_map_cannot_hold_are_counted() {
    let mut envelope = Envelope::new("");
    envelope.set_property(Property::Type, "kind");
    envelope.push_header("shardbridge.type", "forged");
    envelope.push_header("twice", "first");
    envelope.push_header("twice", "last");
    envelope.push_header("list", Value::Json(b"[1]"));
    envelope.push_header("nan", f64::NAN);
    let (sent, adapted) = send(&envelope);
    let expected = ApplicationProperties::builder()
        .insert("shardbridge.type", "kind")
        .insert("twice", "last")
        .insert("list", "[1]")
        .insert("nan", "NaN");
    assert_eq!(
        (sent.application_properties, adapted),
        (Some(expected.build()), 4)
    );
}

#[test]
fn a_time_to_live_counts_before_the_publishers_clock_and_never_is_none() {
    let never = Timestamp::from_milliseconds(253_402_300_799_999);
    for (ttl, absolute, left_ms) in [
        (Some(10), None, Some(10)),
        (Some(10), Some(at(4)), Some(10)),
        (None, Some(at(4)), Some(4)),
        (Some(10), Some(at(40)), Some(10)),
        (Some(0), Some(Timestamp::from_milliseconds(0)), None),
        (Some(u32::MAX), Some(never), None),
    ] {
        let mut message = everything();
        message.header.as_mut().unwrap().ttl = ttl;
        message.properties.as_mut().unwrap().absolute_expiry_time = absolute;
        let expected = left_ms.map(|left_ms: u64| (NOW_MS + left_ms).into());
        assert_eq!(receive(&message).property(Property::ExpiresAt), expected);
    }
}

#[test]
fn a_brokers_bookkeeping_stays_behind() {
    let mut message = message(data(&[b""]));
    let annotations = MessageAnnotations::builder()
        .insert("x-opt-locked-until", at(30))
        .insert("x-routing-key", "key")
        .insert("x-cc", Amqp::List(vec!["elsewhere".into()]));
    message.message_annotations = Some(annotations.build());
    let received = decoded(&bytes_of(&message));
    assert_eq!(received.adapted, 1);
    let (sent, _) = send(&received.envelope);
    assert_eq!(
        (sent.message_annotations, sent.application_properties),
        (None, None)
    );
}

#[test]
fn service_bus_gets_only_what_it_takes() {
    let dialect = Dialect::SERVICE_BUS;
    let mut envelope = receive(&everything());
    envelope.set_property(Property::GroupId, "g".repeat(129).as_str());
    let (sent, _) = send_as(&envelope, &dialect);
    let properties = sent.properties.unwrap();
    assert_eq!(sent.header.unwrap().ttl, Some(5000));
    assert_eq!(
        (properties.absolute_expiry_time, properties.group_id),
        (None, None)
    );
    assert_eq!(
        properties.message_id,
        Some(MessageId::String(UUID_TEXT.into()))
    );

    envelope.push_header("large", "x".repeat(64 << 10).as_str());
    let refusal = encode(&envelope, NOW_MS, &dialect).unwrap_err();
    assert_eq!(refusal.code, ReasonCode::TooLarge);

    let wire = bytes_of(&message(data(&[b""]))).into();
    let stored = decode(wire, "", NOW_MS, &Limits::default(), &dialect);
    assert!(stored.envelope.is(Property::Durable));
}
