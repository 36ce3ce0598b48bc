//! MQTT's part of the config. Readers report problems and carry on.

mod broker;
mod client_id;
mod keys;
mod session;

use shardbridge_core::ports::places::Writes;
use shardbridge_core::ports::{AddressStyle, Endpoint, Sender};
use shardbridge_core::syntax::{COMPILED_KEY, Section, Setting};

use super::codec::{Qos, Version};
use super::filters::{Filters, Wish};
use super::topic;
pub use broker::{Broker, BrokerKind};
pub use keys::KEYS;
pub use session::SessionOptions;

/// 3.1.1 cannot announce a window, and Mosquitto's default one for QoS 2 is this.
pub const V311_QOS2_SEND_MAXIMUM: u16 = 20;

/// When a sender sets the retain flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retain {
    Never,
    Always,
    /// Where the message has it.
    Preserve,
}

pub struct SenderOptions {
    pub qos: Qos,
    pub retain: Retain,
    pub default_topic: String,
    pub allow_empty_levels: bool,
    pub writes: Writes,
}

impl SenderOptions {
    pub fn read(endpoint: &Endpoint<'_>, session: &SessionOptions) -> Self {
        let section = endpoint.options.section("sender");
        let qos = read_message_qos(&section);
        let is_blind = session.version == Some(Version::V311) && session.send_maximum.is_none();
        if let Some(setting) = section.get("qos").filter(|_| qos == Qos::Two && is_blind) {
            setting.warn(format!(
                "an MQTT 3.1.1 broker may discard QoS 2 messages beyond its in-flight limit, which is taken to be \
                 {V311_QOS2_SEND_MAXIMUM}; set the session's `send_maximum` to the real one"
            ));
        }
        let retain = [
            ("false", Retain::Never),
            ("true", Retain::Always),
            ("preserve", Retain::Preserve),
        ];
        let default_topic = section
            .get("default_topic")
            .filter(|setting| setting.text().is_some_and(|text| !text.is_empty()));
        Self {
            qos,
            retain: section
                .get("retain")
                .and_then(|setting| setting.choice(&retain))
                .unwrap_or(Retain::Preserve),
            default_topic: default_topic
                .and_then(|setting| read_topic(&setting))
                .unwrap_or_default()
                .into(),
            allow_empty_levels: section
                .get("allow_empty_levels")
                .and_then(|setting| setting.flag())
                .unwrap_or(false),
            writes: Writes::default(),
        }
    }
}

impl Sender for SenderOptions {
    fn default_address(&self) -> &str {
        &self.default_topic
    }

    fn writes(&self) -> Option<&Writes> {
        Some(&self.writes)
    }

    fn mirrors_retained(&self) -> bool {
        self.retain != Retain::Never
    }

    fn writes_fence(&self) -> bool {
        true
    }

    fn address_style(&self) -> AddressStyle {
        AddressStyle::MqttTopic {
            allow_empty_levels: self.allow_empty_levels,
        }
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        if address.is_empty() {
            return Err("a topic cannot be empty; set the binding's `address` or the sender's `default_topic`".into());
        }
        topic::check_topic(address).map_err(String::from)
    }
}

/// Reads the `topics` of a session's receivers.
pub fn read_filters(receivers: &[Endpoint<'_>]) -> Filters {
    let (mut wishes, mut retiring) = (Vec::new(), Vec::new());
    for (position, endpoint) in receivers.iter().enumerate() {
        let Ok(receiver) = u16::try_from(position) else {
            endpoint
                .entry
                .error("a session has at most 65,536 receivers; move some to another");
            break;
        };
        let topics = endpoint.entry.list("topics");
        let leaving = endpoint.entry.section(COMPILED_KEY).list("retiring");
        let texts = leaving.iter().filter_map(Setting::text);
        retiring.extend(texts.map(|text| (text.to_owned(), receiver)));
        if topics.is_empty() && leaving.is_empty() {
            endpoint
                .entry
                .error("an MQTT receiver needs `topics`, as in `topics: [{topic: \"events/#\"}]`");
        }
        for entry in topics.iter().map(Setting::section) {
            let qos = read_message_qos(&entry);
            let Some(setting) = entry.require("topic", "\"events/#\"") else {
                continue;
            };
            let Some(filter) = setting.text() else {
                continue;
            };
            match topic::check_filter(filter) {
                Ok(()) => wishes.push(Wish {
                    receiver,
                    receiver_id: &endpoint.id,
                    filter,
                    qos,
                }),
                Err(cause) => setting.error(format!("`topic` is {}, but {cause}", setting.shown())),
            }
        }
    }
    Filters::new(&wishes).with_retiring(retiring)
}

/// Whether any of a receiver's `topics` is outside a `$share` group.
pub fn has_unshared_filter(receiver: &Endpoint<'_>) -> bool {
    (receiver.entry.list("topics").iter())
        .filter_map(|entry| entry.section().get("topic")?.text())
        .any(|filter| topic::shared_pattern(filter).is_none())
}

fn read_topic<'a>(setting: &Setting<'a>) -> Option<&'a str> {
    let text = setting.text()?;
    let checked = topic::check_topic(text.as_bytes());
    checked
        .map_err(|cause| {
            setting.error(format!(
                "`{}` is {}, but {cause}",
                setting.name,
                setting.shown()
            ))
        })
        .ok()?;
    Some(text)
}

fn read_qos(section: &Section<'_>) -> Qos {
    section
        .get("qos")
        .and_then(|setting| Qos::from_number(setting.integer(0..=2)?))
        .unwrap_or(Qos::One)
}

fn read_message_qos(section: &Section<'_>) -> Qos {
    let qos = read_qos(section);
    if let Some(setting) = section.get("qos").filter(|_| qos == Qos::Zero) {
        setting
            .warn("QoS 0 is not acknowledged, so messages can be lost; set `qos: 1` to keep them");
    }
    qos
}
