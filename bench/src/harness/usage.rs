//! Reads CPU time and memory from `/proc`.
//!
//! Times come from the scheduler's `schedstat`, in nanoseconds; `stat` counts in 10 ms ticks,
//! which is too coarse for an idle process. A thread that ends between two samples is not counted.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

/// What the scheduler has counted for one thread.
#[derive(Clone, Debug, Default)]
pub struct ThreadTime {
    /// The thread's name, cut to 15 bytes by the kernel.
    pub name: String,
    /// Time on a CPU, in user and kernel mode.
    pub running_ns: u64,
    /// Time spent ready to run while no CPU was free.
    pub waiting_ns: u64,
}

impl ThreadTime {
    /// Samples the calling thread.
    pub fn of_this_thread() -> Result<Self> {
        Self::read(Path::new("/proc/thread-self"))
    }

    /// The time added since an earlier sample.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            name: self.name.clone(),
            running_ns: self.running_ns.saturating_sub(earlier.running_ns),
            waiting_ns: self.waiting_ns.saturating_sub(earlier.waiting_ns),
        }
    }

    fn read(task: &Path) -> Result<Self> {
        let schedstat = read(&task.join("schedstat"))?;
        let mut fields = schedstat.split_whitespace();
        let mut next = || {
            fields
                .next()
                .and_then(|field| field.parse().ok())
                .context("malformed schedstat")
        };
        Ok(Self {
            name: read(&task.join("comm"))?
                .trim_end()
                .escape_debug()
                .to_string(),
            running_ns: next()?,
            waiting_ns: next()?,
        })
    }
}

/// The times of a process's threads, by thread id.
pub struct ProcessTime(BTreeMap<u32, ThreadTime>);

impl ProcessTime {
    /// Samples every thread of a process.
    pub fn read(pid: u32) -> Result<Self> {
        let mut threads = BTreeMap::new();
        for entry in fs::read_dir(format!("/proc/{pid}/task"))? {
            let entry = entry?;
            match ThreadTime::read(&entry.path()) {
                Ok(time) => {
                    drop(threads.insert(entry.file_name().to_string_lossy().parse()?, time))
                }
                Err(error) if entry.path().exists() => return Err(error),
                Err(_thread_has_ended) => {}
            }
        }
        Ok(Self(threads))
    }

    /// The time of all threads on a CPU.
    pub fn running_ns(&self) -> u64 {
        self.0.values().map(|time| time.running_ns).sum()
    }

    /// The time that each thread added since an earlier sample.
    pub fn since(&self, earlier: &Self) -> Vec<ThreadTime> {
        let unborn = ThreadTime::default();
        self.0
            .iter()
            .map(|(id, time)| time.since(earlier.0.get(id).unwrap_or(&unborn)))
            .collect()
    }
}

/// A process's resident memory.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Memory {
    /// Now.
    pub resident_bytes: u64,
    /// The most since it started.
    pub resident_bytes_peak: u64,
}

impl Memory {
    /// Samples a process.
    pub fn read(pid: u32) -> Result<Self> {
        let status = read(Path::new(&format!("/proc/{pid}/status")))?;
        let field_bytes = |name: &str| -> Result<u64> {
            let value = status.lines().find_map(|line| line.strip_prefix(name));
            let kibibytes =
                value.and_then(|value| value.split_whitespace().next()?.parse::<u64>().ok());
            Ok(kibibytes.with_context(|| format!("process {pid} reports no {name}"))? * 1024)
        };
        Ok(Self {
            resident_bytes: field_bytes("VmRSS:")?,
            resident_bytes_peak: field_bytes("VmHWM:")?,
        })
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
