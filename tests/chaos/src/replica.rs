//! One installation of the router: its files, its proxies and its present process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use shardbridge_bench::harness::usage::Memory;
use shardbridge_tests::Proxy;

use super::topology::{self, REPLICAS, Server, Stores};

const CONFIG_FILE: &str = "bridge.yaml";
const LOG_FILE: &str = "stderr.log";
/// What a router must never log.
const ALARMS: [&str; 2] = ["panicked at", "the reload is refused"];

/// Dropping it kills its process.
pub struct Replica {
    /// By [`Server`].
    pub proxies: [Proxy; Server::ALL.len()],
    /// The shard count of its next start.
    pub shards: u16,
    index: usize,
    stores: Stores,
    executable: PathBuf,
    directory: PathBuf,
    child: Option<Child>,
    is_stopping: bool,
}

impl Replica {
    /// Writes its config under `parent`, and starts nothing.
    pub fn create(
        index: usize,
        executable: &Path,
        parent: &Path,
        stores: Stores,
        proxies: [Proxy; Server::ALL.len()],
    ) -> Result<Self> {
        let replica = Self {
            proxies,
            shards: 2,
            index,
            stores,
            executable: executable.to_owned(),
            directory: parent.join(REPLICAS[index]),
            child: None,
            is_stopping: false,
        };
        fs::create_dir(&replica.directory)?;
        replica.write_config(0)?;
        Ok(replica)
    }

    /// Replaces its config in one step.
    pub fn write_config(&self, edition: u32) -> Result<()> {
        let ports = self.proxies.each_ref().map(Proxy::port);
        let draft = self.directory.join("draft.yaml");
        fs::write(
            &draft,
            format!(
                "{:#}",
                topology::config(self.index, self.stores, ports, edition)
            ),
        )?;
        Ok(fs::rename(draft, self.directory.join(CONFIG_FILE))?)
    }

    /// Starts a process, and does not wait for it.
    pub fn start(&mut self) -> Result<()> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory.join(LOG_FILE))?;
        let mut command = self.command(&["run", "--shards", &self.shards.to_string()]);
        let child = command.stdout(Stdio::null()).stderr(log).spawn();
        self.child =
            Some(child.with_context(|| format!("cannot start {}", self.executable.display()))?);
        self.is_stopping = false;
        Ok(())
    }

    /// Sends a signal. After SIGTERM it may exit, with status 0.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.is_stopping |= signal == Signal::TERM;
        let child = self.child.as_ref().context("the replica is down")?;
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    /// Ends its process with SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // These fail only if it is gone already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Kills it, and deletes its data directory.
    pub fn destroy(&mut self) -> Result<()> {
        self.kill();
        Ok(fs::remove_dir_all(self.directory.join("shardbridge-data"))?)
    }

    /// The proxies between it and `server`.
    pub fn way_to(&self, server: Server) -> impl Iterator<Item = &Proxy> {
        let second = (server == Server::Store).then_some(Server::SecondNode);
        [server]
            .into_iter()
            .chain(second)
            .map(|node| &self.proxies[node as usize])
    }

    /// Whether it has a process. Fails if that has ended unasked, or badly.
    pub fn is_running(&mut self) -> Result<bool> {
        let Some(child) = &mut self.child else {
            return Ok(false);
        };
        let Some(status) = child.try_wait()? else {
            return Ok(true);
        };
        self.child = None;
        ensure!(
            self.is_stopping && status.success(),
            "replica {} ended with {status}",
            self.name()
        );
        Ok(false)
    }

    /// Its resident bytes and its count of file descriptors, if it runs.
    pub fn usage(&self) -> Option<(u64, u64)> {
        let pid = self.child.as_ref()?.id();
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
        Some((Memory::read(pid).ok()?.resident_bytes, descriptors as u64))
    }

    /// What `status` says, or `None` while the router does not answer.
    pub fn status(&self) -> Result<Option<Value>> {
        let output = self.command(&["status", "--json"]).output()?;
        Ok(serde_json::from_slice(&output.stdout).ok())
    }

    /// The entries of its dead-letter queue.
    pub fn dead_letters(&self) -> Result<Vec<Value>> {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(&["dlq", "list", "--json", "--all"]).output()?;
        ensure!(
            status.success(),
            "`dlq list` failed on replica {}: {}",
            self.name(),
            String::from_utf8_lossy(&stderr)
        );
        let entries = serde_json::Deserializer::from_slice(&stdout).into_iter();
        Ok(entries.collect::<Result<_, _>>()?)
    }

    /// Fails if any of its processes has panicked or refused a reload.
    pub fn check_log(&self) -> Result<()> {
        for line in BufReader::new(File::open(self.directory.join(LOG_FILE))?).lines() {
            let line = line?;
            if ALARMS.iter().any(|alarm| line.contains(alarm)) {
                bail!("replica {} logged {line:?}", self.name());
            }
        }
        Ok(())
    }

    /// Its instance id.
    pub fn name(&self) -> &'static str {
        REPLICAS[self.index]
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.executable);
        command
            .args(arguments)
            .arg("-c")
            .arg(self.directory.join(CONFIG_FILE))
            .stdin(Stdio::null());
        command
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.kill();
    }
}
