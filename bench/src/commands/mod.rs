//! The subcommands, and what their reports share.

pub mod allocations;
pub mod auto;
pub mod backlog;
pub mod bridges;
mod brokered;
pub mod chaos;
pub mod cluster;
pub mod compare;
mod cost;
pub mod drivers;
pub mod growth;
pub mod idle;
pub mod load;
pub mod observation;
pub mod outbox;
pub mod rabbitmq;
mod rounds;
pub mod routing;
pub mod scaling;
pub mod stub;
mod summary;
pub mod sweep;
mod traffic;

use std::fmt;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::stub::Load;
use crate::subject::RouterOptions;

const PHASE_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// The load for which the outbox's targets are stated. A wide window lets one sync cover many messages.
const OUTBOX_LOAD: Load = Load {
    window: 4096,
    ..Load::REFERENCE
};

/// The host and the build, without which a figure means little.
#[derive(Serialize)]
struct Host {
    cpu_model: Option<String>,
    cpu_count: usize,
    debug_build: bool,
}

impl Host {
    fn detect() -> Self {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Self {
            cpu_model: model.map(|(_, model)| model.to_owned()),
            cpu_count: std::thread::available_parallelism().map_or(1, usize::from),
            debug_build: cfg!(debug_assertions),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.cpu_model.as_deref().unwrap_or("unknown model");
        write!(formatter, "Host:   {} CPUs ({model})", self.cpu_count)?;
        if self.debug_build {
            formatter
                .write_str("\nBuild:  debug, so these figures say little; build with --release")?;
        }
        Ok(())
    }
}

/// The host and the flags of a router that runs as a child.
#[derive(Serialize)]
struct Setup {
    #[serde(flatten)]
    host: Host,
    /// `None` if the cases differ in it.
    shards: Option<u16>,
    io: String,
    connections: String,
    pin: Option<String>,
}

impl Setup {
    fn new(router: &RouterOptions) -> Self {
        Self {
            host: Host::detect(),
            shards: Some(router.shards),
            io: router.io.clone(),
            connections: router.connections.clone(),
            pin: router.pin.as_ref().map(ToString::to_string),
        }
    }

    fn of_several_shard_counts(router: &RouterOptions) -> Self {
        Self {
            shards: None,
            ..Self::new(router)
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            host,
            shards,
            io,
            connections,
            ..
        } = self;
        let shards = shards.map_or("as below".to_owned(), |count| count.to_string());
        let pin = self.pin.as_deref().unwrap_or("none");
        write!(
            formatter,
            "{host}\nRouter: shards {shards}, io {io}, connections {connections}, pin {pin}; \
             shares the host with the generator"
        )
    }
}

/// Prints a report as tables, or as JSON.
pub fn print(report: &(impl Serialize + fmt::Display), json: bool) -> Result<()> {
    let text = if json {
        serde_json::to_string_pretty(report)? + "\n"
    } else {
        report.to_string()
    };
    std::io::stdout()
        .write_all(text.as_bytes())
        .context("cannot write the report")
}

fn parse_warmup(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= PHASE_MAX => Ok(duration),
        Ok(_) => Err("the limit is 7 days".to_owned()),
        Err(error) => Err(format!("{error}; write a time like 500ms or 5s")),
    }
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    match parse_warmup(text)? {
        Duration::ZERO => {
            Err("nothing can be measured in no time; write a time like 5s".to_owned())
        }
        duration => Ok(duration),
    }
}
