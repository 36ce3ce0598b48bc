//! Payloads as devices and services send them.

use serde_json::json;

use super::*;
use crate::message::Property;

fn declared(payload: impl Into<Vec<u8>>, property: Property, value: &str) -> Envelope {
    let mut envelope = Envelope::new(payload.into());
    envelope.set_property(property, value);
    envelope
}

fn notification(message: &str) -> Envelope {
    Envelope::new(format!(
        "{:#}",
        json!({"Message": message, "Type": "Notification", "TopicArn": "arn"})
    ))
}

fn rules(rules: &str, policy: &str) -> Arc<Route> {
    route(
        "",
        &format!(
            "bindings: [a, b], policy: {{{policy}}}, resolver: {{type: rules, default_binding: a, rules: [{rules}]}}"
        ),
    )
}

#[test]
fn what_a_message_declares_is_read_accordingly_and_sent_on_unchanged() {
    let form = "application/x-www-form-urlencoded; charset=utf-8";
    let mut by_header = Envelope::new(gzip(br#"{"to":"b"}"#));
    by_header.set_header("Content-Encoding", "GZIP");
    for sent in [
        declared(gzip(br#"{"to":"b"}"#), Property::ContentEncoding, "gzip"),
        declared(r#"{"to":"b"}"#, Property::ContentEncoding, "utf-8"),
        declared("x=1+2&to=%62", Property::ContentType, form),
        declared(r#" {"to":"b","x":"="}"#, Property::ContentType, form),
        by_header,
        notification(r#"{"to":"b"}"#),
    ] {
        let mut routed = sent.clone();
        assert_eq!(
            outcome(&route("", BY_PAYLOAD), &mut routed),
            "b",
            "{sent:?}"
        );
        assert_eq!(routed, sent);
    }
    let both = rules(
        "{binding_id: b, when: \"payload.to == 'b' && payload.TopicArn == 'arn' && payload.n == 1\"}",
        "",
    );
    assert_eq!(
        outcome(&both, &mut notification(r#"{"to":"b","n":1}"#)),
        "b"
    );
}

#[test]
fn a_change_within_a_wrapping_gives_a_message_that_says_what_it_is() {
    let mask = with("type: transform, mappings: [{target: $.s, remove: true}]");
    for (mut sent, expected) in [
        (
            declared(gzip(br#"{"s":1,"t":2}"#), Property::ContentEncoding, "gzip"),
            Envelope::new(r#"{"t":2}"#),
        ),
        (
            declared(
                "s=1&t=2",
                Property::ContentType,
                "application/x-www-form-urlencoded",
            ),
            declared(r#"{"t":"2"}"#, Property::ContentType, "application/json"),
        ),
        (notification(r#"{"s":1,"t":2}"#), notification(r#"{"t":2}"#)),
    ] {
        assert_eq!(outcome(&mask, &mut sent), "a");
        assert_eq!(sent, expected);
    }
}

#[test]
fn a_decision_that_needs_a_broken_or_binary_payload_is_not_guessed() {
    let rule = "{binding_id: b, match: [{field: $.n, operator: gt, value: 1}]}";
    for (sent, cause) in [
        (Envelope::new(r#"{"n": 2"#), "broken JSON"),
        (Envelope::new(r#"{"n": NaN}"#), "broken JSON"),
        (
            declared("n", Property::ContentType, "application/json"),
            "broken JSON",
        ),
        (Envelope::new(gzip(br#"{"n": 2}"#)), "binary"),
        (Envelope::new("\x08\x02"), "binary"),
        (
            declared("junk", Property::ContentEncoding, "gzip"),
            "not the gzip",
        ),
    ] {
        for strict in [
            rules(rule, ""),
            rules("{binding_id: b, when: 'payload.n * 1 > 1'}", ""),
            with("type: filter, action: drop, when: payload.n > 1"),
        ] {
            let fate = outcome(&strict, &mut sent.clone());
            assert!(
                fate.starts_with("dead unreadable") && fate.contains(cause),
                "{fate}"
            );
        }
        assert_has(
            &outcome(&rules(rule, "on_unreadable: drop"), &mut sent.clone()),
            "dropped unreadable",
        );
        assert_eq!(
            outcome(&rules(rule, "on_unreadable: continue"), &mut sent.clone()),
            "a"
        );
    }
    for plain in ["", "ON", "21.5"] {
        assert_eq!(outcome(&rules(rule, ""), &mut Envelope::new(plain)), "a");
    }
}

#[test]
fn one_that_does_not_need_it_is_made() {
    for (rule, payload, binding) in [
        (
            "{binding_id: b, when: payload.a > 0}, {binding_id: a, when: payload.n == 1}, {binding_id: a, when: payload.n == 2}",
            r#"{"a":1,"n":NaN}"#,
            "b",
        ),
        (
            "{binding_id: b, when: payload.n > 0 && payload.a > 5}",
            r#"{"a":1,"n":NaN}"#,
            "a",
        ),
        (
            "{binding_id: b, when: payload.n > 0 || size(headers) == 0}",
            "{",
            "b",
        ),
        (
            "{binding_id: b, match: [{field: $, operator: prefix, value: '[INFO]'}]}",
            "[INFO] up",
            "b",
        ),
        (
            "{binding_id: b, match: [{field: $, operator: eq, value: 'ON'}]}",
            "ON\r\n\0",
            "b",
        ),
        (
            "{binding_id: b, match: [{field: $, operator: gt, value: '90'}]}",
            "+100.5",
            "b",
        ),
        (
            "{binding_id: b, match: [{field: $, operator: lt, value: abc}]}",
            "42",
            "a",
        ),
    ] {
        assert_eq!(
            outcome(&rules(rule, ""), &mut Envelope::new(payload)),
            binding,
            "{rule}"
        );
    }
}
