//! Latencies in the buckets of an HdrHistogram, of which only those that are in use take memory.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use hdrhistogram::Histogram;

/// The leading bits of a value that three significant digits take.
const FINE_BITS: u32 = 11;
/// Those that are kept once the engine has [`FINE_BUCKETS_MAX`], which is exact to 3%.
const COARSE_BITS: u32 = 5;
/// About 50 MiB.
const FINE_BUCKETS_MAX: usize = 1 << 21;

/// The lowest value and the width of the bucket that keeps `bits` of `nanos`.
#[inline]
fn bucket_of(nanos: u64, bits: u32) -> (u64, u64) {
    let shift = (u64::BITS - nanos.leading_zeros()).saturating_sub(bits);
    (nanos >> shift << shift, 1 << shift)
}

/// The values of one width, and how often they occurred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// Its lowest value, in nanoseconds.
    pub lowest: u64,
    /// How many values it has.
    pub count: u64,
}

impl Bucket {
    /// The value in its middle.
    pub fn middle(self) -> u64 {
        self.lowest + bucket_of(self.lowest, FINE_BITS).1 / 2
    }

    /// Its highest value.
    pub fn highest(self) -> u64 {
        self.lowest + (bucket_of(self.lowest, FINE_BITS).1 - 1)
    }
}

/// A distribution of latencies. Collecting buckets adds them up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latencies(Vec<Bucket>);

impl Latencies {
    /// That of these values.
    pub fn of(nanos: &[u64]) -> Self {
        let bucket = |&nanos| Bucket {
            lowest: bucket_of(nanos, FINE_BITS).0,
            count: 1,
        };
        nanos.iter().map(bucket).collect()
    }

    /// The buckets that have values, from the lowest up.
    pub fn buckets(&self) -> &[Bucket] {
        &self.0
    }

    /// How many values it has.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|bucket| bucket.count).sum()
    }

    /// What was added to `earlier`. That is all of it, if it has started anew since.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut earlier = earlier.0.iter().peekable();
        let added: Option<Vec<_>> = (self.0.iter())
            .map(|&Bucket { lowest, count }| {
                let before = earlier.next_if(|before| before.lowest == lowest);
                let count = count.checked_sub(before.map_or(0, |before| before.count))?;
                Some(Bucket { lowest, count })
            })
            .collect();
        match added.filter(|_| earlier.next().is_none()) {
            Some(added) => added
                .into_iter()
                .filter(|bucket| bucket.count > 0)
                .collect(),
            None => self.clone(),
        }
    }

    /// The same as a histogram, which takes about 100 KiB.
    pub fn to_histogram(&self) -> Histogram<u64> {
        const SIGNIFICANT_DIGITS: u8 = 3;
        let mut histogram = Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid");
        for bucket in self.0.iter().rev() {
            (histogram.record_n(bucket.lowest, bucket.count)).expect("the histogram grows to fit");
        }
        histogram
    }
}

impl FromIterator<Bucket> for Latencies {
    fn from_iter<I: IntoIterator<Item = Bucket>>(buckets: I) -> Self {
        let mut buckets = Vec::from_iter(buckets);
        buckets.sort_by_key(|bucket| bucket.lowest);
        buckets.dedup_by(|next, kept| {
            let is_same = next.lowest == kept.lowest;
            kept.count += if is_same { next.count } else { 0 };
            is_same
        });
        // A difference or a sum is far shorter than what it was collected from, and may be kept for long.
        buckets.shrink_to_fit();
        Self(buckets)
    }
}

impl<'a> std::iter::Sum<&'a Latencies> for Latencies {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        all.flat_map(|latencies| latencies.0.iter().copied())
            .collect()
    }
}

/// How many buckets the recorders of an engine have.
#[derive(Clone, Default)]
pub(crate) struct BucketCount(Arc<AtomicUsize>);

/// Records latencies. It takes a run of equal values, as a batch yields them, in one step.
pub(crate) struct Recorder {
    run_nanos: u64,
    run_length: u64,
    counts: HashMap<u64, u64>,
    all: BucketCount,
}

impl Recorder {
    pub fn new(all: BucketCount) -> Self {
        Self {
            run_nanos: 0,
            run_length: 0,
            counts: HashMap::default(),
            all,
        }
    }

    #[inline]
    pub fn record(&mut self, nanos: u64, count: u64) {
        if self.run_nanos != nanos {
            self.end_run();
            self.run_nanos = nanos;
        }
        self.run_length += count;
    }

    /// `None` if it has nothing.
    pub fn latencies(&mut self) -> Option<Latencies> {
        self.end_run();
        let buckets = self
            .counts
            .iter()
            .map(|(&lowest, &count)| Bucket { lowest, count });
        (!self.counts.is_empty()).then(|| buckets.collect())
    }

    pub fn clear(&mut self) {
        self.all.0.fetch_sub(self.counts.len(), Relaxed);
        (self.run_length, self.counts) = Default::default();
    }

    fn end_run(&mut self) {
        let count = std::mem::take(&mut self.run_length);
        if count == 0 {
            return;
        }
        let mut lowest = bucket_of(self.run_nanos, FINE_BITS).0;
        if let Some(known) = self.counts.get_mut(&lowest) {
            return *known += count;
        } else if self.all.0.load(Relaxed) >= FINE_BUCKETS_MAX {
            let (start, width) = bucket_of(self.run_nanos, COARSE_BITS);
            lowest = start + width / 2;
        }
        let entry = self.counts.entry(lowest);
        self.all
            .0
            .fetch_add(matches!(entry, Entry::Vacant(_)).into(), Relaxed);
        *entry.or_default() += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_are_those_of_a_histogram() {
        let mut chance = fastrand::Rng::with_seed(1);
        let (mut recorder, mut expected) = (
            Recorder::new(BucketCount::default()),
            Histogram::<u64>::new(3).unwrap(),
        );
        for _ in 0..5000 {
            let (nanos, count) = (chance.u64(..) >> chance.u32(20..64), chance.u64(1..4));
            recorder.record(nanos, count);
            expected.record_n(nanos, count).unwrap();
        }
        let latencies = recorder.latencies().unwrap();
        assert_eq!(latencies.to_histogram(), expected);
        let highest = latencies.buckets().iter().map(|bucket| bucket.highest());
        assert!(
            highest.eq(expected
                .iter_recorded()
                .map(|step| step.value_iterated_to()))
        );
    }

    #[test]
    fn a_full_engine_still_counts_every_value_in_few_buckets() {
        let mut recorder = Recorder::new(BucketCount(Arc::new(FINE_BUCKETS_MAX.into())));
        (1 << 20..2 << 20)
            .step_by(64)
            .for_each(|nanos| recorder.record(nanos, 1));
        let latencies = recorder.latencies().unwrap();
        assert_eq!(
            (latencies.count(), latencies.buckets().len()),
            (1 << 14, 16)
        );
    }
}
