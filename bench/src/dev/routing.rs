//! `routing`: what one decision costs in each language, by the count of rules and the payload's size.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use serde::Serialize;

use super::decisions::Case;
use super::decisions::language::{LANGUAGES, MATCH_PATH, UNREACHED_PATH};
use super::decisions::simdjson::Simdjson;
use crate::harness::report::{Host, parse_duration};
use crate::harness::summary::median;
use crate::harness::table;
use crate::harness::watch::Watch;

const FEW_RULES: u32 = 10;
const MANY_RULES: u32 = 10_000;
const RULE_COUNTS: [u32; 3] = [1, FEW_RULES, MANY_RULES];
/// The most that a message may cost with many rules, over its cost with few.
const SCALING_RATIO_MAX: f64 = 2.0;
const PAYLOAD_BYTES: [usize; 3] = [256, 1 << 10, 16 << 10];
const BASELINE: &str = "serde_json";
/// How many times faster than the baseline one path must be decided, by payload size.
const SPEEDUPS_MIN: [f64; 3] = [10.0, 15.0, 25.0];
const SIMDJSON: &str = "simdjson";

/// The flags of `routing`.
#[derive(clap::Args)]
pub struct Options {
    /// The time of each trial, of which the first fifth is a warm-up
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = parse_duration)]
    duration: Duration,
    /// The count of trials of each figure
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// Also measure C++ simdjson's On-Demand reader, from the `include` and `lib` in this directory
    #[arg(long, value_name = "DIR")]
    simdjson: Option<PathBuf>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    setup: Host,
    repeats: u16,
    duration_seconds: f64,
    verified: u64,
    figures: Vec<Figure>,
    scaling: Vec<Scaling>,
    /// The baseline's cost over that of one rule on a path, by payload size.
    path_speedups: [f64; PAYLOAD_BYTES.len()],
    /// The largest payload's cost over the smallest's, with few rules and a path after them.
    unreached_path_ratio: f64,
}

#[derive(Serialize)]
struct Figure {
    language: &'static str,
    rules: u32,
    payload_bytes: usize,
    /// The median of the trials.
    cpu_ns_per_message: f64,
    cpu_ns_per_message_by_trial: Vec<f64>,
}

/// The cost with many rules over that with few, at the size where it is worst.
#[derive(Serialize)]
struct Scaling {
    language: &'static str,
    ratio_by_payload: [f64; PAYLOAD_BYTES.len()],
    ratio: f64,
    ratio_max: f64,
    met: bool,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let Options {
        duration, repeats, ..
    } = *options;
    let simdjson = (options.simdjson.as_deref().map(Simdjson::compile)).transpose()?;
    let peers = Vec::from_iter(
        [BASELINE]
            .into_iter()
            .chain(simdjson.as_ref().map(|_| SIMDJSON)),
    );
    let count = (LANGUAGES.len() * RULE_COUNTS.len() + peers.len()) * PAYLOAD_BYTES.len();
    let watch = Watch::start(duration * u32::from(repeats) * count as u32)?;
    let (mut cases, mut figures): (Vec<_>, Vec<_>) = prepare(&watch, &peers)?.into_iter().unzip();
    for round in 1..=repeats {
        watch.set_label(format!("round {round}/{repeats}"));
        // Interleaved, so that a drifting host favours none.
        for (case, figure) in cases.iter_mut().zip(&mut figures) {
            watch.check_not_cancelled()?;
            let trial_ns = match &simdjson {
                Some(peer) if figure.language == SIMDJSON => case.trial_of(peer, duration),
                _ => case.trial(duration),
            };
            figure.record(trial_ns.with_context(|| figure.name())?);
            watch.advance(duration);
        }
    }
    drop(watch);

    let [smallest_ns, .., largest_ns] = by_payload(&figures, UNREACHED_PATH.name, FEW_RULES);
    let [baseline_ns, path_ns] =
        [BASELINE, MATCH_PATH.name].map(|name| by_payload(&figures, name, 1));
    let report = Report {
        path_speedups: std::array::from_fn(|size| baseline_ns[size] / path_ns[size]),
        setup: Host::detect(),
        repeats,
        duration_seconds: duration.as_secs_f64(),
        verified: cases.iter().map(Case::verified).sum(),
        scaling: LANGUAGES
            .map(|language| Scaling::new(&figures, language.name))
            .into(),
        unreached_path_ratio: largest_ns / smallest_ns,
        figures,
    };
    crate::harness::report::print(&report, options.json)
}

