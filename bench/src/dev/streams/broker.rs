//! The two systems, each with a source `in` and a target `out`.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use shardbridge_servers::kafka::{Mock, Record, Topic};
use shardbridge_servers::nats::{self, Nats};

use super::System;
use crate::harness::subject::config::DATA_DIRECTORY;

/// The mock keeps 5 MiB of each.
const PARTITIONS: i32 = 16;
const KEYS: usize = 1024;
const HEADERS: [(&str, &str); 3] = [("region", "eu"), ("site", "north"), ("kind", "reading")];

fn payload(number: usize) -> Vec<u8> {
    format!(r#"{{"n":{number:8},"filler":"{:x<230}"}}"#, "").into()
}

pub enum Broker {
    Kafka {
        source: Box<Topic>,
        target: Box<Topic>,
        mock: Mock,
    },
    Nats {
        client: nats::Client,
        server: Nats,
    },
}

impl Broker {
    pub fn start(system: System) -> Result<Self> {
        Ok(match system {
            System::Kafka => {
                let mock = Mock::new(1)?;
                let [source, target] =
                    ["in", "out"].map(|name| Box::new(Topic::on_mock(&mock, name, PARTITIONS)));
                Self::Kafka {
                    source,
                    target,
                    mock,
                }
            }
            System::Nats => {
                let server = Nats::start();
                let client = server.client();
                ["in", "out"]
                    .iter()
                    .for_each(|name| client.add_stream(name, json!({})));
                Self::Nats { client, server }
            }
        })
    }

    pub fn address(&self) -> String {
        match self {
            Self::Kafka { mock, .. } => mock.bootstrap_servers(),
            Self::Nats { server, .. } => server.url(),
        }
    }

    pub fn config(&self) -> Value {
        let (transport, session, topic, receiver, address) = match self {
            Self::Kafka { .. } => (
                "kafka",
                json!({"brokers": [self.address()]}),
                "in",
                json!({"group_id": "bench"}),
                "out",
            ),
            Self::Nats { .. } => (
                "nats",
                json!({"url": self.address()}),
                "in.>",
                json!({"durable": "bench"}),
                "out.a",
            ),
        };
        let rule = json!({"binding_id": "europe", "match": [{"field": "region", "operator": "eq", "value": "eu"}]});
        json!({
            "bridge": {"id": "bench", "data_dir": DATA_DIRECTORY},
            "sessions": [{"id": "broker", "transport": transport, "options": {"session": session}}],
            "receivers": [{"id": "in", "session_id": "broker", "topics": [{"topic": topic}], "options": {"receiver": receiver}}],
            "senders": [{"id": "out", "session_id": "broker"}],
            "bindings": [{"id": "europe", "sender_id": "out", "address": address}, {"id": "rest", "sender_id": "out", "address": "rest"}],
            "routes": [{
                "id": "main", "receiver_id": "in", "bindings": ["europe", "rest"],
                "resolver": {"type": "rules", "rules": [rule], "default_binding": "rest"},
            }],
        })
    }

    pub fn fill(&self, numbers: std::ops::Range<usize>) -> Result<()> {
        match self {
            Self::Kafka { source, .. } => source.produce(numbers.map(|number| {
                Record {
                    key: Some((number % KEYS).to_string().into()),
                    headers: HEADERS
                        .map(|(name, value)| (name.into(), Some(value.into())))
                        .into(),
                    ..Record::new(payload(number))
                }
            })),
            Self::Nats { client, .. } => client.store(numbers.map(|number| {
                nats::Message {
                    headers: HEADERS
                        .map(|(name, value)| (name.into(), value.into()))
                        .into(),
                    ..nats::Message::new("in.a", payload(number))
                }
            }))?,
        }
        Ok(())
    }

    pub fn arrived(&self) -> usize {
        match self {
            Self::Kafka { target, .. } => target.length(),
            Self::Nats { client, .. } => client.length("out"),
        }
    }

    /// Each message is there once, whole, and in its key's or its stream's order.
    pub fn verify(&self, count: usize) -> Result<()> {
        ensure!(self.arrived() == count, "messages were repeated");
        match self {
            Self::Kafka { target, .. } => {
                let mut next = HashMap::new();
                for record in target.wait_for_records(count) {
                    let key: usize = String::from_utf8(record.key.unwrap_or_default())?.parse()?;
                    let number = next
                        .entry(key)
                        .and_modify(|number| *number += KEYS)
                        .or_insert(key);
                    let is_whole = record.value == Some(payload(*number))
                        && record.headers.len() >= HEADERS.len();
                    ensure!(is_whole, "message {number} was altered or reordered");
                }
            }
            Self::Nats { client, .. } => {
                client.add_consumer(
                    "out",
                    "check",
                    json!({"ack_policy": "none", "deliver_subject": "check"}),
                );
                client.subscribe_without_waiting("check")?;
                for number in 0..count {
                    let message = client.read()?;
                    let is_whole = message.payload == payload(number)
                        && message.headers.len() >= HEADERS.len();
                    ensure!(is_whole, "message {number} was altered or reordered");
                }
            }
        }
        Ok(())
    }
}
