use super::*;

fn resolver(condition: &str) -> String {
    format!(
        "resolver: {{type: rules, default_binding: b1, rules: [{{binding_id: b0, match: [{{{condition}}}]}}]}}"
    )
}

fn holds(condition: &str, line: &str) -> bool {
    let route = Setup::new(&["true", "false"]).route(&resolver(condition));
    outcome(&route, line).parse().unwrap()
}

/// An operator, its value in YAML, and the JSON values that it accepts and refuses.
const CASES: &[(&str, &str, &[&str], &[&str])] = &[
    ("eq", "eu", &[r#""eu""#], &[r#""EU""#, "null"]),
    (
        "eq",
        "5",
        &["5", "5.0", r#""5""#, r#""005""#],
        &["6", r#""five""#, "true", "[5]"],
    ),
    ("eq", "'5'", &["5", r#""5""#], &[r#""5.0""#]),
    ("eq", "007", &[r#""007""#], &["7"]),
    ("eq", "no", &[r#""no""#], &["false"]),
    ("eq", "''", &[r#""""#], &["null"]),
    ("eq", "true", &["true"], &[r#""true""#, "1", "false"]),
    ("eq", "'true'", &["true", r#""true""#], &["false"]),
    ("eq", "null", &["null"], &[r#""null""#, r#""""#]),
    (
        "eq",
        "9007199254740993",
        &["9007199254740993"],
        &["9007199254740992", "9007199254740992.0"],
    ),
    ("ne", "eu", &[r#""us""#, "5", "null"], &[r#""eu""#]),
    (
        "ne",
        "5",
        &["6", r#""6""#],
        &[r#""5""#, r#""five""#, "null"],
    ),
    ("ne", "true", &["false"], &["true", r#""false""#]),
    (
        "prefix",
        "1.10",
        &[r#""1.10.2""#],
        &[r#""1.1""#, r#""v1.10""#],
    ),
    ("prefix", "4", &["404"], &["504", "null"]),
    (
        "contains",
        "west",
        &[r#""eu-west-1""#, r#"["west"]"#],
        &[r#""east""#],
    ),
    ("regex", r"'w\w+-\d'", &[r#""eu-west-1a""#], &[r#""west""#]),
    (
        "gt",
        "5",
        &["5.5", r#""10""#],
        &["5", r#""x""#, r#""inf""#, "true"],
    ),
    ("gte", "1.50", &["1.5", "2"], &["1"]),
    ("lt", "0", &["-1", r#""-1e-3""#], &["0", r#""""#, "null"]),
    ("lte", "5", &["5"], &["6"]),
    (
        "gt",
        "123456789012345678901234567890",
        &["123456789012345678901234567891"],
        &["123456789012345678901234567890", "2"],
    ),
    (
        "gte",
        "2024-06-01",
        &[r#""2024-06-01T08:00:00Z""#],
        &[r#""2024-05-31""#],
    ),
    (
        "in",
        "[eu, 5, true]",
        &[r#""eu""#, r#""5""#, "true"],
        &[r#""us""#, r#""true""#],
    ),
    ("exists", "true", &["null", r#""""#, "{}"], &[]),
    ("exists", "false", &[], &["null", "0"]),
];

#[test]
fn operators_compare_by_the_type_of_their_value() {
    for (field, key) in [
        ("v", "headers"),
        ("header.v", "headers"),
        ("$.v", "payload"),
    ] {
        for &(operator, value, accepted, refused) in CASES {
            let condition = format!("field: {field}, operator: {operator}, value: {value}");
            for found in accepted.iter().chain(refused) {
                let line = format!(r#"{{"{key}": {{"v": {found}}}}}"#);
                assert_eq!(
                    holds(&condition, &line),
                    accepted.contains(found),
                    "{condition} on {found}"
                );
            }
            let matches_missing = (operator, value) == ("exists", "false");
            assert_eq!(holds(&condition, "{}"), matches_missing, "{condition}");
        }
    }
}

#[test]
fn each_field_reads_its_own_part() {
    let line = r#"{"subject": "s", "source": "t", "headers": {"subject": "hs", "mqtt.topic": "ht", "A": "a"}}"#;
    for (field, value) in [
        ("subject", "s"),
        ("source", "t"),
        ("mqtt.topic", "t"),
        ("header.subject", "hs"),
        ("header.mqtt.topic", "ht"),
    ] {
        assert!(
            holds(
                &format!("field: {field}, operator: eq, value: {value}"),
                line
            ),
            "{field}"
        );
    }
    assert!(holds("field: A, operator: exists", line));
    assert!(!holds("field: a, operator: exists", line));
    assert!(!holds("field: source, operator: exists", "{}"));
}

#[test]
fn mistakes_are_reported_once_with_the_fix() {
    let mut setup = Setup::new(&["a", "b"]);
    setup.receiver.text_headers = true;
    for (condition, is_warning, expected) in [
        (
            "field: v, operator: eq, value: 1.10",
            true,
            "put it in quotes",
        ),
        (
            "field: v, operator: in, value: [a, 12e3]",
            true,
            "is read as a number",
        ),
        ("field: v, operator: eq, value: true", true, "always text"),
        ("field: v, operator: in, value: []", true, "never holds"),
        ("field: v, operator: gt, value: true", false, "has no order"),
        (
            "field: v, operator: eq, value: [a]",
            false,
            "`operator: in`",
        ),
        ("field: v, operator: in, value: a", false, "must be a list"),
        ("field: v, operator: eq", false, "`value` is missing"),
        (
            "field: v, operator: eq, value: ",
            false,
            "`value` is missing",
        ),
        (
            "field: v, operator: contain, value: a",
            false,
            "did you mean `contains`?",
        ),
        (
            "field: v, operator: regex, value: '('",
            false,
            "unclosed group",
        ),
        ("field: '$..v', operator: exists", false, "several values"),
        ("operator: exists", false, "`field` is missing"),
    ] {
        let problems = setup.read(&resolver(condition)).1;
        assert_has(&problems, expected);
        assert_eq!(
            (problems.lines().count(), problems.contains("warning:")),
            (1, is_warning),
            "{problems}"
        );
    }
}
