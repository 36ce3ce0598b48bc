//! A tap as a stream of JSON lines, for the `tap` command and the admin API alike.

use std::io::Write;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use crossbeam_channel::RecvTimeoutError;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardbridge_core::line;
use shardbridge_core::routing::MessageSelector;
use shardbridge_shards::{Sample, Tap};

use super::Running;
use super::running::{OPEN_MAX, Place};
use crate::base::text;
use crate::runtime::reload::Reloader;

pub(crate) const RATE_DEFAULT: u32 = 10;
const RATE_MAX: u32 = 1000;
/// The shards evaluate it, so its size bounds what a tap can cost them.
const SELECTOR_BYTES_MAX: usize = 1024;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const STOPPED: &str = "the router has stopped";

#[derive(Serialize, Deserialize)]
pub(crate) struct TapRequest {
    pub route: String,
    pub selector: Option<String>,
    /// Samples a second, over all shards.
    pub rate: u32,
}

/// Why a tap was not opened.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotOpened {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no route {0:?}; `shardbridge status` lists them")]
    NoSuchRoute(String),
    #[error("{OPEN_MAX} taps are open, which is the limit; close one")]
    TooMany,
}

/// A line of the stream. One without a message opens it, and is repeated every second.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Line {
    pub route: String,
    /// Since the tap was opened.
    pub skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<Vec<Delivery>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub binding: String,
    pub address: String,
}

/// An open tap. It keeps nothing of the router alive, so a stuck reader cannot hold up a stop.
pub(crate) struct Session {
    route: String,
    tap: Tap,
    reloader: Weak<Reloader>,
    _place: Place,
}

impl TapRequest {
    /// Checks the limits, and compiles the selector.
    pub fn check(&self) -> Result<Option<MessageSelector>, String> {
        if !(1..=RATE_MAX).contains(&self.rate) {
            return Err(format!(
                "the rate must be from 1 to {RATE_MAX} messages a second"
            ));
        }
        match self.selector.as_deref().map(str::trim) {
            None | Some("") => Ok(None),
            Some(text) if text.len() > SELECTOR_BYTES_MAX => Err(format!(
                "a tap's selector is limited to {SELECTOR_BYTES_MAX} bytes; shorten it"
            )),
            Some(text) => MessageSelector::parse(text).map(Some),
        }
    }
}

impl Session {
    /// Every message that is routed after this returns is tested or counted as skipped.
    pub fn open(router: &Running, request: &TapRequest) -> Result<Self, NotOpened> {
        let selector = request.check().map_err(NotOpened::Invalid)?;
        let no_such_route = || NotOpened::NoSuchRoute(request.route.clone());
        // Waiting for a place would not help a caller that has named no route.
        if router
            .reloader
            .plan()
            .routes
            .iter()
            .all(|route| route.id != request.route)
        {
            return Err(no_such_route());
        }
        let place = router.taps.take_place().ok_or(NotOpened::TooMany)?;
        let tap = (router.engine.tap(&request.route, selector, request.rate))
            .ok_or_else(no_such_route)?;
        router.wait_for_shards();
        Ok(Self {
            route: request.route.clone(),
            tap,
            reloader: Arc::downgrade(&router.reloader),
            _place: place,
        })
    }

    /// Writes lines until the reader `has_gone`. It fails when the route or the router goes first.
    pub fn stream(
        mut self,
        out: &mut dyn Write,
        has_gone: &dyn Fn() -> bool,
    ) -> anyhow::Result<()> {
        self.heartbeat().write(out)?;
        let mut last_heartbeat = Instant::now();
        while !has_gone() {
            match self.tap.receive() {
                Ok(sample) => self.line(sample)?.write(out)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!(STOPPED),
            }
            if last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                let plan = self.reloader.upgrade().context(STOPPED)?.plan();
                ensure!(
                    plan.routes.iter().any(|route| route.id == self.route),
                    "a reload has removed the route {:?}",
                    self.route
                );
                drop(plan);
                self.heartbeat().write(out)?;
                last_heartbeat = Instant::now();
            }
        }
        Ok(())
    }

    fn heartbeat(&self) -> Line {
        Line {
            route: self.route.clone(),
            skipped: self.tap.skipped(),
            ..Line::default()
        }
    }

    fn line(&self, sample: Sample) -> anyhow::Result<Line> {
        let mut message = Vec::new();
        line::write(&sample.envelope, None, &mut message);
        let deliveries = (sample.deliveries.into_iter()).map(|(binding, address)| Delivery {
            binding,
            address: String::from_utf8_lossy(&address).into_owned(),
        });
        Ok(Line {
            unix_ms: Some(sample.unix_ms),
            shard: Some(sample.shard),
            outcome: Some(sample.verdict.outcome().to_owned()),
            reason: sample.verdict.reason().map(ToString::to_string),
            deliveries: Some(deliveries.collect()),
            message: Some(serde_json::from_slice(&message)?),
            ..self.heartbeat()
        })
    }
}

impl Line {
    /// Writes it as JSON that is safe on a terminal, and flushes.
    pub fn write(&self, out: &mut dyn Write) -> std::io::Result<()> {
        let line = text::escape_json(&serde_json::to_string(self)?) + "\n";
        out.write_all(line.as_bytes())?;
        out.flush()
    }
}
