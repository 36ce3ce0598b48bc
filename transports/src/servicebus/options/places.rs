//! The places of Service Bus: a namespace, and a queue or a topic. A subscription reads its topic.

use shardbridge_core::ports::places::{Reads, Site, Writes};

use super::{Namespace, ReceiverOptions};
use crate::common::site;
use crate::servicebus::entity;

pub fn reads(options: &ReceiverOptions) -> Reads {
    let path = &*options.path;
    // Nothing is sent to a dead-letter queue, so that is a place of its own.
    let subscription = entity::split_subscription(path).filter(|_| !path.contains('$'));
    let address = subscription
        .map_or(path, |(topic, _)| topic)
        .to_ascii_lowercase();
    Reads {
        address: Some(address.clone()),
        ..Reads::one(site(options.namespace.as_deref()), "", &address)
    }
}

pub fn writes(namespace: Option<&Namespace>, entity: Option<String>) -> Writes {
    Writes {
        site: site(namespace),
        scope: String::new(),
        address: entity,
        ignores_case: true,
    }
}

fn site(namespace: Option<&Namespace>) -> Site {
    let authority =
        namespace.map(|Namespace { string, .. }| site::authority(&string.host, string.port));
    Site::named(format!("servicebus://{}", authority.unwrap_or_default()))
}
