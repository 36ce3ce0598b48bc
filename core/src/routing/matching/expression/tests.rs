//! Expressions as users write them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::fuzzing::Cel;
use crate::line;
use crate::message::Limits;
use crate::message::json::BodyBuffers;
use crate::syntax::{Report, Section, parse_yaml_as_written};

const MESSAGE: &str = r#"{"source": "hall/4/lathe", "subject": "s", "properties": {"reply_to": "back", "priority": 4},
    "headers": {"qty": "12", "x-id": "a b", "raw": {"$base64": "AP8="}},
    "payload": {"c": 21, "f": 1.10, "name": "Zoë", "on": true, "none": null, "t": "2026-03-01T10:00:00+01:00",
    "readings": [{"v": 1}, {"v": 2.5}, {"w": 0}], "id": 123456789012345678901234567890, "m": {"a": 1, "b": [2]}}}"#;

fn value_in(envelope: &Envelope, text: &str) -> String {
    let report = Report::new("f");
    let node =
        parse_yaml_as_written(json!({"expr": text}).to_string().as_bytes(), &report).unwrap();
    let setting = Section::root(&node, &report).get("expr").unwrap();
    let Some(expression) = Expression::read(&setting, &ReceiverPlan::default()) else {
        return report.finish()[0].to_string();
    };
    let (mut buffers, limits) = (BodyBuffers::default(), Limits::default());
    (buffers.terms.unix_ms, buffers.terms.work_left) = (1_800_000_000_123, 1 << 20);
    let shown = |value: Value<'_>| match value {
        Value::Json(json) => String::from_utf8_lossy(json).into(),
        other => describe(Some(other)),
    };
    expression
        .value(
            envelope,
            &mut Body::new(&mut buffers, &limits),
            false,
            shown,
        )
        .unwrap_or_else(|cause| format!("fails: {cause}"))
}

fn value(text: &str) -> String {
    value_in(
        &line::parse(MESSAGE.replace('\n', " ").as_bytes()).unwrap(),
        text,
    )
}

