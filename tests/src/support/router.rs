//! The `shardbridge` command as a user runs it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::Signal;
use serde_json::Value;

use super::http::{Admin, Client};
use crate::{Finished, Process, Scratch, free_port, profile_directory, wait_for};

const CONFIG_FILE: &str = "bridge.yaml";

/// Cargo builds only a package's own binaries for its tests, so `cargo test -p shardbridge-tests` alone would
/// find the router missing or stale. `tests/run` builds it first and names it in `SHARDBRIDGE_BINARY`.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(path) = std::env::var_os("SHARDBRIDGE_BINARY") {
        return std::path::absolute(path).expect("SHARDBRIDGE_BINARY is a path");
    }
    let directory = profile_directory();
    let profile = directory.file_name().expect("a profile directory");
    let built = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--workspace", "--bin", "shardbridge", "--profile"])
        .arg(if profile == "debug" {
            "dev".as_ref()
        } else {
            profile
        })
        .output()
        .expect("run cargo");
    assert!(
        built.status.success(),
        "{}",
        String::from_utf8_lossy(&built.stderr)
    );
    directory.join("shardbridge")
});

/// The `shardbridge` command, with no arguments yet.
pub fn shardbridge() -> Command {
    let mut command = Command::new(&*BINARY);
    super::sqs::keep_from_aws(&mut command);
    command
}

/// A value of `--io`.
#[derive(Clone, Copy, Debug)]
pub enum Io {
    /// io_uring where the host allows it, else epoll.
    Auto,
    /// io_uring or failure.
    Uring,
    /// epoll.
    Epoll,
    /// glommio.
    Glommio,
}

/// One installation of the router: a config file and a data directory that outlive its processes.
///
/// Call [`start`](Self::start), end it with [`stop`](Self::stop) or [`kill`](Self::kill), and start again at will.
/// Dropping it fails the test if any of its runs panicked.
pub struct Router {
    /// Earlier runs are kept for their logs.
    runs: Vec<Process>,
    io: Io,
    shards: usize,
    admin_port: Option<u16>,
    environment: Vec<(String, String)>,
    directory: Scratch,
}

impl Router {
    /// Writes the config file, and starts nothing. The defaults are `--io auto` and `--shards 2`.
    pub fn new(config: impl Display) -> Self {
        let router = Self {
            runs: Vec::new(),
            io: Io::Auto,
            shards: 2,
            admin_port: None,
            environment: Vec::new(),
            directory: Scratch::create(),
        };
        router.write_config(config);
        router
    }

    /// Sets `--io`.
    pub fn io(mut self, io: Io) -> Self {
        self.io = io;
        self
    }

    /// Sets `--shards`.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = shards;
        self
    }

    /// Sets `--admin` to a free loopback port.
    pub fn with_admin(mut self) -> Self {
        self.admin_port = Some(free_port());
        self
    }

    /// The port of [`with_admin`](Self::with_admin).
    #[track_caller]
    pub fn admin_port(&self) -> u16 {
        self.admin_port.expect("the router was made `with_admin`")
    }

    /// A client of the admin server, with the key that a run has generated in the default data directory.
    #[track_caller]
    pub fn admin(&self) -> Admin {
        let file = self.directory().join("shardbridge-data/admin_api_key");
        let key = wait_for("the admin API's key", || {
            std::fs::read_to_string(&file).ok()
        });
        Admin {
            client: Client::new(self.admin_port()),
            key: key.trim().to_owned(),
        }
    }

    /// Sets an environment variable for every command.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Replaces the config file.
    pub fn write_config(&self, config: impl Display) {
        self.directory.write(CONFIG_FILE, config.to_string());
    }

    /// The directory of the config file, where its relative paths start.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The outbox's files in the default data directory, in the order of their names.
    pub fn outbox_files(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.directory().join("shardbridge-data/outbox"));
        let mut files: Vec<_> = (entries.into_iter().flatten().flatten())
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|ending| ending == "redb"))
            .collect();
        files.sort();
        files
    }

    /// `shardbridge run` with this router's flags, to be adjusted and given to [`spawn_as`](Self::spawn_as).
    pub fn run_command(&self) -> Command {
        let io = match self.io {
            Io::Auto => "auto",
            Io::Uring => "uring",
            Io::Epoll => "epoll",
            Io::Glommio => "glommio",
        };
        let mut command = self.command(&["run", "--io", io, "--shards", &self.shards.to_string()]);
        command.args(
            self.admin_port
                .map(|port| format!("--admin=127.0.0.1:{port}")),
        );
        command
    }

    /// Starts a run with the given command, and does not wait for it.
    pub fn spawn_as(&mut self, mut command: Command) {
        let name = format!("shardbridge (run {})", self.runs.len() + 1);
        self.runs.push(Process::spawn(&name, &mut command));
    }

    /// Starts a run, and does not wait for it.
    pub fn spawn(&mut self) {
        self.spawn_as(self.run_command());
    }

    /// Starts a run, and waits until it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// [`start`](Self::start), for the end of a chain of settings.
    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Waits until the latest run says that it is ready.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        self.process().wait_for_log("shardbridge is ready");
    }

    /// The latest run: its log, signals, memory and standard streams.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the router was started")
    }

    /// Sends SIGTERM, and expects exit status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert_eq!(
            self.process().finish().code,
            Some(0),
            "exit status after SIGTERM"
        );
    }

    /// Sends SIGKILL, and waits until the process is gone.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        assert_eq!(
            self.process().finish().code,
            None,
            "it had exited before SIGKILL"
        );
    }

    /// Starts `shardbridge ARGUMENTS -c FILE`, and does not wait for it.
    #[track_caller]
    pub fn launch(&self, arguments: &[&str]) -> Process {
        Process::spawn("shardbridge", &mut self.command(arguments))
    }

    /// Runs `shardbridge ARGUMENTS -c FILE` to its end.
    #[track_caller]
    pub fn execute(&self, arguments: &[&str]) -> Finished {
        self.launch(arguments).finish()
    }

    /// As [`execute`](Self::execute), and expects exit status 0.
    #[track_caller]
    pub fn succeed(&self, arguments: &[&str]) -> Finished {
        let finished = self.execute(arguments);
        assert_eq!(finished.code, Some(0), "{arguments:?}: {finished:?}");
        finished
    }

    /// The entries of `dlq list --json --all`.
    #[track_caller]
    pub fn dead_letters(&self) -> Vec<Value> {
        self.succeed(&["dlq", "list", "--json", "--all"])
            .json_lines()
    }

    /// Waits for `count` dead letters, and fails if there are more.
    #[track_caller]
    pub fn wait_for_dead_letters(&self, count: usize) -> Vec<Value> {
        let entries = wait_for(&format!("{count} dead letters"), || {
            Some(self.dead_letters()).filter(|entries| entries.len() >= count)
        });
        assert_eq!(entries.len(), count, "dead letters: {entries:#?}");
        entries
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = shardbridge();
        command
            .args(arguments)
            .arg("-c")
            .arg(self.directory().join(CONFIG_FILE));
        command.envs(self.environment.iter().cloned());
        command
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let panicked = self
                .runs
                .iter()
                .any(|run| run.log().contains("panicked at"));
            assert!(!panicked, "a thread of the router panicked");
        }
    }
}
