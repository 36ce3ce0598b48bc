//! `split`, `decode` and `validate`.

use super::*;
use crate::message::Property;

#[test]
fn a_split_makes_a_message_of_each_element_or_line() {
    let (by_path, by_lines) = (
        with("type: split, path: $.r"),
        with("type: split, lines: true"),
    );
    for (route, payload, expected) in [
        (
            &by_path,
            r#"{"r": [ {"a": [1, 2]}, "x,y", NaN ]}"#,
            r#"{"a": [1, 2]} | "x,y" | NaN"#,
        ),
        (
            &by_path,
            r#"{"r": []}"#,
            r#"filtered filtered: processor "p": there is nothing to split"#,
        ),
        (
            &by_path,
            r#"{"r": 5}"#,
            r#"dead_letter processor_error: processor "p": the payload has no array at "$.r""#,
        ),
        (&by_lines, "\u{feff}a\r\n\r\n b\n\0", "a |  b"),
    ] {
        assert_eq!(results(route, Envelope::new(payload)), expected);
    }
    let pieces = DryRun::of(
        &by_lines,
        message(r#"{"id": "m", "headers": {"h": 1}, "payload_text": "a\nb"}"#),
        0,
    )
    .messages;
    assert_eq!(
        pieces[1].envelope.property(Property::Id),
        Some("m-2".into())
    );
    assert_eq!(pieces[1].envelope.header("h"), Some(1_i64.into()));
}

#[test]
fn each_piece_has_its_own_fate_and_a_redrive_goes_on_behind_the_split() {
    let processors = "{id: lines, type: split, lines: true}, {id: items, type: split, path: $}, \
        {id: double, type: transform, mappings: [{target: $, expr: payload * 2}]}";
    let route = route(
        processors,
        "processors: [lines, items, double], bindings: [a]",
    );
    let pieces = DryRun::of(&route, Envelope::new("[1,\"x\"]\n[3]"), 0).messages;
    let outcomes = Vec::from_iter(
        pieces
            .iter()
            .map(|piece| (piece.verdict.outcome(), piece.envelope.payload())),
    );
    assert_eq!(
        outcomes,
        [
            ("deliver", &b"2"[..]),
            ("dead_letter", b"\"x\""),
            ("deliver", b"6")
        ]
    );
    assert_eq!(
        results(&route, pieces[2].envelope.original().unwrap().clone()),
        "6"
    );
}

#[test]
fn a_split_cannot_multiply_its_headers_without_bound() {
    let mut batch = Envelope::new("1\n".repeat(500));
    batch.set_header("h", "x".repeat(2000).as_str());
    assert_has(
        &results(&with("type: split, lines: true"), batch),
        "too_large",
    );
}

#[test]
fn decode_replaces_the_payload_within_the_limit() {
    let zstd = |content: &[u8]| {
        ruzstd::encoding::compress_to_vec(content, ruzstd::encoding::CompressionLevel::Fastest)
    };
    for (format, payload, expected) in [
        ("gzip", [gzip(b"a"), gzip(b"b")].concat(), "ab"),
        ("zstd", [zstd(b"a"), zstd(b"b")].concat(), "ab"),
        ("base64", b"YW\r\nI".into(), "ab"),
        (
            "form",
            b"a=1&b=x+y&a=2".into(),
            r#"{"a":["1","2"],"b":"x y"}"#,
        ),
        ("gzip", gzip(&[0; 100_000]), "too_large"),
        ("zstd", zstd(&[0; 100_000]), "too_large"),
        ("gzip", gzip(b"abc")[..15].into(), "not gzip"),
    ] {
        let found = results(
            &with(&format!("type: decode, format: {format}")),
            Envelope::new(payload),
        );
        assert!(
            found == expected
                || (found.starts_with("dead_letter")
                    && expected != "ab"
                    && found.contains(expected)),
            "{format}: {found}"
        );
    }
    let mut declared = Envelope::new(gzip(b"a"));
    declared.set_property(Property::ContentEncoding, "gzip");
    outcome(&with("type: decode, format: gzip"), &mut declared);
    assert_eq!(declared, Envelope::new("a"));
}

#[cfg(feature = "validate")]
#[test]
fn validate_names_the_path_and_the_rule_and_not_the_value() {
    let route =
        with("type: validate, schema: {required: [r], properties: {r: {items: {maximum: 5}}}}");
    assert_eq!(
        results(&route, Envelope::new("{\"r\":[1]}\0")),
        "{\"r\":[1]}\0"
    );
    let failure = results(&route, Envelope::new(r#"{"r":[1,777]}"#));
    assert_has(
        &failure,
        r#"invalid: processor "p": $.r[1] fails the rule /properties/r/items/maximum"#,
    );
    assert!(!failure.contains("777"));
    assert_has(&results(&route, Envelope::new("ON")), "not JSON");
    for schema in ["{type: objekt}", "{$ref: 'http://127.0.0.1:1/schema'}"] {
        let (_, problems) = read(
            &format!("{{id: p, type: validate, schema: {schema}}}"),
            "processors: [p], bindings: [a]",
        );
        assert_has(&problems, "the schema cannot be used");
    }
}
