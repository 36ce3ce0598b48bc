//! Paths read and write what serde_json does. An input is a path, and below it a payload.

use serde_json::Value as Json;
use serde_json::value::RawValue;
use shardbridge_core::fuzzing::JsonPath;
use shardbridge_core::message::Value;

use super::{FuzzTarget, assert_printable, fields, owned};

pub const TARGET: FuzzTarget = FuzzTarget {
    name: "path",
    check,
    seeds: || owned(SEEDS),
    tokens: b"$ .a [0] [-1] ['a'] [\"a\"] \\u0061 \\ud83d\\ude00 \\ud800 \\udc00 \\\\ \\\" \"a\": {} [] \
        null true false NaN \0 -0 1e999 0.1E-7 18446744073709551616 -9223372036854775809 \xef\xbb\xbf",
};

const SEEDS: &[&str] = &[
    "$.a.b[1]\n{\"a\": {\"b\": [1, -2.5e3, null]}, \"c\": true}",
    "$['a b'][-1]\n{\"a b\": 0, \"a\\u0020b\": [[], {\"x\": \"\\n\"}]}",
    "$[\"\\ud83d\\ude00\"].new-key\n\u{feff}{\"😀\": { } }",
    "$\n[123456789012345678901234567890, 18446744073709551615, \"é\", false]",
];

fn check(input: &[u8]) -> bool {
    let [text, payload] = fields(input);
    let Ok(Ok(path)) = str::from_utf8(text)
        .map(|text| JsonPath::parse(text).inspect_err(|message| assert_printable(message)))
    else {
        return false;
    };
    let steps = path.steps();
    let bracketed: String = steps.iter().map(|step| format!("[{step}]")).collect();
    assert_eq!(
        JsonPath::parse(&format!("${bracketed}")).as_ref(),
        Ok(&path)
    );

    let read = path.read(payload, |value| value.map(to_json));
    let (raw, spliced) = (path.raw(payload), path.splice(payload, b"[42]"));
    if serde_json::from_slice::<&RawValue>(without_bom(payload)).is_err() {
        // Only the value that is read must be JSON.
        assert_eq!(read.is_some(), raw.is_some());
        assert!(raw.is_none_or(|raw| serde_json::from_slice::<&RawValue>(raw).is_ok()));
        return false;
    }
    // Huge exponents, lone surrogates and deep nesting are JSON that serde_json makes no tree of.
    let Some(mut tree) = parse(payload) else {
        return false;
    };
    let expected = walk(&mut tree, &steps, false).cloned();
    assert_eq!(raw.and_then(parse), expected);
    match (&read, &expected) {
        (Some(Some(read)), Some(expected)) if is_same(read, expected) => {}
        (None, None) => {}
        _ => panic!("read {read:?} instead of {expected:?}"),
    }
    let is_writable = walk(&mut tree, &steps, true).map(|place| *place = vec![42].into());
    assert_eq!(spliced.is_some(), is_writable.is_some());
    if let Some(spliced) = spliced {
        assert_eq!(path.raw(&spliced), Some(&b"[42]"[..]));
        assert!(parse(&spliced) == Some(tree) || steps.len() > 120);
    }
    true
}

fn without_bom(payload: &[u8]) -> &[u8] {
    payload.strip_prefix(b"\xef\xbb\xbf").unwrap_or(payload)
}

fn parse(payload: &[u8]) -> Option<Json> {
    serde_json::from_slice(without_bom(payload)).ok()
}

fn walk<'a>(tree: &'a mut Json, steps: &[Json], makes_objects: bool) -> Option<&'a mut Json> {
    steps
        .iter()
        .try_fold(tree, |value, step| match (value, step) {
            (Json::Object(members), Json::String(name)) => {
                if makes_objects {
                    members.entry(name).or_insert(serde_json::json!({}));
                }
                members.get_mut(name)
            }
            (Json::Array(items), Json::Number(index)) => match index.as_i64()? {
                index @ 0.. => items.get_mut(index as usize),
                index => items.iter_mut().nth_back(!index as usize),
            },
            _ => None,
        })
}

fn to_json(value: Value<'_>) -> Option<Json> {
    match value {
        Value::Null => Some(Json::Null),
        Value::Float(number) => Some(number.into()),
        Value::Text(_) => Some(value.as_str().expect("text is UTF-8").into()),
        _ => {
            let mut text = Vec::new();
            value.write_text(&mut text);
            parse(&text)
        }
    }
}

fn is_same(read: &Json, expected: &Json) -> bool {
    // serde_json may be off in the last digit.
    let is_near = |read: Option<f64>| {
        (read.zip(expected.as_f64()))
            .is_some_and(|(read, own)| (read - own).abs() <= own.abs() * 1e-14 + 1e-300)
    };
    match (read, expected) {
        (Json::Array(read), Json::Array(own)) => {
            read.len() == own.len() && read.iter().zip(own).all(|(read, own)| is_same(read, own))
        }
        (Json::Object(read), Json::Object(own)) => {
            read.keys().eq(own.keys()) && own.iter().all(|(key, own)| is_same(&read[key], own))
        }
        // A number that fits no 64 bits is read as its text.
        (Json::String(digits), _) if expected.is_f64() => is_near(digits.parse().ok()),
        _ if expected.is_f64() => is_near(read.as_f64()),
        _ => read == expected,
    }
}
