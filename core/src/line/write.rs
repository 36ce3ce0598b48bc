//! Writing a message line.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::value;
use crate::message::json::write_string;
use crate::message::{Envelope, Property};

/// The properties that have a key of their own.
const TOP_LEVEL: [Property; 2] = [Property::Id, Property::Subject];

/// Appends a message as one JSON object, with no newline. `address` is where it was sent.
pub fn write(envelope: &Envelope, address: Option<&[u8]>, out: &mut Vec<u8>) {
    let mut line = Object::open(out);
    if let Some(address) = address {
        write_string(&String::from_utf8_lossy(address), line.key("address"));
    }
    for property in TOP_LEVEL {
        if let Some(found) = envelope.property(property) {
            value::write(found, line.key(property.name()));
        }
    }
    if !envelope.source().is_empty() {
        write_string(
            &String::from_utf8_lossy(envelope.source()),
            line.key("source"),
        );
    }
    if envelope.headers().next().is_some() {
        let mut headers = Object::open(line.key("headers"));
        for (name, found) in envelope.headers() {
            value::write(found, headers.key(&String::from_utf8_lossy(name)));
        }
        headers.close();
    }
    let mut others = envelope
        .properties()
        .filter(|(property, _)| !TOP_LEVEL.contains(property))
        .peekable();
    if others.peek().is_some() {
        let mut properties = Object::open(line.key("properties"));
        for (property, found) in others {
            value::write(found, properties.key(property.name()));
        }
        properties.close();
    }
    let payload = envelope.payload();
    match str::from_utf8(payload) {
        Ok(text) if value::can_embed(text) => line.key("payload").extend_from_slice(payload),
        Ok(text) => write_string(text, line.key("payload_text")),
        Err(_) => write_string(&STANDARD.encode(payload), line.key("payload_base64")),
    }
    line.close();
}

/// A JSON object that is being written.
struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Object<'a> {
    fn open(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self {
            out,
            is_empty: true,
        }
    }

    /// Starts a member, and returns where its value goes.
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        write_string(key, self.out);
        self.out.push(b':');
        self.out
    }

    fn close(self) {
        self.out.push(b'}');
    }
}
