//! A message as the service keeps it: the bytes that it may not change, and the sections that it adds to.

use fe2o3_amqp::types::definitions::Error;
use fe2o3_amqp::types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp::types::messaging::{Body, MessageId};

use super::wire::{self, Violation};
use crate::support::amqp10::Message;

const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const PROPERTY_BYTES_MAX: usize = 64 * 1024;
const ID_CHARACTERS_MAX: usize = 128;

pub(super) fn encode(message: &Message) -> Vec<u8> {
    wire::encode(&Serializable(message))
}

/// A message that a client sent.
#[derive(Clone, Debug)]
pub(super) struct Sent {
    pub message: Message,
    /// From the properties on, exactly as they came.
    pub bare: Vec<u8>,
    property_bytes: usize,
}

impl Sent {
    pub fn parse(bytes: &[u8]) -> Result<Self, Violation> {
        let (mut rest, mut bare, mut property_bytes, mut previous) = (bytes, Vec::new(), 0, 0);
        while !rest.is_empty() {
            let section;
            (section, rest) = wire::split_value(rest)?;
            let ([0, 0x53, code, ..] | [0, 0x80, 0, 0, 0, 0, 0, 0, 0, code, ..]) = *section else {
                return Err("a section without a numeric descriptor".into());
            };
            let may_repeat = matches!(code, 0x75 | 0x76);
            if code < previous || (code == previous && !may_repeat) {
                return Err(format!("section {code:#x} after section {previous:#x}"));
            }
            previous = code;
            if code >= PROPERTIES {
                bare.extend(section);
            }
            if code <= APPLICATION_PROPERTIES {
                property_bytes += section.len();
            }
        }
        let Deserializable(message) = wire::decode::<Deserializable<Message>>(bytes)?;
        Ok(Self {
            message,
            bare,
            property_bytes,
        })
    }

    /// The messages of Microsoft's batch format, in which each data section holds one.
    pub fn unbatch(self) -> Result<Vec<Self>, Violation> {
        match self.message.body {
            Body::Data(sections) => sections.iter().map(|data| Self::parse(&data.0)).collect(),
            _ => Err("a batch without data sections".into()),
        }
    }

    /// Applies the limits on properties.
    pub fn check(&self, requires_session: bool) -> Result<(), Error> {
        if self.property_bytes > PROPERTY_BYTES_MAX {
            let text = format!("The properties exceed {PROPERTY_BYTES_MAX} bytes.");
            return Err(wire::error("amqp:link:message-size-exceeded", text));
        }
        let properties = self.message.properties.clone().unwrap_or_default();
        if requires_session && properties.group_id.is_none() {
            let text = "The entity requires sessions, and the message has no SessionId.";
            return Err(wire::error("amqp:not-allowed", text));
        }
        let message_id = match properties.message_id {
            Some(MessageId::String(text)) => Some(text),
            _ => None,
        };
        for (name, id) in [
            ("MessageId", message_id),
            ("SessionId", properties.group_id),
            ("ReplyToSessionId", properties.reply_to_group_id),
        ] {
            if id.is_some_and(|id| id.encode_utf16().count() > ID_CHARACTERS_MAX) {
                let text = format!("{name} exceeds {ID_CHARACTERS_MAX} characters.");
                return Err(wire::error("com.microsoft:argument-out-of-range", text));
            }
        }
        Ok(())
    }
}
