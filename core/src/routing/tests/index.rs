//! The index changes what a message costs, and nothing else.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::message::json::{Body, BodyBuffers};
use crate::routing::matching::{Matcher, Program, shadows};

/// Values that one language or another takes for equal, as JSON and so as YAML.
const VALUES: &[&str] = &[
    "\"x\"",
    "\"xy\"",
    "\"\"",
    "1",
    "1.0",
    "\"1\"",
    "\"01\"",
    "\"1.0\"",
    "1.5",
    "0",
    "-0.0",
    "true",
    "\"true\"",
    "\"TRUE\"",
    "false",
    "null",
    "9007199254740992",
    "9007199254740993",
    "9007199254740992.0",
];
const ODD_VALUES: &[&str] = &[
    r#"{"$base64": "eA=="}"#,
    r#"{"$base64": "MQ=="}"#,
    r#"{"$float": "NaN"}"#,
    "[1]",
];
const NAMES: &[&str] = &["a", "b", "c"];

fn value() -> impl Strategy<Value = &'static str> {
    // Few enough that rules often share a key.
    prop_oneof![select(&VALUES[..4]), select(VALUES)]
}

fn condition() -> impl Strategy<Value = String> {
    let others = &[
        "gt, value: 0",
        "gte, value: 1",
        "gt, value: 1",
        "lt, value: 1.5",
        "lte, value: 1",
        "lt, value: xy",
        "prefix, value: x",
        "prefix, value: xy",
        "contains, value: y",
        "regex, value: '^1'",
        "exists",
        "exists, value: false",
    ];
    let test = prop_oneof![
        3 => value().prop_map(|value| format!("eq, value: {value}")),
        2 => vec(value(), 0..4).prop_map(|values| format!("in, value: [{}]", values.join(", "))),
        1 => value().prop_map(|value| format!("ne, value: {value}")),
        2 => select(others).prop_map(String::from),
    ];
    (select(&["a", "b", "c", "$.a", "$.b"]), test)
        .prop_map(|(field, test)| format!("{{field: {field}, operator: {test}}}"))
}

fn selector() -> impl Strategy<Value = String> {
    let equality = || {
        (select(&["a", "b", "JMSType"]), value()).prop_map(|(name, value)| match value {
            "null" => format!("{name} IS NULL"),
            _ => format!("{name} = {}", value.replace('"', "'")),
        })
    };
    let term = prop_oneof![
        4 => equality(),
        1 => (equality(), equality()).prop_map(|(left, right)| format!("({left} OR {right})")),
        1 => select(&["c IN ('x', '1')", "c > 0", "c > 1", "c LIKE 'x%'", "c LIKE 'x_'", "c NOT IN ('x', '1')", "NOT a = 1"]).prop_map(String::from),
    ];
    (vec(term, 1..3), any::<bool>()).prop_map(|(terms, coerce)| {
        format!(
            "selector: \"{}\", coerce_text: {coerce}",
            terms.join(" AND ")
        )
    })
}

fn pairs(
    value: impl Strategy<Value = &'static str>,
    presence: f64,
) -> impl Strategy<Value = Vec<String>> {
    vec(proptest::option::weighted(presence, value), NAMES.len()).prop_map(|values| {
        let pairs = NAMES.iter().zip(values);
        pairs
            .filter_map(|(name, value)| Some(format!("\"{name}\": {}", value?)))
            .collect()
    })
}

fn rule() -> impl Strategy<Value = String> {
    let conditions =
        || vec(condition(), 1..3).prop_map(|all| format!("match: [{}]", all.join(", ")));
    let headers = || {
        (select(&["all", "any"]), pairs(value(), 0.7))
            .prop_map(|(mode, pairs)| format!("headers: {{x-match: {mode}, {}}}", pairs.join(", ")))
    };
    prop_oneof![
        3 => conditions(),
        2 => headers(),
        2 => selector(),
        1 => (conditions(), headers(), selector()).prop_map(|all| <[_; 3]>::from(all).join(", ")),
    ]
}

fn line() -> impl Strategy<Value = String> {
    let header = prop_oneof![6 => value(), 1 => select(ODD_VALUES)];
    (pairs(header, 0.8), pairs(value(), 0.8)).prop_map(|(headers, payload)| {
        format!(
            r#"{{"headers": {{{}}}, "payload": {{{}}}}}"#,
            headers.join(", "),
            payload.join(", ")
        )
    })
}

fn matchers(rules: &[String]) -> Vec<Matcher> {
    let report = Report::new("bridge.yaml");
    let matchers = rules.iter().map(|rule| {
        let node = parse_yaml(format!("{{{rule}}}").as_bytes(), &report, &|_| None).unwrap();
        Matcher::read(&Section::root(&node, &report), &ReceiverPlan::default())
    });
    let matchers = matchers.collect();
    assert!(!report.has_errors(), "{:?}", report.finish());
    matchers
}

