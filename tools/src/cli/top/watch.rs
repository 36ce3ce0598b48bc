//! Asks a router for its status again and again, across its restarts.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use shardbridge_core::ports::settings::Settings;

use super::frame::{self, Frame};
use crate::base::failure;
use crate::cli::remote;
use crate::control::Access;
use crate::observe::status::Status;

pub(super) struct Watch {
    settings: Settings,
    interval: Duration,
    last: Status,
    answered_at: Instant,
}

impl Watch {
    /// Fails if no router runs, which most likely means that the wrong one was named.
    pub fn start(settings: Settings, interval: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            last: remote::status(Access::open(&settings, "top")?)?,
            answered_at: Instant::now(),
            settings,
            interval,
        })
    }

    /// What can be shown at once, which has no rates.
    pub fn first_frame(&self) -> Frame {
        frame::draw(&self.last, None)
    }

    /// Waits for one interval, and for the router.
    pub fn next_frame(&mut self) -> Frame {
        std::thread::sleep(self.interval);
        let router = Access::running(&self.settings).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!("no router is running"),
            _ => anyhow!("the router does not answer: {error}"),
        });
        let status = match router.and_then(remote::status) {
            Ok(status) => status,
            Err(error) => {
                return frame::absent(
                    &self.last,
                    self.answered_at.elapsed(),
                    &failure::describe(&error),
                );
            }
        };
        let (earlier, now) = (std::mem::replace(&mut self.last, status), Instant::now());
        let elapsed = now - std::mem::replace(&mut self.answered_at, now);
        // In a container each new process has the same pid.
        let is_same_process = self.last.instance.pid == earlier.instance.pid
            && self.last.instance.uptime_seconds >= earlier.instance.uptime_seconds;
        frame::draw(&self.last, is_same_process.then_some((&earlier, elapsed)))
    }
}
