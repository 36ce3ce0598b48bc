//! HTTP: a [`receiver`] and the [`sse`] sender on the one [`server`] of `http.listen_addr`, and the
//! [`webhook`] sender on a [`client`].

pub(crate) mod client;
mod cloud_events;
mod collector;
pub(crate) mod oauth;
mod receiver;
mod sender;
mod sending;
mod server;
mod signature;
mod sse;
mod webhook;

use std::collections::HashMap;

use shardbridge_core::ports::{Endpoints, LinkPlan, Transport, TransportKeys};
use shardbridge_core::syntax::Section;

pub use collector::Collector;
pub use server::blocking;
pub use server::{Reservation, SocketHold};

/// Who is served at each path of the listener.
#[derive(Default)]
struct Paths(HashMap<String, String>);

impl Paths {
    /// Reports on `options` if the path is taken.
    fn claim(&mut self, path: &str, owner: &str, options: &Section<'_>) {
        if let Some(other) = self.0.insert(path.into(), owner.into()) {
            options.error(format!(
                "{other} has the path {path} too; give each its own `path`"
            ));
        }
    }
}

/// The `http` transport.
pub struct Http;

impl Transport for Http {
    fn name(&self) -> &'static str {
        "http"
    }

    fn keys(&self) -> TransportKeys {
        TransportKeys {
            receiver: receiver::KEYS,
            sender: sender::KEYS,
            ..TransportKeys::default()
        }
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let mut paths = Paths::default();
        let mut plans = receiver::plan_all(endpoints, &mut paths);
        let senders = endpoints.senders.iter();
        plans
            .extend(senders.map(|endpoint| sender::plan(endpoint, endpoints.settings, &mut paths)));
        plans
    }
}
