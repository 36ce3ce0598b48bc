//! From bytes to methods and whole messages.

use std::ops::Range;
use std::path::Path;

use amq_protocol::protocol::{AMQPClass, parse_class};
use bytes::Bytes;
use shardbridge_core::ports::ScratchRange;

use super::socket::scratch_failed;
use super::{Failure, Refusal};
use crate::amqp091::wire::{
    BODY, CHANNEL_CLOSE, CONNECTION_CLOSE, DELIVER, FRAME_END, FRAME_HEAD_BYTES,
    FRAME_OVERHEAD_BYTES, HEADER, HEARTBEAT, METHOD, RETURN, Reader,
};
use crate::net::buffer::ReceiveBuffer;
use crate::net::scratch::Scratch;

/// RabbitMQ never splits a content header, even one that exceeds the agreed frame size.
const FRAME_BYTES_MAX: usize = 32 << 20;
/// Well above what RabbitMQ can be set to take.
const SPILLED_BYTES_MAX: u64 = 2 << 30;
/// A message up to this size is left in the input until all of it is there, which saves copying it.
const WHOLE_BYTES_MAX: usize = 16 << 10;
/// A content header's class, weight and body size.
const HEADER_HEAD_BYTES: usize = 12;

pub enum Event {
    Method(AMQPClass),
    Content(Content),
}

/// A delivered or returned message. The ranges point into `buffer`.
pub struct Content {
    pub buffer: Bytes,
    pub method: Range<usize>,
    /// The property flags and the properties.
    pub properties: Range<usize>,
    pub body: Range<usize>,
    /// The body, if it is too large for memory.
    pub spilled: Option<ScratchRange>,
}

/// Whether a message is the usual three frames, which need no copy.
enum Whole {
    At {
        properties: Range<usize>,
        body: Range<usize>,
        end: usize,
    },
    Incomplete,
    Unusual,
}

/// A message whose frames are still arriving.
struct Partial {
    buffer: Vec<u8>,
    method_bytes: usize,
    /// Known once the header has come.
    body: Option<Body>,
}

struct Body {
    start: usize,
    missing_bytes: u64,
    is_spilled: bool,
}

pub struct Inbox {
    pub message_bytes_max: usize,
    partial: Option<Partial>,
    scratch: Scratch,
}

impl Inbox {
    pub fn new(message_bytes_max: usize, scratch_directory: &Path) -> Self {
        Self {
            message_bytes_max,
            partial: None,
            scratch: Scratch::new(scratch_directory.into()),
        }
    }

    /// Takes frames from `input` until they make an event.
    pub fn next_event(&mut self, input: &mut ReceiveBuffer) -> Result<Option<Event>, Failure> {
        while let Some((kind, range)) = frame_at(input.bytes(), 0)? {
            let payload = &input.bytes()[range.clone()];
            let has_content = payload.starts_with(&DELIVER) || payload.starts_with(&RETURN);
            let event = match kind {
                HEARTBEAT => None,
                METHOD if !has_content => {
                    let method = read_method(payload);
                    input.skip(range.end + 1);
                    return method.map(|method| Some(Event::Method(method)));
                }
                METHOD if self.partial.is_none() => {
                    match self.find_whole(input.bytes(), range.end + 1)? {
                        Whole::At {
                            properties,
                            body,
                            end,
                        } => {
                            return Ok(Some(Event::Content(Content {
                                buffer: input.take(end),
                                method: range,
                                properties,
                                body,
                                spilled: None,
                            })));
                        }
                        Whole::Incomplete if input.bytes().len() < WHOLE_BYTES_MAX => {
                            return Ok(None);
                        }
                        Whole::Incomplete | Whole::Unusual => {}
                    }
                    self.partial = Some(Partial {
                        buffer: payload.to_vec(),
                        method_bytes: range.len(),
                        body: None,
                    });
                    None
                }
                _ => self.gather(kind, payload)?.map(Event::Content),
            };
            input.skip(range.end + 1);
            if event.is_some() {
                return Ok(event);
            }
        }
        Ok(None)
    }

    /// The size that `input` must reach before it can give another event.
    pub fn wanted_bytes(input: &[u8]) -> usize {
        let first_frame_bytes = match input.first_chunk::<FRAME_HEAD_BYTES>() {
            Some(&[_, _, _, length @ ..]) => {
                u32::from_be_bytes(length) as usize + FRAME_OVERHEAD_BYTES
            }
            None => 0,
        };
        first_frame_bytes.max(input.len() + 1)
    }

