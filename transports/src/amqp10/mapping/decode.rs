//! From an encoded message to an envelope over the same bytes.

use shardbridge_core::message::envelope::Draft;
use shardbridge_core::message::{Envelope, Limits, Property, Reason, ReasonCode, Value};
use shardbridge_core::ports::Fault;

use super::item::code::{BINARY, LIST, MAP, NULL, STRING, SYMBOL};
use super::item::{Item, Members};
use super::lifetime::Lifetime;
use super::section::Section;
use super::{
    Dialect, MORE_ROUTING_KEYS, PropertySet, SLOTS, Slot, Wire, annotation, body, is_bookkeeping,
    json,
};
use crate::common::carrier;

/// Up to this many entries of a map are read even over `max_headers`, so that a redrive can work.
const ENTRIES_READ_MIN: usize = 1 << 16;
/// The start of the year 9999. Service Bus says "never" with a time in it.
const NEVER_MS: i128 = 253_370_764_800_000;

/// A received message.
pub struct Decoded {
    /// The message. If it cannot be read, the payload is all of its bytes.
    pub envelope: Envelope,
    /// Why it cannot be routed.
    pub fault: Option<Fault>,
    /// How many fields were re-encoded or left out.
    pub adapted: u64,
}

/// Reads a message that came from the address `source`.
pub fn decode(
    message: Wire,
    source: &str,
    unix_ms: u64,
    limits: &Limits,
    dialect: &Dialect,
) -> Decoded {
    let (size_bytes, bytes_max) = (message.len(), limits.max_message_bytes);
    let mut decoder = Decoder {
        unix_ms,
        entries_max: ENTRIES_READ_MIN.max(limits.max_headers.saturating_add(Property::ALL.len())),
        ..Decoder::default()
    };
    decoder.lifetime.note_address(source);
    let built = Envelope::build(message.clone(), |draft| {
        draft.source(source.as_bytes());
        decoder.fill(draft, dialect)
    });
    let (envelope, reason) = match built {
        Ok(envelope) if size_bytes <= bytes_max => (envelope, None),
        Ok(envelope) => {
            let detail = format!(
                "the message has {size_bytes} bytes, over the limit of {bytes_max}; raise `bridge.limits.max_message_bytes`"
            );
            (envelope, Some(Reason::new(ReasonCode::TooLarge, detail)))
        }
        Err(reason) => {
            let mut raw = Envelope::new(message);
            raw.set_source(source);
            (raw, Some(reason))
        }
    };
    Decoded {
        envelope,
        fault: reason.map(|reason| Fault {
            reason,
            payload: None,
        }),
        adapted: decoder.adapted,
    }
}

#[derive(Default)]
struct Decoder {
    unix_ms: u64,
    entries_max: usize,
    /// The properties that have a value. A header that would carry a second one stays a header.
    taken: PropertySet,
    is_durable: bool,
    lifetime: Lifetime,
    adapted: u64,
    scratch: Vec<u8>,
}

impl Decoder {
    fn fill(&mut self, draft: &mut Draft<'_>, dialect: &Dialect) -> Result<(), Reason> {
        let frame = draft.frame();
        let (mut rest, mut body, mut previous) = (frame, 0..0, None);
        while !rest.is_empty() {
            let start = frame.len() - rest.len();
            let (section, item) = Section::read(&mut rest).ok_or_else(|| malformed("sections"))?;
            let is_body = matches!(section, Section::Data | Section::Sequence | Section::Value);
            let is_in_order = if previous == Some(section) {
                matches!(section, Section::Data | Section::Sequence)
            } else {
                previous.is_none_or(|previous| (previous as u8) < section as u8)
                    && (!is_body || body.is_empty())
            };
            if !is_in_order {
                let detail = "its sections are repeated or out of order";
                return Err(Reason::new(ReasonCode::Malformed, detail));
            }
            previous = Some(section);
            if is_body {
                let first = if body.is_empty() { start } else { body.start };
                body = first..frame.len() - rest.len();
            } else if item.kind() != NULL {
                self.fill_section(draft, section, item)?;
            }
        }
        let is_encoded = body::fill(draft, &frame[body]).ok_or_else(|| malformed("body"))?;
        self.adapted += u64::from(is_encoded);
        if self.taken.insert(Property::Durable) {
            let is_durable = self.is_durable || dialect.is_always_durable;
            draft.property(Property::Durable, is_durable.into());
        }
        if let Some(end_ms) = self.lifetime.end_ms(self.unix_ms, dialect) {
            draft.property(Property::ExpiresAt, Value::Int(end_ms));
        }
        Ok(())
    }

    fn fill_section(
        &mut self,
        draft: &mut Draft<'_>,
        section: Section,
        item: Item<'_>,
    ) -> Result<(), Reason> {
        let is_list = matches!(section, Section::Header | Section::Properties);
        let members = (item.members())
            .filter(|_| item.kind() == if is_list { LIST } else { MAP })
            .filter(|members| members.count <= item.data.len())
            .ok_or_else(|| malformed("sections"))?;
        if members.count / 2 > self.entries_max {
            let detail = format!(
                "the message has {} headers, and is {}; see `bridge.limits.max_headers`",
                members.count / 2,
                Reason::UNDECODED
            );
            return Err(Reason::new(ReasonCode::TooLarge, detail));
        }
        let (read, part) = match section {
            Section::Header => (self.fill_header(draft, members), "header"),
            Section::Properties => (self.fill_properties(draft, members), "properties"),
            Section::MessageAnnotations => (self.fill_annotations(draft, item), "annotations"),
            Section::ApplicationProperties => {
                (self.fill_headers(draft, item), "application properties")
            }
            Section::Footer => {
                draft.annotation(annotation::FOOTER, Value::Bytes(item.raw));
                return Ok(());
            }
            // Delivery annotations are for one hop.
            _ => return Ok(()),
        };
        read.ok_or_else(|| malformed(part))
    }

