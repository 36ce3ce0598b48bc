//! Selectors are written as text and messages as lines, as users write them.

mod diagnostics;
mod language;
mod properties;

use super::Truth::{False, True, Unknown};
use super::*;

fn message(line: &str) -> Envelope {
    crate::line::parse(line.as_bytes()).unwrap()
}

#[track_caller]
fn compiled(text: &str, coerce_text: bool) -> Selector {
    Selector::parse(text, coerce_text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[track_caller]
fn assert_all(envelope: &Envelope, coerce_text: bool, expected: Truth, selectors: &[&str]) {
    for text in selectors {
        assert_eq!(
            compiled(text, coerce_text).evaluate(envelope),
            expected,
            "{text}"
        );
    }
}

fn with_headers(headers: &[(&str, Value<'_>)]) -> Envelope {
    let mut envelope = Envelope::default();
    for (name, value) in headers {
        envelope.push_header(name, *value);
    }
    envelope
}
