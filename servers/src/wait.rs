//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, because it only costs time when a test is failing anyway.
pub const DEADLINE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` has a value, and fails the test if the deadline comes first.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => panic!("waited {DEADLINE:?} for {what}"),
    }
}

/// Polls until `condition` holds, and fails the test if the deadline comes first.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Fails the test unless `condition` holds throughout `period`.
///
/// This is for promises about time itself, and for showing that something does not happen. A slow machine
/// makes it check less, and never makes it fail.
#[track_caller]
pub fn holds_for(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        assert!(
            condition(),
            "after {elapsed:?} it no longer holds that {what}"
        );
        if elapsed >= period {
            return;
        }
        sleep(POLL_INTERVAL);
    }
}

/// As [`wait_for`], for callers that describe a failure by the state at the deadline.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = probe();
        if value.is_some() || start.elapsed() > DEADLINE {
            return value;
        }
        sleep(POLL_INTERVAL);
    }
}
