//! MQTT 5's properties.

use super::{Malformed, Reader};

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0b;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const SERVER_KEEP_ALIVE: u8 = 0x13;
pub const REASON_STRING: u8 = 0x1f;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub const MAXIMUM_QOS: u8 = 0x24;
pub const RETAIN_AVAILABLE: u8 = 0x25;
pub const USER: u8 = 0x26;
pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
pub const SUBSCRIPTION_IDS_AVAILABLE: u8 = 0x29;
pub const SHARED_SUBSCRIPTIONS_AVAILABLE: u8 = 0x2a;

/// The value of a property.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Number(u32),
    Bytes(&'a [u8]),
    Pair(&'a [u8], &'a [u8]),
}

/// The unread properties of a packet.
pub struct Properties<'a>(Reader<'a>);

impl<'a> Properties<'a> {
    /// Takes the block of properties off `reader`.
    #[inline]
    pub fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let length = reader.varint()?;
        Ok(Self(Reader(reader.take(length)?)))
    }

    /// As [`take`](Self::take), for a packet that may end before its properties.
    #[inline]
    pub fn take_if_any(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        if reader.0.is_empty() {
            Ok(Self(*reader))
        } else {
            Self::take(reader)
        }
    }

    /// What has yet to be read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0.0
    }

    /// The next identifier and value.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<(u8, Field<'a>)>, Malformed> {
        let reader = &mut self.0;
        let Ok(identifier) = reader.byte() else {
            return Ok(None);
        };
        let field = match identifier {
            USER => Field::Pair(reader.field()?, reader.field()?),
            SUBSCRIPTION_ID => Field::Number(reader.varint()? as u32),
            0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2a => Field::Number(reader.byte()?.into()),
            0x13 | 0x21..=0x23 => Field::Number(reader.u16()?.into()),
            0x02 | 0x11 | 0x18 | 0x27 => Field::Number(u32::from_be_bytes(reader.array()?)),
            0x03 | 0x08 | 0x09 | 0x12 | 0x15 | 0x16 | 0x1a | 0x1c | 0x1f => {
                Field::Bytes(reader.field()?)
            }
            _ => return Err(Malformed("a property has an unknown identifier")),
        };
        Ok(Some((identifier, field)))
    }

    /// The broker's own words on a reason code, if it gave any that can be read.
    pub fn reason_string(mut self) -> Option<&'a [u8]> {
        loop {
            if let (REASON_STRING, Field::Bytes(text)) = self.read().ok()?? {
                return Some(text);
            }
        }
    }
}