fn prepare(watch: &Watch, peers: &[&'static str]) -> Result<Vec<(Case, Figure)>> {
    let mut cases = Vec::new();
    for language in LANGUAGES {
        watch.set_label(format!("loading {}", language.name));
        for rules in RULE_COUNTS {
            watch.check_not_cancelled()?;
            let route = language.compile(rules)?;
            cases.extend(PAYLOAD_BYTES.map(|bytes| {
                let case = Case::of_route(language, &route, bytes);
                (case, Figure::new(language.name, rules, bytes))
            }));
        }
    }
    for peer in peers {
        cases.extend(
            PAYLOAD_BYTES.map(|bytes| (Case::of_serde_json(bytes), Figure::new(peer, 1, bytes))),
        );
    }
    Ok(cases)
}

fn by_payload(figures: &[Figure], language: &str, rules: u32) -> [f64; PAYLOAD_BYTES.len()] {
    PAYLOAD_BYTES.map(|bytes| {
        let figure = figures.iter().find(|figure| {
            (figure.language, figure.rules, figure.payload_bytes) == (language, rules, bytes)
        });
        figure.expect("every case is run").cpu_ns_per_message
    })
}

impl Figure {
    fn new(language: &'static str, rules: u32, payload_bytes: usize) -> Self {
        Self {
            language,
            rules,
            payload_bytes,
            cpu_ns_per_message: f64::NAN,
            cpu_ns_per_message_by_trial: Vec::new(),
        }
    }

    fn record(&mut self, trial_ns: f64) {
        self.cpu_ns_per_message_by_trial.push(trial_ns);
        self.cpu_ns_per_message = median(self.cpu_ns_per_message_by_trial.iter().copied());
    }

    fn name(&self) -> String {
        let (language, rules, bytes) = (self.language, self.rules, self.payload_bytes);
        format!("{language} with {rules} rules at {bytes} B")
    }
}

impl Scaling {
    fn new(figures: &[Figure], language: &'static str) -> Self {
        let few_ns = by_payload(figures, language, FEW_RULES);
        let many_ns = by_payload(figures, language, MANY_RULES);
        let ratio_by_payload = std::array::from_fn(|size| many_ns[size] / few_ns[size]);
        let ratio = ratio_by_payload.into_iter().fold(0.0, f64::max);
        Self {
            language,
            ratio_by_payload,
            ratio,
            ratio_max: SCALING_RATIO_MAX,
            met: ratio <= SCALING_RATIO_MAX,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [small, medium, large] = &PAYLOAD_BYTES.map(|bytes| match bytes {
            ..1024 => format!("{bytes} B"),
            _ => format!("{} KB", bytes / 1024),
        });
        let nanoseconds = |time_ns: f64| format!("{time_ns:.0}");
        let ratio = |ratio: f64| format!("{ratio:.2}");
        writeln!(formatter, "{}", self.setup)?;
        writeln!(
            formatter,
            "Trials: {} of {} for each figure, interleaved; {} decisions, all verified",
            self.repeats,
            humantime::format_duration(Duration::from_secs_f64(self.duration_seconds)),
            self.verified
        )?;

        writeln!(formatter, "\nMedian CPU time per message, in ns")?;
        let rows = self.figures.iter().step_by(PAYLOAD_BYTES.len()).map(|row| {
            let [small, medium, large] =
                by_payload(&self.figures, row.language, row.rules).map(nanoseconds);
            let (language, rules) = (row.language.to_owned(), row.rules.to_string());
            [language, rules, small, medium, large]
        });
        formatter.write_str(&table::render(["", "rules", small, medium, large], rows))?;

        writeln!(
            formatter,
            "\nThe cost with {MANY_RULES} rules over that with {FEW_RULES}"
        )?;
        let rows = self.scaling.iter().map(|row| {
            let [small, medium, large] = row.ratio_by_payload.map(ratio);
            let target = format!("at most {}", row.ratio_max);
            let verdict = table::verdict(Some(row.met)).to_owned();
            let language = row.language.to_owned();
            [language, small, medium, large, target, verdict]
        });
        let header = ["", small, medium, large, "target", ""];
        formatter.write_str(&table::render(header, rows))?;

        writeln!(
            formatter,
            "\nHow many times faster than {BASELINE} one path is decided"
        )?;
        let sizes = [small, medium, large].into_iter();
        let rows =
            (sizes.zip(self.path_speedups).zip(SPEEDUPS_MIN)).map(|((size, speedup), least)| {
                let verdict = table::verdict(Some(speedup >= least)).to_owned();
                [
                    size.clone(),
                    ratio(speedup),
                    format!("at least {least}"),
                    verdict,
                ]
            });
        formatter.write_str(&table::render(["", "times", "target", ""], rows))?;

        writeln!(
            formatter,
            "\nWhat the payload's size costs a route with a `$.` path, in ns at {FEW_RULES} rules"
        )?;
        let rows = [&UNREACHED_PATH, &MATCH_PATH].map(|language| {
            let [small_ns, .., large_ns] = by_payload(&self.figures, language.name, FEW_RULES);
            let [small, large] = [small_ns, large_ns].map(nanoseconds);
            let growth = ratio(large_ns / small_ns);
            [language.name.to_owned(), small, large, growth]
        });
        formatter.write_str(&table::render(["", small, large, "ratio"], rows))?;

        writeln!(
            formatter,
            "\n{} is match-header with a last rule on a path, which no message reaches.\n\
             {BASELINE} parses the payload into a `Value`, and compares the field that {} reads.",
            UNREACHED_PATH.name, MATCH_PATH.name
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_judged_on_medians_at_the_worst_size() {
        let scaling = |many_ns: [f64; 3]| {
            let mut figures = Vec::new();
            for (bytes, many_ns) in PAYLOAD_BYTES.into_iter().zip(many_ns) {
                for (rules, usual_ns) in [(FEW_RULES, 50.0), (MANY_RULES, many_ns)] {
                    let mut figure = Figure::new("selector", rules, bytes);
                    for trial_ns in [1.0, usual_ns, 9000.0] {
                        figure.record(trial_ns);
                    }
                    figures.push(figure);
                }
            }
            let scaling = Scaling::new(&figures, "selector");
            (scaling.ratio, scaling.met)
        };
        assert_eq!(scaling([100.0, 60.0, 50.0]), (2.0, true));
        assert_eq!(scaling([50.0, 125.0, 50.0]), (2.5, false));
    }
}
