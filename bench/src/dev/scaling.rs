//! `scaling`: how work divides among shards, and what the hand-off between them costs.
//!
//! Everything is judged by CPU time per message, which a host with few cores can still measure.

use std::fmt;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use serde::Serialize;

use crate::harness::report::Setup;
use crate::harness::rounds::{self, Case, Rounds};
use crate::harness::stub::{Load, PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MIN};
use crate::harness::subject::RouterOptions;
use crate::harness::summary::{Summary, cpu_ns_per_message, median, spread};
use crate::harness::table;
use crate::harness::trial::Measurement;
use crate::harness::workload::{HEADER_TEMPLATE, TWO_JSON_CONDITIONS};

const SHARD_COUNTS: [u16; 4] = [1, 2, 4, 8];
const RULES_CASES: [&str; SHARD_COUNTS.len()] = [
    "rules, 1 shard",
    "rules, 2 shards",
    "rules, 4 shards",
    "rules, 8 shards",
];
const HAND_OFF_CASES: [&str; SHARD_COUNTS.len()] = [
    "hand-off, 1 shard",
    "hand-off, 2 shards",
    "hand-off, 4 shards",
    "hand-off, 8 shards",
];
/// Large enough for routing to be the work.
const RULES_LOAD: Load = Load {
    payload_bytes: 16 * 1024,
    ..Load::REFERENCE
};
const BUSIER_SHARD_RATIO_MAX: f64 = 0.62;
const HAND_OFF_RATIO_MAX: f64 = 1.5;

/// The flags of `scaling`.
#[derive(clap::Args)]
#[command(mut_arg("shards", |flag| flag.hide(true)))]
pub struct Options {
    /// The size of each JSON payload that the rules read. Their target is judged at the default
    #[arg(long, value_name = "N", default_value_t = RULES_LOAD.payload_bytes)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(PAYLOAD_BYTES_MIN as u64..=PAYLOAD_BYTES_MAX as u64))]
    payload_bytes: usize,
    #[command(flatten)]
    rounds: Rounds,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    rules_load: Load,
    hand_off_load: Load,
    #[serde(flatten)]
    rounds: Rounds,
    workloads: Vec<Summary>,
    busier_shard: Ratio,
    hand_off: Vec<Ratio>,
    model: Vec<Prediction>,
    notes: Vec<String>,
}

/// A case's CPU time per message over that of one shard in the same round.
#[derive(Serialize)]
struct Ratio {
    workload: &'static str,
    by_round: Vec<f64>,
    median: f64,
    spread: f64,
    max: f64,
    /// `None` if the load is not that of the target.
    met: Option<bool>,
}

impl Ratio {
    fn new(
        workload: &'static str,
        [single, several]: [&[Measurement]; 2],
        cpu_ns: fn(&Measurement) -> f64,
        max: f64,
    ) -> Self {
        let by_round: Vec<_> = (single.iter().zip(several))
            .map(|(single, several)| cpu_ns(several) / cpu_ns(single))
            .collect();
        let median = median(by_round.iter().copied());
        Self {
            workload,
            spread: spread(&by_round),
            by_round,
            median,
            max,
            met: Some(median <= max),
        }
    }

    fn row(&self, measure: &str) -> [String; 5] {
        [
            format!("{}: {measure}", self.workload),
            table::percent(self.median),
            table::percent(self.spread),
            format!("at most {:.0}%", self.max * 100.0),
            table::verdict(self.met).to_owned(),
        ]
    }
}

/// The rate at which the busiest thread would fill a core of its own.
#[derive(Serialize)]
struct Prediction {
    workload: &'static str,
    first_limit: String,
    cpu_ns_per_message: f64,
    messages_per_second: f64,
}

impl Prediction {
    fn of(summary: &Summary) -> Option<Self> {
        let (thread, &cpu_ns) = (summary.cpu_ns_per_message_by_thread.iter())
            .max_by(|(_, one), (_, other)| one.total_cmp(other))?;
        Some(Self {
            workload: summary.workload,
            first_limit: thread.clone(),
            cpu_ns_per_message: cpu_ns,
            messages_per_second: 1e9 / cpu_ns,
        })
    }

    fn row(&self) -> [String; 4] {
        [
            self.workload.to_owned(),
            format!("{:.0}", self.messages_per_second),
            self.first_limit.clone(),
            table::time(self.cpu_ns_per_message),
        ]
    }
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let router = &options.router;
    ensure!(
        router.shards == 1,
        "`scaling` runs 1, 2, 4 and 8 shards; leave out --shards"
    );
    router.executable()?;
    let rules_load = Load {
        payload_bytes: options.payload_bytes,
        ..RULES_LOAD
    };
    let mut cases = Vec::new();
    for (names, workload, load) in [
        (RULES_CASES, &TWO_JSON_CONDITIONS, rules_load),
        (HAND_OFF_CASES, &HEADER_TEMPLATE, Load::REFERENCE),
    ] {
        cases.extend(
            (names.into_iter().zip(SHARD_COUNTS)).map(|(name, shards)| Case {
                name,
                workload,
                router: router.with_shards(shards),
                load,
            }),
        );
    }
    let trials = options.rounds.run(&cases)?;

    let (rules, hand_off) = trials.split_at(SHARD_COUNTS.len());
    let mut busier_shard = Ratio::new(
        RULES_CASES[1],
        [&rules[0], &rules[1]],
        busiest_cpu_ns_per_message,
        BUSIER_SHARD_RATIO_MAX,
    );
    busier_shard.met = busier_shard.met.filter(|_| rules_load == RULES_LOAD);
    let hand_off = (HAND_OFF_CASES.into_iter().zip(hand_off).skip(1))
        .map(|(name, several)| {
            let pair = [&hand_off[0][..], several];
            Ratio::new(name, pair, cpu_ns_per_message, HAND_OFF_RATIO_MAX)
        })
        .collect();
    let (workloads, notes) = rounds::condense(&cases, trials);
    let report = Report {
        setup: Setup::of_several_shard_counts(router),
        rules_load,
        hand_off_load: Load::REFERENCE,
        rounds: options.rounds,
        busier_shard,
        hand_off,
        model: workloads.iter().filter_map(Prediction::of).collect(),
        workloads,
        notes,
    };
    crate::harness::report::print(&report, options.json)
}

fn busiest_cpu_ns_per_message(trial: &Measurement) -> f64 {
    let times_ns = trial.threads.iter().map(|thread| thread.running_ns);
    times_ns.max().unwrap_or(0) as f64 / trial.messages as f64
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.setup)?;
        writeln!(formatter, "Load:   rules: {}", self.rules_load)?;
        writeln!(formatter, "        hand-off: {}", self.hand_off_load)?;
        writeln!(formatter, "{}\n", self.rounds)?;
        writeln!(formatter, "{}", rounds::overview(&self.workloads))?;

        let header = [
            "CPU/message over one shard's",
            "median",
            "spread",
            "target",
            "",
        ];
        let rows = std::iter::once(self.busier_shard.row("the busier one"))
            .chain(self.hand_off.iter().map(|ratio| ratio.row("all threads")));
        writeln!(formatter, "{}", table::render(header, rows))?;

        writeln!(
            formatter,
            "A model, not a measurement: the rate if each thread had a core, its CPU time per message\n\
             stayed as measured, and the source and the sink kept up."
        )?;
        let header = ["model", "messages/s", "first limit", "its CPU/message"];
        let rows = self.model.iter().map(Prediction::row);
        writeln!(formatter, "{}", table::render(header, rows))?;
        (self.notes.iter()).try_for_each(|note| writeln!(formatter, "{note}"))
    }
}
