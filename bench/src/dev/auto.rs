//! `auto`: what the default delivery mode costs while its target is healthy, and saves when it is not.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;

use super::outage::{Failure, LEAD_IN, Outcome, Path};
use crate::harness::cost::Cost;
use crate::harness::peers::check_mosquitto;
use crate::harness::report::{Setup, parse_duration};
use crate::harness::rounds::{self, Case, Rounds};
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::Summary;
use crate::harness::table;
use crate::harness::watch::Watch;
use crate::harness::workload::{AUTO, DIRECT_HOLD};

const EXTRA_CPU_MAX: f64 = 0.03;
const FAILURES: [Failure; 3] = [Failure::Dies, Failure::Hangs, Failure::Slows];

/// The flags of `auto`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    rounds: Rounds,
    /// How long each failure of the target lasts, and how long traffic goes on after it
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    outage: Duration,
    /// The router's `memory_budget` during the failures
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory_budget: ByteSize,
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
    extra_cpu: Cost,
    /// What the trials of `auto` left in their outboxes' files, which outlast their messages.
    outbox_bytes: u64,
    highest_per_second: f64,
    outage_seconds: f64,
    memory_budget_bytes: u64,
    outages: Vec<Outcome>,
    notes: Vec<String>,
}

/// Measures, prints the report, and fails if a message was lost or overtaken.
pub fn run(options: &Options) -> Result<()> {
    let (router, load) = (&options.router, Load::REFERENCE);
    router.executable()?;
    check_mosquitto()?;
    let cases = [&DIRECT_HOLD, &AUTO].map(|workload| Case {
        name: workload.name,
        workload,
        router: router.clone(),
        load,
    });
    let trials = options.rounds.run(&cases)?;
    let extra_cpu = Cost::by_extra_cpu(&trials[0], &trials[1], EXTRA_CPU_MAX);
    let outbox_bytes = trials[1].iter().map(|trial| trial.outbox_bytes).sum();
    let (workloads, mut notes) = rounds::condense(&cases, trials);
    if !extra_cpu.is_conclusive() {
        notes.push("The trials are too few or too uneven to be sure of the cost; raise --repeats, or use --pin.".into());
    }
    let (highest_per_second, outages) = measure_outages(options)?;

    let report = Report {
        setup: Setup::new(router),
        load,
        rounds: options.rounds,
        workloads,
        extra_cpu,
        outbox_bytes,
        highest_per_second,
        outage_seconds: options.outage.as_secs_f64(),
        memory_budget_bytes: options.memory_budget.as_u64(),
        outages,
        notes,
    };
    crate::harness::report::print(&report, options.json)?;
    for outcome in &report.outages {
        ensure!(
            outcome.lost == 0 && outcome.out_of_order == 0,
            "when the target {}, {} messages are lost and {} out of order",
            name(outcome.failure),
            outcome.lost,
            outcome.out_of_order
        );
    }
    Ok(())
}

/// The highest rate, and each failure at half of it, all on fresh processes.
fn measure_outages(options: &Options) -> Result<(f64, Vec<Outcome>)> {
    let (length, count) = (options.outage, FAILURES.len() as u32);
    let watch = Watch::start(LEAD_IN + length / 2 + (LEAD_IN + length * 2) * count)?;
    let path = || Path::start(&options.router, options.memory_budget.as_u64(), &watch);
    watch.set_label("the highest rate:".into());
    let highest = (path()?.highest_rate(length / 2)).context("cannot find the highest rate")?;
    let rate = (highest / 2.0).ceil() as u64;
    let suffer = |failure| {
        let label = format!("the target {}", name(failure));
        watch.set_label(format!("{label}:"));
        path()?.suffer(failure, rate, length).context(label)
    };
    Ok((
        highest,
        FAILURES.into_iter().map(suffer).collect::<Result<_>>()?,
    ))
}

fn name(failure: Failure) -> String {
    format!("{failure:?}").to_lowercase()
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (setup, load, rounds) = (&self.setup, self.load, self.rounds);
        writeln!(formatter, "{setup}\nLoad:   {load}\n{rounds}\n")?;
        writeln!(formatter, "{}", rounds::overview(&self.workloads))?;
        let header = ["healthy target", "result", "95% interval", "target", ""];
        let rows = [
            self.extra_cpu.row("CPU/message over direct_hold"),
            [
                "outbox files".into(),
                format!("{} B", self.outbox_bytes),
                String::new(),
                "none".into(),
                table::verdict(Some(self.outbox_bytes == 0)).into(),
            ],
        ];
        writeln!(formatter, "{}", table::render(header, rows))?;

        writeln!(
            formatter,
            "A stock Mosquitto passed at most {:.0} messages/s. Each failure lasts {} s; the budget is {}.\n",
            self.highest_per_second,
            self.outage_seconds,
            table::mebibytes(self.memory_budget_bytes)
        )?;
        let header = [
            "target",
            "fed of highest",
            "delivered of fed",
            "published",
            "lost",
            "out of order",
            "duplicates",
            "peak RSS of budget",
            "",
        ];
        let rows = self.outages.iter().map(|outcome| {
            let memory = outcome.resident_bytes_peak as f64 / self.memory_budget_bytes as f64;
            let is_met = outcome.lost == 0 && outcome.out_of_order == 0 && memory <= 1.0;
            [
                name(outcome.failure),
                table::percent(outcome.fed_per_second / self.highest_per_second),
                table::percent(outcome.delivered_per_second / outcome.fed_per_second),
                outcome.published.to_string(),
                outcome.lost.to_string(),
                outcome.out_of_order.to_string(),
                outcome.duplicates.to_string(),
                table::percent(memory),
                table::verdict(Some(is_met)).into(),
            ]
        });
        formatter.write_str(&table::render(header, rows))?;
        (self.notes.iter()).try_for_each(|note| writeln!(formatter, "{note}"))
    }
}
