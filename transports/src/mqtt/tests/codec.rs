//! The wire format and the mapping, against rumqttc and against noise.

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rumqttc::v5::mqttbytes::v5::{Packet, PublishProperties};
use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};

use super::rig::{CONFIG, publish};
use crate::mqtt::codec::control::Control;
use crate::mqtt::codec::{Header, Qos, Version, kind, put_packet};
use crate::mqtt::mapping::{Encoder, Identifiers, Publish, decode};

fn read(bytes: &[u8], version: Version) -> (Envelope, Identifiers) {
    let mut identifiers = Identifiers::new();
    let header = Header::read(bytes).unwrap().unwrap();
    let (envelope, malformed) = decode(
        Bytes::copy_from_slice(bytes),
        header,
        version,
        0,
        &mut identifiers,
    );
    assert_eq!((malformed, header.size_bytes), (None, bytes.len()));
    (envelope, identifiers)
}

fn write(envelope: &Envelope, version: Version, unix_ms: u64) -> Result<(Vec<u8>, u64), Reason> {
    let mut out = Vec::new();
    let publish = Publish {
        fence: None,
        origin: None,
        envelope,
        topic: b"a/b",
        qos: Qos::One,
        retain: false,
        packet_id: 7,
        unix_ms,
    };
    let adapted = Encoder::new(version).put(&mut out, &publish, usize::MAX)?;
    Ok((out, adapted))
}

fn properties_of(bytes: &[u8]) -> PublishProperties {
    match Packet::read(&mut BytesMut::from(bytes), None).unwrap() {
        Packet::Publish(publish) => publish.properties.unwrap_or_default(),
        other => panic!("{other:?}"),
    }
}

fn any_properties() -> impl Strategy<Value = PublishProperties> {
    let text = || "[ -~é😀]{0,12}";
    let native = (
        option::of(0..2u8),
        option::of(1..=u32::MAX),
        option::of("[a-z/]{1,9}"),
    );
    (
        native,
        option::of(vec(any::<u8>(), 0..9)),
        option::of(text()),
        vec(("[ab]", text()), 0..20),
    )
        .prop_map(
            |((format, expiry, reply_to), correlation, content_type, user_properties)| {
                PublishProperties {
                    payload_format_indicator: format,
                    message_expiry_interval: expiry,
                    response_topic: reply_to,
                    correlation_data: correlation.map(Bytes::from),
                    content_type,
                    user_properties,
                    ..PublishProperties::default()
                }
            },
        )
}

/// Mostly small bytes, which pass for lengths and property identifiers.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![4 => 0..4u8, 2 => 0..0x2bu8, 1 => any::<u8>()],
        0..40,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_publish_passes_through_unchanged(properties in any_properties(), payload in vec(any::<u8>(), 0..300)) {
        let (envelope, _) = read(&publish("a/b", 1, 7, &payload, Some(properties.clone())), Version::V5);
        prop_assert_eq!(envelope.payload(), payload);
        let (bytes, adapted) = write(&envelope, Version::V5, 0).unwrap();
        prop_assert_eq!((properties_of(&bytes), adapted), (properties, 0));
        prop_assert_eq!(read(&bytes, Version::V5).0, envelope);
    }

    #[test]
    fn any_header_becomes_text_without_control_characters(name in ".{0,9}", value in vec(any::<u8>(), 0..20)) {
        let mut envelope = Envelope::default();
        envelope.push_header(&name, Value::Text(&value));
        let (name, value) = properties_of(&write(&envelope, Version::V5, 0).unwrap().0).user_properties.remove(0);
        prop_assert!(!name.chars().chain(value.chars()).any(char::is_control));
    }

    /// Whatever a broker sends, the link does not panic, and works again on its next connection.
    #[test]
    fn the_link_survives_noise(packets in vec((prop_oneof![0x30..0x36u8, any::<u8>()], noise()), 0..6), tail in noise()) {
        let mut rig = CONFIG.up();
        rig.offer_all(0..3);
        for (first, body) in &packets {
            let mut bytes = Vec::new();
            put_packet(&mut bytes, *first, body);
            rig.feed(&bytes);
            for kind in [kind::CONNACK, kind::SUBACK, kind::PUBACK, kind::DISCONNECT] {
                let _ = Control::read(kind, body, Version::V5);
            }
        }
        rig.feed(&tail);
        rig.hang_up();
        prop_assert_eq!(rig.take_outcomes().len(), 3);
        rig.connect(false, &[]);
        rig.feed(&publish("in/a", 1, 1, b"after", None));
        prop_assert_eq!(rig.arrivals.last().unwrap().envelope.payload(), b"after");
    }
}

