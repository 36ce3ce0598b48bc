//! Notices a shard that no longer takes its turns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use crossbeam_channel::{RecvTimeoutError, Sender};
use shardbridge_shards::Pulse;

use crate::base::lock;

const BEAT: Duration = Duration::from_secs(1);
/// Beats are counted and no clock is read, so a process that was suspended as a whole is not stuck.
const MISSED_BEATS_MAX: u32 = 10;

/// Its thread ends when it is dropped.
pub(super) struct Watchdog {
    stuck: Arc<Mutex<Vec<usize>>>,
    _until_dropped: Sender<()>,
}

impl Watchdog {
    pub fn spawn(mut pulse: Pulse) -> anyhow::Result<Self> {
        let stuck = Arc::<Mutex<Vec<usize>>>::default();
        let verdict = stuck.clone();
        let (_until_dropped, dropped) = crossbeam_channel::bounded(0);
        let watch = move || {
            while dropped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                let silent = (pulse.beat().into_iter().enumerate())
                    .filter(|(_, missed)| *missed >= MISSED_BEATS_MAX);
                let now: Vec<_> = silent.map(|(shard, _)| shard).collect();
                let before = std::mem::replace(&mut *lock(&verdict), now.clone());
                log_changes(&before, &now);
            }
        };
        let thread = std::thread::Builder::new().name("watchdog".into());
        thread
            .spawn(watch)
            .context("cannot start the watchdog's thread")?;
        Ok(Self {
            stuck,
            _until_dropped,
        })
    }

    /// Their numbers. It never waits for a shard.
    pub fn stuck_shards(&self) -> Vec<usize> {
        lock(&self.stuck).clone()
    }
}

fn log_changes(before: &[usize], now: &[usize]) {
    let silence = BEAT * MISSED_BEATS_MAX;
    for shard in now.iter().filter(|shard| !before.contains(shard)) {
        tracing::error!(
            "shard {shard} has not answered for {silence:?}; restart the router if this lasts"
        );
    }
    for shard in before.iter().filter(|shard| !now.contains(shard)) {
        tracing::info!("shard {shard} answers again");
    }
}
