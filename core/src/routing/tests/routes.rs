use super::*;
use crate::routing::Disposal;

const FAN_OUT: &str = "dispatch_mode: fan_out, delivery_mode: shared_outbox";
const RULES: &str = "resolver: {type: rules, rules: [
    {binding_id: b1, match: [{field: a, operator: exists}, {field: b, operator: exists}]},
    {binding_id: b0, match: [{field: a, operator: exists}]},
    {binding_id: b1, match: [{field: $.c, operator: exists}]}]}";

#[test]
fn the_first_rule_whose_conditions_all_hold_wins() {
    let route = Setup::new(&["zero", "one"]).route(RULES);
    assert_eq!(outcome(&route, r#"{"headers": {"a": 1, "b": 1}}"#), "one");
    assert_eq!(
        outcome(&route, r#"{"headers": {"a": 1}, "payload": {"c": 1}}"#),
        "zero"
    );
    assert_has(
        &outcome(&route, r#"{"payload": {}}"#),
        "dead unmatched: no rule matches",
    );
    assert_has(&outcome(&route, "{}"), "dead unmatched");
    let (catch_all, problems) = Setup::new(&["zero", "{missing}"])
        .read("resolver: {type: rules, default_binding: b1, rules: [{binding_id: b0}]}");
    assert_has(&problems, "nothing can select binding \"b1\"");
    assert_eq!(outcome(&catch_all, "{}"), "zero");
}

#[test]
fn fan_out_reaches_every_binding_or_none() {
    let route = Setup::new(&["a/{x}", "b/{y}"]).route(FAN_OUT);
    assert_eq!(
        outcome(&route, r#"{"headers": {"x": 1, "y": 2}}"#),
        "a/1 b/2"
    );
    let line = r#"{"headers": {"x": 1}, "payload": "\n"}"#;
    let (mut envelope, mut workspace) = (message(line), Workspace::default());
    let verdict = route.decide(&mut envelope, NOW_MS, &mut workspace);
    assert!(matches!(
        verdict,
        Verdict::DeadLetter {
            binding: Some(1),
            ..
        }
    ));
    assert_eq!((workspace.dispatches, envelope), (vec![], message(line)));
}

#[test]
fn each_policy_drops_only_its_own_kind() {
    let lines = [
        r#"{"properties": {"expires_at": 1000}}"#,
        "{}",
        r#"{"headers": {"a": 1}}"#,
    ];
    for (dropped, code) in ["expired", "unmatched", "template_error"]
        .into_iter()
        .enumerate()
    {
        let mut setup = Setup::new(&["{missing}", "one"]);
        let Policy {
            on_expired,
            on_unmatched,
            on_permanent_failure,
            ..
        } = &mut setup.policy;
        *[on_expired, on_unmatched, on_permanent_failure][dropped] = Disposal::Drop;
        let route = setup.route(RULES);
        for (position, line) in lines.iter().enumerate() {
            let expected = if position == dropped {
                &format!("dropped {code}")
            } else {
                "dead "
            };
            assert_has(&outcome(&route, line), expected);
        }
    }
}

#[test]
fn limits_are_named_and_depth_counts_only_where_a_path_is_read() {
    let mut setup = Setup::new(&["zero", "one"]);
    setup.limits = Limits {
        max_message_bytes: 40,
        max_headers: 1,
        max_json_depth: 2,
        ..Limits::default()
    };
    let route = setup.route(RULES);
    for (line, key) in [
        (
            &*format!(r#"{{"payload_text": "{}"}}"#, "x".repeat(41)),
            "max_message_bytes",
        ),
        (r#"{"headers": {"a": 1, "b": 1}}"#, "max_headers"),
        (r#"{"payload": {"c": [[1]]}}"#, "max_json_depth"),
    ] {
        assert_has(&outcome(&route, line), "dead too_large");
        assert_has(
            &outcome(&route, line),
            &format!("raise `bridge.limits.{key}`"),
        );
    }
    assert_eq!(
        outcome(&route, r#"{"headers": {"a": 1}, "payload": {"c": [[1]]}}"#),
        "zero"
    );
}

#[test]
fn reserved_headers_are_stripped_unless_trusted() {
    let line = r#"{"headers": {"X-Bridge.Key": 1, "x-bridge.Route-Override": 1, "x-bridge.via": 1, "x-bridged": 1}}"#;
    for (keys, kept) in [
        ("", &["x-bridge.via", "x-bridged"][..]),
        (
            "trust_bridge_headers: true",
            &["X-Bridge.Key", "x-bridge.via", "x-bridged"],
        ),
    ] {
        let mut envelope = message(line);
        Setup::new(&["a"])
            .route(keys)
            .decide(&mut envelope, NOW_MS, &mut Workspace::default());
        let names: Vec<_> = envelope
            .headers()
            .map(|(name, _)| str::from_utf8(name).unwrap())
            .collect();
        assert_eq!(names, kept);
    }
}

#[test]
fn the_shard_key_is_the_hash_of_its_text() {
    let hash = |text: &str| xxhash_rust::xxh3::xxh3_64(text.as_bytes());
    let full = r#"{"source": "t", "properties": {"group_id": "g"}, "headers": {"n": 5, "e": ""}}"#;
    for (keyed_by_source, keys, line, expected) in [
        (true, "", full, Some("t")),
        (true, "", r#"{"properties": {"group_id": "g"}}"#, Some("g")),
        (true, "", "{}", None),
        (false, "", full, Some("g")),
        (true, "shard_key: none", full, None),
        (true, "shard_key: n", full, Some("5")),
        (true, "shard_key: e", full, None),
    ] {
        let mut setup = Setup::new(&["a"]);
        setup.receiver.keyed_by_source = keyed_by_source;
        assert_eq!(
            setup.route(keys).key(&message(line)),
            expected.map(hash),
            "{keys} {line}"
        );
    }

    let route = Setup::new(&["{$.to}"]).route("shard_key: $.id");
    assert!(route.has_late_key());
    let mut workspace = Workspace::default();
    for (payload, expected) in [
        (r#"{"id": 5, "to": "a"}"#, Some("5")),
        ("{}", None),
        (r#"{"id": "dead"}"#, Some("dead")),
    ] {
        let mut envelope = Envelope::new(payload);
        route.decide(&mut envelope, NOW_MS, &mut workspace);
        assert_eq!(
            (route.key(&envelope), workspace.late_key),
            (None, expected.map(hash))
        );
    }
}

#[test]
fn a_wrong_route_is_reported_once_with_the_fix() {
    for (keys, expected) in [
        ("", "add a `resolver`"),
        ("dispatch_mode: fanout", "did you mean `fan_out`?"),
        ("resolver: {default_binding: b0}", "`type` is missing"),
        ("resolver: {type: rules}", "can select nothing"),
        (
            "resolver: {type: rules, default_binding: b00}",
            "did you mean \"b0\"?",
        ),
        (
            "resolver: {type: rules, rules: [{binding_id: other}]}",
            "not among the route's `bindings`",
        ),
        (
            "resolver: {type: rules, rules: [{binding_id: b0, matches: []}]}",
            "did you mean `match`?",
        ),
        (
            &format!("{FAN_OUT}, shard_key: x-bridge.key"),
            "is stripped",
        ),
    ] {
        let problems = Setup::new(&["a", "b"]).read(keys).1;
        assert_has(&problems, expected);
        assert_eq!(problems.lines().count(), 1, "{problems}");
    }
}
