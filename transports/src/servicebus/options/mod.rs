//! Service Bus's part of the config. Readers report problems and carry on.

mod connection_string;
mod keys;
pub mod places;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{Endpoint, Sender};
use shardbridge_core::syntax::{Section, Setting};

pub use connection_string::ConnectionString;
pub use keys::KEYS;

use super::entity;
use super::token::Credential;
use crate::amqp10::connection::Broker;
use crate::net::tls;

const SESSION_ID_LENGTH_MAX: usize = 128;
const HOUR: Duration = Duration::from_secs(3600);
const SUB_QUEUES: [(&str, &str); 2] = [
    ("deadletter", "/$DeadLetterQueue"),
    ("transferdeadletter", "/$Transfer/$DeadLetterQueue"),
];

/// Where a namespace is, and who we are there.
pub struct Namespace {
    pub string: ConnectionString,
    broker: Arc<Broker>,
    pub token_lifetime: Duration,
}

impl Namespace {
    fn read(options: &Section<'_>) -> Option<Arc<Self>> {
        let connection = options.section("connection");
        let token_lifetime = read_time(&connection, "token_lifetime", 2..=86_400).unwrap_or(HOUR);
        let timeout = read_time(&connection, "connect_timeout", 1..=3600);
        refuse_flag(
            &connection,
            "insecure_skip_verify",
            "the server is always verified; trust its authority with `tls.ca_cert_file`",
        );
        let Some(setting) = connection.get("connection_string") else {
            let advice = "Service Bus needs a `connection_string` under `connection`, as in `connection: {connection_string: \"${SERVICEBUS_CONNECTION}\"}`";
            match options.get("connection") {
                Some(_) => connection.error(advice),
                None => options.error(advice),
            }
            return None;
        };
        let string = ConnectionString::parse(setting.text()?)
            .map_err(|problem| setting.error(format!("`connection_string` {problem}")))
            .ok()?;
        if matches!(string.credential, Credential::Signature(_)) {
            setting.notice(
                "a `SharedAccessSignature` cannot be renewed, so messages wait once it expires",
            );
        }
        let certificates = connection.section("tls");
        if string.is_emulator && tls::is_requested(&certificates) {
            certificates.error("`UseDevelopmentEmulator=true` means no TLS; remove that, or `tls`");
        }
        let mut broker = Broker::new(&string.host, string.port);
        broker.connect_timeout = timeout.unwrap_or(broker.connect_timeout);
        if !string.is_emulator {
            let name = ServerName::try_from(string.host.clone()).map_err(|_| {
                setting.error(
                    "`connection_string` has an `Endpoint` whose host is no DNS name; correct it",
                )
            });
            broker.tls = Some((tls::client_config(&certificates)?, name.ok()?));
        }
        Some(Arc::new(Self {
            string,
            broker: Arc::new(broker),
            token_lifetime,
        }))
    }
}

/// An anonymous login, since tokens follow. A config with errors never runs, and so needs no host.
pub fn broker(namespace: Option<&Namespace>) -> Arc<Broker> {
    namespace.map_or_else(
        || Arc::new(Broker::new("", 0)),
        |namespace| namespace.broker.clone(),
    )
}

pub struct ReceiverOptions {
    /// Absent only in a config with errors.
    pub namespace: Option<Arc<Namespace>>,
    /// Of the queue, the subscription, or a dead-letter queue of either.
    pub path: String,
    pub prefetch: u32,
}

impl ReceiverOptions {
    pub fn read(endpoint: &Endpoint<'_>) -> Self {
        let namespace = Namespace::read(&endpoint.options);
        let receiver = endpoint.options.section("receiver");
        refuse_flag(
            &receiver,
            "use_sessions",
            "an entity that requires sessions cannot be received from; forward its messages to one that does not",
        );
        if let Some(mode) = given(&receiver, "receive_mode")
            && mode
                .text()
                .is_some_and(|text| !text.eq_ignore_ascii_case("PeekLock"))
        {
            mode.error("only `PeekLock` is supported, since a crash would lose what was deleted on receipt; remove `receive_mode`");
        }
        let path = read_source(&receiver, namespace.as_deref()) + read_sub_queue(&receiver);
        let prefetch = receiver.get("prefetch_count");
        Self {
            namespace,
            path,
            prefetch: prefetch
                .and_then(|setting| setting.integer(1..=5000))
                .unwrap_or(1024),
        }
    }
}

pub struct SenderOptions {
    /// Absent only in a config with errors.
    pub namespace: Option<Arc<Namespace>>,
    /// Without one, each message's address names its queue or topic.
    pub entity: Option<String>,
    pub session_id: Option<String>,
    pub writes: Writes,
}

impl SenderOptions {
    pub fn read(endpoint: &Endpoint<'_>) -> Self {
        let namespace = Namespace::read(&endpoint.options);
        let sender = endpoint.options.section("sender");
        let entity = read_entity(&sender, namespace.as_deref());
        if entity.as_deref().is_some_and(entity::is_subscription) {
            sender.error("the connection string's `EntityPath` is a subscription, which cannot be sent to; set `topic_name`");
        }
        let is_session_id = |id: &str| id.encode_utf16().count() <= SESSION_ID_LENGTH_MAX;
        Self {
            writes: self::places::writes(namespace.as_deref(), entity.clone()),
            namespace,
            entity,
            session_id: given(&sender, "default_session_id").map(|id| {
                checked_text(&id, is_session_id, "a session id has up to 128 characters")
            }),
        }
    }
}

