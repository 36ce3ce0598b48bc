//! What a feature costs, from pairs of trials with and without it.
//!
//! The targets are smaller than the drift of most hosts, so each trial is compared with its
//! neighbour in time, and the report says how far the result can be trusted.

use serde::Serialize;

use super::summary::{cpu_ns_per_message, median, rate};
use super::table;
use super::trial::Measurement;

/// The chance, at most, that the true median lies outside an interval.
const DOUBT: f64 = 0.05;

/// The share of a speed that is lost.
#[derive(Debug, Serialize)]
pub struct Cost {
    /// In the order of the run.
    pub by_pair: Vec<f64>,
    median: f64,
    /// Holds the true median with 95% confidence. It takes six pairs.
    interval: Option<[f64; 2]>,
    #[serde(skip)]
    max: f64,
    /// By the median.
    met: bool,
}

impl Cost {
    /// In messages per second.
    pub fn by_rate(without: &[Measurement], with: &[Measurement], max: f64) -> Self {
        Self::new(losses(without, with, rate), max)
    }

    /// In messages per second of CPU time, which the generator does not cap.
    pub fn by_cpu(without: &[Measurement], with: &[Measurement], max: f64) -> Self {
        Self::new(
            losses(without, with, |trial| cpu_ns_per_message(trial).recip()),
            max,
        )
    }

    /// The CPU time per message that is added, as a share of that without.
    pub fn by_extra_cpu(without: &[Measurement], with: &[Measurement], max: f64) -> Self {
        let losses = losses(without, with, cpu_ns_per_message);
        Self::new(losses.into_iter().map(|loss| -loss).collect(), max)
    }

    fn new(by_pair: Vec<f64>, max: f64) -> Self {
        let median = median(by_pair.iter().copied());
        Self {
            interval: median_interval(&by_pair),
            by_pair,
            median,
            max,
            met: median < max,
        }
    }

    /// Whether the whole interval lies on one side of the target.
    pub fn is_conclusive(&self) -> bool {
        (self.interval).is_some_and(|[low, high]| high < self.max || low >= self.max)
    }

    /// A table's row: the name, the median, the interval, the target and the verdict.
    pub fn row(&self, name: &str) -> [String; 5] {
        let interval = self
            .interval
            .map(|ends| ends.map(table::percent).join(" to "));
        [
            name.to_owned(),
            table::percent(self.median),
            interval.unwrap_or_default(),
            format!("under {}", table::percent(self.max)),
            table::verdict(Some(self.met)).to_owned(),
        ]
    }
}

fn losses(
    without: &[Measurement],
    with: &[Measurement],
    speed: fn(&Measurement) -> f64,
) -> Vec<f64> {
    let pairs = without.iter().zip(with);
    pairs
        .map(|(without, with)| 1.0 - speed(with) / speed(without))
        .collect()
}

/// The sign test's interval, which assumes nothing of the distribution: the count of values below
/// the true median is binomial, so as many are trimmed from each end as [`DOUBT`] allows.
fn median_interval(values: &[f64]) -> Option<[f64; 2]> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let count = sorted.len();
    let (mut chance, mut tail, mut interval) = (0.5_f64.powi(count as i32), 0.0, None);
    for trimmed in 0..count / 2 {
        tail += chance;
        if 2.0 * tail > DOUBT {
            break;
        }
        interval = Some([sorted[trimmed], sorted[count - 1 - trimmed]]);
        chance *= (count - trimmed) as f64 / (trimmed + 1) as f64;
    }
    interval
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |count: u16| median_interval(&Vec::from_iter((1..=count).rev().map(f64::from)));
        assert_eq!(ranks(5), None);
        assert_eq!(ranks(6), Some([1.0, 6.0]));
        assert_eq!(ranks(20), Some([6.0, 15.0]));
        assert_eq!(ranks(100), Some([40.0, 61.0]));
    }

    #[test]
    fn a_verdict_is_sure_only_if_the_interval_is_clear_of_the_target() {
        let verdict = |costs: [f64; 6]| {
            let cost = Cost::new(costs.into(), 0.03);
            (cost.met, cost.is_conclusive())
        };
        assert_eq!(verdict([0.01; 6]), (true, true));
        assert_eq!(verdict([0.04; 6]), (false, true));
        assert_eq!(verdict([0.0, 0.01, 0.01, 0.01, 0.02, 0.09]), (true, false));
    }
}
