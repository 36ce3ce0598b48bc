//! AMQP 0-9-1 on lapin: persistent messages in durable queues, with confirms.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use lapin::{Confirmation, Connection};
use shardbridge_tests::oracle::Message;
use shardbridge_tests::rabbitmq::{self, Client, FieldTable};

use super::Clients;
use crate::topology::{LANES, Server, TARGET_NAME, source_name};

const PREFETCH: u16 = 1000;
/// The consumer acknowledges this many messages at once.
const ACK_EVERY: u64 = 16;

/// Declares an exchange and a queue for each source, and for the target.
pub fn declare(client: &Client) {
    let sources = (0..LANES.len()).filter(|&stream| LANES[stream].source == Server::RabbitMq);
    for name in sources.map(source_name).chain([TARGET_NAME.to_owned()]) {
        client.declare_exchange(&name, "fanout");
        client.declare_queue(&name, FieldTable::default());
        client.bind(&name, &name, "", FieldTable::default());
    }
}

/// Publishes until the connection fails.
pub async fn publish(
    url: &str,
    clients: &Clients,
    unconfirmed: &mut VecDeque<Message>,
) -> Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    let options = BasicPublishOptions {
        mandatory: true,
        ..Default::default()
    };
    loop {
        clients.fill(Server::RabbitMq, unconfirmed).await;
        let mut confirms = Vec::new();
        for message in &*unconfirmed {
            let bare = rabbitmq::Message::new(&message.source(), message.payload());
            let wire = (message.headers().iter())
                .fold(bare, |wire, (name, value)| wire.header(name, value));
            let (exchange, key) = (source_name(message.stream).into(), wire.routing_key.into());
            confirms.push(
                channel
                    .basic_publish(exchange, key, options, &wire.payload, wire.properties)
                    .await?,
            );
        }
        for confirm in confirms {
            let answer = confirm.await?;
            ensure!(
                answer == Confirmation::Ack(None),
                "a message was answered with {answer:?}"
            );
            unconfirmed.pop_front();
        }
    }
}

/// Consumes until the connection fails.
pub async fn consume(url: &str, clients: &Clients) -> Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let request = channel.basic_consume(
        TARGET_NAME.into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    let mut consumer = request.await?;
    while let Some(delivery) = consumer.next().await {
        let delivery = delivery?;
        let headers: Vec<_> = (delivery.properties.headers().iter().flatten())
            .map(|(name, value)| {
                let text = value
                    .as_long_string()
                    .map_or_else(|| format!("{value:?}"), ToString::to_string);
                (name.to_string(), text)
            })
            .collect();
        clients.judge(delivery.routing_key.as_str(), &headers, &delivery.data);
        if delivery.delivery_tag.is_multiple_of(ACK_EVERY) {
            delivery
                .acker
                .ack(BasicAckOptions { multiple: true })
                .await?;
        }
    }
    Ok(())
}
