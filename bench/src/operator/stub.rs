//! `stub`: the rate of each workload, beside the relay's in the same run.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::value_parser;
use serde::Serialize;

use crate::harness::notes::notes;
use crate::harness::output::{OutputOptions, Page, Series};
use crate::harness::report::{Setup, parse_duration, parse_warmup};
use crate::harness::stub::{Load, Shape};
use crate::harness::subject::RouterOptions;
use crate::harness::summary::{self, Summary, summarise};
use crate::harness::table;
use crate::harness::traffic::TrafficOptions;
use crate::harness::trial::{Measurement, Trial};
use crate::harness::watch::Watch;
use crate::harness::workload::{self, Workload};

/// A trial kept `--rate` if it delivered this share of it.
const RATE_SHARE_MIN: f64 = 0.99;

const RATE_HEADER: [&str; 7] = [
    "workload",
    "messages/s",
    "spread",
    "of relay",
    "of relay by CPU",
    "target",
    "",
];
const COST_HEADER: [&str; 5] = ["cost", "CPU/message", "CPU", "generator CPU", "peak RSS"];
const LATENCY_HEADER: [&str; 5] = ["latency, source to sink", "p50", "p99", "p99.9", "max"];

/// The flags of `stub`.
#[derive(clap::Args)]
pub struct Options {
    /// Run only these workloads [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(workload::ALL.map(|workload| workload.name)))]
    workload: Vec<String>,
    #[command(flatten)]
    traffic: TrafficOptions,
    /// Send this many messages per second from each source, and count latency from when each was due [default: as fast as the window allows]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// The count of messages in flight
    #[arg(long, value_name = "N", default_value_t = Load::REFERENCE.window)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    window: u16,
    /// The measured time of each trial
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// The time that traffic flows before each measurement
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_warmup)]
    warmup: Duration,
    /// The count of trials of each workload, each in a fresh process
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    load: Load,
    shape: Shape,
    /// Whether every trial of every workload kept `--rate`.
    rate_was_kept: Option<bool>,
    repeats: u16,
    duration_seconds: f64,
    workloads: Vec<Summary>,
    notes: Vec<String>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let Options {
        rate,
        window,
        duration,
        warmup,
        repeats,
        ref router,
        ..
    } = *options;
    let load = options.traffic.load(window);
    let shape = Shape {
        rate,
        skew: options.traffic.skew,
    };
    let mut runs: Vec<_> = workload::ALL
        .into_iter()
        .filter(|workload| {
            options.workload.is_empty() || options.workload.iter().any(|name| name == workload.name)
        })
        // The relay has one connection each way.
        .filter(|workload| workload.routing.is_some() || router.sources == 1)
        .map(|workload| (workload, Vec::new()))
        .collect();
    anyhow::ensure!(
        !runs.is_empty(),
        "the relay has one source; leave out --sources"
    );
    if runs.iter().any(|(workload, _)| workload.routing.is_some()) {
        router.executable()?;
    }

    options.output.check()?;

    let count = runs.len();
    let watch = Watch::start((warmup + duration) * u32::from(repeats) * count as u32)?;
    for round in 0..usize::from(repeats) {
        // Interleaved, and each round begins elsewhere, so that a drifting host favours none.
        for offset in 0..count {
            let (workload, trials) = &mut runs[(round + offset) % count];
            watch.set_label(format!("{} {}/{repeats}:", workload.name, round + 1));
            trials.push(
                Trial {
                    workload,
                    router,
                    load: Some(load),
                    warmup,
                    duration,
                }
                .run_shaped(shape, &watch)?,
            );
        }
    }
    drop(watch);

    let is_reference = load == Load::REFERENCE
        && shape == Shape::default()
        && router.shards == 1
        && router.sources == 1;
    let mut workloads = summarise(&runs, is_reference);
    let mut misses = Vec::new();
    if let Some(rate) = rate {
        for (summary, (_, trials)) in workloads.iter_mut().zip(&runs) {
            let miss = missed_rate(summary.workload, trials, rate);
            // While the rate is kept, it is the limit, and the same for all.
            summary.generator_was_limit &= miss.is_some();
            summary.ratio_to_relay = None;
            summary.target = None;
            misses.extend(miss);
        }
    }
    let report = Report {
        setup: Setup::new(router),
        load,
        repeats,
        duration_seconds: duration.as_secs_f64(),
        shape,
        rate_was_kept: rate.map(|_| misses.is_empty()),
        notes: [misses, notes(&workloads, load)].concat(),
        workloads,
    };
    options.output.write(&report, &report.page(&runs))
}

