//! Latencies as an HdrHistogram interval log: one tag for each case, one interval for each trial or part of one.

use std::time::Duration;

use anyhow::{Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::page::Latency;

/// The format's tools expect the column of maxima in milliseconds.
const NANOSECONDS_PER_MILLISECOND: f64 = 1e6;

/// The whole log.
pub fn render(cases: &[Latency]) -> Result<Vec<u8>> {
    let mut intervals = Vec::new();
    for case in cases {
        let is_separator = |each: char| each == ',' || each.is_whitespace() || each.is_control();
        let tag = case.name.replace(is_separator, "_");
        let mut start = Duration::ZERO;
        for (length, histogram) in &case.trials {
            intervals.push((start, *length, tag.clone(), histogram));
            start += *length;
        }
    }
    // Readers stop at the first interval past the range that they were asked for.
    intervals.sort_by_key(|&(start, ..)| start);

    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment("Values are nanoseconds. Each tag's trials are laid end to end from time 0.")
        .with_max_value_divisor(NANOSECONDS_PER_MILLISECOND)
        .begin_log_with(&mut log, &mut serializer)?;
    for (start, length, tag, histogram) in intervals {
        writer
            .write_histogram(histogram, start, length, Tag::new(&tag))
            .map_err(|error| anyhow!("cannot encode the latencies of {tag}: {error:?}"))?;
    }
    Ok(log)
}