    /// Looks for the header and the body that follow a method, from `start` on.
    #[inline]
    fn find_whole(&self, input: &[u8], start: usize) -> Result<Whole, Failure> {
        let Some((kind, header)) = frame_at(input, start)? else {
            return Ok(Whole::Incomplete);
        };
        let (HEADER, Some((body_bytes, properties))) = (kind, read_header(&input[header.clone()]))
        else {
            return Ok(Whole::Unusual);
        };
        if body_bytes == 0
            || body_bytes.saturating_add(properties.len() as u64) > self.message_bytes_max as u64
        {
            return Ok(Whole::Unusual);
        }
        Ok(match frame_at(input, header.end + 1)? {
            None => Whole::Incomplete,
            Some((BODY, body)) if body.len() as u64 == body_bytes => Whole::At {
                properties: header.start + HEADER_HEAD_BYTES..header.end,
                end: body.end + 1,
                body,
            },
            Some(_) => Whole::Unusual,
        })
    }

    fn gather(&mut self, kind: u8, payload: &[u8]) -> Result<Option<Content>, Failure> {
        let out_of_place = || Failure::malformed("a frame that fits no message");
        let mut partial = self.partial.take().ok_or_else(out_of_place)?;
        let body = match (kind, partial.body.take()) {
            (HEADER, None) => {
                let (missing_bytes, properties) = read_header(payload).ok_or_else(out_of_place)?;
                let size_bytes = missing_bytes.saturating_add(properties.len() as u64);
                if size_bytes > SPILLED_BYTES_MAX {
                    return Err(Failure::malformed("a message of over 2 GiB"));
                }
                let is_spilled = size_bytes > self.message_bytes_max as u64;
                if !is_spilled {
                    partial.buffer.reserve_exact(size_bytes as usize);
                }
                partial.buffer.extend_from_slice(properties);
                Body {
                    start: partial.buffer.len(),
                    missing_bytes,
                    is_spilled,
                }
            }
            (BODY, Some(mut body)) if payload.len() as u64 <= body.missing_bytes => {
                body.missing_bytes -= payload.len() as u64;
                if body.is_spilled {
                    (self.scratch.append(payload))
                        .map_err(|error| Failure::Lost(scratch_failed(error)))?;
                } else {
                    partial.buffer.extend_from_slice(payload);
                }
                body
            }
            _ => return Err(out_of_place()),
        };
        if body.missing_bytes > 0 {
            partial.body = Some(body);
            self.partial = Some(partial);
            return Ok(None);
        }
        Ok(Some(Content {
            method: 0..partial.method_bytes,
            properties: partial.method_bytes..body.start,
            body: body.start..partial.buffer.len(),
            buffer: partial.buffer.into(),
            spilled: self.scratch.finish(),
        }))
    }
}

/// The type and the payload of the frame at `start`, if all of it has arrived.
#[inline]
fn frame_at(input: &[u8], start: usize) -> Result<Option<(u8, Range<usize>)>, Failure> {
    let Some([kind, _, _, length @ ..]) = Reader(&input[start..]).array::<FRAME_HEAD_BYTES>()
    else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
        return Err(Failure::malformed("something that is no frame"));
    }
    if length > FRAME_BYTES_MAX {
        return Err(Failure::malformed("a frame of over 32 MiB"));
    }
    let payload = start + FRAME_HEAD_BYTES..start + FRAME_HEAD_BYTES + length;
    match input.get(payload.end) {
        None => Ok(None),
        Some(&FRAME_END) => Ok(Some((kind, payload))),
        Some(_) => Err(Failure::malformed("a frame without its end mark")),
    }
}

/// The size of the body, and the properties.
#[inline]
fn read_header(payload: &[u8]) -> Option<(u64, &[u8])> {
    let mut reader = Reader(payload);
    let [_, _, _, _, size @ ..] = reader.array::<HEADER_HEAD_BYTES>()?;
    Some((u64::from_be_bytes(size), reader.0))
}

fn read_method(payload: &[u8]) -> Result<AMQPClass, Failure> {
    let unreadable = || Failure::malformed("a method that cannot be read");
    let mut reader = Reader(payload);
    match reader.array() {
        Some(CONNECTION_CLOSE) => {
            Err(Refusal::read(reader).map_or_else(unreadable, Failure::Connection))
        }
        Some(CHANNEL_CLOSE) => Err(Refusal::read(reader).map_or_else(unreadable, Failure::Channel)),
        _ => Ok(parse_class(payload).map_err(|_| unreadable())?.1),
    }
}
