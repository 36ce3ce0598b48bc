//! The parts of a message that config can name.

use crate::message::json::{Body, Path};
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
    Property(Property),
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
            _ if let Some(name) = text.strip_prefix("properties.") => {
                Property::named(name).map(Self::Property)
            }
            _ if let Some(fix) = fix_for_expression(text) => Err(format!(
                "{fix}; put `header.` first if a header is named so"
            )),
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
    pub fn value<'a>(&self, envelope: &'a Envelope, body: &'a mut Body<'_>) -> Option<Value<'a>> {
        match self {
            Self::Payload(path) => body.get(envelope, path),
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
            Self::Property(property) => envelope.property(*property),
            Self::Source => source(),
            Self::MqttTopic => source().or_else(|| envelope.header(MQTT_TOPIC)),
            Self::Payload(_) => None,
        }
    }

    /// Whether the message has the field, be it null.
    pub fn exists(&self, envelope: &Envelope, body: &mut Body<'_>) -> bool {
        match self {
            Self::Payload(path) => body.has(envelope, path),
            _ => self.value_outside_payload(envelope).is_some(),
        }
    }
}

/// The right spelling of a bare name that looks like an expression, and so is hardly a header's.
fn fix_for_expression(name: &str) -> Option<String> {
    let in_expression = |text: &str| format!("in `when` or `expr`, write `{text}`");
    Some(match name.split_once(['.', '[', '(']) {
        _ if name.starts_with('$') => return None,
        _ if matches!(name, "now" | "now()") => in_expression("now"),
        _ if name == "payload" => "write `$` for the whole payload".into(),
        _ if name.starts_with('{') && name.ends_with('}') => "a field has no braces".into(),
        _ if name.starts_with(['“', '‘']) => "remove the curly quotes".into(),
        _ if name.contains('(') && name.ends_with(')') => {
            "a function can be called only in `when` or `expr`".into()
        }
        Some(("source" | "levels", level)) if name.contains('[') => {
            in_expression(&format!("levels[{}", level.escape_debug()))
        }
        Some(("payload", _)) => format!("write `${}`", name["payload".len()..].escape_debug()),
        Some(("headers", header)) if !name.contains('[') => {
            format!("write `header.{}`", header.escape_debug())
        }
        _ => return None,
    })
}
