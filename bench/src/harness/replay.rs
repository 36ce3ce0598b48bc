//! A user's own routes and messages, between the stub's source and sink.
//!
//! The config keeps what decides and changes messages. Its connections, stores and listeners are left out, so the run
//! reaches nothing of the user's.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rumqttc::v5::mqttbytes::{QoS, v5, valid_topic};
use serde_json::{Value, json};
use shardbridge_core::message::{Envelope, Property};
use shardbridge_core::syntax::{Content, Node};
use shardbridge_core::{compile, line};

use super::stub::{PAYLOAD_BYTES_MAX, Ports, Script};

const MESSAGES_BYTES_MAX: u64 = 256 << 20;
/// For a message or a binding that has no address.
const SPARE_TOPIC: &str = "bench";
/// These part an address at dots.
const DOTTED: [&str; 4] = ["kafka", "nats", "amqp091", "amqp.amqp091"];

/// What `sweep -c` measures.
pub struct Replay {
    /// The messages.
    pub script: Script,
    /// The id of the receiver that gets them.
    pub receiver: Value,
    /// Whether the dots of their sources have become slashes.
    pub has_changed_sources: bool,
    config: Value,
}

impl Replay {
    /// Reads both files. `router` checks the config, as it words the errors.
    pub fn read(
        router: &Path,
        config: &Path,
        receiver: Option<&str>,
        messages: &Path,
    ) -> Result<Self> {
        let checked = Command::new(router)
            .args(["check", "-c"])
            .arg(config)
            .output()?;
        ensure!(
            checked.status.success(),
            "{}",
            String::from_utf8_lossy(&checked.stderr).trim_end()
        );
        let (tree, included) =
            compile::read_tree(config, &fs::read(config)?, &|name| std::env::var(name).ok())
                .context("the config has changed; run the command again")?;
        let files = [config.to_owned()]
            .into_iter()
            .chain(included.into_iter().map(|file| file.path));
        let config = to_json(
            &tree,
            "",
            &files
                .map(std::path::absolute)
                .collect::<Result<Vec<_>, _>>()?,
        );

        let list = |key: &str| config[key].as_array().into_iter().flatten();
        let name = |id: &Value| id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        let used = list("receivers")
            .filter(|entry| list("routes").any(|route| route["receiver_id"] == entry["id"]));
        let used = Vec::from_iter(used);
        let chosen = Vec::from_iter(
            used.iter()
                .filter(|entry| receiver.is_none_or(|id| name(&entry["id"]) == id)),
        );
        let [entry] = chosen[..] else {
            ensure!(
                !used.is_empty(),
                "the config has no `routes`, and `bridges` cannot be swept"
            );
            let ids = Vec::from_iter(used.iter().map(|entry| name(&entry["id"])));
            bail!("say which receiver gets the messages, with --receiver and one of {ids:?}");
        };
        let session = list("sessions").find(|session| session["id"] == entry["session_id"]);
        let transport = session.map_or(&entry["transport"], |session| &session["transport"]);
        // Only MQTT's separator gives levels, and only the dots match a rule on the whole source.
        let text = config.to_string();
        let is_dotted = DOTTED.iter().any(|dotted| transport == dotted)
            && (text.contains("source[") || text.contains("levels"));
        let script = read_messages(messages, is_dotted)
            .with_context(|| format!("cannot use {messages:?}"))?;
        Ok(Self {
            script,
            receiver: entry["id"].clone(),
            has_changed_sources: is_dotted,
            config,
        })
    }

    /// The config of one trial.
    pub fn config(&self, Ports { source, sink }: Ports, window: u16, connections: &str) -> String {
        let list = |key: &str| {
            self.config[key]
                .as_array()
                .cloned()
                .unwrap_or_default()
                .into_iter()
        };
        let session = |id, port| json!({"id": id, "transport": "mqtt", "options": {"session": {"broker_url": format!("tcp://127.0.0.1:{port}"), "client_id": id}}});
        let mut sessions = [session("bench-source", source), session("bench-sink", sink)];
        sessions[1]["connections"] = connections.into();
        let sender = |entry: Value| json!({"id": entry["id"], "session_id": "bench-sink", "options": {"sender": {"qos": 1, "retain": false, "default_topic": SPARE_TOPIC}}});
        let routes = list("routes")
            .filter(|route| route["receiver_id"] == self.receiver)
            .map(|mut route| {
                route["policy"]["max_in_flight"] = window.into();
                route["policy"]["allow_unfenced"] = true.into();
                route
            });
        let mut bridge = json!({"id": "bench", "data_dir": "data"});
        for key in ["limits", "memory_budget", "record_latency"] {
            if let Some(value) = self.config["bridge"].get(key) {
                bridge[key] = value.clone();
            }
        }
        let config = json!({
            "bridge": bridge,
            "sessions": sessions,
            "receivers": [{"id": self.receiver, "session_id": "bench-source", "topics": [{"topic": "#", "qos": 1}]}],
            "senders": Vec::from_iter(list("senders").map(sender)),
            "bindings": Vec::from_iter(list("bindings")),
            "processors": Vec::from_iter(list("processors")),
            "routes": Vec::from_iter(routes),
        });
        format!("{config:#}")
    }
}

