//! Kafka and JetStream.

use std::collections::VecDeque;

use anyhow::Result;
use serde_json::json;
use shardbridge_tests::kafka::{Mock, Record, Topic};
use shardbridge_tests::nats;
use shardbridge_tests::oracle::Message;
use tokio::runtime::Runtime;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Clients, TICK};
use crate::topology::{LANES, Server, TARGET_NAME, source_name};

const PARTITIONS: i32 = 4;

fn sources(server: Server) -> impl Iterator<Item = usize> {
    (0..LANES.len()).filter(move |&stream| LANES[stream].source == server)
}

/// Creates a topic or a stream for each source, and for the target.
pub fn declare_streams(kafka: &Mock, nats: &nats::Client) {
    let names = |server| {
        sources(server)
            .map(source_name)
            .chain([TARGET_NAME.to_owned()])
    };
    names(Server::Kafka).for_each(|name| {
        kafka
            .create_topic(&name, PARTITIONS, 1)
            .expect("a new topic")
    });
    names(Server::Nats).for_each(|name| nats.add_stream(&name, json!({})));
}

impl Clients {
    /// Adds the publishers and consumers of Kafka and NATS.
    pub fn with_streams(self, runtime: &Runtime, brokers: &str, nats_port: u16) -> Self {
        let topics = sources(Server::Kafka).map(|stream| {
            (
                stream,
                Topic::open(brokers, &source_name(stream), PARTITIONS),
            )
        });
        runtime.spawn(self.clone().produce(topics.collect()));
        runtime.spawn(
            self.clone()
                .read_topic(Topic::open(brokers, TARGET_NAME, PARTITIONS)),
        );
        let (publisher, consumer) = (self.clone(), self.clone());
        runtime.spawn(async move {
            let mut unconfirmed = VecDeque::new();
            loop {
                let outcome = publisher.store(nats_port, &mut unconfirmed).await;
                publisher.back_off(Server::Nats, outcome).await;
            }
        });
        runtime.spawn(async move {
            let mut next = 1;
            loop {
                let outcome = consumer.read_stream(nats_port, &mut next).await;
                consumer.back_off(Server::Nats, outcome).await;
            }
        });
        self
    }

    async fn produce(self, topics: Vec<(usize, Topic)>) {
        let record = |message: &Message| Record {
            key: Some(message.key.to_string().into()),
            headers: (message.headers().into_iter())
                .map(|(name, value)| (name, Some(value.into())))
                .collect(),
            ..Record::new(message.payload())
        };
        loop {
            let mut batch = VecDeque::new();
            self.fill(Server::Kafka, &mut batch).await;
            for (stream, topic) in &topics {
                block_in_place(|| {
                    topic.produce(batch.iter().filter(|it| it.stream == *stream).map(record))
                });
            }
        }
    }

    async fn read_topic(self, topic: Topic) {
        loop {
            for record in block_in_place(|| topic.take_received()) {
                let headers = record
                    .headers
                    .into_iter()
                    .map(|(name, value)| (name, text(value.unwrap_or_default())));
                let address = text(record.key.unwrap_or_default());
                self.judge(
                    &address,
                    &Vec::from_iter(headers),
                    &record.value.unwrap_or_default(),
                );
            }
            sleep(TICK).await;
        }
    }

    async fn store(&self, port: u16, unconfirmed: &mut VecDeque<Message>) -> Result<()> {
        let client = nats::Client::connect(port, "")?;
        let write = |message: &Message| {
            let bare = nats::Message::new(
                &format!("{}.{}", source_name(message.stream), message.key),
                message.payload(),
            );
            (message.headers().into_iter())
                .fold(bare, |sent, (name, value)| sent.header(&name, value))
        };
        loop {
            self.fill(Server::Nats, unconfirmed).await;
            block_in_place(|| client.store(unconfirmed.iter().map(write)))?;
            unconfirmed.clear();
        }
    }

    async fn read_stream(&self, port: u16, next: &mut usize) -> Result<()> {
        let client = nats::Client::connect(port, "")?;
        loop {
            while let Some(message) = block_in_place(|| client.stored(TARGET_NAME, *next))? {
                let headers = message
                    .headers
                    .into_iter()
                    .map(|(name, value)| (name, text(value)));
                self.judge(
                    &message.subject.replace('.', "/"),
                    &Vec::from_iter(headers),
                    &message.payload,
                );
                *next += 1;
            }
            sleep(TICK).await;
        }
    }
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into()
}
