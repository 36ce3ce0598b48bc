//! A transform. All its mappings read the message as it entered, and then write in order.

use super::mapping::{Held, Mapping, Staging};
use super::{Effect, Halt, Work};
use crate::message::{Envelope, Property, Value, json};
use crate::routing::matching::{Check, Field, describe};
use crate::syntax::Section;

/// More than this is given back after a message.
const KEPT_BYTES_MAX: usize = 256 << 10;

pub(super) struct Transform {
    pub mappings: Box<[Mapping]>,
}

/// The memory that transforms reuse from one message to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    staging: Staging,
    /// For the payload as each mapping finds it.
    json: json::Buffers,
    /// By mapping.
    values: Vec<Result<Held, &'static str>>,
}

impl Scratch {
    /// Gives back the memory that an unusually large value took.
    pub fn trim(&mut self) {
        self.json.trim();
        if self.staging.capacity_bytes() > KEPT_BYTES_MAX {
            *self = Self::default();
        }
    }
}

impl Transform {
    pub fn read(entry: &Section<'_>) -> Self {
        let mappings = entry.list("mappings");
        if mappings.is_empty() {
            entry.error(
                "there are no `mappings`; add some, as in `mappings: [{source: $.region, target: header.region}]`",
            );
        }
        let mappings = mappings
            .iter()
            .filter_map(|item| Mapping::read(&item.section()));
        Self {
            mappings: mappings.collect(),
        }
    }

    pub fn apply(
        &self,
        envelope: &mut Envelope,
        work: &mut Work<'_, '_>,
        mut checks: Option<&mut Vec<Check>>,
    ) -> Result<Effect, Halt> {
        let Scratch {
            staging,
            json,
            values,
        } = work.scratch;
        let within_limit = |size_bytes| {
            (size_bytes <= work.limits.max_message_bytes)
                .then_some(())
                .ok_or(Halt::TooLarge)
        };
        staging.bytes.clear();
        values.clear();
        for mapping in &self.mappings {
            values.push(mapping.stage(envelope, work.json, staging));
            within_limit(staging.bytes.len())?;
        }

        let mut payload = None;
        for (mapping, held) in self.mappings.iter().zip(values.drain(..)) {
            let written = held.and_then(|held| {
                let value = held.value(&staging.bytes);
                // The limit on depth is for what is read.
                let mut json = json::Document::new(json, usize::MAX);
                write(&mapping.target, value, envelope, &mut payload, &mut json)?;
                Ok(value)
            });
            if let Some(checks) = &mut checks {
                checks.push(Check {
                    test: mapping.name.clone(),
                    saw: written.map_or_else(String::from, |value| describe(Some(value))),
                    holds: written.is_ok(),
                });
            }
            if let (Err(cause), true) = (written, mapping.is_required) {
                let name = &mapping.name;
                return Err(Halt::Failed(format!(
                    "the required mapping of {name} fails: {cause}"
                )));
            }
            within_limit(payload.as_ref().map_or(0, Vec::len))?;
        }
        let Some(payload) = payload else {
            return Ok(Effect::of("passes it on with the same payload"));
        };
        *envelope = envelope.with_payload(payload);
        Ok(Effect {
            verdict: "passes it on with a changed payload",
            changed_payload: true,
        })
    }
}

/// Writes one value. `payload` is the changed payload, once there is one.
fn write(
    target: &Field,
    value: Value<'_>,
    envelope: &mut Envelope,
    payload: &mut Option<Vec<u8>>,
    json: &mut json::Document<'_>,
) -> Result<(), &'static str> {
    match (target, value) {
        (Field::Header(name), _) => envelope.set_header(name, value),
        (Field::Subject, _) => envelope.set_property(Property::Subject, value),
        (Field::Payload(path), Value::Json(text) | Value::Text(text) | Value::Bytes(text)) => {
            let current = payload.as_deref().unwrap_or(envelope.payload());
            *payload = Some(if path.is_root() {
                text.to_vec()
            } else {
                json::splice(json, current, path, text)?
            });
        }
        _ => unreachable!("a mapping has no other target, and stages a payload's value as bytes"),
    }
    Ok(())
}
