//! Filters, overrides, custom processors, and what a route makes of them.

use super::*;
use crate::routing::Trace;

const IS_HOT: &str = "match: [{field: $.hot, operator: eq, value: true}]";
const HOT: &str = r#"{"payload": {"hot": true}}"#;
const TO_OVERRIDE: &str =
    "{id: p, type: transform, mappings: [{source: $.via, target: header.X-Bridge.Route-Override}]}";

fn filter(keys: &str) -> String {
    format!("{{id: p, type: filter, {keys}}}")
}

fn route_through(processor: &str) -> Arc<Route> {
    route(processor, &format!("processors: [p], {BY_PAYLOAD}"))
}

#[test]
fn a_filter_passes_drops_or_routes_in_each_language() {
    let dropped = "dropped filtered: processor \"p\" drops it";
    let hot = r#"{"headers": {"hot": true}, "payload": {"hot": true}}"#;
    for test in [IS_HOT, "headers: {hot: true}", "selector: hot = TRUE"] {
        for (action, if_hot, if_not) in [
            ("pass", "a", dropped),
            ("drop", dropped, "a"),
            ("route, route_to: b", "b", "a"),
        ] {
            let route = route_through(&filter(&format!("{test}, action: {action}")));
            for (line, expected) in [(hot, if_hot), (r#"{"payload_base64": "T04="}"#, if_not)] {
                let mut envelope = message(line);
                assert_eq!(outcome(&route, &mut envelope), expected, "{test} {action}");
                assert_eq!(envelope, message(line));
            }
        }
    }
}

#[test]
fn an_override_beats_fan_out_and_needs_no_resolver() {
    let to_b = filter(&format!("{IS_HOT}, action: route, route_to: b"));
    let fan_out = ", delivery_mode: shared_outbox, dispatch_mode: fan_out";
    for (keys, if_not) in [
        (fan_out, "ab"),
        ("", "a"),
        (", resolver: {type: static}", "a"),
    ] {
        let (route, problems) = read(&to_b, &format!("processors: [p], bindings: [a, b]{keys}"));
        assert_eq!(problems, "");
        let route = route.unwrap();
        assert_eq!(outcome(&route, &mut message(HOT)), "b");
        assert_eq!(outcome(&route, &mut message("{}")), if_not);
    }
}

#[test]
fn an_override_comes_from_processors_alone_and_is_not_sent_on() {
    let keys = format!("processors: [p], trust_bridge_headers: true, {BY_PAYLOAD}");
    let route = route(TO_OVERRIDE, &keys);
    let mut workspace = Workspace::default();
    for (line, binding, ignored) in [
        (r#"{"payload": {"via": "a", "to": "b"}}"#, 0, None),
        (
            r#"{"payload": {"via": "c\n", "to": "b"}}"#,
            1,
            Some(r#""c\n""#),
        ),
        (r#"{"headers": {"x-bridge.route-override": "b"}}"#, 0, None),
    ] {
        let mut envelope = message(line);
        assert_eq!(
            route.decide(&mut envelope, 0, &mut workspace),
            Verdict::Deliver
        );
        assert_eq!(workspace.dispatches[0].binding, binding, "{line}");
        assert_eq!(workspace.ignored_override.as_deref(), ignored);
        assert_eq!(envelope.headers().count(), 0);
    }
}

#[test]
fn a_custom_processor_is_obeyed_and_its_payload_is_read_anew() {
    let parses_first =
        format!("{{id: f, type: filter, {IS_HOT}, action: drop}}, {{id: p, type: obey}}");
    let route = route(&parses_first, &format!("processors: [f, p], {BY_PAYLOAD}"));
    for (order, expected, payload) in [
        ("nothing", "a", "{}"),
        ("route", "b", "{}"),
        ("header", "b", "{}"),
        ("rewrite", "b", r#"{"to":"b"}"#),
        ("drop", "dropped filtered: processor \"p\" drops it", "{}"),
        (
            "fail",
            "dead processor_error: processor \"p\": no luck",
            "{}",
        ),
    ] {
        let mut envelope = Envelope::new("{}");
        envelope.set_header("do", order);
        assert_eq!(outcome(&route, &mut envelope), expected);
        assert_eq!(envelope.payload(), payload.as_bytes());
        assert_eq!(envelope.headers().count(), 1);
    }
}

#[test]
fn a_dead_letter_is_the_message_as_received() {
    let processors = "{id: p, type: transform, mappings: [{source: h, target: $.n}, \
        {source: $.n, target: header.h}, {source: h, target: subject}]}";
    let unmatched = BY_PAYLOAD.replace("default_binding: a,", "");
    let route = route(processors, &format!("processors: [p], {unmatched}"));
    let line = r#"{"subject": "s", "headers": {"h": 1, "i": 2}, "payload": {"n": 3}}"#;
    let mut envelope = message(line);
    assert_has(&outcome(&route, &mut envelope), "dead unmatched");
    assert_eq!(envelope, message(line));
}

#[test]
fn too_deep_a_payload_is_not_taken_for_a_mismatch() {
    let route = route_through(&filter(&format!("{IS_HOT}, action: pass")));
    let deep = format!(r#"{{"hot":true,"x":{}{}}}"#, "[".repeat(9), "]".repeat(9));
    assert_has(&outcome(&route, &mut Envelope::new(deep)), "dead too_large");
}

#[test]
fn a_shard_key_is_read_behind_the_processors_that_write_it() {
    let plain = route("", "bindings: [a], shard_key: k");
    let expected = plain.key(&message(r#"{"headers": {"k": "new"}}"#));
    assert!(expected.is_some());
    let line =
        r#"{"headers": {"k": "old"}, "payload": {"id": "new", "o": {"k": "new"}, "k": "old"}}"#;
    for (mapping, key) in [
        ("source: $.id, target: header.k", "k"),
        ("source: $.id, target: subject", "subject"),
        ("source: $.o, target: $", "$.k"),
        ("source: k, target: $.other", "$.id"),
    ] {
        let route = route(
            &format!("{{id: p, type: transform, mappings: [{{{mapping}}}]}}"),
            &format!("processors: [p], bindings: [a], shard_key: {key}"),
        );
        let (mut envelope, mut workspace) = (message(line), Workspace::default());
        assert!(route.has_late_key() && route.key(&envelope).is_none());
        route.decide(&mut envelope, 0, &mut workspace);
        assert_eq!(workspace.late_key, expected, "{mapping}");
    }
    let unrelated = route(TO_OVERRIDE, "processors: [p], bindings: [a], shard_key: k");
    assert!(!unrelated.has_late_key());
}

#[test]
fn the_trace_shows_each_processor_and_the_override() {
    let processors = format!("{{id: f, type: filter, {IS_HOT}, action: drop}}, {TO_OVERRIDE}");
    let route = route(&processors, &format!("processors: [f, p], {BY_PAYLOAD}"));
    let mut envelope = message(r#"{"payload": {"hot": false, "via": "b"}}"#);
    let mut trace = Trace::default();
    route.explain(&mut envelope, 0, &mut Workspace::default(), &mut trace);
    let steps: Vec<_> = trace
        .steps
        .iter()
        .map(|step| {
            (
                step.stage,
                &*step.name,
                step.checks.first().map(|check| &*check.saw),
            )
        })
        .collect();
    let expected = [
        ("processor", "f", Some("false")),
        ("processor", "p", Some("\"b\"")),
        ("override", "b", None),
        ("address", "b", None),
    ];
    assert_eq!(steps, expected);
}

#[test]
fn mistakes_are_reported_once_with_their_fix() {
    let mapping =
        |keys: &str| format!("{{id: p, type: transform, mappings: [{{source: a, {keys}}}]}}");
    for (processors, is_error, expected) in [
        ("{id: p, type: obay}".into(), true, "did you mean `obey`?"),
        (
            "{id: q, type: obey}".into(),
            true,
            "there is no processor \"p\"",
        ),
        (
            "{id: p, type: transform}".into(),
            true,
            "there are no `mappings`",
        ),
        (
            "{id: p, type: obey, action: drop}".into(),
            true,
            "belongs to `type: filter`",
        ),
        (
            "{id: p, type: obey}, {id: q, type: filter}".into(),
            true,
            "`action` is missing",
        ),
        (
            "{id: p, type: obey}, {id: q, type: obey}".into(),
            false,
            "no route uses it",
        ),
        (filter("action: route"), true, "`route_to` is missing"),
        (
            filter("action: pass, route_to: a"),
            true,
            "needs `action: route`",
        ),
        (filter("action: drop"), false, "drops every message"),
        (
            filter("action: route, route_to: c"),
            false,
            "\"c\", which is not among",
        ),
        (
            mapping("target: header.x-bridge.route-override, default: c"),
            false,
            "\"c\", which is not among",
        ),
        (mapping("target: region"), true, "write `header.NAME`"),
        (mapping("target: source"), true, "write `header.NAME`"),
        (
            mapping("target: header.X-Bridge.via"),
            true,
            "the router's own",
        ),
        (
            mapping("target: $.a, transform: int, default: many"),
            true,
            "it is no integer",
        ),
    ] {
        let (route, problems) = read(&processors, &format!("processors: [p], {BY_PAYLOAD}"));
        assert_has(&problems, expected);
        assert_eq!(
            (route.is_none(), problems.lines().count()),
            (is_error, 1),
            "{problems}"
        );
    }
}
