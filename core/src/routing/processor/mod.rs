//! What a route does to a message before its resolver: filters, transforms and an embedder's own.

mod chain;
mod convert;
mod filter;
mod mapping;
#[cfg(test)]
mod tests;
mod transform;

use std::sync::Arc;

use super::matching::{Check, Field, Matcher};
use crate::message::json::Document;
use crate::message::{Envelope, Limits};
use crate::ports::ReceiverPlan;
use crate::routing::extension::{self, Extensions, Processed};
use crate::syntax::{Key, Section, Shape};
pub use chain::Chain;
use filter::Filter;
use mapping::Mapping;
pub(crate) use transform::Scratch;
use transform::Transform;

/// The header by which a processor names the binding.
const ROUTE_OVERRIDE: &str = "x-bridge.route-override";

/// A compiled entry of `processors`.
pub(crate) struct Processor {
    id: String,
    kind: Kind,
}

enum Kind {
    Filter(Filter),
    Transform(Transform),
    Custom(Arc<dyn extension::Processor>),
}

/// What a processor is lent for one message.
pub(crate) struct Work<'a, 'json> {
    pub json: &'a mut Document<'json>,
    pub scratch: &'a mut Scratch,
    pub limits: &'a Limits,
}

/// What a processor did to a message that goes on.
struct Effect {
    verdict: &'static str,
    changed_payload: bool,
}

impl Effect {
    const PASSES: Self = Self::of("passes it on");
    const OVERRIDES: Self = Self::of("sets the route override");

    const fn of(verdict: &'static str) -> Self {
        Self {
            verdict,
            changed_payload: false,
        }
    }
}

/// Why a message does not go on.
enum Halt {
    Dropped,
    Failed(String),
    TooLarge,
    TooManyHeaders,
}

impl Processor {
    pub const KEYS: &[Key] = &[
        Key::new(
            "id",
            Shape::Text,
            "The name by which routes refer to the processor.",
        ),
        Key::new(
            "type",
            Shape::Text,
            "`filter`, `transform`, or the name of a processor that the embedding program registers.",
        ),
        Matcher::MATCH,
        Matcher::HEADERS,
        Matcher::SELECTOR,
        Matcher::COERCE_TEXT,
        Key::new(
            "action",
            Shape::Choice(&["pass", "drop", "route"]),
            "Whether a filter passes only the messages that match, drops them, or routes them to `route_to`.",
        ),
        Key::new("route_to", Shape::Text, "The binding for `action: route`."),
        Key::new(
            "mappings",
            Shape::List(&Shape::Section(Mapping::KEYS)),
            "The values that a transform copies.",
        ),
    ];

    /// Compiles an entry for messages from `receiver`. `None` after an error.
    pub fn read(
        id: &str,
        entry: &Section<'_>,
        receiver: &ReceiverPlan,
        extensions: &Extensions,
    ) -> Option<Self> {
        let custom = extensions.processors.keys().map(String::as_str);
        let names = ["filter", "transform"].into_iter().chain(custom);
        let choices: Vec<_> = names.map(|name| (name, name)).collect();
        let setting = entry.require("type", "filter")?;
        // Built-in names ignore case, but two registered ones may differ in nothing else.
        let name = match setting.text()? {
            name if extensions.processors.contains_key(name) => name,
            _ => setting.choice(&choices)?,
        };
        for key in Self::KEYS {
            let owner = match key.name {
                "id" | "type" => name,
                "mappings" => "transform",
                _ => "filter",
            };
            if let Some(stray) = entry.get(key.name).filter(|_| owner != name) {
                stray.error(format!(
                    "`{}` belongs to `type: {owner}`; move it to a processor of its own",
                    key.name
                ));
            }
        }
        let kind = match name {
            "filter" => Kind::Filter(Filter::read(entry, receiver)?),
            "transform" => Kind::Transform(Transform::read(entry)),
            _ => Kind::Custom(extensions.processors[name].clone()),
        };
        Some(Self {
            id: id.into(),
            kind,
        })
    }

    /// Whether it may set headers, which need not be text then.
    pub fn may_write_headers(&self) -> bool {
        let is_header = |mapping: &Mapping| matches!(mapping.target, Field::Header(_));
        matches!(self.kind, Kind::Custom(_)) || self.mappings().iter().any(is_header)
    }

    fn changes_messages(&self) -> bool {
        !matches!(self.kind, Kind::Filter(_)) || self.route_to().is_some()
    }

    fn may_write(&self, field: &Field) -> bool {
        let is_reached = |mapping: &Mapping| match (&mapping.target, field) {
            (Field::Payload(target), Field::Payload(path)) => target.may_overlap(path),
            (Field::Header(name), Field::MqttTopic) => &**name == "mqtt.topic",
            (target, _) => target == field,
        };
        matches!(self.kind, Kind::Custom(_))
            || self.route_to().is_some() && is_override(field)
            || self.mappings().iter().any(is_reached)
    }

    fn may_select(&self, binding_id: &str) -> bool {
        self.route_to().map_or_else(
            || self.may_write(&Field::Header(ROUTE_OVERRIDE.into())),
            |id| id == binding_id,
        )
    }

    /// The bindings that the config itself names in an override.
    fn known_overrides(&self) -> impl Iterator<Item = &str> {
        let mappings = self.mappings().iter();
        let overriding = mappings.filter(|mapping| is_override(&mapping.target));
        overriding
            .filter_map(|mapping| mapping.default_value()?.as_str())
            .chain(self.route_to())
    }

    fn route_to(&self) -> Option<&str> {
        match &self.kind {
            Kind::Filter(filter) => filter.route_to(),
            _ => None,
        }
    }

    fn mappings(&self) -> &[Mapping] {
        match &self.kind {
            Kind::Transform(transform) => &transform.mappings,
            _ => &[],
        }
    }

    fn apply(
        &self,
        envelope: &mut Envelope,
        work: &mut Work<'_, '_>,
        checks: Option<&mut Vec<Check>>,
    ) -> Result<Effect, Halt> {
        match &self.kind {
            Kind::Filter(filter) => filter.apply(envelope, work.json, checks),
            Kind::Transform(transform) => transform.apply(envelope, work, checks),
            Kind::Custom(custom) => apply_custom(&**custom, envelope),
        }
    }
}

fn is_override(field: &Field) -> bool {
    matches!(field, Field::Header(name) if &**name == ROUTE_OVERRIDE)
}

fn apply_custom(
    custom: &dyn extension::Processor,
    envelope: &mut Envelope,
) -> Result<Effect, Halt> {
    let before = envelope.clone();
    let effect = match custom.process(envelope) {
        Processed::Pass => Effect::PASSES,
        Processed::RouteTo(id) => {
            envelope.set_header(ROUTE_OVERRIDE, &*id);
            Effect::OVERRIDES
        }
        Processed::Drop => return Err(Halt::Dropped),
        Processed::Fail(cause) => return Err(Halt::Failed(cause)),
    };
    let (before, after) = (before.payload(), envelope.payload());
    Ok(Effect {
        changed_payload: !std::ptr::eq(before, after) && before != after,
        ..effect
    })
}
