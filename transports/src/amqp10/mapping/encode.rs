//! From an envelope to a message that the peer has no knowable reason to refuse.

use std::collections::{BTreeSet, HashMap};

use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use smallvec::SmallVec;

use super::item::code::*;
use super::item::{Item, Members};
use super::put::{Compound, put_fixed, put_value, put_variable};
use super::section::Section;
use super::{Dialect, PropertySet, SLOTS, Slot, Wire, annotation, body, is_bookkeeping, json};
use crate::common::carrier;

/// Room for the sections before an ordinary message's body.
const PROPERTIES_BYTES_USUAL: usize = 384;
/// Among so few headers, comparing each pair of names is faster than hashing them.
const COMPARED_HEADERS_MAX: usize = 16;

/// The encoded message, and how many of its fields were re-encoded or left out.
pub fn encode(envelope: &Envelope, unix_ms: u64, dialect: &Dialect) -> Result<(Wire, u64), Reason> {
    let mut encoder = Encoder {
        envelope,
        dialect,
        out: Vec::with_capacity(envelope.payload().len() + PROPERTIES_BYTES_USUAL),
        headers: envelope.headers().collect(),
        placed: PropertySet::default(),
        adapted: 0,
        scratch: Vec::new(),
    };
    let value_code = body::value_code(envelope);
    if value_code == Some(STRING) {
        encoder.placed.insert(Property::PayloadIsText);
    }
    encoder.put_header(unix_ms);
    encoder.put_annotations();
    encoder.put_properties();
    encoder.put_application_properties();
    let (mut out, mut adapted) = (encoder.out, encoder.adapted);
    if out.len() > dialect.properties_bytes_max {
        let detail = format!(
            "the headers and properties have {} bytes, and the target takes {}; remove some with a processor",
            out.len(),
            dialect.properties_bytes_max
        );
        return Err(Reason::new(ReasonCode::TooLarge, detail));
    }
    adapted += u64::from(!body::put(&mut out, envelope, value_code));
    if let Some(footer) = original(envelope, annotation::FOOTER) {
        Section::Footer.begin(&mut out);
        out.extend_from_slice(footer.raw);
    }
    Ok((out.into(), adapted))
}

struct Encoder<'a> {
    envelope: &'a Envelope,
    dialect: &'a Dialect,
    out: Vec<u8>,
    /// The headers that have found no place yet.
    headers: SmallVec<[(&'a [u8], Value<'a>); 16]>,
    /// The properties that have. The others are carried.
    placed: PropertySet,
    adapted: u64,
    scratch: Vec<u8>,
}

