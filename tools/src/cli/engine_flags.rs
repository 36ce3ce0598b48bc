//! The flags that shape the engine, which `run` and `demo` share.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use shardbridge_core::ports::settings::Settings;
use shardbridge_shards::{Driver, EngineOptions, SHARDS_MAX};

use crate::base::cpus::CpuList;
use crate::base::failure::Usage;

#[derive(Args)]
pub(super) struct EngineFlags {
    /// How many shards to run [default: one per pinned CPU, else `bridge.shards`, else one per core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=SHARDS_MAX as i64))]
    shards: Option<u16>,

    /// Pin the shards, in order, to these CPUs, as in 0,2,4-7
    #[arg(long, value_name = "CPUS")]
    pin: Option<CpuList>,

    /// How the shards do their I/O
    #[arg(long, value_enum, default_value_t = Io::Auto)]
    io: Io,

    /// Write latencies to this file, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    pub hdr_log: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Io {
    /// io_uring where the host allows it, else epoll
    Auto,
    /// io_uring, or fail
    Uring,
    /// epoll
    Epoll,
    /// io_uring, through the glommio runtime
    Glommio,
}

impl EngineFlags {
    pub fn options(&self, settings: &Settings) -> anyhow::Result<EngineOptions> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let shards = self.shards.map(usize::from).unwrap_or_else(|| {
            let pinned = self.pin.as_ref().map(|cpus| cpus.0.len());
            let shards = pinned.or(settings.shards).unwrap_or_else(cores);
            shards.min(SHARDS_MAX)
        });
        let pin = match &self.pin {
            Some(cpus) => assign(cpus, &CpuList::allowed()?, shards)?,
            None => Vec::new(),
        };
        let driver = match self.io {
            Io::Auto => Driver::Auto,
            Io::Uring => Driver::Uring,
            Io::Epoll => Driver::Epoll,
            Io::Glommio => Driver::Glommio,
        };
        Ok(EngineOptions {
            shards,
            pin,
            driver,
            redrive_only: false,
        })
    }
}

/// The CPU of each shard.
fn assign(cpus: &CpuList, allowed: &CpuList, shards: usize) -> Result<Vec<usize>, Usage> {
    if let Some(cpu) = cpus.0.iter().find(|cpu| !allowed.0.contains(cpu)) {
        return Err(Usage(format!(
            "--pin names CPU {cpu}, which this process may not use; choose among {allowed}"
        )));
    }
    if shards > cpus.0.len() {
        tracing::warn!("--pin {cpus} has too few CPUs for {shards} shards, so some will share one");
    }
    Ok(cpus.0.iter().copied().cycle().take(shards).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_take_the_listed_cpus_in_turn_if_those_are_allowed() {
        let allowed = CpuList(vec![0, 1, 2, 6]);
        let assigned = |list: &str, shards| assign(&list.parse().unwrap(), &allowed, shards);
        assert_eq!(assigned("6,1", 3).unwrap(), [6, 1, 6]);
        assert_eq!(assigned("0-2", 2).unwrap(), [0, 1]);
        assert_eq!(
            assigned("2-3", 1).unwrap_err().0,
            "--pin names CPU 3, which this process may not use; choose among 0-2,6"
        );
    }
}
