//! Recent percentiles, from the differences between copies of the shards' histograms.
//!
//! Nothing runs in the background: a reader makes a copy if the last is a second old.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use shardbridge_shards::{Latencies, Snapshot};

use super::{Latency, Status};

const COPY_INTERVAL: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(5);

/// A route's id and a stage's name.
type Key = (String, &'static str);

/// The latencies of the last [`WINDOW`], or since the last copy if that is older.
pub(super) struct Recent {
    copied_at: Instant,
    has_copied: bool,
    totals: BTreeMap<Key, Latencies>,
    /// What was added between two copies, with the time of the earlier one.
    intervals: VecDeque<(Instant, BTreeMap<Key, Latencies>)>,
    span: Duration,
    by_route: BTreeMap<String, BTreeMap<String, Latency>>,
}

impl Recent {
    /// For an engine whose histograms were empty at `started`.
    pub fn new(started: Instant) -> Self {
        Self {
            copied_at: started,
            has_copied: false,
            totals: BTreeMap::new(),
            intervals: VecDeque::new(),
            span: Duration::ZERO,
            by_route: BTreeMap::new(),
        }
    }

    /// Calls `copy` if it is time for that.
    pub fn refresh(&mut self, now: Instant, copy: impl FnOnce() -> Snapshot) {
        if self.has_copied && now - self.copied_at < COPY_INTERVAL {
            return;
        }
        let totals = merged(copy());
        let added = totals.iter().filter_map(|(key, total)| {
            let added = total.since(self.totals.get(key).unwrap_or(&Latencies::default()));
            (!added.buckets().is_empty()).then(|| (key.clone(), added))
        });
        self.intervals.retain(|(start, _)| now - *start <= WINDOW);
        self.intervals.push_back((self.copied_at, added.collect()));
        (self.totals, self.copied_at, self.has_copied) = (totals, now, true);
        self.span = now - self.intervals[0].0;

        let mut window = BTreeMap::<_, Vec<_>>::new();
        for (key, added) in self.intervals.iter().flat_map(|(_, added)| added) {
            window.entry(key).or_default().push(added);
        }
        self.by_route.clear();
        for ((route, stage), added) in window {
            let stages = self.by_route.entry(route.clone()).or_default();
            stages.insert((*stage).to_owned(), percentiles(&added.into_iter().sum()));
        }
    }

    pub fn fill(&self, status: &mut Status) {
        status.latency_seconds = self.span.as_secs_f64();
        for route in &mut status.routes {
            route.latency = self.by_route.get(&route.id).cloned().unwrap_or_default();
        }
    }
}

fn merged(snapshot: Snapshot) -> BTreeMap<Key, Latencies> {
    let mut by_key = BTreeMap::<Key, Vec<Latencies>>::new();
    for route in snapshot.shards.into_iter().flat_map(|shard| shard.routes) {
        for (stage, latencies) in route.latency {
            by_key
                .entry((route.id.clone(), stage.name()))
                .or_default()
                .push(latencies);
        }
    }
    (by_key.into_iter())
        .map(|(key, parts)| (key, parts.iter().sum()))
        .collect()
}

fn percentiles(latencies: &Latencies) -> Latency {
    let (buckets, count) = (latencies.buckets(), latencies.count());
    let at = |per_mille: u128| {
        let (rank, mut seen) = ((u128::from(count) * per_mille).div_ceil(1000), 0);
        let reached = buckets.iter().find(|bucket| {
            seen += u128::from(bucket.count);
            seen >= rank
        });
        reached.map_or(0, |bucket| bucket.highest())
    };
    Latency {
        count,
        p50_ns: at(500),
        p90_ns: at(900),
        p99_ns: at(990),
        p999_ns: at(999),
        max_ns: at(1000),
    }
}

#[cfg(test)]
mod tests {
    use shardbridge_shards::observe::metrics::Stage;
    use shardbridge_shards::{RouteSnapshot, ShardSnapshot};

    use super::*;

    fn snapshot(values_by_shard: &[&[u64]]) -> Snapshot {
        let shard = |values: &&[u64]| {
            let route = RouteSnapshot {
                id: "r".into(),
                latency: vec![(Stage::Commit, Latencies::of(values))],
                ..RouteSnapshot::default()
            };
            ShardSnapshot {
                routes: vec![route],
                ..ShardSnapshot::default()
            }
        };
        Snapshot {
            shards: values_by_shard.iter().map(shard).collect(),
        }
    }

    #[test]
    fn percentiles_cover_all_shards() {
        let (now, values) = (Instant::now(), Vec::from_iter(1..1000));
        let mut recent = Recent::new(now);
        recent.refresh(now, || snapshot(&[&values, &[(1 << 30) - 1]]));
        let expected = Latency {
            count: 1000,
            p50_ns: 500,
            p90_ns: 900,
            p99_ns: 990,
            p999_ns: 999,
            max_ns: (1 << 30) - 1,
        };
        assert_eq!(recent.by_route["r"]["commit"], expected);
    }

    #[test]
    fn old_values_leave_and_copies_are_a_second_apart() {
        let start = Instant::now();
        let mut recent = Recent::new(start);
        let mut look = |seconds: u64, values: &[u64]| {
            let now = start + Duration::from_secs(seconds);
            recent.refresh(now, || snapshot(&[values]));
            recent.refresh(now + COPY_INTERVAL / 2, || panic!("a second copy"));
            let latency = recent.by_route.get("r").map(|stages| stages["commit"]);
            let seen = latency.map(|latency| (latency.count, latency.max_ns));
            (recent.span.as_secs(), seen)
        };
        assert_eq!(look(1, &[900]), (1, Some((1, 900))));
        assert_eq!(look(5, &[900, 7]), (5, Some((2, 900))));
        assert_eq!(look(6, &[900, 7]), (5, Some((1, 7))));
        assert_eq!(look(7, &[900, 7]), (2, None));
        // After a time without readers; then after the histograms have started again.
        assert_eq!(look(67, &[900, 7, 7, 8]), (60, Some((2, 8))));
        assert_eq!(look(68, &[7]), (1, Some((1, 7))));
    }
}
