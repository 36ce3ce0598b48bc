//! One run of an Erlang node with RabbitMQ in it, cut off from the host's own RabbitMQ and epmd.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::wait::poll;
use crate::{Process, free_port, wait_until};

/// Runs `$0` beside an epmd, in a process group of their own. When standard input closes, as it does however the
/// test process ends, the directories that it listed are removed and that group is killed.
const LAUNCH: &str = r#"
exec 3<&0 </dev/null >&2
(while read -r path; do set -- "$@" "$path"; done; rm -rf -- "$@"; kill -s KILL 0) <&3 &
epmd &
exec "$0"
"#;

/// Loopback only, and schedulers that sleep when idle.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} \
    +sbwt none +sbwtdcpu none +sbwtdio none";
/// Several nodes share the cores with the tests.
pub(super) const FEW_SCHEDULERS: &str = "+S 1:1 +SDcpu 1:1 +SDio 2";

const STARTED: &str = "Server startup complete";
const BOOT_DEADLINES: usize = 5;

/// Where a build of RabbitMQ is installed.
pub(super) struct Build {
    /// Holds `rabbitmq-server` and `rabbitmqctl`.
    pub scripts: PathBuf,
    /// Holds `erl` and `epmd`.
    pub erlang: PathBuf,
}

pub(super) struct Node {
    pub process: Process,
    scripts: PathBuf,
    environment: Vec<(&'static str, String)>,
}

impl Node {
    /// Starts on the files `rabbitmq.conf` and `plugins` of `directory`, and waits until it listens.
    #[track_caller]
    pub fn start(build: &Build, schedulers: &str, name: &str, directory: &Path) -> Self {
        let file = |name| directory.join(name).display().to_string();
        let path = std::env::var("PATH").unwrap_or_default();
        let environment = vec![
            ("PATH", format!("{}:{path}", build.erlang.display())),
            ("HOME", file("")),
            ("LANG", "C.UTF-8".to_owned()),
            ("ERL_AFLAGS", format!("{ERLANG_FLAGS} {schedulers}")),
            ("ERL_CRASH_DUMP_SECONDS", "0".to_owned()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".to_owned()),
            ("ERL_EPMD_PORT", free_port().to_string()),
            ("RABBITMQ_DIST_PORT", free_port().to_string()),
            ("RABBITMQ_NODENAME", format!("{name}@localhost")),
            ("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf")),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config")),
            ("RABBITMQ_CONF_ENV_FILE", file("none")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", file("plugins")),
            ("RABBITMQ_MNESIA_BASE", file("data")),
            ("RABBITMQ_LOG_BASE", file("log")),
            ("RABBITMQ_LOGS", "-".to_owned()),
        ];
        let server = build.scripts.join("rabbitmq-server");
        assert!(
            server.exists(),
            "{} is missing; tests/run installs the servers",
            server.display()
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", LAUNCH])
            .arg(server)
            .process_group(0)
            .current_dir(directory)
            .env_clear()
            .envs(environment.iter().cloned())
            // The script then becomes the node instead of forking it, so signals reach the node.
            .env("RABBITMQ_ALLOW_INPUT", "true")
            .env("RABBITMQ_SERVER_START_ARGS", "-noinput");
        let mut process = Process::spawn("rabbitmq", &mut command);
        // A boot costs seconds of CPU, so on a busy host it can outlast several deadlines.
        (0..BOOT_DEADLINES).find_map(|_| {
            poll(|| (!process.is_running() || process.log().contains(STARTED)).then_some(()))
        });
        process.wait_for_log(STARTED);
        Self {
            process,
            scripts: build.scripts.clone(),
            environment,
        }
    }

    /// For a node that is never dropped: has `directory` and the log removed when the test process ends.
    pub fn remove_at_exit(&mut self, directory: &Path) {
        let output = self.process.output_directory();
        let lines = format!("{}\n{}\n", directory.display(), output.display());
        self.process.write_stdin(&lines);
    }

    #[track_caller]
    pub fn end(&mut self, signal: Signal) {
        self.process.signal(signal);
        wait_until("RabbitMQ to exit", || !self.process.is_running());
    }

    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(self.scripts.join("rabbitmqctl"));
        let port = free_port().to_string();
        command
            .arg("--silent")
            .args(arguments)
            .env_clear()
            .envs(self.environment.iter().cloned())
            .env("RABBITMQ_CTL_DIST_PORT_MIN", &port)
            .env("RABBITMQ_CTL_DIST_PORT_MAX", &port);
        let finished = Process::spawn("rabbitmqctl", &mut command).finish();
        assert_eq!(finished.code, Some(0), "{arguments:?}: {finished:?}");
        finished.stdout
    }
}