/// The result of `search`, in which the paths of an unsound payload are missing.
fn run<T>(search: impl FnOnce(&mut Body<'_>) -> T) -> T {
    let mut buffers = BodyBuffers::default();
    buffers.terms.is_lenient = true;
    search(&mut Body::new(&mut buffers, &Limits::default()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_program_agrees_with_trying_each_rule(rules in vec(rule(), 0..40), lines in vec(line(), 16)) {
        let matchers = matchers(&rules);
        let (program, shadows) = (Program::new(&matchers), shadows(&matchers, |_| 0));
        for line in &lines {
            let mut unsound = message(line);
            unsound.set_payload(b"{");
            for envelope in [message(line), unsound] {
                let holds = |rule: u32, body: &mut Body<'_>| matchers[rule as usize].matches(&envelope, body) == Ok(true);
                let positions = || 0..matchers.len() as u32;
                let first = run(|body| positions().find(|&rule| holds(rule, body)));
                prop_assert_eq!(run(|body| program.first(&envelope, body)), first, "{}", line);

                let all: Vec<_> = run(|body| positions().filter(|&rule| holds(rule, body)).collect());
                let mut found = Vec::new();
                run(|body| program.all(&envelope, body, &mut found));
                prop_assert_eq!(&found, &all, "{}", line);

                for earlier in all.iter().filter_map(|&rule| shadows[rule as usize]) {
                    prop_assert!(all.contains(&(earlier as u32)), "rule {} on {}", earlier, line);
                }
            }
        }
    }
}

#[test]
fn many_rules_cost_no_more_steps_than_few() {
    for template in [
        "match: [{field: tenant, operator: eq, value: t#}]",
        "match: [{field: kind, operator: eq, value: order}, {field: $.tenant, operator: in, value: [#, t#]}]",
        "match: [{field: kind, operator: prefix, value: o}, {field: $.tenant, operator: eq, value: t#}]",
        "headers: {kind: order, tenant: t#}",
        "headers: {own-#: x, tenant: t#}",
        "headers: {x-match: any, tenant: t#, owner: #}",
        "headers: {row: ROW, column: COLUMN}",
        "selector: kind = 'order' AND tenant = # AND qty > 3",
    ] {
        let steps = |count: usize| {
            let rules = (0..count).map(|number| {
                let rule = template.replace('#', &number.to_string());
                let rule = rule.replace("ROW", &(number / count.isqrt()).to_string());
                rule.replace("COLUMN", &(number % count.isqrt()).to_string())
            });
            Program::new(&matchers(&rules.collect::<Vec<_>>())).steps_max()
        };
        assert_eq!(steps(400), steps(9), "{template}");
    }
}

#[test]
fn the_payload_is_left_alone_until_a_rule_gets_as_far_as_a_path() {
    let mut setup = Setup::new(&["early", "payload", "default"]);
    setup.limits.max_json_depth = 2;
    let by_tenant = (0..5).map(|tenant| {
        format!("{{binding_id: b1, match: [{{field: $.t, operator: eq, value: {tenant}}}, {{field: body, operator: exists}}]}}")
    });
    let route = setup.route(&format!(
        "resolver: {{type: rules, default_binding: b2, rules: [{{binding_id: b0, headers: {{early: 1}}}}, {}]}}",
        by_tenant.collect::<Vec<_>>().join(", ")
    ));
    let too_deep = |headers| {
        outcome(
            &route,
            &format!(r#"{{"headers": {{{headers}}}, "payload": [[[[1]]]]}}"#),
        )
    };
    assert_eq!(too_deep(r#""early": 1, "body": 1"#), "early");
    assert_eq!(too_deep(""), "default");
    assert_has(&too_deep(r#""body": 1"#), "nests too deeply");
}

#[test]
fn a_long_trace_is_summarised_and_still_shows_the_match() {
    let rules: Vec<_> = (0..300)
        .map(|tenant| format!("{{binding_id: b0, headers: {{t: {tenant}}}}}"))
        .collect();
    let route = Setup::new(&["a"]).route(&format!(
        "resolver: {{type: rules, rules: [{}]}}",
        rules.join(", ")
    ));
    let (mut envelope, mut trace) = (message(r#"{"headers": {"t": 280}}"#), Trace::default());
    route.explain(&mut envelope, NOW_MS, &mut Workspace::default(), &mut trace);
    let rules = trace.steps.iter().filter(|step| step.stage == "rule");
    let last: Vec<_> = rules.skip(199).map(|step| &step.name).collect();
    assert_eq!(last, ["rule 200 (b0)", "rules 201 to 280", "rule 281 (b0)"]);
}