#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    let wrong = cases
        .iter()
        .map(|(text, expected)| (text, value(text), expected))
        .filter(|(_, found, expected)| found != **expected);
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn variables_give_the_parts_of_the_message() {
    assert_values(&[
        (
            "[levels[1], levels[-1], size(levels), source, subject]",
            r#"["4","lathe",3,"hall/4/lathe","s"]"#,
        ),
        (
            "[headers['x-id'], headers['x' + '-id'], 'qty' in headers, has(headers.no), headers.raw]",
            r#"["a b","a b",true,false,"AP8="]"#,
        ),
        (
            "[properties.reply_to, properties['priority'], size(properties)]",
            r#"["back",4,3]"#,
        ),
        ("now", r#""2027-01-15T08:00:00.123Z""#),
        (
            "{'f': payload.f, 'id': payload.id, 'm': payload.m, ?'no': payload.?no}",
            r#"{"f":1.10,"id":123456789012345678901234567890,"m":{"a":1,"b":[2]}}"#,
        ),
        (
            "[has(payload.none), has(payload.no.deeper), payload.?no.orValue(7), payload['m'][string('b')][0]]",
            "[true,false,7,2]",
        ),
        ("payload.no + 1", r#"fails: "payload.no" is missing"#),
    ]);
}

#[test]
fn numbers_mix_and_a_message_loses_no_remainder() {
    assert_values(&[
        (
            "[payload.c * 1.8 + 32, payload.c / 2, payload.c / 7, payload.c % 4, -payload.c]",
            "[69.80000000000001,10.5,3,1,-21]",
        ),
        (
            "[7 / 2, int(payload.c) / 2, 7 / 2.0, -7 % 3, 2u + 3]",
            "[3,10,3.5,-1,5]",
        ),
        (
            "[headers.qty * 2, headers.qty > 9, headers.qty > '9', headers.qty == 12.0, 1 == 1.0]",
            "[24,true,true,true,true]",
        ),
        (
            "[math.round(payload.c * 1.8 + 32, 1), math.floor(-1.5), math.abs(-2), math.greatest([1, '3', 2.5]), math.least(2, 1)]",
            "[69.8,-2,2,3,1]",
        ),
        (
            "[math.bitAnd(12, 10), math.bitShiftRight(256, 4), math.pow(2, 3), int('7'), int(-2.9), double(2)]",
            "[8,16,8.0,7,-2,2.0]",
        ),
        ("payload.c / 0", "fails: it divides by zero"),
        (
            "payload.c * 9223372036854775807",
            "fails: the result is no integer of up to 64 bits",
        ),
        ("payload.name > 5", r#"fails: `>` cannot take "Zoë" and 5"#),
        (
            "payload.name + payload.c",
            r#"fails: `+` cannot take "Zoë" and 21; to join them, write `string(…)`"#,
        ),
    ]);
}

#[test]
fn text_time_and_encodings_have_their_functions() {
    assert_values(&[
        (
            "[size(payload.name), payload.name.upperAscii(), payload.name.substring(1), payload.name.charAt(2), 'ëa'.indexOf('a')]",
            r#"[3,"ZOë","oë","ë",1]"#,
        ),
        (
            "['a,b'.split(','), ' a '.trim(), 'aXbX'.replace('X', '-'), 'aXbX'.replace('X', '-', 1), [1, 'a'].join('/')]",
            r#"[["a","b"],"a","a-b-","a-bX","1/a"]"#,
        ),
        (
            "['%s is %.1f%% %d %x'.format(['a', 2, 3, 255]), source.matches(r'^hall/\\d'), string(payload.m)]",
            r#"["a is 2.0% 3 ff",true,"{\"a\":1,\"b\":[2]}"]"#,
        ),
        (
            "[timestamp(payload.t) + duration('90m'), timestamp(1.5), fromUnixMillis(1000), int(timestamp(payload.t))]",
            r#"["2026-03-01T10:30:00Z","1970-01-01T00:00:01.5Z","1970-01-01T00:00:01Z",1772355600]"#,
        ),
        (
            "[now.getHours(), now.getHours('+05:30'), now.getMonth(), now.strftime('%Y/%m/%d'), now - payload.t > duration('24h')]",
            r#"[8,13,0,"2027/01/15",true]"#,
        ),
        (
            "[base64.encode('hi'), string(base64.decode('aGk')), hex.encode(headers.raw), url.encode('a b/+'), json.decode('{\"a\": 1}').a]",
            r#"["aGk=","hi","00ff","a%20b%2F%2B",1]"#,
        ),
    ]);
}

#[test]
fn macros_and_logic_pass_over_what_does_not_decide() {
    assert_values(&[
        (
            "payload.readings.filter(r, has(r.v)).map(r, r.v * 2)",
            "[2,5.0]",
        ),
        (
            "[payload.readings.exists(r, r.w == 0), payload.readings.all(r, r.v > 1), [1, 2].exists_one(n, n > 1)]",
            "[true,false,true]",
        ),
        (
            "[payload.m.map(k, k), [1, 2].map(a, a > 1, [3].map(b, a + b)).flatten(), [1, 2.5].sum()]",
            r#"[["a","b"],[5],3.5]"#,
        ),
        (
            "[payload.no > 1 || payload.on, payload.no > 1 && !payload.on, payload.on ? 1 : payload.no]",
            "[true,false,1]",
        ),
        (
            "[payload.m == {'b': [2.0], 'a': 1}, 2 in payload.m.b, 'a' in payload.m, payload.none == null, type(payload.c) == int]",
            "[true,true,true,true,true]",
        ),
        ("!(payload.no > 1)", r#"fails: "payload.no" is missing"#),
    ]);
}

#[test]
fn a_mistake_is_refused_with_its_column_and_its_fix() {
    let (deep, long) = (
        "(".repeat(5000) + "1" + &")".repeat(5000),
        "1+".repeat(5000) + "1",
    );
    for (text, column, fix) in [
        ("paylod.a", 1, "did you mean `payload`"),
        ("'é' + celsius", 7, "write `payload.celsius`"),
        ("payload.a > 1 and payload.b", 15, "write `&&`"),
        ("'é' == payload.a = 1", 18, "write `==`"),
        ("not payload.a", 5, "write `!(…)`"),
        ("$.a > 1", 1, "`payload.a.b`"),
        ("payload.a > 1,000", 14, "without separators"),
        ("payload.a == “x”", 14, "curly quotes"),
        ("payload.a >", 12, "ends too early"),
        ("now()", 4, "without brackets"),
        ("round(payload.a)", 6, "did you mean `math.round`"),
        ("payload.a.toUpperCase()", 22, "did you mean `upperAscii`"),
        ("size(1, 2)", 5, "must be 1"),
        ("payload.a == 1 || 'b'", 19, "never true or false"),
        ("properties.replyto", 11, "reply_to"),
        ("source[1]", 7, "`levels[1]`"),
        ("{a: 1}", 2, "needs quotes"),
        ("source.matches('(')", 15, "no regular expression"),
        ("duration('soon')", 9, "cannot take"),
        ("now.getHours('Mars/Olympus')", 13, "time zone"),
        (&deep, 1, "nests more than 32"),
        (&long, 1, "nests more than 32"),
    ] {
        let found = value(text);
        assert!(
            found.contains(&format!("column {column} of `expr`")) && found.contains(fix),
            "{text:.40}: {found}"
        );
    }
}

#[test]
fn only_what_is_named_must_be_json_and_work_is_bounded() {
    let unclean = Envelope::new(&b"{\"a\": [{\"v\": 1, \"w\": NaN}], \"b\": \"\xb0\"}\0"[..]);
    assert_eq!(value_in(&unclean, "payload.a.map(r, r.v)"), "[1]");
    assert_eq!(
        value_in(&unclean, "payload.a.map(r, r.w)"),
        "fails: the payload cannot be read"
    );
    assert_eq!(
        value_in(&Envelope::new("0097.5\r\n"), "[payload, payload > 90]"),
        r#"["0097.5",true]"#
    );

    let large = Envelope::new(json!({"n": vec![0; 2000], "s": "x".repeat(5000)}).to_string());
    for text in [
        "payload.n.all(a, payload.n.all(b, true))",
        "payload.s.replace('x', payload.s)",
        "[payload.s].map(s, payload.n.map(n, s))",
    ] {
        assert_eq!(
            value_in(&large, text),
            "fails: it takes too much work",
            "{text}"
        );
    }
}

fn comparisons() -> impl Strategy<Value = String> {
    let field = prop::sample::select(&["payload.a", "payload.b", "headers.h", "source"][..]);
    let literal = prop::sample::select(
        &[
            "5", "5.0", "-1", "'5'", "'x'", "'true'", "'[5]'", "''", "true", "null",
        ][..],
    );
    let operator = prop::sample::select(&["==", "!=", "<", ">=", "in", "has"][..]);
    let leaf = (field, operator, literal, any::<bool>()).prop_map(
        |(field, operator, literal, is_flipped)| match operator {
            "in" => format!("{field} in [{literal}, 'y']"),
            "has" => format!("{field}.hasValue()"),
            _ if is_flipped => format!("{literal} {operator} {field}"),
            _ => format!("{field} {operator} {literal}"),
        },
    );
    leaf.prop_recursive(2, 4, 2, |inner| {
        (inner.clone(), "&&|\\|\\|", inner)
            .prop_map(|(left, join, right)| format!("({left} {join} {right})"))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_lowered_when_agrees_with_the_machine(text in comparisons()) {
        let expression = Cel::parse(&text).unwrap();
        for value in [json!(5), json!(5.0), json!("5"), json!("05"), json!("x"), json!(""), json!(true), json!("true"), json!(null), json!([5])] {
            let line = json!({"source": value.as_str().unwrap_or("y"), "headers": {"h": value}, "payload": {"a": value}});
            let [matches, is_true] = expression.verdicts(&line::parse(line.to_string().as_bytes()).unwrap());
            prop_assert_eq!(matches, is_true, "{}", line);
        }
    }
}
