//! One mapping of a transform: where its value comes from, and the form that its target needs.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::ROUTE_OVERRIDE;
use super::convert::{Conversion, NOT_TEXT};
use crate::message::json::{self, Document};
use crate::message::{Envelope, Value};
use crate::routing::admission::is_reserved;
use crate::routing::matching::{Digits, Field, text_of};
use crate::syntax::{Key, Section, Setting, Shape};

pub(super) struct Mapping {
    /// Such as `$.region to header.region`.
    pub name: String,
    pub source: Field,
    /// A header, the subject or a path.
    pub target: Field,
    conversion: Option<Conversion>,
    /// Already converted, with the bytes that it points into.
    default: Option<(Held, Vec<u8>)>,
    pub is_required: bool,
}

/// A value that no longer borrows its message. Ranges lie in the buffer that it was staged in.
#[derive(Clone)]
pub(super) enum Held {
    Scalar(Value<'static>),
    Text(Range<usize>),
    Bytes(Range<usize>),
    Json(Range<usize>),
}

impl Held {
    pub fn value<'a>(&self, staged: &'a [u8]) -> Value<'a> {
        match self.clone() {
            Self::Scalar(value) => value,
            Self::Text(range) => Value::Text(&staged[range]),
            Self::Bytes(range) => Value::Bytes(&staged[range]),
            Self::Json(range) => Value::Json(&staged[range]),
        }
    }

    fn copy_of(value: Value<'_>, staged: &mut Vec<u8>) -> Self {
        let mut copy = |bytes: &[u8]| {
            staged.extend_from_slice(bytes);
            staged.len() - bytes.len()..staged.len()
        };
        match value {
            Value::Null => Self::Scalar(Value::Null),
            Value::Bool(flag) => Self::Scalar(Value::Bool(flag)),
            Value::Int(number) => Self::Scalar(Value::Int(number)),
            Value::Float(number) => Self::Scalar(Value::Float(number)),
            Value::Text(text) => Self::Text(copy(text)),
            Value::Bytes(bytes) => Self::Bytes(copy(bytes)),
            Value::Json(json) => Self::Json(copy(json)),
        }
    }
}

/// The memory that values pass through.
#[derive(Default)]
pub(super) struct Staging {
    compacted: Vec<u8>,
    converted: Vec<u8>,
    /// What [`Held`] values point into.
    pub bytes: Vec<u8>,
}

impl Staging {
    pub fn capacity_bytes(&self) -> usize {
        self.compacted.capacity() + self.converted.capacity() + self.bytes.capacity()
    }
}

impl Mapping {
    pub const KEYS: &[Key] = &[
        Key::new("source", Shape::Text, "The field that is read."),
        Key::new(
            "target",
            Shape::Text,
            "What is written: `header.NAME`, `subject` or a `$.` path.",
        ),
        Key::new(
            "transform",
            Shape::Choice(&[
                "string",
                "int",
                "float",
                "bool",
                "base64encode",
                "base64decode",
            ]),
            "Converts the value. By default it keeps its type.",
        ),
        Key::new(
            "default",
            Shape::Any,
            "The value where the source is missing.",
        ),
        Key::new(
            "required",
            Shape::Flag,
            "Whether a message is dead-lettered if the mapping fails. By default the mapping is skipped.",
        ),
    ];

    pub fn read(entry: &Section<'_>) -> Option<Self> {
        let source = entry.require("source", "$.region");
        let target = entry.require("target", "header.region");
        let conversion = entry
            .get("transform")
            .and_then(|setting| setting.choice(Conversion::CHOICES));
        let is_required = entry.get("required").and_then(|flag| flag.flag());
        let fields = (
            source.as_ref().and_then(Field::read),
            target.as_ref().and_then(read_target),
        );
        let mut mapping = Self {
            source: fields.0?,
            target: fields.1?,
            name: format!("{} to {}", source?.shown(), target?.shown()),
            conversion,
            default: None,
            is_required: is_required.unwrap_or(false),
        };
        if let Some(default) = entry.get("default") {
            let mut bytes = Vec::new();
            match mapping.hold(default.value()?, &mut Vec::new(), &mut bytes) {
                Ok(held) => mapping.default = Some((held, bytes)),
                Err(cause) => default.error(format!(
                    "the default {} does not suit the mapping, as {cause}; change it",
                    default.shown()
                )),
            }
        }
        Some(mapping)
    }

