//! Condenses trials through a real broker into the figures and tables of `load` and `compare`.

use serde::Serialize;

use super::generator::{Limit, Measurement, Plan};
use super::summary::{Percentiles, median, spread};
use super::table;

/// From this share of the time spent waiting for a CPU, the report warns of a busy host.
const CPU_WAIT_SHARE_LIMIT: f64 = 0.1;

/// The columns of [`Case::cost_row`].
pub const COST_HEADER: [&str; 10] = [
    "",
    "messages/s",
    "spread",
    "CPU/message",
    "spread",
    "RSS",
    "spread",
    "broker CPU",
    "generator CPU",
    "limit",
];
/// The columns of [`Case::latency_row`].
pub const LATENCY_HEADER: [&str; 6] = ["latency", "p50", "spread", "p99", "p99.9", "max"];

/// One figure over the trials.
#[derive(Serialize)]
pub struct Figure {
    /// The median.
    pub median: f64,
    /// The greatest less the least, over the median.
    pub spread: f64,
    by_trial: Vec<f64>,
}

/// The trials of one contender under one load.
#[derive(Serialize)]
pub struct Case {
    /// The contender.
    pub name: &'static str,
    /// Messages that came back intact.
    pub messages_per_second: Figure,
    /// CPU time of all the contender's threads. `None` if there is no process to watch.
    pub cpu_ns_per_message: Option<Figure>,
    /// Its memory at the end of a trial.
    pub resident_bytes: Option<Figure>,
    /// Each trial's median latency.
    pub latency_p50_ns: Figure,
    /// Over the messages of all trials.
    latency_ns: Percentiles,
    /// CPU time over the time that passed; 1 is one whole CPU.
    broker_cpu_share: Option<Figure>,
    generator_cpu_share: Figure,
    /// The share of the time that the worst-served thread waited for a free CPU.
    cpu_wait_share: Figure,
    /// What held most trials down.
    pub limit: Limit,
    /// Messages of all trials, with warm-up and drain.
    pub verified: u64,
    /// Repeated arrivals among them.
    pub duplicates: u64,
    /// Arrivals that were not of the trial.
    pub foreign: u64,
}

impl Figure {
    /// Of at least one value.
    pub fn of(by_trial: Vec<f64>) -> Self {
        Self {
            median: median(by_trial.iter().copied()),
            spread: spread(&by_trial),
            by_trial,
        }
    }

    fn cells(figure: Option<&Self>, format: fn(f64) -> String) -> [String; 2] {
        let Some(figure) = figure else {
            return ["-", "-"].map(str::to_owned);
        };
        let spread = (figure.by_trial.len() > 1).then(|| table::percent(figure.spread));
        [
            format(figure.median),
            spread.unwrap_or_else(|| "-".to_owned()),
        ]
    }
}

impl Case {
    /// Of at least one trial.
    pub fn new(name: &'static str, plan: &Plan, trials: &[Measurement]) -> Self {
        let figure = |read: fn(&Measurement) -> f64| Figure::of(trials.iter().map(read).collect());
        let optional = |read: fn(&Measurement) -> Option<f64>| {
            trials
                .iter()
                .map(read)
                .collect::<Option<_>>()
                .map(Figure::of)
        };
        let sum = |read: fn(&Measurement) -> u64| trials.iter().map(read).sum();
        Self {
            name,
            messages_per_second: figure(Measurement::rate),
            cpu_ns_per_message: optional(|trial| trial.cpu_ns_per_message(&trial.subject)),
            resident_bytes: optional(|trial| Some(trial.resident_bytes? as f64)),
            latency_p50_ns: figure(|trial| trial.latency_ns.value_at_quantile(0.5) as f64),
            latency_ns: Percentiles::of(trials.iter().map(|trial| &trial.latency_ns))
                .expect("every trial has a message"),
            broker_cpu_share: optional(|trial| {
                Some(trial.cpu_ns_per_message(&trial.broker)? * trial.rate() / 1e9)
            }),
            generator_cpu_share: figure(|trial| share(trial, trial.generator.running_ns)),
            cpu_wait_share: figure(|trial| {
                let waits_ns =
                    (trial.subject.iter().chain(&trial.broker)).map(|thread| thread.waiting_ns);
                share(trial, waits_ns.fold(trial.generator.waiting_ns, u64::max))
            }),
            limit: Limit::commonest(trials, plan),
            verified: sum(|trial| trial.verified),
            duplicates: sum(|trial| trial.duplicates),
            foreign: sum(|trial| trial.foreign),
        }
    }

    /// The rate, and what it cost.
    pub fn cost_row(&self) -> [String; 10] {
        let [rate, rate_spread] =
            Figure::cells(Some(&self.messages_per_second), |rate| format!("{rate:.0}"));
        let [cpu, cpu_spread] = Figure::cells(self.cpu_ns_per_message.as_ref(), table::time);
        let [memory, memory_spread] = Figure::cells(self.resident_bytes.as_ref(), |bytes| {
            table::mebibytes(bytes as u64)
        });
        let [broker, _] = Figure::cells(self.broker_cpu_share.as_ref(), table::percent);
        let generator = table::percent(self.generator_cpu_share.median);
        let (name, limit) = (self.name.to_owned(), self.limit.to_string());
        [
            name,
            rate,
            rate_spread,
            cpu,
            cpu_spread,
            memory,
            memory_spread,
            broker,
            generator,
            limit,
        ]
    }

    /// The median of the trials' medians, then the tail of all their messages.
    pub fn latency_row(&self) -> [String; 6] {
        let [name, _, p99, p999, max] = self.latency_ns.row(self.name);
        let [p50, spread] = Figure::cells(Some(&self.latency_p50_ns), table::time);
        [name, p50, spread, p99, p999, max]
    }
}

/// A warning, if threads had to wait for a CPU.
pub fn busy_host_note<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Option<String> {
    let worst = cases
        .into_iter()
        .map(|case| case.cpu_wait_share.median)
        .fold(0.0, f64::max);
    (worst >= CPU_WAIT_SHARE_LIMIT).then(|| {
        format!(
            "A thread waited for a free CPU up to {} of the time, so more free cores may raise the rate.",
            table::percent(worst)
        )
    })
}

fn share(trial: &Measurement, time_ns: u64) -> f64 {
    time_ns as f64 / trial.elapsed.as_nanos() as f64
}
