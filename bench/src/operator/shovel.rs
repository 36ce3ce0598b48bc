//! `rabbitmq`: queue to queue with confirms, beside RabbitMQ's own Shovel.

use std::fmt;

use anyhow::{Context, Result};
use clap::value_parser;
use serde::Serialize;

use crate::harness::output::Page;
use crate::harness::rabbitmq::contenders::{self, Contender, Targets};
use crate::harness::rabbitmq::trial::{Contest, Entrant, Measurement, STEPS_PER_MESSAGE};
use crate::harness::rabbitmq::{Build, Load, version_of};
use crate::harness::report::Setup;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::{median, spread};
use crate::harness::table;
use crate::harness::watch::Watch;

/// With fewer, the prefetched messages and the clock's resolution would show in the rate.
pub const MESSAGES_JUDGED_MIN: u64 = 20_000;
/// Keeps the queues far below the broker's memory alarm.
pub const MESSAGES_MAX: u64 = 500_000;
/// The unmeasured first trial is this many times smaller than the others.
const WARMUP_DIVISOR: u64 = 5;

const SUMMARY_HEADER: [&str; 6] = [
    "contender",
    "messages/s",
    "spread",
    "CPU/message",
    "RSS",
    "broker CPU/message",
];
/// The columns of a table of targets.
pub const COMPARISON_HEADER: [&str; 4] = ["", "measured", "target", ""];

/// The flags of `rabbitmq`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    drains: Drains,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

/// What is drained, how often, and on which broker.
#[derive(clap::Args)]
pub struct Drains {
    /// The count of messages in each trial
    #[arg(long, value_name = "N", default_value_t = MESSAGES_JUDGED_MIN, value_parser = value_parser!(u64).range(1..=MESSAGES_MAX))]
    pub messages: u64,
    /// The count of trials of each contender
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=1000))]
    pub repeats: u16,
    /// Send transient messages, so that confirms do not wait for the broker's disk
    #[arg(long)]
    pub transient: bool,
    /// The RabbitMQ to start, for the queues and for Shovel
    #[arg(long, value_enum, default_value = "debian")]
    pub server: Build,
}

/// All that was measured.
#[derive(Serialize)]
pub struct Report {
    setup: Setup,
    rabbitmq_version: Option<String>,
    load: Load,
    messages: u64,
    repeats: u16,
    contenders: Vec<Summary>,
    comparisons: Vec<Comparison>,
    /// Messages of all trials, with warm-up.
    verified: u64,
    duplicates: u64,
    notes: Vec<String>,
}

/// One contender's medians over its trials.
#[derive(Serialize)]
struct Summary {
    contender: &'static str,
    messages_per_second: f64,
    messages_per_second_by_trial: Vec<f64>,
    /// The fastest trial's rate less the slowest's, over the median.
    spread: f64,
    cpu_ns_per_message: f64,
    broker_cpu_ns_per_message: f64,
    resident_bytes: u64,
}

/// One figure of a contender, over that of its baseline.
#[derive(Serialize)]
struct Comparison {
    contender: &'static str,
    baseline: &'static str,
    figure: &'static str,
    ratio: f64,
    #[serde(flatten)]
    target: Bound,
    /// `None` unless the settings are those of the targets.
    met: Option<bool>,
}

/// A target for a ratio.
#[derive(Clone, Copy, Serialize)]
pub enum Bound {
    /// A floor.
    #[serde(rename = "ratio_min")]
    AtLeast(f64),
    /// A ceiling.
    #[serde(rename = "ratio_max")]
    AtMost(f64),
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    crate::harness::report::print(&measure(&options.drains, &options.router)?, options.json)
}

