//! Reading an HdrHistogram interval log, as the router and this tool write it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

const LINE_BYTES_MAX: u64 = 16 << 20;
const TAGS_MAX: usize = 200;
/// Beyond this, neighbouring points become one.
const POINTS_MAX: usize = 1000;
const HINT: &str = "give it a log from --hdr-log, or from `shardbridge latency --format hlog`";

/// The quantiles that are followed over time.
pub const QUANTILES: [(&str, f64); 3] =
    [("Median", 0.5), ("99th percentile", 0.99), ("Maximum", 1.0)];

/// All intervals of one tag, with a router's shards added up.
pub struct Track {
    pub total: Histogram<u64>,
    /// The end of an interval, in seconds from the start of the log, and its [`QUANTILES`].
    pub points: Vec<(f64, [u64; 3])>,
    /// The interval that further shards may add to, and its end.
    open: (f64, Histogram<u64>),
    /// Whether it has had a line of one shard, which makes the lines of their total a repeat.
    has_shards: bool,
    /// How many intervals make a point, and how many the last point has.
    stride: (usize, usize),
}

pub struct Log {
    pub tracks: BTreeMap<String, Track>,
    /// Whether its last line is incomplete, as while its writer runs.
    pub is_cut_short: bool,
}

impl Log {
    /// Keeps the tags that have `wanted` in them.
    pub fn read(path: &Path, wanted: &str) -> Result<Self> {
        let mut input = BufReader::new(File::open(path)?);
        let (mut log, mut origin) = (
            Self {
                tracks: BTreeMap::new(),
                is_cut_short: false,
            },
            None,
        );
        let (mut line, mut has_intervals) = (Vec::new(), false);
        for number in 1_u64.. {
            line.clear();
            if input
                .by_ref()
                .take(LINE_BYTES_MAX)
                .read_until(b'\n', &mut line)?
                == 0
            {
                break;
            }
            ensure!(
                !line.starts_with(b"\xff\xfe") && !line.starts_with(b"\xfe\xff"),
                "it is UTF-16; save it as UTF-8"
            );
            let (tag, start, end, histogram) = match parse(&line) {
                Ok(Some(interval)) => interval,
                Ok(None) => continue,
                Err(())
                    if has_intervals && !line.ends_with(b"\n") && input.fill_buf()?.is_empty() =>
                {
                    log.is_cut_short = true;
                    break;
                }
                Err(()) => bail!("line {number} is not of an HdrHistogram interval log; {HINT}"),
            };
            has_intervals = true;
            let end = end - *origin.get_or_insert(start);
            if tag.contains(wanted) {
                log.add(&tag, end, &histogram)?;
            }
        }
        ensure!(
            has_intervals,
            "it has no intervals, so no message passed while it was written; {HINT}"
        );
        log.tracks.values_mut().for_each(Track::close);
        Ok(log)
    }

    fn add(&mut self, tag: &str, end: f64, histogram: &Histogram<u64>) -> Result<()> {
        let is_of_router = |&(name, last): &(&str, &str)| {
            name.contains('/') && (last == "total" || last.starts_with("shard-"))
        };
        let (name, part) = tag
            .rsplit_once('/')
            .filter(is_of_router)
            .unwrap_or((tag, ""));
        let empty = || Histogram::new(3).expect("a valid precision");
        let track = self.tracks.entry(name.to_owned()).or_insert_with(|| Track {
            total: empty(),
            points: Vec::new(),
            open: (end, empty()),
            has_shards: false,
            stride: (1, 1),
        });
        track.has_shards |= part.starts_with("shard-");
        if part != "total" || !track.has_shards {
            if end != track.open.0 {
                track.close();
                track.open.0 = end;
            }
            track
                .open
                .1
                .add(histogram)
                .ok()
                .context("a histogram has values beyond any latency")?;
        }
        ensure!(
            self.tracks.len() <= TAGS_MAX,
            "it has more than {TAGS_MAX} tags; choose some with --tag"
        );
        Ok(())
    }
}

impl Track {
    /// A point that stands for several intervals has the worst of each figure, so that no spike is lost.
    fn close(&mut self) {
        let (end, histogram) = &mut self.open;
        if histogram.is_empty() {
            return;
        }
        let point = (
            *end,
            QUANTILES.map(|(_, quantile)| histogram.value_at_quantile(quantile)),
        );
        self.total += &*histogram;
        histogram.reset();
        let join = |one: (f64, [u64; 3]), next: (f64, [u64; 3])| {
            (
                next.0,
                [0, 1, 2].map(|index| one.1[index].max(next.1[index])),
            )
        };
        match (self.points.last_mut(), &mut self.stride) {
            (Some(last), (stride, taken)) if *taken < *stride => {
                (*last, *taken) = (join(*last, point), *taken + 1)
            }
            (_, (_, taken)) => {
                *taken = 1;
                self.points.push(point);
            }
        }
        if self.points.len() > POINTS_MAX {
            self.points = self
                .points
                .chunks(2)
                .map(|pair| join(pair[0], pair[pair.len() - 1]))
                .collect();
            self.stride.0 *= 2;
        }
    }
}

type Interval = (String, f64, f64, Histogram<u64>);

/// The tag, the start, the end and the histogram, unless the line is blank or a comment.
fn parse(line: &[u8]) -> Result<Option<Interval>, ()> {
    let Some(content) = shardbridge_core::line::content(line.trim_ascii()) else {
        return Ok(None);
    };
    let line = [content, b"\n"].concat();
    let Some(LogEntry::Interval(interval)) = IntervalLogIterator::new(&line)
        .next()
        .transpose()
        .map_err(drop)?
    else {
        return Ok(None);
    };
    let encoded = STANDARD
        .decode(interval.encoded_histogram())
        .map_err(drop)?;
    let histogram = Deserializer::new()
        .deserialize(&mut &encoded[..])
        .map_err(drop)?;
    let start = interval.start_timestamp().as_secs_f64();
    let tag = interval.tag().map_or("all", |tag| tag.as_str());
    Ok(Some((
        tag.into(),
        start,
        start + interval.duration().as_secs_f64(),
        histogram,
    )))
}
