//! The shards' histograms in HdrHistogram's own formats.

mod hgrm;
pub(crate) mod hlog;

use std::time::{Duration, SystemTime};

use clap::builder::PossibleValuesParser;
use serde::{Deserialize, Serialize};
use shardbridge_shards::observe::metrics::Stage;
use shardbridge_shards::{Latencies, ShardSnapshot, Snapshot};

use self::hlog::Totals;
use super::status::Reporter;

/// Values are recorded in nanoseconds, and readers expect printed ones in milliseconds.
const NANOS_PER_MILLI: f64 = 1e6;

/// Which latencies are wanted since the start, and in what form.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub(crate) struct Export {
    /// The form of the output
    #[arg(long, value_enum, default_value_t = Format::Hgrm)]
    pub format: Format,

    /// Only this route
    #[arg(long, value_name = "ID")]
    pub route: Option<String>,

    /// Only this stage [default: target_ack for hgrm, all for hlog]
    #[arg(long, value_parser = PossibleValuesParser::new(Stage::ALL.map(Stage::name)))]
    pub stage: Option<String>,

    /// Only this shard, from 0
    #[arg(long, value_name = "N")]
    pub shard: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    /// The percentiles of one distribution, in milliseconds
    Hgrm,
    /// An interval log, with a tag for each route, stage and shard
    Hlog,
}

/// Why there is no export.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("no latency is recorded; remove `bridge.record_latency: false`, and restart")]
    NotRecorded,
    #[error("the router is stopping, and a shard has ended")]
    Stopping,
    #[error("there is no route {0:?}; `shardbridge status` lists them")]
    NoSuchRoute(String),
    #[error("there is no stage {0:?}; use one of {stages}", stages = Stage::ALL.map(Stage::name).join(", "))]
    NoSuchStage(String),
    #[error("there is no shard {asked}; they are numbered from 0 to {last}")]
    NoSuchShard { asked: usize, last: usize },
}

/// One stage of one route on one shard, in nanoseconds.
pub(crate) struct Part {
    pub route: String,
    pub stage: Stage,
    pub shard: usize,
    pub latencies: Latencies,
}

/// The state of every shard, with the histograms.
pub(crate) fn whole_snapshot(reporter: &Reporter) -> Result<Snapshot, Unavailable> {
    Some(reporter.snapshot())
        .filter(|snapshot| !snapshot.shards.iter().any(ShardSnapshot::is_missing))
        .ok_or(Unavailable::Stopping)
}

/// The histograms of the routes that exist, sorted by route, stage and shard.
pub(crate) fn parts(snapshot: Snapshot) -> Vec<Part> {
    let mut parts = Vec::new();
    for (shard, answer) in snapshot.shards.into_iter().enumerate() {
        for route in answer.routes.into_iter().filter(|route| !route.is_removed) {
            parts.extend(route.latency.into_iter().map(|(stage, latencies)| Part {
                route: route.id.clone(),
                stage,
                shard,
                latencies,
            }));
        }
    }
    parts.sort_by(|one, other| (&one.route, one.stage).cmp(&(&other.route, other.stage)));
    parts
}

impl Export {
    /// The text of the file.
    pub fn render(&self, reporter: &Reporter) -> Result<Vec<u8>, Unavailable> {
        let mut parts = self.select(reporter)?;
        let mut text = Vec::new();
        let written = match self.format {
            Format::Hgrm => {
                parts.retain(|part| self.stage.is_some() || part.stage == Stage::TargetAck);
                hgrm::write(&mut text, &sum(&parts).to_histogram())
            }
            Format::Hlog => {
                let uptime = reporter.uptime();
                let totals = self.shard.map_or(Totals::Written, |_| Totals::LeftOut);
                hlog::write_header(&mut text, SystemTime::now() - uptime).and_then(|()| {
                    hlog::write_interval(&mut text, &parts, Duration::ZERO..uptime, totals)
                })
            }
        };
        written.expect("a Vec takes every write");
        Ok(text)
    }

    fn select(&self, reporter: &Reporter) -> Result<Vec<Part>, Unavailable> {
        let plan = reporter.plan();
        if !plan.settings.record_latency {
            return Err(Unavailable::NotRecorded);
        }
        let is_route = |id: &String| plan.routes.iter().any(|route| route.id == *id);
        if let Some(id) = self.route.clone().filter(|id| !is_route(id)) {
            return Err(Unavailable::NoSuchRoute(id));
        }
        let is_stage = |name: &String| Stage::ALL.iter().any(|stage| stage.name() == name);
        if let Some(name) = self.stage.clone().filter(|name| !is_stage(name)) {
            return Err(Unavailable::NoSuchStage(name));
        }
        let snapshot = whole_snapshot(reporter)?;
        let last = snapshot.shards.len() - 1;
        if let Some(asked) = self.shard.filter(|&asked| asked > last) {
            return Err(Unavailable::NoSuchShard { asked, last });
        }
        let mut parts = parts(snapshot);
        parts.retain(|part| {
            self.route.as_ref().is_none_or(|id| *id == part.route)
                && (self.stage.as_ref()).is_none_or(|name| name == part.stage.name())
                && self.shard.is_none_or(|shard| shard == part.shard)
        });
        Ok(parts)
    }
}

pub(crate) fn sum<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Latencies {
    parts.into_iter().map(|part| &part.latencies).sum()
}
