//! `drivers`: io_uring against epoll, from a lone message to a full window.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::harness::cost::Cost;
use crate::harness::report::Setup;
use crate::harness::rounds::{self, Case, Rounds};
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::Summary;
use crate::harness::table;
use crate::harness::workload::HEADER_TEMPLATE;

const DRIVERS: [&str; 2] = ["epoll", "uring"];
/// Each window, with the name of its case for each of [`DRIVERS`].
const WINDOWS: [(u16, [&str; 2]); 3] = [
    (1, ["epoll, 1 in flight", "io_uring, 1 in flight"]),
    (20, ["epoll, 20 in flight", "io_uring, 20 in flight"]),
    (1024, ["epoll, 1024 in flight", "io_uring, 1024 in flight"]),
];
/// io_uring may cost nothing over epoll.
const COST_MAX: f64 = 0.0;

/// The flags of `drivers`.
#[derive(clap::Args)]
#[command(mut_arg("io", |flag| flag.hide(true)))]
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
    #[serde(flatten)]
    rounds: Rounds,
    workloads: Vec<Summary>,
    comparisons: Vec<Comparison>,
    notes: Vec<String>,
}

/// What io_uring costs over epoll. A gain is negative.
#[derive(Serialize)]
struct Comparison {
    load: Load,
    by_rate: Cost,
    by_cpu: Cost,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let router = &options.router;
    ensure!(
        router.io == "auto",
        "`drivers` runs both drivers; leave out --io"
    );
    router.executable()?;
    let mut cases = Vec::new();
    for (window, names) in WINDOWS {
        for (name, io) in names.into_iter().zip(DRIVERS) {
            let mut router = router.clone();
            router.io = io.to_owned();
            cases.push(Case {
                name,
                workload: &HEADER_TEMPLATE,
                router,
                load: Load {
                    window,
                    ..Load::REFERENCE
                },
            });
        }
    }
    let trials = options.rounds.run(&cases)?;

    let comparisons: Vec<_> = (cases.chunks(DRIVERS.len()))
        .zip(trials.as_chunks().0)
        .map(|(pair, [epoll, uring])| Comparison {
            load: pair[0].load,
            by_rate: Cost::by_rate(epoll, uring, COST_MAX),
            by_cpu: Cost::by_cpu(epoll, uring, COST_MAX),
        })
        .collect();
    let (workloads, mut notes) = rounds::condense(&cases, trials);
    for comparison in &comparisons {
        if !(comparison.by_rate.is_conclusive() && comparison.by_cpu.is_conclusive()) {
            notes.push(format!(
                "{} in flight: the drivers are too close, or the trials too few, to be sure of a verdict; raise --repeats, or use --pin.",
                comparison.load.window
            ));
        }
    }
    let report = Report {
        setup: Setup::new(router).with_io(DRIVERS.join(" and ")),
        rounds: options.rounds,
        workloads,
        comparisons,
        notes,
    };
    crate::harness::report::print(&report, options.json)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.setup)?;
        writeln!(formatter, "Load:   {} or fewer", Load::REFERENCE)?;
        writeln!(formatter, "{}\n", self.rounds)?;
        writeln!(formatter, "{}", rounds::overview(&self.workloads))?;
        let header = [
            "cost of io_uring over epoll",
            "median",
            "95% interval",
            "target",
            "",
        ];
        let rows = self.comparisons.iter().flat_map(|comparison| {
            let name = |measure| format!("{} in flight, by {measure}", comparison.load.window);
            [
                comparison.by_rate.row(&name("rate")),
                comparison.by_cpu.row(&name("CPU")),
            ]
        });
        formatter.write_str(&table::render(header, rows))?;
        (self.notes.iter()).try_for_each(|note| writeln!(formatter, "{note}"))
    }
}
