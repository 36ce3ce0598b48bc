//! The flags of a run, and its report.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use shardbridge_bench::harness::report::{Host, parse_duration, print};
use shardbridge_bench::harness::subject::{find_router, scratch_in};
use shardbridge_bench::harness::table;
use shardbridge_bench::harness::watch::Watch;

use crate::faults::Kind;
use crate::growth::{Sample, median_and_peak};
use crate::run::{self, Plan, Record};
use crate::topology::{LANES, REPLICAS, SURVIVOR, Stores};
use crate::world::check_installed;

/// The rows of the table of memory and file descriptors.
const PERIODS: u32 = 10;

/// Kills, pauses and cuts off two replicas between real servers, and checks every message
#[derive(clap::Parser)]
#[command(version)]
pub struct Options {
    /// How long the load and the faults go on
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = parse_duration)]
    duration: Duration,
    /// Messages a second, over all streams
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=2000))]
    rate: u32,
    /// Picks the faults and their lengths [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The time from one fault to the next. Faults may overlap
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = parse_duration)]
    fault_interval: Duration,
    /// Where the replicas keep their state
    #[arg(long, default_value = "etcd")]
    stores: Stores,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// The router's executable [default: shardbridge, beside this one]
    #[arg(long, value_name = "PATH")]
    router: Option<PathBuf>,
    /// Where the replicas' files go, which a failed run keeps [default: the system's temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    host: Host,
    seed: u64,
    duration_seconds: f64,
    rate: u32,
    faults: BTreeMap<Kind, u64>,
    published: u64,
    delivered: u64,
    dead_lettered: u64,
    duplicates: u64,
    outstanding: u64,
    outstanding_by_stream: Vec<u64>,
    drain_seconds: Option<f64>,
    usage: Vec<Period>,
    /// The start of the process whose growth is judged, if it is.
    growth_judged_from_seconds: Option<u64>,
    failure: Option<String>,
}

#[derive(Serialize)]
struct Period {
    until_seconds: f64,
    /// Without those that were down throughout.
    replicas: BTreeMap<&'static str, Usage>,
}

#[derive(Serialize)]
struct Usage {
    resident_bytes_median: u64,
    resident_bytes_peak: u64,
    descriptors_median: u64,
    descriptors_peak: u64,
}

/// Runs the command.
pub fn run(options: &Options) -> Result<()> {
    let router = find_router(options.router.as_deref())?;
    check_installed(options.stores)?;
    let scratch = scratch_in(&options.data_dir.clone().unwrap_or_else(std::env::temp_dir))?;
    let plan = Plan {
        duration: options.duration,
        rate: options.rate,
        seed: options.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        fault_interval: options.fault_interval,
        stores: options.stores,
    };
    let watch = Watch::start(plan.duration)?;
    let mut record = Record::default();
    let outcome = run::run(plan, &router, scratch.path(), &watch, &mut record);
    watch.check_not_cancelled()?;
    drop(watch);

    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
    let outcome = outcome.with_context(|| {
        format!(
            "the run failed, and its logs are kept in {}",
            scratch.keep().display()
        )
    });
    print(&Report::new(plan, record, failure), options.json)?;
    outcome
}

