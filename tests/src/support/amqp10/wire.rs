//! AMQP's framing, and its errors.

use fe2o3_amqp::types::definitions::{Error, ErrorCondition};
use fe2o3_amqp::types::performatives::Performative;
use serde_amqp::serde::Serialize;
use serde_amqp::serde::de::DeserializeOwned;

pub const SASL_HEADER: &[u8] = b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: &[u8] = b"AMQP\x00\x01\x00\x00";
pub const AMQP_FRAME: u8 = 0;
pub const SASL_FRAME: u8 = 1;
pub const FRAME_BYTES_MAX: u32 = 64 * 1024;

/// A breach of the protocol. It closes the connection and fails the test.
pub type Violation = String;

pub fn error(condition: &str, description: impl Into<String>) -> Error {
    Error {
        condition: ErrorCondition::Custom(condition.into()),
        description: Some(description.into()),
        info: Some(Box::default()),
    }
}

pub struct Frame {
    pub kind: u8,
    pub channel: u16,
    /// Empty in a heartbeat.
    pub body: Vec<u8>,
}

impl Frame {
    /// Removes the first frame from `input`, if all of it is there.
    pub fn take(input: &mut Vec<u8>) -> Result<Option<Self>, Violation> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([a, b, c, d]);
        let start = u32::from(offset) * 4;
        if size > FRAME_BYTES_MAX || !(8..=size).contains(&start) {
            return Err(format!("a frame of {size} bytes with its body at {start}"));
        }
        Ok((input.len() >= size as usize).then(|| Self {
            kind,
            channel: u16::from_be_bytes([high, low]),
            body: input.drain(..size as usize).skip(start as usize).collect(),
        }))
    }
}

pub fn write_frame(output: &mut Vec<u8>, kind: u8, channel: u16, body: &[u8]) {
    output.extend((body.len() as u32 + 8).to_be_bytes());
    output.extend([2, kind]);
    output.extend(channel.to_be_bytes());
    output.extend(body);
}

/// Writes every field of the performative, trailing nulls too, because Microsoft's clients index them.
pub fn write(output: &mut Vec<u8>, channel: u16, performative: &Performative, payload: &[u8]) {
    let field_count: u32 = match performative {
        Performative::Attach(_) => 14,
        Performative::Flow(_) | Performative::Transfer(_) => 11,
        Performative::Open(_) => 10,
        Performative::Begin(_) => 8,
        Performative::Disposition(_) => 6,
        Performative::Detach(_) => 3,
        Performative::End(_) | Performative::Close(_) => 1,
    };
    let short = encode(performative);
    let (descriptor, list) = short.split_at(3);
    let (present, fields) = match list {
        [0xc0, _, count, fields @ ..] | [0xd0, _, _, _, _, _, _, _, count, fields @ ..] => {
            (u32::from(*count), fields)
        }
        _ => (0, &[][..]),
    };
    let nulls = vec![0x40; (field_count - present) as usize];
    let size = (4 + fields.len() + nulls.len()) as u32;
    let (size, count) = (size.to_be_bytes(), field_count.to_be_bytes());
    let body = [descriptor, &[0xd0], &size, &count, fields, &nulls, payload];
    write_frame(output, AMQP_FRAME, channel, &body.concat());
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_amqp::to_vec(value).expect("encode an AMQP value")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Violation> {
    serde_amqp::from_slice(bytes).map_err(|error| {
        let start = &bytes[..bytes.len().min(200)];
        format!("{error} in {start:02x?}")
    })
}

/// Splits `bytes` after their first value.
pub fn split_value(bytes: &[u8]) -> Result<(&[u8], &[u8]), Violation> {
    (value_length(bytes).and_then(|length| bytes.split_at_checked(length)))
        .ok_or_else(|| "a value is cut short".into())
}

/// The upper half of a format code gives the width, and a descriptor adds one more value.
fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut length, mut values_left) = (0, 1);
    while values_left > 0 {
        let (&code, rest) = bytes.get(length..)?.split_first()?;
        values_left += if code == 0 { 1 } else { -1 };
        length += 1 + match code >> 4 {
            0x0 | 0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa | 0xc | 0xe => 1 + usize::from(*rest.first()?),
            0xb | 0xd | 0xf => 4 + u32::from_be_bytes(*rest.first_chunk()?) as usize,
            _ => return None,
        };
    }
    Some(length)
}
