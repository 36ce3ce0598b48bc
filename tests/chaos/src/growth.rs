//! Judges whether a process's memory or file descriptors grow.
//!
//! Both swing with backlogs and with the sessions that a replica owns. So a leak is a *typical* value in the
//! last third of the process's life that is above the *greatest* value in the first third.

use std::time::Duration;

use anyhow::{Result, ensure};
use shardbridge_bench::harness::table::mebibytes;

/// In a shorter life, the first third has not met every kind of fault.
const LIFE_JUDGED_MIN: Duration = Duration::from_secs(5 * 60);
const SLACK_BYTES: u64 = 8 << 20;
const SLACK_DESCRIPTORS: u64 = 4;

/// One look at a process.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Since the load began.
    pub time: Duration,
    /// Its resident memory.
    pub resident_bytes: u64,
    /// Its open file descriptors.
    pub descriptors: u64,
}

/// The median and the greatest of a field, unless there are no samples.
pub fn median_and_peak(samples: &[Sample], field: fn(&Sample) -> u64) -> Option<(u64, u64)> {
    let mut values: Vec<_> = samples.iter().map(field).collect();
    values.sort_unstable();
    Some((*values.get(values.len() / 2)?, *values.last()?))
}

/// Fails if the samples of one process show growth. Returns whether they were enough to tell.
pub fn judge(life: &[Sample]) -> Result<bool> {
    let third = life.len() / 3;
    if third == 0 || life[life.len() - 1].time - life[0].time < LIFE_JUDGED_MIN {
        return Ok(false);
    }
    let early_and_late = |field| {
        let (_, early) = median_and_peak(&life[..third], field).unwrap_or_default();
        let (late, _) = median_and_peak(&life[life.len() - third..], field).unwrap_or_default();
        (early, late)
    };
    let (early, late) = early_and_late(|sample| sample.resident_bytes);
    ensure!(
        late <= early + SLACK_BYTES,
        "resident memory grew from at most {} to typically {}",
        mebibytes(early),
        mebibytes(late)
    );
    let (early, late) = early_and_late(|sample| sample.descriptors);
    ensure!(
        late <= early + SLACK_DESCRIPTORS,
        "file descriptors grew from at most {early} to typically {late}"
    );
    Ok(true)
}
