//! Mosquitto, and rumqttc as a blocking client.

mod client;
mod frame;
mod message;
mod mosquitto;

pub use client::Client;
pub use frame::{Frame, Kind};
pub use message::Message;
pub use mosquitto::{Mosquitto, MosquittoSetup, STOCK_QUEUE_MESSAGES, STOCK_RECEIVE_MAXIMUM};
