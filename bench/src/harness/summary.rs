//! Condenses the repeated trials of one workload into the figures of a report.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::table;
use super::trial::Measurement;
use super::workload::{RELAY, Workload};

/// From this share of the time on a CPU, a thread counts as the limit.
const SATURATED_SHARE: f64 = 0.9;

/// One workload's figures. Rates, CPU times and shares are medians over the trials.
#[derive(Serialize)]
pub struct Summary {
    /// The workload's name.
    pub workload: &'static str,
    /// Messages verified at the sink.
    pub messages_per_second: f64,
    /// The same for each trial, in the order of the run.
    pub messages_per_second_by_trial: Vec<f64>,
    /// The fastest trial's rate less the slowest's, over the median.
    pub spread: f64,
    /// The rate over the relay's, if that ran.
    pub ratio_to_relay: Option<f64>,
    /// The same ratio for messages per second of CPU time, which the generator does not cap.
    pub cpu_ratio_to_relay: Option<f64>,
    /// How the rate compares with the workload's target.
    pub target: Option<Verdict>,
    /// CPU time of all the child's threads.
    pub cpu_ns_per_message: f64,
    /// The same by thread name. Threads of one name are told apart by a number.
    pub cpu_ns_per_message_by_thread: BTreeMap<String, f64>,
    /// The child's CPU time over the time that passed; 1 is one whole CPU.
    pub cpu_share: f64,
    /// The same for the generator.
    pub generator_cpu_share: f64,
    /// Whether the generator was too busy for the rate to be the child's own limit.
    pub generator_was_limit: bool,
    /// The share of the time that the worst-served thread of either waited for a free CPU.
    pub cpu_wait_share: f64,
    /// The most that the child held in any trial.
    pub resident_bytes_peak: u64,
    /// From source to sink, over the messages of all trials. Not measured through an outbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ns: Option<Percentiles>,
    /// The least window in force.
    pub window: u16,
    /// Messages of all trials, with warm-up and drain.
    pub verified: u64,
    /// Repeated arrivals among them.
    pub duplicates: u64,
}

impl Summary {
    /// The name of the busiest thread, and its CPU time per message.
    pub fn busiest_thread(&self) -> Option<(&str, f64)> {
        let threads = self.cpu_ns_per_message_by_thread.iter();
        threads
            .map(|(name, &cpu_ns)| (name.as_str(), cpu_ns))
            .max_by(|(_, one), (_, other)| one.total_cmp(other))
    }

    /// The thread that was the limit, if one was on a CPU nearly all of the time.
    pub fn saturated_thread(&self) -> Option<&str> {
        let (name, cpu_ns) = self.busiest_thread()?;
        (cpu_ns * self.messages_per_second / 1e9 >= SATURATED_SHARE).then_some(name)
    }

    /// A table's row: the name, the rate, its spread, the CPU time, and the counts of verified and repeated messages.
    pub fn brief_row(&self) -> [String; 6] {
        [
            self.workload.to_owned(),
            format!("{:.0}", self.messages_per_second),
            table::percent(self.spread),
            table::time(self.cpu_ns_per_message),
            self.verified.to_string(),
            self.duplicates.to_string(),
        ]
    }
}

/// A target, and how the workload did.
#[derive(Debug, PartialEq, Serialize)]
pub struct Verdict {
    /// The workload that the ratio refers to.
    pub baseline: &'static str,
    /// The target.
    pub ratio_min: f64,
    /// `None` if the baseline did not run, or the settings are not those of the target.
    pub met: Option<bool>,
}

/// Points of a latency distribution.
#[derive(Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The slowest message.
    pub max: u64,
}

impl Percentiles {
    /// Merges histograms of the same bounds. `None` if they hold nothing.
    pub fn of<'a>(histograms: impl IntoIterator<Item = &'a Histogram<u64>>) -> Option<Self> {
        let mut histograms = histograms.into_iter();
        let mut merged = histograms.next()?.clone();
        histograms.for_each(|histogram| merged += histogram);
        (!merged.is_empty()).then(|| Self {
            p50: merged.value_at_quantile(0.5),
            p99: merged.value_at_quantile(0.99),
            p999: merged.value_at_quantile(0.999),
            max: merged.max(),
        })
    }

    /// A table's row: the name, then each point as a time.
    pub fn row(&self, name: &str) -> [String; 5] {
        let [p50, p99, p999, max] =
            [self.p50, self.p99, self.p999, self.max].map(|time_ns| table::time(time_ns as f64));
        [name.to_owned(), p50, p99, p999, max]
    }
}

