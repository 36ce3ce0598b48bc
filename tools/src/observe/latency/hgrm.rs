//! The percentile distribution that HdrHistogram's plotters read.

use std::io::{self, Write};

use hdrhistogram::Histogram;

use super::NANOS_PER_MILLI;

/// The rows between one percentile and the one that is half as far from 100.
const TICKS_PER_HALF_DISTANCE: u32 = 5;
/// What three significant digits take.
const SUB_BUCKETS: u32 = 2048;

/// Values have six decimals where three are usual, as routing takes less than a microsecond.
pub(super) fn write(out: &mut impl Write, histogram: &Histogram<u64>) -> io::Result<()> {
    writeln!(
        out,
        "       Value     Percentile TotalCount 1/(1-Percentile)\n"
    )?;
    let mut count = 0;
    let rows = histogram.iter_quantiles(TICKS_PER_HALF_DISTANCE);
    for row in rows.take_while(|_| !histogram.is_empty()) {
        count += row.count_since_last_iteration();
        let value = row.value_iterated_to() as f64 / NANOS_PER_MILLI;
        let quantile = row.quantile_iterated_to();
        write!(out, "{value:12.6} {quantile:2.12} {count:10}")?;
        if quantile < 1.0 {
            write!(out, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(out)?;
    }
    let [mean, deviation, max] = [histogram.mean(), histogram.stdev(), histogram.max() as f64]
        .map(|nanos| nanos / NANOS_PER_MILLI);
    let buckets = histogram.buckets();
    writeln!(
        out,
        "#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]"
    )?;
    writeln!(out, "#[Max     = {max:12.6}, Total count    = {count:12}]")?;
    writeln!(
        out,
        "#[Buckets = {buckets:12}, SubBuckets     = {SUB_BUCKETS:12}]"
    )
}
