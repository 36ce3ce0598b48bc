//! Errors, warnings and limits.

use super::*;
use crate::syntax::{Report, Section, parse_yaml};

/// What loading the `selector` key of `yaml` reports, one problem a line.
fn problems(yaml: &str, text_headers: bool, coerce_text: bool) -> String {
    let report = Report::new("f");
    let node = parse_yaml(yaml.as_bytes(), &report, &|_| Some("'hunter2' !".into())).unwrap();
    let receiver = ReceiverPlan {
        text_headers,
        ..ReceiverPlan::default()
    };
    let setting = Section::root(&node, &report).get("selector").unwrap();
    let selector = Selector::read(&setting, coerce_text, &receiver);
    assert_eq!(selector.is_none(), report.has_errors());
    let problems: Vec<_> = report.finish().iter().map(ToString::to_string).collect();
    problems.join("\n")
}

#[test]
fn errors_point_at_the_cause_and_name_the_fix() {
    // `^` marks the place.
    for (marked, fix) in [
        ("p > ^'a'", "without quotes"),
        ("p BETWEEN ^'a' AND 'b'", "no order"),
        ("p BETWEEN 1 ^OR 2", "AND is missing"),
        ("^TRUE + 1 = 2", "truth value"),
        ("p IN (^1, 2)", "only strings"),
        ("p IN (^)", "only strings"),
        ("p IN ('a' ^'b')", "add `,`"),
        ("p IN ^'a'", "parentheses"),
        ("p LIKE ('a'^, 'b')", "one pattern"),
        ("p LIKE ^7", "single quotes"),
        ("p LIKE 'a' ESCAPE ^'ab'", "one character"),
        ("p LIKE ^'a!' ESCAPE '!'", "double it"),
        ("größe ^!= 1", "`<>`"),
        ("p ^== 1", "write `=`"),
        ("p ^&& q", "`AND`"),
        ("p = ^NULL", "IS NULL"),
        ("p IS ^TRUE", "only NULL"),
        ("p NOT ^NULL", "IS NOT NULL"),
        ("p = ^'a", "close it"),
        ("p = ^\"\"", "empty string"),
        ("p = ^‘a’", "plain quote"),
        ("p^\u{a0}= 1", "ordinary space"),
        ("^x-tenant IN ('a')", "double quotes"),
        ("mqtt^.topic = 'a'", "whole name"),
        ("^$.qty > 1", "`match`"),
        ("^like = 1", "double quotes"),
        ("p = 1 AND^ ", "value is missing"),
        ("p = 'a' OR ^'b'", "IN ("),
        ("^p + 1", "condition"),
        ("^(p = 1", "never closed"),
        ("p = 1^)", "closes nothing"),
        ("1 < p ^< 3", "BETWEEN"),
        ("upper^(p) = 'A'", "no functions"),
        ("p = 1 ^q = 2", "operator is missing"),
        ("p = ^08", "octal"),
        ("p = ^9223372036854775808", "64 bits"),
        ("p = -^9223372036854775809", "64 bits"),
        ("p = ^1e999", "range"),
        ("p = ^1e-99f", "range"),
        ("p = ^1.2.3", "no number"),
        ("p = ^1_.0", "no number"),
        ("p = ^0x", "no number"),
        ("^2fa = 'a'", "double quotes"),
    ] {
        let text = marked.replace('^', "");
        let error = Selector::parse(&text, false).err().expect(marked);
        let column = marked.chars().position(|found| found == '^').unwrap() + 1;
        assert_eq!(error.column(&text), column, "{marked}: {error}");
        assert!(error.message.contains(fix), "{marked}: {error}");
    }
}

#[test]
fn errors_point_into_the_file_where_the_text_stands_there_as_it_is() {
    assert_eq!(
        problems("selector: qty != 3", false, false),
        "f:1:15: column 5 of the selector (at \"!= 3\"): `!=` is no operator; write `<>`"
    );
    for (yaml, start) in [
        ("é: é\r\nselector: \"é != 3\" # why", "f:2:14: column 3 "),
        ("{é: é, selector: 'a != ''b'''}", "f:1:21: column 3 "),
        (
            "selector: a =",
            "f:1:14: column 4 of the selector (its end)",
        ),
        // After an anchor, an escape or a line break, only the value's start is known.
        ("selector: >\n  a != 3\n  OR b\n", "f:1:11: column 3 "),
        ("selector: &s '!'", "f:1:11: column 1 "),
        ("a: &s a != 3\nselector: *s", "f:1:4: column 3 "),
        ("selector: 'a = ''b'' !'", "f:1:11: column 9 "),
        ("selector: a\n  != 3", "f:1:11: column 3 "),
    ] {
        let found = problems(yaml, false, false);
        assert!(found.starts_with(start), "{yaml}: {found}");
    }
}

#[test]
fn errors_show_no_variable_and_no_control_character() {
    let found = problems("selector: a != ${SECRET}", false, false);
    assert!(
        found.contains("`<>`") && !found.contains("hunter2"),
        "{found}"
    );
    let found = problems(r#"selector: "a \e[2J""#, false, false);
    assert!(found.contains(r"\u{1b}[2J"), "{found}");
}

#[test]
fn typed_tests_of_text_headers_are_warned_of_once() {
    for text in [
        "q > 3 AND r > 3",
        "3 = q",
        "q <> 1.5",
        "q = TRUE",
        "NOT q",
        "q BETWEEN 1 AND 2",
        "q < r",
        "q + 1 = 2",
        "q = JMSPriority",
    ] {
        let yaml = format!("selector: {text}");
        let found = problems(&yaml, true, false);
        assert!(
            found.contains("warning") && found.contains("`coerce_text: true`"),
            "{text}"
        );
        assert_eq!(found.lines().count(), 1, "{found}");
        assert_eq!(
            problems(&yaml, true, true) + &problems(&yaml, false, false),
            ""
        );
    }
    for text in [
        "q = '3'",
        "q = r",
        "q IS NULL",
        "q LIKE '3%'",
        "JMSPriority > 4",
        "TRUE",
    ] {
        assert_eq!(problems(&format!("selector: {text}"), true, false), "");
    }
}

#[test]
fn slips_with_quotes_are_warned_of() {
    for (text, fix) in [
        ("x-tenant = 'a'", "double quotes"),
        ("region = \"eu\"", "single quotes"),
    ] {
        let found = problems(&format!("selector: {text}"), true, false);
        assert!(found.contains("warning") && found.contains(fix), "{found}");
        assert_eq!(found.lines().count(), 1, "{found}");
    }
    assert_eq!(problems("selector: a = \"x-b\"", true, false), "");
}

#[test]
fn the_limits_are_exact() {
    let refusal = |text: &str| Selector::parse(text, false).err().unwrap().message;
    let envelope = with_headers(&[("n", 1_i64.into())]);
    for (open, close) in [
        ("(", ")"),
        ("NOT ", ""),
        ("- ", ""),
        ("n=0 OR n=1 AND TRUE=(", ")"),
    ] {
        let nested = |depth| format!("{}n=1{}", open.repeat(depth), close.repeat(depth));
        assert_all(&envelope, false, True, &[&nested(128)]);
        assert!(refusal(&nested(129)).contains("limit of 128"));
    }
    let sized = |size_bytes: usize| format!("p LIKE '%{}%'", "_".repeat(size_bytes - 11));
    assert_all(
        &with_headers(&[("p", "a".into())]),
        false,
        False,
        &[&sized(64 << 10)],
    );
    assert!(refusal(&sized((64 << 10) + 1)).contains("64 KiB"));
}
