//! The one route that every case runs, and what the cases wait for.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use serde_json::json;
use shardbridge_tests::{Config, Router, wait_for};

use super::message::Message;
use super::peer::{Site, Source, Target};

/// How long a case watches that nothing happens. A message's attempts would be used up many times over.
pub const QUIET: Duration = Duration::from_millis(400);

pub const WRONG_PASSWORD: &str = "not-the-password";

/// The route `main`, whose receiver `in` and sender `out` are on stdio until a peer replaces them.
pub fn config() -> Config {
    Config::new(json!({
        "bridge": {"id": "test", "shutdown_timeout": "10m"},
        "sessions": [],
        "receivers": [{"id": "in", "transport": "stdio"}],
        "senders": [{"id": "out", "transport": "stdio"}],
        "bindings": [{"id": "forward", "sender_id": "out"}],
        "routes": [{
            "id": "main",
            "receiver_id": "in",
            "bindings": ["forward"],
            // Here the source's acknowledgement shows what the sender has reported.
            "delivery_mode": "direct_hold",
            "policy": {"max_replay_attempts": 2, "backoff": {"initial": "10ms", "max": "20ms"}},
        }],
    }))
}

/// Starts two peers.
pub fn peers<S: Source, T: Target>() -> (S, T) {
    let site = Site::new();
    (S::start(&site), T::start(&site))
}

pub fn config_between(source: &impl Source, target: &impl Target) -> Config {
    target.sender(source.receiver(config()))
}

pub fn router_between(source: &impl Source, target: &impl Target) -> Router {
    Router::new(config_between(source, target))
}

#[track_caller]
pub fn wait_for_messages(target: &impl Target, count: usize) -> Vec<Message> {
    wait_for(&format!("{count} messages at the target"), || {
        Some(target.received()).filter(|received| received.len() >= count)
    })
}

/// Waits until each of the numbers has arrived, and returns all that have, sorted and with their repeats.
#[track_caller]
pub fn wait_for_numbers(target: &impl Target, numbers: Range<usize>) -> Vec<usize> {
    wait_for(&format!("the messages {numbers:?} at the target"), || {
        let mut arrived = Vec::from_iter(target.received().iter().map(Message::number));
        arrived.sort_unstable();
        let distinct = BTreeSet::from_iter(&arrived);
        let is_complete = numbers.clone().all(|number| distinct.contains(&number));
        is_complete.then_some(arrived)
    })
}