/// Says so if a trial fell short of the rate.
fn missed_rate(name: &str, trials: &[Measurement], rate: NonZeroU32) -> Option<String> {
    // The edge of a phase can cut one message off, which matters at low rates.
    let fell_short = |trial: &&Measurement| {
        ((trial.messages + 1) as f64)
            < RATE_SHARE_MIN * f64::from(rate.get()) * trial.elapsed.as_secs_f64()
    };
    let short = || trials.iter().filter(fell_short);
    let worst = short().map(summary::rate).reduce(f64::min)?;
    Some(format!(
        "{name}: the rate of {rate} messages/s was not kept in {} of {} trials (at worst {worst:.0}), \
         so latency grows with the length of the run; lower --rate, or raise --window or --shards.",
        short().count(),
        trials.len()
    ))
}

impl Report {
    fn facts(&self) -> String {
        let Shape { rate, skew } = self.shape;
        let skew = if skew > 0.0 {
            format!(", Zipf skew {skew}")
        } else {
            String::new()
        };
        let method = rate.map_or("closed loop".to_owned(), |rate| {
            format!("open loop at {rate} messages/s, latency from when each was due")
        });
        format!(
            "{}\nLoad:   {}{skew}\nMethod: {method}, medians of {} interleaved trials of {} s",
            self.setup, self.load, self.repeats, self.duration_seconds
        )
    }

    fn page(&self, runs: &[(&Workload, Vec<Measurement>)]) -> Page {
        let mut page = Page::new("shardbridge-bench stub", self.facts(), &self.notes);
        let summaries = || self.workloads.iter();
        page.table("Rate", RATE_HEADER, summaries().map(rate_row));
        page.table("Cost", COST_HEADER, summaries().flat_map(cost_rows));
        page.table(
            "Latency",
            LATENCY_HEADER,
            summaries().filter_map(latency_row),
        );
        let by_trial = |summary: &Summary| Series {
            name: summary.workload.to_owned(),
            points: (1_u32..)
                .map(f64::from)
                .zip(summary.messages_per_second_by_trial.clone())
                .collect(),
        };
        let series: Vec<_> = summaries().map(by_trial).collect();
        page.plot("Rate by trial", "trial", "messages/s", &series);
        for (workload, trials) in runs {
            page.latency(
                workload.name,
                trials
                    .iter()
                    .map(|trial| (trial.elapsed, &trial.latency_ns)),
            );
        }
        page
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workloads = &self.workloads;
        writeln!(formatter, "{}\n", self.facts())?;
        for table in [
            table::render(RATE_HEADER, workloads.iter().map(rate_row)),
            table::render(COST_HEADER, workloads.iter().flat_map(cost_rows)),
            table::render(LATENCY_HEADER, workloads.iter().filter_map(latency_row)),
        ] {
            writeln!(formatter, "{table}")?;
        }

        let verified: u64 = workloads.iter().map(|summary| summary.verified).sum();
        let duplicates: u64 = workloads.iter().map(|summary| summary.duplicates).sum();
        writeln!(
            formatter,
            "Verified all {verified} messages; duplicates: {duplicates}."
        )?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(formatter, "{note}"))
    }
}

fn rate_row(summary: &Summary) -> [String; 7] {
    let target = summary.target.as_ref();
    [
        summary.workload.to_owned(),
        format!("{:.0}", summary.messages_per_second),
        table::percent(summary.spread),
        summary
            .ratio_to_relay
            .map(table::percent)
            .unwrap_or_default(),
        summary
            .cpu_ratio_to_relay
            .map(table::percent)
            .unwrap_or_default(),
        target
            .map(|target| format!("{:.0}% by CPU", target.ratio_min * 100.0))
            .unwrap_or_default(),
        target
            .map_or("", |target| table::verdict(target.met))
            .to_owned(),
    ]
}

/// The whole process, then each thread that did at least a thousandth of the work.
pub(super) fn cost_rows(summary: &Summary) -> Vec<[String; 5]> {
    let mut rows = vec![[
        summary.workload.to_owned(),
        table::time(summary.cpu_ns_per_message),
        table::percent(summary.cpu_share),
        table::percent(summary.generator_cpu_share),
        table::mebibytes(summary.resident_bytes_peak),
    ]];
    let threads = &summary.cpu_ns_per_message_by_thread;
    for (name, &cpu_ns) in threads {
        if threads.len() > 1 && cpu_ns >= summary.cpu_ns_per_message / 1000.0 {
            let blank = String::new;
            rows.push([
                format!("  thread {name}"),
                table::time(cpu_ns),
                blank(),
                blank(),
                blank(),
            ]);
        }
    }
    rows
}

fn latency_row(summary: &Summary) -> Option<[String; 5]> {
    Some(summary.latency_ns.as_ref()?.row(summary.workload))
}
