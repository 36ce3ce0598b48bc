//! Makes the messages, and compares what comes back with them.
//!
//! A payload's stamp holds a random tag of the run above the sequence number. So other clients'
//! traffic, and what an earlier run left in a session, is told apart from a fault.

use std::io::Write;

use super::Plan;
use crate::harness::stub::wire::{self, Publish};
use crate::harness::stub::{Fault, excerpt, payload};
use crate::harness::workload::{Content, Routing};

/// Stands for the key in a topic.
pub const KEY_PLACEHOLDER: &str = "{key}";

const SEQUENCE_BITS: u32 = 40;
const VARIANT_BITS: u32 = 6;
const USER_PROPERTY: u8 = 0x26;

/// On which topic a message must come back.
#[derive(Clone, Copy)]
pub enum Expectation {
    /// The routes are the user's, and unknown.
    Anywhere,
    /// The topic that it was sent to, with this as its first level.
    Under(&'static str),
    /// The topic that these rules choose.
    Routed(&'static Routing),
}

/// What a received payload claims to be.
#[derive(Debug, PartialEq)]
pub enum Origin {
    /// The message of this number.
    Message(u64),
    /// One of those that are sent to see whether the path is open.
    Probe,
    /// Nothing of this run.
    Foreign,
}

/// The messages of one run.
pub struct Messages {
    /// Even. Probes have the next number.
    tag: u64,
    topic_parts: Vec<String>,
    variants: Vec<Variant>,
    expectation: Expectation,
    topic: Vec<u8>,
}

struct Variant {
    /// Each user property, encoded.
    headers: Vec<Vec<u8>>,
    properties: Vec<u8>,
    payload: Vec<u8>,
    /// What must arrive, but for the stamp.
    routed_payload: Vec<u8>,
    routed_topic: String,
}

impl Messages {
    /// Messages with a new tag.
    pub fn new(plan: &Plan) -> Self {
        Self {
            tag: fastrand::u64(1..1 << (u64::BITS - SEQUENCE_BITS - 1)) << 1,
            topic_parts: plan
                .topic
                .split(KEY_PLACEHOLDER)
                .map(str::to_owned)
                .collect(),
            variants: (0..1 << VARIANT_BITS)
                .map(|index| Variant::new(index, plan))
                .collect(),
            expectation: plan.expectation,
            topic: Vec::new(),
        }
    }

    /// Appends the PUBLISH of a message.
    pub fn encode(&mut self, sequence: u64, key: u32, packet_id: u16, output: &mut Vec<u8>) {
        self.encode_stamped(self.tag << SEQUENCE_BITS | sequence, key, packet_id, output);
    }

    /// Appends the PUBLISH of a probe.
    pub fn encode_probe(&mut self, number: u64, packet_id: u16, output: &mut Vec<u8>) {
        self.encode_stamped(
            (self.tag + 1) << SEQUENCE_BITS | number,
            0,
            packet_id,
            output,
        );
    }

    /// Reads a payload's stamp.
    pub fn origin(&self, payload: &[u8]) -> Origin {
        match payload::claimed_sequence(payload) {
            Some(stamp) if stamp >> SEQUENCE_BITS == self.tag => {
                Origin::Message(stamp & ((1 << SEQUENCE_BITS) - 1))
            }
            Some(stamp) if stamp >> SEQUENCE_BITS == self.tag + 1 => Origin::Probe,
            _ => Origin::Foreign,
        }
    }

    /// Compares the payload byte by byte, and looks for each header. Further headers may be there.
    pub fn check_content(&self, sequence: u64, received: &Publish<'_>) -> Result<(), Fault> {
        let stamp = self.tag << SEQUENCE_BITS | sequence;
        let variant = &self.variants[variant_of(stamp)];
        let altered = |part, found| Fault::Altered {
            sequence,
            part,
            found: excerpt(found),
        };
        if !payload::matches(received.payload, &variant.routed_payload, stamp) {
            return Err(altered("payload", received.payload));
        }
        let found = received.properties;
        let has = |header: &Vec<u8>| found.windows(header.len()).any(|part| part == header);
        if !found.starts_with(&variant.properties) && !variant.headers.iter().all(has) {
            return Err(altered("properties", found));
        }
        Ok(())
    }

    /// Compares the topic of an arrival with the expected one.
    pub fn check_topic(&mut self, sequence: u64, key: u32, found: &[u8]) -> Result<(), Fault> {
        let expected: [&[u8]; 2] = match self.expectation {
            Expectation::Anywhere => return Ok(()),
            Expectation::Under(level) => {
                self.render_topic(key);
                let slash = self.topic.iter().position(|&byte| byte == b'/');
                [
                    level.as_bytes(),
                    &self.topic[slash.unwrap_or(self.topic.len())..],
                ]
            }
            Expectation::Routed(_) => {
                let variant = &self.variants[variant_of(self.tag << SEQUENCE_BITS | sequence)];
                [variant.routed_topic.as_bytes(), &[]]
            }
        };
        if found.strip_prefix(expected[0]) == Some(expected[1]) {
            return Ok(());
        }
        Err(Fault::Misrouted {
            sequence,
            expected: excerpt(&expected.concat()),
            found: excerpt(found),
        })
    }

    fn encode_stamped(&mut self, stamp: u64, key: u32, packet_id: u16, output: &mut Vec<u8>) {
        self.render_topic(key);
        let Variant {
            properties,
            payload,
            ..
        } = &self.variants[variant_of(stamp)];
        wire::put_publish(
            output,
            [&self.topic, &[]],
            packet_id,
            [properties, &[]],
            payload,
        );
        let payload_start = output.len() - payload.len();
        payload::stamp(&mut output[payload_start..], stamp);
    }

    fn render_topic(&mut self, key: u32) {
        self.topic.clear();
        for (index, part) in self.topic_parts.iter().enumerate() {
            if index > 0 {
                write!(self.topic, "{key:06}").expect("a Vec takes every write");
            }
            self.topic.extend_from_slice(part.as_bytes());
        }
    }
}

impl Variant {
    fn new(index: usize, plan: &Plan) -> Self {
        let content = Content::of_variant(index);
        let tenant = format!("tenant-{index:02}");
        let built_in = [
            ("region", content.header_region),
            ("event_type", content.header_event_type),
            ("tenant", &tenant),
        ];
        let extra = || {
            plan.headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str()))
        };
        let headers: Vec<_> = (built_in.into_iter())
            .filter(|(name, _)| extra().all(|(other, _)| other != *name))
            .chain(extra())
            .map(|(name, value)| user_property(name, value))
            .collect();
        let payload = payload::template(&content, index, plan.payload_bytes);
        Self {
            properties: headers.concat(),
            headers,
            routed_payload: match plan.expectation {
                Expectation::Routed(Routing {
                    reshaping: Some(reshaping),
                    ..
                }) => reshaping.by_serde_json(&payload),
                _ => payload.clone(),
            },
            payload,
            routed_topic: match plan.expectation {
                Expectation::Routed(routing) => (routing.destination)(&content).topic,
                _ => String::new(),
            },
        }
    }
}

/// Fibonacci hashing, so that every key meets every variant.
fn variant_of(stamp: u64) -> usize {
    (stamp.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - VARIANT_BITS)) as usize
}

fn user_property(name: &str, value: &str) -> Vec<u8> {
    let mut bytes = vec![USER_PROPERTY];
    for text in [name, value] {
        bytes.extend((text.len() as u16).to_be_bytes());
        bytes.extend(text.as_bytes());
    }
    bytes
}
