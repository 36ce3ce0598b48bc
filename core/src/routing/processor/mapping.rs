//! One mapping of a transform: where its value comes from, and the form that its target needs.

use serde::de::IgnoredAny;

use super::convert::{Conversion, NOT_TEXT};
use super::effect::ROUTE_OVERRIDE;
use super::staging::{Cause, Held, Staging};
use crate::message::json::{self, Body};
use crate::message::{Envelope, Property, PropertyType, Value};
use crate::ports::ReceiverPlan;
use crate::routing::admission::is_reserved;
use crate::routing::matching::{Digits, Expression, Field, Purpose, refuse_slip, text_of};
use crate::syntax::as_json::write_value;
use crate::syntax::{Key, Section, Setting, Shape};

const SUPPLIES: [&str; 4] = ["source", "expr", "value", "remove"];

pub(super) struct Mapping {
    /// Such as `$.region to header.region`.
    pub name: String,
    pub supply: Supply,
    /// A header, a property or a path.
    pub target: Field,
    conversion: Option<Conversion>,
    /// The `default` or the `value`, already converted, with the bytes that it points into.
    constant: Option<(Held, Vec<u8>)>,
    pub is_required: Option<bool>,
}

/// Where a value comes from.
pub(super) enum Supply {
    Field(Field),
    Expression(Expression),
    Constant,
    Removal,
}

impl Mapping {
    #[rustfmt::skip]
    pub const KEYS: &[Key] = &[
        Key::new("target", Shape::Text, "What is written: `header.NAME`, `subject`, `properties.NAME` or a `$.` path."),
        Key::new("source", Shape::Text, "The field that is copied."),
        Key::new("expr", Shape::Text, "An expression in CEL that gives the value."),
        Key::new("value", Shape::Any, "A constant."),
        Key::new("remove", Shape::Flag, "Whether the target is removed."),
        Key::new("transform", Shape::Choice(&["string", "int", "float", "bool", "base64encode", "base64decode"]), "Converts the value. By default it keeps its type."),
        Key::new("default", Shape::Any, "The value where the source is missing or the expression fails."),
        Key::new("required", Shape::Flag, "If the mapping fails, `true` dead-letters the message and `false` removes the target. By default it is dead-lettered if the target has a value."),
    ];

    pub fn read(entry: &Section<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        let target = entry.require("target", "header.region");
        let field = target.as_ref().and_then(read_target);
        let conversion = entry
            .get("transform")
            .and_then(|setting| setting.choice(Conversion::CHOICES));
        let is_required = entry.get("required").and_then(|flag| flag.flag());
        let given = the_supply(entry)?;
        let (supply, origin) = match given.name {
            "source" => (Supply::Field(Field::read(&given)?), given.shown()),
            "expr" => (
                Supply::Expression(Expression::read(&given, receiver)?),
                given.shown(),
            ),
            "value" => (Supply::Constant, "a constant".into()),
            _ if given.flag()? => (Supply::Removal, "nothing".into()),
            _ => {
                given.error("`remove: false` does nothing; remove the mapping");
                return None;
            }
        };
        let name = format!("{origin} to {}", target?.shown());
        let mut mapping = Self {
            name,
            supply,
            target: field?,
            conversion,
            constant: None,
            is_required,
        };
        let constant = match (&mapping.supply, spelled(entry, "default")) {
            (Supply::Constant | Supply::Removal, Some(stray)) => {
                stray.error(format!(
                    "`{}` cannot be missing, so it has no `default`; remove that",
                    given.name
                ));
                None
            }
            (Supply::Constant, None) => Some(given),
            (_, default) => default,
        };
        mapping.constant = constant.and_then(|constant| mapping.read_constant(&constant));
        Some(mapping)
    }

    fn read_constant(&self, setting: &Setting<'_>) -> Option<(Held, Vec<u8>)> {
        refuse_slip(setting, Purpose::Writing)?;
        let (mut nested, mut bytes) = (Vec::new(), Vec::new());
        let value = match setting.node.scalar() {
            Some(_) => setting.value()?,
            None => {
                write_value(setting.node, false, &mut nested);
                Value::Json(&nested)
            }
        };
        let held = self.hold(value, &mut Vec::new(), &mut bytes);
        let report = |cause| {
            setting.error(format!(
                "the {} {} does not suit the mapping, as {cause}; change it",
                setting.name,
                setting.shown()
            ))
        };
        Some((held.map_err(report).ok()?, bytes))
    }

