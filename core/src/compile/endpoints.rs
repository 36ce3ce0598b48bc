//! The `sessions`, `receivers` and `senders` sections, as far as they are alike for all transports.

use std::sync::Arc;

use super::catalog::Catalog;
use crate::ports::{SessionMode, Transport};
use crate::syntax::{Key, Section, Setting, Shape};

const ID: Key = Key::new("id", Shape::Text, "The name that other entries use for it.");
const OPTIONS: Key = Key::new("options", Shape::Any, "The options of its transport.");
const SESSION_ID: Key = Key::new(
    "session_id",
    Shape::Text,
    "Its session, if its transport has sessions.",
);
const TRANSPORT: Key = Key::new(
    "transport",
    Shape::Text,
    "Its protocol, if it has no session.",
);

pub(super) const SESSION_KEYS: &[Key] = &[
    ID,
    Key::new("transport", Shape::Text, "Its protocol."),
    Key::new(
        "session_mode",
        Shape::Choice(&["ephemeral", "persistent", "exclusive"]),
        "How long the broker keeps it; by default `persistent` if it receives, else `ephemeral`.",
    ),
    Key::new(
        "connections",
        Shape::Choice(&["single", "per_shard"]),
        "Whether each shard sends on a connection of its own; `single` by default.",
    ),
    Key::new(
        "receive_connections",
        Shape::Integer,
        "How many connections share its messages, each on a shard of its own if there are enough. Order is kept only within each. 1 by default.",
    ),
    OPTIONS,
    Key::new(
        "broker_id",
        Shape::Text,
        "Names the broker in the loop marker, in place of its host and port.",
    ),
];

pub(super) const RECEIVER_KEYS: &[Key] = &[
    ID,
    SESSION_ID,
    TRANSPORT,
    Key::new(
        "topics",
        Shape::List(&Shape::Section(TOPIC_KEYS)),
        "What it subscribes to.",
    ),
    OPTIONS,
];

const TOPIC_KEYS: &[Key] = &[
    Key::new("topic", Shape::Text, "A topic filter or a queue."),
    Key::new(
        "qos",
        Shape::Integer,
        "The MQTT quality of service; 1 by default.",
    ),
    OPTIONS,
];

pub(super) const SENDER_KEYS: &[Key] = &[
    ID,
    SESSION_ID,
    TRANSPORT,
    Key::new(
        "rate_limit",
        Shape::Text,
        "The most messages that it sends in a time, such as `100/s`. No limit by default.",
    ),
    OPTIONS,
];

/// The endpoints of a config. One whose home is `None` has an error.
pub(super) struct Declared<'a> {
    pub transports: &'a [Arc<dyn Transport>],
    pub sessions: Catalog<'a, SessionEntry>,
    pub receivers: Catalog<'a, Option<Home>>,
    pub senders: Catalog<'a, Option<Home>>,
}

pub(super) struct SessionEntry {
    /// A position in the transports.
    pub transport: Option<usize>,
    pub mode: Option<SessionMode>,
    pub per_shard: bool,
    pub receive_connections: u16,
}

/// What a receiver or sender belongs to, as positions. Those of one home are planned together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Home {
    pub session: Option<usize>,
    pub transport: usize,
}

impl<'a> Declared<'a> {
    pub fn read(root: &Section<'a>, transports: &'a [Arc<dyn Transport>]) -> Self {
        let sessions = Catalog::read(root, "session", SESSION_KEYS, |entry| {
            read_session(entry, transports)
        });
        let receivers = Catalog::read(root, "receiver", RECEIVER_KEYS, |entry| {
            let home = read_home(entry, &sessions, transports)?;
            check_receiver(entry, &*transports[home.transport]);
            Some(home)
        });
        let senders = Catalog::read(root, "sender", SENDER_KEYS, |entry| {
            let home = read_home(entry, &sessions, transports)?;
            entry
                .section("options")
                .check_keys(transports[home.transport].keys().sender);
            Some(home)
        });
        Self {
            transports,
            sessions,
            receivers,
            senders,
        }
    }

