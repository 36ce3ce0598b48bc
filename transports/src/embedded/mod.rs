//! Transports that an embedding program writes, as plain blocking code on threads of its own.

mod inlet;
mod sink;

use std::collections::BTreeMap;
use std::sync::Arc;

use shardbridge_core::ports::{
    self, Connector, Endpoints, Link, LinkPlan, LinkSetup, ReceiverPlan, SenderPlan, TransportKeys,
};
use shardbridge_core::syntax::{Key, Shape};

pub use inlet::{Inlet, Pending, Stopped};
pub use sink::{SendError, Sink};

/// Any error.
pub type OpenError = Box<dyn std::error::Error + Send + Sync>;

/// A protocol of your own, for receivers and senders with `transport: NAME`.
///
/// The `open` methods are called as the router starts. They should not block, and an error stops it.
pub trait Transport: Send + Sync {
    /// The keys that it takes under `options`. Any other is an error in the config.
    fn option_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// Starts a receiver, usually by giving `inlet` to a thread. Its input ends when that is dropped.
    fn open_receiver(&self, _receiver: &Endpoint, _inlet: Inlet) -> Result<(), OpenError> {
        Err("this transport cannot receive".into())
    }

    /// Makes the sink of a sender.
    fn open_sender(&self, _sender: &Endpoint) -> Result<Box<dyn Sink>, OpenError> {
        Err("this transport cannot send".into())
    }
}

/// A receiver or a sender of the config.
#[derive(Clone)]
pub struct Endpoint {
    id: String,
    options: BTreeMap<String, String>,
}

impl Endpoint {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// One of its `options`, as it was written, with variables expanded.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }
}

/// Makes `transport` one that a config can name.
pub fn adapt(name: &'static str, transport: Arc<dyn Transport>) -> Arc<dyn ports::Transport> {
    let keys = transport
        .option_names()
        .iter()
        .map(|name| Key::new(name, Shape::Text, ""));
    // Key tables are static, and a program registers a transport about once.
    Arc::new(Adapter {
        name,
        keys: keys.collect::<Vec<_>>().leak(),
        transport,
    })
}

struct Adapter {
    name: &'static str,
    keys: &'static [Key],
    transport: Arc<dyn Transport>,
}

impl Adapter {
    fn link(&self, endpoint: &ports::Endpoint<'_>, receives: bool) -> LinkPlan {
        let options = endpoint
            .options
            .entries()
            .filter_map(|option| Some((option.name.into(), option.text()?.into())));
        let id = endpoint.id.clone();
        let receiver = ReceiverPlan {
            id: id.clone(),
            keyed_by_source: true,
            ..ReceiverPlan::default()
        };
        let sender = SenderPlan {
            id: id.clone(),
            sender: Arc::new(AnyAddress),
        };
        LinkPlan {
            name: format!("{} {id:?}", if receives { "receiver" } else { "sender" }),
            receivers: receives.then_some(receiver).into_iter().collect(),
            senders: (!receives).then_some(sender).into_iter().collect(),
            per_shard: false,
            ordered_acks: false,
            connector: Arc::new(Opener {
                transport: self.transport.clone(),
                endpoint: Endpoint {
                    id,
                    options: options.collect(),
                },
                receives,
            }),
        }
    }
}

impl ports::Transport for Adapter {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> TransportKeys {
        TransportKeys {
            receiver: self.keys,
            sender: self.keys,
            ..TransportKeys::default()
        }
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let receivers = endpoints
            .receivers
            .iter()
            .map(|receiver| self.link(receiver, true));
        receivers
            .chain(
                endpoints
                    .senders
                    .iter()
                    .map(|sender| self.link(sender, false)),
            )
            .collect()
    }
}

struct AnyAddress;

impl ports::Sender for AnyAddress {}

struct Opener {
    transport: Arc<dyn Transport>,
    endpoint: Endpoint,
    receives: bool,
}

impl Connector for Opener {
    /// The program is promised one call of each `open` method, at the start.
    fn needs_restart(&self) -> bool {
        true
    }

    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        if self.receives {
            let start = |inlet| {
                if setup.receive {
                    self.transport.open_receiver(&self.endpoint, inlet)
                } else {
                    Ok(())
                }
            };
            Box::new(inlet::InletLink::open(setup.waker.clone(), start))
        } else {
            Box::new(sink::SinkLink::open(
                setup.waker,
                self.transport.open_sender(&self.endpoint),
            ))
        }
    }
}
