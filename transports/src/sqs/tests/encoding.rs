//! The encoding, against AWS's limits as its API reference states them.

use aws_sdk_sqs::types::{Message, MessageSystemAttributeName};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Property, ReasonCode, Value};

use super::{parcel, sender};
use crate::edge::Parcel;
use crate::sqs::mapping::{Attribute, Encoded, decode, encode};

fn message(json: &str) -> Envelope {
    line::parse(json.as_bytes()).unwrap()
}

fn encoded(envelope: &Envelope, queue: &str) -> Encoded {
    let encoded = encode(&parcel(envelope.clone()), queue, &sender()).unwrap();
    assert_aws_accepts(&encoded);
    encoded
}

fn received(body: &str, attributes: &[(impl AsRef<str>, Attribute)]) -> Message {
    let attributes = attributes
        .iter()
        .map(|(name, attribute)| (name.as_ref().into(), attribute.into()));
    (Message::builder().message_id("sqs-id").body(body))
        .attributes(MessageSystemAttributeName::SentTimestamp, "1700000000000")
        .set_message_attributes(Some(attributes.collect()))
        .build()
}

fn names(encoded: &Encoded) -> Vec<&str> {
    encoded
        .attributes
        .iter()
        .map(|(name, _)| name.as_str())
        .collect()
}

/// Written apart from `limits`, so that a slip there shows.
fn assert_aws_accepts(message: &Encoded) {
    let is_text = |text: &str| {
        let is_allowed = |code| matches!(code, 9 | 10 | 13 | 0x20..=0xd7ff | 0xe000..=0xfffd | 0x10000..=0x10ffff);
        !text.is_empty() && text.chars().map(u32::from).all(is_allowed)
    };
    assert!(
        is_text(&message.body) && message.attributes.len() <= 10,
        "{message:?}"
    );
    for (position, (name, Attribute { data_type, value })) in message.attributes.iter().enumerate()
    {
        let lower = name.to_lowercase();
        assert!(
            (1..=256).contains(&name.len()) && !names(message)[..position].contains(&name.as_str()),
            "{name}"
        );
        assert!(
            name.chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter)),
            "{name}"
        );
        assert!(
            !lower.starts_with("aws.") && !lower.starts_with("amazon."),
            "{name}"
        );
        assert!(
            !name.starts_with('.') && !name.ends_with('.') && !name.contains(".."),
            "{name}"
        );
        match (data_type.split('.').next().unwrap(), str::from_utf8(value)) {
            ("Binary", _) => assert!(!value.is_empty()),
            ("String", Ok(text)) => assert!(is_text(text), "{text:?}"),
            ("Number", Ok(text)) => {
                assert!(text.parse::<f64>().unwrap().is_finite());
                assert!(
                    text.bytes().filter(u8::is_ascii_digit).count() <= 38,
                    "{text}"
                );
            }
            other => panic!("{other:?}"),
        }
    }
    for id in message.group_id.iter().chain(&message.deduplication_id) {
        assert!(
            (1..=128).contains(&id.len()) && id.bytes().all(|byte| (33..=126).contains(&byte)),
            "{id}"
        );
    }
}

