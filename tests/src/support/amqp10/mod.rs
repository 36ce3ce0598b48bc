//! AMQP 1.0 peers for the router: fe2o3-amqp as a blocking client, a target whose outcomes a test chooses, and a topic.

mod client;
mod message;
mod scripted;
mod topic;
pub(crate) mod wire;

pub(crate) use client::complete;
pub use client::{Client, Subscriber};
pub use message::{Message, data, number_of, numbered, payload_of, value, with_header};
pub use scripted::{ScriptedTarget, Verdict};
pub use topic::ScriptedTopic;

/// The address of a queue on RabbitMQ 4.
pub fn queue_address(queue: &str) -> String {
    format!("/queues/{queue}")
}

/// A loopback port as an `amqp://` URL without a login.
pub fn url_of(port: u16) -> String {
    format!("amqp://127.0.0.1:{port}")
}
