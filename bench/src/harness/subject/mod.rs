//! The process under test: the router or the relay, as a child with a scratch directory.

pub(crate) mod config;

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::cpus::CpuList;
use super::replay::Replay;
use super::stub::Ports;
use super::workload::Routing;

const LOG_FILE: &str = "stderr.log";
const LOG_TAIL_BYTES: u64 = 4096;
const COUNTED_ROUTER: &str = "shardbridge-counted";
const ANSWER_PATIENCE: Timespec = Timespec {
    tv_sec: 20,
    tv_nsec: 0,
};

/// How the router is started.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Router")]
pub struct RouterOptions {
    /// The router's executable [default: shardbridge, beside this one]
    #[arg(long, value_name = "PATH")]
    router: Option<PathBuf>,
    /// The router's count of shards
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub shards: u16,
    /// The router's I/O driver
    #[arg(long, default_value = "auto", value_parser = ["auto", "uring", "epoll", "glommio"])]
    pub io: String,
    /// The router's connections to the sink
    #[arg(long, default_value = "single", value_parser = ["single", "per_shard"])]
    pub connections: String,
    /// The count of sources, each with its own connection, route, window and sink
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub sources: u16,
    /// Pin the shards and the relay to these CPUs (such as 0,2-3), and the generator to the others
    #[arg(long, value_name = "CPUS")]
    pub pin: Option<CpuList>,
    /// Where each trial makes its scratch directory [default: the system's temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Whether the router answers [`Subject::allocations`].
    #[arg(skip)]
    is_counted: bool,
    /// What changes a workload's config.
    #[arg(skip)]
    edit: Option<Arc<Edit>>,
    /// What takes the place of a workload.
    #[arg(skip)]
    pub(crate) replay: Option<Arc<Replay>>,
}

type Edit = dyn Fn(&str) -> String + Send + Sync;

impl RouterOptions {
    /// The same with another count of shards.
    pub fn with_shards(&self, shards: u16) -> Self {
        Self {
            shards,
            ..self.clone()
        }
    }

    /// The same with a change to each config.
    pub fn editing(&self, edit: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self {
            edit: Some(Arc::new(edit)),
            ..self.clone()
        }
    }

    /// The same for the router that counts its allocations.
    pub fn counted(&self) -> Result<Self> {
        let beside = std::env::current_exe()?.with_file_name(COUNTED_ROUTER);
        Ok(Self {
            router: Some(find_router(self.router.as_deref().or(Some(&beside)))?),
            is_counted: true,
            ..self.clone()
        })
    }

    /// The router's executable, which exists.
    pub fn executable(&self) -> Result<PathBuf> {
        find_router(self.router.as_deref())
    }

    /// The directory in which scratch directories are made.
    pub fn scratch_parent(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// A new scratch directory, which is removed when it is dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        scratch_in(&self.scratch_parent())
    }
}

/// The executable that `--router` names, or else the one beside this program.
pub fn find_router(flag: Option<&Path>) -> Result<PathBuf> {
    let path = match flag {
        Some(path) => std::path::absolute(path)?,
        None => std::env::current_exe()?.with_file_name("shardbridge"),
    };
    ensure!(
        path.is_file(),
        "there is no router at {}; install both programs together, or name it with --router",
        path.display()
    );
    Ok(path)
}

/// A new scratch directory under `--data-dir`, which is removed when it is dropped.
pub fn scratch_in(parent: &Path) -> Result<TempDir> {
    TempDir::with_prefix_in("shardbridge-bench-", parent).with_context(|| {
        format!(
            "cannot write to {}; choose another place with --data-dir",
            parent.display()
        )
    })
}

/// A running child. Dropping it kills the child and removes its files.
pub struct Subject {
    command: Command,
    child: Child,
    scratch: TempDir,
}

