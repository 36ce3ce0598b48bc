//! AMQP 0-9-1 peers for the router: RabbitMQ, and lapin as a blocking client.

mod client;
mod message;
mod node;
mod server;
mod subscriber;

pub use client::Client;
pub use client::RUNTIME;
pub use lapin::BasicProperties;
pub use lapin::types::{AMQPValue, FieldTable};
pub use message::{Message, table, text};
pub use server::{RabbitMq, RabbitMqSetup, unique_name, url_of};
pub use subscriber::Subscriber;
