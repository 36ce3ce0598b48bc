//! `tenant`: holds each message to what its tenant is allowed.

use std::collections::HashMap;

use super::effect::{Effect, Halt};
use crate::message::{Envelope, Value, excerpt};
use crate::routing::matching::{Check, Digits, describe, text_of};
use crate::syntax::{Key, Section, Shape};

#[rustfmt::skip]
const TERMS: &[Key] = &[
    Key::new("active", Shape::Flag, "Whether its messages pass; true by default."),
    Key::new("max_payload_bytes", Shape::Size, "Its largest payload; no limit by default, or with 0."),
    Key::new("max_in_flight", Shape::Ignored, "holding one tenant back would reorder the source; give it a route of its own, with `policy.max_in_flight`"),
];

pub(super) struct Tenants {
    header: String,
    is_required: bool,
    /// `None` admits any tenant.
    listed: Option<HashMap<Box<[u8]>, Terms>>,
}

struct Terms {
    is_active: bool,
    payload_bytes_max: u64,
}

impl Tenants {
    pub fn read(entry: &Section<'_>) -> Option<Self> {
        let setting = entry.get("header");
        let header = setting
            .as_ref()
            .map_or(Some("x-tenant-id"), |name| name.text())?;
        if header.is_empty() || header.to_ascii_lowercase().starts_with("x-bridge.") {
            setting?.error(
                "`header` must name one of the publisher's headers, as in `header: x-tenant-id`",
            );
            return None;
        }
        let listed = entry.get("tenants").map(|tenants| {
            let all = Vec::from_iter(tenants.section().entries());
            HashMap::from_iter(
                all.iter()
                    .map(|it| (it.name.as_bytes().into(), Terms::read(&it.section()))),
            )
        });
        Some(Self {
            header: header.into(),
            is_required: entry.get("required").and_then(|flag| flag.flag()) == Some(true),
            listed,
        })
    }

    pub fn apply(
        &self,
        envelope: &Envelope,
        checks: Option<&mut Vec<Check>>,
    ) -> Result<Effect, Halt> {
        // Another letter case must not get a message past its tenant's terms.
        let value = envelope.header_in_any_case(&self.header);
        let verdict = self.judge(value, envelope.payload().len() as u64);
        if let Some(checks) = checks {
            checks.push(Check {
                test: format!(
                    "its tenant, in {}, may send it",
                    excerpt(self.header.as_bytes())
                ),
                saw: describe(value),
                holds: verdict.is_ok(),
            });
        }
        verdict.map(|()| Effect::Passes).map_err(Halt::Failed)
    }

    fn judge(&self, value: Option<Value<'_>>, payload_bytes: u64) -> Result<(), String> {
        let (header, mut digits) = (|| excerpt(self.header.as_bytes()), Digits::default());
        let id = match value {
            Some(Value::Float(number)) if number.fract() != 0.0 => None,
            Some(Value::Bool(_) | Value::Json(_)) => None,
            value => Some(
                value
                    .and_then(|value| text_of(value, &mut digits))
                    .unwrap_or_default(),
            ),
        };
        let id = id
            .ok_or_else(|| format!("the header {} is neither text nor a whole number", header()))?;
        let terms = match &self.listed {
            _ if id.is_empty() && self.is_required => {
                return Err(format!("it names no tenant in the header {}", header()));
            }
            Some(listed) if !id.is_empty() => listed.get(id),
            _ => return Ok(()),
        };
        let flaw = match terms {
            None => "is not among `tenants`".into(),
            Some(terms) if !terms.is_active => "is not `active`".into(),
            Some(Terms {
                payload_bytes_max: most @ 1..,
                ..
            }) if payload_bytes > *most => {
                format!("may send {most} bytes, and the payload has {payload_bytes}")
            }
            Some(_) => return Ok(()),
        };
        Err(format!("the tenant {} {flaw}", excerpt(id)))
    }
}

impl Terms {
    fn read(terms: &Section<'_>) -> Self {
        terms.check_keys(TERMS);
        let size = terms.get("max_payload_bytes");
        Self {
            is_active: terms.get("active").and_then(|flag| flag.flag()) != Some(false),
            payload_bytes_max: size.and_then(|size| size.size(0..=1 << 30)).unwrap_or(0),
        }
    }
}
