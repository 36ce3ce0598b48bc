//! The router as a library.

mod app;
mod builder;
mod config;
mod error;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use shardbridge_shards::Event;
use shardbridge_transports::embedded::Inlet;

pub use self::builder::Builder;
use self::builder::Source;
pub use self::config::{Config, Entry, Route};
pub use self::error::Error;
use crate::daemon::router::{self, Totals};

/// A running router. Dropping it stops it without a drain: what was in flight stays unacknowledged.
pub struct Router {
    running: router::Router,
    events: Receiver<Event>,
    inlets: HashMap<String, Inlet>,
    is_ready: bool,
    has_input_ended: bool,
    failure: Option<String>,
}

impl Router {
    /// A router with this config file.
    pub fn from_file(path: impl Into<PathBuf>) -> Builder {
        Builder::new(Source::File(path.into()))
    }

    /// A router with the text of a config file. Relative paths start at the working directory.
    pub fn from_yaml(text: impl Into<String>) -> Builder {
        Builder::new(Source::Yaml(text.into()))
    }

    /// A router with a config written in code.
    pub fn from_config(config: Config) -> Builder {
        Builder::new(Source::Code(config))
    }

    fn opened(running: router::Router, inlets: &Receiver<(String, Inlet)>) -> Result<Self, Error> {
        // A shard has opened its links by the time that it answers.
        let snapshot = running.handle().snapshot();
        let mut links = snapshot.shards.iter().flat_map(|shard| &shard.links);
        if let Some(link) = links.find(|link| link.is_broken) {
            let cause = link.down.as_deref().unwrap_or_default();
            return Err(Error::Failed(format!("{}: {cause}", link.name)));
        }
        let events = supervise(&running)
            .map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        let inlets = inlets.try_iter().collect();
        Ok(Self {
            running,
            events,
            inlets,
            is_ready: false,
            has_input_ended: false,
            failure: None,
        })
    }

    /// Takes the inlet of the receiver with this id, which has `transport: app`. That receiver's
    /// input ends when the inlet and its clones are dropped.
    pub fn inlet(&mut self, receiver_id: &str) -> Result<Inlet, Error> {
        self.inlets.remove(receiver_id).ok_or_else(|| {
            Error::Failed(format!("{receiver_id:?} is no routed receiver with `transport: app`, or its inlet is already taken"))
        })
    }

    /// Waits until every receiver is subscribed. False if `timeout` ran out first.
    pub fn wait_until_ready(&mut self, timeout: Duration) -> Result<bool, Error> {
        self.wait_until(timeout, |router| router.is_ready)
    }

    /// Waits until every receiver's input has ended and is settled, which a broker's never is.
    /// False if `timeout` ran out first, and an error if the router cannot go on.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool, Error> {
        self.wait_until(timeout, |router| router.has_input_ended)
    }

    /// What has become of the messages so far.
    pub fn totals(&self) -> Totals {
        Totals::of(&self.running.handle().snapshot())
    }

    /// Stops receiving, and settles what is in flight within `bridge.shutdown_timeout`.
    pub fn stop(self) -> Totals {
        Totals::of(&self.running.stop().0.snapshot)
    }

    fn wait_until(
        &mut self,
        timeout: Duration,
        is_reached: impl Fn(&Self) -> bool,
    ) -> Result<bool, Error> {
        let start = Instant::now();
        while self.failure.is_none() && !is_reached(self) {
            match self
                .events
                .recv_timeout(timeout.saturating_sub(start.elapsed()))
            {
                Ok(Event::Ready) => self.is_ready = true,
                Ok(Event::InputEnded) => self.has_input_ended = true,
                Ok(Event::Failed(cause)) => self.failure = Some(cause),
                Err(_) => return Ok(false),
            }
        }
        self.failure
            .clone()
            .map_or(Ok(true), |cause| Err(Error::Failed(cause)))
    }
}

/// Passes the engine's news on. A failure halts the shards, or publishers would wait for ever.
fn supervise(running: &router::Router) -> std::io::Result<Receiver<Event>> {
    let (news, engine) = (running.events().clone(), running.handle());
    let (forward, events) = crossbeam_channel::unbounded();
    std::thread::Builder::new()
        .name("supervisor".into())
        .spawn(move || {
            for event in news {
                let has_failed = matches!(event, Event::Failed(_));
                let _ = forward.send(event);
                if has_failed {
                    return engine.halt();
                }
            }
        })?;
    Ok(events)
}
