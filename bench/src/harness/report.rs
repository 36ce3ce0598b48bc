//! What the reports of all commands share.

use std::fmt;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::stub::Load;
use super::subject::RouterOptions;

const PHASE_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// The load for which the outbox's targets are stated. A wide window lets one sync cover many messages.
pub const OUTBOX_LOAD: Load = Load {
    window: 4096,
    ..Load::REFERENCE
};

/// The host and the build, without which a figure means little.
#[derive(Serialize)]
pub struct Host {
    cpu_model: Option<String>,
    cpu_count: usize,
    debug_build: bool,
}

impl Host {
    /// Reads them.
    pub fn detect() -> Self {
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
pub struct Setup {
    #[serde(flatten)]
    host: Host,
    /// `None` if the cases differ in it.
    shards: Option<u16>,
    io: String,
    connections: String,
    pin: Option<String>,
}

impl Setup {
    /// For a run with these flags.
    pub fn new(router: &RouterOptions) -> Self {
        Self {
            host: Host::detect(),
            shards: Some(router.shards),
            io: router.io.clone(),
            connections: router.connections.clone(),
            pin: router.pin.as_ref().map(ToString::to_string),
        }
    }

    /// For a run that varies the driver.
    pub fn with_io(self, io: String) -> Self {
        Self { io, ..self }
    }

    /// For a run that varies the count of shards.
    pub fn of_several_shard_counts(router: &RouterOptions) -> Self {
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

/// Reads a time that may be zero.
pub fn parse_warmup(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= PHASE_MAX => Ok(duration),
        Ok(_) => Err("the limit is 7 days".to_owned()),
        Err(error) => Err(format!("{error}; write a time like 500ms or 5s")),
    }
}

/// Reads a time that is not zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match parse_warmup(text)? {
        Duration::ZERO => {
            Err("nothing can be measured in no time; write a time like 5s".to_owned())
        }
        duration => Ok(duration),
    }
}

/// Prints a command's error, and gives its exit status.
pub fn conclude(outcome: Result<()>) -> std::process::ExitCode {
    match outcome {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            std::process::ExitCode::FAILURE
        }
    }
}
