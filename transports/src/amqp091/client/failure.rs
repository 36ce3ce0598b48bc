//! How a connection or its channel ends.

use crate::amqp091::broker::Broker;
use crate::amqp091::wire::{MethodId, Reader};

/// Reply codes.
pub mod code {
    pub const SUCCESS: u16 = 200;
    pub const CONTENT_TOO_LARGE: u16 = 311;
    pub const ACCESS_REFUSED: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const RESOURCE_LOCKED: u16 = 405;
    pub const PRECONDITION_FAILED: u16 = 406;
    pub const FRAME_ERROR: u16 = 501;
    pub const SYNTAX_ERROR: u16 = 502;
    pub const NOT_ALLOWED: u16 = 530;
    pub const INTERNAL_ERROR: u16 = 541;
}

/// What the broker says when it closes a channel or a connection.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub text: String,
    /// The method that it objects to, or zeros.
    pub method: MethodId,
}

impl Refusal {
    /// The codec is no use here: the text quotes the request, and may be cut within a character.
    pub(super) fn read(mut arguments: Reader<'_>) -> Option<Self> {
        Some(Self {
            code: u16::from_be_bytes(arguments.array()?),
            text: String::from_utf8_lossy(arguments.short_string()?).replace(char::is_control, " "),
            method: arguments.array()?,
        })
    }
}

#[derive(Debug)]
pub enum Failure {
    /// The broker closed the channel. The connection stands.
    Channel(Refusal),
    /// The broker closed the connection.
    Connection(Refusal),
    /// The connection is of no more use, for this reason.
    Lost(String),
}

impl Failure {
    pub fn malformed(what: &str) -> Self {
        Self::Lost(format!(
            "it sent {what}; check that `broker_url` has the scheme and port of an AMQP 0-9-1 listener"
        ))
    }

    pub(super) fn timed_out() -> Self {
        Self::Lost("it did not answer within `connect_timeout`".into())
    }

    /// The cause and the fix, for the log.
    pub fn describe(&self, broker: &Broker) -> String {
        let (what, refusal, fix) = match self {
            Self::Lost(cause) => return format!("broker {broker}: {cause}"),
            Self::Channel(refusal) => {
                let fix = match refusal.code {
                    code::ACCESS_REFUSED if refusal.text.contains("in exclusive use") => {
                        "; waiting for its other consumers to leave. To share the queue, or with `x-single-active-consumer`, set the receiver's `exclusive: false`"
                    }
                    code::ACCESS_REFUSED => "; check the user's permissions",
                    code::NOT_FOUND => {
                        "; create it, or have it declared: a queue by `topics`, an exchange by `exchange_type`"
                    }
                    _ => "",
                };
                ("channel", refusal, fix)
            }
            Self::Connection(refusal) => {
                let fix = match refusal.code {
                    code::ACCESS_REFUSED => "; check the user name and the password",
                    code::NOT_ALLOWED => "; check the virtual host and the user's access to it",
                    _ => "",
                };
                ("connection", refusal, fix)
            }
        };
        let Refusal { code, text, .. } = refusal;
        format!("broker {broker} closed the {what}: {code} {text}{fix}")
    }
}
