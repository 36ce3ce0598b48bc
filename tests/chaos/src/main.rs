//! Two replicas under load between two real Mosquittos, RabbitMQ, NATS, Kafka's mock and etcd or PostgreSQL, while faults strike.
//!
//! The [`topology`] has the streams. A [`run`] deals [`faults`] to the [`world`], whose [`clients`] publish the
//! oracle's messages and show it what arrives. Each [`replica`] reaches each server through its own proxy.
//! The MQTT source has its stock limits, so its publisher goes by the routers' [`attendance`].
//!
//! The servers are those of the end-to-end tests, which panic if a server itself fails.

mod attendance;
mod clients;
mod faults;
mod growth;
mod replica;
mod report;
mod run;
mod store;
#[cfg(test)]
mod tests;
mod topology;
mod world;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    shardbridge_bench::harness::report::conclude(report::run(&report::Options::parse()))
}
