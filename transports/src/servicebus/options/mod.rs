//! Service Bus's part of the config. Readers report problems and carry on.

mod connection_string;
mod entra;
mod keys;
mod namespace;
pub mod places;

use std::sync::Arc;

use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{Endpoint, Sender};
use shardbridge_core::syntax::{Section, Setting};

pub use connection_string::ConnectionString;
pub use keys::KEYS;
pub use namespace::{Identity, Namespace, broker};

use super::entity;
use super::sessions::Wanted;

const SESSION_ID_LENGTH_MAX: usize = 128;
const SUB_QUEUES: [(&str, &str); 2] = [
    ("deadletter", "/$DeadLetterQueue"),
    ("transferdeadletter", "/$Transfer/$DeadLetterQueue"),
];

pub struct ReceiverOptions {
    /// Absent only in a config with errors.
    pub namespace: Option<Arc<Namespace>>,
    /// Of the queue, the subscription, or a dead-letter queue of either.
    pub path: String,
    pub prefetch: u32,
    pub sessions: Option<Wanted>,
}

impl ReceiverOptions {
    pub fn read(endpoint: &Endpoint<'_>) -> Self {
        let namespace = Namespace::read(&endpoint.options);
        let receiver = endpoint.options.section("receiver");
        if let Some(mode) = given(&receiver, "receive_mode")
            && mode
                .text()
                .is_some_and(|text| !text.eq_ignore_ascii_case("PeekLock"))
        {
            mode.notice("`receive_mode` is ignored: only `PeekLock` is used, since a crash would lose what was deleted on receipt");
        }
        let path = read_source(&receiver, namespace.as_deref()) + read_sub_queue(&receiver);
        let prefetch = receiver.get("prefetch_count");
        Self {
            namespace,
            path,
            sessions: read_sessions(&receiver),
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
        Self {
            writes: self::places::writes(namespace.as_deref(), entity.clone()),
            namespace,
            entity,
            session_id: given(&sender, "default_session_id").map(|id| read_session_id(&id)),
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

fn read_sessions(receiver: &Section<'_>) -> Option<Wanted> {
    let is_any = given(receiver, "use_sessions").and_then(|setting| setting.flag()) == Some(true);
    let wanted = match given(receiver, "session_id") {
        Some(id) => Wanted::One(read_session_id(&id)),
        None => is_any.then_some(Wanted::Any)?,
    };
    if let Some(setting) = given(receiver, "sub_queue") {
        setting
            .error("a dead-letter queue has no sessions; remove `use_sessions` and `session_id`");
    }
    Some(wanted)
}

fn read_session_id(setting: &Setting<'_>) -> String {
    let is_valid = |id: &str| id.encode_utf16().count() <= SESSION_ID_LENGTH_MAX;
    checked_text(setting, is_valid, "a session id has up to 128 characters")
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