    pub fn default_value(&self) -> Option<Value<'_>> {
        self.default.as_ref().map(|(held, bytes)| held.value(bytes))
    }

    /// Stages the value for the target, or tells why there is none.
    pub fn stage(
        &self,
        envelope: &Envelope,
        json: &mut Document<'_>,
        staging: &mut Staging,
    ) -> Result<Held, &'static str> {
        if let Some(value) = self.source_value(envelope, json, &mut staging.compacted) {
            return self.hold(value, &mut staging.converted, &mut staging.bytes);
        }
        match (self.default_value(), &self.source, json.flaw()) {
            (Some(default), ..) => Ok(Held::copy_of(default, &mut staging.bytes)),
            (None, Field::Payload(_), Some(_)) => Err("the payload is not JSON"),
            (None, ..) => Err("the source is missing"),
        }
    }

    fn source_value<'a>(
        &self,
        envelope: &'a Envelope,
        json: &'a mut Document<'_>,
        compacted: &'a mut Vec<u8>,
    ) -> Option<Value<'a>> {
        let payload = envelope.payload();
        let Field::Payload(path) = &self.source else {
            return Some(match self.source.value_outside_payload(envelope)? {
                // It may be spliced in as it stands, so a peer's word for it is not enough.
                Value::Json(text) if serde_json::from_slice::<IgnoredAny>(text).is_err() => {
                    Value::text_or_bytes(text)
                }
                value => value,
            });
        };
        if path.is_root() && self.conversion == Some(Conversion::Base64Encode) {
            return Some(Value::Bytes(payload));
        }
        // Only the text has every digit of a number, so it serves wherever JSON is handed on.
        if self.conversion.is_none() && matches!(self.target, Field::Payload(_)) {
            return json.raw(payload, path).map(Value::Json);
        }
        match json.raw(payload, path)? {
            nested @ [b'[' | b'{', ..] => {
                compacted.clear();
                json::write_compact(nested, compacted);
                Some(Value::Json(compacted))
            }
            _ => json.get(payload, path),
        }
    }

    /// Converts `value`, and stages it in the form that the target takes.
    fn hold<'a>(
        &self,
        mut value: Value<'a>,
        converted: &'a mut Vec<u8>,
        staged: &mut Vec<u8>,
    ) -> Result<Held, &'static str> {
        if let Some(conversion) = self.conversion {
            value = conversion.apply(value, converted)?;
        }
        let start = staged.len();
        let is_decoded = self.conversion == Some(Conversion::Base64Decode);
        match (&self.target, value) {
            (Field::Subject, _) => {
                let mut digits = Digits::default();
                let text = text_of(value, &mut digits).ok_or("it is null")?;
                let text = str::from_utf8(text).map_err(|_| NOT_TEXT)?;
                Ok(Held::copy_of(text.into(), staged))
            }
            (Field::Payload(path), _) if !(is_decoded && path.is_root()) => {
                write_json(value, staged)?;
                Ok(Held::Json(start..staged.len()))
            }
            _ => Ok(Held::copy_of(value, staged)),
        }
    }
}

fn write_json(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), &'static str> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Text(text) | Value::Bytes(text) => {
            json::write_string(str::from_utf8(text).map_err(|_| NOT_TEXT)?, out);
        }
        Value::Float(number) if !number.is_finite() => return Err("it is no finite number"),
        Value::Float(number) => serde_json::to_writer(out, &number).expect("a Vec takes a number"),
        Value::Bool(_) | Value::Int(_) | Value::Json(_) => value.write_text(out),
    }
    Ok(())
}

fn read_target(setting: &Setting<'_>) -> Option<Field> {
    let is_named_header = setting.text()?.starts_with("header.");
    let fix = match Field::read(setting)? {
        Field::Header(name) if name.eq_ignore_ascii_case(ROUTE_OVERRIDE) => {
            return Some(Field::Header(ROUTE_OVERRIDE.into()));
        }
        Field::Header(name) if is_reserved(name.as_bytes()) => {
            "`x-bridge.*` headers are the router's own; choose another name"
        }
        field @ Field::Header(_) if is_named_header => return Some(field),
        field @ (Field::Subject | Field::Payload(_)) => return Some(field),
        _ => "write `header.NAME`, `subject` or a path such as `$.name`",
    };
    setting.error(format!("{} cannot be a target: {fix}", setting.shown()));
    None
}
