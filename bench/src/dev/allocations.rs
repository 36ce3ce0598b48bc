//! `allocations`: how often the router calls its allocator in steady state.
//!
//! Phases are counted in messages, not in time, so that a slow host measures the same thing.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use serde::Serialize;

use crate::harness::report::Setup;
use crate::harness::rig::Rig;
use crate::harness::rounds::{self, Case};
use crate::harness::stub::{Load, Tracker};
use crate::harness::subject::RouterOptions;
use crate::harness::summary::median;
use crate::harness::table;
use crate::harness::watch::Watch;
use crate::harness::workload::HEADER_TEMPLATE;

const CASES: [(&str, u16, &str); 3] = [
    ("1 shard", 1, "single"),
    ("2 shards", 2, "single"),
    ("2 shards, per_shard", 2, "per_shard"),
];
/// An allocation for each message gives 1. This leaves room for timers and for a queue that grows late.
const PER_MESSAGE_MAX: f64 = 0.01;

/// The flags of `allocations`.
#[derive(clap::Args)]
#[command(mut_arg("shards", |flag| flag.hide(true)))]
#[command(mut_arg("router", |flag| flag.help("The counting router's executable [default: shardbridge-counted, beside this one]")))]
pub struct Options {
    /// The count of messages that each trial measures, after as many to warm up
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = value_parser!(u32).range(1..))]
    messages: u32,
    /// The count of messages in flight
    #[arg(long, value_name = "N", default_value_t = Load::REFERENCE.window)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    window: u16,
    /// The count of rounds, each with a trial of each case in a fresh process
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    load: Load,
    repeats: u16,
    messages: u32,
    per_message_max: f64,
    cases: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: &'static str,
    /// The median of the trials.
    per_message: f64,
    met: bool,
    trials: Vec<Count>,
}

/// Allocations and reallocations, by all of the router's threads.
#[derive(Serialize)]
struct Count {
    /// From the start of the process to the end of the warm-up.
    allocations_before: u64,
    allocations: u64,
    messages: u64,
}

impl Count {
    fn per_message(&self) -> f64 {
        self.allocations as f64 / self.messages as f64
    }
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    ensure!(
        options.router.shards == 1,
        "`allocations` runs 1 and 2 shards; leave out --shards"
    );
    let router = options.router.counted()?;
    let load = Load {
        window: options.window,
        ..Load::REFERENCE
    };
    let cases = CASES.map(|(name, shards, connections)| {
        let mut router = router.with_shards(shards);
        router.connections = connections.into();
        Case {
            name,
            workload: &HEADER_TEMPLATE,
            router,
            load,
        }
    });
    // The bar moves by a step for each trial, whose length is not known.
    let step = Duration::from_secs(1);
    let watch = Watch::start(step * u32::from(options.repeats) * cases.len() as u32)?;
    let trials = rounds::interleave(&cases, options.repeats, &watch, |case| {
        let mut rig = Rig::start(case.workload, &case.router, case.load, &watch)?;
        let count = rig.drive(|rig| count(rig, options.messages.into()));
        watch.advance(step);
        count
    })?;
    drop(watch);

    let outcomes = cases.iter().zip(trials).map(|(case, trials)| {
        let per_message = median(trials.iter().map(Count::per_message));
        Outcome {
            name: case.name,
            per_message,
            met: per_message < PER_MESSAGE_MAX,
            trials,
        }
    });
    let report = Report {
        setup: Setup::of_several_shard_counts(&router),
        load,
        repeats: options.repeats,
        messages: options.messages,
        per_message_max: PER_MESSAGE_MAX,
        cases: outcomes.collect(),
    };
    crate::harness::report::print(&report, options.json)
}

fn count(rig: &mut Rig<'_>, messages: u64) -> Result<Count> {
    rig.connect()?;
    // The first answer sets up the counter's own buffers.
    rig.subject.allocations()?;
    rig.stub().set_publishing(true);
    pass(rig, "warming up", messages)?;
    let allocations_before = rig.subject.allocations()?;
    let messages = pass(rig, "counting", messages)?;
    let allocations = rig.subject.allocations()? - allocations_before;
    rig.drain(|_| ())?;
    Ok(Count {
        allocations_before,
        allocations,
        messages,
    })
}

/// Lets at least this many more messages arrive, and returns how many did.
fn pass(rig: &mut Rig<'_>, phase: &str, messages: u64) -> Result<u64> {
    let before = rig.stub().tracker().verified();
    let done = |tracker: &Tracker| tracker.verified() - before >= messages;
    rig.run_while_moving(phase, done, |_| ())?;
    ensure!(done(rig.stub().tracker()), "the router stopped delivering");
    Ok(rig.stub().tracker().verified() - before)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}\nLoad:   {}", self.setup, self.load)?;
        writeln!(
            formatter,
            "Method: closed loop, medians of {} interleaved trials of {} messages, after as many to warm up\n",
            self.repeats, self.messages
        )?;
        let header = [
            "allocations",
            "per trial",
            "least to most",
            "per message",
            "target",
            "",
        ];
        let rows = self.cases.iter().map(|case| {
            let counts = || case.trials.iter().map(|trial| trial.allocations);
            let [least, most] = [counts().min(), counts().max()].map(Option::unwrap_or_default);
            [
                case.name.to_owned(),
                format!("{:.0}", median(counts().map(|count| count as f64))),
                format!("{least} to {most}"),
                format!("{:.5}", case.per_message),
                format!("under {}", self.per_message_max),
                table::verdict(Some(case.met)).to_owned(),
            ]
        });
        formatter.write_str(&table::render(header, rows))
    }
}
