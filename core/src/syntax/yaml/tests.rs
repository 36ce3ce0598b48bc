//! YAML as people save it, and as it should never be.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{FILE_BYTES_MAX, parse_yaml};
use crate::syntax::{Content, Node, Report};

fn variable(name: &str) -> Option<String> {
    let value = match name {
        "HOST" => "broker".into(),
        "EMPTY" => String::new(),
        "SLY" => "x\nb: ${HOST}".into(),
        "BIG" => "x".repeat(1 << 20),
        _ => return None,
    };
    Some(value)
}

fn parse(yaml: impl AsRef<[u8]>) -> (Option<Node>, Vec<String>) {
    let report = Report::new("f");
    let root = parse_yaml(yaml.as_ref(), &report, &variable);
    (
        root,
        report.finish().iter().map(ToString::to_string).collect(),
    )
}

fn outline(node: &Node) -> String {
    match &node.content {
        Content::Scalar(_) if node.is_null() => "~".into(),
        Content::Scalar(scalar) if scalar.quoted => format!("'{}'", scalar.text),
        Content::Scalar(scalar) => scalar.text.clone(),
        Content::List(items) => format!(
            "[{}]",
            items.iter().map(outline).collect::<Vec<_>>().join(" ")
        ),
        Content::Map(entries) => {
            let entries = entries
                .iter()
                .map(|(key, value)| format!("{}={}", outline(key), outline(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(" "))
        }
    }
}

#[track_caller]
fn assert_one_error(yaml: impl AsRef<[u8]>, place: &str, phrase: &str) {
    let (_, errors) = parse(yaml);
    assert!(
        errors.len() == 1
            && errors[0].starts_with(&format!("f:{place}"))
            && errors[0].contains(phrase),
        "expected {place} and {phrase:?} in {errors:#?}"
    );
    assert!(!errors[0].contains("secret"), "{errors:?}");
}

#[test]
fn documents_are_read_as_meant() {
    for (yaml, expected) in [
        ("", "{}"),
        ("# nothing\n", "{}"),
        ("\u{feff}a: 1\r\nb: |\r\n  x\r\n  y\r\n", "{a=1 b='x\ny\n'}"),
        ("a: 1\rb: 2\r", "{a=1 b=2}"),
        ("---\na: 1\n...\n---\n", "{a=1}"),
        ("a:\t1\t# tabs between words\n", "{a=1}"),
        ("{\n\t\"a\": [1, \"2\"]\n}", "{'a'=[1 '2']}"),
        (
            "a: [007, no, 1.10, ~, 'null']",
            "{a=[007 no 1.10 ~ 'null']}",
        ),
        ("7: a\n007: b\nno: c\nfalse: d", "{7=a 007=b no=c false=d}"),
        (
            "a: [!!str 1, ! 2, !!int '3', !!str null]",
            "{a=['1' '2' 3 'null']}",
        ),
        ("a: &x [1]\nb: *x\nc: &x 2\nd: *x", "{a=[1] b=[1] c=2 d=2}"),
        (
            "[&a {x: 1, y: 1}, &b {y: 2, z: 2}, {<<: [*a, *b], x: 3}]",
            "[{x=1 y=1} {y=2 z=2} {x=3 y=1 z=2}]",
        ),
        ("'<<': 1", "{'<<'=1}"),
        ("a: tcp://${HOST}:${PORT:-1883}", "{a=tcp://broker:1883}"),
        ("a: ${EMPTY:-x}${EMPTY}\nb: ${EMPTY}", "{a=x b=}"),
        ("a: ${NONE:-out/{region}/x}", "{a=out/{region}/x}"),
        ("a: $${HOST} $HOST $$ {$.x}", "{a=${HOST} $HOST $$ {$.x}}"),
        ("a: ${SLY}", "{a=x\nb: ${HOST}}"),
        ("${HOST}: 1 # ${NONE}", "{${HOST}=1}"),
    ] {
        let (root, errors) = parse(yaml);
        assert_eq!(errors, [""; 0], "{yaml:?}");
        assert_eq!(outline(&root.unwrap()), expected);
    }
}

#[test]
fn mistakes_get_their_place_and_fix_and_show_no_value() {
    for (yaml, place, phrase) in [
        ("a:\n\tb: 1", "2:", "spaces, not tabs"),
        ("a:\n  b: 1\n \tc: 1", "3:", "spaces, not tabs"),
        ("a:\n  b: 1\n c: 1", "3:2", "line the entry up"),
        ("a: 1\n  b: 1", "2:", "line the key up"),
        ("- address: {x}/y", "1:15", "holds `{` in quotes"),
        ("address: {x}/{y}", "1:13", "holds `{` in quotes"),
        ("- {address: a/{x}}", "1:15", "holds `{` in quotes"),
        ("a: {b: ${HOST}}", "1:9", "holds `{` in quotes"),
        ("a: [1, 2\nb: 1", "2:", "closes"),
        ("a: 'secret\nb: 1", "", "quote is closed"),
        ("a: \"C:\\secret\"", "1:", "backslash"),
        ("- id:\u{a0}x\n  b: 1", "1:6", "no-break space"),
        (
            "a:\n  b: 1\n\u{a0} c:\n  - d\n e: 1",
            "3:1",
            "no-break space",
        ),
        ("```yaml\na: 1\n```", "1:1", "code fence"),
        ("a: *secret", "1:4", "`*` is text"),
        ("a: &secret\nb: 1", "", "`&` is text"),
        ("a: !secret", "1:", "`!` is text"),
        ("a: @secret", "1:4", "in quotes"),
        ("a: &x [*x]", "1:8", "inside the value"),
        ("é: 1\nb: 2\n'é': 3", "3:1", "`é` is already on line 1"),
        ("<<: {a: 1}\n<<: {b: 1}", "2:1", "<<: [*a, *b]"),
        ("<<: secret", "1:1", "takes a map"),
        ("[a]: 1", "1:1", "a key must be a single value"),
        ("a: 1\n---\nb: 2", "3:1", "second YAML document"),
        ("a: 1\r\nbé: \0\nc: 1", "2:5", "U+0000"),
        ("a: x${NONE}", "1:4", "NONE is not set; set it"),
        ("a: x${secret", "1:4", "has no `}`"),
        ("a: ${secret!}", "1:4", "`$${`"),
        ("a: ${A:-${B}}", "1:4", "another variable"),
    ] {
        assert_one_error(yaml, place, phrase);
    }
}

#[test]
fn other_encodings_are_named() {
    for text in ["\u{feff}a: 1", "a: 1"] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = text.encode_utf16().flat_map(to_bytes).collect();
            assert_one_error(bytes, "1:1", "UTF-16; save it as UTF-8");
        }
    }
    assert_one_error(b"a: 1\nb: caf\xe9\n", "2:7", "not valid UTF-8");
}

