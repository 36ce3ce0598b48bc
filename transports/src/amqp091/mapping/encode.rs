//! From an envelope to a publish that the broker has no knowable reason to close the channel over.

use std::io::Write;
use std::sync::Arc;

use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};

use super::field::{Field, put_value};
use super::{PERSISTENT, SUBJECT_HEADER, Slot, TRANSIENT, annotation, slots};
use crate::amqp091::confirms::Fingerprint;
use crate::amqp091::options::{DeliveryMode, SenderOptions, check_routing_key};
use crate::amqp091::wire::{
    BODY, CHANNEL, CONTENT_CLASS, FRAME_OVERHEAD_BYTES, HEADER, METHOD, PUBLISH, Reader,
    SHORT_STRING_BYTES_MAX, put_frame, put_short_string, put_sized,
};
use crate::common::carrier;

/// RabbitMQ refuses an expiration beyond ten years.
const EXPIRATION_MS_MAX: i128 = 315_360_000_000;

/// Writes publishes for one connection.
pub struct Encoder {
    options: Arc<SenderOptions>,
    /// The only `user_id` that the broker takes.
    username: String,
    pub frame_bytes_max: usize,
    /// The broker's limit, once it has told it.
    pub body_bytes_max: usize,
    /// How many fields of the message at hand were re-encoded.
    adapted: u64,
    json: Vec<u8>,
}

#[derive(Debug)]
pub struct Written {
    pub fingerprint: Fingerprint,
    pub adapted: u64,
}

impl Encoder {
    pub fn new(options: Arc<SenderOptions>, username: &str, frame_bytes_max: usize) -> Self {
        Self {
            options,
            username: username.into(),
            frame_bytes_max,
            body_bytes_max: usize::MAX,
            adapted: 0,
            json: Vec::new(),
        }
    }

