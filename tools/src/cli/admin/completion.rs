//! What Tab offers: keywords, and the names that bridges already use.

use std::collections::BTreeSet;

use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use shardbridge_core::bridges::{Bridge, Kind};

use crate::control::bridge_editor::Bridges;

pub(super) struct Completion<'a>(pub Bridges<'a>);

impl Completer for Completion<'_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(complete(&line[..cursor], || {
            self.0.list().unwrap_or_default()
        }))
    }
}

impl Hinter for Completion<'_> {
    type Hint = String;
}
impl Highlighter for Completion<'_> {}
impl Validator for Completion<'_> {}
impl Helper for Completion<'_> {}

/// Where the last word of `typed` starts, and what it can become.
fn complete(typed: &str, bridges: impl FnOnce() -> Vec<Bridge>) -> (usize, Vec<String>) {
    let before = typed.trim_end_matches(|character: char| !character.is_whitespace());
    let word = &typed[before.len()..];
    let lower = before.to_ascii_lowercase();
    let earlier = Vec::from_iter(lower.split_whitespace());
    let keywords = |words: &[&str]| Vec::from_iter(words.iter().map(|word| word.to_string()));
    let offered = match (&earlier[..], word.split_once('=')) {
        _ if typed.matches('"').count() % 2 == 1 => Vec::new(),
        (_, Some((key @ ("source" | "target"), value))) if value.contains(':') => {
            let ends = bridges().into_iter().map(|bridge| match key {
                "source" => bridge.source,
                _ => bridge.target,
            });
            ends.map(|end| format!("{key}={end} ")).collect()
        }
        (_, Some((key @ ("source" | "target"), _))) => Kind::ALL
            .map(|kind| format!("{key}={}:", kind.name()))
            .into(),
        ([], _) => keywords(&["create ", "delete ", "show ", "commit", "help", "exit"]),
        (["create" | "delete"], _) => keywords(&["bridge "]),
        ([verb @ ("create" | "delete"), "bridge", given @ ..], _) => {
            let all = ["source=", "target=", "selector=\"", "consume=true"];
            let mut keys = keywords(&all[..if *verb == "create" { 4 } else { 2 }]);
            keys.retain(|key| !given.iter().any(|word| word.starts_with(key)));
            keys
        }
        (["show"], _) => keywords(&["bridge ", "bridges", "topic ", "queue "]),
        (["show", "bridge"], _) => keywords(&["topic ", "queue "]),
        (["show", "bridges"], _) => keywords(&["type=topic ", "type=queue "]),
        (["show", kind] | ["show", "bridge", kind], _) => {
            let sources = bridges().into_iter().map(|bridge| bridge.source);
            let own = sources.filter(|source| source.kind().name() == *kind);
            own.map(|source| source.name().into()).collect()
        }
        _ => Vec::new(),
    };
    let fitting = BTreeSet::from_iter(offered.into_iter().filter(|offer| offer.starts_with(word)));
    (before.len(), fitting.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use shardbridge_core::bridges::BridgesFile;

    use super::*;

    #[test]
    fn keywords_and_known_names_are_offered_in_their_places() {
        let file = BridgesFile::parse("[topic:Å.1]\nqueue=Q1\nqueue=Q2".as_bytes()).unwrap();
        for (typed, completed) in [
            ("cr", &["create "][..]),
            ("SHOW br", &["SHOW bridge ", "SHOW bridges"]),
            ("show topic ", &["show topic Å.1"]),
            ("show bridge queue ", &[]),
            (
                "delete bridge source=topic:Å.1 ",
                &["delete bridge source=topic:Å.1 target="],
            ),
            ("create bridge source=t", &["create bridge source=topic:"]),
            ("target=queue:Q", &["target=queue:Q1 ", "target=queue:Q2 "]),
            ("create bridge selector=\"a = s", &[]),
        ] {
            let bridges = || file.bridges().map(|(_, bridge)| bridge.clone()).collect();
            let (start, offers) = complete(typed, bridges);
            let lines =
                Vec::from_iter(offers.iter().map(|offer| [&typed[..start], offer].concat()));
            assert_eq!(lines, completed);
        }
    }
}
