//! One peer for each transport.

mod amqp091;
mod amqp10;
mod http;
mod kafka;
mod mqtt;
mod nats;
mod servicebus;
mod sqs;
mod sse;
mod webhook;

pub use amqp10::{Amqp10, Amqp10OnRabbitMq3};
pub use amqp091::{Amqp091, Amqp091OnRabbitMq4};
pub use http::Http;
pub use kafka::{Kafka, MockKafka};
pub use mqtt::{Mosquitto20, Mqtt, MqttOnRabbitMq3, MqttOnRabbitMq4, Rumqttd};
pub use nats::JetStream;
pub use servicebus::{ScriptedServiceBus, ServiceBus};
pub use sqs::Sqs;
pub use sse::Sse;
pub use webhook::Webhook;

use shardbridge_tests::rabbitmq::RabbitMq;

fn rabbitmq(version: u8) -> &'static RabbitMq {
    match version {
        3 => RabbitMq::shared(),
        _ => RabbitMq::shared_conda(),
    }
}
