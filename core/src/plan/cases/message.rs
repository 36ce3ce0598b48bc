//! A message line that is written in YAML, as the input of a case or as parts of its result.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::line;
use crate::message::json::without_bom;
use crate::message::{Envelope, Property, PropertyType, Value};
use crate::syntax::as_json::{write_key, write_sequence, write_value};
use crate::syntax::{Content, Key, Position, Setting, Shape};

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    Key::new("id", Shape::Text, "The message's id."),
    Key::new("subject", Shape::Text, "What the message is about."),
    Key::new("source", Shape::Text, "The topic, routing key or queue that it came from."),
    Key::new("headers", Shape::Any, "Its headers, as a map. Quotes make a value text."),
    Key::new("properties", Shape::Any, "Its standard fields, such as `correlation_id`, as a map."),
    Key::new("payload", Shape::Any, "A value whose JSON is the payload."),
    Key::new("payload_text", Shape::Text, "The exact text of the payload."),
    Key::new("payload_base64", Shape::Text, "The exact bytes of the payload."),
];

/// The most bytes of a value that a difference shows.
const SHOWN_BYTES_MAX: usize = 400;

/// Reads a message. Its keys are checked by the caller.
pub(super) fn read(setting: &Setting<'_>) -> Option<Envelope> {
    let section = setting.section();
    let known = section.entries().filter_map(|part| {
        let key = KEYS.iter().find(|key| key.name == part.name)?;
        Some((part, key.shape))
    });
    let mut json = Vec::new();
    write_sequence(*b"{}", known, &mut json, |(part, shape), out| {
        write_key(part.name, out);
        if part.name == "properties" && matches!(part.node.content, Content::Map(_)) {
            write_sequence(*b"{}", part.section().entries(), out, write_property);
        } else {
            write_value(part.node, matches!(shape, Shape::Text), out);
        }
    });
    line::parse(&json)
        .map_err(|error| setting.error(error.to_string()))
        .ok()
}

fn write_property(property: Setting<'_>, out: &mut Vec<u8>) {
    let kind = Property::from_name(property.name.as_bytes()).map(Property::value_type);
    write_key(property.name, out);
    write_value(property.node, kind == Some(PropertyType::Text), out);
}

/// The parts of a delivered message that a case names.
#[derive(Clone)]
pub(super) struct Parts {
    values: Envelope,
    named: Vec<(Position, Part)>,
}

#[derive(Clone)]
enum Part {
    Header(String),
    Property(Property),
    Source,
    /// Compared as JSON.
    Payload,
    /// Compared byte for byte.
    ExactPayload,
}

impl Parts {
    pub fn read(setting: &Setting<'_>) -> Option<Self> {
        let values = read(setting)?;
        let property = |name: &str| Property::from_name(name.as_bytes()).map(Part::Property);
        let mut named = Vec::new();
        for part in setting.section().entries() {
            let mut add = |setting: &Setting<'_>, part: Option<Part>| {
                named.extend(part.map(|part| (setting.node.position, part)));
            };
            match part.name {
                "headers" => (part.section().entries())
                    .for_each(|header| add(&header, Some(Part::Header(header.name.into())))),
                "properties" => {
                    (part.section().entries()).for_each(|entry| add(&entry, property(entry.name)));
                }
                "source" => add(&part, Some(Part::Source)),
                "payload" => add(&part, Some(Part::Payload)),
                "payload_text" | "payload_base64" => add(&part, Some(Part::ExactPayload)),
                name => add(&part, property(name)),
            }
        }
        Some(Self { values, named })
    }

    /// For each part that `actual` has otherwise: where it is named, and what differs.
    pub fn differences(&self, actual: &Envelope) -> impl Iterator<Item = (Position, String)> {
        self.named.iter().filter_map(move |(position, part)| {
            let (expected, found) = (part.of(&self.values), part.of(actual));
            let agrees = match (expected, found) {
                (Some(Value::Json(expected)), Some(Value::Json(found))) => {
                    is_same_json(expected, without_bom(found))
                }
                _ => expected == found,
            };
            let (name, expected, found) = (part.name(), shown(expected), shown(found));
            (!agrees).then(|| (*position, format!("{name} is {found}, expected {expected}")))
        })
    }
}

impl Part {
    fn of<'a>(&self, envelope: &'a Envelope) -> Option<Value<'a>> {
        match self {
            Self::Header(name) => envelope.header(name),
            Self::Property(property) => envelope.property(*property),
            Self::Source => Some(Value::text_or_bytes(envelope.source())),
            Self::Payload => Some(Value::Json(envelope.payload())),
            Self::ExactPayload => Some(Value::text_or_bytes(envelope.payload())),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Header(name) => format!("header {name:?}"),
            Self::Property(property) => format!("`{}`", property.name()),
            Self::Source => "the source".into(),
            Self::Payload | Self::ExactPayload => "the payload".into(),
        }
    }
}

/// A value as a message line has it, which tells its type.
pub(super) fn shown(value: Option<Value<'_>>) -> String {
    let mut json = Vec::new();
    match value {
        None => return "missing".into(),
        Some(Value::Json([])) => return "empty".into(),
        Some(Value::Json(text)) => json.extend(text),
        Some(value) => line::write_value(value, &mut json),
    }
    let text = String::from_utf8_lossy(&json);
    let end = text.floor_char_boundary(SHOWN_BYTES_MAX);
    let ellipsis = if end < text.len() { "..." } else { "" };
    format!("{}{ellipsis}", &text[..end])
}

/// Whether two texts differ only in space, escapes and the order of keys. Numbers are compared as
/// written, since a parsed one may have lost digits. Recurses no deeper than `expected` nests.
fn is_same_json(expected: &[u8], found: &[u8]) -> bool {
    fn both<'a, T: serde::Deserialize<'a>>(left: &'a [u8], right: &'a [u8]) -> Option<(T, T)> {
        (serde_json::from_slice(left).ok()).zip(serde_json::from_slice(right).ok())
    }
    let same = |left: &RawValue, right: &RawValue| {
        is_same_json(left.get().as_bytes(), right.get().as_bytes())
    };
    match expected.first() {
        Some(b'{') => {
            both::<BTreeMap<String, &RawValue>>(expected, found).is_some_and(|(left, right)| {
                left.keys().eq(right.keys())
                    && (left.values().zip(right.values())).all(|(left, right)| same(left, right))
            })
        }
        Some(b'[') => both::<Vec<&RawValue>>(expected, found).is_some_and(|(left, right)| {
            left.len() == right.len()
                && left
                    .iter()
                    .zip(right)
                    .all(|(left, right)| same(left, right))
        }),
        Some(b'"') => both::<String>(expected, found).is_some_and(|(left, right)| left == right),
        _ => expected == found.trim_ascii(),
    }
}
