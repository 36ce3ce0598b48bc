//! A strict, scripted Azure Service Bus, because none runs on a test machine.
//!
//! It shares no code with the transport, and handles AMQP frames itself so that it can check what a client library
//! would hide. A frame passes from `server` through `connection` and `session` to a `link`, and ends at an `entity`
//! or as one of the `requests`. Where Azure's behaviour is not known, it does what is harder on the client.

mod client;
mod connection;
mod entity;
mod link;
mod message;
mod namespace;
mod requests;
mod server;
mod session;
mod tokens;

use crate::amqp10::wire;
pub use client::QueueClient;
pub use entity::{MessageState, Options, Stored};
pub use namespace::{Counts, Operation, SERVER_BUSY};
pub use server::{Entity, ServiceBus};
pub use tokens::{KEY, KEY_NAME, Rights, sign};
