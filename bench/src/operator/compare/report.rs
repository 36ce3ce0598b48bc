//! The report of `compare`, as text, JSON and a page.

use std::fmt;

use serde::Serialize;

use super::targets::{self, Comparison};
use super::{Options, Series};
use crate::harness::brokered::{COST_HEADER, Case, LATENCY_HEADER, busy_host_note};
use crate::harness::generator::Limit;
use crate::harness::output::Page;
use crate::harness::peers::Contender;
use crate::harness::report::Setup;
use crate::harness::table;
use crate::operator::shovel;

/// All that was measured.
#[derive(Serialize)]
pub struct Report {
    setup: Setup,
    mosquitto_version: Option<String>,
    repeats: u16,
    duration_seconds: f64,
    loads: Vec<Section>,
    comparisons: Vec<Comparison>,
    notes: Vec<String>,
    /// The report of the `rabbitmq` command.
    shovel: Option<shovel::Report>,
}

/// The contenders at one window.
#[derive(Serialize)]
struct Section {
    load: String,
    window: u16,
    contenders: Vec<Case>,
}

impl Report {
    /// Condenses series that are grouped by their window, and judges them.
    pub fn new(
        options: &Options,
        mosquitto_version: Option<String>,
        series: &[Series],
        shovel: Option<shovel::Report>,
    ) -> Self {
        let section = |group: &[Series]| Section {
            load: group[0].plan.to_string(),
            window: group[0].plan.window,
            contenders: (group.iter())
                .map(|series| Case::new(series.contender.name(), &series.plan, &series.trials))
                .collect(),
        };
        let loads: Vec<_> = series
            .chunk_by(|a, b| a.plan.window == b.plan.window)
            .map(section)
            .collect();
        let case = |window, contender: Contender| {
            let section = loads.iter().find(|section| section.window == window)?;
            section
                .contenders
                .iter()
                .find(|case| case.name == contender.name())
        };
        let judged = options.router.shards == 1 && options.router.pin.is_none();
        Self {
            setup: Setup::new(&options.router),
            mosquitto_version,
            repeats: options.repeats,
            duration_seconds: options.duration.as_secs_f64(),
            comparisons: targets::compare(case, judged),
            notes: notes(&loads, judged),
            loads,
            shovel,
        }
    }

    /// The same as a page, with the latencies of every series.
    pub fn page(&self, all: &[Series]) -> Page {
        let mut page = Page::new("shardbridge-bench compare", self.facts(), &self.notes);
        if !self.comparisons.is_empty() {
            page.table(
                "Targets",
                shovel::COMPARISON_HEADER,
                self.comparisons.iter().map(Comparison::row),
            );
        }
        for Section {
            load,
            window,
            contenders,
        } in &self.loads
        {
            page.table(load, COST_HEADER, contenders.iter().map(Case::cost_row));
            let title = format!("Latency with {window} in flight");
            page.table(
                &title,
                LATENCY_HEADER,
                contenders.iter().map(Case::latency_row),
            );
        }
        if let Some(shovel) = &self.shovel {
            shovel.add_to(&mut page);
        }
        for series in all {
            page.latency(
                &format!("{}@{}", series.contender.name(), series.plan.window),
                series
                    .trials
                    .iter()
                    .map(|trial| (trial.elapsed, &trial.latency_ns)),
            );
        }
        page
    }

    fn facts(&self) -> String {
        let Self {
            setup,
            repeats,
            duration_seconds,
            ..
        } = self;
        if self.loads.is_empty() {
            return setup.to_string();
        }
        let version = self.mosquitto_version.as_deref().unwrap_or("(unknown)");
        format!(
            "{setup}\nBroker: Mosquitto {version} on this host\n\
             Method: closed loop, medians of {repeats} interleaved trials of {duration_seconds} s"
        )
    }
}

fn notes(loads: &[Section], judged: bool) -> Vec<String> {
    if loads.is_empty() {
        return Vec::new();
    }
    let cases = || loads.iter().flat_map(|section| &section.contenders);
    let mut notes = vec![format!(
        "Verified all {} messages through Mosquitto, each key in order; duplicates: {}.",
        cases().map(|case| case.verified).sum::<u64>(),
        cases().map(|case| case.duplicates).sum::<u64>(),
    )];
    for Section {
        window, contenders, ..
    } in loads
    {
        for limit in [Limit::Generator, Limit::Broker] {
            let held = contenders.iter().filter(|case| case.limit == limit);
            let names = held.map(|case| case.name).collect::<Vec<_>>().join(", ");
            if !names.is_empty() {
                notes.push(format!(
                    "With {window} in flight, the {limit} was the limit for {names}."
                ));
            }
        }
    }
    notes.extend(busy_host_note(cases()));
    if !judged {
        notes.push("The targets are judged only with one shard and without --pin.".to_owned());
    }
    notes
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.loads.is_empty() {
            writeln!(formatter, "{}\n", self.facts())?;
            for Section {
                load, contenders, ..
            } in &self.loads
            {
                let costs = table::render(COST_HEADER, contenders.iter().map(Case::cost_row));
                let latencies =
                    table::render(LATENCY_HEADER, contenders.iter().map(Case::latency_row));
                writeln!(formatter, "{load}\n{costs}\n{latencies}")?;
            }
            let rows = self.comparisons.iter().map(Comparison::row);
            writeln!(
                formatter,
                "{}",
                table::render(shovel::COMPARISON_HEADER, rows)
            )?;
            for note in &self.notes {
                writeln!(formatter, "{note}")?;
            }
        }
        match &self.shovel {
            Some(shovel) if self.loads.is_empty() => write!(formatter, "{shovel}"),
            Some(shovel) => write!(formatter, "\n{shovel}"),
            None => Ok(()),
        }
    }
}
