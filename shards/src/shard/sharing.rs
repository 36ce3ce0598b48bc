//! Which shard routes a message.
//!
//! Handing a message to another shard costs more than most routes do. So each route's cost is measured, and only the
//! messages of a dear one are shared out, by a shard that has more to do than the others.

use std::time::Duration;

use shardbridge_core::time::Moment;
use typed_index_collections::TiVec;

use super::pass::Pass;
use crate::topology::{RouteIndex, Topology};

/// One decision in so many is timed.
const SAMPLE_INTERVAL: u8 = 64;
/// A route is dear if a decision costs several times the way to another core's cache and back.
const DEAR: Tariff = Tariff {
    base_ns: 2000.0,
    byte_ns: 0.125,
};
/// What reading and writing a message costs its shard, wherever it is routed.
const CARRIAGE: Tariff = Tariff {
    base_ns: 600.0,
    byte_ns: 0.25,
};
/// Less work than this is done before another thread has woken.
const BATCH_NS_MIN: f32 = 40_000.0;
/// A shard asks for help once it needs this much of a core, and this many times the mean of all.
const CORES_MIN: f32 = 0.2;
const EXCESS_MIN: f32 = 1.25;
const PERIOD: Duration = Duration::from_millis(10);
/// Long enough for a busy shard that has to wait for a CPU.
const DEMAND_LIFE: Duration = Duration::from_millis(100);

struct Tariff {
    base_ns: f32,
    byte_ns: f32,
}

impl Tariff {
    #[inline]
    fn of(&self, size_bytes: usize) -> f32 {
        self.base_ns + self.byte_ns * size_bytes as f32
    }
}

/// What to do with a message.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// Route it at once.
    Here,
    /// The same, and tell how long that took.
    Timed,
    /// Give it to this shard. If that is the own, the others get theirs first.
    Shared(usize),
}

#[derive(Clone, Copy, Default)]
struct Cost {
    mean_ns: f32,
    until_sample: u8,
}

/// A shard's part in the dear messages.
#[derive(Clone, Copy, Default)]
struct Portion {
    fraction: f32,
    /// How many messages it is behind that.
    owed: f32,
}

#[derive(Default)]
pub(super) struct Sharing {
    costs: TiVec<RouteIndex, Cost>,
    /// By shard. Empty while this one needs no help.
    portions: Vec<Portion>,
    period_start: Moment,
    /// The work that has arrived in this period, and the part of it that could be shared.
    total_ns: f32,
    dear_ns: f32,
}

impl Sharing {
    pub fn adopt(&mut self, topology: &Topology) {
        self.costs.resize(topology.routes.len(), Cost::default());
    }

    /// Places a message that has arrived in a batch of `batch_len`.
    #[inline(always)]
    pub fn place(&mut self, route: RouteIndex, size_bytes: usize, batch_len: usize) -> Placement {
        let cost = &mut self.costs[route];
        let Some(until_sample) = cost.until_sample.checked_sub(1) else {
            cost.until_sample = SAMPLE_INTERVAL - 1;
            return Placement::Timed;
        };
        cost.until_sample = until_sample;
        if self.portions.is_empty()
            || cost.mean_ns < DEAR.of(size_bytes)
            || cost.mean_ns * (batch_len as f32) < BATCH_NS_MIN
        {
            return Placement::Here;
        }
        Placement::Shared(self.next_shard())
    }

    /// Takes the time of a [`Placement::Timed`] decision.
    pub fn note(&mut self, route: RouteIndex, size_bytes: usize, took: Duration, pass: Pass<'_>) {
        let mean_ns = &mut self.costs[route].mean_ns;
        let sample_ns = took.as_nanos() as f32;
        *mean_ns = match *mean_ns {
            0.0 => sample_ns,
            // The thread may have been off its CPU.
            known => known + (sample_ns.min(4.0 * known + DEAR.base_ns) - known) / 8.0,
        };
        let count = f32::from(SAMPLE_INTERVAL);
        self.total_ns += count * (*mean_ns + CARRIAGE.of(size_bytes));
        if *mean_ns >= DEAR.of(size_bytes) {
            self.dear_ns += (count - 1.0) * *mean_ns;
        }
        let now = pass.now.moment;
        if now - self.period_start >= PERIOD {
            let period_ns =
                (now - std::mem::replace(&mut self.period_start, now)).as_nanos() as f32;
            let [total, dear] =
                [&mut self.total_ns, &mut self.dear_ns].map(|ns| std::mem::take(ns) / period_ns);
            let (demands, own) = (&pass.topology.demands, pass.orders.shard);
            demands[own].publish(total, now + DEMAND_LIFE);
            self.divide(
                demands.iter().map(|demand| demand.cores(now)),
                (own, total),
                dear,
            );
        }
    }

    /// Gives away what this shard has beyond the mean, to those that have less. All amounts are in cores.
    fn divide(
        &mut self,
        demands: impl ExactSizeIterator<Item = f32>,
        (own, total): (usize, f32),
        dear: f32,
    ) {
        self.portions.clear();
        self.portions.extend(demands.map(|fraction| Portion {
            fraction,
            owed: 0.0,
        }));
        let sum_of =
            |portions: &[Portion]| portions.iter().map(|portion| portion.fraction).sum::<f32>();
        let mean = sum_of(&self.portions) / self.portions.len() as f32;
        if dear == 0.0 || total < CORES_MIN.max(EXCESS_MIN * mean) {
            return self.portions.clear();
        }
        (self.portions.iter_mut())
            .for_each(|portion| portion.fraction = (mean - portion.fraction).max(0.0));
        let (given, room) = (((total - mean) / dear).min(1.0), sum_of(&self.portions));
        (self.portions.iter_mut()).for_each(|portion| portion.fraction *= given / room);
        self.portions[own].fraction = 1.0 - given;
    }

    fn next_shard(&mut self) -> usize {
        (self.portions.iter_mut()).for_each(|portion| portion.owed += portion.fraction);
        let (shard, portion) = (self.portions.iter_mut().enumerate())
            .max_by(|(_, one), (_, other)| one.owed.total_cmp(&other.owed))
            .expect("there is a portion for each shard");
        portion.owed -= 1.0;
        shard
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 dear messages each shard gets from shard 0.
    fn shares<const N: usize>(demands: [f32; N], dear: f32) -> [u32; N] {
        let (mut sharing, mut counts) = (Sharing::default(), [0; N]);
        sharing.divide(demands.into_iter(), (0, demands[0]), dear);
        for _ in 0..100 {
            counts[if sharing.portions.is_empty() {
                0
            } else {
                sharing.next_shard()
            }] += 1;
        }
        counts
    }

    #[test]
    fn work_goes_where_there_is_less_until_all_have_the_same() {
        assert_eq!(shares([2.0, 0.0, 0.0, 0.0], 2.0), [25; 4]);
        assert_eq!(shares([2.0, 0.0, 0.0], 1.48), [10, 45, 45]);
        assert_eq!(shares([1.0, 1.0, 0.0, 0.0], 1.0), [50, 0, 25, 25]);
        assert_eq!(shares([1.0, 0.0], 0.25), [0, 100]);
    }

    #[test]
    fn a_shard_keeps_its_work_if_that_is_light_or_cheap_or_the_others_are_as_busy() {
        assert_eq!(shares([0.1, 0.0], 0.1), [100, 0]);
        assert_eq!(shares([1.0, 0.0], 0.0), [100, 0]);
        assert_eq!(shares([1.0, 0.8], 1.0), [100, 0]);
    }
}
