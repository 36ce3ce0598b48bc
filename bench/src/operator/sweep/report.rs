//! The report of a sweep, which ends with a recommendation.

use std::fmt;

use serde::Serialize;

use super::Options;
use super::choice::{Choice, choose};
use crate::harness::notes::{CPU_WAIT_SHARE_LIMIT, limit_notes};
use crate::harness::output::{Page, Series};
use crate::harness::report::Setup;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::{Summary, summarise};
use crate::harness::table;
use crate::harness::trial::Measurement;
use crate::harness::workload::Workload;

const HEADER: [&str; 9] = [
    "case",
    "messages/s",
    "spread",
    "of best",
    "CPU/message",
    "p50",
    "p99",
    "peak RSS",
    "held back by",
];
/// From this tolerance on, the trials differed too much for a firm choice.
const TOLERANCE_LIMIT: f64 = 0.1;

type Run<'a> = (&'a Workload, Vec<Measurement>);

/// All cases, from the cheapest.
#[derive(Serialize)]
pub struct Report {
    setup: Setup,
    load: Traffic,
    repeats: u16,
    duration_seconds: f64,
    cases: Vec<Case>,
    notes: Vec<String>,
    recommendation: Recommendation,
}

#[derive(Serialize)]
struct Traffic {
    payload_bytes: usize,
    keys: u32,
    skew: f64,
    /// The count of the user's own messages. `payload_bytes` is then their mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    message_lines: Option<usize>,
}

