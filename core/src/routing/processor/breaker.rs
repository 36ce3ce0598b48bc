//! `circuit_breaker`: it does nothing to a message, and only tunes how the engine probes a failing target.

use std::time::Duration;

use crate::syntax::{Key, Section, Shape};

pub(super) const FAILURE_THRESHOLD: Key =
    Key::new("failure_threshold", Shape::Ignored, BY_EVIDENCE);
pub(super) const SUCCESS_THRESHOLD: Key =
    Key::new("success_threshold", Shape::Ignored, BY_EVIDENCE);
pub(super) const MAX_PROBES: Key = Key::new("max_probes", Shape::Ignored, BY_EVIDENCE);

const BY_EVIDENCE: &str =
    "a target is probed while it takes nothing, and gets more as it takes more";

/// The longest wait between probes, if the entry gives one.
pub(super) fn read(entry: &Section<'_>) -> Option<Duration> {
    if let Some(key) = entry.get("key") {
        key.notice("`key` is ignored: each binding is judged by itself, and so is each address that the target refuses");
    }
    let setting = entry.get("reset_timeout")?;
    let timeout = setting.duration()?;
    if !(Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&timeout) {
        setting.error("`reset_timeout` must be from 1ms to a day; write a time such as `30s`");
    }
    Some(timeout)
}
