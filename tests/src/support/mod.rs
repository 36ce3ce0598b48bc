//! The router as a process, and the peers of each transport.

pub mod amqp10;
pub(crate) mod browser;
pub(crate) mod config;
pub mod etcd;
pub mod http;
pub mod kafka;
pub mod mqtt;
pub(crate) mod router;
pub mod servicebus;
pub(crate) mod small_disk;
pub mod sqs;
mod tls;