/// Starts a broker, and runs every contender on it.
pub fn measure(options: &Drains, router: &RouterOptions) -> Result<Report> {
    let Drains {
        messages, repeats, ..
    } = *options;
    router.executable()?;
    let load = Load {
        persistent: !options.transient,
        ..Load::REFERENCE
    };
    let warmup = messages.div_ceil(WARMUP_DIVISOR);
    let (entered, left_out): (Vec<_>, Vec<_>) =
        (contenders::ALL.into_iter()).partition(|contender| {
            !contender.needs_version_4 || matches!(options.server, Build::Conda)
        });
    let count = entered.len();
    let messages_each = warmup + messages * u64::from(repeats);
    let watch = Watch::start_counting(STEPS_PER_MESSAGE * messages_each * count as u64)?;
    watch.set_status("starting the broker".to_owned());
    let broker = options.server.node()?.start();
    let stage = Contest {
        broker: &broker,
        build: options.server,
        load,
        router,
        watch: &watch,
    };
    let failure = |contender: &Contender| format!("contender {} failed", contender.name);

    let mut runs = Vec::new();
    for contender in entered {
        watch.check_not_cancelled()?;
        watch.set_label(format!("{} warm-up:", contender.name));
        let entrant = Entrant::start(contender, &stage)
            .and_then(|mut entrant| entrant.run_trial(warmup).map(|_| entrant))
            .with_context(|| failure(contender))?;
        runs.push((contender, entrant, Vec::new()));
    }
    for round in 0..usize::from(repeats) {
        // Interleaved, and each round begins elsewhere, so that a drifting host favours none.
        for offset in 0..count {
            let (contender, entrant, trials) = &mut runs[(round + offset) % count];
            watch.set_label(format!("{} {}/{repeats}:", contender.name, round + 1));
            let trial = entrant.run_trial(messages);
            trials.push(trial.with_context(|| failure(contender))?);
        }
    }
    let (mut summaries, mut verified, mut duplicates) = (Vec::new(), 0, 0);
    for (contender, entrant, trials) in runs {
        summaries.push(Summary::new(contender.name, &trials));
        verified += entrant.verified();
        duplicates += entrant.duplicates();
    }
    drop(watch);

    let judged = load == Load::REFERENCE && messages >= MESSAGES_JUDGED_MIN && router.shards == 1;
    let mut notes = Vec::new();
    for Contender { name, .. } in left_out {
        notes.push(format!(
            "{name} runs only on RabbitMQ 4; choose the `conda` build."
        ));
    }
    if !judged {
        notes.push(format!(
            "The targets are judged only with at least {MESSAGES_JUDGED_MIN} persistent messages and one shard."
        ));
    }
    if duplicates > 0 {
        notes.push("A duplicate ends a drain early, so a rate may be too high.".to_owned());
    }
    Ok(Report {
        setup: Setup::new(router),
        rabbitmq_version: version_of(&broker),
        load,
        messages,
        repeats,
        comparisons: compare(&summaries, judged),
        contenders: summaries,
        verified,
        duplicates,
        notes,
    })
}

impl Summary {
    fn row(&self) -> [String; 6] {
        [
            self.contender.to_owned(),
            format!("{:.0}", self.messages_per_second),
            table::percent(self.spread),
            table::time(self.cpu_ns_per_message),
            table::mebibytes(self.resident_bytes),
            table::time(self.broker_cpu_ns_per_message),
        ]
    }

    fn new(contender: &'static str, trials: &[Measurement]) -> Self {
        let median_of = |figure: fn(&Measurement) -> f64| median(trials.iter().map(figure));
        let rate = |trial: &Measurement| trial.messages as f64 / trial.elapsed.as_secs_f64();
        let rates: Vec<f64> = trials.iter().map(rate).collect();
        Self {
            contender,
            messages_per_second: median_of(rate),
            spread: spread(&rates),
            messages_per_second_by_trial: rates,
            cpu_ns_per_message: median_of(|trial| trial.cpu_ns as f64 / trial.messages as f64),
            broker_cpu_ns_per_message: median_of(|trial| {
                trial.broker_cpu_ns as f64 / trial.messages as f64
            }),
            resident_bytes: median_of(|trial| trial.resident_bytes as f64) as u64,
        }
    }
}

