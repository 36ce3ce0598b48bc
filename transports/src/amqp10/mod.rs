//! AMQP 1.0. Each receiver and each sender has a `connection` of its own.
//!
//! A message comes in through `connection::tap`, `source` and `mapping::decode`. It goes out through
//! `target`, the `lane` of its address and `mapping::encode`. A service that is built on the
//! protocol opens the same [`Inlet`](source::Inlet) and [`Outlet`](target::Outlet) with `hooks` of its own.

mod bridging;
pub(crate) mod connection;
pub(crate) mod failure;
pub(crate) mod hooks;
pub(crate) mod mapping;
mod options;
mod places;
pub(crate) mod source;
pub(crate) mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use shardbridge_core::ports::bridging::Bridging;
use shardbridge_core::ports::{
    Endpoints, LinkPlan, ReceiverPlan, SenderPlan, Transport, TransportKeys,
};

/// The `amqp10` transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amqp10;

impl Transport for Amqp10 {
    fn name(&self) -> &'static str {
        "amqp10"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn bridging(&self) -> Option<&dyn Bridging> {
        Some(self)
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let Some(session) = endpoints.required_session("AMQP 1.0") else {
            return Vec::new();
        };
        let mut broker = options::read_broker(&session.endpoint.options.section("session"));
        broker.is_shared =
            session.per_shard || endpoints.receivers.len() + endpoints.senders.len() > 1;
        let broker = Arc::new(broker);
        let site = places::site(session, &broker);
        let receiving = endpoints.receivers.iter().map(|endpoint| {
            let inlet = options::read_inlet(endpoint, &broker, &endpoints.settings.id);
            LinkPlan {
                name: inlet.name.clone(),
                receivers: vec![ReceiverPlan {
                    id: endpoint.id.clone(),
                    reads: Some(Arc::new(places::reads(&inlet, &site))),
                    ..ReceiverPlan::default()
                }],
                senders: Vec::new(),
                per_shard: false,
                ordered_acks: false,
                connector: Arc::new(inlet),
            }
        });
        let sending = endpoints.senders.iter().map(|endpoint| {
            let outlet = options::read_outlet(endpoint, &broker);
            LinkPlan {
                name: outlet.name.clone(),
                receivers: Vec::new(),
                senders: vec![SenderPlan {
                    id: endpoint.id.clone(),
                    sender: Arc::new(options::Addresses {
                        own: outlet.address.clone(),
                        writes: places::writes(&outlet, &site),
                    }),
                }],
                per_shard: session.per_shard,
                ordered_acks: false,
                connector: Arc::new(outlet),
            }
        });
        receiving.chain(sending).collect()
    }
}
