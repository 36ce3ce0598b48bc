//! `dedupe`: names the key by which a message may be a repeat.

use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::claim::Claim;
use super::effect::{Effect, Halt, Work};
use crate::message::Envelope;
use crate::routing::matching::{Check, Digits, Field, describe, text_of};
use crate::syntax::Section;

const WINDOW_MAX: Duration = Duration::from_secs(366 * 24 * 3600);

pub(super) struct Dedupe {
    key: Field,
    written: String,
    /// Keeps its keys apart from those of others, and from its own under another `key`.
    seed: u64,
    window: Duration,
}

impl Dedupe {
    pub fn read(id: &str, entry: &Section<'_>) -> Option<Self> {
        let (key, window) = (entry.require("key", "$.id"), entry.require("window", "10m"));
        let field = key.as_ref().and_then(Field::read);
        let span = window.as_ref()?.duration()?;
        if span.is_zero() || span > WINDOW_MAX {
            window?.error(
                "`window` must be more than 0 and at most a year; write a time such as `10m`",
            );
            return None;
        }
        Some(Self {
            seed: xxh3_64(format!("{id} {field:?}").as_bytes()),
            key: field?,
            written: key?.shown(),
            window: span,
        })
    }

    /// A message without the key is a repeat of nothing.
    pub fn apply(
        &self,
        envelope: &Envelope,
        work: &mut Work<'_, '_>,
        checks: Option<&mut Vec<Check>>,
    ) -> Result<Effect, Halt> {
        let (value, mut digits) = (self.key.value(envelope, work.body), Digits::default());
        let text = value
            .and_then(|value| text_of(value, &mut digits))
            .filter(|text| !text.is_empty());
        let key = text.map(|text| xxh3_128_with_seed(text, self.seed));
        if let Some(checks) = checks {
            checks.push(Check {
                test: format!("has the key {}", self.written),
                saw: describe(value),
                holds: key.is_some(),
            });
        }
        work.heed_flaw()?;
        work.claims.extend(key.map(|key| Claim {
            key,
            window: self.window,
        }));
        Ok(key.map_or(Effect::Passes, |_| Effect::Claims))
    }
}
