//! The places of AMQP 0-9-1: a virtual host, an exchange and a routing key. A queue is the default
//! exchange with the queue's name.

use shardbridge_core::ports::Session;
use shardbridge_core::ports::places::{Inflow, Pattern, Reads, Site, Writes};

use super::broker::Broker;
use super::options::{ReceiverOptions, SenderOptions};
use super::topology::{Binding, ExchangeKind};
use crate::common::site;

pub fn site(session: &Session<'_>, broker: &Broker) -> Site {
    let authorities = (broker.nodes.iter()).map(|node| site::authority(&node.host, node.port));
    let mut site = site::of_session("amqp091", session, &authorities.min().unwrap_or_default());
    site.name = format!("{}/{}", site.name, broker.vhost.as_str());
    site
}

pub fn reads(options: &ReceiverOptions, site: &Site) -> Reads {
    let bindings = (options.declarations.iter()).filter_map(|(_, binding)| binding.as_ref());
    let bound = bindings.flat_map(|binding| {
        let inflow = |pattern| Inflow::new(binding.exchange.name.as_str(), pattern);
        keys_of(binding).into_iter().map(inflow)
    });
    let direct =
        (options.queues.iter()).map(|queue| Inflow::new("", Pattern::exact(queue.as_str())));
    let bridged = options.bridged.iter().flat_map(|sources| sources.inflows());
    Reads {
        site: site.clone(),
        scope: None,
        address: None,
        inflows: bound.chain(direct).chain(bridged).collect(),
    }
}

pub fn writes(options: &SenderOptions, site: &Site) -> Writes {
    Writes {
        site: site.clone(),
        scope: options.exchange.name.as_str().into(),
        ..Writes::default()
    }
}

/// The routing keys that can pass a binding.
fn keys_of(binding: &Binding) -> Vec<Pattern> {
    let (exchange, key) = (&binding.exchange, binding.routing_key.as_str());
    let kind = match &exchange.kind {
        ExchangeKind::Exactly(kind) => kind.as_str(),
        // A topic exchange passes all that a direct one does.
        _ => exchange
            .name
            .as_str()
            .strip_prefix("amq.")
            .unwrap_or("topic"),
    };
    match kind {
        "direct" => vec![Pattern::exact(key)],
        "topic" => Pattern::of_filter(key, b'.', "*"),
        _ => vec![Pattern::any()],
    }
}
