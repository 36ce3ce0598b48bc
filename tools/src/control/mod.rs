//! Commands that touch a router's state, whether or not the router runs.
//!
//! A command builds a [`Request`] and asks it through an [`Access`]. If a router holds the data directory, the
//! request goes over its socket; if not, this process locks the directory and opens the files.
//! Either way [`Request::answer`] does the work, so a new command is one more variant there.

mod asker;
pub(crate) mod bridge_editor;
pub(crate) mod bridges;
mod client;
pub(crate) mod dlq;
mod flight;
mod lines;
mod request;
mod running;
mod server;
pub(crate) mod subscriptions;
pub(crate) mod tap;
mod wire;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::bail;
use shardbridge_core::ports::settings::Settings;

use crate::base::data_dir::{DataDir, Visit};
use asker::Asker;
use client::Client;
pub(crate) use request::Request;
use request::State;
pub(crate) use running::Running;
pub(crate) use server::{Listener, Server};

/// How long the directory may be held by a process that does not answer: a router that is starting
/// or stopping, or another command.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The way to a router's state, good for one request.
pub(crate) enum Access<'a> {
    /// No router runs, and this process holds the data directory. There is none if no router has
    /// ever run, though a store may lie outside it, and outlive it.
    Files(&'a Settings, Option<DataDir>),
    Router(Client),
}

impl<'a> Access<'a> {
    /// Locks the data directory in the name of `command`, or reaches the router that has it.
    pub fn open(settings: &'a Settings, command: &str) -> anyhow::Result<Self> {
        let started = Instant::now();
        loop {
            let in_use = match DataDir::try_visit(&settings.data_dir, command)? {
                Visit::Locked(data_dir) => return Ok(Self::Files(settings, Some(data_dir))),
                Visit::Unused => return Ok(Self::Files(settings, None)),
                Visit::Busy(in_use) => in_use,
            };
            // Nothing is asked before the greeting, so trying again cannot repeat a request.
            match Client::connect(&settings.data_dir) {
                Ok(client) => return Ok(Self::Router(client)),
                Err(_) if started.elapsed() < BUSY_TIMEOUT => std::thread::sleep(RETRY_PAUSE),
                Err(error) => {
                    bail!(
                        "{in_use}, which does not answer ({error}); try again, or stop that process"
                    )
                }
            }
        }
    }

    /// Reaches a router that runs now. It never takes the lock, which would keep one from starting.
    pub fn running(settings: &Settings) -> std::io::Result<Self> {
        Client::connect(&settings.data_dir).map(Self::Router)
    }

    /// Streams the answer to `request` into `out`.
    pub fn ask(self, request: &Request, out: &mut dyn Write) -> anyhow::Result<()> {
        self.answer(request, &mut Asker::new(out, &|| false))
    }

    fn answer(self, request: &Request, asker: &mut Asker<'_>) -> anyhow::Result<()> {
        match self {
            Self::Files(settings, _until_answered) => {
                request.answer(State::Stopped(settings), asker)
            }
            Self::Router(client) => client.ask(request, asker),
        }
    }
}
