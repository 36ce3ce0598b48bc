//! Load tests for Shardbridge: the `operator`'s commands and the project's own (`dev`), on one [`harness`].

mod dev;
pub mod harness;
mod operator;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::harness::{relay, report};

/// Load tests for Shardbridge.
///
/// Exits with 1 if a message is lost, altered, misrouted or reordered. A missed target is
/// reported, and is no failure.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operator(Box<operator::Command>),
    /// The project's own measurements, for those who work on the router
    #[command(subcommand)]
    Dev(dev::Command),
    /// Copies bytes between two loopback ports; `stub` runs this as its floor
    #[command(hide = true)]
    Relay(relay::Options),
}

/// Runs `shardbridge-bench` with the arguments of this process.
pub fn main() -> ExitCode {
    report::conclude(match Cli::parse().command {
        Command::Operator(command) => command.run(),
        Command::Dev(command) => command.run(),
        Command::Relay(options) => relay::run(&options),
    })
}
