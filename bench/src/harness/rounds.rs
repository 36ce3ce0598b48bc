//! Rounds of trials over cases that differ in the router's flags or in the load.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use super::report::{parse_duration, parse_warmup};
use super::stub::Load;
use super::subject::RouterOptions;
use super::summary::{Summary, summarise};
use super::trial::{Measurement, Trial};
use super::watch::Watch;
use super::workload::Workload;
use super::{notes, table};

/// One row of a report.
pub struct Case {
    /// Names the row.
    pub name: &'static str,
    /// The route.
    pub workload: &'static Workload,
    /// The router's flags.
    pub router: RouterOptions,
    /// The traffic.
    pub load: Load,
}

/// How long and how often each case runs.
#[derive(clap::Args, Clone, Copy, Serialize)]
pub struct Rounds {
    /// The measured time of each trial
    #[arg(long, value_name = "TIME", default_value = "750ms", value_parser = parse_duration)]
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    duration: Duration,
    /// The time that traffic flows before each measurement
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = parse_warmup)]
    #[serde(skip)]
    warmup: Duration,
    /// The count of rounds, each with a trial of each case in a fresh process
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
}

impl Rounds {
    /// The trials of each case, in the order of the rounds.
    pub fn run(self, cases: &[Case]) -> Result<Vec<Vec<Measurement>>> {
        let Self {
            duration,
            warmup,
            repeats,
        } = self;
        let watch = Watch::start((warmup + duration) * u32::from(repeats) * cases.len() as u32)?;
        interleave(cases, repeats, &watch, |case| {
            let trial = Trial {
                workload: case.workload,
                router: &case.router,
                load: Some(case.load),
                warmup,
                duration,
            };
            trial.run(&watch)
        })
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Method: closed loop, medians of {} interleaved rounds of trials of {} s",
            self.repeats,
            self.duration.as_secs_f64()
        )
    }
}

fn seconds<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

/// Measures each case once per round. Every other round runs backwards, so that neighbours stay
/// neighbours and a drifting host favours none.
pub fn interleave<T>(
    cases: &[Case],
    repeats: u16,
    watch: &Watch,
    mut measure: impl FnMut(&Case) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<_> = cases.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<_> = (0..cases.len()).collect();
    for round in 1..=repeats {
        for &index in &order {
            watch.set_label(format!("{} {round}/{repeats}:", cases[index].name));
            results[index].push(measure(&cases[index])?);
        }
        order.reverse();
    }
    Ok(results)
}

/// The summary of each case under its own name, and what a reader must know before trusting them.
pub fn condense(cases: &[Case], trials: Vec<Vec<Measurement>>) -> (Vec<Summary>, Vec<String>) {
    let runs: Vec<_> = (cases.iter().map(|case| case.workload).zip(trials)).collect();
    let (mut summaries, mut notes) = (summarise(&runs, false), Vec::new());
    for (summary, case) in summaries.iter_mut().zip(cases) {
        (summary.workload, summary.target) = (case.name, None);
        notes.extend(notes::notes(std::slice::from_ref(summary), case.load));
    }
    (summaries, notes)
}

/// The table of every case's rate and cost.
pub fn overview(summaries: &[Summary]) -> String {
    let header = [
        "case",
        "messages/s",
        "spread",
        "CPU/message",
        "verified",
        "duplicates",
    ];
    table::render(header, summaries.iter().map(Summary::brief_row))
}
