//! What routing needs to know of a sender.

use std::any::Any;

use super::places::Writes;

/// The settings of a sender. Routing asks it about addresses, and its link gets it with each message.
pub trait Sender: Any + Send + Sync {
    /// The address of a binding that has none.
    fn default_address(&self) -> &str {
        ""
    }

    /// The rules that an address follows.
    fn address_style(&self) -> AddressStyle {
        AddressStyle::Plain
    }

    /// Whether its link writes [`Outgoing::fence`](super::Outgoing::fence) itself, which is cheaper
    /// than a header in each envelope.
    fn writes_fence(&self) -> bool {
        false
    }

    /// Whether its target keeps order only within a key, as one that cannot pipeline does.
    fn orders_by_key(&self) -> bool {
        false
    }

    /// Whether its target retains the messages that their source retains.
    fn mirrors_retained(&self) -> bool {
        false
    }

    /// Which broker it writes to, if it has one. Without one, none of its copies is taken for a loop.
    fn writes(&self) -> Option<&Writes> {
        None
    }

    /// Refuses an address that can never work, with the cause and the fix. A fixed address is
    /// checked at load, and a rendered one with each message.
    fn check_address(&self, _address: &[u8]) -> Result<(), String> {
        Ok(())
    }
}

/// The rules that an address follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddressStyle {
    /// Any text.
    Plain,
    /// An MQTT topic, which values from a message must not reshape.
    MqttTopic {
        /// Whether a value may leave a level empty.
        allow_empty_levels: bool,
    },
    /// An address whose levels dots part: the routing key of a topic exchange, a NATS subject or a Kafka topic.
    RoutingKey,
}
