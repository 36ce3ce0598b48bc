//! `traces`: what it costs to trace one message in a hundred.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use shardbridge_servers::free_port;

use super::http::peers;
use crate::harness::cost::Cost;
use crate::harness::report::{self, Setup};
use crate::harness::rounds::{self, Case, Rounds};
use crate::harness::stub::Load;
use crate::harness::subject::RouterOptions;
use crate::harness::summary::Summary;
use crate::harness::table;
use crate::harness::workload::HEADER_TEMPLATE;

const SAMPLE_RATIO: f64 = 0.01;
const EXTRA_CPU_MAX: f64 = 0.03;

/// The flags of `traces`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    rounds: Rounds,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    load: Load,
    #[serde(flatten)]
    rounds: Rounds,
    workloads: Vec<Summary>,
    extra_cpu: Cost,
    exported_bytes: u64,
    notes: Vec<String>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let (router, load, port) = (&options.router, Load::REFERENCE, free_port());
    router.executable()?;
    let exported_bytes = collect(port);
    let traced = router.editing(move |config| {
        format!("{config}telemetry: {{otlp_endpoint: 'http://127.0.0.1:{port}', sample_ratio: {SAMPLE_RATIO}}}\n")
    });
    let cases = [("untraced", router.clone()), ("traced", traced)].map(|(name, router)| Case {
        name,
        workload: &HEADER_TEMPLATE,
        router,
        load,
    });
    let trials = options.rounds.run(&cases)?;
    let exported_bytes = exported_bytes.load(Relaxed);
    ensure!(exported_bytes > 0, "no span was exported; raise --duration");
    let extra_cpu = Cost::by_extra_cpu(&trials[0], &trials[1], EXTRA_CPU_MAX);
    let (workloads, notes) = rounds::condense(&cases, trials);
    let report = Report {
        setup: Setup::new(router),
        load,
        rounds: options.rounds,
        workloads,
        extra_cpu,
        exported_bytes,
        notes,
    };
    report::print(&report, options.json)
}

/// Takes requests for as long as this process lives, and counts their bytes.
fn collect(port: u16) -> Arc<AtomicU64> {
    let total = Arc::<AtomicU64>::default();
    let counted = total.clone();
    std::thread::spawn(move || {
        let count = Rc::new(move |body: &[u8]| _ = counted.fetch_add(body.len() as u64, Relaxed));
        peers::block_on(async {
            peers::serve(peers::listen(port).await?, Duration::ZERO, count).await
        })
    });
    total
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (setup, load, rounds) = (&self.setup, self.load, self.rounds);
        writeln!(
            formatter,
            "{setup}\nLoad:   {load}\n{rounds}\n\n{}",
            rounds::overview(&self.workloads)
        )?;
        let rows = [self.extra_cpu.row("CPU/message, with the exporter's")];
        writeln!(
            formatter,
            "{}",
            table::render(["1% sampled", "result", "95% interval", "target", ""], rows)
        )?;
        writeln!(
            formatter,
            "The collector got {}.",
            table::mebibytes(self.exported_bytes)
        )?;
        (self.notes.iter()).try_for_each(|note| writeln!(formatter, "{note}"))
    }
}
