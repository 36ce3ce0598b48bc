//! A process's guard: the key that keeps others off its sessions, whatever becomes of its lease.
//!
//! etcd can end a lease early: a leader that was stuck revokes, on its return, every lease that it
//! saw no renewal of. So a guard has no lease, and only the replicas' own clocks end it:
//!
//! 1. An owner's fences last for less than `wait` from a request that found its guard undoubted.
//! 2. Any replica may mark a guard as doubted, and the owner clears the mark if it is alive.
//! 3. Whoever has seen the same mark for `wait` deletes the guard, as its fences must have ended.
//!
//! Nothing is written while all is well, for by default etcd keeps every revision for ever.

use std::time::Duration;

use super::words::{escape, unescape};

const VERSION: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Guard {
    /// How long a doubt must stand.
    pub wait: Duration,
    pub is_doubted: bool,
    /// The [`lock_id`](super::Identity::lock_id) of its process.
    pub lock_id: String,
    /// Those that its process may have a fence for, sorted.
    pub sessions: Vec<String>,
}

impl Guard {
    pub fn encode(&self) -> String {
        let state = if self.is_doubted {
            "doubted"
        } else {
            "standing"
        };
        let (wait_ms, lock_id) = (self.wait.as_millis(), escape(&self.lock_id));
        let mut lines = vec![format!("{VERSION} {state} {wait_ms} {lock_id}")];
        lines.extend(self.sessions.iter().map(|session| escape(session)));
        lines.join("\n")
    }

    /// `None` if it is damaged, or of another version.
    pub fn decode(text: &str) -> Option<Self> {
        let mut lines = text.split('\n');
        let words: Vec<_> = lines.next()?.split(' ').collect();
        let [VERSION, state, wait_ms, lock_id] = words[..] else {
            return None;
        };
        Some(Self {
            wait: Duration::from_millis(wait_ms.parse::<u32>().ok()?.into()),
            is_doubted: state == "doubted",
            lock_id: unescape(lock_id),
            sessions: lines.map(unescape).collect(),
        })
    }

    pub fn covers_any(&self, group: &[String]) -> bool {
        group.iter().any(|session| self.sessions.contains(session))
    }
}
