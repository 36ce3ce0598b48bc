//! Every message is a function of its sequence number, so the sink needs no copy to verify it.
//!
//! The number picks a key, in turn or skewed, and one of a few pre-encoded variants, by a hash. Sending is
//! then one copy and four patches: key, packet id and the payload's two stamps.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::fault::{Fault, excerpt};
use super::payload;
use super::wire::{self, Frame, Publish};
use super::zipf::Zipf;
use crate::harness::workload::{Content, Routing};

/// Matches every topic of the source.
pub const TOPIC_FILTER: &str = "events/#";
/// As many keys as a topic's digits can tell apart.
pub const KEYS_MAX: u32 = 10_u32.pow(KEY_DIGITS as u32);

const TOPIC_PREFIX: &str = "events/device-";
const KEY_DIGITS: usize = 6;
const VARIANT_BITS: u32 = 6;

/// The source's messages, and what each must look like at the sink.
pub struct Traffic {
    variants: Vec<Variant>,
    keys: Vec<[u8; KEY_DIGITS]>,
    /// Without it the keys take turns.
    zipf: Option<Zipf>,
    binding_count: usize,
}

struct Variant {
    message: v5::Publish,
    frame: BytesMut,
    key_offset: usize,
    expected_properties: Vec<u8>,
    /// `None` where the key decides the topic.
    expected_topic: Option<String>,
    binding: usize,
}

impl Traffic {
    /// Without `routing`, messages are expected on the topic that they were sent to.
    pub fn new(payload_bytes: usize, key_count: u32, routing: Option<&Routing>) -> Self {
        Self {
            variants: (0..1 << VARIANT_BITS)
                .map(|index| Variant::new(index, payload_bytes, routing))
                .collect(),
            keys: (0..key_count).map(key_digits).collect(),
            zipf: None,
            binding_count: routing.map_or(1, |routing| routing.bindings.len()),
        }
    }

    /// Sets the Zipf exponent of the keys, before the first message. At 0 they take turns.
    pub fn set_skew(&mut self, skew: f64) {
        self.zipf = (skew > 0.0).then(|| Zipf::new(self.keys.len() as u32, skew));
    }

    /// Marks all messages from now on as matching this subscription.
    pub fn set_subscription_id(&mut self, id: Option<usize>) {
        for variant in &mut self.variants {
            let properties = variant.message.properties.get_or_insert_default();
            properties.subscription_identifiers = id.into_iter().collect();
            variant.encode();
        }
    }

    /// The number of lanes. A lane is one key to one binding, within which order must hold.
    pub fn lane_count(&self) -> usize {
        self.keys.len() * self.binding_count
    }

    /// Appends a message's PUBLISH.
    #[inline]
    pub fn encode(&self, sequence: u64, output: &mut Vec<u8>) {
        let (key, variant) = self.pick(sequence);
        let start = output.len();
        output.extend_from_slice(&variant.frame);
        let patched = &mut output[start + variant.key_offset..];
        patched[..KEY_DIGITS].copy_from_slice(&self.keys[key]);
        patched[KEY_DIGITS..][..2].copy_from_slice(&wire::packet_id_of(sequence).to_be_bytes());
        let payload_start = patched.len() - variant.message.payload.len();
        payload::stamp(&mut patched[payload_start..], sequence);
    }

    /// Compares all of a received message with what `sequence` must be, and returns its lane.
    #[inline]
    pub fn verify(&self, sequence: u64, received: &Publish<'_>) -> Result<usize, Fault> {
        let (key, variant) = self.pick(sequence);
        let altered = |part, found| Fault::Altered {
            sequence,
            part,
            found: excerpt(found),
        };
        if !payload::matches(received.payload, &variant.message.payload, sequence) {
            return Err(altered("payload", received.payload));
        }
        if received.properties != variant.expected_properties
            && !is_traced(received.properties, &variant.expected_properties)
        {
            return Err(altered("properties", received.properties));
        }
        let well_routed = match &variant.expected_topic {
            Some(topic) => received.topic == topic.as_bytes(),
            None => received.topic.strip_prefix(TOPIC_PREFIX.as_bytes()) == Some(&self.keys[key]),
        };
        if !well_routed {
            let expected = variant
                .expected_topic
                .clone()
                .unwrap_or_else(|| topic_of(key));
            return Err(Fault::Misrouted {
                sequence,
                expected,
                found: excerpt(received.topic),
            });
        }
        Ok(key * self.binding_count + variant.binding)
    }

    #[inline]
    fn pick(&self, sequence: u64) -> (usize, &Variant) {
        // Fibonacci hashing, so that every key meets every variant.
        let variant = sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - VARIANT_BITS);
        let key = match &self.zipf {
            None => (sequence % self.keys.len() as u64) as usize,
            Some(zipf) => zipf.key_of(sequence),
        };
        (key, &self.variants[variant as usize])
    }
}

impl Variant {
    fn new(index: usize, payload_bytes: usize, routing: Option<&Routing>) -> Self {
        let content = Content::of_variant(index);
        let properties = v5::PublishProperties {
            user_properties: vec![
                ("region".to_owned(), content.header_region.to_owned()),
                (
                    "event_type".to_owned(),
                    content.header_event_type.to_owned(),
                ),
                ("tenant".to_owned(), format!("tenant-{index:02}")),
            ],
            ..Default::default()
        };
        let payload = payload::template(&content, index, payload_bytes);
        let mut message =
            v5::Publish::new(topic_of(0), QoS::AtLeastOnce, payload, Some(properties));
        message.pkid = 1;
        let destination = routing.map(|routing| (routing.destination)(&content));
        let mut variant = Self {
            message,
            frame: BytesMut::new(),
            key_offset: 0,
            expected_properties: Vec::new(),
            binding: destination
                .as_ref()
                .map_or(0, |destination| destination.binding),
            expected_topic: destination.map(|destination| destination.topic),
        };
        variant.encode();
        let frame = Frame::parse(&variant.frame).expect("a whole frame");
        let publish = Publish::parse(frame.body).expect("a valid PUBLISH");
        variant.expected_properties = publish.properties.to_vec();
        variant
    }

    fn encode(&mut self) {
        self.frame.clear();
        self.message
            .write(&mut self.frame)
            .expect("a PUBLISH within MQTT's limits");
        let frame = Frame::parse(&self.frame).expect("a whole frame");
        let topic_start = frame.bytes.len() - frame.body.len() + size_of::<u16>();
        self.key_offset = topic_start + TOPIC_PREFIX.len();
    }
}

/// Whether `found` is `expected` with a `traceparent` added.
#[cold]
fn is_traced(found: &[u8], expected: &[u8]) -> bool {
    const HEADER: &[u8] = b"\x26\0\x0btraceparent\0\x37";
    let value = found
        .strip_prefix(expected)
        .and_then(|rest| rest.strip_prefix(HEADER));
    value.is_some_and(|value| value.len() == 0x37)
}

fn topic_of(key: usize) -> String {
    format!("{TOPIC_PREFIX}{key:0KEY_DIGITS$}")
}

fn key_digits(mut key: u32) -> [u8; KEY_DIGITS] {
    let mut digits = [b'0'; KEY_DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit += (key % 10) as u8;
        key /= 10;
    }
    digits
}
