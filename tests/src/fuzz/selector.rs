//! Selectors obey three-valued logic. An input is a text header's value, and below it a selector.

use shardbridge_core::fuzzing::ThreeValuedSelector as Selector;
use shardbridge_core::message::{Envelope, Property, Value};

use super::{FuzzTarget, assert_printable, fields, owned};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "selector",
    check,
    seeds: || owned(SEEDS),
    tokens: b"AND OR NOT BETWEEN IN LIKE ESCAPE IS NULL TRUE FALSE <> <= >= ( ) '' \"t\" '%_' \
        JMSType JMSPriority JMSDeliveryMode JMSMessageID JMSTimestamp 0x 1e308 0x1p-3 1_0L \
        9223372036854775807 -9223372036854775808 \xc3\xa9 \xf0\x9f\x98\x80",
};

const SEEDS: &[&str] = &[
    "eu\nt = 'eu' AND (i > 3 OR NOT b)",
    "12\nt + 1 BETWEEN -i * 2 AND f / 0.5e1",
    "a_é%\nt LIKE 'a!__%' ESCAPE '!' OR t NOT LIKE '%x_y%z'",
    "it's\nt IN ('it''s', 'b') AND missing IS NULL AND \"n\" IS NOT NULL",
    "true\nt = TRUE AND JMSPriority >= 0x4 AND JMSType <> 'x' AND u - 1 < min / -1",
];

fn check(input: &[u8]) -> bool {
    let [Ok(value), Ok(text)] = fields(input).map(str::from_utf8) else {
        return false;
    };
    let messages = [message(value), Envelope::default()];
    let [strict, coercing] = [false, true].map(|coerce| obeys_logic(text, coerce, &messages));
    assert_eq!(strict, coercing, "`coerce_text` changes the syntax");
    strict
}

fn obeys_logic(text: &str, coerce_text: bool, messages: &[Envelope; 2]) -> bool {
    let selector = match Selector::parse(text, coerce_text) {
        Ok(selector) => selector,
        Err((column, message)) => {
            assert!((1..=text.chars().count() + 1).contains(&column));
            assert_printable(&message);
            return false;
        }
    };
    if text.trim_ascii().is_empty() {
        return false;
    }
    assert!(!selector.seen(&messages[0]).contains(char::is_control));
    let verdicts = |selector: &Selector| messages.each_ref().map(|each| selector.verdict(each));
    let own = verdicts(&selector);
    let laws = [
        (format!("NOT ({text})"), own.map(|is| is.map(|is| !is))),
        (format!("FALSE OR ({text}) AND TRUE"), own),
        (
            format!("({text}) OR NOT ({text})"),
            own.map(|is| is.and(Some(true))),
        ),
    ];
    for (law, expected) in laws {
        match Selector::parse(&law, coerce_text) {
            Ok(selector) => assert_eq!(verdicts(&selector), expected, "{law}"),
            Err((_, message)) => assert!(message.contains("the limit"), "{law}: {message}"),
        }
    }
    let conjuncts = selector.into_conjuncts();
    for (message, verdict) in messages.iter().zip(own) {
        let all_hold = conjuncts
            .iter()
            .all(|each| each.verdict(message) == Some(true));
        assert_eq!(all_hold, verdict == Some(true), "its conjuncts disagree");
    }
    true
}

fn message(text: &str) -> Envelope {
    let mut envelope = Envelope::default();
    let headers = [
        ("t", text.into()),
        ("i", 7_i64.into()),
        ("min", i64::MIN.into()),
        ("u", u64::MAX.into()),
        ("f", 2.5.into()),
        ("nan", f64::NAN.into()),
        ("b", true.into()),
        ("n", Value::Null),
        ("y", Value::Bytes(b"\xff")),
        ("j", Value::Json(b"[1]")),
    ];
    for (name, value) in headers {
        envelope.push_header(name, value);
    }
    envelope.set_property(Property::Subject, text);
    envelope
}
