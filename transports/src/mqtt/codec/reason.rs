//! Reason codes, in words.

use std::fmt;

use crate::mqtt::text;

pub const VERSION_UNSUPPORTED: u8 = 0x84;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const SERVER_BUSY: u8 = 0x89;
pub const SESSION_TAKEN_OVER: u8 = 0x8e;
pub const TOPIC_NAME_INVALID: u8 = 0x90;
pub const PACKET_TOO_LARGE: u8 = 0x95;
pub const RATE_TOO_HIGH: u8 = 0x96;
pub const QUOTA_EXCEEDED: u8 = 0x97;
pub const PAYLOAD_FORMAT_INVALID: u8 = 0x99;
pub const IDENTIFIERS_UNSUPPORTED: u8 = 0xa1;

/// A reason code with the broker's comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer<'a> {
    pub code: u8,
    pub comment: Option<&'a [u8]>,
}

impl Answer<'_> {
    #[inline]
    pub fn is_failure(self) -> bool {
        self.code >= 0x80
    }

    /// Whether a DISCONNECT with this code can be the fault of one message.
    pub fn may_blame_message(self) -> bool {
        !matches!(
            self.code,
            0x89 | 0x8b | 0x8d..=0x8f | 0x93 | 0x96..=0x98 | 0x9c..=0xa2
        )
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self.code {
            0x00 => "no error",
            0x81 => "malformed packet",
            0x82 => "protocol error",
            VERSION_UNSUPPORTED => "unsupported protocol version; check `protocol_version`",
            0x85 => "client id not valid; check `client_id`",
            0x86 => "bad user name or password; check `username` and `password`",
            NOT_AUTHORIZED => "not authorized; check the login and the broker's access rules",
            0x88 => "server unavailable",
            SERVER_BUSY => "server busy",
            0x8a => "banned",
            0x8b => "server shutting down",
            0x8c => "bad authentication method",
            0x8d => "keep alive timeout",
            SESSION_TAKEN_OVER => "session taken over; another client uses this `client_id`",
            0x8f => "topic filter invalid",
            TOPIC_NAME_INVALID => "topic name invalid",
            0x91 => "packet identifier in use",
            0x92 => "packet identifier not found",
            0x93 => "receive maximum exceeded",
            0x94 => "topic alias invalid",
            PACKET_TOO_LARGE => "packet too large",
            RATE_TOO_HIGH => "message rate too high",
            QUOTA_EXCEEDED => "quota exceeded",
            0x98 => "administrative action",
            PAYLOAD_FORMAT_INVALID => "payload format invalid",
            0x9a => "retain not supported",
            0x9b => "QoS not supported",
            0x9c => "use another server",
            0x9d => "server moved",
            0x9e => "shared subscriptions not supported",
            0x9f => "connection rate exceeded",
            0xa0 => "maximum connect time",
            IDENTIFIERS_UNSUPPORTED => "subscription identifiers not supported",
            0xa2 => "wildcard subscriptions not supported",
            _ => "unspecified error",
        };
        write!(formatter, "{words} (0x{:02X})", self.code)?;
        match self.comment {
            Some(comment) => write!(formatter, ": {}", text::shown(comment)),
            None => Ok(()),
        }
    }
}
