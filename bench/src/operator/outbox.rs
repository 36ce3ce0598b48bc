//! `outbox`: the rate of `shared_outbox`, beside that of `direct_hold` and of plain synced appends.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use super::stub;
use crate::harness::disk::{Disk, FLOOR_BYTES_MAX, Floor};
use crate::harness::report::{OUTBOX_LOAD, Setup, parse_duration, parse_warmup};
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::{Percentiles, Summary, median, spread, summarise};
use crate::harness::trial::{Measurement, Trial};
use crate::harness::watch::Watch;
use crate::harness::workload::{DIRECT_HOLD, SHARED_OUTBOX};
use crate::harness::{notes, table};

const FLOOR_NAME: &str = "append+fdatasync";
/// A router that keeps up can still have one window just synced and one on its way to the sink.
const BACKLOG_MAX: u64 = 2 * OUTBOX_LOAD.window as u64;

/// The flags of `outbox`.
#[derive(clap::Args)]
pub struct Options {
    /// The measured time of each trial
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// The time that traffic flows before each measurement
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_warmup)]
    warmup: Duration,
    /// The count of trials of each mode, each in a fresh process, and of the floor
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
    disk: Disk,
    load: Load,
    repeats: u16,
    duration_seconds: f64,
    workloads: Vec<Summary>,
    floor: FloorSummary,
    ratio_to_direct_hold: f64,
    ratio_to_floor: f64,
    /// Messages that the outbox had acknowledged and not delivered, when each measurement ended.
    backlog_by_trial: Vec<u64>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct FloorSummary {
    record_bytes: usize,
    records_per_sync: u16,
    records_per_second: f64,
    records_per_second_by_trial: Vec<f64>,
    spread: f64,
    sync_ns: Option<Percentiles>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let Options {
        duration,
        warmup,
        repeats,
        ref router,
        ..
    } = *options;
    router.executable()?;
    let disk = Disk::check(router, 2 * FLOOR_BYTES_MAX)?;

    let mut runs = [(&DIRECT_HOLD, Vec::new()), (&SHARED_OUTBOX, Vec::new())];
    let mut floors = Vec::new();
    let watch = Watch::start((warmup * 2 + duration * 3) * u32::from(repeats))?;
    let count = runs.len() + 1;
    for round in 0..usize::from(repeats) {
        let set_label = |name| watch.set_label(format!("{name} {}/{repeats}:", round + 1));
        // Interleaved, and each round begins elsewhere, so that a drifting host favours none.
        for offset in 0..count {
            if let Some((workload, trials)) = runs.get_mut((round + offset) % count) {
                set_label(workload.name);
                let trial = Trial {
                    workload,
                    router,
                    load: Some(OUTBOX_LOAD),
                    warmup,
                    duration,
                };
                trials.push(trial.run(&watch)?);
            } else {
                set_label(FLOOR_NAME);
                floors.push(Floor::measure(router, OUTBOX_LOAD, duration, &watch)?);
            }
        }
    }
    drop(watch);

    let workloads = summarise(&runs, router.shards == 1 && disk.is_durable());
    let [direct_rate, outbox_rate] = [0, 1].map(|index| workloads[index].messages_per_second);
    let [_, (_, outbox_trials)] = &runs;
    let floor = FloorSummary::new(&floors);
    let mut notes = Vec::from_iter(disk.warning());
    notes.extend(backlog_note(outbox_trials));
    notes.extend(notes::notes(&workloads, OUTBOX_LOAD));
    let report = Report {
        setup: Setup::new(router),
        disk,
        load: OUTBOX_LOAD,
        repeats,
        duration_seconds: duration.as_secs_f64(),
        workloads,
        ratio_to_direct_hold: outbox_rate / direct_rate,
        ratio_to_floor: outbox_rate / floor.records_per_second,
        floor,
        backlog_by_trial: outbox_trials
            .iter()
            .map(|trial| trial.backlog_after)
            .collect(),
        notes,
    };
    crate::harness::report::print(&report, options.json)
}

/// Says so if the sink fell behind the source, since the rate is then not that of a steady state.
fn backlog_note(trials: &[Measurement]) -> Option<String> {
    let behind: Vec<_> = trials
        .iter()
        .filter(|trial| trial.backlog_after > BACKLOG_MAX)
        .collect();
    let worst = behind.iter().max_by_key(|trial| trial.backlog_after)?;
    Some(format!(
        "{}: a backlog built in {} of {} trials, at worst from {} to {} messages while measuring. \
         The rate counts deliveries only; the CPU time includes storing the rest.",
        SHARED_OUTBOX.name,
        behind.len(),
        trials.len(),
        worst.backlog_before,
        worst.backlog_after
    ))
}

impl FloorSummary {
    fn new(trials: &[Floor]) -> Self {
        let rates: Vec<f64> = trials
            .iter()
            .map(|trial| trial.records_per_second)
            .collect();
        Self {
            record_bytes: OUTBOX_LOAD.message_bytes(),
            records_per_sync: OUTBOX_LOAD.window,
            records_per_second: median(rates.iter().copied()),
            spread: spread(&rates),
            records_per_second_by_trial: rates,
            sync_ns: Percentiles::of(trials.iter().map(|trial| &trial.sync_ns)),
        }
    }
}

impl Report {
    fn rate_row(&self, summary: &Summary) -> [String; 7] {
        let mut row = plain_row(
            summary.workload,
            summary.messages_per_second,
            summary.spread,
        );
        if let Some(target) = &summary.target {
            row[3] = table::percent(self.ratio_to_direct_hold);
            row[4] = table::percent(target.ratio_min);
            row[5] = table::verdict(target.met).to_owned();
            row[6] = table::percent(self.ratio_to_floor);
        }
        row
    }
}

fn plain_row(name: &str, rate: f64, spread: f64) -> [String; 7] {
    let mut row: [String; 7] = Default::default();
    row[0] = name.to_owned();
    row[1] = format!("{rate:.0}");
    row[2] = table::percent(spread);
    row
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setup,
            disk,
            load,
            repeats,
            duration_seconds,
            workloads,
            floor,
            ..
        } = self;
        writeln!(formatter, "{setup}\n{disk}\nLoad:   {load}")?;
        writeln!(
            formatter,
            "Method: closed loop, counted at the sink, medians of {repeats} interleaved trials of {duration_seconds} s"
        )?;
        writeln!(
            formatter,
            "Floor:  {} records of {} B in each append and sync\n",
            floor.records_per_sync, floor.record_bytes
        )?;

        let header = [
            "mode",
            "messages/s",
            "spread",
            "of direct_hold",
            "target",
            "",
            "of floor",
        ];
        let rows = workloads.iter().map(|summary| self.rate_row(summary));
        let floor_row = plain_row(FLOOR_NAME, floor.records_per_second, floor.spread);
        writeln!(
            formatter,
            "{}",
            table::render(header, rows.chain([floor_row]))
        )?;
        let header = ["cost", "CPU/message", "CPU", "generator CPU", "peak RSS"];
        writeln!(
            formatter,
            "{}",
            table::render(header, workloads.iter().flat_map(stub::cost_rows))
        )?;
        let header = ["latency", "p50", "p99", "p99.9", "max"];
        let rows = floor
            .sync_ns
            .iter()
            .map(|sync| sync.row("fdatasync of the floor"));
        writeln!(formatter, "{}", table::render(header, rows))?;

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
