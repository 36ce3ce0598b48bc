//! An envelope as bytes: the source, tagged fields, an end tag, and then the payload.
//!
//! A record has no length and no checksum of its own; the frame around it has both.

use bytes::Bytes;
use shardbridge_core::message::envelope::Draft;
use shardbridge_core::message::{Envelope, Property, Value};

use super::error::Damage;
use super::frame::BODY_BYTES_MAX;
use super::wire::{Reader, put_bytes, put_varint};

// A tag has a role in its high four bits and a type in its low four.
const ROLE_MASK: u8 = 0xf0;
const END: u8 = 0x00;
const HEADER: u8 = 0x10;
const PROPERTY: u8 = 0x20;
const ANNOTATION: u8 = 0x30;

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const UNSIGNED: u8 = 3;
const NEGATIVE: u8 = 4;
const FLOAT: u8 = 5;
const TEXT: u8 = 6;
const BYTES: u8 = 7;
const JSON: u8 = 8;

/// The annotations that hold the record of a changed message's original: whole, or without a payload that is the same.
const ORIGINAL: &str = "shardbridge.original";
const ORIGINAL_HEAD: &str = "shardbridge.original-head";

/// The message as it was received, if processors may have changed it, also after a time in the outbox.
pub(crate) fn original_of(envelope: &Envelope) -> Option<Envelope> {
    let stored = |name, payload: &[u8]| match envelope.annotation(name)? {
        Value::Bytes(record) => decode([record, payload].concat().into()).ok(),
        _ => None,
    };
    (envelope.original().cloned())
        .or_else(|| stored(ORIGINAL, &[]))
        .or_else(|| stored(ORIGINAL_HEAD, envelope.payload()))
}

#[inline(never)]
fn put_original(original: &Envelope, payload: &[u8], out: &mut Vec<u8>) {
    let (name, own) = match original.payload() == payload {
        true => (ORIGINAL_HEAD, &[][..]),
        false => (ORIGINAL, original.payload()),
    };
    let mut record = Vec::with_capacity(own.len() + 256);
    encode(original, own, &mut record);
    put_value(out, ANNOTATION, Value::Bytes(&record));
    put_bytes(out, name.as_bytes());
}

/// Appends the record of `envelope` with `payload`, which is empty if that is stored apart.
pub(super) fn encode(envelope: &Envelope, payload: &[u8], out: &mut Vec<u8>) {
    put_bytes(out, envelope.source());
    for (property, value) in envelope.properties() {
        put_value(out, PROPERTY, value);
        out.push(property as u8);
    }
    for (name, value) in envelope.headers() {
        put_value(out, HEADER, value);
        put_bytes(out, name);
    }
    for (name, value) in envelope.annotations() {
        put_value(out, ANNOTATION, value);
        put_bytes(out, name);
    }
    if let Some(original) = envelope.original() {
        put_original(original, envelope.payload(), out);
    }
    out.push(END);
    out.extend_from_slice(payload);
}

/// The envelope of `record`, which it points into. Time and memory are linear in the record's size.
pub(super) fn decode(record: Bytes) -> Result<Envelope, Damage> {
    if record.len() > BODY_BYTES_MAX {
        return Err(Damage("it is larger than any message"));
    }
    Envelope::build(record, decode_into)
}

fn decode_into(draft: &mut Draft<'_>) -> Result<(), Damage> {
    let mut reader = Reader {
        rest: draft.frame(),
    };
    draft.source(reader.bytes()?);
    // Setting a property again searches all fields, so repeats would take quadratic time.
    let mut previous_property = None;
    loop {
        let tag = reader.byte()?;
        if tag == END {
            draft.payload(reader.rest);
            return Ok(());
        }
        let value = take_value(&mut reader, tag & !ROLE_MASK)?;
        match tag & ROLE_MASK {
            HEADER => draft.header(reader.bytes()?, value),
            ANNOTATION => draft.annotation(reader.bytes()?, value),
            PROPERTY => {
                let number = reader.byte()?;
                let property = Property::ALL
                    .get(usize::from(number))
                    .filter(|_| previous_property < Some(number))
                    .ok_or(Damage("a property is unknown or out of order"))?;
                previous_property = Some(number);
                draft.property(*property, value);
            }
            _ => return Err(Damage("a field has an unknown role")),
        }
    }
}

#[inline]
fn put_value(out: &mut Vec<u8>, role: u8, value: Value<'_>) {
    let mut string = |value_type: u8, bytes| {
        out.push(role | value_type);
        put_bytes(out, bytes);
    };
    match value {
        Value::Text(text) => string(TEXT, text),
        Value::Bytes(bytes) => string(BYTES, bytes),
        Value::Json(json) => string(JSON, json),
        Value::Null => out.push(role | NULL),
        Value::Bool(flag) => out.push(role | if flag { TRUE } else { FALSE }),
        // An envelope's integers lie between `i64::MIN` and `u64::MAX`, so both casts are exact.
        Value::Int(number @ 0..) => {
            out.push(role | UNSIGNED);
            put_varint(out, number as u64);
        }
        Value::Int(number) => {
            out.push(role | NEGATIVE);
            put_varint(out, !number as u64);
        }
        Value::Float(number) => {
            out.push(role | FLOAT);
            out.extend_from_slice(&number.to_le_bytes());
        }
    }
}

#[inline]
fn take_value<'a>(reader: &mut Reader<'a>, value_type: u8) -> Result<Value<'a>, Damage> {
    Ok(match value_type {
        NULL => Value::Null,
        FALSE => Value::Bool(false),
        TRUE => Value::Bool(true),
        UNSIGNED => reader.varint()?.into(),
        NEGATIVE => match i64::try_from(reader.varint()?) {
            Ok(complement) => (!complement).into(),
            Err(_) => return Err(Damage("an integer is out of range")),
        },
        FLOAT => f64::from_le_bytes(reader.array()?).into(),
        TEXT => Value::Text(reader.bytes()?),
        BYTES => Value::Bytes(reader.bytes()?),
        JSON => Value::Json(reader.bytes()?),
        _ => return Err(Damage("a field has an unknown type")),
    })
}