#[test]
fn every_property_survives_a_hop() {
    let mut envelope = Envelope::new("body");
    envelope.set_source("a/b");
    for property in Property::ALL {
        match property {
            Property::Retain => {}
            Property::Durable | Property::PayloadIsText => envelope.set_property(property, true),
            Property::Timestamp | Property::Priority | Property::ExpiresAt => {
                envelope.set_property(property, 9000u64)
            }
            Property::ReplyTo => envelope.set_property(property, "no/topic/#"),
            _ => envelope.set_property(property, property.name()),
        }
    }
    for (name, value) in [
        ("gobridge.subject", "second"),
        ("shardbridge.id", "x"),
        ("shardbridge.priority", "high"),
    ] {
        envelope.push_header(name, value);
    }
    let (bytes, adapted) = write(&envelope, Version::V5, 0).unwrap();
    assert_eq!((read(&bytes, Version::V5).0, adapted), (envelope, 0));
    let carried = &properties_of(&bytes).user_properties[..2];
    assert_eq!(
        carried,
        [
            ("mqtt.message-id".into(), "id".into()),
            ("gobridge.subject".into(), "subject".into())
        ]
    );
}

#[test]
fn the_expiry_is_reduced_by_the_time_waited_but_never_to_zero() {
    let properties = PublishProperties {
        message_expiry_interval: Some(60),
        ..Default::default()
    };
    let (envelope, _) = read(&publish("a", 0, 0, b"", Some(properties)), Version::V5);
    for (waited_ms, left_s) in [(0, 60), (999, 60), (20_000, 40), (70_000, 1)] {
        let (bytes, _) = write(&envelope, Version::V5, waited_ms).unwrap();
        assert_eq!(properties_of(&bytes).message_expiry_interval, Some(left_s));
    }
}

#[test]
fn typed_and_forbidden_values_are_adapted_and_overlong_ones_rejected() {
    let mut envelope = Envelope::default();
    for value in [
        5i64.into(),
        Value::Bytes(b"\0"),
        "a\nb".into(),
        "plain".into(),
    ] {
        envelope.push_header("n", value);
    }
    let (bytes, adapted) = write(&envelope, Version::V5, 0).unwrap();
    let values: Vec<_> = properties_of(&bytes)
        .user_properties
        .into_iter()
        .map(|pair| pair.1)
        .collect();
    assert_eq!(values, ["5", "AA==", r"a\u000ab", "plain"]);
    assert_eq!(adapted, 3);
    for (text, fits) in [
        ("a".repeat(65_535), true),
        ("a".repeat(65_536), false),
        ("\n".repeat(11_000), false),
    ] {
        envelope.set_header("n", text.as_str());
        let code = write(&envelope, Version::V5, 0)
            .err()
            .map(|reason| reason.code);
        assert_eq!(code, (!fits).then_some(ReasonCode::TooLarge));
    }
}

#[test]
fn version_3_carries_the_payload_and_counts_the_rest() {
    let mut envelope = Envelope::new("body");
    envelope.push_header("n", "v");
    envelope.set_property(Property::Subject, "s");
    envelope.set_property(Property::Durable, true);
    let (bytes, adapted) = write(&envelope, Version::V311, 0).unwrap();
    assert_eq!(
        (&bytes[..], adapted),
        (&b"\x32\x0b\0\x03a/b\0\x07body"[..], 2)
    );
    assert_eq!(read(&bytes, Version::V311).0.payload(), b"body");
}

#[test]
fn many_subscription_identifiers_stay_out_of_the_payload() {
    let identifiers = [1, 200, 70_000, 268_435_455];
    let properties = PublishProperties {
        subscription_identifiers: identifiers.map(|identifier| identifier as usize).into(),
        ..Default::default()
    };
    let (envelope, found) = read(&publish("a", 0, 0, b"body", Some(properties)), Version::V5);
    assert_eq!(
        (envelope.payload(), &found[..]),
        (&b"body"[..], &identifiers[..])
    );
}

/// Headers that are plain and adjacent are copied as they came, which must not outlast a change.
#[test]
fn a_header_that_changes_after_decoding_is_sent_as_it_then_is() {
    let mut original = Envelope::new("body");
    original.push_header("a", "1");
    original.push_header("b", "2");
    let sent = |change: fn(&mut Envelope)| {
        let (mut envelope, _) = read(&write(&original, Version::V5, 0).unwrap().0, Version::V5);
        assert!(envelope.user_properties().is_some());
        change(&mut envelope);
        let headers =
            properties_of(&write(&envelope.clone(), Version::V5, 0).unwrap().0).user_properties;
        headers
            .into_iter()
            .map(|(name, value)| name + &value)
            .collect::<String>()
    };
    assert_eq!(sent(|_| ()), "a1b2");
    assert_eq!(sent(|envelope| envelope.push_header("c", "3")), "a1b2c3");
    assert_eq!(sent(|envelope| envelope.set_header("a", "9")), "b2a9");
    assert_eq!(
        sent(|envelope| envelope.retain_headers(|name| name == b"b")),
        "b2"
    );
}
