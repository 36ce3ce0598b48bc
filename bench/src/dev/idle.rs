//! `idle`: what a router costs while it is connected and subscribed, and no message flows.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::harness::report::{Setup, parse_duration, parse_warmup};
use crate::harness::subject::RouterOptions;
use crate::harness::table;
use crate::harness::trial::Trial;
use crate::harness::usage::Memory;
use crate::harness::watch::Watch;
use crate::harness::workload::HEADER_TEMPLATE;

const RESIDENT_BYTES_TARGET: u64 = 20 * 1024 * 1024;
const CPU_SHARE_TARGET: f64 = 0.01;

/// The flags of `idle`.
#[derive(clap::Args)]
pub struct Options {
    /// The measured time
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    duration: Duration,
    /// The time that the router gets to settle first
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_warmup)]
    warmup: Duration,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    duration_seconds: f64,
    #[serde(flatten)]
    memory: Memory,
    resident_bytes_target: u64,
    /// `None` unless there is one shard, for which the targets are stated.
    resident_target_met: Option<bool>,
    cpu_share: f64,
    cpu_share_target: f64,
    cpu_target_met: Option<bool>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let trial = Trial {
        workload: &HEADER_TEMPLATE,
        router: &options.router,
        load: None,
        warmup: options.warmup,
        duration: options.duration,
    };
    let watch = Watch::start(options.warmup + options.duration)?;
    watch.set_label("idle".to_owned());
    let measured = trial.run(&watch)?;
    drop(watch);

    let running_ns: u64 = measured
        .threads
        .iter()
        .map(|thread| thread.running_ns)
        .sum();
    let cpu_share = running_ns as f64 / measured.elapsed.as_nanos() as f64;
    let judged = options.router.shards == 1;
    let report = Report {
        setup: Setup::new(&options.router),
        duration_seconds: measured.elapsed.as_secs_f64(),
        memory: measured.memory,
        resident_bytes_target: RESIDENT_BYTES_TARGET,
        resident_target_met: judged
            .then_some(measured.memory.resident_bytes < RESIDENT_BYTES_TARGET),
        cpu_share,
        cpu_share_target: CPU_SHARE_TARGET,
        cpu_target_met: judged.then_some(cpu_share < CPU_SHARE_TARGET),
    };
    crate::harness::report::print(&report, options.json)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.setup)?;
        writeln!(
            formatter,
            "Load:   none for {:.1} s, connected and subscribed\n",
            self.duration_seconds
        )?;
        let rows = [
            [
                "resident memory".to_owned(),
                table::mebibytes(self.memory.resident_bytes),
                format!("under {}", table::mebibytes(self.resident_bytes_target)),
                table::verdict(self.resident_target_met).to_owned(),
            ],
            [
                "share of a CPU".to_owned(),
                format!("{:.3}%", self.cpu_share * 100.0),
                format!("under {}", table::percent(self.cpu_share_target)),
                table::verdict(self.cpu_target_met).to_owned(),
            ],
        ];
        formatter.write_str(&table::render(["", "measured", "target", ""], rows))
    }
}
