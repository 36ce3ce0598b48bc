//! `sweep`: the rate by count of shards and window, and the settings that suit this host.

mod choice;
mod report;
mod shards;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::value_parser;

use self::report::Report;
use self::shards::Routers;
use crate::harness::output::OutputOptions;
use crate::harness::replay::Replay;
use crate::harness::report::{parse_duration, parse_warmup};
use crate::harness::stub::Shape;
use crate::harness::subject::RouterOptions;
use crate::harness::traffic::TrafficOptions;
use crate::harness::trial::Trial;
use crate::harness::watch::Watch;
use crate::harness::workload::{HEADER_TEMPLATE, OWN_ROUTES, TWO_JSON_CONDITIONS, Workload};

const WORKLOADS: [&Workload; 2] = [&HEADER_TEMPLATE, &TWO_JSON_CONDITIONS];

/// The flags of `sweep`.
#[derive(clap::Args)]
pub struct Options {
    /// The route to measure
    #[arg(long, value_name = "NAME", default_value = TWO_JSON_CONDITIONS.name)]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.map(|workload| workload.name)))]
    workload: String,
    /// Measure the routes of this config, between the stub's source and sink
    #[arg(short, long, value_name = "FILE", requires = "messages", conflicts_with_all = ["workload", "payload_bytes", "keys", "skew", "sources"])]
    config: Option<PathBuf>,
    /// The message lines to send through those routes, in turn
    #[arg(long, value_name = "FILE", requires = "config")]
    messages: Option<PathBuf>,
    /// The receiver that gets them [default: the only one]
    #[arg(long, value_name = "ID", requires = "config")]
    receiver: Option<String>,
    /// The counts of messages in flight
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "64,256,1024,4096"
    )]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    windows: Vec<u16>,
    #[command(flatten)]
    traffic: TrafficOptions,
    /// The measured time of each trial
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    duration: Duration,
    /// The time that traffic flows before each measurement
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_warmup)]
    warmup: Duration,
    /// The count of trials of each case, each in a fresh process
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    routers: Routers,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let Options {
        duration,
        warmup,
        repeats,
        ..
    } = *options;
    let mut routers = options.routers.0.clone();
    let executable = routers[0].executable()?;
    options.output.check()?;
    let workload = (WORKLOADS.into_iter())
        .find(|workload| workload.name == options.workload)
        .filter(|_| options.config.is_none())
        .unwrap_or(&OWN_ROUTES);
    if let Some((config, messages)) = options.config.as_ref().zip(options.messages.as_ref()) {
        let replay = Arc::new(Replay::read(
            &executable,
            config,
            options.receiver.as_deref(),
            messages,
        )?);
        routers
            .iter_mut()
            .for_each(|router| router.replay = Some(replay.clone()));
    }
    let shape = Shape {
        rate: None,
        skew: options.traffic.skew,
    };
    let windows = rising(options.windows.iter().copied());
    // From the cheapest: a shard costs more than a wider window.
    let grid: Vec<(&RouterOptions, u16)> = (routers.iter())
        .flat_map(|router| windows.iter().map(move |&window| (router, window)))
        .collect();

    let count = grid.len();
    let mut runs: Vec<_> = grid.iter().map(|_| (workload, Vec::new())).collect();
    let watch = Watch::start((warmup + duration) * u32::from(repeats) * count as u32)?;
    for round in 0..usize::from(repeats) {
        // Interleaved, and each round begins elsewhere, so that a drifting host favours none.
        let first = round * count / usize::from(repeats);
        for index in (first..count).chain(0..first) {
            let (router, window) = grid[index];
            let name = report::name_of(router.shards, window);
            watch.set_label(format!("{name} {}/{repeats}:", round + 1));
            let load = Some(options.traffic.load(window));
            let trial = Trial {
                workload,
                router,
                load,
                warmup,
                duration,
            };
            runs[index].1.push(trial.run_shaped(shape, &watch)?);
        }
    }
    drop(watch);

    let report = Report::new(options, &grid, &runs);
    options.output.write(&report, &report.page(&runs))
}

fn rising(values: impl Iterator<Item = u16>) -> Vec<u16> {
    values.collect::<BTreeSet<_>>().into_iter().collect()
}
