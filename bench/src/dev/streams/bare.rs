//! The floors: the least that copies `in` to `out` with each library, with confirms and headers.

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use futures_util::{StreamExt, TryStreamExt};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedHeaders;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, Message};

use super::System;

const WINDOW: usize = 1024;

/// Runs until it is killed.
pub fn run(system: System, address: &str) -> Result<()> {
    match system {
        System::Kafka => copy_records(address),
        System::Nats => (tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?)
        .block_on(copy_messages(address)),
    }
}

fn copy_records(brokers: &str) -> Result<()> {
    let config = |properties: &[(&str, &str)]| {
        let all = properties
            .iter()
            .copied()
            .chain([("bootstrap.servers", brokers)]);
        ClientConfig::from_iter(all.map(|(name, value)| (name.into(), value.into())))
    };
    let consuming = [
        ("group.id", "bench"),
        ("auto.offset.reset", "earliest"),
        ("fetch.queue.backoff.ms", "5"),
    ];
    let consumer: BaseConsumer = config(&consuming).create()?;
    let producing = [
        ("enable.idempotence", "true"),
        ("partitioner", "murmur2_random"),
        ("queue.buffering.max.messages", "0"),
    ];
    let producer: ThreadedProducer<DefaultProducerContext> = config(&producing).create()?;
    consumer.subscribe(&["in"])?;
    for record in consumer.iter().flatten() {
        let copy = BaseRecord {
            key: record.key(),
            payload: record.payload(),
            headers: record.headers().map(BorrowedHeaders::detach),
            ..BaseRecord::to("out")
        };
        producer.send(copy).map_err(|(error, _)| error)?;
    }
    Ok(())
}

async fn copy_messages(url: &str) -> Result<()> {
    let jetstream = &async_nats::jetstream::new(async_nats::connect(url).await?);
    let config = pull::Config {
        durable_name: Some("bench".into()),
        ack_policy: AckPolicy::Explicit,
        max_ack_pending: 65_536,
        ..Default::default()
    };
    let consumer = jetstream.create_consumer_on_stream(config, "in").await?;
    let messages = consumer
        .stream()
        .max_messages_per_batch(WINDOW)
        .messages()
        .await?;
    let published = messages.then(|message| async move {
        let message = message?;
        let headers = message.headers.clone().context("no headers")?;
        let confirm = jetstream
            .publish_with_headers("out.a", headers, message.payload.clone())
            .await?;
        anyhow::Ok(async move {
            confirm.await?;
            message.ack().await.map_err(anyhow::Error::from_boxed)
        })
    });
    published.try_buffered(WINDOW).try_collect().await
}
