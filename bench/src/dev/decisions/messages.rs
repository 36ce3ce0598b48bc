//! Batches of messages that are spread evenly over the rules.
//!
//! Each batch is made just before it is routed, as a router's is read just before. A stock of one
//! message per rule would instead measure cache misses on the stock.

use std::fmt;

use bytes::Bytes;
use shardbridge_core::message::{Envelope, Value};

use crate::harness::stub::payload_template;
use crate::harness::workload::Content;

/// The default window. Reading the clock twice is negligible beside so many decisions.
const BATCH_MESSAGES_MAX: usize = 1024;
/// Bounds the payloads that a batch reads, which a router would also find in its cache.
const BATCH_BYTES_MAX: usize = 256 << 10;
/// The turns before the order of the rules repeats: too many for a branch predictor to learn.
const ORDER_LENGTH_MIN: u32 = 10_000;
const PAYLOAD_VARIANTS: usize = 16;
const FIRST_REGION: &str = "region-00000";

/// The value that one rule tests for. All have the same length.
#[derive(Clone, Copy)]
pub struct Region(pub [u8; FIRST_REGION.len()]);

impl Region {
    /// The region of a rule, whose position is below 100,000.
    pub fn of_rule(mut rule: u32) -> Self {
        let mut name = *b"region-00000";
        for digit in name.iter_mut().rev().take(5) {
            *digit += (rule % 10) as u8;
            rule /= 10;
        }
        Self(name)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(formatter)
    }
}

/// A message, and where it belongs.
pub struct Message {
    /// Three headers and a JSON payload.
    pub envelope: Envelope,
    /// The position of the rule that matches, and of its binding.
    pub rule: u32,
    /// That binding's address.
    pub region: Region,
}

/// An endless supply of messages, the same in every run.
pub struct Messages {
    order: Vec<u32>,
    made: usize,
    payloads: Vec<Bytes>,
    region_in_payload: bool,
    /// Where a payload's region starts. It is the same in every variant.
    region_offset: usize,
}

impl Messages {
    /// The region is in the payload or in a header, and the other place names the first rule's.
    pub fn new(rule_count: u32, payload_bytes: usize, region_in_payload: bool) -> Self {
        let turns = 0..ORDER_LENGTH_MIN.next_multiple_of(rule_count);
        let mut order: Vec<u32> = turns.map(|turn| turn % rule_count).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        let content = Content {
            header_region: FIRST_REGION,
            header_event_type: "temperature",
            payload_priority: "normal",
            payload_region: FIRST_REGION,
        };
        let payloads: Vec<Bytes> = (0..PAYLOAD_VARIANTS)
            .map(|variant| payload_template(&content, variant, payload_bytes).into())
            .collect();
        let region_offset = payloads[0]
            .windows(FIRST_REGION.len())
            .rposition(|window| window == FIRST_REGION.as_bytes())
            .expect("a payload holds its region");
        Self {
            order,
            made: 0,
            payloads,
            region_in_payload,
            region_offset,
        }
    }

    /// Replaces the contents of `batch` with the next messages.
    pub fn refill(&mut self, batch: &mut Vec<Message>) {
        let count = if self.region_in_payload {
            (BATCH_BYTES_MAX / self.payloads[0].len()).clamp(1, BATCH_MESSAGES_MAX)
        } else {
            BATCH_MESSAGES_MAX
        };
        batch.clear();
        batch.extend((self.made..self.made + count).map(|number| self.message(number)));
        self.made += count;
    }

    fn message(&self, number: usize) -> Message {
        let rule = self.order[number % self.order.len()];
        let region = Region::of_rule(rule);
        let template = &self.payloads[number % PAYLOAD_VARIANTS];
        let (payload, header) = if self.region_in_payload {
            let mut payload = template.to_vec();
            payload[self.region_offset..][..region.0.len()].copy_from_slice(&region.0);
            (payload.into(), FIRST_REGION.as_bytes())
        } else {
            (template.clone(), &region.0[..])
        };
        let mut envelope = Envelope::new(payload);
        envelope.push_header("event_type", "temperature");
        envelope.push_header("region", Value::Text(header));
        envelope.push_header("device", "sensor-17");
        Message {
            envelope,
            rule,
            region,
        }
    }
}
