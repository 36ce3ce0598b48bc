//! `streams`: the CPU time of a header rule from Kafka to Kafka and from JetStream to JetStream.
//!
//! A trial suspends the contender, fills its source and resumes it, so the generator takes nothing from the drain.

pub mod bare;
mod broker;

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde::Serialize;

use super::speed::Speed;
use crate::harness::report::Setup;
use crate::harness::subject::{RouterOptions, Subject};
use crate::harness::summary::median;
use crate::harness::table;
use crate::harness::usage::ProcessTime;
use crate::harness::watch::Watch;
use broker::Broker;

const COST_MAX: f64 = 1.5;
const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(25);

/// What is measured.
#[derive(Clone, Copy, clap::ValueEnum, Serialize, Debug)]
#[serde(rename_all = "lowercase")]
pub enum System {
    Kafka,
    Nats,
}

/// The flags of `streams`.
#[derive(clap::Args)]
pub struct Options {
    /// The messages of each trial
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=150_000))]
    messages: u32,
    /// The count of interleaved rounds
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeats: u16,
    /// Measure only this
    #[arg(long)]
    only: Option<System>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    router: RouterOptions,
}

#[derive(Serialize)]
struct Comparison {
    system: System,
    bare: Speed,
    router: Speed,
    cpu_ratio: f64,
}

#[derive(Serialize)]
struct Report {
    setup: Setup,
    comparisons: Vec<Comparison>,
}

/// Measures, and prints the report.
pub fn run(options: &Options) -> Result<()> {
    let systems = options
        .only
        .map_or(vec![System::Kafka, System::Nats], |only| vec![only]);
    let (watch, mut comparisons) = (
        Watch::start_counting(systems.len() as u64 * u64::from(options.repeats))?,
        Vec::new(),
    );
    for system in systems {
        let mut rounds = Vec::new();
        for _ in 0..options.repeats {
            rounds.push([
                trial(options, system, false, &watch)?,
                trial(options, system, true, &watch)?,
            ]);
            watch.count(1);
        }
        let speed = |side| Speed::median_of(&rounds, side);
        comparisons.push(Comparison {
            system,
            bare: speed(0),
            router: speed(1),
            cpu_ratio: median(
                rounds
                    .iter()
                    .map(|[bare, router]| router.cpu_ns_per_message / bare.cpu_ns_per_message),
            ),
        });
    }
    drop(watch);
    let setup = Setup::new(&options.router);
    crate::harness::report::print(&Report { setup, comparisons }, options.json)
}

fn trial(options: &Options, system: System, is_router: bool, watch: &Watch) -> Result<Speed> {
    let (broker, count) = (Broker::start(system)?, options.messages as usize);
    let mut subject = if is_router {
        Subject::router(&options.router, &broker.config().to_string())?
    } else {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            "dev",
            "bare-stream",
            &format!("{system:?}").to_lowercase(),
            &broker.address(),
        ]);
        Subject::of_command(command, options.router.scratch()?)?
    };
    let wait_for = |count, subject: &mut Subject| {
        let deadline = Instant::now() + PATIENCE;
        while broker.arrived() < count {
            watch.check_not_cancelled()?;
            subject.check_alive()?;
            ensure!(
                Instant::now() < deadline,
                subject.explain(anyhow::anyhow!("not all messages arrived"))
            );
            std::thread::sleep(TICK);
        }
        Ok(())
    };
    broker.fill(0..1)?;
    wait_for(1, &mut subject)?;
    subject.signal(Signal::STOP)?;
    broker.fill(1..count + 1)?;
    let (start, before) = (Instant::now(), ProcessTime::read(subject.pid())?);
    subject.signal(Signal::CONT)?;
    wait_for(count + 1, &mut subject)?;
    let running_ns = ProcessTime::read(subject.pid())?
        .running_ns()
        .saturating_sub(before.running_ns());
    let speed = Speed {
        messages_per_second: count as f64 / start.elapsed().as_secs_f64(),
        cpu_ns_per_message: running_ns as f64 / count as f64,
    };
    drop(subject);
    broker.verify(count + 1)?;
    Ok(speed)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.setup)?;
        writeln!(
            formatter,
            "Load:   a backlog with 256 B of JSON and three headers; Kafka is librdkafka's mock\n"
        )?;
        let rows = self.comparisons.iter().flat_map(|it| {
            let row = |name, speed: Speed, ratio, is_met| {
                let (rate, cpu) = (
                    format!("{:.0}", speed.messages_per_second),
                    table::time(speed.cpu_ns_per_message),
                );
                [
                    format!("{:?}, {name}", it.system),
                    rate,
                    cpu,
                    ratio,
                    table::verdict(is_met).into(),
                ]
            };
            let ratio = format!("{:.2} (at most {COST_MAX})", it.cpu_ratio);
            [
                row("bare loop", it.bare, String::new(), None),
                row("router", it.router, ratio, Some(it.cpu_ratio <= COST_MAX)),
            ]
        });
        formatter.write_str(&table::render(
            [
                "case",
                "messages/s",
                "CPU/message",
                "of the bare loop's",
                "",
            ],
            rows,
        ))
    }
}