#[test]
fn size_depth_and_expansion_are_bounded() {
    assert_one_error(vec![b' '; FILE_BYTES_MAX + 1], "1:1", "16 MiB");
    assert_one_error("- ".repeat(100_000), "1:", "128 levels");
    assert_one_error("[".repeat(100_000), "1:", "levels");
    assert_one_error(format!("a: {}", "${BIG}".repeat(100_000)), "1:4", "16 MiB");

    let chain = |first: &str, levels: usize, uses: usize| {
        let level = |number| {
            format!(
                "- &a{} [{}]\n",
                number + 1,
                format!("*a{number}, ").repeat(uses)
            )
        };
        format!(
            "- &a0 {first}\n{}",
            (0..levels).map(level).collect::<String>()
        )
    };
    assert_one_error(chain("x", 200, 1), "", "128 levels");
    assert_one_error(chain(&"x".repeat(10_000), 9, 10), "", "256 MiB");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_a_tree_or_an_error(
        pieces in prop::collection::vec(prop::sample::select(&[
            "a", "é", ": ", "- ", "? ", "\n", "\r", "  ", "\t", "[", "]", "{", "}", ",", "&x ", "*x", "<<", "!", "!!str ",
            "'", "\"", "\\", "|", ">", "#", "%", "---", "...", "${", "$", "HOST", ":-", "\u{feff}",
        ][..]), 0..20),
    ) {
        let (root, errors) = parse(pieces.concat());
        prop_assert!(root.is_some() || !errors.is_empty());
    }
}