impl Sender for SenderOptions {
    fn default_address(&self) -> &str {
        self.entity.as_deref().unwrap_or_default()
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        match str::from_utf8(address) {
            // A connection string that could not be read may have named the entity.
            _ if self.entity.is_some() || self.namespace.is_none() => Ok(()),
            Ok("") => Err("no entity is named; set the binding's `address`, or the sender's `queue_name` or `topic_name`".into()),
            Ok(name) if entity::is_name(name) => Ok(()),
            Ok(path) if entity::is_subscription(path) => Err("a subscription cannot be sent to; name its topic".into()),
            _ => Err(entity::NAME_RULE.into()),
        }
    }
}

/// The path of the queue or subscription.
fn read_source(receiver: &Section<'_>, namespace: Option<&Namespace>) -> String {
    let entity = read_entity(receiver, namespace);
    let (queue, topic) = (given(receiver, "queue_name"), given(receiver, "topic_name"));
    let problem = match (entity, given(receiver, "subscription_name")) {
        (Some(_), Some(_)) if queue.is_some() && topic.is_none() => {
            "a queue has no subscriptions; remove `subscription_name`, or set `topic_name` in place of `queue_name`"
        }
        (Some(path), Some(name)) => {
            let name = checked_text(
                &name,
                entity::is_subscription_name,
                entity::SUBSCRIPTION_RULE,
            );
            return entity::subscription(topic_of(&path), &name);
        }
        (Some(_), None) if topic.is_some() && queue.is_none() => {
            "a topic is received from through a subscription; add `subscription_name`"
        }
        (Some(path), None) => return path,
        (None, _) if namespace.is_none() => return String::new(),
        (None, _) => {
            "a Service Bus receiver needs `queue_name`, or `topic_name` and `subscription_name`, as in `receiver: {queue_name: orders}`"
        }
    };
    receiver.error(problem);
    String::new()
}

/// The queue or topic that the section names, else the connection string's entity.
fn read_entity(section: &Section<'_>, namespace: Option<&Namespace>) -> Option<String> {
    let implied = namespace.and_then(|namespace| namespace.string.entity.as_deref());
    let setting = match (given(section, "queue_name"), given(section, "topic_name")) {
        (Some(_), Some(topic)) => {
            topic.error("`queue_name` and `topic_name` both name the entity; keep one");
            return Some(String::new());
        }
        (Some(setting), None) | (None, Some(setting)) => setting,
        (None, None) => return implied.map(String::from),
    };
    // What has a `;` may be a connection string in the wrong place, and so is not shown.
    if setting.text().is_some_and(|text| text.contains(';')) {
        setting.error(format!(
            "`{}` has a `;`, but {}",
            setting.name,
            entity::NAME_RULE
        ));
        return Some(String::new());
    }
    let name = checked_text(&setting, entity::is_name, entity::NAME_RULE);
    if !name.is_empty() && implied.is_some_and(|path| !topic_of(path).eq_ignore_ascii_case(&name)) {
        setting.error(format!(
            "`{0}` differs from the connection string's `EntityPath`; remove `{0}`, or use that entity's connection string",
            setting.name
        ));
    }
    Some(name)
}

/// The topic of a subscription. Any other entity stands for itself.
fn topic_of(path: &str) -> &str {
    entity::split_subscription(path).map_or(path, |(topic, _)| topic)
}

/// The end of the path.
fn read_sub_queue(receiver: &Section<'_>) -> &'static str {
    let suffix = given(receiver, "sub_queue").and_then(|setting| {
        let text = setting.text()?;
        let known = SUB_QUEUES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        known
            .map(|(_, suffix)| *suffix)
            .or_else(|| setting.choice(&SUB_QUEUES))
    });
    suffix.unwrap_or_default()
}

/// An empty value counts as none, so that `${VAR:-}` can leave an option out.
fn given<'a>(section: &Section<'a>, key: &str) -> Option<Setting<'a>> {
    let is_empty = |setting: &Setting<'_>| {
        setting
            .node
            .scalar()
            .is_some_and(|scalar| scalar.text.is_empty())
    };
    section.get(key).filter(|setting| !is_empty(setting))
}

/// Empty after an error.
fn checked_text(setting: &Setting<'_>, is_valid: fn(&str) -> bool, rule: &str) -> String {
    match setting.text() {
        Some(text) if is_valid(text) => return text.into(),
        Some(_) => setting.error(format!(
            "`{}` is {}, but {rule}",
            setting.name,
            setting.shown()
        )),
        None => {}
    }
    String::new()
}

fn refuse_flag(section: &Section<'_>, key: &str, why: &str) {
    if let Some(setting) = section
        .get(key)
        .filter(|setting| setting.flag() == Some(true))
    {
        setting.error(why);
    }
}

fn read_time(section: &Section<'_>, key: &str, seconds: RangeInclusive<u64>) -> Option<Duration> {
    let setting = section.get(key)?;
    let time = setting.duration()?;
    if !seconds.contains(&time.as_secs()) {
        let (shown, least, most) = (setting.shown(), seconds.start(), seconds.end() / 3600);
        setting.error(format!(
            "`{key}` is {shown}, but must be from {least}s to {most}h"
        ));
        return None;
    }
    Some(time)
}
