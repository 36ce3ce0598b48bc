//! The transport's part of the config. Readers report problems and carry on.

pub mod bridged;
mod keys;
pub mod values;

use amq_protocol::types::ShortString;
use shardbridge_core::ports::ledger::LedgerKey;
use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{AddressStyle, Endpoint, Sender, Session, SessionMode};
use shardbridge_core::syntax::{COMPILED_KEY, Section, Setting};

use self::bridged::{BridgedSources, read_target_queues};
use super::broker::read_name;
use super::topology::{Binding, Exchange, ExchangeKind, Queue};
use super::wire::SHORT_STRING_BYTES_MAX;
pub use keys::KEYS;
use values::{read_exchange_kind, read_flag, read_table, read_traits};

/// What the config says of a receiver's streams.
pub struct StreamOptions {
    pub key: LedgerKey,
    /// Whether its session moves between replicas.
    pub is_exclusive: bool,
    pub starts_at_first: bool,
}

pub struct ReceiverOptions {
    /// What `topics` declares. A queue with several bindings is here several times.
    pub declarations: Vec<(Queue, Option<Binding>)>,
    /// The queues to consume from, each once.
    pub queues: Vec<ShortString>,
    pub prefetch_count: u16,
    pub exclusive: bool,
    pub streams: StreamOptions,
    /// What it reads instead, if it is the receiver of bridges.
    pub bridged: Option<BridgedSources>,
}

impl ReceiverOptions {
    pub fn read(endpoint: &Endpoint<'_>, session: &Session<'_>) -> Self {
        let bridged = BridgedSources::read(endpoint, session);
        let section = endpoint.options.section("receiver");
        let topics = endpoint.entry.list("topics");
        if bridged.is_none() && topics.is_empty() && section.get("queue_name").is_none() {
            section.error(
                "a queue is missing; name one that exists in `options.receiver.queue_name`, or declare one in `topics`",
            );
        }
        refuse_if_set(
            &section,
            "auto_ack",
            "would lose the messages that are in flight at a crash",
        );
        let declarations: Vec<_> = topics.iter().filter_map(read_topic).collect();
        let mut queues: Vec<_> = declarations
            .iter()
            .map(|(queue, _)| queue.name.clone())
            .collect();
        queues.extend(read_queue_name(&section, "queue_name"));
        queues.sort();
        queues.dedup();
        Self {
            streams: StreamOptions {
                key: LedgerKey::of_positions(&session.endpoint.id, &endpoint.id),
                is_exclusive: session.mode == SessionMode::Exclusive,
                starts_at_first: (section.get("stream_start"))
                    .and_then(|setting| setting.choice(&[("first", true), ("next", false)]))
                    .unwrap_or(true),
            },
            bridged,
            declarations,
            queues,
            prefetch_count: (section.get("prefetch_count"))
                .and_then(|setting| setting.integer(0..=u16::MAX))
                .filter(|count| *count > 0)
                .unwrap_or(1024),
            // The broker may still hold a deposed owner's deliveries, which a second consumer would overtake.
            exclusive: read_flag(&section, "exclusive")
                .unwrap_or(session.mode == SessionMode::Exclusive),
        }
    }
}

fn read_topic(entry: &Setting<'_>) -> Option<(Queue, Option<Binding>)> {
    let entry = entry.section();
    entry.require("topic", "orders")?;
    let name = read_queue_name(&entry, "topic")?;
    if let Some(qos) = entry.get("qos") {
        qos.notice("`qos` is ignored: every AMQP 0-9-1 delivery is acknowledged");
    }
    let section = entry.section("options").section("subscription");
    for (key, risky, when) in [
        ("durable", false, "the broker restarts"),
        ("auto_delete", true, "the router disconnects"),
    ] {
        if let Some(setting) = section
            .get(key)
            .filter(|setting| setting.flag() == Some(risky))
        {
            setting.warn(format!(
                "the queue and its messages are lost when {when}; remove `{key}` to keep them"
            ));
        }
    }
    let binding = read_binding(&section, &name);
    let traits = read_traits(&section, "queue_arguments");
    Some((Queue { name, traits }, binding))
}

fn read_binding(section: &Section<'_>, queue: &ShortString) -> Option<Binding> {
    let Some(name) = read_name(section, "exchange").filter(|name| !name.is_empty()) else {
        let keys = [
            "exchange_type",
            "routing_key",
            "arguments",
            "binding_arguments",
            "exchange_arguments",
        ];
        if let Some(setting) = keys.iter().find_map(|key| section.get(key)) {
            section.error(format!(
                "`{}` is for a binding, which needs an `exchange`; name one",
                setting.name
            ));
        }
        return None;
    };
    let exchange = Exchange {
        name,
        kind: read_exchange_kind(section).unwrap_or(ExchangeKind::Any),
        traits: read_traits(section, "exchange_arguments"),
    };
    let arguments = either(section.get("arguments"), section.get("binding_arguments"));
    if let Some(mode) = arguments
        .as_ref()
        .and_then(|arguments| arguments.section().get("x-match"))
    {
        if !matches!(
            mode.text(),
            None | Some("all" | "any" | "all-with-x" | "any-with-x")
        ) {
            mode.error(format!(
                "`x-match` is {}, but must be one of all, any, all-with-x, any-with-x",
                mode.shown()
            ));
        } else if !exchange.routes_by_headers() {
            mode.warn("only a headers exchange reads `x-match`; set `exchange_type: headers`");
        }
    }
    Some(Binding {
        exchange,
        routing_key: read_name(section, "routing_key").unwrap_or_else(|| queue.clone()),
        arguments: arguments
            .map(|setting| read_table(&setting, 0))
            .unwrap_or_default(),
    })
}