    /// Records that a route depends on an entry of `endpoints`, and so on its session.
    pub fn mark_used(&self, endpoints: &Catalog<'a, Option<Home>>, position: usize) {
        if let Some(session) = endpoints.mark_used(position).and_then(|home| home.session) {
            self.sessions.mark_used(session);
        }
    }

    pub fn warn_of_unused(&self) {
        self.sessions.warn_of_unused("it never connects");
        self.receivers.warn_of_unused("it receives nothing");
        self.senders.warn_of_unused("it sends nothing");
    }
}

fn read_session(entry: &Section<'_>, transports: &[Arc<dyn Transport>]) -> SessionEntry {
    let transport = entry.require("transport", "mqtt").and_then(|setting| {
        let position = read_transport(&setting, transports)?;
        let transport = &transports[position];
        let Some(keys) = transport.keys().session else {
            let name = transport.name();
            setting.error(format!("{name} has no sessions; remove this one, and write `transport: {name}` on its receivers and senders"));
            return None;
        };
        entry.section("options").check_keys(keys);
        Some(position)
    });
    let modes = [
        ("ephemeral", SessionMode::Ephemeral),
        ("persistent", SessionMode::Persistent),
        ("exclusive", SessionMode::Exclusive),
    ];
    let connections = [("single", false), ("per_shard", true)];
    SessionEntry {
        transport,
        mode: entry
            .get("session_mode")
            .and_then(|mode| mode.choice(&modes)),
        per_shard: entry
            .get("connections")
            .and_then(|setting| setting.choice(&connections))
            .unwrap_or(false),
        receive_connections: (entry.get("receive_connections"))
            .and_then(|setting| setting.integer(1..=256))
            .unwrap_or(1),
    }
}

pub(super) fn read_transport(
    setting: &Setting<'_>,
    transports: &[Arc<dyn Transport>],
) -> Option<usize> {
    let mut names = transports.iter().map(|transport| transport.name());
    let ours = match setting.text()? {
        // GoBridge's long names.
        "mqtt.paho" => "mqtt",
        "amqp.amqp091" => "amqp091",
        "amqp.amqp10" => "amqp10",
        _ => return setting.choice(&names.zip(0..).collect::<Vec<_>>()),
    };
    let position = names.position(|name| name == ours);
    if position.is_none() {
        setting.error(format!(
            "this build leaves `{ours}` out; build it with the cargo feature of that name"
        ));
    }
    position
}

fn read_home(
    entry: &Section<'_>,
    sessions: &Catalog<'_, SessionEntry>,
    transports: &[Arc<dyn Transport>],
) -> Option<Home> {
    let named = entry.get("transport");
    let Some(reference) = entry.get("session_id") else {
        if named.is_none() {
            entry.error("it has neither `session_id` nor `transport`; add one of them");
        }
        let named = named?;
        let transport = read_transport(&named, transports)?;
        if transports[transport].keys().session.is_none() {
            return Some(Home {
                session: None,
                transport,
            });
        }
        if !entry.is_misspelt("session_id") {
            named.error(format!(
                "{} needs a session; declare one under `sessions`, and name it here with `session_id`",
                transports[transport].name()
            ));
        }
        return None;
    };
    let session = sessions.resolve(&reference).found()?;
    let transport = sessions.entries[session].value.transport?;
    if let Some(named) = named
        && read_transport(&named, transports)? != transport
    {
        named.error(format!(
            "`transport` is {}, but its session's is {}; keep either `transport` or `session_id`",
            named.shown(),
            transports[transport].name()
        ));
        return None;
    }
    Some(Home {
        session: Some(session),
        transport,
    })
}

fn check_receiver(entry: &Section<'_>, transport: &dyn Transport) {
    let keys = transport.keys();
    entry.section("options").check_keys(keys.receiver);
    let Some(topics) = entry.get("topics") else {
        return;
    };
    match keys.topic {
        Some(keys) => {
            for topic in topics.list() {
                topic.section().section("options").check_keys(keys);
            }
        }
        None => topics.error(format!("{} has no `topics`; remove them", transport.name())),
    }
}
