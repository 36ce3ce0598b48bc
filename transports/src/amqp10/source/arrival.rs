//! From a delivery's payload to what the router gets.

use shardbridge_core::message::{Limits, Reason, ReasonCode};
use shardbridge_core::ports::{Fault, ScratchRange};

use crate::amqp10::connection::{Payload, frame};
use crate::amqp10::failure::Failure;
use crate::amqp10::mapping::{self, Decoded, Dialect, Wire};

/// The body of a message over the limit stays on disk.
pub fn decode(
    payload: &Payload,
    source: &str,
    unix_ms: u64,
    limits: &Limits,
    dialect: &Dialect,
) -> Result<Decoded, Failure> {
    let decode = |message| mapping::decode(message, source, unix_ms, limits, dialect);
    let (size_bytes, bytes_max) = (payload.size_bytes(), limits.max_message_bytes);
    let range = match payload {
        Payload::Disk(range) if size_bytes > bytes_max as u64 => range,
        _ => return Ok(decode(payload.load()?)),
    };
    let is_readable = |decoded: &Decoded| {
        (decoded.fault.as_ref()).is_none_or(|fault| !fault.reason.is_about_raw_input())
    };
    let parted = without_content(&payload.head()?, size_bytes)
        .map(|(hollow, content_start)| (decode(hollow), content_start))
        .filter(|(decoded, _)| is_readable(decoded));
    let excess = format!("the message has {size_bytes} bytes, over the limit of {bytes_max}");
    let (mut decoded, content_start, detail) = match parted {
        Some((decoded, content_start)) => (decoded, content_start, excess),
        None => {
            let detail = format!("{excess}, and is {}", Reason::UNDECODED);
            let mut envelope = shardbridge_core::message::Envelope::default();
            envelope.set_source(source);
            let empty = Decoded {
                envelope,
                fault: None,
                adapted: 0,
            };
            (empty, 0, detail)
        }
    };
    decoded.fault = Some(Fault {
        reason: Reason::new(
            ReasonCode::TooLarge,
            detail + "; raise `bridge.limits.max_message_bytes`",
        ),
        payload: Some(ScratchRange {
            file: range.file.clone(),
            offset: range.offset + content_start,
            length: size_bytes - content_start,
        }),
    });
    Ok(decoded)
}

/// For a message that ends with one binary or string: the message with that left empty, and where
/// its content starts.
fn without_content(head: &[u8], size_bytes: u64) -> Option<(Wire, u64)> {
    let mut rest = head;
    loop {
        let mut section = rest;
        if let frame::DATA | frame::VALUE = frame::take_descriptor(&mut section)? {
            let format_start = head.len() - section.len();
            let (format, length) = match section {
                [format @ (0xa0 | 0xa1), rest @ ..] => (*format, rest.get(..1)?),
                [format @ (0xb0 | 0xb1), rest @ ..] => (*format - 0x10, rest.get(..4)?),
                _ => return None,
            };
            let content_start = (format_start + 1 + length.len()) as u64;
            let hollow = [&head[..format_start], &[format, 0]].concat();
            return (content_start + frame::big_endian(length) == size_bytes)
                .then(|| (hollow.into(), content_start));
        }
        frame::take_value(&mut rest)?;
    }
}
