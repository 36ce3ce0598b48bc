//! Seeded tests on generated selectors.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// The textbook table: which starts of `text` the pattern so far matches. `!` escapes.
fn naive_like(pattern: &str, text: &str) -> bool {
    let text: Vec<_> = text.chars().collect();
    let mut matched: Vec<_> = (0..=text.len()).map(|length| length == 0).collect();
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        let plain = if symbol == '!' {
            symbols.next().unwrap()
        } else {
            symbol
        };
        matched = (0..=text.len())
            .map(|length| match symbol {
                '%' => matched[..=length].contains(&true),
                _ => {
                    length > 0
                        && matched[length - 1]
                        && (symbol == '_' || text[length - 1] == plain)
                }
            })
            .collect();
    }
    matched[text.len()]
}

#[track_caller]
fn assert_like_agrees(pattern: &str, text: &str) {
    let selector = compiled(&format!("p LIKE '{pattern}' ESCAPE '!'"), false);
    let truth = selector.evaluate(&with_headers(&[("p", text.into())]));
    assert_eq!(
        truth,
        naive_like(pattern, text).into(),
        "{pattern:?} {text:?}"
    );
}

fn joined(pieces: &'static [&'static str], count_max: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..count_max).prop_map(|pieces| pieces.concat())
}

/// Pieces of a pattern, each with text that it matches.
const MATCHING: &[(&str, &str)] = &[
    ("a", "a"),
    ("é", "é"),
    ("😀", "😀"),
    ("_", "a"),
    ("_", "€"),
    ("_", "\n"),
    ("!%", "%"),
    ("!!", "!"),
    ("%", ""),
    ("%", "aé"),
];

const FRAGMENTS: &[&str] = &[
    "a",
    "b",
    "é",
    "JMSType",
    " ",
    " AND ",
    " OR ",
    " NOT ",
    " BETWEEN ",
    " IN ",
    " LIKE ",
    " ESCAPE ",
    " IS ",
    " NULL ",
    "TRUE",
    "(",
    ")",
    ",",
    "'",
    "\"",
    "'a%'",
    "=",
    "<",
    ">",
    "+",
    "-",
    "*",
    "/",
    "0",
    "1",
    "0x",
    ".",
    "e",
    "p",
    "_",
    "f",
    "L",
    "9223372036854775807",
];

fn calculation() -> impl Strategy<Value = String> {
    let leaf = select(
        &[
            "a",
            "b",
            "u",
            "0",
            "-1",
            "0.0",
            "1e308",
            "-9223372036854775808",
        ][..],
    );
    leaf.prop_map(String::from)
        .prop_recursive(4, 16, 2, |inner| {
            (
                inner.clone(),
                select(&["+", "-", "*", "/", "/ -"][..]),
                inner,
            )
                .prop_map(|(left, operator, right)| format!("({left} {operator} {right})"))
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn like_agrees_with_the_naive_matcher(
        pattern in joined(&["a", "é", "_", "%", "%", "!_"], 8),
        text in joined(&["a", "a", "é", "è", "😀", "_", "\n"], 7),
    ) {
        assert_like_agrees(&pattern, &text);
    }

    #[test]
    fn long_patterns_agree_on_matches_and_near_misses(
        pieces in vec(select(MATCHING), 1..90),
        dropped in any::<prop::sample::Index>(),
    ) {
        let (pattern, mut text): (String, Vec<_>) = pieces.into_iter().unzip();
        assert_like_agrees(&pattern, &text.concat());
        text.remove(dropped.index(text.len()));
        assert_like_agrees(&pattern, &text.concat());
    }

    #[test]
    fn any_text_is_compiled_or_refused_at_a_place_in_it(
        text in prop_oneof![joined(FRAGMENTS, 8), vec(any::<char>(), 0..12).prop_map(String::from_iter)],
    ) {
        match Selector::parse(&text, true) {
            Ok(selector) if text.trim_ascii().is_empty() => {
                prop_assert_eq!(selector.evaluate(&Envelope::default()), True);
            }
            Ok(selector) => {
                let envelope = with_headers(&[("a", "1".into()), ("b", 2_i64.into())]);
                let negated = compiled(&format!("NOT ({text})"), true);
                prop_assert_eq!(negated.evaluate(&envelope), !selector.evaluate(&envelope));
            }
            Err(error) => prop_assert!(text.is_char_boundary(error.offset_bytes)),
        }
    }

    #[test]
    fn between_is_its_two_comparisons_whatever_the_arithmetic(
        [value, least, greatest] in [calculation(), calculation(), calculation()],
        (a, b) in (any::<i64>(), any::<u64>()),
    ) {
        let envelope = with_headers(&[("a", a.into()), ("b", b.into())]);
        let truth = |text: String| compiled(&text, false).evaluate(&envelope);
        prop_assert_eq!(
            truth(format!("{value} BETWEEN {least} AND {greatest}")),
            truth(format!("{value} >= {least} AND {value} <= {greatest}"))
        );
    }
}
