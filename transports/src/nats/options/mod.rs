//! NATS's part of the config. Readers report problems and carry on.

mod server;

use std::sync::Arc;

use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{AddressStyle, Endpoint, Sender, TransportKeys};
use shardbridge_core::syntax::{Key, Section, Setting, Shape};

use super::subject;
pub use server::Server;

#[rustfmt::skip]
pub const KEYS: TransportKeys = TransportKeys {
    session: Some(&[Key::new("session", Shape::Section(server::KEYS), "The servers, and the login.")]),
    receiver: &[Key::new("receiver", Shape::Section(&[
        Key::new("stream", Shape::Text, "The JetStream stream. Default: the one that has the topic."),
        Key::new("durable", Shape::Text, "The durable consumer, which is created if it is missing."),
        Key::new("jetstream", Shape::Flag, "`false` subscribes to core NATS, which can lose messages. Default: true."),
        Key::new("queue_group", Shape::Text, "Core NATS: the group whose members share the messages. Default: none."),
    ]), "How the subject is read.")],
    topic: Some(&[]),
    sender: &[Key::new("sender", Shape::Section(&[
        Key::new("jetstream", Shape::Flag, "`false` waits for no stream's acknowledgement, and so can lose messages. Default: true."),
    ]), "How messages are published.")],
};

#[derive(Clone)]
pub struct ReceiverOptions {
    /// Starts its log lines.
    pub name: String,
    pub server: Arc<Server>,
    /// Without one, the whole stream.
    pub subject: Option<String>,
}

pub enum Reading {
    JetStream(Durable),
    Core { queue_group: Option<String> },
}

#[derive(Clone)]
pub struct Durable {
    pub stream: Option<String>,
    pub name: String,
}

impl ReceiverOptions {
    pub fn read(endpoint: &Endpoint<'_>, server: &Arc<Server>) -> (Self, Reading) {
        let (receiver, topics) = (
            endpoint.options.section("receiver"),
            endpoint.entry.list("topics"),
        );
        if let Some(second) = topics.get(1) {
            second.error("a NATS receiver has one subject, as order is kept within one; use `*` or `>`, or another receiver");
        }
        let refuse = |keys: &[&str], why: &str| {
            for setting in keys.iter().filter_map(|key| receiver.get(key)) {
                setting.error(format!("`{}` {why}", setting.name));
            }
        };
        let reading = if uses_jetstream(
            &receiver,
            "what is published while the router is away or behind is lost",
        ) {
            refuse(
                &["queue_group"],
                "is for core NATS; replicas with one `durable` share its messages",
            );
            Reading::JetStream(Durable {
                stream: receiver.get("stream").as_ref().and_then(read_name),
                name: (receiver
                    .require("durable", "router")
                    .as_ref()
                    .and_then(read_name))
                .unwrap_or_default(),
            })
        } else {
            refuse(
                &["stream", "durable"],
                "is for JetStream; remove it, or `jetstream: false`",
            );
            Reading::Core {
                queue_group: receiver.get("queue_group").as_ref().and_then(read_name),
            }
        };
        if topics.is_empty() && receiver.get("stream").is_none() {
            (endpoint.entry).error("a NATS receiver needs `topics` or a `stream`, as in `topics: [{topic: \"orders.>\"}]`");
        }
        let options = Self {
            name: format!("receiver {:?}", endpoint.id),
            server: server.clone(),
            subject: topics.first().and_then(read_subject),
        };
        (options, reading)
    }
}

pub struct SenderOptions {
    /// Starts its log lines.
    pub name: String,
    pub server: Arc<Server>,
    pub uses_jetstream: bool,
    writes: Writes,
}

impl SenderOptions {
    pub fn read(endpoint: &Endpoint<'_>, server: &Arc<Server>, writes: Writes) -> Self {
        let loss =
            "a message counts as delivered once it is written, whether or not anyone gets it";
        Self {
            name: format!("sender {:?}", endpoint.id),
            server: server.clone(),
            uses_jetstream: uses_jetstream(&endpoint.options.section("sender"), loss),
            writes,
        }
    }
}

impl Sender for SenderOptions {
    fn address_style(&self) -> AddressStyle {
        AddressStyle::RoutingKey
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        subject::check(address)
    }
}

fn uses_jetstream(section: &Section<'_>, loss: &str) -> bool {
    let Some(setting) = section
        .get("jetstream")
        .filter(|it| it.flag() == Some(false))
    else {
        return true;
    };
    setting.warn(format!(
        "core NATS can lose messages: {loss}; use JetStream where each one counts"
    ));
    false
}

fn read_subject(entry: &Setting<'_>) -> Option<String> {
    let setting = entry.section().require("topic", "\"orders.>\"")?;
    let filter = setting.text()?;
    if filter
        .split(['.', '/'])
        .any(|level| level == "#" || level == "+")
    {
        setting.error("NATS parts levels with dots, and its wildcards are `*` and `>`; write it like `orders.>`");
    }
    subject::check_filter(filter)
        .map_err(|cause| setting.error(cause))
        .ok()?;
    Some(filter.into())
}

/// Such a name becomes one level of the subjects of requests.
fn read_name(setting: &Setting<'_>) -> Option<String> {
    let name = setting.text()?;
    let is_bad =
        |letter: char| letter.is_whitespace() || letter.is_control() || ".*>/\\".contains(letter);
    if name.is_empty() || name.len() > 255 || name.contains(is_bad) {
        setting.error(format!(
            "`{}` is {}, but such a name has 1 to 255 bytes, and no space, `.`, `*`, `>` or slash",
            setting.name,
            setting.shown()
        ));
    }
    Some(name.into())
}