impl Encoder<'_> {
    fn put_header(&mut self, unix_ms: u64) {
        let (envelope, out) = (self.envelope, &mut self.out);
        Section::Header.begin(out);
        let list = Compound::begin(out, LIST);
        let is_transient = envelope.property(Property::Durable) == Some(false.into());
        out.push(if is_transient { FALSE } else { TRUE });
        self.placed.insert(Property::Durable);
        let priority = envelope.property(Property::Priority);
        match priority.and_then(|value| u8::try_from(value.as_u64()?).ok()) {
            Some(priority) => {
                out.extend([UBYTE, priority]);
                self.placed.insert(Property::Priority);
            }
            None => out.push(NULL),
        }
        let ttl_ms = match envelope.property(Property::ExpiresAt) {
            Some(Value::Int(end_ms)) => {
                u32::try_from(end_ms.saturating_sub(unix_ms.into()).max(1)).ok()
            }
            _ if self.dialect.is_ttl_only => None,
            _ => envelope.annotation(annotation::IMMEDIATE).map(|_| 0),
        };
        match ttl_ms.filter(|ttl_ms| *ttl_ms < u32::MAX) {
            Some(ttl_ms) => {
                put_fixed(out, UINT, ttl_ms.to_be_bytes());
                self.placed.insert(Property::ExpiresAt);
            }
            None => out.push(NULL),
        }
        list.end(out, 3);
    }

    /// Puts back the headers that came as message annotations.
    fn put_annotations(&mut self) {
        let Some(mut originals) = original_entries(self.envelope, annotation::ANNOTATIONS) else {
            return;
        };
        let section = Open::begin(&mut self.out, Section::MessageAnnotations, MAP);
        let mut count = 0;
        let names = self.headers.iter().map(|(name, _)| *name);
        let mut unplaced: BTreeSet<(&[u8], usize)> = names.zip(0..).collect();
        while let Some((key, item)) = originals.take_entry() {
            let mut of_name = unplaced.range((key.data, 0)..(key.data, usize::MAX));
            // The standard reserves other names, and RabbitMQ 4 refuses them. They go as application properties.
            let is_free =
                key.data.starts_with(b"x-") && key.data.is_ascii() && !is_bookkeeping(key.data);
            if let Some(&(name, position)) = of_name.next().filter(|_| is_free) {
                unplaced.remove(&(name, position));
                let (_, value) = self.headers[position];
                put_variable(&mut self.out, SYMBOL, name);
                self.put_header_value(value, Some(item));
                count += 2;
            }
        }
        section.end(&mut self.out, count);
        let headers = std::mem::take(&mut self.headers).into_iter().zip(0..);
        self.headers = headers
            .filter(|((name, _), position)| unplaced.contains(&(*name, *position)))
            .map(|(header, _)| header)
            .collect();
    }

    fn put_properties(&mut self) {
        let section = Open::begin(&mut self.out, Section::Properties, LIST);
        let (mut count, mut end) = (0, self.out.len());
        for (position, slot) in SLOTS.into_iter().enumerate() {
            match self.put_field(slot) {
                Some(()) => (count, end) = (position + 1, self.out.len()),
                None => self.out.push(NULL),
            }
        }
        self.out.truncate(end);
        section.end(&mut self.out, count);
    }

    /// `None` if the message has nothing that this field can take.
    #[inline]
    fn put_field(&mut self, slot: Slot) -> Option<()> {
        let (envelope, dialect, out) = (self.envelope, self.dialect, &mut self.out);
        let property = match slot {
            Slot::Id(property, _) | Slot::String(property) | Slot::Symbol(property) => property,
            Slot::UserId => Property::UserId,
            Slot::AbsoluteExpiry if dialect.is_ttl_only => return None,
            Slot::AbsoluteExpiry => Property::ExpiresAt,
            Slot::CreationTime => Property::Timestamp,
            Slot::StringHeader(name) | Slot::NumberHeader(name) => {
                let position = self.headers.iter().rposition(|(own, _)| *own == name)?;
                match (slot, self.headers[position].1) {
                    (Slot::StringHeader(_), Value::Text(text)) => put_variable(out, STRING, text),
                    (Slot::NumberHeader(_), Value::Int(number)) => {
                        put_fixed(out, UINT, u32::try_from(number).ok()?.to_be_bytes())
                    }
                    _ => return None,
                }
                self.headers.remove(position);
                return Some(());
            }
        };
        let value = envelope.property(property)?;
        let length_max = (dialect.id_length_max)
            .filter(|_| matches!(property, Property::Id | Property::GroupId));
        if let Some(length_max) = length_max
            && value.as_str()?.encode_utf16().count() > length_max
        {
            return None;
        }
        match (slot, value) {
            (Slot::Id(_, name), Value::Text(text)) => {
                let is_same = |id: &Item<'_>| length_max.is_none() && spells(*id, text);
                match original(envelope, name).filter(is_same) {
                    Some(id) => out.extend_from_slice(id.raw),
                    None => put_variable(out, STRING, text),
                }
            }
            (Slot::Id(..), Value::Bytes(bytes)) => put_variable(out, BINARY, bytes),
            (Slot::UserId, _) if value.as_str()? == dialect.username.as_deref()? => {
                put_variable(out, BINARY, value.as_str()?.as_bytes())
            }
            (Slot::String(_), Value::Text(text)) => put_variable(out, STRING, text),
            (Slot::Symbol(_), Value::Text(text)) if text.is_ascii() => {
                put_variable(out, SYMBOL, text)
            }
            // RabbitMQ cannot show a time before 1970 to its other protocols.
            (Slot::AbsoluteExpiry | Slot::CreationTime, Value::Int(unix_ms @ 0..)) => {
                put_fixed(out, TIMESTAMP, i64::try_from(unix_ms).ok()?.to_be_bytes())
            }
            _ => return None,
        }
        self.placed.insert(property);
        Some(())
    }

    fn put_application_properties(&mut self) {
        let section = Open::begin(&mut self.out, Section::ApplicationProperties, MAP);
        let carried = self.put_carried();
        let mut count = 2 * carried.0.count_ones() as usize;
        let mut originals =
            original_entries(self.envelope, annotation::HEADERS).unwrap_or_default();
        let headers = std::mem::take(&mut self.headers);
        let last_of_name: Option<HashMap<_, usize>> = (headers.len() > COMPARED_HEADERS_MAX)
            .then(|| headers.iter().map(|(name, _)| *name).zip(0..).collect());
        for (position, &(name, value)) in headers.iter().enumerate() {
            let comes_again = match &last_of_name {
                Some(last_of_name) => last_of_name[name] != position,
                None => headers[position + 1..]
                    .iter()
                    .any(|(later, _)| *later == name),
            };
            let original = take_original(&mut originals, name)
                .filter(|item| !(self.dialect.has_simple_headers && item.is_compound()));
            // A map with a key twice is invalid.
            if comes_again
                || carrier::property(name).is_some_and(|property| carried.contains(property))
            {
                self.adapted += 1;
                continue;
            }
            put_variable(&mut self.out, STRING, name);
            self.put_header_value(value, original);
            count += 2;
        }
        section.end(&mut self.out, count);
    }

    /// Writes the properties that have no field, or do not fit theirs.
    fn put_carried(&mut self) -> PropertySet {
        let mut carried = PropertySet::default();
        for (property, value) in self.envelope.properties() {
            if self.placed.contains(property) {
                continue;
            }
            carried.insert(property);
            let name = property.name();
            self.out
                .extend([STRING, (carrier::PREFIX.len() + name.len()) as u8]);
            self.out.extend(carrier::PREFIX.bytes().chain(name.bytes()));
            let has_field = !matches!(
                property,
                Property::Type | Property::AppId | Property::PayloadIsText | Property::Retain
            );
            self.adapted += u64::from(!put_value(&mut self.out, value) || has_field);
        }
        carried
    }

    /// Writes a value as it arrived, unless a processor has changed it.
    #[inline]
    fn put_header_value(&mut self, value: Value<'_>, original: Option<Item<'_>>) {
        let is_same = |item: &Item<'_>| match (json::header_value(*item, &mut self.scratch), value)
        {
            (Some(Value::Float(own)), Value::Float(other)) => own.to_bits() == other.to_bits(),
            (own, _) => own == Some(value),
        };
        match original.filter(is_same) {
            Some(item) => self.out.extend_from_slice(item.raw),
            None => self.adapted += u64::from(!put_value(&mut self.out, value)),
        }
    }
}