    fn fill_header(&mut self, draft: &mut Draft<'_>, mut fields: Members<'_>) -> Option<()> {
        if let Some(durable) = take_field(&mut fields)? {
            self.is_durable = durable.scalar(&mut self.scratch)? == Value::Bool(true);
        }
        if let Some(priority) = take_field(&mut fields)? {
            self.taken.insert(Property::Priority);
            draft.property(Property::Priority, Value::Int(priority.integer()?));
        }
        if let Some(ttl) = take_field(&mut fields)? {
            match u32::try_from(ttl.integer()?).ok()? {
                0 => draft.annotation(annotation::IMMEDIATE, Value::Null),
                // How Service Bus says "longer than this field can tell".
                u32::MAX => {}
                left_ms => {
                    self.taken.insert(Property::ExpiresAt);
                    self.lifetime.ttl_ms = Some(left_ms);
                }
            }
        }
        Some(())
    }

    fn fill_properties(&mut self, draft: &mut Draft<'_>, mut fields: Members<'_>) -> Option<()> {
        for slot in SLOTS {
            let Some(field) = take_field(&mut fields)? else {
                continue;
            };
            let is_variable = matches!(field.kind(), STRING | SYMBOL | BINARY);
            let text = || is_variable.then(|| Value::text_or_bytes(field.data));
            let mut digits = Vec::new();
            let (property, value) = match slot {
                Slot::Id(property, _) if is_variable => (property, field.scalar(&mut digits)?),
                Slot::Id(property, original) => {
                    field.scalar(&mut self.scratch)?.write_text(&mut digits);
                    draft.annotation(original, Value::Bytes(field.raw));
                    (property, Value::Text(&digits))
                }
                Slot::UserId => (Property::UserId, text()?),
                Slot::String(property) | Slot::Symbol(property) => (property, text()?),
                Slot::CreationTime => (Property::Timestamp, Value::Int(field.integer()?)),
                Slot::AbsoluteExpiry => {
                    // JMS says "never" with 0.
                    if let end_ms @ 1..NEVER_MS = field.integer()? {
                        self.taken.insert(Property::ExpiresAt);
                        self.lifetime.absolute_ms = Some(end_ms);
                    }
                    continue;
                }
                Slot::StringHeader(name) | Slot::NumberHeader(name) => {
                    draft.header(name, field.scalar(&mut self.scratch)?);
                    continue;
                }
            };
            self.taken.insert(property);
            draft.property(property, value);
        }
        Some(())
    }

    /// RabbitMQ moves AMQP 0-9-1's `x-` headers here, so rules must be able to see these.
    fn fill_annotations(&mut self, draft: &mut Draft<'_>, map: Item<'_>) -> Option<()> {
        let (mut entries, mut has_headers) = (map.members()?, false);
        while entries.count > 0 {
            let (key, item) = entries.take_entry()?;
            match name_of(key) {
                None | Some(MORE_ROUTING_KEYS) => self.adapted += 1,
                Some(name) if is_bookkeeping(name) => {}
                Some(name) => {
                    let value = json::header_value(item, &mut self.scratch)?;
                    self.adapted += u64::from(is_left_encoded(item, value));
                    self.lifetime.note_header(name);
                    draft.header(name, value);
                    has_headers = true;
                }
            }
        }
        if has_headers {
            draft.annotation(annotation::ANNOTATIONS, Value::Bytes(map.raw));
        }
        Some(())
    }

    fn fill_headers(&mut self, draft: &mut Draft<'_>, map: Item<'_>) -> Option<()> {
        let (mut entries, mut is_canonical) = (map.members()?, true);
        while entries.count > 0 {
            let (key, item) = entries.take_entry()?;
            let (name, value) = (name_of(key)?, json::header_value(item, &mut self.scratch)?);
            let carried = carrier::property(name)
                .and_then(|property| Some((property, carrier::typed(property, value)?)));
            match carried {
                Some((property, value)) if self.taken.insert(property) => {
                    draft.property(property, value)
                }
                _ => {
                    self.lifetime.note_header(name);
                    draft.header(name, value);
                    is_canonical &= item.is_canonical(value);
                    self.adapted += u64::from(is_left_encoded(item, value));
                }
            }
        }
        if !is_canonical {
            draft.annotation(annotation::HEADERS, Value::Bytes(map.raw));
        }
        Some(())
    }
}

/// A list's next field, unless it is null or left off. The outer `None` means unreadable.
#[inline]
fn take_field<'a>(fields: &mut Members<'a>) -> Option<Option<Item<'a>>> {
    if fields.count == 0 {
        return Some(None);
    }
    Some(Some(fields.take()?).filter(|field| field.kind() != NULL))
}

#[inline]
fn name_of(key: Item<'_>) -> Option<&[u8]> {
    let is_text = matches!(key.kind(), STRING | SYMBOL) && std::str::from_utf8(key.data).is_ok();
    is_text.then_some(key.data)
}

fn is_left_encoded(item: Item<'_>, value: Value<'_>) -> bool {
    matches!(value, Value::Bytes(_)) && item.kind() != BINARY
}

#[cold]
fn malformed(part: &str) -> Reason {
    let detail = format!("its {part} cannot be read as AMQP 1.0");
    Reason::new(ReasonCode::Malformed, detail)
}
