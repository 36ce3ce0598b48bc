//! `compare`: the router beside its peers and the floor, on real brokers.

mod report;
mod targets;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;

use self::report::Report;
use super::shovel;
use crate::harness::generator::{Measurement, Plan, Trial};
use crate::harness::output::OutputOptions;
use crate::harness::peers::{self, Contender, Running, Venue};
use crate::harness::rabbitmq::Build;
use crate::harness::report::{parse_duration, parse_warmup};
use crate::harness::subject::RouterOptions;
use crate::harness::watch::Watch;

/// The window of every contender, and of the wide load.
const WIDE: u16 = 1000;
/// Node-RED's start on a busy host is the slowest thing to wait for.
const PATIENCE: Duration = Duration::from_secs(60);

/// The flags of `compare`.
#[derive(clap::Args)]
pub struct Options {
    /// The peers to run
    #[arg(long, value_name = "NAMES", value_enum, value_delimiter = ',')]
    #[arg(default_value = "mosquitto-bridge,node-red,shovel")]
    peers: Vec<Peer>,
    /// Node-RED's executable [default: node-red, on PATH]
    #[arg(long, value_name = "PATH")]
    node_red: Option<PathBuf>,
    /// The measured time of each trial through Mosquitto
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    duration: Duration,
    /// The time that traffic flows before each measurement
    #[arg(long, value_name = "TIME", default_value = "300ms", value_parser = parse_warmup)]
    warmup: Duration,
    /// The count of trials of each contender under each load
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// The RabbitMQ to start for Shovel
    #[arg(long, value_enum, value_name = "BUILD", default_value = "debian")]
    rabbitmq: Build,
    /// The count of messages in each trial through RabbitMQ
    #[arg(long, value_name = "N", default_value_t = shovel::MESSAGES_JUDGED_MIN)]
    #[arg(value_parser = value_parser!(u64).range(1..=shovel::MESSAGES_MAX))]
    rabbitmq_messages: u64,
    #[command(flatten)]
    router: RouterOptions,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Peer {
    /// A second Mosquitto, bridged in and out
    MosquittoBridge,
    /// Node-RED with the router's JSON rules, and with both reshaping the payload
    NodeRed,
    /// RabbitMQ's Shovel, as the `rabbitmq` command runs it
    Shovel,
}

/// The trials of one contender at one window.
struct Series {
    contender: Contender,
    plan: Plan,
    trials: Vec<Measurement>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    // All that can be missing is looked for before anything is measured.
    options.output.check()?;
    let wants = |peer| options.peers.contains(&peer);
    let node_red = wants(Peer::NodeRed)
        .then(|| peers::find_node_red(options.node_red.as_deref()))
        .transpose()?;
    let mut contenders = Vec::new();
    if wants(Peer::MosquittoBridge) || wants(Peer::NodeRed) {
        peers::check_mosquitto()?;
        contenders.extend([
            Contender::Floor,
            Contender::Router,
            Contender::RouterOnAllCores,
        ]);
        contenders.extend(wants(Peer::MosquittoBridge).then_some(Contender::MosquittoBridge));
        if wants(Peer::NodeRed) {
            contenders.extend([
                Contender::NodeRed,
                Contender::ReshapingRouter,
                Contender::ReshapingNodeRed,
            ]);
        }
    }
    options.router.executable()?;

    let drains = shovel::Drains {
        messages: options.rabbitmq_messages,
        repeats: options.repeats,
        transient: false,
        server: options.rabbitmq,
    };
    let shovel = wants(Peer::Shovel)
        .then(|| shovel::measure(&drains, &options.router))
        .transpose()?;
    let stage = Venue {
        router: &options.router,
        node_red: node_red.as_deref(),
        window: WIDE,
    };
    let (version, series) = through_mosquitto(options, &stage, &contenders)?;
    let report = Report::new(options, version, &series, shovel);
    options.output.write(&report, &report.page(&series))
}

/// Returns Mosquitto's version, and the trials at both windows.
fn through_mosquitto(
    options: &Options,
    stage: &Venue<'_>,
    contenders: &[Contender],
) -> Result<(Option<String>, Vec<Series>)> {
    let Options {
        warmup,
        duration,
        repeats,
        ..
    } = *options;
    let mut all = Vec::new();
    for window in [WIDE, 1] {
        all.extend(contenders.iter().map(|&contender| Series {
            contender,
            plan: Plan::reference(window, contender.expectation()),
            trials: Vec::new(),
        }));
    }
    let count = all.len();
    let trial_count = count * usize::from(repeats) + contenders.len();
    let watch = Watch::start((warmup + duration) * trial_count as u32)?;
    let mut running =
        (contenders.iter().map(|contender| contender.start(stage))).collect::<Result<Vec<_>>>()?;
    if let Some(cpus) = &options.router.pin {
        cpus.avoid()?;
    }
    let measure = |series: &Series, running: &mut Running, label: &str| {
        let (name, plan) = (series.contender.name(), &series.plan);
        watch.set_label(format!("{name}, {} in flight, {label}:", plan.window));
        let trial = Trial {
            address: &running.address(),
            return_address: None,
            plan,
            warmup,
            duration,
            patience: PATIENCE,
            subject_pid: running.pid(),
            broker_pid: Some(running.broker_pid()),
        };
        (trial.run(&watch, &mut || running.check_alive()))
            .map_err(|error| running.explain(error))
            .with_context(|| format!("{name} failed with {} in flight", plan.window))
    };
    // One unmeasured trial each, which also waits out every start.
    for (series, running) in all.iter().zip(&mut running) {
        measure(series, running, "warm-up")?;
    }
    for round in 0..usize::from(repeats) {
        // Interleaved, and each round begins elsewhere, so that a drifting host favours none.
        for index in (0..count).map(|offset| (round + offset) % count) {
            let label = format!("{}/{repeats}", round + 1);
            let trial = measure(&all[index], &mut running[index % contenders.len()], &label)?;
            all[index].trials.push(trial);
        }
    }
    Ok((running.first_mut().and_then(Running::broker_version), all))
}
