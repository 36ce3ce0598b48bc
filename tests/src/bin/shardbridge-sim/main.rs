//! `shardbridge-sim`: the router's own engine and MQTT client on a virtual clock, network and disk.
//!
//! `run` plays a seed in a `world`. The router reaches that world only through its ports: `machine`
//! for time and sockets, `disk` for its stores, and `lease_store` for its coordinator.

mod broker;
mod disk;
mod fault;
mod host;
mod lease_store;
mod machine;
mod network;
mod plant;
mod rabbit;
mod run;
mod scenario;
mod summary;
mod temper;
mod world;

use std::io::{IsTerminal, Write};
use std::num::NonZero;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clap::Parser;

use self::plant::Plant;
use self::summary::Summary;

/// Runs the router's engine through seeded faults on a virtual clock, network and disk, and checks its promises
#[derive(Parser)]
#[command(name = "shardbridge-sim", version)]
struct Options {
    /// How many seeds to run [default: 200, or 1 with --seed]
    #[arg(long, value_name = "N")]
    seeds: Option<NonZero<u64>>,
    /// The first seed [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Plant a fault that the oracle must find
    #[arg(long, value_name = "NAME")]
    plant: Option<Plant>,
    /// Log each fault and the routers' own lines to stderr, one seed at a time
    #[arg(long)]
    trace: bool,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
    /// How many seeds to run at once [default: one per core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let count = options
        .seeds
        .map_or(if options.seed.is_some() { 1 } else { 200 }, NonZero::get);
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let mut jobs = options.jobs.map_or(cores, |jobs| jobs.get().into());
    if options.trace {
        jobs = 1;
        tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .init();
    }

    if let Some(flaw) = options.plant.and_then(Plant::flaw) {
        flaw.plant();
    }
    let (start, next, summary) = (
        Instant::now(),
        AtomicU64::new(0),
        Mutex::new(Summary::new(options.plant)),
    );
    let shows_progress = std::io::stderr().is_terminal() && !options.trace;
    let work = || loop {
        let position = next.fetch_add(1, Ordering::Relaxed);
        if position >= count {
            return;
        }
        let seed = options.seed.unwrap_or(0).wrapping_add(position);
        let outcome = run::run(seed, options.plant);
        let mut summary = summary.lock().expect("adding cannot panic");
        summary.add(seed, outcome);
        if shows_progress {
            eprint!("{} of {count} seeds\r", summary.seeds());
        }
        if summary.has_failure() && !options.keep_going {
            return;
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));

    let summary = summary.into_inner().expect("adding cannot panic");
    // The exit status carries the verdict even if nobody reads the summary.
    let _ = writeln!(std::io::stdout(), "{summary}Took {:.1?}.", start.elapsed());
    ExitCode::from(u8::from(summary.has_failure()))
}
