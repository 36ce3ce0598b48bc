//! MQTT 5 at QoS 1, in sessions that last.

use std::collections::VecDeque;

use anyhow::{Error, Result};
use shardbridge_tests::mqtt::{self, Client};
use shardbridge_tests::oracle::Message;
use tokio::task::block_in_place;

use super::{Clients, TICK};
use crate::topology::Server;

/// Publishes until the connection fails.
pub async fn publish(
    port: u16,
    clients: &Clients,
    unconfirmed: &mut VecDeque<Message>,
) -> Result<()> {
    let client =
        block_in_place(|| Client::resuming(port, "chaos-publisher")).map_err(Error::msg)?;
    loop {
        clients.fill(Server::MqttSource, unconfirmed).await;
        let messages = unconfirmed.iter().map(|message| {
            let mut publish = mqtt::Message::new(&message.source(), message.payload());
            publish.properties.user_properties = message.headers();
            publish
        });
        block_in_place(|| client.try_publish_all(messages)).map_err(Error::msg)?;
        unconfirmed.clear();
    }
}

/// Consumes until the connection fails.
pub async fn consume(port: u16, clients: &Clients) -> Result<()> {
    let client = block_in_place(|| Client::resuming(port, "chaos-consumer")).map_err(Error::msg)?;
    // A failure shows below, after the messages that came before it.
    if block_in_place(|| client.try_subscribe("out/#")).is_ok() {
        clients.books().is_subscribed = true;
    }
    loop {
        for message in client.take_received().map_err(Error::msg)? {
            clients.judge(
                &message.topic,
                &message.properties.user_properties,
                &message.payload,
            );
        }
        tokio::time::sleep(TICK).await;
    }
}
