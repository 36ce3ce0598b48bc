//! MQTT 5 at QoS 1, on rumqttc's codec. Its client would not say which messages are unconfirmed.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::{
    Connect, ConnectProperties, Filter, Packet, PubAck, PubAckReason, Publish, PublishProperties,
    Subscribe,
};
use rumqttc::v5::mqttbytes::{Error, QoS};
use shardbridge_tests::oracle::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Clients;
use crate::chaos::topology::Server;
use crate::peers::STOCK_RECEIVE_MAXIMUM;

const READ_BYTES: usize = 64 * 1024;

/// Publishes until the connection fails.
pub async fn publish(
    port: u16,
    clients: &Clients,
    unconfirmed: &mut VecDeque<Message>,
) -> Result<()> {
    let mut connection = Connection::open(port, "chaos-publisher").await?;
    loop {
        clients.fill(Server::MqttSource, unconfirmed).await;
        let count = unconfirmed.len().min(STOCK_RECEIVE_MAXIMUM.into()) as u16;
        for (message, pkid) in unconfirmed.iter().zip(1..=count) {
            let properties = PublishProperties {
                user_properties: message.headers(),
                ..Default::default()
            };
            let publish = Publish::new(
                message.source(),
                QoS::AtLeastOnce,
                message.payload(),
                Some(properties),
            );
            connection.queue(&Packet::Publish(Publish { pkid, ..publish }))?;
        }
        for pkid in 1..=count {
            match connection.next().await? {
                Packet::PubAck(ack) if ack.pkid == pkid && ack.reason == PubAckReason::Success => {
                    unconfirmed.pop_front()
                }
                other => bail!("a message was answered with {other:?}"),
            };
        }
    }
}

/// Consumes until the connection fails.
pub async fn consume(port: u16, clients: &Clients) -> Result<()> {
    let mut connection = Connection::open(port, "chaos-consumer").await?;
    let subscribe = Subscribe::new(Filter::new("out/#", QoS::AtLeastOnce), None);
    connection.queue(&Packet::Subscribe(Subscribe {
        pkid: 1,
        ..subscribe
    }))?;
    loop {
        match connection.next().await? {
            Packet::SubAck(_) => clients.books().is_subscribed = true,
            Packet::Publish(publish) => {
                let headers = publish.properties.unwrap_or_default().user_properties;
                clients.judge(
                    &String::from_utf8_lossy(&publish.topic),
                    &headers,
                    &publish.payload,
                );
                connection.queue(&Packet::PubAck(PubAck::new(publish.pkid, None)))?;
            }
            other => bail!("the consumer got {other:?}"),
        }
    }
}

struct Connection {
    socket: TcpStream,
    input: BytesMut,
    output: BytesMut,
}

impl Connection {
    /// Resumes a session that never expires.
    async fn open(port: u16, client_id: &str) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        let mut connection = Self {
            socket,
            input: BytesMut::new(),
            output: BytesMut::new(),
        };
        let connect = Connect {
            keep_alive: u16::MAX,
            client_id: client_id.to_owned(),
            clean_start: false,
            properties: Some(ConnectProperties {
                session_expiry_interval: Some(u32::MAX),
                ..ConnectProperties::new()
            }),
        };
        connection.queue(&Packet::Connect(connect, None, None))?;
        let answer = connection.next().await?;
        ensure!(
            matches!(answer, Packet::ConnAck(_)),
            "CONNECT was answered with {answer:?}"
        );
        Ok(connection)
    }

    fn queue(&mut self, packet: &Packet) -> Result<()> {
        packet.write(&mut self.output, None)?;
        Ok(())
    }

    /// Sends what is queued before it waits.
    async fn next(&mut self) -> Result<Packet> {
        loop {
            match Packet::read(&mut self.input, None) {
                Err(Error::InsufficientBytes(_)) => {}
                packet => return Ok(packet?),
            }
            self.socket.write_all_buf(&mut self.output).await?;
            self.input.reserve(READ_BYTES);
            ensure!(
                self.socket.read_buf(&mut self.input).await? > 0,
                "the broker closed the connection"
            );
        }
    }
}
