//! The SSE sender: every client gets every message, which is delivered once one of them has it.
//!
//! Messages are encoded once, into the [`backlog`]. The [`hub`] shares that among the clients, each
//! of which reads it at its own pace as a [`stream`]. One that comes back catches up from the [`history`].

mod backlog;
mod history;
mod hub;
mod options;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use shardbridge_core::ports::settings::Settings;
use shardbridge_core::ports::{Connector, Endpoint, Link, LinkPlan, LinkSetup, Room, Sender};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::server::Listener;
use super::{Paths, sending};
use crate::edge::{self, Down, Sends, Target};
use hub::Hub;
use options::Options;
use stream::Door;

/// Small, because what is in here when the last client leaves waits without regard to its expiry.
const WINDOW: Room = Room {
    messages: 1024,
    bytes: 1 << 20,
};
/// How long the slower clients get at a stop to read what they lack.
const FAREWELL: Duration = Duration::from_secs(1);

/// The link of a sender with `mode: sse`.
pub(super) fn plan(endpoint: &Endpoint<'_>, settings: &Settings, paths: &mut Paths) -> LinkPlan {
    let sse = Sse {
        listener: Listener::from_settings(settings, &endpoint.entry),
        options: Options::read(endpoint, settings),
    };
    paths.claim(&sse.options.path, &sse.options.name, &endpoint.options);
    sending::link_plan(endpoint, AnyAddress, sse)
}

struct AnyAddress;

impl Sender for AnyAddress {}

#[derive(Clone)]
struct Sse {
    /// Absent only in a config with errors, which never runs.
    listener: Option<Listener>,
    options: Options,
}

impl Connector for Sse {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        edge::sender(&self.options.name, &setup, WINDOW, self.clone())
    }
}

impl Target for Sse {
    /// `write_timeout` drops the client that is at fault, and spares the others.
    const JUDGES_TIMEOUTS: bool = true;

    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let listener = self
            .listener
            .as_ref()
            .ok_or("the `http` section has errors")?;
        let hub = Arc::new(Hub::new(self.options.clone(), sends.clone()));
        let _hang_up = HangUp(&hub);
        let mount = listener
            .mount(&self.options.path, Arc::new(Door(hub.clone())))
            .await?;
        hub.open();
        let mut patrol = interval(self.options.write_timeout / 4);
        patrol.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut parcels = Vec::new();
        loop {
            tokio::select! {
                is_open = sends.take(&mut parcels) => match is_open {
                    true => hub.publish(parcels.drain(..)),
                    false => break,
                },
                _ = patrol.tick() => hub.drop_stuck_clients(),
            }
        }
        drop(mount);
        let _ = timeout(FAREWELL, hub.finish()).await;
        Ok(())
    }
}

/// Ends the streams however `run` ends, or their clients would wait on a hub that nothing feeds.
struct HangUp<'a>(&'a Hub);

impl Drop for HangUp<'_> {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}