/// What reads as `node`, the value of `key`, from any directory. `files` are those that its positions count.
fn to_json(node: &Node, key: &str, files: &[PathBuf]) -> Value {
    match &node.content {
        Content::List(items) => items.iter().map(|item| to_json(item, "", files)).collect(),
        Content::Map(entries) => (entries.iter())
            .filter_map(|(key, value)| {
                key.scalar()
                    .map(|key| (key.text.clone(), to_json(value, &key.text, files)))
            })
            .collect(),
        Content::Scalar(_) if node.is_null() => Value::Null,
        Content::Scalar(path) if key == "schema_file" => {
            let file = &files[usize::from(node.position.file)];
            file.parent()
                .unwrap_or(file)
                .join(&path.text)
                .to_string_lossy()
                .into()
        }
        Content::Scalar(scalar) => match serde_json::from_str(&scalar.text) {
            Ok(plain @ (Value::Bool(_) | Value::Number(_))) if !scalar.quoted => plain,
            _ => scalar.text.replace("${", "$${").into(),
        },
    }
}

fn read_messages(file: &Path, is_dotted: bool) -> Result<Script> {
    let mut bytes = Vec::new();
    fs::File::open(file)?
        .take(MESSAGES_BYTES_MAX + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MESSAGES_BYTES_MAX,
        "it is over {} MiB; a sample will do",
        MESSAGES_BYTES_MAX >> 20
    );
    let lines = (1..)
        .zip(bytes.split(|&byte| byte == b'\n'))
        .filter_map(|(number, text)| Some((number, line::content(text)?)));
    let read = |(number, text): (u64, _)| {
        let message = line::parse(text)
            .map_err(anyhow::Error::from)
            .and_then(|envelope| to_publish(&envelope, is_dotted));
        message.with_context(|| format!("line {number}"))
    };
    Script::new(lines.map(read).collect::<Result<Vec<_>>>()?)
}

/// As a router would send it over MQTT.
fn to_publish(envelope: &Envelope, is_dotted: bool) -> Result<v5::Publish> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let text_of = |value: shardbridge_core::message::Value<'_>| {
        let mut bytes = Vec::new();
        value.write_text(&mut bytes);
        text(&bytes)
    };
    let topic = match text(envelope.source()) {
        none if none.is_empty() => SPARE_TOPIC.into(),
        source if is_dotted => source.replace('.', "/"),
        source => source,
    };
    let headers = envelope
        .headers()
        .map(|(name, value)| (text(name), text_of(value)));
    let mut response_topic = None;
    let carried = envelope.properties().filter_map(|(property, value)| {
        let name = match property {
            Property::Subject => "gobridge.subject".into(),
            Property::Id => "mqtt.message-id".into(),
            Property::ReplyTo if valid_topic(&text_of(value)) => {
                return response_topic.replace(text_of(value)).and(None);
            }
            Property::ContentType | Property::CorrelationId => return None,
            other => format!("shardbridge.{}", other.name()),
        };
        Some((name, text_of(value)))
    });
    let user_properties = headers.chain(carried).collect();
    let properties = v5::PublishProperties {
        user_properties,
        response_topic,
        content_type: envelope.property(Property::ContentType).map(text_of),
        correlation_data: envelope
            .property(Property::CorrelationId)
            .map(|value| text_of(value).into()),
        ..Default::default()
    };
    ensure!(
        valid_topic(&topic),
        "its `source` has a wildcard, and must be one address"
    );
    let longest = (properties
        .user_properties
        .iter()
        .flat_map(|(name, value)| [name, value])
        .chain([&topic]))
    .map(String::len)
    .max();
    ensure!(
        envelope.size_bytes() <= PAYLOAD_BYTES_MAX && longest <= Some(u16::MAX.into()),
        "it is over 1 MiB, or has a header over 64 KiB"
    );
    Ok(v5::Publish::new(
        topic,
        QoS::AtLeastOnce,
        envelope.payload().to_vec(),
        Some(properties),
    ))
}