    /// Appends the message's frames, or nothing.
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        envelope: &Envelope,
        routing_key: &[u8],
        unix_ms: u64,
    ) -> Result<Written, Reason> {
        check_routing_key(routing_key).map_err(|cause| Reason::new(ReasonCode::Rejected, cause))?;
        let (body, start) = (envelope.payload(), out.len());
        if body.len() > self.body_bytes_max {
            return Err(too_large(format!(
                "the payload has {} bytes, and the broker takes {}; raise its `max_message_size`",
                body.len(),
                self.body_bytes_max
            )));
        }
        put_frame(out, METHOD, CHANNEL, |out| {
            out.extend(PUBLISH);
            out.extend([0, 0]);
            put_short_string(out, self.options.exchange.name.as_str().as_bytes());
            put_short_string(out, routing_key);
            out.push(self.options.mandatory.into());
        });
        self.adapted = 0;
        let fingerprint = put_frame(out, HEADER, CHANNEL, |out| {
            let header_start = out.len();
            out.extend(CONTENT_CLASS);
            out.extend((body.len() as u64).to_be_bytes());
            let properties_start = out.len();
            self.put_properties(out, envelope, unix_ms)?;
            let frame_bytes = out.len() - header_start + FRAME_OVERHEAD_BYTES;
            if frame_bytes > self.frame_bytes_max {
                return Err(too_large(format!(
                    "the headers and properties need a frame of {frame_bytes} bytes, and the broker takes {}; raise its `frame_max`",
                    self.frame_bytes_max
                )));
            }
            Ok(Fingerprint::new(routing_key, &out[properties_start..], body))
        })
        .inspect_err(|_| out.truncate(start))?;
        let pieces = body.chunks(self.frame_bytes_max - FRAME_OVERHEAD_BYTES);
        out.reserve(body.len() + pieces.len() * FRAME_OVERHEAD_BYTES);
        for piece in pieces {
            put_frame(out, BODY, CHANNEL, |out| out.extend_from_slice(piece));
        }
        Ok(Written {
            fingerprint,
            adapted: self.adapted,
        })
    }

    fn put_properties(
        &mut self,
        out: &mut Vec<u8>,
        envelope: &Envelope,
        unix_ms: u64,
    ) -> Result<(), Reason> {
        let (flags_at, mut flags) = (out.len(), 0);
        out.extend([0, 0]);
        for (flag, slot) in slots() {
            let start = out.len();
            if let Slot::Headers = slot {
                put_sized(out, |out| self.put_headers(out, envelope))?;
                if out[start..] == [0; 4] {
                    out.truncate(start);
                }
            } else {
                self.put_field(out, slot, envelope, unix_ms);
            }
            if out.len() > start {
                flags |= flag;
            }
        }
        out[flags_at..flags_at + 2].copy_from_slice(&flags.to_be_bytes());
        Ok(())
    }

    /// `None` if the message has nothing for this field.
    #[inline]
    fn put_field(
        &mut self,
        out: &mut Vec<u8>,
        slot: Slot,
        envelope: &Envelope,
        unix_ms: u64,
    ) -> Option<()> {
        match slot {
            Slot::Headers => return None,
            Slot::Text(property) => put_short_string(out, self.short_text(envelope, property)?),
            Slot::Priority => out.push(priority(envelope.property(Property::Priority)?)?),
            Slot::DeliveryMode => {
                let is_transient = match self.options.delivery_mode {
                    DeliveryMode::Preserve => {
                        envelope.property(Property::Durable) == Some(false.into())
                    }
                    mode => mode == DeliveryMode::Transient,
                };
                out.push(if is_transient { TRANSIENT } else { PERSISTENT });
            }
            Slot::Expiration => {
                let left_ms = match envelope.property(Property::ExpiresAt) {
                    Some(Value::Int(end_ms)) => (end_ms - i128::from(unix_ms)).max(1),
                    _ => envelope.annotation(annotation::IMMEDIATE).map(|_| 0)?,
                };
                self.adapted += u64::from(left_ms > EXPIRATION_MS_MAX);
                let length_at = out.len();
                out.push(0);
                write!(out, "{}", left_ms.min(EXPIRATION_MS_MAX)).expect("a Vec takes every write");
                out[length_at] = (out.len() - length_at - 1) as u8;
            }
            Slot::Timestamp => {
                let seconds = match envelope.property(Property::Timestamp) {
                    Some(milliseconds) => milliseconds.as_u64()? / 1000,
                    None => envelope.annotation(annotation::TIMESTAMP)?.as_u64()?,
                };
                out.extend(seconds.to_be_bytes());
            }
            Slot::ClusterId => match envelope.annotation(annotation::CLUSTER_ID)? {
                Value::Bytes(id) if id.len() <= SHORT_STRING_BYTES_MAX => put_short_string(out, id),
                _ => return None,
            },
        }
        Some(())
    }

    /// A text property, if its own field can take it.
    #[inline]
    fn short_text<'e>(&self, envelope: &'e Envelope, property: Property) -> Option<&'e [u8]> {
        let bytes = match envelope.property(property)? {
            Value::Text(text) => text,
            // Many clients fail on a field that is not UTF-8, so only one that came so goes so.
            Value::Bytes(bytes) => envelope.annotation(annotation::BINARY).map(|_| bytes)?,
            _ => return None,
        };
        let is_foreign_user = property == Property::UserId && bytes != self.username.as_bytes();
        (bytes.len() <= SHORT_STRING_BYTES_MAX && !is_foreign_user).then_some(bytes)
    }

    fn put_headers(&mut self, out: &mut Vec<u8>, envelope: &Envelope) -> Result<(), Reason> {
        self.put_carried(out, envelope);
        let mut originals = match envelope.annotation(annotation::HEADERS) {
            Some(Value::Bytes(table)) => Reader(table),
            _ => Reader::default(),
        };
        for (name, value) in envelope.headers() {
            if name.len() > SHORT_STRING_BYTES_MAX {
                return Err(too_large(format!(
                    "the name of the header {:?}... is longer than the 255 bytes that AMQP 0-9-1 allows",
                    String::from_utf8_lossy(&name[..40])
                )));
            }
            // RabbitMQ would take these for more routing keys.
            if matches!(name, b"CC" | b"BCC") {
                put_carrier_name(out, name);
                self.adapted += 1;
            } else {
                put_short_string(out, name);
            }
            match take_original(&mut originals, name)
                .filter(|field| field.holds(value, &mut self.json))
            {
                Some(field) => out.extend_from_slice(field.raw),
                None => self.adapted += u64::from(!put_value(out, value)),
            }
        }
        Ok(())
    }

    /// Writes as headers the properties that have no field, or do not fit theirs.
    fn put_carried(&mut self, out: &mut Vec<u8>, envelope: &Envelope) {
        for (property, value) in envelope.properties() {
            let (has_field, fits) = match property {
                Property::Durable | Property::ExpiresAt => continue,
                Property::Priority => (true, priority(value).is_some()),
                Property::Timestamp => (true, value.as_u64().is_some_and(|ms| ms % 1000 == 0)),
                Property::Subject
                | Property::GroupId
                | Property::PayloadIsText
                | Property::Retain => (false, false),
                _ => (true, self.short_text(envelope, property).is_some()),
            };
            match property {
                _ if fits => continue,
                Property::Subject => put_short_string(out, SUBJECT_HEADER),
                _ => put_carrier_name(out, property.name().as_bytes()),
            }
            self.adapted += u64::from(!put_value(out, value) || has_field);
        }
    }
}

/// The next field of this name. Processors remove and append headers, but keep their order.
#[inline]
fn take_original<'t>(originals: &mut Reader<'t>, name: &[u8]) -> Option<Field<'t>> {
    let mut rest = *originals;
    let (_, field) =
        std::iter::from_fn(|| Field::read_entry(&mut rest)).find(|(own, _)| *own == name)?;
    *originals = rest;
    Some(field)
}

fn put_carrier_name(out: &mut Vec<u8>, name: &[u8]) {
    out.push((carrier::PREFIX.len() + name.len()) as u8);
    out.extend_from_slice(carrier::PREFIX.as_bytes());
    out.extend_from_slice(name);
}

fn priority(value: Value<'_>) -> Option<u8> {
    u8::try_from(value.as_u64()?).ok()
}

#[cold]
fn too_large(detail: String) -> Reason {
    Reason::new(ReasonCode::TooLarge, detail)
}