impl Subject {
    /// Starts the router with this `routing`, or else the relay, between the stub's ports.
    pub fn start(
        options: &RouterOptions,
        routing: Option<&Routing>,
        ports: &[Ports],
        window: u16,
    ) -> Result<Self> {
        if let Some(replay) = &options.replay {
            return Self::router(
                options,
                &replay.config(ports[0], window, &options.connections),
            );
        }
        if let Some(routing) = routing {
            let config = config::render(routing, ports, window, options);
            return Self::router(
                options,
                &options
                    .edit
                    .as_ref()
                    .map_or(config.clone(), |edit| edit(&config)),
            );
        }
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            "relay",
            &ports[0].source.to_string(),
            &ports[0].sink.to_string(),
        ]);
        Self::spawn(options, command, options.scratch()?)
    }

    /// Starts the router on the text of a config.
    pub fn router(options: &RouterOptions, config: &str) -> Result<Self> {
        let scratch = options.scratch()?;
        let config_path = scratch.path().join("bridge.yaml");
        fs::write(&config_path, config)?;
        let mut command = Command::new(options.executable()?);
        command.args(["run", "-c"]).arg(config_path);
        command.args(["--shards", &options.shards.to_string(), "--io", &options.io]);
        Self::spawn(options, command, scratch)
    }

    /// The same, unpinned and on the count of shards that the router chooses itself.
    pub fn router_on_all_cores(options: &RouterOptions, config: &str) -> Result<Self> {
        let scratch = options.scratch()?;
        let config_path = scratch.path().join("bridge.yaml");
        fs::write(&config_path, config)?;
        let mut command = Command::new(options.executable()?);
        command
            .args(["run", "--io", &options.io, "-c"])
            .arg(config_path);
        Self::of_command(command, scratch)
    }

    /// Starts any program. Its standard output goes to the log too.
    pub fn of_command(mut command: Command, scratch: TempDir) -> Result<Self> {
        let log = File::create(scratch.path().join(LOG_FILE))?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        Self::launch(command, scratch)
    }

    fn spawn(options: &RouterOptions, mut command: Command, scratch: TempDir) -> Result<Self> {
        if let Some(cpus) = &options.pin {
            command.args(["--pin", &cpus.to_string()]);
        }
        let channel = if options.is_counted {
            Stdio::piped
        } else {
            Stdio::null
        };
        let log = File::create(scratch.path().join(LOG_FILE))?;
        command.stdin(channel()).stdout(channel()).stderr(log);
        Self::launch(command, scratch)
    }

    fn launch(mut command: Command, scratch: TempDir) -> Result<Self> {
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self {
            command,
            child,
            scratch,
        })
    }

    /// Ends the child with SIGKILL, and keeps its files.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Sends a signal to a child that runs, and does not wait for its effect.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_alive()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// What `shardbridge status` says, or `None` while the router does not answer.
    pub fn status(&mut self) -> Result<Option<serde_json::Value>> {
        self.check_alive()?;
        let output = Command::new(self.command.get_program())
            .args(["status", "--json", "--data-dir"])
            .arg(self.data_directory())
            .output()?;
        Ok(serde_json::from_slice(&output.stdout).ok())
    }

    /// How often a [counted](RouterOptions::counted) router has allocated since it started.
    pub fn allocations(&mut self) -> Result<u64> {
        let (Some(questions), Some(answers)) = (&mut self.child.stdin, &mut self.child.stdout)
        else {
            return Err(anyhow!("the router was not started to count allocations"));
        };
        questions.write_all(b"?")?;
        let mut waiting = [PollFd::new(&*answers, PollFlags::IN)];
        ensure!(
            poll(&mut waiting, Some(&ANSWER_PATIENCE))? > 0,
            "the router does not count its allocations; --router must name {COUNTED_ROUTER}"
        );
        let mut count = [0; size_of::<u64>()];
        answers.read_exact(&mut count)?;
        Ok(u64::from_le_bytes(count))
    }

    /// Starts a killed child again, on the same files.
    pub fn restart(&mut self) -> Result<()> {
        self.child = self
            .command
            .spawn()
            .context("cannot start the router again")?;
        Ok(())
    }

    /// The router's data directory.
    pub fn data_directory(&self) -> PathBuf {
        self.scratch.path().join(config::DATA_DIRECTORY)
    }

    /// The child's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Fails if the child has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(anyhow!("the process under test ended with {status}")),
            None => Ok(()),
        }
    }

    /// Adds the end of the child's log to an error, since the cause is likely to be there.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.log_tail() {
            Ok(tail) if !tail.is_empty() => anyhow!("{error:#}\nIts log ends with:{tail}"),
            _ => error,
        }
    }

    fn log_tail(&self) -> Result<String> {
        let mut log = File::open(self.scratch.path().join(LOG_FILE))?;
        log.seek(SeekFrom::Start(
            log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES),
        ))?;
        let mut tail = Vec::new();
        log.take(LOG_TAIL_BYTES).read_to_end(&mut tail)?;
        let indent = |line: &str| format!("\n    {}", line.replace(char::is_control, " "));
        Ok(String::from_utf8_lossy(&tail).lines().map(indent).collect())
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        // This fails only if the child is gone already.
        let _ = self.kill();
    }
}
