//! Prometheus histograms, derived from the HdrHistograms.

use shardbridge_shards::Latencies;
use shardbridge_shards::observe::metrics::Stage;

use super::page::Page;
use crate::observe::latency::{Part, sum};

/// With more routes times shards, the shards are added up, as each series costs the page and Prometheus memory.
const SERIES_BY_SHARD_MAX: usize = 1024;

const MICRO: u64 = 1000;
const MILLI: u64 = 1000 * MICRO;
const SECOND: u64 = 1000 * MILLI;

/// A message can wait in an outbox for as long as its target is down.
#[rustfmt::skip]
const WAITING_BOUNDS_NS: &[u64] = &[
    50 * MICRO, 100 * MICRO, 250 * MICRO, 500 * MICRO,
    MILLI, 2500 * MICRO, 5 * MILLI, 10 * MILLI, 25 * MILLI, 50 * MILLI, 100 * MILLI, 250 * MILLI, 500 * MILLI,
    SECOND, 2500 * MILLI, 5 * SECOND, 10 * SECOND, 30 * SECOND, 60 * SECOND, 300 * SECOND, 3600 * SECOND,
];
#[rustfmt::skip]
const ROUTING_BOUNDS_NS: &[u64] = &[
    100, 250, 500, MICRO, 2500, 5 * MICRO, 10 * MICRO, 25 * MICRO, 50 * MICRO, 100 * MICRO, MILLI, 10 * MILLI,
];

/// `parts` are sorted by route and stage.
pub(super) fn write(page: &mut Page, parts: &[Part], routes: usize, shards: usize) {
    let mut family = page.histogram("latency_seconds", "The time of a stage of a message's way.");
    let is_summed = shards > 1 && routes * shards > SERIES_BY_SHARD_MAX;
    let [routing, waiting] = [ROUTING_BOUNDS_NS, WAITING_BOUNDS_NS].map(|bounds_ns| {
        let names = bounds_ns
            .iter()
            .map(|&bound| seconds(bound as f64).to_string());
        (bounds_ns, Vec::from_iter(names.chain(["+Inf".to_owned()])))
    });
    for group in parts
        .chunk_by(|one, next| is_summed && (&one.route, one.stage) == (&next.route, next.stage))
    {
        let (part, latencies) = (&group[0], sum(group));
        let (bounds_ns, bound_names) = if part.stage == Stage::Routing {
            &routing
        } else {
            &waiting
        };
        let (counts, sum_ns) = condense(&latencies, bounds_ns);
        let number = if is_summed {
            "all".into()
        } else {
            part.shard.to_string()
        };
        let labels @ [route, stage, shard] = [
            ("route", part.route.as_str()),
            ("stage", part.stage.name()),
            ("shard", number.as_str()),
        ];
        for (bound, count) in bound_names.iter().zip(counts) {
            family.suffixed("_bucket", &[route, stage, shard, ("le", bound)], count);
        }
        family.suffixed("_sum", &labels, seconds(sum_ns as f64));
        family.suffixed("_count", &labels, latencies.count());
    }
}

fn seconds(nanos: f64) -> f64 {
    nanos / SECOND as f64
}

/// The count up to each bound and then of all, and the sum. The sum is whole, so rounding cannot make it fall.
fn condense(latencies: &Latencies, bounds_ns: &[u64]) -> (Vec<u64>, u128) {
    let (mut counts, mut sum_ns) = (vec![0; bounds_ns.len() + 1], 0);
    for bucket in latencies.buckets() {
        counts[bounds_ns.partition_point(|&bound| bound < bucket.lowest)] += bucket.count;
        sum_ns += u128::from(bucket.middle()) * u128::from(bucket.count);
    }
    for position in 1..counts.len() {
        counts[position] += counts[position - 1];
    }
    (counts, sum_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_include_their_bound() {
        let values = [
            0,
            100,
            101,
            MILLI,
            MILLI,
            MILLI + MILLI / 500,
            9000 * SECOND,
        ];

        let (counts, sum_ns) = condense(&Latencies::of(&values), &[100, MILLI, SECOND]);

        assert_eq!(counts, [2, 5, 6, 7]);
        let exact = u128::from(values.iter().sum::<u64>());
        assert!(sum_ns.abs_diff(exact) <= exact / 1000, "{sum_ns}");
    }
}
