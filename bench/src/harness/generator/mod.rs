//! A client of a real MQTT broker, which publishes messages and verifies each as it comes back.
//!
//! The window spans the whole path, from the publisher through the broker and the router to the
//! subscriber. So no queue on the way can hold more than the window.

mod address;
mod limit;
mod link;
mod messages;
mod session;
mod tally;
mod trial;
mod tunnel;

use std::fmt;

use serde::Serialize;

pub use self::address::Address;
pub use self::limit::Limit;
pub use self::messages::{Expectation, Fate, KEY_PLACEHOLDER};
pub use self::session::Session;
pub use self::trial::{Measurement, Trial};
pub use self::tunnel::TlsOptions;
use super::stub::Load;

/// What is sent, and what must come back.
#[derive(Clone, Serialize)]
pub struct Plan {
    /// The topic to publish on, which may hold [`KEY_PLACEHOLDER`].
    pub topic: String,
    /// The filters to subscribe to.
    pub filters: Vec<String>,
    /// User properties, which replace the generated ones of the same names.
    pub headers: Vec<(String, String)>,
    /// The exact size of each JSON payload.
    pub payload_bytes: usize,
    /// The count of keys.
    pub keys: u32,
    /// The exponent of the keys' Zipf distribution. At 0 they are used in turn.
    pub skew: f64,
    /// The most messages that are sent and have not come back.
    pub window: u16,
    /// Messages a second. `None` sends one for each that comes back.
    pub rate: Option<u64>,
    /// Whether the messages of one key must keep their order on each topic of arrival.
    pub checks_order: bool,
    /// The topics of arrival.
    #[serde(skip)]
    pub expectation: Expectation,
}

impl Plan {
    /// The load for which the targets are stated, from `events/` to `processed/`.
    pub fn reference(window: u16, expectation: Expectation) -> Self {
        let level = match expectation {
            Expectation::Under(level) => level,
            _ => "processed",
        };
        Self {
            topic: format!("events/device-{KEY_PLACEHOLDER}"),
            filters: vec![format!("{level}/#")],
            headers: Vec::new(),
            payload_bytes: Load::REFERENCE.payload_bytes,
            keys: Load::REFERENCE.keys,
            skew: 0.0,
            window,
            rate: None,
            checks_order: true,
            expectation,
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            payload_bytes,
            keys,
            skew,
            window,
            ..
        } = self;
        write!(
            formatter,
            "MQTT 5, QoS 1, {payload_bytes} B JSON, {keys} keys"
        )?;
        if *skew > 0.0 {
            write!(formatter, " with skew {skew}")?;
        }
        match self.rate {
            Some(rate) => write!(formatter, ", {rate} messages/s, at most {window} in flight"),
            None => write!(formatter, ", {window} in flight"),
        }
    }
}
