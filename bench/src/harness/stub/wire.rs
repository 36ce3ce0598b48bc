//! Borrowed MQTT 5 framing for the two packets that every message needs: PUBLISH and PUBACK.
//!
//! It shares no code with the router, so that a fault in the router's codec cannot hide itself.

use super::Fault;

/// First byte of a PUBLISH at QoS 1 that is neither retained nor a resend.
pub const PUBLISH_QOS_1: u8 = 0x32;
/// The bit that marks a PUBLISH as a resend.
pub const DUPLICATE_FLAG: u8 = 0x08;
/// First byte of a PUBACK.
pub const PUBACK: u8 = 0x40;
/// First byte of a DISCONNECT.
pub const DISCONNECT: u8 = 0xe0;

/// One whole packet.
pub struct Frame<'a> {
    /// The packet's type and flags.
    pub first_byte: u8,
    /// The packet with its fixed header.
    pub bytes: &'a [u8],
    /// The packet without its fixed header.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The packet at the start of `input`, or `None` while it is incomplete.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Option<Self> {
        let (&first_byte, rest) = input.split_first()?;
        let (body_bytes, after_length) = variable_integer(rest)?;
        let body = after_length.get(..body_bytes)?;
        let bytes = &input[..input.len() - after_length.len() + body_bytes];
        Some(Self {
            first_byte,
            bytes,
            body,
        })
    }
}

/// The parts of a PUBLISH at QoS 1.
pub struct Publish<'a> {
    /// The topic name.
    pub topic: &'a [u8],
    /// What the PUBACK must repeat.
    pub packet_id: u16,
    /// All properties, still encoded.
    pub properties: &'a [u8],
    /// The application's bytes.
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Splits a frame's body, or returns `None` if it is malformed.
    #[inline]
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (topic_bytes, rest) = two_byte_integer(body)?;
        let (topic, rest) = rest.split_at_checked(topic_bytes.into())?;
        let (packet_id, rest) = two_byte_integer(rest)?;
        let (properties_bytes, rest) = variable_integer(rest)?;
        let (properties, payload) = rest.split_at_checked(properties_bytes)?;
        (packet_id != 0).then_some(Self {
            topic,
            packet_id,
            properties,
            payload,
        })
    }

    /// The same for a PUBLISH at QoS 0, which has no packet id, and gets 0.
    pub fn parse_at_qos_0(body: &'a [u8]) -> Option<Self> {
        let (topic_bytes, rest) = two_byte_integer(body)?;
        let (topic, rest) = rest.split_at_checked(topic_bytes.into())?;
        let (properties_bytes, rest) = variable_integer(rest)?;
        let (properties, payload) = rest.split_at_checked(properties_bytes)?;
        Some(Self {
            topic,
            packet_id: 0,
            properties,
            payload,
        })
    }
}

/// Appends a PUBLISH at QoS 1, whose topic and properties each come in two parts.
#[inline]
pub fn put_publish(
    out: &mut Vec<u8>,
    topic: [&[u8]; 2],
    packet_id: u16,
    properties: [&[u8]; 2],
    payload: &[u8],
) {
    let [topic_bytes, properties_bytes] =
        [topic, properties].map(|[first, second]| first.len() + second.len());
    let length_bytes = properties_bytes.max(1).ilog(128) as usize + 1;
    out.push(PUBLISH_QOS_1);
    put_variable_integer(
        out,
        2 + topic_bytes + 2 + length_bytes + properties_bytes + payload.len(),
    );
    out.extend_from_slice(&(topic_bytes as u16).to_be_bytes());
    topic.iter().for_each(|part| out.extend_from_slice(part));
    out.extend_from_slice(&packet_id.to_be_bytes());
    put_variable_integer(out, properties_bytes);
    properties
        .iter()
        .for_each(|part| out.extend_from_slice(part));
    out.extend_from_slice(payload);
}

/// Appends MQTT's form of a length or an identifier.
#[inline]
pub fn put_variable_integer(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The packet id in the body of a PUBACK that reports success.
#[inline]
pub fn parse_puback(body: &[u8]) -> Result<u16, Fault> {
    match two_byte_integer(body) {
        Some((packet_id, [] | [0..=0x7f, ..])) => Ok(packet_id),
        Some((_, [reason, ..])) => Err(Fault::Protocol(format!(
            "a PUBACK with error {reason:#04x}"
        ))),
        None => Err(Fault::Protocol("a PUBACK without a packet id".to_owned())),
    }
}

/// A PUBACK that reports success.
#[inline]
pub fn puback(packet_id: u16) -> [u8; 4] {
    let [high, low] = packet_id.to_be_bytes();
    [PUBACK, 2, high, low]
}

/// The packet id under which the source sends a message. A window never holds two equal ones.
#[inline]
pub fn packet_id_of(sequence: u64) -> u16 {
    (sequence % u64::from(u16::MAX)) as u16 + 1
}

#[inline]
fn two_byte_integer(input: &[u8]) -> Option<(u16, &[u8])> {
    let (bytes, rest) = input.split_first_chunk()?;
    Some((u16::from_be_bytes(*bytes), rest))
}

#[inline]
fn variable_integer(input: &[u8]) -> Option<(usize, &[u8])> {
    let mut value = 0;
    for (index, byte) in input.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}
