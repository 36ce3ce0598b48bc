//! Azure Service Bus, as a layer over AMQP 1.0.
//!
//! `amqp10` receives and sends. `profile` tells it what differs here, and runs two things beside
//! each connection: `claims` keeps its tokens fresh, and `locks` or `sessions` its held messages locked.
//! They make their requests through a `node`.

mod claims;
mod entity;
mod errors;
mod locks;
mod node;
mod options;
mod profile;
mod sessions;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use shardbridge_core::ports::{
    Endpoint, Endpoints, LinkPlan, ReceiverPlan, SenderPlan, Transport, TransportKeys,
};

use crate::amqp10::source::Inlet;
use crate::amqp10::target::{LINKS_MAX, Outlet};
use options::{ReceiverOptions, SenderOptions};
use profile::Bus;

/// The `servicebus` transport.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServiceBus;

impl Transport for ServiceBus {
    fn name(&self) -> &'static str {
        "servicebus"
    }

    fn keys(&self) -> TransportKeys {
        options::KEYS
    }

    fn plan(&self, endpoints: &Endpoints<'_>) -> Vec<LinkPlan> {
        let receivers = endpoints.receivers.iter().map(plan_receiver);
        receivers
            .chain(endpoints.senders.iter().map(plan_sender))
            .collect()
    }
}

fn plan_receiver(endpoint: &Endpoint<'_>) -> LinkPlan {
    let options = ReceiverOptions::read(endpoint);
    let name = format!("receiver {:?}", endpoint.id);
    let profile = Bus {
        name: name.clone(),
        namespace: options.namespace.clone(),
        entity: Some(options.path.clone()),
        session_id: None,
        sessions: options.sessions.clone(),
    };
    LinkPlan {
        name: name.clone(),
        receivers: vec![ReceiverPlan {
            id: endpoint.id.clone(),
            reads: Some(Arc::new(options::places::reads(&options))),
            ..ReceiverPlan::default()
        }],
        senders: Vec::new(),
        per_shard: false,
        ordered_acks: false,
        connector: Arc::new(Inlet {
            name,
            broker: options::broker(options.namespace.as_deref()),
            profile: Arc::new(profile),
            address: options.path,
            link_credit: options.prefetch,
            capability: None,
            subscription: None,
        }),
    }
}

fn plan_sender(endpoint: &Endpoint<'_>) -> LinkPlan {
    let options = Arc::new(SenderOptions::read(endpoint));
    let name = format!("sender {:?}", endpoint.id);
    let profile = Bus {
        name: name.clone(),
        namespace: options.namespace.clone(),
        entity: options.entity.clone(),
        session_id: options.session_id.clone(),
        sessions: None,
    };
    LinkPlan {
        name: name.clone(),
        receivers: Vec::new(),
        senders: vec![SenderPlan {
            id: endpoint.id.clone(),
            sender: options.clone(),
        }],
        per_shard: false,
        ordered_acks: false,
        connector: Arc::new(Outlet {
            is_mandatory: true,
            name,
            broker: options::broker(options.namespace.as_deref()),
            profile: Arc::new(profile),
            address: options.entity.clone(),
            links_max: LINKS_MAX,
            capability: None,
        }),
    }
}