/// Summarises each workload, which has at least one trial, and compares them with each other.
pub fn summarise(runs: &[(&Workload, Vec<Measurement>)], targets_apply: bool) -> Vec<Summary> {
    let figure_of = |name: &str, figure: fn(&Measurement) -> f64| {
        let (_, trials) = runs.iter().find(|(workload, _)| workload.name == name)?;
        Some(median(trials.iter().map(figure)))
    };
    let summarise_one = |(workload, trials): &(&Workload, Vec<Measurement>)| {
        let median_of = |figure: fn(&Measurement) -> f64| median(trials.iter().map(figure));
        let rates: Vec<f64> = trials.iter().map(rate).collect();
        let median_rate = median_of(rate);
        let ratio_to = |name| figure_of(name, rate).map(|baseline| median_rate / baseline);
        let generator_cpu_share = median_of(|trial| share(trial, trial.generator.running_ns));
        let cpu_ratio_to = |name| {
            figure_of(name, cpu_ns_per_message)
                .map(|baseline_ns| baseline_ns / median_of(cpu_ns_per_message))
        };
        Summary {
            workload: workload.name,
            messages_per_second: median_rate,
            spread: spread(&rates),
            messages_per_second_by_trial: rates,
            ratio_to_relay: ratio_to(RELAY.name),
            cpu_ratio_to_relay: cpu_ratio_to(RELAY.name),
            target: workload.target.as_ref().map(|target| Verdict {
                baseline: target.baseline,
                ratio_min: target.ratio_min,
                met: if target.is_by_cpu {
                    cpu_ratio_to(target.baseline)
                } else {
                    ratio_to(target.baseline)
                }
                .filter(|_| targets_apply)
                .map(|ratio| ratio >= target.ratio_min),
            }),
            cpu_ns_per_message: median_of(cpu_ns_per_message),
            cpu_ns_per_message_by_thread: cpu_by_thread(trials),
            cpu_share: median_of(|trial| share(trial, running_ns(trial))),
            generator_cpu_share,
            generator_was_limit: generator_cpu_share >= SATURATED_SHARE,
            cpu_wait_share: median_of(wait_share),
            resident_bytes_peak: trials
                .iter()
                .map(|trial| trial.memory.resident_bytes_peak)
                .max()
                .unwrap_or(0),
            latency_ns: Percentiles::of(trials.iter().map(|trial| &trial.latency_ns)),
            window: trials.iter().map(|trial| trial.window).min().unwrap_or(0),
            verified: trials.iter().map(|trial| trial.verified).sum(),
            duplicates: trials.iter().map(|trial| trial.duplicates).sum(),
        }
    };
    runs.iter().map(summarise_one).collect()
}

/// Messages verified per second.
pub fn rate(trial: &Measurement) -> f64 {
    trial.messages as f64 / trial.elapsed.as_secs_f64()
}

/// The CPU time of all the child's threads, per message.
pub fn cpu_ns_per_message(trial: &Measurement) -> f64 {
    running_ns(trial) as f64 / trial.messages as f64
}

fn running_ns(trial: &Measurement) -> u64 {
    trial.threads.iter().map(|thread| thread.running_ns).sum()
}

fn share(trial: &Measurement, time_ns: u64) -> f64 {
    time_ns as f64 / trial.elapsed.as_nanos() as f64
}

fn wait_share(trial: &Measurement) -> f64 {
    let waits_ns = trial.threads.iter().map(|thread| thread.waiting_ns);
    share(trial, waits_ns.fold(trial.generator.waiting_ns, u64::max))
}

fn cpu_by_thread(trials: &[Measurement]) -> BTreeMap<String, f64> {
    let mut samples = BTreeMap::<String, Vec<f64>>::new();
    for trial in trials {
        for (index, thread) in trial.threads.iter().enumerate() {
            let name = match trial.threads[..index]
                .iter()
                .filter(|other| other.name == thread.name)
                .count()
            {
                0 => thread.name.clone(),
                namesakes => format!("{} ({})", thread.name, namesakes + 1),
            };
            samples
                .entry(name)
                .or_default()
                .push(thread.running_ns as f64 / trial.messages as f64);
        }
    }
    samples
        .into_iter()
        .map(|(name, values)| (name, median(values)))
        .collect()
}

/// The median of at least one value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The greatest of at least one rate less the least, over the median.
pub fn spread(rates: &[f64]) -> f64 {
    let middle = median(rates.iter().copied());
    let fastest = rates.iter().copied().fold(middle, f64::max);
    let slowest = rates.iter().copied().fold(middle, f64::min);
    (fastest - slowest) / middle
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::usage::{Memory, ThreadTime};
    use crate::harness::workload::{HEADER_TEMPLATE, TWO_JSON_CONDITIONS};

    fn trials(message_counts: &[u64], generator_ms: u64) -> Vec<Measurement> {
        let thread = |running_ms: u64| ThreadTime {
            name: "shard".to_owned(),
            running_ns: running_ms * 1_000_000,
            waiting_ns: 0,
        };
        let trial = |&messages| Measurement {
            elapsed: Duration::from_secs(1),
            messages,
            latency_ns: Histogram::new(3).unwrap(),
            threads: vec![thread(300), thread(200)],
            generator: thread(generator_ms),
            memory: Memory {
                resident_bytes: 1,
                resident_bytes_peak: 2,
            },
            window: 1024,
            verified: messages,
            duplicates: 0,
            backlog_before: 0,
            backlog_after: 0,
            outbox_bytes: 0,
            ends: BTreeMap::new(),
        };
        message_counts.iter().map(trial).collect()
    }

    #[test]
    fn compares_medians_with_the_targets() {
        let runs = [
            (&RELAY, trials(&[1100, 600, 1000], 950)),
            (&HEADER_TEMPLATE, trials(&[340, 360], 400)),
            (&TWO_JSON_CONDITIONS, trials(&[249], 400)),
        ];
        let met = |summary: &Summary| summary.target.as_ref().unwrap().met;
        let summaries = summarise(&runs, true);
        let [relay, header, json] = &summaries[..] else {
            panic!("three workloads ran")
        };
        assert_eq!((relay.messages_per_second, relay.spread), (1000.0, 0.5));
        assert_eq!(
            (relay.cpu_ns_per_message, relay.cpu_share),
            (500_000.0, 0.5)
        );
        assert_eq!(relay.cpu_ns_per_message_by_thread["shard (2)"], 200_000.0);
        assert!(relay.generator_was_limit && !header.generator_was_limit);
        assert_eq!(
            (header.ratio_to_relay, met(header)),
            (Some(0.35), Some(true))
        );
        assert!((json.cpu_ratio_to_relay.unwrap() - 0.249).abs() < 1e-9);
        assert_eq!(met(json), Some(false));
        assert_eq!(met(&summarise(&runs, false)[1]), None);
        assert_eq!(met(&summarise(&runs[1..], true)[0]), None);
    }
}