    pub fn constant(&self) -> Option<Value<'_>> {
        self.constant
            .as_ref()
            .map(|(held, bytes)| held.value(bytes))
    }

    /// Stages the value for the target, or tells why there is none. A removal needs none.
    pub fn stage(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        staging: &mut Staging,
    ) -> Result<Option<Held>, Cause> {
        let Staging {
            compacted,
            converted,
            bytes,
        } = staging;
        let found = match &self.supply {
            Supply::Removal => return Ok(None),
            Supply::Constant => Err("it has no value".into()),
            Supply::Field(source) => (self.source_value(source, envelope, body, compacted))
                .map(|value| self.hold(value, converted, bytes))
                .ok_or("the source is missing".into()),
            Supply::Expression(expression) => {
                let keeps_json = self.conversion.is_none()
                    && matches!(&self.target, Field::Payload(path) if !path.is_root());
                (expression.value(envelope, body, keeps_json, |value| {
                    self.hold(value, converted, bytes)
                }))
                .map_err(Cause::from)
            }
        };
        match (found, self.constant()) {
            (Ok(held), _) => Ok(Some(held?)),
            (Err(_), Some(constant)) => Ok(Some(Held::copy_of(constant, bytes))),
            (Err(cause), None) => Err(cause),
        }
    }

    fn source_value<'a>(
        &self,
        source: &Field,
        envelope: &'a Envelope,
        body: &'a mut Body<'_>,
        compacted: &'a mut Vec<u8>,
    ) -> Option<Value<'a>> {
        let Field::Payload(path) = source else {
            return Some(match source.value_outside_payload(envelope)? {
                // It may be spliced in as it stands, so a peer's word for it is not enough.
                Value::Json(text) if serde_json::from_slice::<IgnoredAny>(text).is_err() => {
                    Value::text_or_bytes(text)
                }
                value => value,
            });
        };
        if path.is_root() && self.conversion == Some(Conversion::Base64Encode) {
            return Some(Value::Bytes(envelope.payload()));
        }
        // Only the text has every digit of a number, so it serves wherever JSON is handed on.
        if self.conversion.is_none() && matches!(self.target, Field::Payload(_)) {
            return body.raw(envelope, path, true);
        }
        match body.raw(envelope, path, true)? {
            Value::Json(nested @ [b'[' | b'{', ..]) => {
                compacted.clear();
                json::write_compact(nested, compacted);
                Some(Value::Json(compacted))
            }
            _ => body.get(envelope, path),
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
        // A copy into `$` is JSON. Any other text or bytes are the payload as they stand.
        let is_verbatim = matches!(value, Value::Text(_) | Value::Bytes(_))
            && (self.conversion == Some(Conversion::Base64Decode)
                || !matches!(self.supply, Supply::Field(_)));
        match &self.target {
            Field::Property(property) => hold_property(*property, value, staged),
            Field::Payload(path) if !(is_verbatim && path.is_root()) => {
                write_json(value, staged)?;
                Ok(Held::Json(start..staged.len()))
            }
            _ => Ok(Held::copy_of(value, staged)),
        }
    }
}

/// The value of `key`, which may be `null`. One with nothing after its colon was forgotten.
fn spelled<'a>(entry: &Section<'a>, key: &str) -> Option<Setting<'a>> {
    let is_spelled = |setting: &Setting<'_>| {
        setting
            .node
            .scalar()
            .is_some_and(|scalar| !scalar.text.is_empty())
    };
    entry.get(key).or_else(|| {
        entry
            .entries()
            .find(|setting| setting.name == key && is_spelled(setting))
    })
}

fn the_supply<'a>(entry: &Section<'a>) -> Option<Setting<'a>> {
    let mut given = SUPPLIES.into_iter().filter_map(|key| {
        if key == "value" {
            spelled(entry, key)
        } else {
            entry.get(key)
        }
    });
    match (given.next(), given.next()) {
        (Some(only), None) => return Some(only),
        (Some(first), Some(second)) => second.error(format!("a mapping has `{}` or `{}`, and not both; remove one", first.name, second.name)),
        (None, _) => entry.error("`source` is missing; add it, as in `source: $.region`, or else `expr`, `value` or `remove`"),
    }
    None
}

fn hold_property(
    property: Property,
    value: Value<'_>,
    staged: &mut Vec<u8>,
) -> Result<Held, &'static str> {
    let (mut digits, mut unused) = (Digits::default(), Vec::new());
    let text = text_of(value, &mut digits).ok_or("it is null")?;
    let typed = match property.value_type() {
        PropertyType::Text if property == Property::CorrelationId => Value::text_or_bytes(text),
        PropertyType::Text => str::from_utf8(text).or(Err(NOT_TEXT))?.into(),
        PropertyType::Bool => Conversion::Bool.apply(value, &mut unused)?,
        PropertyType::Int => match value
            .as_str()
            .and_then(|text| text.parse::<jiff::Timestamp>().ok())
        {
            Some(time) => time.as_millisecond().into(),
            None => Conversion::Int.apply(value, &mut unused)?,
        },
    };
    Ok(Held::copy_of(typed, staged))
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
        Field::Subject => return Some(Field::Property(Property::Subject)),
        field @ (Field::Property(_) | Field::Payload(_)) => return Some(field),
        _ => "write `header.NAME`, `subject`, `properties.NAME` or a path such as `$.name`",
    };
    setting.error(format!("{} cannot be a target: {fix}", setting.shown()));
    None
}
