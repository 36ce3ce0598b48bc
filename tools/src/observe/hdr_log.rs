//! `--hdr-log`: latencies as an HdrHistogram interval log.
//!
//! The engine's histograms only grow. Each interval is the difference of two snapshots, so the
//! intervals add up to exactly what the engine recorded, however late this thread runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow};
use crossbeam_channel::{Receiver, Sender, select};
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::observe::metrics::Stage;
use shardbridge_shards::{EngineHandle, Latencies, Snapshot};

use super::latency::hlog::{self, Totals};
use super::latency::{Part, Unavailable};
use crate::base::failure::Usage;

const INTERVAL: Duration = Duration::from_secs(1);

/// A log file with its header, before the engine runs.
pub(crate) struct HdrLog {
    path: PathBuf,
    file: File,
    started: Instant,
}

/// A log that gets an interval every second.
pub(crate) struct Recording {
    last: Sender<Snapshot>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl HdrLog {
    /// Creates or empties the file.
    pub fn create(path: &Path, settings: &Settings) -> anyhow::Result<Self> {
        if !settings.record_latency {
            return Err(Usage(format!("--hdr-log: {}", Unavailable::NotRecorded)).into());
        }
        let create = || {
            let mut file = File::create(path)?;
            hlog::write_header(&mut file, SystemTime::now())?;
            io::Result::Ok(file)
        };
        Ok(Self {
            file: create().with_context(|| unwritable(path))?,
            path: path.to_owned(),
            started: Instant::now(),
        })
    }

    /// Starts writing intervals. A write that fails ends the log, and routing goes on.
    pub fn record(self, engine: EngineHandle) -> anyhow::Result<Recording> {
        let (last, lasts) = crossbeam_channel::bounded(1);
        let record = move || {
            (self.write_intervals(&engine, &lasts))
                .with_context(|| unwritable(&self.path))
                .inspect_err(|error| tracing::error!("{error:#}; the latency log ends here"))
        };
        let thread = std::thread::Builder::new()
            .name("hdr-log".into())
            .spawn(record)
            .context("cannot start the latency log's thread")?;
        Ok(Recording { last, thread })
    }

    fn write_intervals(
        &self,
        engine: &EngineHandle,
        lasts: &Receiver<Snapshot>,
    ) -> anyhow::Result<()> {
        let ticks = crossbeam_channel::tick(INTERVAL);
        let (mut logged, mut start) = (Logged::default(), Duration::ZERO);
        loop {
            let (snapshot, is_last) = select! {
                recv(ticks) -> _ => (engine.snapshot(), false),
                recv(lasts) -> last => (last.unwrap_or_default(), true),
            };
            let end = self.started.elapsed();
            // One write, so that a reader who follows the file sees whole intervals.
            let mut lines = Vec::new();
            hlog::write_interval(
                &mut lines,
                &logged.advance(snapshot),
                start..end,
                Totals::Written,
            )?;
            (&self.file).write_all(&lines)?;
            if is_last {
                return Ok(());
            }
            start = end;
        }
    }
}

impl Recording {
    /// Writes the last interval, from the snapshot of the stopped engine.
    pub fn finish(self, snapshot: Snapshot) -> anyhow::Result<()> {
        // If the thread has given up, joining it says why.
        let _ = self.last.send(snapshot);
        (self.thread.join()).map_err(|_| anyhow!("the latency log's thread panicked"))?
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the latency log {}", path.display())
}

/// What the intervals so far add up to, for each histogram of the engine.
#[derive(Default)]
struct Logged(BTreeMap<(usize, String), ByStage>);

type ByStage = Vec<(Stage, Latencies)>;

impl Logged {
    /// What has been recorded since the last call. A shard that does not answer keeps its account.
    fn advance(&mut self, snapshot: Snapshot) -> Vec<Part> {
        let mut parts = Vec::new();
        for (shard, answer) in snapshot.shards.into_iter().enumerate() {
            for route in answer.routes {
                let logged = self.0.entry((shard, route.id.clone())).or_default();
                for (stage, total) in &route.latency {
                    let earlier = logged.iter().find(|(logged, _)| logged == stage);
                    parts.push(Part {
                        route: route.id.clone(),
                        stage: *stage,
                        shard,
                        latencies: earlier
                            .map_or_else(|| total.clone(), |(_, earlier)| total.since(earlier)),
                    });
                }
                *logged = route.latency;
            }
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use shardbridge_shards::{RouteSnapshot, ShardSnapshot};

    use super::*;

    /// One route, with each shard's values. `None` is a shard that has ended.
    fn added(logged: &mut Logged, shards: [Option<&[u64]>; 2]) -> u64 {
        let route = |values: &[u64]| {
            let latency = (!values.is_empty()).then_some((Stage::Routing, Latencies::of(values)));
            RouteSnapshot {
                latency: latency.into_iter().collect(),
                ..RouteSnapshot::default()
            }
        };
        let shards = shards.map(|values| ShardSnapshot {
            routes: values.map(route).into_iter().collect(),
            ..ShardSnapshot::default()
        });
        let parts = logged.advance(Snapshot {
            shards: shards.into(),
        });
        parts.iter().map(|part| part.latencies.count()).sum()
    }

    #[test]
    fn a_shard_that_ends_before_the_others_is_counted_once() {
        let logged = &mut Logged::default();
        assert_eq!(added(logged, [Some(&[1, 2]), Some(&[3])]), 3);
        assert_eq!(added(logged, [None, Some(&[3, 4])]), 1);
        assert_eq!(added(logged, [Some(&[1, 2, 5]), Some(&[3, 4])]), 1);
    }

    #[test]
    fn a_histogram_that_starts_anew_is_counted_whole() {
        let logged = &mut Logged::default();
        assert_eq!(added(logged, [Some(&[1, 2]), Some(&[3, 4])]), 4);
        assert_eq!(added(logged, [Some(&[]), Some(&[3])]), 1);
        assert_eq!(added(logged, [Some(&[1, 2]), Some(&[3])]), 2);
    }
}
