use super::*;
use crate::message::{Envelope, Property, Value};

/// Writes `envelope`, and checks that the line is JSON to others and the same message to us.
fn round_trip(envelope: &Envelope) -> String {
    let mut out = Vec::new();
    write(envelope, Some(b"to/\"here\""), &mut out);
    let line = String::from_utf8(out).unwrap();
    assert!(!line.contains(['\n', '\r']), "{line}");
    assert_eq!(
        line.parse::<serde_json::Value>().unwrap()["address"],
        "to/\"here\""
    );
    assert_eq!(&parse(line.as_bytes()).unwrap(), envelope, "{line}");
    line
}

#[test]
fn a_full_line_is_read_and_written_back_unchanged() {
    let line = concat!(
        r#"{"id":"m1","subject":"order.created","source":"events/t","#,
        r#""headers":{"a":"eu","b":5,"a":true,"c":null,"d":1.0,"e":{"k": [1]},"f":{"$base64":"AP8="}},"#,
        r#""properties":{"correlation_id":"APP1","priority":4,"retain":false},"#,
        r#""payload":{ "z":1.10, "a":"\u00e9", "z":123456789012345678901234567890 }}"#
    );
    let envelope = parse(format!("\u{feff}{line}\r\n").as_bytes()).unwrap();
    assert_eq!(envelope.header("a"), Some(true.into()));
    assert_eq!(envelope.header("d"), Some(1.0.into()));
    assert_eq!(envelope.header("f"), Some(Value::Bytes(b"\x00\xff")));
    assert_eq!(envelope.property(Property::Priority), Some(Value::Int(4)));
    let mut out = Vec::new();
    write(&envelope, None, &mut out);
    assert_eq!(String::from_utf8(out).unwrap(), line);
}

#[test]
fn every_key_is_optional() {
    for line in [
        "{}",
        r#"{"id":null,"headers":null,"payload_text":null,"properties":{"type":null}}"#,
    ] {
        assert_eq!(parse(line.as_bytes()), Ok(Envelope::default()));
    }
}

#[test]
fn a_payload_takes_the_plainest_form_that_keeps_its_bytes() {
    let deep = "[".repeat(200) + &"]".repeat(200);
    let wide = format!("[{}0]", "[],".repeat(200));
    let cases: [(&[u8], &str); 11] = [
        (br#"{"a": 1.10}"#, "payload"),
        (b"null", "payload"),
        (br#""text""#, "payload"),
        (wide.as_bytes(), "payload"),
        (deep.as_bytes(), "payload_text"),
        (b"", "payload_text"),
        (b"text\x1b", "payload_text"),
        (b"{\n}", "payload_text"),
        (b"{} ", "payload_text"),
        (b"\xef\xbb\xbf{}", "payload_text"),
        (b"\"\xff\"", "payload_base64"),
    ];
    for (payload, key) in cases {
        let line = round_trip(&Envelope::new(payload.to_vec()));
        assert!(line.contains(&format!("\"{key}\":")), "{line}");
    }
}

#[test]
fn every_kind_of_value_survives() {
    let mut envelope = Envelope::default();
    for value in [
        Value::Null,
        "".into(),
        "5\n\"".into(),
        i64::MIN.into(),
        u64::MAX.into(),
        1e16.into(),
        5e-324.into(),
        f64::NEG_INFINITY.into(),
        Value::Bytes(b"text"),
        Value::Json(b"[1,\n2]"),
        Value::Json(b"5"),
        Value::Json(br#"{"$base64":"AP8="}"#),
        Value::Json(br#"{"\u0024json":1}"#),
        Value::Json(br#"{"$base64":"AP8=","other":1}"#),
    ] {
        envelope.push_header("same \"name\"", value);
    }
    envelope.set_property(Property::CorrelationId, Value::Bytes(b"\xff"));
    round_trip(&envelope);
}

#[test]
fn a_number_that_fits_no_type_keeps_its_digits() {
    for digits in ["123456789012345678901234567890", &"9".repeat(50), "1e999"] {
        let envelope = parse(format!(r#"{{"headers":{{"n":{digits}}}}}"#).as_bytes()).unwrap();
        assert_eq!(envelope.header("n"), Some(digits.into()));
    }
}

#[test]
fn errors_name_the_cause_and_the_fix() {
    for (line, expected) in [
        ("", "not JSON"),
        (r#"{"id":"a"} x"#, "at column 12"),
        ("[1]", "no JSON object; write one object a line"),
        (
            r#"{"header":{}}"#,
            "unknown key \"header\"; did you mean `headers`?",
        ),
        (r#"{"\u001b":1}"#, r#"unknown key "\u{1b}"; use one of id,"#),
        (
            r#"{"properties":{"priorty":1}}"#,
            "did you mean `priority`?",
        ),
        (
            r#"{"properties":{"priority":"1"}}"#,
            "`priority` must be a whole number",
        ),
        (r#"{"id":5}"#, "`id` must be a string"),
        (r#"{"source":"a","source":"b"}"#, "`source` is given twice"),
        (
            r#"{"id":"a","properties":{"id":"b"}}"#,
            "`id` is given twice",
        ),
        (r#"{"headers":[]}"#, "`headers` must be an object"),
        (
            r#"{"headers":{"a":"\ud800"}}"#,
            "header \"a\" holds half of a surrogate",
        ),
        (r#"{"headers":{"a":{"$json":"{"}}}"#, "must be JSON text"),
        (r#"{"payload":1,"payload_text":"1"}"#, "keep one"),
        (r#"{"payload_base64":"!"}"#, "standard base64"),
    ] {
        let error = parse(line.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{line}: {error}");
    }
    assert!(
        parse(b"\xff")
            .unwrap_err()
            .to_string()
            .contains("not UTF-8")
    );
}
