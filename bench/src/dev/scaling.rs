//! `scaling`: how work divides among shards, with one source and with several.
//!
//! Nearly everything is judged by CPU time per message, which a host with few cores can still measure.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::harness::report::Setup;
use crate::harness::rounds::{self, Case, Rounds};
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::{Summary, cpu_ns_per_message, median, rate, spread};
use crate::harness::table;
use crate::harness::trial::Measurement;
use crate::harness::workload::{DEAR_RULES, HEADER_TEMPLATE, Workload};

/// The name, the workload, and the counts of sources and of shards.
const CASES: [(&str, &Workload, u16, u16); 10] = [
    ("cheap, 1 shard", &HEADER_TEMPLATE, 1, 1),
    ("cheap, 4 shards", &HEADER_TEMPLATE, 1, 4),
    ("cheap, 8 shards", &HEADER_TEMPLATE, 1, 8),
    ("cheap, 8 sources, 1 shard", &HEADER_TEMPLATE, 8, 1),
    ("cheap, 8 sources, 8 shards", &HEADER_TEMPLATE, 8, 8),
    ("dear, 1 shard", &DEAR_RULES, 1, 1),
    ("dear, 2 shards", &DEAR_RULES, 1, 2),
    ("dear, 4 shards", &DEAR_RULES, 1, 4),
    ("dear, 2 sources, 1 shard", &DEAR_RULES, 2, 1),
    ("dear, 2 sources, 2 shards", &DEAR_RULES, 2, 2),
];

/// A time per message, with its name.
type Measure = (&'static str, fn(&Measurement) -> f64);
const ALL_THREADS: Measure = ("CPU of all threads", cpu_ns_per_message);
const BUSIEST: Measure = ("CPU of the busiest thread", busiest_cpu_ns_per_message);
const ELAPSED: Measure = ("elapsed time", |trial| rate(trial).recip());

/// Positions in `CASES` of one shard and of several, what is compared, and the most that the ratio should be.
const TARGETS: [(usize, usize, Measure, f64); 5] = [
    (0, 1, ALL_THREADS, 1.1),
    (0, 2, ALL_THREADS, 1.1),
    (3, 4, BUSIEST, 1.0 / 6.0),
    (5, 7, BUSIEST, 1.0 / 3.0),
    (8, 9, ELAPSED, 1.0 / 1.6),
];

/// The flags of `scaling`.
#[derive(clap::Args)]
#[command(mut_arg("shards", |flag| flag.hide(true)))]
pub struct Options {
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
    load: Load,
    #[serde(flatten)]
    rounds: Rounds,
    workloads: Vec<Summary>,
    ratios: [Ratio; TARGETS.len()],
    model: Vec<Prediction>,
    notes: Vec<String>,
}

/// A case's time per message over that of one shard in the same round.
#[derive(Serialize)]
struct Ratio {
    workload: &'static str,
    measure: &'static str,
    by_round: Vec<f64>,
    median: f64,
    spread: f64,
    max: f64,
    met: bool,
}

impl Ratio {
    fn new(
        workload: &'static str,
        [single, several]: [&[Measurement]; 2],
        (measure, time): Measure,
        max: f64,
    ) -> Self {
        let by_round: Vec<_> = (single.iter().zip(several))
            .map(|(single, several)| time(several) / time(single))
            .collect();
        let median = median(by_round.iter().copied());
        Self {
            workload,
            measure,
            spread: spread(&by_round),
            by_round,
            median,
            max,
            met: median <= max,
        }
    }

    fn row(&self) -> [String; 5] {
        [
            format!("{}: {}", self.workload, self.measure),
            table::percent(self.median),
            table::percent(self.spread),
            format!("at most {:.1}%", self.max * 100.0),
            table::verdict(Some(self.met)).to_owned(),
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
        let (thread, cpu_ns) = summary.busiest_thread()?;
        Some(Self {
            workload: summary.workload,
            first_limit: thread.into(),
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
    let cases = CASES.map(|(name, workload, sources, shards)| {
        let mut router = router.with_shards(shards);
        router.sources = sources;
        Case {
            name,
            workload,
            router,
            load: Load::REFERENCE,
        }
    });
    let trials = options.rounds.run(&cases)?;
    let ratios = TARGETS.map(|(single, several, measure, max)| {
        Ratio::new(
            cases[several].name,
            [&trials[single], &trials[several]],
            measure,
            max,
        )
    });
    let (workloads, notes) = rounds::condense(&cases, trials);
    let report = Report {
        setup: Setup::of_several_shard_counts(router),
        load: Load::REFERENCE,
        rounds: options.rounds,
        ratios,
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
        writeln!(formatter, "Load:   {}, for each source", self.load)?;
        writeln!(formatter, "{}\n", self.rounds)?;
        writeln!(formatter, "{}", rounds::overview(&self.workloads))?;

        let header = [
            "per message, over one shard's",
            "median",
            "spread",
            "target",
            "",
        ];
        let rows = self.ratios.iter().map(Ratio::row);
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
