//! Mappings in each direction, on sound and unsound payloads.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::message::{Property, Value};

const WIDE: &str = "123456789012345678901234567890";

fn transform(mappings: &str) -> Arc<Route> {
    let processor = format!("{{id: p, type: transform, mappings: [{mappings}]}}");
    route(&processor, "processors: [p], bindings: [a]")
}

/// What a required mapping makes of a message with the header `h: 7`, or why it fails.
fn mapped(mapping: &str, payload: impl AsRef<[u8]>) -> Result<Envelope, String> {
    let route = transform(&format!("{{{mapping}, required: true}}"));
    let mut envelope = Envelope::new(payload.as_ref().to_vec());
    envelope.set_header("h", 7_i64);
    match outcome(&route, &mut envelope) {
        delivered if delivered == "a" => Ok(envelope),
        failure => Err(failure),
    }
}

fn payload_after(mapping: &str, payload: impl AsRef<[u8]>) -> String {
    mapped(mapping, payload).map_or_else(
        |failure| failure,
        |envelope| String::from_utf8_lossy(envelope.payload()).into(),
    )
}

#[test]
fn every_source_reaches_every_target() {
    let line = r#"{"subject": "s", "source": "t", "id": "m", "headers": {"h": "v"}, "payload": {"p": "q"}}"#;
    for (source, text) in [
        ("subject", "s"),
        ("source", "t"),
        ("header.h", "v"),
        ("$.p", "q"),
    ] {
        let mappings = ["header.out", "subject", "$.out"]
            .map(|target| format!("{{source: {source}, target: {target}}}"));
        let mut envelope = message(line);
        assert_eq!(outcome(&transform(&mappings.join(",")), &mut envelope), "a");
        let mut expected = message(line);
        expected.set_header("out", text);
        expected.remove_property(Property::Subject);
        expected.set_property(Property::Subject, text);
        expected.set_payload(format!(r#"{{"p": "q","out":"{text}"}}"#).as_bytes());
        assert_eq!(envelope, expected);
    }
}

#[test]
fn mappings_read_the_message_as_it_entered() {
    let swap = transform("{source: $.a, target: $.b}, {source: $.b, target: $.a}");
    let mut envelope = Envelope::new(r#"{"a":1,"b":2}"#);
    outcome(&swap, &mut envelope);
    assert_eq!(envelope.payload(), br#"{"a":2,"b":1}"#);
}

#[test]
fn conversions_give_their_type_or_fail() {
    let wide_in_array = format!("[{WIDE},\"a \\\" b\"]");
    for (conversion, json, expected) in [
        ("~", "5", Ok(5_i64.into())),
        ("~", "null", Ok(Value::Null)),
        ("~", WIDE, Ok(WIDE.into())),
        (
            "~",
            &format!("[ {WIDE},\n\"a \\\" b\" ]"),
            Ok(Value::Json(wide_in_array.as_bytes())),
        ),
        ("string", "2.5", Ok("2.5".into())),
        ("string", r#"{"a": 1}"#, Ok(r#"{"a":1}"#.into())),
        ("string", "null", Err("it is null")),
        ("int", r#""-12""#, Ok((-12_i64).into())),
        ("int", "-2.9", Ok((-2_i64).into())),
        ("int", "true", Ok(1_i64.into())),
        ("int", "18446744073709551615", Ok(u64::MAX.into())),
        ("int", WIDE, Err("no integer")),
        ("int", "1e300", Err("no integer")),
        ("float", r#""1e3""#, Ok(1000.0.into())),
        ("float", r#""inf""#, Err("no finite number")),
        ("bool", r#""TRUE""#, Ok(true.into())),
        ("bool", "0", Ok(false.into())),
        ("bool", r#""maybe""#, Err("neither true nor false")),
        ("base64encode", r#""hi""#, Ok("aGk=".into())),
        ("base64decode", r#""aGk""#, Ok("hi".into())),
        ("base64decode", r#""/w==""#, Ok(Value::Bytes(b"\xff"))),
        ("base64decode", "1234", Err("not base64")),
    ] {
        let payload = format!("\u{feff}{{ \"v\" : {json} }}\n");
        let result = mapped(
            &format!("source: $.v, target: header.v, transform: {conversion}"),
            &payload,
        );
        match (result, expected) {
            (Ok(envelope), Ok(value)) => {
                assert_eq!(envelope.header("v"), Some(value));
                assert_eq!(envelope.payload(), payload.as_bytes());
            }
            (Err(failure), Err(cause)) => assert_has(&failure, cause),
            (result, _) => panic!("{conversion} of {json} gives {result:?}"),
        }
    }
}

#[test]
fn a_splice_keeps_every_other_byte() {
    for (target, payload, expected) in [
        (
            "$.a",
            "\u{feff} { \"z\":1.10 , \"a\" : [1] }\n",
            "\u{feff} { \"z\":1.10 , \"a\" : 7 }\n",
        ),
        (
            "$.a.b.c",
            "{\"z\":1e999\n}",
            "{\"z\":1e999,\"a\":{\"b\":{\"c\":7}}\n}",
        ),
        ("$.a.b", r#"{"a":{ }}"#, r#"{"a":{"b":7 }}"#),
        ("$.a", r#"{"a":1,"\u0061":2}"#, r#"{"\u0061":7}"#),
        ("$[-1].a", "[1, {}]", r#"[1, {"a":7}]"#),
        (r#"$["q\""]"#, "{}", r#"{"q\"":7}"#),
        ("$", "no JSON", "7"),
    ] {
        assert_eq!(
            payload_after(&format!("source: h, target: '{target}'"), payload),
            expected
        );
    }
    for (target, payload, cause) in [
        ("$.a.b", r#"{"a":null}"#, "no object"),
        ("$.a", "[]", "no object"),
        ("$[1]", "[0]", "does not exist"),
        ("$[-2]", "[0]", "does not exist"),
        ("$.a[0]", "{}", "does not exist"),
    ] {
        assert_has(
            &payload_after(&format!("source: h, target: '{target}'"), payload),
            cause,
        );
    }
}

#[test]
fn whole_values_move_with_all_their_digits() {
    let payload = format!(r#"{{"n": {WIDE}}}"#);
    for (mapping, expected) in [
        (
            "source: $.n, target: $.m",
            format!(r#"{{"n": {WIDE},"m":{WIDE}}}"#),
        ),
        (
            "source: $, target: $.m",
            format!(r#"{{"n": {WIDE},"m":{payload}}}"#),
        ),
        ("source: $.n, target: $", WIDE.into()),
    ] {
        assert_eq!(payload_after(mapping, &payload), expected);
    }
    assert_eq!(
        payload_after("source: $, target: $, transform: base64encode", b"\xff"),
        r#""/w==""#
    );
    let unwrapped = mapped(
        "source: $.d, target: $, transform: base64decode",
        r#"{"d":"/w=="}"#,
    );
    assert_eq!(unwrapped.unwrap().payload(), b"\xff");
}

#[test]
fn a_mapping_that_needs_an_unsound_payload_stops_the_message() {
    for payload in [
        &b"\xff\x00\xfe"[..],
        br#"{"a": 1, "b"#,
        b"{} {}",
        b"{\"a\":\"\xff}",
    ] {
        for mapping in [
            "source: $.a, target: header.a, default: 5",
            "source: h, target: $.a",
        ] {
            assert_has(&payload_after(mapping, payload), "dead unreadable");
        }
        assert_eq!(
            mapped("source: h, target: subject", payload)
                .unwrap()
                .payload(),
            payload
        );
    }
    assert_has(
        &payload_after("source: $.a, target: subject", "{}"),
        "the source is missing",
    );
}

#[test]
fn constants_and_expressions_reach_headers_properties_and_the_payload() {
    let route = transform(
        "{target: header.site, value: north}, {target: $.tags, value: {a: [1, null]}}, {target: $.owner, source: $.new, default: null}, \
         {target: properties.correlation_id, source: properties.id}, {target: properties.reply_to, remove: true}, \
         {target: properties.expires_at, expr: \"now + duration('1s')\"}, {target: header.level, expr: 'levels[1]'}",
    );
    let mut envelope = message(
        r#"{"id": "m", "source": "a/b", "properties": {"reply_to": "r"}, "payload": {"owner":"x"}}"#,
    );
    let received = envelope.clone();
    assert_eq!(outcome(&route, &mut envelope), "a");
    let expected = r#"{"id": "m", "source": "a/b", "headers": {"site": "north", "level": "b"}, "properties": {"correlation_id": "m", "expires_at": 1000}, "payload": {"owner":null,"tags":{"a":[1,null]}}}"#;
    assert_eq!(
        (&envelope, envelope.original()),
        (&message(expected), Some(&received))
    );
    assert_eq!(
        payload_after(
            "target: $, expr: \"payload.on ? 'ON' : 'OFF'\"",
            r#"{"on":true}"#
        ),
        "ON"
    );
}

#[test]
fn a_deep_payload_is_parsed_only_if_a_path_is_read() {
    let nested = "[".repeat(2000) + &"]".repeat(2000);
    let payload = format!(r#"{{"x":{nested}}}"#);
    assert_eq!(
        payload_after("source: h, target: $.h", &payload),
        format!(r#"{{"x":{nested},"h":7}}"#)
    );
    assert_has(
        &payload_after("source: $.x, target: header.x", &payload),
        "max_json_depth",
    );
}

#[test]
fn results_respect_the_limits_and_replaced_values_do_not_count() {
    let payload = json!({"big": "x".repeat(3000)}).to_string();
    assert!(mapped("source: h, target: $.h", &payload).is_ok());
    for target in ["$.copy", "header.copy"] {
        let failure = payload_after(&format!("source: $.big, target: {target}"), &payload);
        assert_has(&failure, "max_message_bytes");
    }
    let copy = transform("{source: a, target: header.e}");
    let mut envelope = Envelope::default();
    envelope.set_header("a", "x".repeat(1500).as_str());
    envelope.set_header("e", "y".repeat(1500).as_str());
    assert_eq!(outcome(&copy, &mut envelope), "a");
    let mut full = message(r#"{"headers": {"a": 1, "b": 1, "c": 1, "d": 1}}"#);
    assert_has(&outcome(&copy, &mut full), "max_headers");
}

fn documents() -> impl Strategy<Value = serde_json::Value> {
    let leaves = prop_oneof![
        any::<i64>().prop_map(|number| json!(number)),
        r#"[{}",\\ é]{0,4}"#.prop_map(|text| json!(text))
    ];
    leaves.prop_recursive(3, 16, 3, |inner| {
        prop::collection::vec(("[ab\"]", inner), 0..3).prop_map(serde_json::Value::from_iter)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_splice_agrees_with_serde_json(mut document in documents(), names in prop::collection::vec("[ab]", 1..4)) {
        let path = crate::fuzzing::JsonPath::parse(&format!("$.{}", names.join("."))).unwrap();
        let spliced = crate::fuzzing::JsonPath::splice(&path, format!("{document:#}").as_bytes(), b"7");
        let place = names.iter().try_fold(&mut document, |value, name| {
            Some(value.as_object_mut()?.entry(name).or_insert(json!({})))
        });
        let expected = place.map(|place| *place = json!(7)).map(|()| document.to_string());
        let found = spliced.map(|text| serde_json::from_slice::<serde_json::Value>(&text).unwrap().to_string());
        prop_assert_eq!(found, expected);
    }
}
