//! Syntax errors in the words of someone who edits a config. They never quote the file, as the
//! faulty line may hold a password.

use saphyr_parser::{Marker, ScanError};

use super::{Fatal, text};
use crate::syntax::Position;

/// Fixes for the parser's complaints, by a phrase of each. The first that fits is given.
const FIXES: &[(&str, &str)] = &[
    (
        "unknown anchor",
        "define the anchor with `&name` above, or put the value in quotes if its `*` is text",
    ),
    (
        "anchor or alias",
        "put a value that starts with `*` or `&` in quotes",
    ),
    (" tag", "put a value that starts with `!` in quotes"),
    ("handle", "put a value that starts with `!` in quotes"),
    (
        "escape",
        "double each backslash, or put the value in single quotes",
    ),
    (
        "hexadecimal",
        "double each backslash, or put the value in single quotes",
    ),
    (
        "trailing content",
        "put the whole value in quotes, and double a single quote inside single quotes",
    ),
    ("quoted scalar", "check that the quote is closed"),
    (
        "block scalar",
        "put a value that starts with `>` or `|` in quotes, or indent the lines below it alike",
    ),
    (
        "unexpected character",
        "put a value that starts with `@`, `%` or a backtick in quotes",
    ),
    (
        "mapping values",
        "line the key up with its neighbours, and put a value that holds `: ` in quotes",
    ),
    ("flow", "check the commas, and that each `[` and `{` closes"),
    ("bracket", "check that each `]` and `}` has its opening"),
    ("simple key", "write each key as `key: value`"),
    ("recursion", "nest fewer levels of `[` and `{`"),
    (
        "illegal placement",
        "check the commas, and that each `[` and `{` closes",
    ),
    ("byte order mark", "remove the invisible character U+FEFF"),
];

pub(super) fn position(marker: &Marker) -> Position {
    Position::new(marker.line() as u32, marker.col() as u32 + 1)
}

pub(super) fn explain(error: &ScanError, text: &str) -> Fatal {
    let marker = error.marker();
    let mut lines_so_far = text::lines(text).zip(1..).take(marker.line());
    if let Some(fatal) = lines_so_far.find_map(|(line, number)| pasted(line, number)) {
        return fatal;
    }
    let line = text::lines(text)
        .nth(marker.line().saturating_sub(1))
        .unwrap_or_default();
    let complaint = error.info();
    let message = format!(
        "invalid YAML: {}; {}",
        match complaint.split_once(": `") {
            Some((without_character, _)) => without_character,
            None => complaint,
        },
        fix(complaint, line, marker.col())
    );
    let mut position = position(marker);
    // For this complaint the parser points at the value above the tab.
    if complaint.ends_with("found a tab") {
        let mut later = text::lines(text).zip(1..).skip(marker.line());
        if let Some((_, line)) = later.find(|(line, _)| is_indented_with_tab(line)) {
            position = Position::new(line, 1);
        }
    }
    Fatal(position, message)
}

/// What text from a web page or a chat brings along. The parser stumbles over it only later.
fn pasted(line: &str, number: u32) -> Option<Fatal> {
    let content = line.trim_start_matches([' ', '-']);
    let after_key = content
        .split_once(':')
        .filter(|_| !content.starts_with('#'))
        .map(|(_, rest)| rest);
    let (rest, message) = if line.starts_with("```") {
        (
            line,
            "this is a Markdown code fence; remove it and the closing one",
        )
    } else {
        let rest = [Some(content), after_key]
            .into_iter()
            .flatten()
            .find(|rest| rest.starts_with('\u{a0}'))?;
        (
            rest,
            "this is a no-break space (U+00A0); replace it with an ordinary space",
        )
    };
    let column = line[..line.len() - rest.len()].chars().count() as u32 + 1;
    Some(Fatal(
        Position::new(number, column),
        format!("invalid YAML: {message}"),
    ))
}

fn is_indented_with_tab(line: &str) -> bool {
    line.trim_start_matches(' ').starts_with('\t') && !line.trim_start().is_empty()
}

fn fix(complaint: &str, line: &str, column: usize) -> &'static str {
    let offset = line.char_indices().nth(column).map(|(offset, _)| offset);
    let (before, after) = line.split_at(offset.unwrap_or(line.len()));
    let follows_braces = before.trim_end().ends_with('}') && !after.is_empty();
    let braces_in_a_word = after.starts_with('{') && !before.trim().is_empty();
    if is_indented_with_tab(line) || complaint.split(' ').any(|word| word.starts_with("tab")) {
        "indent with spaces, not tabs"
    } else if (follows_braces && !after.starts_with([']', '}'])) || braces_in_a_word {
        "put a value that holds `{` in quotes, as in `address: \"{region}/events\"`"
    } else {
        FIXES
            .iter()
            .find(|(phrase, _)| complaint.contains(phrase))
            .map_or("line the entry up with its neighbours", |(_, fix)| fix)
    }
}