/// One comparison for each target of each contender.
fn compare(summaries: &[Summary], judged: bool) -> Vec<Comparison> {
    let summary_of = |name| summaries.iter().find(|summary| summary.contender == name);
    let compare_one = |contender: &Contender| {
        let Targets {
            baseline,
            rate_min,
            cpu_max,
            memory_max,
        } = *contender.targets.as_ref()?;
        let (own, other) = (summary_of(contender.name)?, summary_of(baseline)?);
        let comparison = |figure, target: Bound, read: fn(&Summary) -> f64| {
            let ratio = read(own) / read(other);
            Comparison {
                contender: contender.name,
                baseline,
                figure,
                ratio,
                target,
                met: judged.then_some(target.holds_for(ratio)),
            }
        };
        let rate = comparison("rate", Bound::AtLeast(rate_min), |summary| {
            summary.messages_per_second
        });
        let cpu = cpu_max.map(|bound| {
            comparison("CPU per message", Bound::AtMost(bound), |summary| {
                summary.cpu_ns_per_message
            })
        });
        let memory = memory_max.map(|bound| {
            comparison("memory", Bound::AtMost(bound), |summary| {
                summary.resident_bytes as f64
            })
        });
        Some([rate].into_iter().chain(cpu).chain(memory))
    };
    let groups = contenders::ALL.into_iter().filter_map(compare_one);
    groups.flatten().collect()
}

impl Bound {
    /// Whether the ratio meets it.
    pub fn holds_for(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(bound) => ratio >= bound,
            Self::AtMost(bound) => ratio <= bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtLeast(bound) => write!(formatter, "at least {}", table::percent(bound)),
            Self::AtMost(bound) => write!(formatter, "at most {}", table::percent(bound)),
        }
    }
}

impl Comparison {
    fn row(&self) -> [String; 4] {
        [
            format!("{} of {}: {}", self.contender, self.baseline, self.figure),
            table::percent(self.ratio),
            self.target.to_string(),
            table::verdict(self.met).to_owned(),
        ]
    }
}

impl Report {
    /// Adds its tables to a page.
    pub fn add_to(&self, page: &mut Page) {
        let version = self.rabbitmq_version.as_deref().unwrap_or("(unknown)");
        let title = format!("RabbitMQ {version}: {}", self.load);
        page.table(
            &title,
            SUMMARY_HEADER,
            self.contenders.iter().map(Summary::row),
        );
        page.table(
            "Targets on RabbitMQ",
            COMPARISON_HEADER,
            self.comparisons.iter().map(Comparison::row),
        );
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setup,
            load,
            messages,
            repeats,
            verified,
            duplicates,
            ..
        } = self;
        let version = self.rabbitmq_version.as_deref().unwrap_or("(unknown)");
        writeln!(
            formatter,
            "{setup}\nBroker: RabbitMQ {version} on this host, durable classic queues\nLoad:   {load}"
        )?;
        writeln!(
            formatter,
            "Method: medians of {repeats} interleaved drains of {messages} queued messages, while the generator rests\n"
        )?;

        let rows = self.contenders.iter().map(Summary::row);
        writeln!(formatter, "{}", table::render(SUMMARY_HEADER, rows))?;
        let rows = self.comparisons.iter().map(Comparison::row);
        writeln!(formatter, "{}", table::render(COMPARISON_HEADER, rows))?;

        writeln!(
            formatter,
            "Verified all {verified} messages, each key in order; duplicates: {duplicates}."
        )?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(formatter, "{note}"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::rabbitmq::contenders::{ROUTER_AMQP10, ROUTER_AMQP091, SHOVEL};

    #[test]
    fn holds_the_rate_to_a_floor_and_the_costs_to_ceilings() {
        let trial = |seconds, cpu_ns, resident_bytes| Measurement {
            elapsed: Duration::from_secs(seconds),
            messages: 100,
            cpu_ns,
            broker_cpu_ns: 1,
            resident_bytes,
        };
        let shovel = [trial(1, 900, 100), trial(9, 400, 70), trial(2, 300, 500)];
        let summaries = [
            Summary::new(SHOVEL.name, &shovel),
            Summary::new(ROUTER_AMQP091.name, &[trial(4, 100, 50)]),
            Summary::new(ROUTER_AMQP10.name, &[trial(2, 900, 900)]),
        ];
        let outcomes = |judged| -> Vec<_> {
            let rows = compare(&summaries, judged);
            rows.iter().map(|row| (row.ratio, row.met)).collect()
        };
        assert_eq!(
            outcomes(true),
            [
                (0.5, Some(false)),
                (0.25, Some(false)),
                (0.5, Some(false)),
                (2.0, Some(true))
            ]
        );
        assert_eq!(
            outcomes(false),
            [(0.5, None), (0.25, None), (0.5, None), (2.0, None)]
        );
    }
}
