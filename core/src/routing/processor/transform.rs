//! A transform. All its mappings read the message as it entered, and then write in order.

use super::effect::{Effect, Halt, ROUTE_OVERRIDE, Work};
use super::mapping::{Mapping, Supply};
use super::staging::{Cause, Scratch};
use crate::message::json::Revision;
use crate::message::{Envelope, Value};
use crate::ports::ReceiverPlan;
use crate::routing::matching::{Check, Field, describe};
use crate::syntax::Section;

pub(super) struct Transform {
    pub mappings: Box<[Mapping]>,
}

impl Transform {
    pub fn read(entry: &Section<'_>, receiver: &ReceiverPlan) -> Self {
        let mappings = entry.list("mappings");
        if mappings.is_empty() {
            entry.error("there are no `mappings`; add some, as in `mappings: [{source: $.region, target: header.region}]`");
        }
        let mappings = mappings
            .iter()
            .filter_map(|item| Mapping::read(&item.section(), receiver));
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
        let bytes_max = work.limits.max_message_bytes;
        let within_limit = |size_bytes| {
            (size_bytes <= bytes_max)
                .then_some(())
                .ok_or(Halt::TooLarge)
        };
        work.scratch.staging.bytes.clear();
        work.scratch.values.clear();
        for mapping in &self.mappings {
            let staged = mapping.stage(envelope, work.body, &mut work.scratch.staging);
            if let Some(checks) = &mut checks {
                let inputs = match &mapping.supply {
                    Supply::Expression(expression) => expression.inputs(envelope, work.body),
                    _ => String::new(),
                };
                checks.push(Check {
                    test: mapping.name.clone(),
                    saw: inputs,
                    holds: false,
                });
            }
            work.heed_flaw()?;
            work.scratch.values.push(staged);
            within_limit(work.scratch.staging.bytes.len())?;
        }

        let Scratch {
            staging,
            json,
            values,
        } = work.scratch;
        let mut revision = Revision::new(work.body, json);
        for (position, (mapping, staged)) in self.mappings.iter().zip(values.iter_mut()).enumerate()
        {
            let value = staged
                .as_ref()
                .map(|held| held.as_ref().map(|held| held.value(&staging.bytes)));
            let written = value.map_err(Cause::clone).and_then(|value| {
                Ok(write(&mapping.target, value, envelope, &mut revision).map(|()| value)?)
            });
            if let Some(Check { saw, holds, .. }) =
                checks.as_mut().map(|checks| &mut checks[position])
            {
                let result = written.clone().map_or_else(String::from, |value| {
                    value.map_or("removed".into(), |_| describe(value))
                });
                (*saw, *holds) = (
                    if saw.is_empty() {
                        result
                    } else {
                        format!("{saw}, giving {result}")
                    },
                    written.is_ok(),
                );
            }
            if let Err(cause) = written {
                *staged = Err(cause);
            }
            within_limit(revision.size_bytes())?;
        }
        for (mapping, cause) in self.mappings.iter().zip(values.iter()) {
            let Err(cause) = cause else { continue };
            let is_made_good = || {
                (self.mappings.iter().zip(values.iter()))
                    .any(|(other, value)| other.target == mapping.target && value.is_ok())
            };
            if let Some(consequence) = consequence(mapping, is_made_good, envelope, &mut revision) {
                let failure = Halt::Failed(format!(
                    "the {}mapping of {} fails: {cause}{}",
                    consequence.0, mapping.name, consequence.1
                ));
                return Err(blame_payload(mapping, envelope, work).unwrap_or(failure));
            }
        }
        match revision
            .finish(envelope)
            .map_err(|cause| Halt::Failed(cause.into()))?
        {
            true => Ok(Effect::ChangesPayload),
            false => Ok(Effect::KeepsPayload),
        }
    }
}

/// What is said before and after the failure of `mapping`, if that stops the message. It does unless the target is
/// sure to be without the publisher's value.
fn consequence(
    mapping: &Mapping,
    is_made_good: impl FnOnce() -> bool,
    envelope: &mut Envelope,
    revision: &mut Revision<'_, '_>,
) -> Option<(&'static str, &'static str)> {
    if mapping.is_required == Some(true) {
        return Some(("required ", ""));
    }
    let is_clear = is_made_good()
        || match &mapping.target {
            // A publisher's is stripped on arrival.
            Field::Header(name) if &**name == ROUTE_OVERRIDE => true,
            Field::Payload(path) if path.is_root() => envelope.payload().is_empty(),
            target if mapping.is_required == Some(false) => {
                write(target, None, envelope, revision).is_ok()
            }
            Field::Payload(path) => revision.lacks(envelope, path),
            target => target.value_outside_payload(envelope).is_none(),
        };
    let fix = ", so its target could keep the publisher's value; give it a `default`, or `required: false` to have the target removed";
    (!is_clear).then_some(("", fix))
}

/// A payload that cannot be read is the better reason.
fn blame_payload(mapping: &Mapping, envelope: &Envelope, work: &mut Work<'_, '_>) -> Option<Halt> {
    mapping.target.exists(envelope, work.body);
    work.heed_flaw().err()
}

/// Writes one value, or removes the target.
fn write(
    target: &Field,
    value: Option<Value<'_>>,
    envelope: &mut Envelope,
    revision: &mut Revision<'_, '_>,
) -> Result<(), &'static str> {
    match (target, value) {
        (Field::Header(name), Some(value)) => envelope.set_header(name, value),
        (Field::Header(name), None) => envelope.remove_header(name),
        (Field::Property(property), Some(value)) => envelope.set_property(*property, value),
        (Field::Property(property), None) => envelope.remove_property(*property),
        (
            Field::Payload(path),
            Some(Value::Json(text) | Value::Text(text) | Value::Bytes(text)),
        ) => revision.set(envelope, path, text)?,
        (Field::Payload(path), None) => revision.remove(envelope, path)?,
        _ => unreachable!("a mapping has no other target, and stages a payload's value as bytes"),
    }
    Ok(())
}