/// A section that is being written, and is left out if it stays empty.
struct Open {
    start: usize,
    content: Compound,
}

impl Open {
    fn begin(out: &mut Vec<u8>, section: Section, code: u8) -> Self {
        let start = out.len();
        section.begin(out);
        let content = Compound::begin(out, code);
        Self { start, content }
    }

    fn end(self, out: &mut Vec<u8>, count: usize) {
        match count {
            0 => out.truncate(self.start),
            _ => self.content.end(out, count),
        }
    }
}

/// The value that a receiver noted under this name.
#[inline]
fn original<'a>(envelope: &'a Envelope, name: &[u8]) -> Option<Item<'a>> {
    match envelope.annotation(name)? {
        Value::Bytes(mut raw) => Item::read(&mut raw),
        _ => None,
    }
}

fn original_entries<'a>(envelope: &'a Envelope, name: &[u8]) -> Option<Members<'a>> {
    original(envelope, name)
        .filter(|map| map.kind() == MAP)?
        .members()
}

/// The next value of this name. Processors remove and append headers, but keep their order.
#[inline]
fn take_original<'a>(originals: &mut Members<'a>, name: &[u8]) -> Option<Item<'a>> {
    let mut rest = *originals;
    let (_, item) = std::iter::from_fn(|| rest.take_entry()).find(|(key, _)| key.data == name)?;
    *originals = rest;
    Some(item)
}

/// Whether `text` is what this id was read as.
fn spells(id: Item<'_>, text: &[u8]) -> bool {
    let mut own = Vec::new();
    (id.scalar(&mut Vec::new())).is_some_and(|value| {
        value.write_text(&mut own);
        own == text
    })
}
