//! From a PUBLISH to an envelope over the same bytes.

use std::ops::Range;

use bytes::Bytes;
use shardbridge_core::message::envelope::Draft;
use shardbridge_core::message::{Envelope, Property, Value};
use smallvec::SmallVec;

use super::carried_property;
use crate::common::carrier;
use crate::mqtt::codec::properties::{self, Field, Properties};
use crate::mqtt::codec::{Header, Malformed, Qos, Reader, Version};
use crate::mqtt::text;

/// The subscription identifiers of a PUBLISH.
pub type Identifiers = SmallVec<[u32; 4]>;

/// With more identifiers than this, the topic decides.
const IDENTIFIERS_MAX: usize = 256;

const NOT_UTF8: Malformed = Malformed("its topic or a property is not UTF-8");

/// The packet id of a whole PUBLISH, or 0 at QoS 0. Without one it cannot even be acknowledged.
#[inline]
pub fn read_packet_id(frame: &[u8], header: Header) -> Result<u16, Malformed> {
    if header.qos()? == Qos::Zero {
        return Ok(0);
    }
    let mut reader = Reader(&frame[header.body_start..]);
    reader.field()?;
    match reader.u16()? {
        0 => Err(Malformed("a PUBLISH has the packet id 0")),
        packet_id => Ok(packet_id),
    }
}

/// Decodes a whole PUBLISH. One that is malformed becomes an envelope whose payload is the packet.
#[inline]
pub fn decode(
    frame: Bytes,
    header: Header,
    version: Version,
    received_unix_ms: u64,
    identifiers: &mut Identifiers,
) -> (Envelope, Option<Malformed>) {
    let mut malformed = None;
    let Ok(mut envelope) = Envelope::build::<std::convert::Infallible>(frame, |draft| {
        malformed = fill(draft, header, version, received_unix_ms, identifiers).err();
        if malformed.is_some() {
            draft.payload(draft.frame());
        }
        Ok(())
    });
    if malformed.is_some() {
        envelope.remove_property(Property::PayloadIsText);
    }
    (envelope, malformed)
}

#[inline]
fn fill(
    draft: &mut Draft<'_>,
    header: Header,
    version: Version,
    received_unix_ms: u64,
    identifiers: &mut Identifiers,
) -> Result<(), Malformed> {
    let mut reader = Reader(&draft.frame()[header.body_start..]);
    let topic = utf8(reader.field()?)?;
    draft.source(topic);
    let is_durable = header.qos()? != Qos::Zero;
    if is_durable {
        reader.u16()?;
    }
    draft.property(Property::Durable, is_durable.into());
    if header.retain() {
        draft.property(Property::Retain, true.into());
    }
    if version == Version::V5 {
        fill_properties(
            draft,
            Properties::take(&mut reader)?,
            received_unix_ms,
            identifiers,
        )?;
    }
    if topic.is_empty() {
        return Err(Malformed("it has no topic"));
    }
    draft.payload(reader.0);
    Ok(())
}

#[inline]
fn fill_properties(
    draft: &mut Draft<'_>,
    mut properties: Properties<'_>,
    received_unix_ms: u64,
    identifiers: &mut Identifiers,
) -> Result<(), Malformed> {
    let (mut native, mut carried) = (Seen::default(), Seen::default());
    let (block, mut run) = (properties.rest(), Run::default());
    let position = |properties: &Properties<'_>| block.len() - properties.rest().len();
    while let (start, Some(entry)) = (position(&properties), properties.read()?) {
        let (property, value) = match entry {
            (_, Field::Pair(name, value)) => {
                let is_plain = text::is_printable_ascii(name) && text::is_printable_ascii(value);
                if !is_plain {
                    utf8(name).and(utf8(value))?;
                }
                // Only the first of a name is the property. The rest stay headers, so none is lost.
                match carried_property(name).and_then(|property| {
                    Some((property, carrier::typed(property, Value::Text(value))?))
                }) {
                    Some((property, value)) if !native.has(property) && carried.add(property) => {
                        draft.property(property, value);
                    }
                    _ => {
                        draft.header(name, Value::Text(value));
                        run.add(start..position(&properties), is_plain);
                    }
                }
                continue;
            }
            (properties::SUBSCRIPTION_ID, Field::Number(identifier)) => {
                if identifiers.len() < IDENTIFIERS_MAX {
                    identifiers.push(identifier);
                } else {
                    identifiers[0] = 0;
                }
                continue;
            }
            (properties::PAYLOAD_FORMAT, Field::Number(format)) => {
                (Property::PayloadIsText, (format == 1).into())
            }
            (properties::MESSAGE_EXPIRY, Field::Number(seconds)) => (
                Property::ExpiresAt,
                received_unix_ms
                    .saturating_add(u64::from(seconds) * 1000)
                    .into(),
            ),
            (properties::CONTENT_TYPE, Field::Bytes(text)) => {
                (Property::ContentType, Value::Text(utf8(text)?))
            }
            (properties::RESPONSE_TOPIC, Field::Bytes(text)) => {
                (Property::ReplyTo, Value::Text(utf8(text)?))
            }
            (properties::CORRELATION_DATA, Field::Bytes(bytes)) => {
                (Property::CorrelationId, Value::text_or_bytes(bytes))
            }
            _ => continue,
        };
        if !native.add(property) {
            return Err(Malformed("it repeats a property"));
        }
        draft.property(property, value);
    }
    if !run.is_broken {
        draft.user_properties(&block[run.range]);
    }
    Ok(())
}

/// Where the headers lie among the properties. If they are adjacent and plain, a sender copies them in one piece.
#[derive(Default)]
struct Run {
    range: Range<usize>,
    is_broken: bool,
}

impl Run {
    #[inline]
    fn add(&mut self, header: Range<usize>, is_plain: bool) {
        if self.range.is_empty() {
            self.range = header.start..header.start;
        }
        self.is_broken |= !is_plain || header.start != self.range.end;
        self.range.end = header.end;
    }
}

#[inline]
fn utf8(bytes: &[u8]) -> Result<&[u8], Malformed> {
    if text::is_utf8(bytes) {
        Ok(bytes)
    } else {
        Err(NOT_UTF8)
    }
}

/// A set of properties.
#[derive(Default)]
struct Seen(u32);

impl Seen {
    fn has(&self, property: Property) -> bool {
        self.0 & 1 << property as u8 != 0
    }

    /// Returns whether it is new.
    fn add(&mut self, property: Property) -> bool {
        let is_new = !self.has(property);
        self.0 |= 1 << property as u8;
        is_new
    }
}
