//! A mapping that fails never leaves the publisher's value in its target.

use super::*;

fn after(mappings: &str, payload: &str) -> String {
    results(
        &with(&format!("type: transform, mappings: [{mappings}]")),
        Envelope::new(payload.to_owned()),
    )
}

#[test]
fn a_failed_mapping_stops_a_message_that_has_its_target() {
    let mask = "{source: $.last4, target: $.card}";
    assert_eq!(
        after(mask, r#"{"card":"4000","last4":"00"}"#),
        r#"{"card":"00","last4":"00"}"#
    );
    assert_eq!(after(mask, r#"{"other":1}"#), r#"{"other":1}"#);
    for payload in [r#"{"card":"4000"}"#, "card=4000"] {
        assert_has(
            &after(mask, payload),
            r#"processor_error: processor "p": the mapping of "$.last4" to "$.card" fails"#,
        );
    }
    assert_has(
        &after("{expr: payload.no, target: $}", "[1]"),
        "processor_error",
    );
    assert_has(
        &after(
            "{expr: payload, target: $}, {expr: payload.no, target: $.card}",
            r#"{"card":1}"#,
        ),
        "processor_error",
    );
    assert_eq!(
        after(
            "{source: $.a, target: $.card}, {source: $.b, target: $.card}",
            r#"{"card":1,"a":2}"#
        ),
        r#"{"card":2,"a":2}"#
    );

    let tenant = with("type: transform, mappings: [{source: $.tenant, target: header.tenant}]");
    assert_has(
        &outcome(
            &tenant,
            &mut message(r#"{"headers": {"tenant": "forged"}, "payload": {}}"#),
        ),
        "dead processor_error",
    );
}

#[test]
fn one_that_is_not_required_removes_its_target() {
    assert_eq!(
        after(
            "{source: $.no, target: $.card, required: false}",
            r#"{"card":1,"a":2}"#
        ),
        r#"{"a":2}"#
    );
}

#[test]
fn a_removal_leaves_valid_json_and_no_duplicate_of_the_key() {
    for (target, payload, expected) in [
        ("$.a", r#"{"a": 1, "b": 2}"#, r#"{"b": 2}"#),
        ("$.b", r#"{"a": 1 , "b" : [2] }"#, r#"{"a": 1  }"#),
        ("$.a", r#"{"a":1}"#, "{}"),
        ("$.a", r#"{"a":1,"b":2,"\u0061":3}"#, r#"{"b":2}"#),
        ("$.a.s", r#"{"a":{"s":1},"a":{"t":2}}"#, r#"{"a":{"t":2}}"#),
        ("$.a[-1]", r#"{"a":[1,{"x":2}]}"#, r#"{"a":[1]}"#),
        ("$.no", r#"{"a":NaN}"#, r#"{"a":NaN}"#),
        ("$.a", "", ""),
    ] {
        assert_eq!(
            after(&format!("{{target: '{target}', remove: true}}"), payload),
            expected
        );
    }
    assert_has(
        &after("{target: $.a, remove: true}", r#"{"a":1"#),
        "unreadable",
    );
}

#[test]
fn what_can_only_be_a_mistake_is_refused_with_the_right_spelling() {
    let mapping =
        |keys: &str| format!("{{id: p, type: transform, mappings: [{{target: $.a, {keys}}}]}}");
    let filter = |test: &str| {
        format!("{{id: p, type: filter, action: pass, match: [{{field: $.a, {test}}}]}}")
    };
    for (processor, fix) in [
        (mapping("source: now()"), "write `now`"),
        (mapping("source: 'source[2]'"), "write `levels[2]`"),
        (mapping("source: payload.b"), "write `$.b`"),
        (mapping("source: properties.replyto"), "reply_to"),
        (mapping("value: $.b"), "`expr: payload.b`"),
        (mapping("value: 1, expr: '2'"), "not both"),
        (
            filter("operator: gt, value: $.limit"),
            "payload.a > payload.limit",
        ),
        (filter("operator: gt, value: 1,000"), "without one"),
        (filter("operator: gt, value: '1,000'"), "without separators"),
        (filter("operator: eq, value: 1_000"), "without separators"),
        (filter("operator: lt, value: 90C"), "or a unit"),
        (filter("operator: eq, value: “5”"), "curly quotes"),
    ] {
        let (route, problems) = read(&processor, "processors: [p], bindings: [a]");
        assert!(
            route.is_none() && problems.contains(fix),
            "{processor}: {problems}"
        );
    }
}
