//! `test`, and the `tests` section.

use std::fs;

use crate::support::{Finished, Site, closed_pipe, examples};

/// The cases start on line 11.
const CONFIG: &str = r#"receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: eu, sender_id: out, address: "eu/{n}"}, {id: us, sender_id: out, address: us}]
routes:
  - id: orders
    receiver_id: in
    bindings: [eu, us]
    resolver: {type: rules, rules: [{binding_id: eu, match: [{field: n, operator: exists, value: true}]},
      {binding_id: us, match: [{field: subject, operator: eq, value: us}]}]}
tests:
"#;

/// Runs one case for each message and expectation.
fn test(cases: &[(&str, &str)]) -> Finished {
    let cases = cases.iter().enumerate().map(|(index, (message, expect))| {
        format!("  - {{name: case {index}, message: {message}, expect: {expect}}}\n")
    });
    Site::new(&(CONFIG.to_owned() + &cases.collect::<String>())).execute("test -c bridge.yaml")
}

#[test]
fn every_example_passes_its_own_tests_and_is_listed() {
    let read = |page| fs::read_to_string(examples().join(page)).unwrap();
    let index = read("README.md") + &read("../guide/cookbook.md").replace("../examples/", "");
    let mut count = 0;
    for entry in fs::read_dir(examples()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".yaml") {
            let site = Site::of_example(&examples().join(&name));
            let tested = site.execute("test -c bridge.yaml");
            assert_eq!(
                tested.code,
                Some(0),
                "{name}\n{}{}",
                tested.stdout,
                tested.stderr
            );
            assert!(
                index.contains(&format!("]({name})")),
                "{name} is not listed"
            );
            assert!(!site.path("shardbridge-data").exists());
            count += 1;
        }
    }
    assert_eq!(count, index.matches(".yaml)").count());
}

#[test]
fn yaml_values_arrive_as_written() {
    let passed = test(&[
        (
            "{headers: {n: 007}}",
            "{deliveries: [{binding: eu, address: eu/007}]}",
        ),
        (
            "{headers: {n: no}}",
            "{deliveries: [{binding: eu, message: {headers: {n: 'no'}}}]}",
        ),
        (
            "{id: 12, subject: us, properties: {correlation_id: 1.10, priority: 9}}",
            "{deliveries: [{binding: us, message: {id: '12', properties: {correlation_id: '1.10', reply_to: null}}}]}",
        ),
        (
            "{subject: us, payload: {a: [1.50, ~, True, '1', 123456789012345678901234567890]}}",
            r#"{deliveries: [{binding: us, message: {payload_text: '{"a":[1.50,null,true,"1",123456789012345678901234567890]}'}}]}"#,
        ),
        (
            r#"{subject: us, payload_text: ' {"b": [1 ], "a": "\u0041"}'}"#,
            "{deliveries: [{binding: us, message: {payload: {a: A, b: [1]}}}]}",
        ),
        ("{}", "{reason: no rule matches}"),
        ("{}", "{deliveries: []}"),
    ]);
    assert!(
        passed.stdout.ends_with("7 passed, 0 failed\n"),
        "{}{}",
        passed.stdout,
        passed.stderr
    );
    passed.expect(0);
}

#[test]
fn each_kind_of_difference_fails_with_its_line() {
    let message = "{id: a, source: s, headers: {n: 5}, payload: [100000000000000000000000000001]}";
    let to_eu = |parts| format!("{{deliveries: [{{binding: eu, {parts}}}]}}");
    #[rustfmt::skip]
    let cases = [
        (message, "{outcome: filtered}".into(), "the outcome is deliver (to eu), expected filtered"),
        (message, "{reason: unmatched}".into(), "expected no delivery"),
        (message, "{deliveries: []}".into(), "expected no delivery"),
        ("{}", "{deliveries: [eu]}".into(), "the outcome is dead_letter (unmatched: "),
        ("{}", "{reason: expired}".into(), "the reason is `unmatched: "),
        (message, "{deliveries: [us]}".into(), r#"binding "eu" gets a delivery, expected none"#),
        (message, "{deliveries: [eu, us]}".into(), r#"binding "us" gets nothing"#),
        (message, to_eu("address: eu/6"), r#"the address is "eu/5", expected "eu/6""#),
        (message, to_eu("message: {headers: {n: '5'}}"), r#"header "n" is 5, expected "5""#),
        (message, to_eu("message: {headers: {m: null}}"), r#"header "m" is missing, expected null"#),
        (message, to_eu("without_headers: [n]"), r#"header "n" is 5, expected none"#),
        (message, to_eu("message: {id: b}"), r#"`id` is "a", expected "b""#),
        (message, to_eu("message: {source: t}"), r#"the source is "s", expected "t""#),
        (message, to_eu("message: {payload: [100000000000000000000000000002]}"), "the payload is [1"),
        (message, to_eu("message: {payload_text: ''}"), r#"expected """#),
    ];
    let failed = test(
        &cases
            .each_ref()
            .map(|(message, expect, _)| (*message, expect.as_str())),
    );
    let text = failed.expect(1).said("15 of 15 tests failed").stdout;
    for (index, (.., difference)) in cases.iter().enumerate() {
        let place = format!("bridge.yaml:{}:", index + 11);
        let is_said = |line: &str| line.starts_with(&place) && line.contains(difference);
        assert!(
            text.lines().any(is_said),
            "no {place} {difference} in:\n{text}"
        );
    }
}

#[test]
fn a_case_that_could_not_tell_anything_is_a_config_error() {
    #[rustfmt::skip]
    let cases = [
        ("{}", "{}", "it expects nothing"),
        ("{}", "{reason: ''}", "an empty `reason`"),
        ("{}", "{outcome: deliver, reason: expired}", "has no `reason`"),
        ("{}", "{outcome: filtered, deliveries: [eu]}", "contradicts `outcome`"),
        ("{}", "{deliveries: [eu, eu]}", "listed twice"),
        ("{}", "{deliveries: [asia]}", r#"route "orders" has no binding "asia""#),
        ("{}", "{deliveries: [{address: us}]}", "`binding` is missing"),
        ("{}", "{deliveries: [{binding: us, adress: us}]}", "did you mean `address`?"),
        ("{header: {}}", "{outcome: deliver}", "did you mean `headers`?"),
        ("{payload_base64: '*'}", "{outcome: deliver}", "must be standard base64"),
        ("{}, route: order", "{outcome: deliver}", r#"did you mean "orders"?"#),
    ];
    let failed = test(&cases.map(|(message, expect, _)| (message, expect)));
    let text = failed.expect(2).said("has 11 errors").stderr;
    for (line, (.., error)) in text.lines().zip(cases) {
        assert!(line.contains(error), "no {error} in {line}");
    }
}

#[test]
fn neither_no_cases_nor_an_unread_failure_is_a_pass() {
    test(&[]).expect(2).said("has no tests");
    let site = Site::new(&format!(
        "{CONFIG}  - {{name: a, message: {{}}, expect: {{outcome: deliver}}}}"
    ));
    let process = site.spawn_with("test -c bridge.yaml", |it| it.stdout(closed_pipe()));
    process.finish().expect(1);
}