#[derive(Serialize)]
struct Case {
    name: String,
    shards: u16,
    ratio_to_best: f64,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Recommendation {
    shards: u16,
    window: u16,
    ratio_to_best: f64,
    tolerance: f64,
    flags: String,
    /// Pairs of key and value.
    config: Vec<[String; 2]>,
}

/// A case's name in tables, and its tag in a log.
pub fn name_of(shards: u16, window: u16) -> String {
    format!("shards={shards}/window={window}")
}

impl Report {
    /// `runs` holds the trials of each pair of router and window in `grid`.
    pub fn new(options: &Options, grid: &[(&RouterOptions, u16)], runs: &[Run<'_>]) -> Self {
        let summaries = summarise(runs, false);
        let rates: Vec<_> = (summaries.iter())
            .map(|summary| (summary.messages_per_second, summary.spread))
            .collect();
        let choice = choose(&rates);
        let cases: Vec<_> = (grid.iter().zip(summaries))
            .map(|(&(router, window), summary)| Case {
                name: name_of(router.shards, window),
                shards: router.shards,
                ratio_to_best: summary.messages_per_second / rates[choice.best].0,
                summary: Summary {
                    target: None,
                    ..summary
                },
            })
            .collect();
        let (router, window) = grid[choice.recommended];
        let load = options.traffic.load(window);
        let script = router.replay.as_ref().map(|replay| replay.script.size());
        let mut notes = notes(&cases, &choice, options.repeats);
        notes.extend(ends_note(&runs[choice.recommended].1[0]));
        if router
            .replay
            .as_ref()
            .is_some_and(|replay| replay.has_changed_sources)
        {
            notes.push("The config reads levels, so the dots of each source were sent as /. A rule on the whole source does not match that.".into());
        }
        Self {
            setup: Setup::of_several_shard_counts(router),
            load: Traffic {
                payload_bytes: script.map_or(load.payload_bytes, |(_, mean_bytes)| mean_bytes),
                message_lines: script.map(|(count, _)| count),
                keys: load.keys,
                skew: options.traffic.skew,
            },
            repeats: options.repeats,
            duration_seconds: options.duration.as_secs_f64(),
            notes,
            recommendation: Recommendation::new(
                router,
                &cases[choice.recommended],
                choice.tolerance,
            ),
            cases,
        }
    }

    /// The same report, with plots.
    pub fn page(&self, runs: &[Run<'_>]) -> Page {
        let facts = format!("{}\n\n{}", self.facts(), self.recommendation);
        let mut page = Page::new("shardbridge-bench sweep", facts, &self.notes);
        page.table("Cases", HEADER, self.cases.iter().map(Case::row));
        let rates = self.by_shards(|summary| summary.messages_per_second);
        page.plot("Rate by count of shards", "shards", "messages/s", &rates);
        let costs = self.by_shards(|summary| summary.cpu_ns_per_message);
        page.plot(
            "CPU time by count of shards",
            "shards",
            "ns per message",
            &costs,
        );
        for (case, (_, trials)) in self.cases.iter().zip(runs) {
            page.latency(
                &case.name,
                trials
                    .iter()
                    .map(|trial| (trial.elapsed, &trial.latency_ns)),
            );
        }
        page
    }

    /// One line for each window.
    fn by_shards(&self, figure: fn(&Summary) -> f64) -> Vec<Series> {
        let line = |window| Series {
            name: format!("window {window}"),
            points: (self.cases.iter())
                .filter(|case| case.summary.window == window)
                .map(|case| (f64::from(case.shards), figure(&case.summary)))
                .collect(),
        };
        let windows = super::rising(self.cases.iter().map(|case| case.summary.window));
        windows.into_iter().map(line).collect()
    }

    fn facts(&self) -> String {
        let Traffic {
            payload_bytes,
            keys,
            skew,
            message_lines,
        } = self.load;
        let messages = match message_lines {
            Some(count) => format!(
                "{count} message lines of {payload_bytes} B on average; latency to the source's ack"
            ),
            None => format!("{payload_bytes} B JSON, {keys} keys, skew {skew}"),
        };
        let (setup, workload) = (&self.setup, self.cases[0].summary.workload);
        format!(
            "{setup}\n\
             Load:   {workload}, MQTT 5, QoS 1, {messages}\n\
             Method: closed loop, medians of {} interleaved trials of {} s",
            self.repeats, self.duration_seconds
        )
    }
}

/// The busiest thread's part of all CPU time, below which others do much of the work.
const SHARED_BELOW: f64 = 0.7;

fn notes(cases: &[Case], choice: &Choice, repeats: u16) -> Vec<String> {
    let mut deciding = vec![choice.recommended, choice.best];
    deciding.dedup();
    let mut notes: Vec<_> = (deciding.into_iter().map(|index| &cases[index]))
        .flat_map(|case| limit_notes(&case.name, &case.summary))
        .collect();
    let window = cases[choice.recommended].summary.window;
    let recommended = &cases[choice.recommended];
    if let Some(thread) = recommended.summary.saturated_thread() {
        let summary = &recommended.summary;
        let is_shared = summary
            .busiest_thread()
            .is_some_and(|(_, cpu_ns)| cpu_ns < SHARED_BELOW * summary.cpu_ns_per_message);
        let remedy = match is_shared {
            true => "The shards share the work, so more of them help if there are cores for them",
            false => {
                "It reads and writes the connections. For more, receive on several (`receive_connections`; try --sources)"
            }
        };
        notes.push(format!(
            "{}: the limit is the thread {thread}. {remedy}.",
            recommended.name
        ));
    }
    let windows = || cases.iter().map(|case| case.summary.window);
    if windows().max() == Some(window) && windows().min() != Some(window) {
        notes.push(
            "The widest window won, so a wider one may do better; extend --windows.".to_owned(),
        );
    }
    if repeats < 3 {
        notes.push("Fewer than 3 trials say little about noise; raise --repeats.".to_owned());
    } else if choice.tolerance >= TOLERANCE_LIMIT {
        notes.push("The best case's trials differ widely, so the choice is rough; use a quieter host or raise --duration.".to_owned());
    }
    notes.push("The stub acknowledges at once. A real target needs a window of at least the rate times its round trip.".to_owned());
    notes
}

/// What the user's own routes did, as a rate means little if they drop or dead-letter most messages.
fn ends_note(trial: &Measurement) -> Option<String> {
    let shares = (trial.ends.iter())
        .map(|(end, &count)| format!("{:.1} {end}", 100.0 * count as f64 / trial.verified as f64));
    let warning = match trial.ends.get("delivered")? * 100 < trial.verified {
        true => " Nearly none was delivered, so this is not the cost of your usual traffic.",
        false => "",
    };
    Some(format!(
        "Of 100 messages: {}.{warning}",
        Vec::from_iter(shares).join(", ")
    ))
}

impl Case {
    fn row(&self) -> [String; 9] {
        let summary = &self.summary;
        let [_, p50, p99, ..] =
            (summary.latency_ns.as_ref().map(|latency| latency.row(""))).unwrap_or_default();
        let limit = if summary.generator_was_limit {
            "generator"
        } else if summary.cpu_wait_share >= CPU_WAIT_SHARE_LIMIT {
            "busy CPUs"
        } else {
            summary.saturated_thread().unwrap_or("window")
        };
        [
            self.name.clone(),
            format!("{:.0}", summary.messages_per_second),
            table::percent(summary.spread),
            table::percent(self.ratio_to_best),
            table::time(summary.cpu_ns_per_message),
            p50,
            p99,
            table::mebibytes(summary.resident_bytes_peak),
            limit.to_owned(),
        ]
    }
}

impl Recommendation {
    /// Repeats the flags that were fixed, since the figures hold only with them.
    fn new(router: &RouterOptions, case: &Case, tolerance: f64) -> Self {
        let (shards, window) = (case.shards, case.summary.window);
        let mut flags = format!("--shards {shards}");
        if router.io != "auto" {
            flags += &format!(" --io {}", router.io);
        }
        flags.extend(router.pin.as_ref().map(|cpus| format!(" --pin {cpus}")));
        let mut config = vec![
            ("bridge.shards", shards.to_string()),
            (
                "sessions[].options.session.receive_maximum",
                window.to_string(),
            ),
            ("routes[].policy.max_in_flight", window.to_string()),
        ];
        if router.replay.is_some() {
            // The source need not be MQTT, and the stub kept to the window by itself.
            config.remove(1);
        }
        if router.connections != "single" {
            config.push(("sessions[].connections", router.connections.clone()));
        }
        Self {
            shards,
            window,
            ratio_to_best: case.ratio_to_best,
            tolerance,
            flags,
            config: config
                .into_iter()
                .map(|(key, value)| [key.to_owned(), value])
                .collect(),
        }
    }
}

impl fmt::Display for Recommendation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "Recommended: the fewest shards, then the smallest window, within {} of the best rate.\n  \
             shardbridge run -c FILE {}",
            table::percent(self.tolerance),
            self.flags
        )?;
        (self.config.iter()).try_for_each(|[key, value]| writeln!(formatter, "  {key}: {value}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = table::render(HEADER, self.cases.iter().map(Case::row));
        let total = |count: fn(&Case) -> u64| self.cases.iter().map(count).sum::<u64>();
        writeln!(
            formatter,
            "{}\n\n{table}\nVerified all {} messages; duplicates: {}.",
            self.facts(),
            total(|case| case.summary.verified),
            total(|case| case.summary.duplicates)
        )?;
        for note in &self.notes {
            writeln!(formatter, "{note}")?;
        }
        write!(formatter, "\n{}", self.recommendation)
    }
}
