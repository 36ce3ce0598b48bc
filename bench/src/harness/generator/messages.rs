//! Makes the messages, and compares what comes back with them.
//!
//! A payload's stamp holds a random tag of the run above the sequence number. So other clients'
//! traffic, and what an earlier run left in a session, is told apart from a fault.
//!
//! A user's routes may drop or change messages. So a probe of each variant goes first, with its stamp in a header too,
//! and every message must then fare as its probe did.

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
/// The user property `bench-stamp`, up to its 16 digits.
const STAMP_HEADER: &[u8] = b"\x26\0\x0bbench-stamp\0\x10";

/// How many different messages there are.
pub const VARIANTS: u64 = 1 << VARIANT_BITS;

/// On which topic a message must come back.
#[derive(Clone, Copy)]
pub enum Expectation {
    /// The routes are the user's, and probes find out what they do.
    AsProbed,
    /// The topic that it was sent to, with this as its first level.
    Under(&'static str),
    /// The topic that these rules choose.
    Routed(&'static Routing),
}

/// What the routes do with one variant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It comes back as it was.
    Kept,
    /// It comes back with another payload, or without some header.
    Rewritten,
    /// It does not come back.
    Dropped,
}

/// What a received payload claims to be.
#[derive(Debug, PartialEq)]
pub enum Origin {
    /// The message of this number.
    Message(u64),
    /// One of those that are sent to see whether the path is open.
    Probe(u64),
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
    fate: Fate,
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

    /// Appends the PUBLISH of a message, and says whether it must come back.
    pub fn encode(
        &mut self,
        sequence: u64,
        key: u32,
        packet_id: u16,
        output: &mut Vec<u8>,
    ) -> bool {
        let stamp = self.tag << SEQUENCE_BITS | sequence;
        self.encode_stamped(stamp, key, packet_id, output);
        self.variants[variant_of(stamp)].fate != Fate::Dropped
    }

    /// Appends the PUBLISH of a probe. Their numbers go through the variants in turn.
    pub fn encode_probe(&mut self, number: u64, packet_id: u16, output: &mut Vec<u8>) {
        self.encode_stamped(
            (self.tag + 1) << SEQUENCE_BITS | number,
            0,
            packet_id,
            output,
        );
    }

    /// Reads a message's stamp.
    pub fn origin(&self, received: &Publish<'_>) -> Origin {
        let origin = |stamp: u64| match (stamp >> SEQUENCE_BITS, stamp & ((1 << SEQUENCE_BITS) - 1))
        {
            (tag, number) if tag == self.tag => Some(Origin::Message(number)),
            (tag, number) if tag == self.tag + 1 => Some(Origin::Probe(number)),
            _ => None,
        };
        let in_payload = payload::claimed_sequence(received.payload).and_then(origin);
        (in_payload.or_else(|| origin(stamp_in_header(received.properties)?)))
            .unwrap_or(Origin::Foreign)
    }

    /// Learns from a probe that has come back.
    pub fn learn(&mut self, number: u64, received: &Publish<'_>) {
        let stamp = (self.tag + 1) << SEQUENCE_BITS | number;
        let variant = &mut self.variants[variant_of(stamp)];
        if variant.fate == Fate::Dropped {
            variant.fate = variant
                .altered_part(stamp, received)
                .map_or(Fate::Kept, |_| Fate::Rewritten);
        }
    }

    /// How many of the [`VARIANTS`] have this fate.
    pub fn count(&self, fate: Fate) -> u64 {
        self.variants
            .iter()
            .filter(|variant| variant.fate == fate)
            .count() as u64
    }

    /// Compares the payload byte by byte, and looks for each header, unless its route rewrites it.
    pub fn check_content(&self, sequence: u64, received: &Publish<'_>) -> Result<(), Fault> {
        let stamp = self.tag << SEQUENCE_BITS | sequence;
        let variant = &self.variants[variant_of(stamp)];
        match variant.altered_part(stamp, received) {
            Some((part, found)) if variant.fate == Fate::Kept => Err(Fault::Altered {
                sequence,
                part,
                found: excerpt(found),
            }),
            _ => Ok(()),
        }
    }

    /// Compares the topic of an arrival with the expected one.
    pub fn check_topic(&mut self, sequence: u64, key: u32, found: &[u8]) -> Result<(), Fault> {
        let expected: [&[u8]; 2] = match self.expectation {
            Expectation::AsProbed => return Ok(()),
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
            fate,
            ..
        } = &self.variants[variant_of(stamp)];
        let mut header = Vec::new();
        if *fate != Fate::Kept {
            header = [STAMP_HEADER, format!("{stamp:016x}").as_bytes()].concat();
        }
        wire::put_publish(
            output,
            [&self.topic, &[]],
            packet_id,
            [properties, &header],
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
    /// Further headers may be there.
    fn altered_part<'a>(
        &self,
        stamp: u64,
        received: &Publish<'a>,
    ) -> Option<(&'static str, &'a [u8])> {
        if !payload::matches(received.payload, &self.routed_payload, stamp) {
            return Some(("payload", received.payload));
        }
        let found = received.properties;
        let has = |header: &Vec<u8>| found.windows(header.len()).any(|part| part == header);
        (!found.starts_with(&self.properties) && !self.headers.iter().all(has))
            .then_some(("properties", found))
    }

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
            fate: match plan.expectation {
                Expectation::AsProbed => Fate::Dropped,
                _ => Fate::Kept,
            },
        }
    }
}

/// Fibonacci hashing, so that every key meets every variant.
fn variant_of(stamp: u64) -> usize {
    let is_probe = stamp >> SEQUENCE_BITS & 1 == 1;
    if is_probe {
        return (stamp % VARIANTS) as usize;
    }
    (stamp.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - VARIANT_BITS)) as usize
}

fn stamp_in_header(properties: &[u8]) -> Option<u64> {
    let start = properties
        .windows(STAMP_HEADER.len())
        .position(|part| part == STAMP_HEADER)?;
    let digits = properties.get(start + STAMP_HEADER.len()..)?.get(..16)?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn user_property(name: &str, value: &str) -> Vec<u8> {
    let mut bytes = vec![USER_PROPERTY];
    for text in [name, value] {
        bytes.extend((text.len() as u16).to_be_bytes());
        bytes.extend(text.as_bytes());
    }
    bytes
}