fn read_queue_name(section: &Section<'_>, key: &str) -> Option<ShortString> {
    let name = read_name(section, key)?;
    if name.is_empty() {
        section
            .get(key)?
            .error(format!("`{key}` is empty; name a queue"));
    }
    Some(name)
}

/// Whether a sender's messages outlive a restart of the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// Unless the message says that it need not.
    #[default]
    Preserve,
    Persistent,
    Transient,
}

#[derive(Debug, Default)]
pub struct SenderOptions {
    pub exchange: Exchange,
    pub routing_key: ShortString,
    pub mandatory: bool,
    pub delivery_mode: DeliveryMode,
    /// The targets of bridges, to declare.
    pub queues: Vec<Queue>,
    pub writes: Writes,
}

impl SenderOptions {
    pub fn read(endpoint: &Endpoint<'_>) -> Self {
        let section = endpoint.options.section("sender");
        let publisher = endpoint.options.section("publisher");
        let name = read_name(&section, "exchange").unwrap_or_default();
        let typed = either(section.get("exchange_type"), publisher.get("exchange_type"));
        if let Some(setting) = typed.filter(|_| name.is_empty() && !section.is_misspelt("exchange"))
        {
            setting.error(
                "the default exchange cannot be declared; name another in `sender.exchange`",
            );
        }
        let untyped = match endpoint.options.get("publisher") {
            Some(_) => ExchangeKind::Any,
            None => ExchangeKind::Existing,
        };
        let kind = read_exchange_kind(&section).or_else(|| read_exchange_kind(&publisher));
        refuse_if_set(&section, "immediate", "makes RabbitMQ close the connection");
        let is_to_topics = read_flag(&endpoint.options.section(COMPILED_KEY), "may_reach_nobody");
        let mandatory = read_flag(&section, "mandatory").unwrap_or(is_to_topics.is_none());
        if let Some(setting) = section.get("mandatory").filter(|_| !mandatory) {
            setting.warn("a message that reaches no queue is lost; remove `mandatory` to keep it");
        }
        Self {
            exchange: Exchange {
                name,
                kind: kind.unwrap_or(untyped),
                traits: read_traits(&publisher, "exchange_arguments"),
            },
            routing_key: read_name(&section, "routing_key").unwrap_or_default(),
            mandatory,
            queues: read_target_queues(&endpoint.options),
            writes: Writes::default(),
            delivery_mode: section
                .get("delivery_mode")
                .and_then(read_delivery_mode)
                .unwrap_or_default(),
        }
    }
}

impl Sender for SenderOptions {
    fn default_address(&self) -> &str {
        self.routing_key.as_str()
    }

    fn address_style(&self) -> AddressStyle {
        match self.exchange.routes_by_levels() {
            true => AddressStyle::RoutingKey,
            false => AddressStyle::Plain,
        }
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        if address.is_empty() && self.exchange.name.is_empty() {
            return Err(
                "the default exchange needs a queue's name; set the binding's `address`, or the sender's `routing_key` or `exchange`".into(),
            );
        }
        check_routing_key(address)
    }
}

#[inline]
pub fn check_routing_key(key: &[u8]) -> Result<(), String> {
    match key.len() {
        ..=SHORT_STRING_BYTES_MAX => Ok(()),
        length => Err(format!(
            "the routing key has {length} bytes, and AMQP 0-9-1 allows 255"
        )),
    }
}

fn read_delivery_mode(setting: Setting<'_>) -> Option<DeliveryMode> {
    let mode = setting.choice(&[
        ("preserve", DeliveryMode::Preserve),
        ("persistent", DeliveryMode::Persistent),
        ("transient", DeliveryMode::Transient),
    ])?;
    if mode == DeliveryMode::Transient {
        setting.warn("transient messages are lost when the broker restarts; remove `delivery_mode` to keep them");
    }
    Some(mode)
}

/// One of two ways to write a setting.
fn either<'a>(first: Option<Setting<'a>>, second: Option<Setting<'a>>) -> Option<Setting<'a>> {
    if let (Some(first), Some(second)) = (&first, &second) {
        second.error(format!("`{}` is set twice; remove this one", first.name));
    }
    first.or(second)
}

fn refuse_if_set(section: &Section<'_>, key: &str, harm: &str) {
    if let Some(setting) = section
        .get(key)
        .filter(|setting| setting.flag() == Some(true))
    {
        setting.error(format!("`{key}` {harm}; remove it"));
    }
}
