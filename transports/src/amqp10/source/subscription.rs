//! A subscription to a topic that the broker keeps while the router is away.
//!
//! The broker knows it by the container id and the link's name, and deletes it with its messages when the link is *closed*.
//! So that link is only ever *detached*.

use fe2o3_amqp::types::messaging::{Source, TerminusDurability, TerminusExpiryPolicy};

use crate::amqp10::connection::Peer;
use crate::amqp10::failure::Failure;

#[derive(Clone)]
pub struct Subscription {
    pub link_name: String,
    pub durability: TerminusDurability,
}

impl Subscription {
    /// Makes `source` ask for it.
    pub(super) fn request(&self, source: &mut Source) {
        source.durable = self.durability.clone();
        source.expiry_policy = TerminusExpiryPolicy::Never;
    }

    /// Fails unless `granted`, the peer's answer, promises to keep messages.
    pub(super) fn check_granted(granted: Option<&Source>, peer: Peer) -> Result<(), Failure> {
        let is_durable = granted.is_some_and(|source| source.durable != TerminusDurability::None);
        // RabbitMQ 3 repeats whatever was asked, and then makes a new queue for each link.
        match is_durable && !peer.is_rabbitmq {
            true => Ok(()),
            false => Err(Failure::Lost(
                "it keeps no durable subscriptions; bind a queue to the topic at the broker, and name that in `address`".into(),
            )),
        }
    }
}
