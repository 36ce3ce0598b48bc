//! The wire format. Readers borrow from the frame and never panic; writers append to a `Vec`.

pub mod control;
pub mod properties;
pub mod reason;

/// The largest value of a variable-length integer, and so the largest body of a packet.
pub const VARINT_MAX: usize = (1 << 28) - 1;

/// The first byte of each packet, less the flags of a PUBLISH.
pub mod kind {
    pub const CONNECT: u8 = 0x10;
    pub const CONNACK: u8 = 0x20;
    pub const PUBLISH: u8 = 0x30;
    pub const PUBACK: u8 = 0x40;
    pub const PUBREC: u8 = 0x50;
    pub const PUBREL: u8 = 0x62;
    pub const PUBCOMP: u8 = 0x70;
    pub const SUBSCRIBE: u8 = 0x82;
    pub const SUBACK: u8 = 0x90;
    pub const UNSUBSCRIBE: u8 = 0xa2;
    pub const UNSUBACK: u8 = 0xb0;
    pub const PINGREQ: u8 = 0xc0;
    pub const PINGRESP: u8 = 0xd0;
    pub const DISCONNECT: u8 = 0xe0;
}

/// The protocol's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V311,
    V5,
}

/// A way to speak to a broker, as CONNECT numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    V5 = 5,
    /// 3.1.1 as brokers speak it among themselves: live messages keep their retain flag, and our own do not come back.
    Bridge = 0x84,
    V311 = 4,
}

impl Dialect {
    #[inline]
    pub fn version(self) -> Version {
        match self {
            Self::V5 => Version::V5,
            Self::Bridge | Self::V311 => Version::V311,
        }
    }
}

/// A quality of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Qos {
    Zero = 0,
    One = 1,
    Two = 2,
}

impl Qos {
    #[inline]
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Zero, Self::One, Self::Two]
            .get(usize::from(number))
            .copied()
    }
}

/// What is wrong with the bytes that a broker sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const TRUNCATED: Malformed = Malformed("a packet ends in the middle of a field");

/// The fixed header of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub first: u8,
    pub body_start: usize,
    /// Of the whole packet.
    pub size_bytes: usize,
}

impl Header {
    /// The most bytes that a header takes.
    pub const BYTES_MAX: usize = 5;

    /// The header at the start of `bytes`, once it is complete.
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some((&first, rest)) = bytes.split_first() else {
            return Ok(None);
        };
        Ok(varint(rest)?.map(|(body_bytes, width)| Self {
            first,
            body_start: 1 + width,
            size_bytes: 1 + width + body_bytes,
        }))
    }

    #[inline]
    pub fn is_publish(self) -> bool {
        self.first & 0xf0 == kind::PUBLISH
    }

    /// The QoS of a PUBLISH.
    #[inline]
    pub fn qos(self) -> Result<Qos, Malformed> {
        Qos::from_number(self.first >> 1 & 3).ok_or(Malformed("a PUBLISH has QoS 3"))
    }

    /// The DUP flag of a PUBLISH.
    #[inline]
    pub fn is_resent(self) -> bool {
        self.first & 8 != 0
    }

    /// The retain flag of a PUBLISH.
    #[inline]
    pub fn retain(self) -> bool {
        self.first & 1 != 0
    }
}

/// The value and the width of the integer at the start of `bytes`, once it is complete.
#[inline]
pub fn varint(bytes: &[u8]) -> Result<Option<(usize, usize)>, Malformed> {
    let mut value = 0;
    for index in 0..4 {
        let Some(byte) = bytes.get(index) else {
            return Ok(None);
        };
        value |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    Err(Malformed("a length takes more than four bytes"))
}

/// The unread part of a packet.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(TRUNCATED)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<usize, Malformed> {
        let (value, width) = varint(self.0)?.ok_or(TRUNCATED)?;
        self.take(width)?;
        Ok(value)
    }

    /// A string or binary field.
    #[inline]
    pub fn field(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u16()?;
        self.take(length.into())
    }
}

/// The bytes that [`put_varint`] takes for `value`.
#[inline]
pub fn varint_width(value: usize) -> usize {
    1 + usize::from(value >= 1 << 7) + usize::from(value >= 1 << 14) + usize::from(value >= 1 << 21)
}

/// Appends a variable-length integer of at most [`VARINT_MAX`].
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a string or binary field, whose length the caller has checked.
#[inline]
pub fn put_field(out: &mut Vec<u8>, bytes: &[u8]) {
    debug_assert!(bytes.len() <= usize::from(u16::MAX));
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Appends a whole packet.
pub fn put_packet(out: &mut Vec<u8>, first: u8, body: &[u8]) {
    out.push(first);
    put_varint(out, body.len());
    out.extend_from_slice(body);
}
