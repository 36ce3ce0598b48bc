//! Between NATS's messages and ours. Its headers are text, and those that start with `Nats-` are orders to the server.

use async_nats::{HeaderMap, HeaderName, HeaderValue, Message};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use shardbridge_core::message::{Envelope, Property, Value};

use crate::common::carrier;

const NAME_ESCAPES: &AsciiSet = &CONTROLS.add(b' ').add(b':');
const VALUE_ESCAPES: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const VERSION_LINE: &str = "NATS/1.0\r\n";

pub fn decode(message: Message) -> Envelope {
    // A copy, so that a held message pins none of the connection's buffer.
    let mut envelope = Envelope::new(Bytes::copy_from_slice(&message.payload));
    envelope.set_source(&message.subject);
    // The library's map has an order of its own for each message.
    let mut headers = Vec::from_iter(message.headers.iter().flat_map(HeaderMap::iter));
    headers.sort_unstable_by_key(|(name, _)| AsRef::<str>::as_ref(*name));
    for (name, values) in headers {
        for value in values {
            add_header(
                &mut envelope,
                name.as_ref(),
                Value::Text(value.as_str().as_bytes()),
            );
        }
    }
    envelope
}

/// The same from a block of headers as a stream stores it, which the library may be unable to read.
pub fn decode_stored(subject: &str, block: &[u8], payload: Vec<u8>) -> Envelope {
    let mut envelope = Envelope::new(payload);
    envelope.set_source(subject);
    let lines = block.split(|byte| *byte == b'\n').skip(1);
    for line in lines
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
    {
        let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.get(1..).unwrap_or_default().trim_ascii();
        add_header(
            &mut envelope,
            &percent_encode(name, NAME_ESCAPES).to_string(),
            Value::text_or_bytes(value),
        );
    }
    envelope
}

fn add_header(envelope: &mut Envelope, name: &str, value: Value<'_>) {
    if !is_for_server(name.as_bytes()) {
        carrier::receive(envelope, name, value);
    } else if name.eq_ignore_ascii_case("Nats-Msg-Id") && envelope.property(Property::Id).is_none()
    {
        envelope.set_property(Property::Id, value);
    }
}

fn is_for_server(name: &[u8]) -> bool {
    name.get(..5)
        .is_some_and(|start| start.eq_ignore_ascii_case(b"nats-"))
}

/// A message's headers and properties.
pub struct Block {
    pub headers: HeaderMap,
    /// As the server counts it.
    pub size_bytes: usize,
    /// How many were re-encoded or left out.
    pub adapted: u64,
}

impl Block {
    pub fn of(envelope: &Envelope) -> Self {
        let mut block = Self {
            headers: HeaderMap::new(),
            size_bytes: 0,
            adapted: 0,
        };
        for (name, value) in envelope.headers() {
            let is_exact =
                !is_for_server(name) && block.add(name, value) && matches!(value, Value::Text(_));
            block.adapted += u64::from(!is_exact);
        }
        for (property, value) in carrier::for_stream(envelope) {
            block.adapted += u64::from(!block.add(
                [carrier::PREFIX, property.name()].concat().as_bytes(),
                value,
            ));
        }
        block
    }

    /// Whether the name and the value's text have gone in unchanged.
    pub fn add(&mut self, name: &[u8], value: Value<'_>) -> bool {
        let mut text = Vec::new();
        value.write_text(&mut text);
        // Readers trim a value, and a line break would start another header.
        let is_legal =
            |text: &&str| !text.contains(['\r', '\n']) && text.trim().len() == text.len();
        let (plain, escaped_name) = (
            str::from_utf8(&text).ok().filter(is_legal),
            std::borrow::Cow::from(percent_encode(name, NAME_ESCAPES)),
        );
        let escaped = plain.map_or_else(
            || percent_encode(&text, VALUE_ESCAPES).into(),
            std::borrow::Cow::from,
        );
        let (Ok(own_name), Ok(own_value), false) = (
            escaped_name.parse::<HeaderName>(),
            escaped.parse::<HeaderValue>(),
            name.is_empty(),
        ) else {
            return false;
        };
        if self.size_bytes == 0 {
            self.size_bytes = VERSION_LINE.len() + "\r\n".len();
        }
        self.size_bytes += escaped_name.len() + ": \r\n".len() + escaped.len();
        self.headers.append(own_name, own_value);
        plain.is_some() && escaped_name.len() == name.len()
    }
}
