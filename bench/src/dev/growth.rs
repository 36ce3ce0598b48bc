//! `growth`: what ten times the message size, header count, rule count, backlog or route count costs.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use serde::Serialize;

use super::decisions::growth::{Probe, Sizes, Work};
use super::many_routes::{self, Footprint};
use super::recovery::Outage;
use crate::harness::disk::Disk;
use crate::harness::report::{OUTBOX_LOAD, Setup, parse_duration};
use crate::harness::rig::Rig;
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::median;
use crate::harness::table;
use crate::harness::usage::{Memory, ProcessTime};
use crate::harness::watch::Watch;
use crate::harness::workload::TWO_JSON_CONDITIONS;

const FACTOR: usize = 10;
/// Where the work grows tenfold. The rest is for caches and noise; quadratic time gives 100.
const LINEAR_RATIO_MAX: f64 = 12.0;
/// Where the work per message stays the same.
const FLAT_RATIO_MAX: f64 = 2.0;

/// The most that the usual count of routes may take.
const ROUTES_RESIDENT_BYTES_MAX: u64 = 150 << 20;
const SCRAPE_CPU_NS_MAX: u64 = 300_000_000;
const ROUTES_MESSAGES: u64 = 20_000;

/// The flags of `growth`.
#[derive(clap::Args)]
pub struct Options {
    /// The time of each trial of decisions
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration)]
    duration: Duration,
    /// The count of trials of each figure
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// The count of messages in each trial of the router by message size
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = value_parser!(u64).range(1..))]
    messages: u64,
    /// The usual backlog in MiB, counting payloads only
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..=500))]
    backlog_mib: u64,
    /// The usual count of routes, on eight shards
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..=5000))]
    routes: u16,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    disk: Disk,
    repeats: u16,
    backlog_bytes: u64,
    routes: u16,
    /// The medians at the usual count of routes.
    footprint: Footprint,
    footprint_met: bool,
    rows: Vec<Row>,
    met: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Figure {
    CpuNsPerMessage,
    LoadCpuNs,
    ScrapeCpuNs,
    ResidentBytesPeak,
}

/// The medians of one figure at both sizes.
#[derive(Clone, Serialize)]
struct Row {
    name: String,
    figure: Figure,
    usual: f64,
    tenfold: f64,
    ratio: f64,
    ratio_max: f64,
    met: bool,
}

impl Row {
    fn new(name: &str, figure: Figure, pairs: &[[f64; 2]], ratio_max: f64) -> Self {
        let [usual, tenfold] = [0, 1].map(|size| median(pairs.iter().map(|pair| pair[size])));
        let ratio = tenfold / usual;
        Self {
            name: name.to_owned(),
            figure,
            usual,
            tenfold,
            ratio,
            ratio_max,
            met: ratio <= ratio_max,
        }
    }

    fn cells(&self) -> [String; 7] {
        let (figure, show): (_, fn(f64) -> String) = match self.figure {
            Figure::CpuNsPerMessage => ("CPU/message", table::time),
            Figure::LoadCpuNs => ("CPU to load", table::time),
            Figure::ScrapeCpuNs => ("CPU/scrape", table::time),
            Figure::ResidentBytesPeak => ("peak RSS", |bytes| table::mebibytes(bytes as u64)),
        };
        [
            self.name.clone(),
            figure.to_owned(),
            show(self.usual),
            show(self.tenfold),
            format!("{:.2}", self.ratio),
            self.ratio_max.to_string(),
            table::verdict(Some(self.met)).to_owned(),
        ]
    }
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    options.router.executable()?;
    let backlog_bytes = options.backlog_mib << 20;
    let largest_bytes = backlog_bytes * FACTOR as u64;
    let disk_bytes = largest_bytes * super::backlog::DISK_BYTES_PER_PAYLOAD_BYTE;
    let disk = Disk::check(&options.router, disk_bytes)?;
    let mut rows = decisions(options)?;
    rows.extend(router_by_message_size(options)?);
    rows.extend(router_by_backlog(options, [backlog_bytes, largest_bytes])?);
    let by_routes @ [peak, scrape] = &router_by_routes(options)?;
    let footprint = Footprint {
        resident_bytes_peak: peak.usual as u64,
        scrape_cpu_ns: scrape.usual as u64,
    };
    rows.extend_from_slice(by_routes);
    let report = Report {
        setup: Setup::new(&options.router),
        disk,
        repeats: options.repeats,
        backlog_bytes,
        routes: options.routes,
        footprint,
        footprint_met: footprint.resident_bytes_peak <= ROUTES_RESIDENT_BYTES_MAX
            && footprint.scrape_cpu_ns <= SCRAPE_CPU_NS_MAX,
        met: rows.iter().all(|row| row.met),
        rows,
    };
    crate::harness::report::print(&report, options.json)
}

