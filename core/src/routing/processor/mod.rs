//! What a route does to a message before its resolver.

mod breaker;
mod chain;
mod claim;
mod convert;
mod decode;
mod dedupe;
mod effect;
mod filter;
mod mapping;
mod split;
mod staging;
mod tenant;
#[cfg(test)]
mod tests;
mod transform;
#[cfg(feature = "validate")]
mod validate;

use std::sync::Arc;
use std::time::Duration;

use super::matching::{Check, Field, Matcher};
use crate::message::encoding::Encoding;
use crate::message::{Envelope, Property};
use crate::ports::ReceiverPlan;
use crate::routing::extension::{self, Extensions, Processed};
use crate::syntax::{Key, Section, Shape};
pub use chain::Chain;
pub(crate) use chain::Next;
pub use claim::Claim;
use dedupe::Dedupe;
pub(crate) use effect::Work;
use effect::{Effect, Halt, ROUTE_OVERRIDE};
use filter::Filter;
use mapping::Mapping;
use split::Split;
pub(crate) use staging::Scratch;
use tenant::Tenants;
use transform::Transform;

const TYPES: [&str; 8] = [
    "filter",
    "transform",
    "split",
    "decode",
    "validate",
    "dedupe",
    "tenant",
    "circuit_breaker",
];

/// A compiled entry of `processors`.
pub(crate) struct Processor {
    id: String,
    kind: Kind,
}

enum Kind {
    Filter(Filter),
    Transform(Transform),
    Split(Split),
    Decode(Encoding),
    #[cfg(feature = "validate")]
    Validate(Box<validate::Validate>),
    Dedupe(Dedupe),
    Tenant(Tenants),
    /// With its `reset_timeout`.
    CircuitBreaker(Option<Duration>),
    Custom(Arc<dyn extension::Processor>),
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
            "`filter`, `transform`, `split`, `decode`, `validate`, `dedupe`, `tenant`, `circuit_breaker`, or the name of a processor that the embedding program registers.",
        ),
        Matcher::WHEN,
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
            "The values that a transform writes.",
        ),
        Key::new(
            "path",
            Shape::Text,
            "The array whose elements a split makes messages of.",
        ),
        Key::new(
            "lines",
            Shape::Flag,
            "Whether a split makes a message of each line.",
        ),
        Key::new(
            "format",
            Shape::Choice(&["gzip", "deflate", "zstd", "base64", "form"]),
            "What `decode` takes the payload out of.",
        ),
        Key::new(
            "schema",
            Shape::Any,
            "The JSON Schema that `validate` holds the payload to.",
        ),
        Key::new(
            "schema_file",
            Shape::Text,
            "The file of that schema, in JSON or YAML.",
        ),
        Key::new(
            "key",
            Shape::Text,
            "The field by which `dedupe` knows a repeat.",
        ),
        Key::new(
            "window",
            Shape::Duration,
            "For how long `dedupe` remembers a key.",
        ),
        Key::new(
            "header",
            Shape::Text,
            "The header that `tenant` reads; `x-tenant-id` by default.",
        ),
        Key::new(
            "required",
            Shape::Flag,
            "Whether `tenant` fails a message that names none; false by default.",
        ),
        Key::new(
            "tenants",
            Shape::Any,
            "The tenants that are known, each with `active` and `max_payload_bytes`; any by default.",
        ),
        Key::new(
            "reset_timeout",
            Shape::Duration,
            "The longest that a `circuit_breaker` waits between probes of a failing target.",
        ),
        breaker::FAILURE_THRESHOLD,
        breaker::SUCCESS_THRESHOLD,
        breaker::MAX_PROBES,
    ];

    /// Compiles an entry for messages from `receiver`. `None` after an error.
    pub fn read(
        id: &str,
        entry: &Section<'_>,
        receiver: &ReceiverPlan,
        extensions: &Extensions,
    ) -> Option<Self> {
        let custom = extensions.processors.keys().map(String::as_str);
        let names = TYPES.into_iter().chain(custom);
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
                "path" | "lines" => "split",
                "format" => "decode",
                "schema" | "schema_file" => "validate",
                "key" if name == "circuit_breaker" => name,
                "key" | "window" => "dedupe",
                "header" | "required" | "tenants" => "tenant",
                "reset_timeout" | "failure_threshold" | "success_threshold" | "max_probes" => {
                    "circuit_breaker"
                }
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
            "transform" => Kind::Transform(Transform::read(entry, receiver)),
            _ if let Some(custom) = extensions.processors.get(name) => Kind::Custom(custom.clone()),
            "split" => Kind::Split(Split::read(entry)?),
            "decode" => Kind::Decode(entry.require("format", "gzip")?.choice(&Encoding::ALL)?),
            "dedupe" => Kind::Dedupe(Dedupe::read(id, entry)?),
            "tenant" => Kind::Tenant(Tenants::read(entry)?),
            "circuit_breaker" => Kind::CircuitBreaker(breaker::read(entry)),
            #[cfg(feature = "validate")]
            "validate" => Kind::Validate(validate::Validate::read(entry)?.into()),
            _ => {
                setting.error(format!(
                    "this build leaves `{name}` out; build it with the cargo feature of that name"
                ));
                return None;
            }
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
        matches!(self.kind, Kind::Transform(_) | Kind::Custom(_))
            || self.unpacks()
            || self.route_to().is_some()
    }

    fn unpacks(&self) -> bool {
        matches!(self.kind, Kind::Split(_) | Kind::Decode(_))
    }

    fn may_write(&self, field: &Field) -> bool {
        let is_reached = |mapping: &Mapping| match (&mapping.target, field) {
            (Field::Payload(target), Field::Payload(path)) => target.may_overlap(path),
            (Field::Header(name), Field::MqttTopic) => &**name == "mqtt.topic",
            (Field::Property(property), Field::Subject) => *property == Property::Subject,
            (target, _) => target == field,
        };
        matches!(self.kind, Kind::Custom(_))
            || self.unpacks() && matches!(field, Field::Payload(_) | Field::Property(_))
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
            .filter_map(|mapping| mapping.constant()?.as_str())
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
            Kind::Filter(filter) => filter.apply(envelope, work.body, checks),
            Kind::Transform(transform) => transform.apply(envelope, work, checks),
            Kind::Split(split) => split.apply(&self.id, envelope, work),
            Kind::Decode(encoding) => decode::apply(*encoding, envelope, work.limits),
            #[cfg(feature = "validate")]
            Kind::Validate(validate) => validate.apply(envelope, work),
            Kind::Dedupe(dedupe) => dedupe.apply(envelope, work, checks),
            Kind::Tenant(tenants) => tenants.apply(envelope, checks),
            Kind::CircuitBreaker(_) => Ok(Effect::Passes),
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
        Processed::Pass => Effect::Passes,
        Processed::RouteTo(id) => {
            envelope.set_header(ROUTE_OVERRIDE, &*id);
            Effect::Overrides
        }
        Processed::Drop => return Err(Halt::Dropped),
        Processed::Fail(cause) => return Err(Halt::Failed(cause)),
    };
    let (before, after) = (before.payload(), envelope.payload());
    Ok(if std::ptr::eq(before, after) || before == after {
        effect
    } else {
        Effect::ChangesPayload
    })
}
