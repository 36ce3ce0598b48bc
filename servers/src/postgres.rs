//! A PostgreSQL server with its own defaults, and a synchronous standby.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Identity, Process, Scratch, free_port, wait_until};

/// The password of the user `postgres`, which only TCP asks for.
pub const PASSWORD: &str = "pg-secret";

/// It stops when it is dropped.
pub struct Postgres {
    process: Option<Process>,
    port: u16,
    scratch: Scratch,
}

impl Postgres {
    /// A new database.
    pub fn start() -> Self {
        let mut server = Self::stopped(free_port());
        server.write("password", PASSWORD);
        server.run(
            "initdb",
            &[
                "-D",
                "data",
                "-U",
                "postgres",
                "--auth-local=trust",
                "--auth-host=scram-sha-256",
                "--pwfile=password",
                "--no-sync",
            ],
        );
        server.restart();
        server
    }

    /// A copy that every commit here then waits for.
    pub fn add_standby(&self) -> Self {
        self.add_standby_on(free_port())
    }

    /// The same on this port.
    pub fn add_standby_on(&self, port: u16) -> Self {
        let mut standby = Self::stopped(port);
        standby.run(
            "pg_basebackup",
            &[
                "-d",
                &self.local(),
                "-D",
                "data",
                "-R",
                "-c",
                "fast",
                "--no-sync",
            ],
        );
        standby.restart();
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.sql("SELECT pg_reload_conf()");
        wait_until("the standby to be synchronous", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        standby
    }

    /// Starts a PgBouncer before it, which gives each transaction any of its connections. Also returns its port.
    pub fn add_pooler(&self) -> (Process, u16) {
        let (server_port, port) = (self.port, free_port());
        self.write("users", &format!("\"postgres\" \"{PASSWORD}\""));
        self.write(
            "pooler.ini",
            &format!(
                "[databases]\n* = host=127.0.0.1 port={server_port}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
            ),
        );
        let mut command = self.command("/usr/sbin/pgbouncer");
        let mut process = Process::spawn("pgbouncer", command.arg("pooler.ini"));
        process.wait_for_log("process up");
        (process, port)
    }

    /// Turns TLS on.
    pub fn secure(&mut self, identity: &Identity) {
        for (from, name) in [
            (&identity.cert_file, "server.crt"),
            (&identity.key_file, "server.key"),
        ] {
            self.write(name, &fs::read_to_string(from).expect("read a PEM file"));
            self.run("/usr/bin/install", &["-m", "600", name, "data"]);
        }
        self.sql("ALTER SYSTEM SET ssl = on");
        self.restart();
    }

    /// Its port on loopback.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A value for any store, which names the servers on these ports.
    pub fn store(ports: &[u16]) -> Value {
        let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
        let url = format!(
            "postgres://postgres:{PASSWORD}@{}/postgres",
            hosts.join(",")
        );
        json!({"type": "postgres", "options": {"url": url}})
    }

    /// A value for `stores` that puts all four there.
    pub fn stores(ports: &[u16], lease_ttl: &str) -> Value {
        let store = Self::store(ports);
        let mut stores =
            json!({"outbox": store, "dlq": store, "managed_subscriptions": store, "lease": store});
        stores["lease"]["options"]["lease_ttl"] = lease_ttl.into();
        stores
    }

    /// A value for `stores.lease` that names these servers.
    pub fn lease_store(servers: &[&Self], lease_ttl: &str) -> Value {
        Self::stores(&Vec::from_iter(servers.iter().map(|it| it.port)), lease_ttl)["lease"].take()
    }

    /// Runs a statement through `psql`, and gives its rows.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.run(
            "psql",
            &["-XAt", &format!("--command={statement}"), &self.local()],
        )
    }

    /// Stops it as a crash would.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take().filter(|_| !std::thread::panicking()) {
            process.signal(Signal::QUIT);
            process.finish();
        }
    }

    /// Starts it on its port and its data, after a crash if it runs.
    pub fn restart(&mut self) {
        self.crash();
        let mut command = self.command("postgres");
        command.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-k",
        ]);
        let mut process = Process::spawn("postgres", command.arg(self.scratch.path()));
        process.wait_for_log("ready to accept");
        self.process = Some(process);
    }

    fn stopped(port: u16) -> Self {
        let scratch = Scratch::create();
        // Under root, the server runs as another user.
        fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o777))
            .expect("open a directory");
        Self {
            process: None,
            port,
            scratch,
        }
    }

    fn write(&self, name: &str, contents: &str) {
        let path = self.scratch.write(name, contents);
        fs::set_permissions(path, fs::Permissions::from_mode(0o644)).expect("open a file");
    }

    fn local(&self) -> String {
        format!(
            "host={} port={} user=postgres",
            self.scratch.path().display(),
            self.port
        )
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let finished = Process::spawn(program, self.command(program).args(arguments)).finish();
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout.trim().into()
    }

    fn command(&self, program: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten();
        let directories = versions.map(|version| version.path().join("bin"));
        let directory = directories.filter(|it| it.join("postgres").exists()).max();
        let program = directory.unwrap_or_default().join(program);
        let mut command = Command::new("setpriv");
        if rustix::process::geteuid().is_root() {
            command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
        }
        command
            .arg(program)
            .current_dir(self.scratch.path())
            .env("LC_ALL", "C");
        command
    }
}

impl Drop for Postgres {
    /// A killed server would leave its shared memory behind.
    fn drop(&mut self) {
        self.crash();
    }
}
