//! MQTT peers for the router: real brokers, rumqttc's clients, and a scripted broker.

mod brands;
mod client;
mod frame;
mod message;
mod mosquitto;
mod scripted;

pub use brands::{Brand, Broker};
pub use client::Client;
pub use frame::{Frame, Kind};
pub use message::Message;
pub use mosquitto::{Mosquitto, MosquittoSetup};
pub use scripted::{ScriptedBroker, ScriptedConnection};