/// Measures the two sizes in turn, so that a drifting host favours neither.
fn in_pairs<T>(repeats: u16, mut measure: impl FnMut(usize) -> Result<T>) -> Result<Vec<[T; 2]>> {
    (0..repeats)
        .map(|_| Ok([measure(0)?, measure(1)?]))
        .collect()
}

fn decisions(options: &Options) -> Result<Vec<Row>> {
    use Work::*;
    let usual = Sizes::USUAL;
    let (mut larger, mut more_headers, mut more_rules) = (usual, usual, usual);
    larger.payload_bytes *= FACTOR;
    more_headers.headers *= FACTOR;
    more_rules.rules *= FACTOR;
    let cases = [
        ("size", larger, Template, FLAT_RATIO_MAX),
        ("size", larger, PathRules, LINEAR_RATIO_MAX),
        ("size", larger, PayloadTransform, LINEAR_RATIO_MAX),
        ("headers", more_headers, Template, LINEAR_RATIO_MAX),
        ("headers", more_headers, HeaderTransform, LINEAR_RATIO_MAX),
        ("headers", more_headers, IndexedRules, LINEAR_RATIO_MAX),
        ("headers", more_headers, RangeRules, LINEAR_RATIO_MAX),
        ("rules", more_rules, IndexedRules, FLAT_RATIO_MAX),
        ("rules", more_rules, RangeRules, LINEAR_RATIO_MAX),
        ("rules", more_rules, RegexRules, LINEAR_RATIO_MAX),
    ];
    let watch = Watch::start_counting(cases.len() as u64)?;
    let mut rows = Vec::new();
    for (dimension, tenfold, work, ratio_max) in cases {
        let name = format!("{dimension}: {}", work.name());
        watch.set_label(name.clone());
        let mut probes = [Probe::new(work, usual)?, Probe::new(work, tenfold)?];
        let pairs = in_pairs(options.repeats, |size| {
            watch.check_not_cancelled()?;
            let time_ns = probes[size].decide_ns(options.duration);
            time_ns.with_context(|| name.clone())
        })?;
        rows.push(Row::new(&name, Figure::CpuNsPerMessage, &pairs, ratio_max));
        if tenfold.rules != usual.rules {
            let pairs = in_pairs(options.repeats, |size| probes[size].load_ns())?;
            rows.push(Row::new(&name, Figure::LoadCpuNs, &pairs, LINEAR_RATIO_MAX));
        }
        watch.count(1);
    }
    Ok(rows)
}

/// Routes a count of messages from first to last. A span of time would also take in the work on a
/// window of messages that have yet to arrive.
fn router_by_message_size(options: &Options) -> Result<[Row; 2]> {
    let messages = options.messages;
    let watch = Watch::start_counting(2 * u64::from(options.repeats))?;
    let name = "size: router, MQTT to MQTT";
    watch.set_label(name.to_owned());
    let route = |rig: &mut Rig<'_>| {
        rig.connect()?;
        let pid = rig.subject.pid();
        let before = ProcessTime::read(pid)?;
        rig.stub().set_messages_max(messages);
        rig.stub().set_publishing(true);
        rig.run_while_moving(
            "routing",
            |tracker| tracker.acknowledged() == messages,
            |_| (),
        )?;
        rig.drain(|_| ())?;
        let verified = rig.stub().tracker().verified();
        ensure!(
            verified == messages,
            "the router delivered {verified} of {messages} messages"
        );
        let threads = ProcessTime::read(pid)?.since(&before);
        let cpu_ns: u64 = threads.iter().map(|thread| thread.running_ns).sum();
        watch.count(1);
        Ok((
            cpu_ns as f64 / messages as f64,
            Memory::read(pid)?.resident_bytes_peak,
        ))
    };
    let pairs = in_pairs(options.repeats, |size| {
        let load = Load {
            payload_bytes: Sizes::USUAL.payload_bytes * [1, FACTOR][size],
            ..Load::REFERENCE
        };
        let mut rig = Rig::start(&TWO_JSON_CONDITIONS, &options.router, load, &watch)?;
        rig.drive(route).context(name)
    })?;
    Ok(router_rows(name, &pairs, LINEAR_RATIO_MAX))
}

