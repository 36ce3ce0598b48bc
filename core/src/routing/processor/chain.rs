//! The processors of one route, in order, and the override that they may leave.

use std::sync::Arc;
use std::time::Duration;

use super::effect::{Effect, Halt, ROUTE_OVERRIDE, Work};
use super::split::SPLIT_ANNOTATION;
use super::{Kind, Processor};
use crate::message::{Envelope, Limits, Reason, ReasonCode, excerpt};
use crate::routing::admission::over_limit;
use crate::routing::matching::{Digits, Field, text_of};
use crate::routing::{Binding, Trace};
use crate::syntax::Setting;

/// A route's `processors`. The default has none.
#[derive(Default)]
pub struct Chain {
    processors: Vec<Arc<Processor>>,
    /// The route's bindings with their positions, sorted by id. Empty if nothing can override.
    bindings: Vec<(Box<str>, u32)>,
    changes_messages: bool,
    unpacks: bool,
}

/// Where a message goes on.
pub(crate) enum Next {
    Resolver,
    /// At this position, with a new payload.
    Processor(usize),
    /// As these messages.
    Split(Vec<Envelope>),
}

impl Chain {
    /// Joins processors, each with the item that lists it, for a route with these bindings.
    pub(crate) fn new(
        listed: Vec<(&Setting<'_>, Arc<Processor>)>,
        bindings: &[Arc<Binding>],
    ) -> Self {
        let mut chain = Self {
            processors: listed
                .iter()
                .map(|(_, processor)| processor.clone())
                .collect(),
            bindings: Vec::new(),
            unpacks: listed.iter().any(|(_, processor)| processor.unpacks()),
            changes_messages: listed
                .iter()
                .any(|(_, processor)| processor.changes_messages()),
        };
        if chain.may_write(&Field::Header(ROUTE_OVERRIDE.into())) {
            let ids = bindings.iter().map(|binding| binding.id.as_str().into());
            chain.bindings = ids.zip(0..).collect();
            chain.bindings.sort_unstable();
        }
        for (position, (item, processor)) in listed.iter().enumerate() {
            let is_repeated = listed[..position]
                .iter()
                .any(|(_, earlier)| earlier.id == processor.id);
            if is_repeated && matches!(processor.kind, Kind::Split(_) | Kind::Dedupe(_)) {
                item.error(format!(
                    "the processor {} is listed twice; give each step a processor of its own",
                    item.shown()
                ));
            }
            let ids = processor.known_overrides();
            for id in ids.filter(|id| chain.position(id.as_bytes()).is_none()) {
                item.warn(format!(
                    "the processor {} routes to {}, which is not among the route's `bindings`, so that is ignored; add it there",
                    item.shown(),
                    excerpt(id.as_bytes())
                ));
            }
        }
        chain
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.processors.is_empty()
    }

    /// Whether a message may come out other than it went in.
    pub(crate) fn changes_messages(&self) -> bool {
        self.changes_messages
    }

    /// Whether it splits or decodes.
    pub(crate) fn unpacks(&self) -> bool {
        self.unpacks
    }

    /// The longest wait between probes, if a `circuit_breaker` gives one.
    pub(crate) fn reset_timeout(&self) -> Option<Duration> {
        self.processors
            .iter()
            .find_map(|processor| match processor.kind {
                Kind::CircuitBreaker(timeout) => timeout,
                _ => None,
            })
    }

    pub(crate) fn splits(&self) -> bool {
        self.processors
            .iter()
            .any(|processor| matches!(processor.kind, Kind::Split(_)))
    }

    /// The position of the first processor for a message, which may have come out of a split.
    #[inline]
    pub(crate) fn start_for(&self, envelope: &Envelope) -> usize {
        let split = self
            .unpacks
            .then(|| envelope.annotation(SPLIT_ANNOTATION)?.as_str())
            .flatten();
        let position = split.and_then(|id| {
            self.processors
                .iter()
                .position(|processor| processor.id == id)
        });
        position.map_or(0, |position| position + 1)
    }

    /// Whether `field` may have another value afterwards.
    pub(crate) fn may_write(&self, field: &Field) -> bool {
        self.processors
            .iter()
            .any(|processor| processor.may_write(field))
    }

    /// Whether an override may name this binding.
    pub(crate) fn may_select(&self, binding_id: &str) -> bool {
        self.processors
            .iter()
            .any(|processor| processor.may_select(binding_id))
    }

    /// Runs the processors from position `start`. If one changes the payload, `work.body` is stale:
    /// then this stops, and returns where to go on with a new one.
    pub(crate) fn run(
        &self,
        start: usize,
        envelope: &mut Envelope,
        work: &mut Work<'_, '_>,
        mut trace: Option<&mut Trace>,
    ) -> Result<Next, Reason> {
        for (position, processor) in self.processors.iter().enumerate().skip(start) {
            let mut checks = Vec::new();
            let result = processor.apply(envelope, work, trace.is_some().then_some(&mut checks));
            let result = result
                .and_then(|effect| {
                    if processor.changes_messages() {
                        check_limits(envelope, work.limits)?;
                    }
                    Ok(effect)
                })
                .map_err(|halt| reason(&processor.id, halt, work.limits));
            if let Some(trace) = &mut trace {
                let verdict = result
                    .as_ref()
                    .map_or_else(Reason::to_string, Effect::describe);
                trace.push("processor", &processor.id, checks, verdict);
            }
            match result? {
                Effect::ChangesPayload => return Ok(Next::Processor(position + 1)),
                Effect::Splits(pieces) => return Ok(Next::Split(pieces)),
                _ => {}
            }
        }
        Ok(Next::Resolver)
    }

    /// Removes the override from a message. It is the position of a binding, or else, for display,
    /// a name that the route does not have.
    pub(crate) fn take_override(&self, envelope: &mut Envelope) -> Option<Result<u32, String>> {
        if self.bindings.is_empty() {
            return None;
        }
        let is_override = |name: &[u8]| name.eq_ignore_ascii_case(ROUTE_OVERRIDE.as_bytes());
        let (_, value) = envelope
            .headers()
            .filter(|(name, _)| is_override(name))
            .last()?;
        let mut digits = Digits::default();
        let id = text_of(value, &mut digits).unwrap_or_default();
        let position = self.position(id).ok_or_else(|| excerpt(id));
        envelope.retain_headers(|name| !is_override(name));
        Some(position)
    }

    fn position(&self, id: &[u8]) -> Option<u32> {
        let found = self
            .bindings
            .binary_search_by(|(known, _)| known.as_bytes().cmp(id));
        Some(self.bindings[found.ok()?].1)
    }
}

/// The override is left out, as it is never sent.
fn check_limits(envelope: &mut Envelope, limits: &Limits) -> Result<(), Halt> {
    let is_too_large = |envelope: &Envelope| envelope.size_bytes() > limits.max_message_bytes;
    let sent = |name: &[u8]| !name.eq_ignore_ascii_case(ROUTE_OVERRIDE.as_bytes());
    if is_too_large(envelope) {
        // What was replaced still takes room, but does not count.
        *envelope = envelope.with_payload(envelope.payload().to_vec());
        let unsent_bytes = envelope.header(ROUTE_OVERRIDE).map_or(0, |id| {
            ROUTE_OVERRIDE.len() + id.as_str().map_or(0, str::len)
        });
        if envelope.size_bytes() > limits.max_message_bytes + unsent_bytes {
            return Err(Halt::TooLarge);
        }
    }
    if envelope.headers().filter(|(name, _)| sent(name)).count() > limits.max_headers {
        return Err(Halt::TooManyHeaders);
    }
    Ok(())
}

fn reason(id: &str, halt: Halt, limits: &Limits) -> Reason {
    match halt {
        Halt::Dropped => Reason::new(
            ReasonCode::Filtered,
            ["processor \"", id, "\" drops it"].concat(),
        ),
        Halt::Failed(cause) => Reason::new(
            ReasonCode::ProcessorError,
            format!("processor {id:?}: {cause}"),
        ),
        Halt::Flawed(flaw) => reason(id, Halt::Other(limits.reason_for(flaw)), limits),
        Halt::Other(Reason { code, detail }) => {
            Reason::new(code, format!("processor {id:?}: {detail}"))
        }
        Halt::TooLarge => over_limit(
            &format!("processor {id:?} gives the message too many bytes"),
            "max_message_bytes",
            limits.max_message_bytes,
        ),
        Halt::TooManyHeaders => over_limit(
            &format!("processor {id:?} gives the message too many headers"),
            "max_headers",
            limits.max_headers,
        ),
    }
}