fn assert_round_trip(envelope: &Envelope, queue: &str) {
    let encoded = encoded(envelope, queue);
    let mut message = received(&encoded.body, &encoded.attributes);
    let system = message.attributes.as_mut().unwrap();
    system.extend(
        encoded
            .group_id
            .map(|id| (MessageSystemAttributeName::MessageGroupId, id)),
    );
    let (back, fault) = decode(message, queue, false);
    assert!(fault.is_none());
    assert_eq!(back.payload(), envelope.payload());
    // The debug form tells NaN and -0.0 as they are, and the stable sort keeps repeats in order.
    let headers = |envelope: &Envelope| {
        let mut headers: Vec<_> = envelope
            .headers()
            .map(|(name, value)| (name.to_vec(), format!("{value:?}")))
            .collect();
        headers.sort_by(|left, right| left.0.cmp(&right.0));
        headers
    };
    assert_eq!(headers(&back), headers(envelope));
    for (property, value) in envelope.properties() {
        assert_eq!(back.property(property), Some(value), "{property:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_message_is_legal_for_aws_and_comes_back_whole(
        payload in prop_oneof![any::<Vec<u8>>(), "(?s).{0,8}".prop_map(String::into_bytes)],
        headers in prop::collection::vec(
            (
                "[a-z]{1,2}|[a-z._ é-]{0,4}|(AWS|aMaZoN)\\.?x|Subject|shardbridge\\.(encoding|id|subject)|x-bridge\\.via|n{256,257}",
                0..9,
                "[a-z\\x00\\n\u{fffe}\u{10000}\"]{0,3}",
                any::<i128>(),
                prop_oneof![prop::num::f64::ANY, -1e6..1e6, Just(2.0)],
            ),
            0..16,
        ),
        properties in prop::collection::vec((prop::sample::select(Property::ALL[..7].to_vec()), "[a-z \\x00]{0,3}"), 0..4),
        group in prop::option::of("[a-z é]{0,3}|g{128,129}"),
        is_fifo: bool,
    ) {
        let mut envelope = Envelope::new(payload);
        for (name, kind, text, integer, float) in &headers {
            let json = serde_json::json!([text]).to_string();
            envelope.push_header(name, match kind {
                0 => Value::Null,
                1 => Value::Bool(integer % 2 == 0),
                2 => Value::Int(*integer),
                3 => Value::Float(*float),
                4 => Value::Bytes(text.as_bytes()),
                5 => Value::Json(json.as_bytes()),
                _ => text.as_str().into(),
            });
        }
        for (property, text) in &properties {
            envelope.set_property(*property, text.as_str());
        }
        if let Some(group) = &group {
            envelope.set_property(Property::GroupId, group.as_str());
        }
        assert_round_trip(&envelope, if is_fifo { "q.fifo" } else { "q" });
    }
}

/// Messages of this form wait in users' queues, so they must always be read so.
#[test]
fn version_1_is_written_and_read_as_documented() {
    let envelope = message(
        r#"{"subject": "s", "headers": {"a b": 1, "note": null, "rush": true}, "payload_base64": "AP8="}"#,
    );
    let attributes = [
        ("rush".to_owned(), Attribute::new("String.bool", "true")),
        ("Subject".into(), Attribute::new("String", "s")),
        (
            "shardbridge.encoding".into(),
            Attribute::new(
                "String",
                r#"v1;base64;{"headers":{"a b":1,"note":null},"payload_text":""}"#,
            ),
        ),
    ];
    let written = encoded(&envelope, "q");
    assert_eq!(
        (
            written.body.as_str(),
            &written.attributes[..],
            written.fields_adapted
        ),
        ("AP8=", &attributes[..], 2)
    );
    let (read, _) = decode(received("AP8=", &attributes), "q", false);
    assert!(read.headers().eq(envelope.headers()) && read.payload() == b"\0\xff");
}

#[test]
fn ten_headers_stay_ordinary_and_the_loop_marker_always_has_an_attribute() {
    let mut envelope = Envelope::new("body");
    (0..10).for_each(|number| envelope.push_header(&format!("h{number}"), "v"));
    assert!(
        names(&encoded(&envelope, "q"))
            .iter()
            .all(|name| name.starts_with('h'))
    );
    envelope.push_header("traceparent", "t");
    envelope.set_property(Property::Subject, "s");
    let expected = [
        "h0",
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "traceparent",
        "Subject",
        "shardbridge.encoding",
    ];
    assert_eq!(names(&encoded(&envelope, "q")), expected);
    envelope.push_header("x-bridge.via", "v");
    let marked = encoded(&envelope, "q");
    assert!(marked.attributes.len() == 10 && names(&marked).contains(&"x-bridge.via"));
}

#[test]
fn foreign_attributes_keep_their_types_and_digits_unless_they_are_changed() {
    let attributes = [
        ("a", Attribute::new("Number.java.lang.Long", "7")),
        ("b", Attribute::new("Number", "1.50")),
        ("c", Attribute::new("Number", "3.14159265358979323846264")),
        ("d", Attribute::new("Binary.png", [0xff])),
        ("e", Attribute::new("String.json", "not json")),
    ];
    let (mut envelope, _) = decode(received("body", &attributes), "q", false);
    let values = [
        7_i64.into(),
        1.5.into(),
        "3.14159265358979323846264".into(),
        Value::Bytes(b"\xff"),
        "not json".into(),
    ];
    assert!(envelope.headers().map(|(_, value)| value).eq(values));
    assert_eq!(
        encoded(&envelope, "q").attributes,
        attributes.map(|(name, attribute)| (name.to_owned(), attribute))
    );
    envelope.set_header("a", "text");
    assert_eq!(
        encoded(&envelope, "q").attributes[4].1,
        Attribute::new("String", "text")
    );
}

#[test]
fn the_size_limit_counts_attributes_and_base64() {
    let code = |payload: Vec<u8>| {
        let mut envelope = Envelope::new(payload);
        envelope.push_header("ab", "cd");
        encode(&parcel(envelope), "q", &sender())
            .err()
            .map(|reason| reason.code)
    };
    assert_eq!(code(vec![b'x'; (1 << 20) - 10]), None);
    assert_eq!(code(vec![b'x'; (1 << 20) - 9]), Some(ReasonCode::TooLarge));
    assert_eq!(code(vec![0; 768 << 10]), Some(ReasonCode::TooLarge));
}

#[test]
fn an_unreadable_encoding_is_a_fault_that_keeps_the_message() {
    for encoding in [
        "v2;text",
        "v1",
        "v1;zip",
        "v1;base64",
        "v1;text;{",
        r#"v1;text;{"headers":1}"#,
    ] {
        let attributes = [("shardbridge.encoding", Attribute::new("String", encoding))];
        let (envelope, fault) = decode(received("no base64", &attributes), "q", false);
        assert_eq!(fault.unwrap().reason.code, ReasonCode::Malformed);
        assert_eq!(envelope.payload(), b"no base64");
        assert_eq!(
            envelope.header("shardbridge.encoding"),
            Some(encoding.into())
        );
    }
}

#[test]
fn only_a_whole_notification_is_unwrapped() {
    let payload = |body: &str| {
        decode(received(body, &[] as &[(&str, _)]), "q", true)
            .0
            .payload()
            .to_vec()
    };
    assert_eq!(
        payload(r#"{"Type":"Notification","TopicArn":"t","Message":"inner"}"#),
        b"inner"
    );
    for body in [
        "[1]",
        r#"{"Type":"Notification","Message":"inner"}"#,
        r#"{"Type":"SubscriptionConfirmation","TopicArn":"t","Message":"inner"}"#,
        r#"{"Type":"Notification","TopicArn":"t","Message":1}"#,
        r#"{"Type":"Notification","TopicArn":"t","Message":"inner","MessageAttributes":{"a":1}}"#,
    ] {
        assert_eq!(payload(body), body.as_bytes());
    }
}

#[test]
fn deduplication_ids_match_only_for_the_same_message() {
    let id = |json, serial| {
        encode(
            &Parcel {
                serial,
                ..parcel(message(json))
            },
            "q.fifo",
            &sender(),
        )
        .unwrap()
        .deduplication_id
        .unwrap()
    };
    assert_eq!(id(r#"{"payload": 1}"#, 1), id(r#"{"payload": 1}"#, 1));
    assert_ne!(id(r#"{"payload": 1}"#, 1), id(r#"{"payload": 1}"#, 2));
    assert_ne!(id(r#"{"id": ""}"#, 1), id(r#"{"id": ""}"#, 2));
    assert_eq!(id(r#"{"id": "a"}"#, 1), id(r#"{"id": "a"}"#, 2));
    let again = r#"{"id": "a", "headers": {"x-delivery-count": 1, "x-bridge.fence": 7}}"#;
    assert_eq!(id(r#"{"id": "a"}"#, 1), id(again, 2));
    for other in [
        r#"{"id": "b"}"#,
        r#"{"id": "a", "payload": 1}"#,
        r#"{"id": "a", "headers": {"h": 1}}"#,
        r#"{"id": "a", "subject": "s"}"#,
    ] {
        assert_ne!(id(r#"{"id": "a"}"#, 1), id(other, 1));
    }
}