impl Report {
    fn new(plan: Plan, record: Record, failure: Option<String>) -> Self {
        let period = |number| {
            let times = plan.duration * number / PERIODS..plan.duration * (number + 1) / PERIODS;
            let usage = |samples: &[Sample]| {
                let before = |time| samples.partition_point(|sample| sample.time < time);
                let samples = &samples[before(times.start)..before(times.end)];
                let (resident_bytes_median, resident_bytes_peak) =
                    median_and_peak(samples, |sample| sample.resident_bytes)?;
                let (descriptors_median, descriptors_peak) =
                    median_and_peak(samples, |sample| sample.descriptors)?;
                Some(Usage {
                    resident_bytes_median,
                    resident_bytes_peak,
                    descriptors_median,
                    descriptors_peak,
                })
            };
            let replicas = REPLICAS.into_iter().zip(&record.samples);
            Period {
                until_seconds: times.end.as_secs_f64(),
                replicas: replicas
                    .filter_map(|(name, samples)| Some((name, usage(samples)?)))
                    .collect(),
            }
        };
        Self {
            host: Host::detect(),
            seed: plan.seed,
            duration_seconds: plan.duration.as_secs_f64(),
            rate: plan.rate,
            usage: (0..PERIODS)
                .map(period)
                .filter(|period| !period.replicas.is_empty())
                .collect(),
            faults: record.faults,
            published: record.tally.published,
            delivered: record.tally.delivered,
            dead_lettered: record.tally.dead_lettered,
            duplicates: record.tally.duplicates,
            outstanding: record.outstanding.iter().sum(),
            outstanding_by_stream: record.outstanding.clone(),
            drain_seconds: record.drain_time.map(|time| time.as_secs_f64()),
            growth_judged_from_seconds: record
                .is_growth_judged
                .then_some(record.survivor_since.as_secs()),
            failure,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            host,
            seed,
            duration_seconds,
            rate,
            ..
        } = self;
        writeln!(
            formatter,
            "{host}\nLoad:   {rate} messages/s for {duration_seconds} s, seed {seed}\n"
        )?;
        let faults =
            (self.faults.iter()).map(|(kind, count)| [format!("{kind:?}"), count.to_string()]);
        let total = [
            "All".to_owned(),
            self.faults.values().sum::<u64>().to_string(),
        ];
        writeln!(
            formatter,
            "{}",
            table::render(["Fault", "Count"], faults.chain([total]))
        )?;

        let counts = [
            ("Published", self.published),
            ("First deliveries", self.delivered),
            ("Dead letters", self.dead_lettered),
            ("Duplicates", self.duplicates),
            ("Not delivered", self.outstanding),
        ];
        let counts = counts.map(|(name, count)| [name.to_owned(), count.to_string()]);
        writeln!(
            formatter,
            "{}",
            table::render(["Messages", "Count"], counts)
        )?;

        for (stream, (lane, count)) in LANES
            .iter()
            .zip(&self.outstanding_by_stream)
            .enumerate()
            .filter(|(_, (_, count))| **count > 0)
        {
            writeln!(
                formatter,
                "Stream {stream}, {:?} to {:?} under {:?}, lacks {count}.",
                lane.source, lane.targets, lane.mode
            )?;
        }

        let rows = REPLICAS.iter().flat_map(|&name| {
            self.usage.iter().filter_map(move |period| {
                let usage = period.replicas.get(name)?;
                Some([
                    name.to_owned(),
                    format!("{:.0} s", period.until_seconds),
                    table::mebibytes(usage.resident_bytes_median),
                    table::mebibytes(usage.resident_bytes_peak),
                    usage.descriptors_median.to_string(),
                    usage.descriptors_peak.to_string(),
                ])
            })
        });
        let header = [
            "Replica",
            "Until",
            "Median memory",
            "Peak",
            "Median descriptors",
            "Peak",
        ];
        writeln!(formatter, "{}", table::render(header, rows))?;

        if let Some(seconds) = self.drain_seconds {
            writeln!(formatter, "Drained {seconds:.1} s after the last repair.")?;
        }
        let survivor = REPLICAS[SURVIVOR];
        match (&self.failure, self.growth_judged_from_seconds) {
            (Some(_), _) => writeln!(formatter, "Failed."),
            (None, Some(seconds)) => writeln!(
                formatter,
                "Passed. Replica {survivor} ran from {seconds} s on without a restart, and its memory and file descriptors stayed within the bound on growth."
            ),
            (None, None) => writeln!(
                formatter,
                "Passed. The run was too short to judge growth; that takes 7 minutes."
            ),
        }
    }
}
