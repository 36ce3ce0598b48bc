//! Load tests for Shardbridge.
//!
//! A [`trial`] runs one child process (the [`subject`]: the router, or the byte [`relay`] that is
//! its floor) between the two sides of an MQTT [`stub`], which verifies every message against a
//! [`workload`]. A [`backlog`] uses the same [`rig`] for an outage of the sink, and [`disk`] has the
//! outbox's floor. [`decisions`] times routing alone, in this process. [`rabbitmq`] sets the router
//! beside its peers on a real broker, and [`cluster`] moves a session between replicas.
//! The [`generator`] is a client of a real MQTT broker, behind which run the router or its [`peers`].
//! An [`outage`] strikes its target, and [`chaos`] all parts. The [`commands`] repeat trials and report on them.

mod backlog;
mod bridges;
mod chaos;
mod cluster;
mod commands;
mod config;
mod cpus;
mod decisions;
mod disk;
mod generator;
mod many_routes;
mod observers;
mod outage;
mod output;
mod peers;
mod rabbitmq;
mod relay;
mod rig;
mod stub;
mod subject;
mod table;
mod trial;
mod usage;
mod watch;
mod workload;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Measures the router against a byte relay, between a stub source and a stub sink
    Stub(commands::stub::Options),
    /// Measures each count of shards with each window, and recommends settings for this host
    Sweep(commands::sweep::Options),
    /// Measures your own broker and routes, at the highest rate or a fixed one
    Load(commands::load::Options),
    /// Measures the router beside Mosquitto's bridge, Node-RED and Shovel, on real brokers
    Compare(commands::compare::Options),
    /// Measures `shared_outbox` against `direct_hold`, and against plain appends to the same disk
    Outbox(commands::outbox::Options),
    /// Measures `auto` against `direct_hold`, and behind a stock Mosquitto while its target fails
    Auto(commands::auto::Options),
    /// Builds a backlog while the sink is down, kills and restarts the router, and measures the drain
    Backlog(commands::backlog::Options),
    /// Measures the memory and CPU time of a connected router that has nothing to do
    Idle(commands::idle::Options),
    /// Measures one routing decision in each language, by the count of rules and the payload's size
    Routing(commands::routing::Options),
    /// Measures the router beside Shovel, from one queue of a RabbitMQ to another, with confirms
    Rabbitmq(commands::rabbitmq::Options),
    /// Measures failover and hand-over between replicas on etcd, and what fencing costs
    Cluster(commands::cluster::Options),
    /// Measures how long 5,000 EMS-style bridges take to load, and a message's cost beside that with five
    Bridges(commands::bridges::Options),
    /// Measures what histograms, metrics, an open dashboard and a tap cost
    Observation(commands::observation::Options),
    /// Measures what ten times the message size, header count, rule count, backlog or route count costs
    Growth(commands::growth::Options),
    /// Measures the io_uring driver against the epoll driver, with 1, 20 and 1024 in flight
    Drivers(commands::drivers::Options),
    /// Measures how work divides among 1 to 8 shards, and models the rate with a core for each
    Scaling(commands::scaling::Options),
    /// Counts the router's allocations per message in steady state
    Allocations(commands::allocations::Options),
    /// Kills, pauses and cuts off two replicas between real servers, and checks every message
    Chaos(commands::chaos::Options),
    /// Copies bytes between two loopback ports; `stub` runs this as its floor
    #[command(hide = true)]
    Relay(relay::Options),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Stub(options) => commands::stub::run(&options),
        Command::Sweep(options) => commands::sweep::run(&options),
        Command::Load(options) => commands::load::run(&options),
        Command::Compare(options) => commands::compare::run(&options),
        Command::Outbox(options) => commands::outbox::run(&options),
        Command::Auto(options) => commands::auto::run(&options),
        Command::Backlog(options) => commands::backlog::run(&options),
        Command::Idle(options) => commands::idle::run(&options),
        Command::Routing(options) => commands::routing::run(&options),
        Command::Rabbitmq(options) => commands::rabbitmq::run(&options),
        Command::Cluster(options) => commands::cluster::run(&options),
        Command::Bridges(options) => commands::bridges::run(&options),
        Command::Observation(options) => commands::observation::run(&options),
        Command::Growth(options) => commands::growth::run(&options),
        Command::Drivers(options) => commands::drivers::run(&options),
        Command::Scaling(options) => commands::scaling::run(&options),
        Command::Allocations(options) => commands::allocations::run(&options),
        Command::Chaos(options) => commands::chaos::run(&options),
        Command::Relay(options) => relay::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
