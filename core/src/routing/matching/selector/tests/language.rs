//! What selectors mean.

use super::*;
use crate::message::Property;

#[test]
fn logic_follows_the_truth_tables() {
    let envelope = with_headers(&[("t", true.into()), ("f", false.into())]);
    for (left, right, and, or) in [
        ("t", "t", True, True),
        ("t", "f", False, True),
        ("t", "u", Unknown, True),
        ("f", "t", False, True),
        ("f", "f", False, False),
        ("f", "u", False, Unknown),
        ("u", "t", Unknown, True),
        ("u", "f", False, Unknown),
        ("u", "u", Unknown, Unknown),
    ] {
        assert_all(&envelope, false, and, &[&format!("{left} AND {right}")]);
        assert_all(&envelope, false, or, &[&format!("{left} OR {right}")]);
    }
    for (text, truth) in [("NOT t", False), ("NOT f", True), ("NOT u", Unknown)] {
        assert_all(&envelope, false, truth, &[text]);
    }
}

#[test]
fn the_specifications_examples_hold() {
    let texts = |values: &[&'static str]| values.iter().map(|text| Value::from(*text)).collect();
    let numbers = |values: &[i64]| values.iter().map(|number| Value::from(*number)).collect();
    let cases: [(&str, Vec<Value<'_>>, Vec<Value<'_>>); 7] = [
        (
            "BETWEEN 15 AND 19",
            numbers(&[15, 17, 19]),
            numbers(&[14, 20]),
        ),
        (
            "IN ('UK', 'US', 'France')",
            texts(&["UK", "France"]),
            texts(&["Peru", "uk"]),
        ),
        ("LIKE ('12%')", texts(&["12", "123"]), texts(&["312"])),
        ("LIKE '12%3'", texts(&["123", "12993"]), texts(&["1234"])),
        (
            "LIKE 'l_se'",
            texts(&["lose", "l\nse", "l😀se"]),
            texts(&["loose", "lse"]),
        ),
        (r"LIKE '\_%' ESCAPE '\'", texts(&["_foo"]), texts(&["bar"])),
        (r"LIKE '.*\[%'", texts(&[".*\\[\n"]), texts(&["a["])),
    ];
    for (test, inside, outside) in cases {
        let (plain, negated) = (format!("p {test}"), format!("p NOT {test}"));
        for (values, truth) in [
            (inside, True),
            (outside, False),
            (vec![Value::Null], Unknown),
        ] {
            for value in values {
                let envelope = with_headers(&[("p", value)]);
                assert_all(&envelope, false, truth, &[&plain]);
                assert_all(&envelope, false, !truth, &[&negated]);
            }
        }
    }
    let car = message(r#"{"properties":{"type":"car"},"headers":{"color":"blue","weight":2501}}"#);
    assert_all(
        &car,
        false,
        True,
        &["JMSType = 'car' AND color = 'blue' AND weight > 2500"],
    );
}

#[test]
fn precedence_and_literals_are_javas() {
    let selectors = [
        "",
        " \t\r\n\x0c",
        "TRUE OR TRUE AND FALSE",
        "NOT (NOT FALSE AND FALSE)",
        "not 1 = 2",
        "1 + 2 * 3 = 7",
        "(1 + 2) * 3 = 9",
        "10 - 3 - 2 = 5",
        "24 / 4 / 2 = 3",
        "2 - -3 = +5",
        "-(1 + 1) = - + 2",
        "2 BETWEEN 0 + 1 AND 3 AND tRuE",
        "(1 < 2) = TRUE",
        "TRUE <> FALSE",
        "7. = 7",
        ".5 = 0.5",
        "7E3 = 7000",
        "-57.9E2 = -5790",
        "25e-1 = 2.5",
        "0x10 = 16",
        "0x1e+1 = 31",
        "0X1Fl = 31",
        "010 = 8",
        "09.5 = 9.5",
        "0 = 00",
        "5L = 5",
        "0b101 = 5",
        "1_000__000 = 1e6",
        "1d / 2 = .5F",
        "0.1f <> 0.1",
        "0x1.8p1 = 3",
        "0x1p-1074 = 4.9e-324",
        "0xFFFFFFFFFFFFFFFFL = -1",
        "-9223372036854775808 < 9223372036854775807",
        "'it''s' <> 'its'",
        "'' = ''",
    ];
    assert_all(&Envelope::default(), false, True, &selectors);
}

#[test]
fn numbers_are_promoted_and_overflow_as_in_java() {
    let envelope = with_headers(&[
        ("least", i64::MIN.into()),
        ("unsigned", u64::MAX.into()),
        ("nan", f64::NAN.into()),
    ]);
    let holding = [
        "7 / 2 = 3",
        "-7 / 2 = -3",
        "7 / 2.0 = 3.5",
        "7 / 2 * 2.0 = 6",
        "1 / 0.0 > 1e308",
        "1 / -(0.0) < 0",
        "least / -1 = least",
        "-least = least",
        "least * 2 = 0",
        "least - 1 = 9223372036854775807",
        "9007199254740993 <> 9007199254740992",
        "9007199254740993 = 9007199254740992.0",
        "unsigned > 9223372036854775807",
        "unsigned + 1 > 1e19",
        "nan <> nan",
    ];
    assert_all(&envelope, false, True, &holding);
    assert_all(
        &envelope,
        false,
        False,
        &["nan = nan", "nan <= 1", "nan NOT BETWEEN 1 AND 2"],
    );
    assert_all(
        &envelope,
        false,
        Unknown,
        &["1 / 0 = 1", "NOT unsigned / 0 = 1"],
    );
}

#[test]
fn identifiers_keep_their_case_and_may_be_quoted() {
    let names = [
        "$a_1", "größe", "€", "名前", "x-tenant", "and", "a\"b", "android",
    ];
    let envelope = with_headers(&names.map(|name| (name, "it's".into())));
    for name in [
        "$a_1",
        "größe",
        "€",
        "名前",
        r#""x-tenant""#,
        r#""and""#,
        r#""a""b""#,
        "android",
    ] {
        assert_all(&envelope, false, True, &[&format!("{name}='it''s'")]);
    }
    assert_all(
        &envelope,
        false,
        True,
        &["Android IS NULL", "android is not null"],
    );
}

#[test]
fn null_is_unknown_and_unlike_types_are_false() {
    let mut envelope = message(r#"{"headers":{"s":"2","s2":"3","n":2,"b":true,"z":null}}"#);
    envelope.push_header("raw", Value::Bytes(b"2"));
    let unknown = [
        "u = 1",
        "u <> 'a'",
        "u = u",
        "z = z",
        "u + 1 > 0",
        "-u < 0",
        "s + u = 1",
        "n BETWEEN u AND 3",
        "(u = 1) = TRUE",
    ];
    assert_all(&envelope, false, Unknown, &unknown);
    let unlike = [
        "s > 1",
        "s = 2",
        "s <> 2",
        "n = '2'",
        "n <> '2'",
        "b = 1",
        "b <> 'true'",
        "s + 1 = 3",
        "s + 1 <> 3",
        "n IN ('2')",
        "n NOT IN ('3')",
        "n LIKE '%'",
        "n NOT LIKE 'a'",
        "s < s2",
        "s NOT BETWEEN 5 AND 6",
        "b >= b",
        "s",
        "raw = '2'",
        "raw = raw",
        "n BETWEEN u AND 1",
    ];
    assert_all(&envelope, false, False, &unlike);
    let holding = [
        "z IS NULL",
        "raw IS NOT NULL",
        "NOT s = 2",
        "s <> s2",
        "'2' = s",
        "2.0 = n",
    ];
    assert_all(&envelope, false, True, &holding);
}

#[test]
fn coerce_text_reads_headers_as_what_they_spell() {
    let envelope =
        message(r#"{"headers":{"a":"007","b":"7","c":"10.5","t":"TRUE","w":"x","n":7}}"#);
    let holding = [
        "a = 7",
        "7 = a",
        "a = n",
        "a = '007'",
        "a <> b",
        "b < c",
        "b / 2 = 3",
        "-c = -10.5",
        "c BETWEEN b AND 11",
        "t",
        "t <> FALSE",
        "t = 'TRUE'",
        "a LIKE '00_'",
    ];
    assert_all(&envelope, true, True, &holding);
    let failing = [
        "a = '7'",
        "n = '7'",
        "n + 0 = '7'",
        "w > 1",
        "w <> 1",
        "t = 1",
        "w",
    ];
    assert_all(&envelope, true, False, &failing);
}

#[test]
fn jms_fields_prefer_the_property_then_the_header_then_the_default() {
    let headers = r#""headers":{"JMSMessageID":"h","JMSCorrelationID":"h","JMSType":"h",
        "JMSTimestamp":1,"JMSPriority":1,"JMSDeliveryMode":"PERSISTENT"}"#;
    let native = r#""id":"i","subject":"s","properties":{"correlation_id":"c","type":"t",
        "timestamp":5,"priority":9,"durable":false}"#;
    let all = compiled(
        "JMSMessageID = JMSCorrelationID OR JMSType = '' OR JMSTimestamp = JMSPriority \
        OR JMSDeliveryMode = JMSType",
        false,
    );
    let values = |line: &str| {
        let seen = all.seen(&message(line));
        let values = seen
            .split(", ")
            .map(|pair| pair.split_once(" = ").unwrap().1);
        values.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        values(&format!("{{{native},{headers}}}")),
        r#""i" "c" "t" 5 9 "NON_PERSISTENT""#
    );
    assert_eq!(
        values(&format!("{{{headers}}}")),
        r#""h" "h" "h" 1 1 "PERSISTENT""#
    );
    assert_eq!(values("{}"), r#"NULL NULL NULL NULL 4 "NON_PERSISTENT""#);

    let mut envelope = message(r#"{"subject":"s","headers":{"JMSDeliveryMode":2}}"#);
    envelope.set_property(Property::CorrelationId, Value::Bytes(b"ID1"));
    let holding = [
        "JMSType = 's'",
        "JMSDeliveryMode = 'PERSISTENT'",
        "JMSCorrelationID IN ('ID1')",
    ];
    assert_all(&envelope, false, True, &holding);
}

#[test]
fn only_equalities_that_must_hold_are_offered_to_the_index() {
    let offered = |text: &str| {
        let found = compiled(text, false).necessary_equalities();
        let found = found
            .iter()
            .map(|(name, literals)| format!("{name} {literals:?}"));
        found.collect::<Vec<_>>().join("; ")
    };
    assert_eq!(
        offered("a = 'x' AND q > 1 AND (5 = b AND c) AND (d IN ('z', 'y') OR d = -1.5)"),
        r#"a [Text("x")]; b [Int(5)]; c [Bool(true)]; d [Text("y"), Text("z"), Float(-1.5)]"#
    );
    for text in [
        "",
        "a <> 'x'",
        "NOT a = 'x'",
        "a NOT IN ('x')",
        "a = 'x' OR b = 'x'",
        "a = 1 OR a > 5",
        "a = b",
        "a + 1 = 2",
        "a LIKE 'x%'",
        "(a = 1) = FALSE",
    ] {
        assert_eq!(offered(text), "", "{text}");
    }
}

#[test]
fn the_longest_chains_need_no_stack() {
    let chains = || {
        let envelope = with_headers(&[("n", 1_i64.into()), ("t", true.into())]);
        for (link, end) in [
            ("t AND ", "t"),
            ("n=0 OR ", "t"),
            ("n+", "n>9999"),
            ("n*", "n=1"),
        ] {
            let text = link.repeat((SIZE_BYTES_MAX - end.len()) / link.len()) + end;
            let selector = compiled(&text, false);
            assert_eq!(selector.evaluate(&envelope), True, "{link}");
        }
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(chains).unwrap().join().unwrap();
}

#[test]
fn patterns_that_make_others_backtrack_finish() {
    let text = "a".repeat(20_000);
    let envelope = with_headers(&[("p", text.as_str().into())]);
    for part in ["%a", "%a_"] {
        let pattern = part.repeat(1000);
        assert_all(
            &envelope,
            false,
            False,
            &[&format!("p LIKE '{pattern}%b%'")],
        );
        assert_all(&envelope, false, True, &[&format!("p LIKE '{pattern}%'")]);
    }
}

#[test]
fn jmsx_fields_see_the_group_and_the_user() {
    let envelope = message(
        r#"{"properties":{"group_id":"g","user_id":"u"},"headers":{"JMSXUserID":"forged"}}"#,
    );
    assert_all(
        &envelope,
        false,
        True,
        &["JMSXGroupID = 'g'", "JMSXUserID = 'u'", "JMSXAppID IS NULL"],
    );
}
