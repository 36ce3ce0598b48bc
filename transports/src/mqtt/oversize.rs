//! A PUBLISH too large for memory. Its start becomes a PUBLISH without a payload, and the rest
//! streams into a scratch file, from which the dead-letter queue takes it.

use std::io;

use bytes::Bytes;
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::ports::{Fault, Io, ScratchRange};

use super::codec::{Header, Malformed, Qos, Version, put_packet, varint};
use crate::net::scratch::Shelf;

/// The part of an oversize packet that lies in a scratch file.
pub struct Overflow {
    pub range: ScratchRange,
    packet_bytes: usize,
    /// Whether even the properties were too large, and lie before the payload.
    has_properties: bool,
}

impl Overflow {
    pub fn into_fault(self, message_bytes_max: usize) -> Fault {
        let mut detail = format!(
            "the message has {} bytes, and `bridge.limits.max_message_bytes` is {message_bytes_max}",
            self.packet_bytes
        );
        if self.has_properties {
            detail += &format!(
                "; its MQTT properties alone are too large, and are {} before the payload",
                Reason::UNDECODED
            );
        }
        Fault {
            reason: Reason::new(ReasonCode::TooLarge, detail),
            payload: Some(self.range),
        }
    }
}

/// Where an oversize packet is cut in two.
#[derive(Clone, Copy)]
pub struct Cut {
    pub offset: usize,
    before_properties: bool,
}

impl Cut {
    /// Finds the cut in `bytes`, the start of the packet, or says how many bytes that takes.
    /// `memory_bytes_max` is less than the packet's size, and more than any topic's.
    pub fn find(
        bytes: &[u8],
        header: Header,
        version: Version,
        memory_bytes_max: usize,
    ) -> Result<Result<Self, usize>, Malformed> {
        let topic_start = header.body_start + 2;
        let Some(&[high, low]) = bytes.get(header.body_start..topic_start) else {
            return Ok(Err(topic_start));
        };
        let id_bytes = if header.qos()? == Qos::Zero { 0 } else { 2 };
        let mut cut = Self {
            offset: topic_start + usize::from(u16::from_be_bytes([high, low])) + id_bytes,
            before_properties: false,
        };
        if version == Version::V5 {
            let Some((length, width)) = varint(bytes.get(cut.offset..).unwrap_or_default())? else {
                return Ok(Err(cut.offset + 4));
            };
            if cut.offset + width + length <= memory_bytes_max {
                cut.offset += width + length;
            } else {
                cut.before_properties = true;
            }
        }
        Ok(if bytes.len() < cut.offset {
            Err(cut.offset)
        } else {
            Ok(cut)
        })
    }
}

/// An oversize packet that is being received.
pub struct Transfer {
    frame: Vec<u8>,
    overflow: Overflow,
    written: u64,
}

impl Transfer {
    /// Starts on the packet at the start of `bytes`. The caller then skips to the cut.
    pub fn begin(
        shelf: &mut Shelf,
        io: &mut dyn Io,
        bytes: &[u8],
        header: Header,
        cut: Cut,
    ) -> io::Result<Self> {
        let range = shelf.reserve((header.size_bytes - cut.offset) as u64, || {
            io.scratch_file()
        })?;
        let mut body = bytes[header.body_start..cut.offset].to_vec();
        if cut.before_properties {
            body.push(0);
        }
        let mut frame = Vec::new();
        put_packet(&mut frame, header.first, &body);
        let overflow = Overflow {
            range,
            packet_bytes: header.size_bytes,
            has_properties: cut.before_properties,
        };
        Ok(Self {
            frame,
            overflow,
            written: 0,
        })
    }

    /// Writes what belongs to the packet of `bytes`, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.missing_bytes());
        let range = &self.overflow.range;
        range
            .file
            .write_at(range.offset + self.written, &bytes[..count])?;
        self.written += count as u64;
        Ok(count)
    }

    pub fn missing_bytes(&self) -> usize {
        (self.overflow.range.length - self.written) as usize
    }

    pub fn finish(self) -> (Bytes, Overflow) {
        (self.frame.into(), self.overflow)
    }
}
