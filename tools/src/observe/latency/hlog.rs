//! The interval log, version 1.3.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use shardbridge_shards::Latencies;

use super::{NANOS_PER_MILLI, Part, sum};

const LEGEND: &str =
    "\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n";
const ESCAPED_IN_TAGS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Whether each route and stage also gets the sum of its shards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Totals {
    Written,
    LeftOut,
}

/// Begins a log whose intervals count from `start`.
pub(crate) fn write_header(out: &mut impl Write, start: SystemTime) -> io::Result<()> {
    IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment("Shardbridge latencies in nanoseconds. Tags: ROUTE/STAGE/SHARD")
        .with_start_time(start)
        .with_base_time(start)
        .begin_log_with(out, &mut V2DeflateSerializer::new())?;
    out.write_all(LEGEND.as_bytes())
}

/// Writes a line for each part that is not empty.
pub(crate) fn write_interval(
    out: &mut impl Write,
    parts: &[Part],
    span: Range<Duration>,
    totals: Totals,
) -> io::Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for part in parts
        .iter()
        .filter(|part| !part.latencies.buckets().is_empty())
    {
        groups
            .entry((&part.route, part.stage))
            .or_default()
            .push(part);
    }
    let mut serializer = V2DeflateSerializer::new();
    let mut writer = IntervalLogWriterBuilder::new()
        .with_max_value_divisor(NANOS_PER_MILLI)
        .begin_log_with(out, &mut serializer)?;
    for ((route, stage), shards) in groups {
        let route = utf8_percent_encode(route, ESCAPED_IN_TAGS);
        let mut write = |name: &str, latencies: &Latencies| {
            let tag = format!("{route}/{}/{name}", stage.name());
            writer
                .write_histogram(
                    &latencies.to_histogram(),
                    span.start,
                    span.end - span.start,
                    Tag::new(&tag),
                )
                .map_err(io::Error::other)
        };
        for part in &shards {
            write(&format!("shard-{}", part.shard), &part.latencies)?;
        }
        if totals == Totals::Written {
            write("total", &sum(shards))?;
        }
    }
    Ok(())
}
