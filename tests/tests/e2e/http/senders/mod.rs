//! The SSE and webhook senders. Their source is stdin, so a run ends exactly when all is settled.

mod batches;
mod options;
mod requests;
mod sse;
mod webhook;

use serde_json::{Value, json};
use shardbridge_tests::{Config, Router};

use crate::stdio::stdio_to_stdio;

fn config(options: Value) -> Config {
    stdio_to_stdio("{source}")
        .set("senders.out.transport", "http")
        .set("senders.out.options", options)
        .policy("backoff", json!({"initial": "10ms", "max": "50ms"}))
}

/// Gives a running router its whole input.
fn feed(router: &mut Router, lines: impl IntoIterator<Item = Value>) {
    let input: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
    router.process().write_stdin(&input);
}

/// Messages whose payloads count up, with `keys` sources in turn.
fn numbered(count: usize, keys: usize) -> impl Iterator<Item = Value> {
    (0..count)
        .map(move |number| json!({"source": format!("k{}", number % keys), "payload": number}))
}

#[track_caller]
fn finish(router: &mut Router) {
    assert_eq!(router.process().finish().code, Some(0));
}
