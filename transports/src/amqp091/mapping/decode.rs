//! From a delivery to an envelope over the same bytes.

use shardbridge_core::message::envelope::Draft;
use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use shardbridge_core::ports::Fault;
use shardbridge_core::ports::bridging::SOURCE_ANNOTATION;

use super::field::Field;
use super::{PERSISTENT, SUBJECT_HEADER, Slot, annotation, slots};
use crate::amqp091::client::Content;
use crate::amqp091::wire::{DELIVER, Reader};
use crate::common::carrier;

pub struct Delivery {
    pub tag: u64,
    /// Whether the broker has delivered it before.
    pub is_redelivered: bool,
    pub envelope: Envelope,
    pub fault: Option<Fault>,
    /// How many fields were re-encoded or left out.
    pub adapted: u64,
}

/// `None` if not even the tag can be read. With unreadable properties the payload is the raw message.
/// `bridged` is the source of bridges that it was read for, if any.
#[inline]
pub fn decode(
    content: Content,
    unix_ms: u64,
    message_bytes_max: usize,
    bridged: Option<&str>,
) -> Option<Delivery> {
    let Content {
        buffer,
        method,
        properties,
        body,
        spilled,
    } = content;
    let size_bytes =
        (properties.len() + body.len()) as u64 + spilled.as_ref().map_or(0, |body| body.length);
    let (mut tag, mut adapted, mut is_readable) = (0, 0, true);
    let mut is_redelivered = false;
    let envelope = Envelope::build(buffer, |draft| {
        let frame = draft.frame();
        let (exchange, routing_key);
        (tag, is_redelivered, exchange, routing_key) = read_deliver(&frame[method]).ok_or(())?;
        draft.source_scope(exchange);
        let source = String::from_utf8_lossy(routing_key);
        adapted += u64::from(source.as_bytes() != routing_key);
        draft.source(source.as_bytes());
        if let Some(name) = bridged {
            draft.annotation(SOURCE_ANNOTATION.as_bytes(), Value::Text(name.as_bytes()));
        }
        is_readable = fill(draft, Reader(&frame[properties]), unix_ms, &mut adapted).is_some();
        draft.payload(if is_readable { &frame[body] } else { frame });
        Ok::<(), ()>(())
    })
    .ok()?;
    let reason = if !is_readable {
        let detail = "its properties cannot be read, or a header's name is not UTF-8";
        Some(Reason::new(ReasonCode::Malformed, detail))
    } else if size_bytes > message_bytes_max as u64 {
        let detail = format!(
            "the message has {size_bytes} bytes, over the limit of {message_bytes_max}; raise `bridge.limits.max_message_bytes`"
        );
        Some(Reason::new(ReasonCode::TooLarge, detail))
    } else {
        None
    };
    let fault = reason.map(|reason| Fault {
        reason,
        payload: spilled,
    });
    Some(Delivery {
        tag,
        is_redelivered,
        envelope,
        fault,
        adapted,
    })
}

/// The delivery tag, whether it is a redelivery, the exchange and the routing key.
#[inline]
fn read_deliver(method: &[u8]) -> Option<(u64, bool, &[u8], &[u8])> {
    let mut reader = Reader(method.strip_prefix(&DELIVER)?);
    let _consumer = reader.short_string()?;
    let tag = u64::from_be_bytes(reader.array()?);
    let (flags, exchange) = (reader.octet()?, reader.short_string()?);
    Some((tag, flags & 1 != 0, exchange, reader.short_string()?))
}

#[inline]
fn fill(
    draft: &mut Draft<'_>,
    mut reader: Reader<'_>,
    unix_ms: u64,
    adapted: &mut u64,
) -> Option<()> {
    let flags = u16::from_be_bytes(reader.array()?);
    let (mut table, mut taken) = (&[][..], Taken::default());
    for (_, slot) in slots().filter(|(flag, _)| flags & flag != 0) {
        let (property, value) = match slot {
            Slot::Text(property) => (property, Value::text_or_bytes(reader.short_string()?)),
            Slot::DeliveryMode => (Property::Durable, (reader.octet()? == PERSISTENT).into()),
            Slot::Priority => (Property::Priority, Value::Int(reader.octet()?.into())),
            Slot::Headers => {
                table = reader.long_string()?;
                continue;
            }
            Slot::ClusterId => {
                draft.annotation(annotation::CLUSTER_ID, Value::Bytes(reader.short_string()?));
                continue;
            }
            Slot::Expiration => {
                let text = Value::text_or_bytes(reader.short_string()?);
                match text.as_str().and_then(|text| text.parse::<u64>().ok()) {
                    Some(0) => {
                        draft.annotation(annotation::IMMEDIATE, Value::Null);
                        continue;
                    }
                    Some(left_ms) => (Property::ExpiresAt, unix_ms.saturating_add(left_ms).into()),
                    None => {
                        draft.header(b"shardbridge.expiration", text);
                        *adapted += 1;
                        continue;
                    }
                }
            }
            Slot::Timestamp => {
                let seconds = u64::from_be_bytes(reader.array()?);
                let Some(milliseconds) = seconds.checked_mul(1000) else {
                    draft.annotation(annotation::TIMESTAMP, seconds.into());
                    *adapted += 1;
                    continue;
                };
                taken.timestamp_s = Some(seconds);
                (Property::Timestamp, milliseconds.into())
            }
        };
        if matches!(value, Value::Bytes(_)) {
            draft.annotation(annotation::BINARY, Value::Null);
        }
        taken.claim(property, value);
        draft.property(property, value);
    }
    fill_headers(draft, table, taken, adapted)
}

#[inline]
fn fill_headers(
    draft: &mut Draft<'_>,
    table: &[u8],
    mut taken: Taken,
    adapted: &mut u64,
) -> Option<()> {
    let (mut entries, mut json, mut is_canonical) = (Reader(table), Vec::new(), true);
    while !entries.0.is_empty() {
        let (name, field) = Field::read_entry(&mut entries)?;
        std::str::from_utf8(name).ok()?;
        let value = field.value(&mut json);
        let carried = match name {
            SUBJECT_HEADER => Some(Property::Subject),
            _ => carrier::property(name).filter(|property| *property != Property::Subject),
        };
        match carried.and_then(|property| Some((property, carrier::typed(property, value)?))) {
            Some((property, value)) if taken.claim(property, value) => {
                draft.property(property, value)
            }
            _ => {
                draft.header(name, value);
                is_canonical &= field.is_canonical();
                *adapted += u64::from(value == Value::Bytes(field.raw));
            }
        }
    }
    if !is_canonical {
        draft.annotation(annotation::HEADERS, Value::Bytes(table));
    }
    Some(())
}

/// The properties that have a value. A header that would carry a second one stays a header.
#[derive(Default)]
struct Taken {
    properties: u32,
    /// The timestamp field, which a header may refine to the millisecond.
    timestamp_s: Option<u64>,
}

impl Taken {
    /// Whether `value` may be the property's.
    fn claim(&mut self, property: Property, value: Value<'_>) -> bool {
        let before = self.properties;
        self.properties |= 1 << property as u8;
        let refines = |seconds: &mut u64| {
            property == Property::Timestamp
                && value.as_u64().is_some_and(|ms| ms / 1000 == *seconds)
        };
        self.properties != before || self.timestamp_s.take_if(refines).is_some()
    }
}
