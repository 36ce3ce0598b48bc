//! Between body sections and a payload.

use serde_json::Value as Json;
use shardbridge_core::message::envelope::Draft;
use shardbridge_core::message::{Envelope, Property, Value};

use super::annotation;
use super::item::code::{BINARY, LIST, STRING, SYMBOL};
use super::json::{self, Obstacle};
use super::put::put_variable;
use super::section::Section;

/// Sets the payload from the body sections. Whether they stay encoded; `None` if unreadable.
#[inline]
pub fn fill(draft: &mut Draft<'_>, sections: &[u8]) -> Option<bool> {
    if sections.is_empty() {
        draft.payload(&[]);
        return Some(false);
    }
    let mut rest = sections;
    let (section, item) = Section::read(&mut rest)?;
    let is_plain = rest.is_empty() && !item.is_described();
    match (section, item.kind()) {
        (Section::Data, BINARY) if is_plain => draft.payload(item.data),
        (Section::Value, code) if is_plain && fits(code, item.data) => {
            draft.payload(item.data);
            draft.annotation(annotation::VALUE, Value::Int(code.into()));
            if code == STRING {
                draft.property(Property::PayloadIsText, true.into());
            }
        }
        _ => {
            draft.annotation(annotation::BODY, Value::Bytes(sections));
            match convert(sections) {
                Ok(payload) => draft.payload(&payload),
                Err(Obstacle::Unreadable) => return None,
                Err(Obstacle::Excessive) => {
                    draft.payload(sections);
                    return Some(true);
                }
            }
        }
    }
    Some(false)
}

/// Whether a value of this type can have these bytes as its content.
fn fits(code: u8, bytes: &[u8]) -> bool {
    match code {
        BINARY => true,
        STRING => std::str::from_utf8(bytes).is_ok(),
        SYMBOL => bytes.is_ascii(),
        _ => false,
    }
}

/// The payload of sections of one kind: data joined, sequences as one JSON array, a value as text.
fn convert(mut sections: &[u8]) -> Result<Vec<u8>, Obstacle> {
    let (mut out, bytes_max) = (Vec::new(), json::budget_bytes(sections.len()));
    while !sections.is_empty() {
        let (section, item) = Section::read(&mut sections).ok_or(Obstacle::Unreadable)?;
        match (section, item.kind()) {
            (Section::Data, BINARY) | (Section::Value, BINARY | STRING | SYMBOL) => {
                out.extend_from_slice(item.data)
            }
            (Section::Value, _) if item.is_compound() => json::write(&mut out, item, 0, bytes_max)?,
            (Section::Value, _) => {
                let mut scratch = Vec::new();
                let value = item.scalar(&mut scratch).ok_or(Obstacle::Unreadable)?;
                value.write_text(&mut out);
            }
            (Section::Sequence, LIST) => {
                let mut members = item.members().ok_or(Obstacle::Unreadable)?;
                out.extend(out.is_empty().then_some(b'['));
                while members.count > 0 {
                    out.extend((out.len() > 1).then_some(b','));
                    let member = members.take().ok_or(Obstacle::Unreadable)?;
                    json::write(&mut out, member, 1, bytes_max)?;
                }
                out.extend(sections.is_empty().then_some(b']'));
            }
            _ => return Err(Obstacle::Unreadable),
        }
    }
    Ok(out)
}

/// The type of the value that the payload came as, if it still fits.
#[inline]
pub fn value_code(envelope: &Envelope) -> Option<u8> {
    let code = u8::try_from(envelope.annotation(annotation::VALUE)?.as_u64()?).ok()?;
    fits(code, envelope.payload()).then_some(code)
}

/// Appends the body. False if a changed payload no longer fits the kind that it came as.
#[inline]
pub fn put(out: &mut Vec<u8>, envelope: &Envelope, value_code: Option<u8>) -> bool {
    let (payload, start) = (envelope.payload(), out.len());
    if let Some(code) = value_code {
        Section::Value.begin(out);
        put_variable(out, code, payload);
        return true;
    }
    let is_kept = match envelope.annotation(annotation::BODY) {
        Some(Value::Bytes(sections)) if put_like(out, sections, payload).is_some() => return true,
        original => original.is_none() && envelope.annotation(annotation::VALUE).is_none(),
    };
    out.truncate(start);
    Section::Data.begin(out);
    put_variable(out, BINARY, payload);
    is_kept
}

/// Appends the original sections or, if a processor has changed the payload, one of their kind.
fn put_like(out: &mut Vec<u8>, sections: &[u8], payload: &[u8]) -> Option<()> {
    if convert(sections).as_deref().unwrap_or(sections) == payload {
        out.extend_from_slice(sections);
        return Some(());
    }
    let (section, _) = Section::read(&mut { sections })?;
    section.begin(out);
    if section == Section::Data {
        put_variable(out, BINARY, payload);
        return Some(());
    }
    let json: Json = serde_json::from_slice(payload).ok()?;
    (section == Section::Value || json.is_array()).then(|| json::put(out, &json))?
}
