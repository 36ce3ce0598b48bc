//! The parts of a message that config can name.

use crate::message::json::{Document, Path};
use crate::message::{Envelope, Property, Value};
use crate::syntax::Setting;

const MQTT_TOPIC: &str = "mqtt.topic";

/// A part of a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    Subject,
    Source,
    /// GoBridge's name for the source. Only where there is none does the header of that name
    /// serve, so that a publisher cannot pose as another topic.
    MqttTopic,
    Header(Box<str>),
    Payload(Path),
}

impl Field {
    /// Parses a field's name. An error gives the cause and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("header.")) {
            ("subject", _) => Ok(Self::Subject),
            ("source", _) => Ok(Self::Source),
            (MQTT_TOPIC, _) => Ok(Self::MqttTopic),
            ("", _) | (_, Some("")) => {
                Err("the name is empty; write `source`, `header.NAME` or `$.path`".into())
            }
            (_, Some(name)) => Ok(Self::Header(name.into())),
            _ if text.starts_with('$') => Path::parse(text).map(Self::Payload),
            _ if text.trim() != text => Err("the name starts or ends with a space; remove it, or \
                put `header.` first if the header is named so"
                .into()),
            _ => Ok(Self::Header(text.into())),
        }
    }

    /// Reads a field's name from the config.
    pub fn read(setting: &Setting<'_>) -> Option<Self> {
        Self::parse(setting.text_to_compile()?)
            .map_err(|cause| setting.error(format!("{} is no field: {cause}", setting.shown())))
            .ok()
    }

    /// The field's value, unless it is missing.
    #[inline(always)]
    pub fn value<'a>(
        &self,
        envelope: &'a Envelope,
        json: &'a mut Document<'_>,
    ) -> Option<Value<'a>> {
        match self {
            Self::Payload(path) => json.get(envelope.payload(), path),
            _ => self.value_outside_payload(envelope),
        }
    }

    /// As [`value`](Self::value), with every path missing.
    #[inline(always)]
    pub fn value_outside_payload<'a>(&self, envelope: &'a Envelope) -> Option<Value<'a>> {
        let source = || {
            Some(envelope.source())
                .filter(|text| !text.is_empty())
                .map(Value::Text)
        };
        match self {
            Self::Header(name) => envelope.header(name.as_bytes()),
            Self::Subject => envelope.property(Property::Subject),
            Self::Source => source(),
            Self::MqttTopic => source().or_else(|| envelope.header(MQTT_TOPIC)),
            Self::Payload(_) => None,
        }
    }

    /// Whether the message has the field, be it null.
    pub fn exists(&self, envelope: &Envelope, json: &mut Document<'_>) -> bool {
        match self {
            Self::Payload(path) => json.has(envelope.payload(), path),
            _ => self.value_outside_payload(envelope).is_some(),
        }
    }
}
