//! `backlog`: whether memory and the rate of the drain depend on the size of a backlog.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde::Serialize;

use super::recovery::{Outage, Recovery};
use crate::harness::disk::Disk;
use crate::harness::report::{OUTBOX_LOAD, Setup, parse_warmup};
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::table;
use crate::harness::watch::Watch;

const RESIDENT_BYTES_TARGET: u64 = 128 << 20;
const DRAIN_RATIO_TARGET: f64 = 0.8;
/// The sizes for which the targets are stated.
const TARGET_SIZES_BYTES: [u64; 2] = [200 << 20, 2 << 30];
/// From more than one read of the sink, to what fits the outbox's default quota with its headers.
const SIZES_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=5 << 30;
/// Room for topics and headers, and for a file that grows by doubling.
pub const DISK_BYTES_PER_PAYLOAD_BYTE: u64 = 4;

/// The flags of `backlog`.
#[derive(clap::Args)]
pub struct Options {
    /// The size of each backlog, counting payloads only
    #[arg(long, value_name = "SIZES", value_delimiter = ',', default_value = "200MiB,2GiB", value_parser = parse_size)]
    sizes: Vec<u64>,
    /// The time that the router gets after a drain, before its files are measured
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_warmup)]
    settle: Duration,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    disk: Disk,
    load: Load,
    settle_seconds: f64,
    /// From the smallest to the largest.
    backlogs: Vec<Recovery>,
    resident_bytes_peak: u64,
    resident_bytes_target: u64,
    /// `None` unless the settings are those of the targets.
    resident_target_met: Option<bool>,
    /// The largest backlog's drain rate over the smallest's, if there are two.
    drain_ratio: Option<f64>,
    drain_ratio_target: f64,
    drain_target_met: Option<bool>,
    notes: Vec<String>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let router = &options.router;
    router.executable()?;
    let mut sizes = options.sizes.clone();
    sizes.sort_unstable();
    let (smallest, largest) = (sizes[0], sizes[sizes.len() - 1]);
    let disk = Disk::check(router, largest * DISK_BYTES_PER_PAYLOAD_BYTE)?;

    let outages = sizes.iter().map(|&size_bytes| Outage {
        router,
        load: OUTBOX_LOAD,
        size_bytes,
        settle: options.settle,
    });
    let watch = Watch::start_counting(outages.clone().map(|outage| 2 * outage.messages()).sum())?;
    let mut backlogs = Vec::new();
    for outage in outages {
        let size = ByteSize(outage.size_bytes);
        watch.set_label(format!("{size}:"));
        backlogs.push(
            outage
                .run(&watch)
                .with_context(|| format!("the backlog of {size} failed"))?,
        );
    }
    drop(watch);

    let judged =
        [smallest, largest] == TARGET_SIZES_BYTES && router.shards == 1 && disk.is_durable();
    let mut notes = Vec::from_iter(disk.warning());
    if !judged {
        notes.push(
            "The targets are judged only with the default sizes, one shard and a disk.".to_owned(),
        );
    }
    let resident_bytes_peak = backlogs
        .iter()
        .flat_map(|backlog| [&backlog.build, &backlog.drain])
        .fold(0, |peak, phase| phase.resident_bytes_peak.max(peak));
    let drain_ratio = match &backlogs[..] {
        [small, .., large] => {
            Some(large.drain.messages_per_second / small.drain.messages_per_second)
        }
        _ => None,
    };
    let report = Report {
        setup: Setup::new(router),
        disk,
        load: OUTBOX_LOAD,
        settle_seconds: options.settle.as_secs_f64(),
        backlogs,
        resident_bytes_peak,
        resident_bytes_target: RESIDENT_BYTES_TARGET,
        resident_target_met: judged.then_some(resident_bytes_peak < RESIDENT_BYTES_TARGET),
        drain_ratio,
        drain_ratio_target: DRAIN_RATIO_TARGET,
        drain_target_met: drain_ratio
            .filter(|_| judged)
            .map(|ratio| ratio >= DRAIN_RATIO_TARGET),
        notes,
    };
    crate::harness::report::print(&report, options.json)
}

fn parse_size(text: &str) -> Result<u64, String> {
    match text.parse() {
        Ok(ByteSize(bytes)) if SIZES_BYTES.contains(&bytes) => Ok(bytes),
        _ => Err("write a size from 1MiB to 5GiB, like 200MiB".to_owned()),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setup,
            disk,
            load,
            settle_seconds,
            backlogs,
            ..
        } = self;
        writeln!(formatter, "{setup}\n{disk}\nLoad:   {load}")?;
        writeln!(
            formatter,
            "Method: sink down, build, SIGKILL, restart until the first delivery, drain, {settle_seconds} s of rest; \
             the page cache is kept\n"
        )?;
        let header = [
            "backlog",
            "messages/s",
            "restart",
            "peak RSS",
            "file size after",
            "on disk",
        ];
        writeln!(
            formatter,
            "{}",
            table::render(header, backlogs.iter().flat_map(phase_rows))
        )?;

        let memory = [
            "peak RSS".to_owned(),
            table::mebibytes(self.resident_bytes_peak),
            format!("under {}", table::mebibytes(self.resident_bytes_target)),
            table::verdict(self.resident_target_met).to_owned(),
        ];
        let drain = self.drain_ratio.map(|ratio| {
            [
                "drain rate, largest of smallest".to_owned(),
                table::percent(ratio),
                table::percent(self.drain_ratio_target),
                table::verdict(self.drain_target_met).to_owned(),
            ]
        });
        let rows = std::iter::once(memory).chain(drain);
        writeln!(
            formatter,
            "{}",
            table::render(["", "measured", "target", ""], rows)
        )?;

        let verified: u64 = backlogs.iter().map(|backlog| backlog.messages).sum();
        let duplicates: u64 = backlogs.iter().map(|backlog| backlog.duplicates).sum();
        writeln!(
            formatter,
            "Verified all {verified} messages, each key in order; duplicates: {duplicates}."
        )?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(formatter, "{note}"))
    }
}

fn phase_rows(backlog: &Recovery) -> [[String; 6]; 2] {
    let restart = format!("{:.2} s", backlog.restart_seconds);
    [
        ("build", &backlog.build, String::new()),
        ("drain", &backlog.drain, restart),
    ]
    .map(|(name, phase, restart)| {
        [
            format!("{} {name}", ByteSize(backlog.size_bytes)),
            format!("{:.0}", phase.messages_per_second),
            restart,
            table::mebibytes(phase.resident_bytes_peak),
            table::mebibytes(phase.files.length_bytes),
            table::mebibytes(phase.files.allocated_bytes),
        ]
    })
}