fn router_by_backlog(options: &Options, sizes_bytes: [u64; 2]) -> Result<[Row; 2]> {
    let outages = sizes_bytes.map(|size_bytes| Outage {
        router: &options.router,
        load: Load {
            payload_bytes: Sizes::USUAL.payload_bytes,
            ..OUTBOX_LOAD
        },
        size_bytes,
        settle: Duration::ZERO,
    });
    let messages: u64 = outages.iter().map(Outage::messages).sum();
    let watch = Watch::start_counting(2 * messages * u64::from(options.repeats))?;
    let name = "backlog: router, store and drain";
    watch.set_label(name.to_owned());
    let pairs = in_pairs(options.repeats, |size| {
        let recovery = outages[size].run(&watch).context(name)?;
        let (build, drain) = (&recovery.build, &recovery.drain);
        Ok((
            (build.cpu_ns + drain.cpu_ns) as f64 / recovery.messages as f64,
            build.resident_bytes_peak.max(drain.resident_bytes_peak),
        ))
    })?;
    Ok(router_rows(name, &pairs, FLAT_RATIO_MAX))
}

fn router_by_routes(options: &Options) -> Result<[Row; 2]> {
    let name = "routes: router, on eight shards";
    let watch = Watch::start_counting(2 * u64::from(options.repeats))?;
    watch.set_label(name.to_owned());
    let messages = options.messages.min(ROUTES_MESSAGES) as usize;
    let pairs = in_pairs(options.repeats, |size| {
        watch.check_not_cancelled()?;
        let routes = usize::from(options.routes) * [1, FACTOR][size];
        (many_routes::measure(&options.router, routes, messages).context(name))
            .inspect(|_| watch.count(1))
    })?;
    let row = |figure, read: fn(Footprint) -> u64| {
        let pairs = Vec::from_iter(
            pairs
                .iter()
                .map(|pair| pair.map(|trial| read(trial) as f64)),
        );
        Row::new(name, figure, &pairs, LINEAR_RATIO_MAX)
    };
    Ok([
        row(Figure::ResidentBytesPeak, |trial| trial.resident_bytes_peak),
        row(Figure::ScrapeCpuNs, |trial| trial.scrape_cpu_ns),
    ])
}

/// From each trial's CPU time per message and peak memory.
fn router_rows(name: &str, pairs: &[[(f64, u64); 2]], ratio_max: f64) -> [Row; 2] {
    let (times, peaks): (Vec<_>, Vec<_>) = pairs
        .iter()
        .map(|pair| (pair.map(|trial| trial.0), pair.map(|trial| trial.1 as f64)))
        .unzip();
    [
        Row::new(name, Figure::CpuNsPerMessage, &times, ratio_max),
        Row::new(name, Figure::ResidentBytesPeak, &peaks, ratio_max),
    ]
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sizes {
            payload_bytes,
            headers,
            rules,
        } = Sizes::USUAL;
        writeln!(formatter, "{}\n{}", self.setup, self.disk)?;
        writeln!(
            formatter,
            "Usual:  {payload_bytes} B of JSON, {headers} headers, {rules} rules, a backlog of {}\n\
             Trials: medians of {} at each size, in turn; every message verified\n",
            ByteSize(self.backlog_bytes),
            self.repeats
        )?;
        let header = ["what grows", "", "usual", "tenfold", "ratio", "at most", ""];
        let rows = self.rows.iter().map(Row::cells);
        writeln!(formatter, "{}", table::render(header, rows))?;
        let verdict = table::verdict(Some(self.met));
        writeln!(formatter, "Cost grows no faster than the work: {verdict}")?;
        writeln!(
            formatter,
            "{} routes take at most {}, and a scrape {}: {}",
            self.routes,
            table::mebibytes(ROUTES_RESIDENT_BYTES_MAX),
            table::time(SCRAPE_CPU_NS_MAX as f64),
            table::verdict(Some(self.footprint_met))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linear_growth_meets_the_target_by_its_medians_and_quadratic_growth_misses_it() {
        let verdict = |tenfold_ns| {
            let pairs = [[1.0, 9e9], [50.0, tenfold_ns], [9e9, 1.0]];
            let row = Row::new("", Figure::CpuNsPerMessage, &pairs, LINEAR_RATIO_MAX);
            (row.ratio, row.met)
        };
        assert_eq!(verdict(500.0), (10.0, true));
        assert_eq!(verdict(5000.0), (100.0, false));
    }
}
