//! The protocols that Shardbridge speaks.

// A build with fewer transports leaves some of what they share unused.
#![cfg_attr(
    not(all(
        feature = "amqp091",
        feature = "http",
        feature = "kafka",
        feature = "nats",
        feature = "postgres",
        feature = "servicebus",
        feature = "sqs"
    )),
    allow(dead_code, unused_imports)
)]

#[cfg(feature = "amqp091")]
pub mod amqp091;
#[cfg(feature = "amqp10")]
pub mod amqp10;
#[cfg(all(test, feature = "amqp10", feature = "sqs"))]
mod bridging_tests;
mod common;
#[cfg(feature = "edge")]
mod edge;
pub mod embedded;
#[cfg(feature = "http")]
mod etcd;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod mqtt;
#[cfg(feature = "nats")]
pub mod nats;
mod net;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "servicebus")]
pub mod servicebus;
#[cfg(feature = "sqs")]
pub mod sqs;
pub mod stdio;

use std::sync::Arc;

use shardbridge_core::ports::{Transport, cluster, database};

/// The etcd client, if this build has the HTTP client that it runs on.
#[cfg(feature = "http")]
pub const ETCD: Option<cluster::ReadOptions> = Some(etcd::read);
/// The etcd client, if this build has the HTTP client that it runs on.
#[cfg(not(feature = "http"))]
pub const ETCD: Option<cluster::ReadOptions> = None;

/// The PostgreSQL client, if this build has it.
#[cfg(feature = "postgres")]
pub const POSTGRES: Option<database::ReadOptions> = Some(postgres::read);
/// The PostgreSQL client, if this build has it.
#[cfg(not(feature = "postgres"))]
pub const POSTGRES: Option<database::ReadOptions> = None;

/// Every transport of this build.
pub fn built_in() -> Vec<Arc<dyn Transport>> {
    vec![
        #[cfg(feature = "amqp091")]
        Arc::new(amqp091::Amqp091),
        #[cfg(feature = "amqp10")]
        Arc::new(amqp10::Amqp10),
        #[cfg(feature = "http")]
        Arc::new(http::Http),
        #[cfg(feature = "kafka")]
        Arc::new(kafka::Kafka),
        Arc::new(mqtt::Mqtt::default()),
        #[cfg(feature = "nats")]
        Arc::new(nats::Nats),
        #[cfg(feature = "servicebus")]
        Arc::new(servicebus::ServiceBus),
        #[cfg(feature = "sqs")]
        Arc::new(sqs::Sqs),
        Arc::new(stdio::Stdio),
    ]
}
