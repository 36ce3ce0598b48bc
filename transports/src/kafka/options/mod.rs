//! Kafka's part of the config. Readers report problems and carry on.

mod cluster;
mod properties;

use std::sync::Arc;

use shardbridge_core::message::Limits;
use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{AddressStyle, Endpoint, Sender, TransportKeys};
use shardbridge_core::routing::TextTemplate;
use shardbridge_core::syntax::{Key, Shape};

pub use cluster::Cluster;
pub use properties::{CONSUMER, PRODUCER};

#[rustfmt::skip]
pub const KEYS: TransportKeys = TransportKeys {
    session: Some(&[Key::new("session", Shape::Section(cluster::KEYS), "The cluster, and the login.")]),
    receiver: &[Key::new("receiver", Shape::Section(&[
        Key::new("group_id", Shape::Text, "The consumer group, whose members share the partitions and their offsets."),
    ]), "How the topics are read.")],
    topic: Some(&[]),
    sender: &[Key::new("sender", Shape::Section(&[
        Key::new("key", Shape::Text, "The record's key, with `{placeholders}`. Default: the header `kafka.key`, or none."),
    ]), "How records are written.")],
};

/// An error gives the cause and the fix.
pub fn check_topic(name: &[u8]) -> Result<(), String> {
    let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    if (1..=249).contains(&name.len()) && name.iter().all(is_legal) && name != b"." && name != b".."
    {
        return Ok(());
    }
    Err("a Kafka topic has 1 to 249 letters, digits, `.`, `_` and `-`, and no wildcards; name one that exists".into())
}

pub struct ReceiverOptions {
    /// Starts its log lines.
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub group_id: String,
    pub topics: Vec<String>,
}

impl ReceiverOptions {
    pub fn read(endpoint: &Endpoint<'_>, cluster: &Arc<Cluster>) -> Self {
        let entries = endpoint.entry.list("topics");
        if entries.is_empty() {
            (endpoint.entry)
                .error("a Kafka receiver needs `topics`, as in `topics: [{topic: orders}]`");
        }
        let topics = entries.iter().filter_map(|entry| {
            let setting = entry.section().require("topic", "orders")?;
            let name = setting.text()?;
            check_topic(name.as_bytes())
                .map_err(|cause| setting.error(cause))
                .ok()?;
            Some(name.to_owned())
        });
        let mut topics: Vec<_> = topics.collect();
        topics.sort();
        topics.dedup();
        // A default would let unrelated routers share a group, and each would miss what the others took.
        let group_id = (endpoint
            .options
            .section("receiver")
            .require("group_id", "router"))
        .and_then(|setting| {
            let id = setting.text()?;
            if id.is_empty() || id.contains(char::is_control) {
                setting
                    .error("`group_id` is empty, or has a control character; give it a plain name");
            }
            Some(id)
        });
        Self {
            name: format!("receiver {:?}", endpoint.id),
            cluster: cluster.clone(),
            group_id: group_id.unwrap_or_default().into(),
            topics,
        }
    }
}

pub struct SenderOptions {
    /// Starts its log lines.
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub key: Option<TextTemplate>,
    pub limits: Limits,
    writes: Writes,
}

impl SenderOptions {
    pub fn read(
        endpoint: &Endpoint<'_>,
        cluster: &Arc<Cluster>,
        writes: Writes,
        limits: Limits,
    ) -> Self {
        let key = endpoint
            .options
            .section("sender")
            .get("key")
            .and_then(|setting| {
                let text = setting.text()?;
                if text.starts_with("$.") {
                    setting.error(format!(
                        "every record would have this text as its key; write `\"{{{text}}}\"`"
                    ));
                }
                TextTemplate::parse(text)
                    .map_err(|cause| setting.error(format!("`key` is no valid template: {cause}")))
                    .ok()
            });
        Self {
            name: format!("sender {:?}", endpoint.id),
            cluster: cluster.clone(),
            key,
            limits,
            writes,
        }
    }
}

impl Sender for SenderOptions {
    fn address_style(&self) -> AddressStyle {
        AddressStyle::RoutingKey
    }

    fn orders_by_key(&self) -> bool {
        true
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        check_topic(address)
    }
}
