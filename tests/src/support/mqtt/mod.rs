//! MQTT peers for the router: real brokers, rumqttc's clients, and a scripted broker.

mod brands;
mod scripted;

pub use brands::{Brand, Broker};
pub use scripted::{ScriptedBroker, ScriptedConnection};
pub use shardbridge_servers::mqtt::*;
