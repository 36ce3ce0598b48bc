use fearless_simd::{Level, Simd};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

use super::document::KEPT_PAYLOAD_BYTES_MAX;
use super::path::Step;
use super::*;
use crate::message::Value;

fn look_up(buffers: &mut Buffers, payload: &[u8], path: &Path) -> Result<Option<Json>, Flaw> {
    let mut document = Document::new(buffers, 8);
    let found = document.get(payload, path).map(|value| match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => serde_json::Number::from_i128(number).unwrap().into(),
        Value::Float(number) => number.into(),
        Value::Text(_) => value.as_str().unwrap().into(),
        Value::Json(text) => serde_json::from_slice(text).unwrap(),
        Value::Bytes(_) => panic!("JSON has no bytes"),
    });
    let found = document.take_flaw().map_or(Ok(found), Err)?;
    assert_eq!(document.has(payload, path), found.is_some());
    Ok(found)
}

fn get(payload: impl AsRef<[u8]>, path: &str) -> Result<Option<Json>, Flaw> {
    look_up(
        &mut Buffers::default(),
        payload.as_ref(),
        &Path::parse(path).unwrap(),
    )
}

#[test]
fn paths_find_their_values() {
    for (payload, path, expected) in [
        (r#"{"a":{"x-y":[1,2,3]}}"#, "$.a.x-y[-1]", "3"),
        (r#"{"a b":{"'":true}}"#, r#"$[ 'a b' ] ["'"]"#, "true"),
        (r#"{"\u00e9":"\n"}"#, "$.é", r#""\n""#),
        (r#"{"😀":null}"#, r"$['\uD83D\ude00']", "null"),
        (r#"{"a":{"b":1},"c":0,"a":{"b":2}}"#, "$.a.b", "2"),
        (
            r#"{"a": [{}, [], {"b": [1.5]}]}"#,
            "$.a",
            r#"[{},[],{"b":[1.5]}]"#,
        ),
        ("\u{feff}{\"a\":1}", "$.a", "1"),
        ("21.5", "$", "21.5"),
        (" \"on\"\r\n", "$", r#""on""#),
    ] {
        assert_eq!(
            get(payload, path),
            Ok(Some(expected.parse().unwrap())),
            "{path}"
        );
    }
    for path in ["$.b", "$[0]", "$.a[1]", "$.a[-2]", "$.a['0']", "$.a[0].c"] {
        assert_eq!(get(r#"{"a":[1]}"#, path), Ok(None), "{path}");
    }
}

#[test]
fn other_queries_are_refused_with_the_place_and_the_fix() {
    for (path, expected) in [
        ("$..a", "character 3, wildcards"),
        ("$.a[*]", "name one"),
        ("$.a[0:2]", "name one"),
        ("$.a[0,1]", "name one"),
        ("$[?@.a]", "name one"),
        ("$.a.0", "`$.a[0]`"),
        ("$.a b", "`$['a b']`"),
        ("$.", "a name after"),
        ("$a", "`header.$name`"),
        ("$[a]", "a quoted name"),
        ("$[01]", "leading zero"),
        ("$[-0]", "leading zero"),
        ("$[9007199254740992]", "2^53"),
        ("$['a", "closing quote"),
        ("$['a'", "`]` is missing"),
        (r"$['\ud800']", "in pairs"),
        (r#"$['\"']"#, "the escapes are"),
    ] {
        let error = Path::parse(path).unwrap_err();
        assert!(error.contains(expected), "{path}: {error}");
    }
}

#[test]
fn what_no_path_reads_need_not_be_valid() {
    let payloads: [&[u8]; 6] = [
        b"{\"a\":1,\"b\":\"\xb0C\"}",
        b"{\"a\":1}\0",
        br#"{"b":NaN,"a":1,"c":[nan,-inf,0x1f]}"#,
        br#"{"a":1,}"#,
        br#"{"b":"\ud800","a":1}"#,
        br#"{"\q":0,"a":1,"\q":0}"#,
    ];
    for payload in payloads {
        assert_eq!(
            get(payload, "$.a"),
            Ok(Some(1.into())),
            "{}",
            payload.escape_ascii()
        );
    }
}

#[test]
fn a_value_that_is_read_must_be_valid_and_the_payload_must_balance() {
    let payloads: [&[u8]; 17] = [
        b"",
        b"\xff\x00",
        br#"{"a":1"#,
        br#"{"a":1} x"#,
        br#"{"a":1}{"a":1}"#,
        br#"{"a":1,"b":[}]"#,
        b"{\"a\":\"\xff\"}",
        b"{\"a\":1\0}",
        b"{\"a\":true\0}",
        br#"{"a":NaN}"#,
        br#"{"a":}"#,
        br#"{"a":1 "b":2}"#,
        br#"{"a":[1,]}"#,
        br#"{'a':1}"#,
        br#"{a:1}"#,
        br#"{"a":0123456789012345678901234567890}"#,
        br#"{"a":1e999,"b":"\"#,
    ];
    for payload in payloads {
        assert_eq!(
            get(payload, "$.a"),
            Err(Flaw::NotJson),
            "{}",
            payload.escape_ascii()
        );
    }
}

#[test]
fn numbers_out_of_range_keep_their_digits_and_spoil_nothing_else() {
    for wide in [
        "123456789012345678901234567890",
        "18446744073709551616",
        "-9223372036854775809",
        "-1.5E+999",
    ] {
        let payload = format!(r#"{{"s":"\"{wide}\n","wide":{wide},"max":18446744073709551615}}"#);
        assert_eq!(get(&payload, "$.wide"), Ok(Some(wide.into())));
        assert_eq!(get(&payload, "$.s"), Ok(Some(format!("\"{wide}\n").into())));
        assert_eq!(get(&payload, "$.max"), Ok(Some(u64::MAX.into())));
        assert_eq!(get(wide, "$"), Ok(Some(wide.into())));
    }
}

#[test]
fn the_depth_limit_is_exact_and_follows_its_caller() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let mut buffers = Buffers::default();
    for limit in [8, 1, 5000] {
        assert!(Document::new(&mut buffers, limit).is_sound(nested(limit).as_bytes()));
        let mut document = Document::new(&mut buffers, limit);
        assert!(!document.is_sound(nested(limit + 1).as_bytes()));
        assert_eq!(document.take_flaw(), Some(Flaw::TooDeep));
    }
}

#[test]
fn buffers_are_kept_unless_a_huge_payload_grew_them() {
    let mut buffers = Buffers::default();
    for (length, is_kept) in [
        (100_000, true),
        (KEPT_PAYLOAD_BYTES_MAX, false),
        (70_000, true),
    ] {
        let payload = format!("\"é{}\"", "x".repeat(length));
        assert!(Document::new(&mut buffers, 8).is_sound(payload.as_bytes()));
        buffers.trim();
        assert_eq!(buffers.decoder.copy.capacity() > 0, is_kept);
    }
}

/// Few names, so that paths hit and keys repeat. The last is longer than a block.
const NAMES: [&str; 5] = [
    "a",
    "b",
    "é\"\n",
    "a\",\"b",
    "0123456789012345678901234567890123456789012345678901234567890123456789",
];

/// One for each instruction set that this host has, and the portable one.
fn buffers_of_each_level() -> impl Iterator<Item = Buffers> {
    let best = Level::new();
    let mut levels = vec![Level::fallback(), Level::baseline(), best];
    #[cfg(target_arch = "x86_64")]
    levels.extend(best.as_avx2().map(|simd| simd.level()));
    levels.into_iter().map(|level| {
        let mut buffers = Buffers::default();
        buffers.outline.level = level;
        buffers
    })
}

#[test]
fn escapes_and_keys_are_found_wherever_a_block_ends() {
    for mut buffers in buffers_of_each_level() {
        for (padding, backslashes) in
            (0..130).flat_map(|padding| [0, 1, 2, 40].map(|count| (padding, count)))
        {
            let trap = "\\".repeat(backslashes) + r#"","a":{["#;
            let text = format!(
                r#"{}{{"\u0062":[0,{}],"a":7,"c":{{"a":0}}}}"#,
                " ".repeat(padding),
                Json::from(&*trap)
            );
            for (path, expected) in [("$.a", Json::from(7)), ("$.b[1]", Json::from(&*trap))] {
                let found = look_up(&mut buffers, text.as_bytes(), &Path::parse(path).unwrap());
                assert_eq!(found, Ok(Some(expected)), "{text}");
            }
        }
    }
}

fn name() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&NAMES[..])
}

fn json_text() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        any::<u64>().prop_map(Json::from),
        any::<i32>().prop_map(|eighths| Json::from(f64::from(eighths) / 8.0)),
        prop::collection::vec(any::<char>(), 0..8).prop_map(|text| String::from_iter(text).into()),
    ];
    scalar
        .prop_map(|scalar| scalar.to_string())
        .prop_recursive(4, 48, 5, |inner| {
            let member = (name(), inner.clone())
                .prop_map(|(name, value)| format!("{}: {value}", Json::from(name)));
            prop_oneof![
                prop::collection::vec(inner, 0..5)
                    .prop_map(|items| format!("[{}]", items.join(", "))),
                prop::collection::vec(member, 0..5)
                    .prop_map(|members| format!("{{{}}}", members.join(","))),
            ]
        })
}

/// Compares the lookup of `path`, and of every path below it that hits or just misses.
fn assert_agrees(buffers: &mut Buffers, text: &str, path: &str, expected: Option<&Json>) {
    let parsed = Path::parse(path).unwrap();
    assert_eq!(
        look_up(buffers, text.as_bytes(), &parsed),
        Ok(expected.cloned()),
        "{path}"
    );
    let Some(parent) = expected else { return };
    for name in NAMES {
        assert_agrees(
            buffers,
            text,
            &format!("{path}[{}]", Json::from(name)),
            parent.get(name),
        );
    }
    let length = parent.as_array().map_or(0, Vec::len);
    for index in 0..=length {
        assert_agrees(
            buffers,
            text,
            &format!("{path}[{index}]"),
            parent.get(index),
        );
    }
    if !parsed
        .steps
        .iter()
        .any(|step| matches!(step, Step::Index(..0)))
    {
        for back in 1..=length + 1 {
            let item = length.checked_sub(back).and_then(|index| parent.get(index));
            assert_agrees(buffers, text, &format!("{path}[-{back}]"), item);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9535), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn lookup_agrees_with_serde_json(text in json_text()) {
        for mut buffers in buffers_of_each_level() {
            assert_agrees(&mut buffers, &text, "$", Some(&text.parse().unwrap()));
        }
    }

    #[test]
    fn damaged_text_can_be_read_whole_only_if_serde_json_says_so(
        text in json_text(),
        place: prop::sample::Index,
        byte in prop::sample::select(&b"\0\n \"\\,:[]{}-.0e9x"[..]),
    ) {
        let mut payload = text.into_bytes();
        *place.get_mut(&mut payload) = byte;
        let is_json = str::from_utf8(&payload).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        for path in ["$.a.b", "$[0][-1]", "$.b[1]"] {
            // What comes of these is open, but they must not panic.
            let _ = Document::new(&mut Buffers::default(), 64).get(&payload, &Path::parse(path).unwrap());
        }
        let is_read = Document::new(&mut Buffers::default(), 64).raw(&payload, &Path::parse("$").unwrap()).is_some();
        prop_assert!(is_read == is_json || payload.ends_with(b"\0"));
    }
}
