//! `expressions`: what `when` costs beside `match`, and a transform beside serde_json.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use serde::Serialize;

use super::decisions::Case;
use super::decisions::language::{Language, MATCH_THREE, WHEN_THREE};
use crate::harness::report::{self, Host, parse_duration};
use crate::harness::summary::median;
use crate::harness::table;
use crate::harness::watch::Watch;
use crate::harness::workload::{EDIT, REBUILD};

const PAYLOAD_BYTES: usize = 256;

/// The flags of `expressions`.
#[derive(clap::Args)]
pub struct Options {
    /// The time of each trial, of which the first fifth is a warm-up
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration)]
    duration: Duration,
    /// The count of trials of each figure
    #[arg(long, value_name = "N", default_value_t = 21, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    setup: Host,
    comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    name: &'static str,
    cpu_ns_per_message: f64,
    baseline_cpu_ns_per_message: f64,
    /// The median over pairs of trials.
    ratio: f64,
    ratio_max: f64,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let rules = |count| {
        let case = |language: &Language| {
            anyhow::Ok(Case::of_route(
                language,
                &language.compile(count)?,
                PAYLOAD_BYTES,
            ))
        };
        anyhow::Ok([case(&WHEN_THREE)?, case(&MATCH_THREE)?])
    };
    let reshaping = |how| {
        anyhow::Ok([
            Case::of_reshaping(how, true, PAYLOAD_BYTES)?,
            Case::of_reshaping(how, false, PAYLOAD_BYTES)?,
        ])
    };
    let pairs = [
        ("when against match, 1 rule", rules(1)?, 1.5),
        ("when against match, 100 rules", rules(100)?, 1.5),
        (
            "a new payload, against serde_json",
            reshaping(&REBUILD)?,
            0.5,
        ),
        ("three edits, against serde_json", reshaping(&EDIT)?, 0.5),
    ];
    let watch =
        Watch::start(options.duration * u32::from(options.repeats) * 2 * pairs.len() as u32)?;
    let mut comparisons = Vec::new();
    for (name, [mut own, mut baseline], ratio_max) in pairs {
        watch.set_label(name.to_owned());
        let mut trials = Vec::new();
        for _ in 0..options.repeats {
            watch.check_not_cancelled()?;
            trials.push((
                own.trial(options.duration).context(name)?,
                baseline.trial(options.duration)?,
            ));
            watch.advance(options.duration * 2);
        }
        comparisons.push(Comparison {
            name,
            cpu_ns_per_message: median(trials.iter().map(|(own, _)| *own)),
            baseline_cpu_ns_per_message: median(trials.iter().map(|(_, baseline)| *baseline)),
            ratio: median(trials.iter().map(|(own, baseline)| own / baseline)),
            ratio_max,
        });
    }
    drop(watch);
    report::print(
        &Report {
            setup: Host::detect(),
            comparisons,
        },
        options.json,
    )
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{}\n\nMedian CPU time per message of {PAYLOAD_BYTES} B, in ns",
            self.setup
        )?;
        let rows = self.comparisons.iter().map(|row| {
            [
                row.name.to_owned(),
                format!("{:.0}", row.cpu_ns_per_message),
                format!("{:.0}", row.baseline_cpu_ns_per_message),
                format!("{:.2}", row.ratio),
                format!("at most {}", row.ratio_max),
                table::verdict(Some(row.ratio <= row.ratio_max)).to_owned(),
            ]
        });
        formatter.write_str(&table::render(
            ["", "own", "baseline", "ratio", "target", ""],
            rows,
        ))
    }
}
