//! A throwaway NATS server with JetStream, and a client that shares no code with the router's.

mod client;

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::{Process, Scratch, free_port};
pub use client::{Client, Message};

/// A running server.
pub struct Nats {
    process: Process,
    port: u16,
    directory: Scratch,
}

impl Nats {
    /// Starts one with its own defaults.
    #[track_caller]
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// Starts one with these lines of its config.
    #[track_caller]
    pub fn with_config(config: &str) -> Self {
        let (port, directory) = (free_port(), Scratch::create());
        directory.write("nats.conf", format!("port: {port}\n{config}"));
        Self {
            process: spawn(&directory),
            port,
            directory,
        }
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its `nats://` URL.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// A new client without a login.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port, "").expect("the server runs")
    }

    /// Stops it in good order, which keeps its streams.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::INT);
        self.process.finish();
    }

    /// Stops it if it runs, and starts it again on the same port.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.process = spawn(&self.directory);
    }
}

/// Debian installs it outside an ordinary user's PATH.
pub fn program() -> &'static str {
    Some("/usr/sbin/nats-server")
        .filter(|path| Path::new(path).exists())
        .unwrap_or("nats-server")
}

#[track_caller]
fn spawn(directory: &Scratch) -> Process {
    let mut command = Command::new(program());
    command.args(["-a", "127.0.0.1", "-c", "nats.conf", "-js", "-sd", "."]);
    let mut process = Process::spawn("nats-server", command.current_dir(directory.path()));
    process.wait_for_log("Server is ready");
    process
}
