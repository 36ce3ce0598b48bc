//! From an envelope to a PUBLISH that no broker has reason to close the connection over.

use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use shardbridge_core::ports::FENCE_HEADER;

use super::{ORIGIN_HEADER, carrier_name};
use crate::mqtt::codec::{
    Qos, VARINT_MAX, Version, kind, properties, put_field, put_varint, varint_width,
};
use crate::mqtt::text::{self, FIELD_BYTES_MAX};
use crate::mqtt::topic;

/// The properties that travel in the fixed header.
const FLAGS: [Property; 2] = [Property::Durable, Property::Retain];

/// A message with how it is to be published.
pub struct Publish<'a> {
    pub envelope: &'a Envelope,
    pub topic: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    /// Unused at QoS 0.
    pub packet_id: u16,
    pub unix_ms: u64,
    pub fence: Option<u64>,
    /// The tag by which we know it, should it come back.
    pub origin: Option<&'a str>,
}

/// Writes PUBLISHes.
pub struct Encoder {
    version: Version,
    /// The encoded properties of the message at hand, whose length must be known before they are written.
    block: Vec<u8>,
    /// How many fields of the message at hand were escaped, turned into text or left out.
    adapted: u64,
    /// The latest fencing token, and its user property.
    fence: (Option<u64>, Vec<u8>),
}

/// A string or binary field is too long.
struct TooLong;

impl Encoder {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            block: Vec::new(),
            adapted: 0,
            fence: Default::default(),
        }
    }

    /// Appends the packet and returns how many fields were adapted, or appends nothing.
    #[inline]
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        publish: &Publish<'_>,
        packet_bytes_max: usize,
    ) -> Result<u64, Reason> {
        let Publish {
            envelope,
            topic,
            qos,
            ..
        } = *publish;
        topic::check_topic(topic).map_err(|cause| Reason::new(ReasonCode::Rejected, cause))?;
        self.block.clear();
        self.block.shrink_to(FIELD_BYTES_MAX);
        self.adapted = 0;
        let mut body_bytes =
            2 + topic.len() + if qos == Qos::Zero { 0 } else { 2 } + envelope.payload().len();
        let unchanged_headers = envelope.user_properties().unwrap_or_default();
        let (mut fence, mut property_bytes) = (&[][..], 0);
        if self.version == Version::V5 {
            self.fill_block(envelope, publish.unix_ms)?;
            if let Some(tag) = publish.origin {
                self.block.push(properties::USER);
                put_field(&mut self.block, ORIGIN_HEADER.as_bytes());
                put_field(&mut self.block, tag.as_bytes());
            }
            if let Some(token) = publish.fence {
                self.encode_fence(token);
                fence = &self.fence.1;
            }
            property_bytes = self.block.len() + unchanged_headers.len() + fence.len();
            body_bytes += varint_width(property_bytes) + property_bytes;
        } else {
            let properties = envelope.properties_except(FLAGS);
            self.adapted = (envelope.headers().count() + properties.count()) as u64
                + u64::from(publish.fence.is_some());
        }
        let packet_bytes = 1 + varint_width(body_bytes) + body_bytes;
        if packet_bytes > packet_bytes_max || body_bytes > VARINT_MAX {
            return Err(Reason::new(
                ReasonCode::TooLarge,
                format!(
                    "the packet has {packet_bytes} bytes, and the broker's Maximum Packet Size is {packet_bytes_max}"
                ),
            ));
        }
        out.reserve(packet_bytes);
        out.push(kind::PUBLISH | (qos as u8) << 1 | u8::from(publish.retain));
        put_varint(out, body_bytes);
        put_field(out, topic);
        if qos != Qos::Zero {
            out.extend_from_slice(&publish.packet_id.to_be_bytes());
        }
        if self.version == Version::V5 {
            put_varint(out, property_bytes);
            for part in [&self.block, unchanged_headers, fence] {
                if !part.is_empty() {
                    out.extend_from_slice(part);
                }
            }
        }
        out.extend_from_slice(envelope.payload());
        Ok(self.adapted)
    }

    #[inline]
    fn fill_block(&mut self, envelope: &Envelope, unix_ms: u64) -> Result<(), Reason> {
        for (property, value) in envelope.properties_except(FLAGS) {
            self.put_property(property, value, unix_ms)
                .map_err(|TooLong| too_long("property", property.name().as_bytes()))?;
        }
        if envelope.user_properties().is_some() {
            return Ok(());
        }
        for (name, value) in envelope.headers() {
            self.put_user(name, value)
                .map_err(|TooLong| too_long("header", name))?;
            self.adapted += u64::from(!matches!(value, Value::Text(_)));
        }
        Ok(())
    }

    #[inline]
    fn encode_fence(&mut self, token: u64) {
        let (latest, property) = &mut self.fence;
        if latest.replace(token) != Some(token) {
            *property = vec![properties::USER];
            put_field(property, FENCE_HEADER.as_bytes());
            put_field(property, token.to_string().as_bytes());
        }
    }

    #[inline]
    fn put_property(
        &mut self,
        property: Property,
        value: Value<'_>,
        unix_ms: u64,
    ) -> Result<(), TooLong> {
        match (property, value) {
            (Property::PayloadIsText, Value::Bool(is_text)) => {
                self.block
                    .extend([properties::PAYLOAD_FORMAT, is_text.into()]);
            }
            (Property::ExpiresAt, Value::Int(end_ms)) => {
                // Rounded up, and never 0, which some brokers take for no expiry.
                let left_ms = end_ms
                    .saturating_sub(unix_ms.into())
                    .clamp(1, u64::MAX.into()) as u64;
                let left_s = u32::try_from(left_ms.div_ceil(1000)).unwrap_or(u32::MAX);
                self.block.push(properties::MESSAGE_EXPIRY);
                self.block.extend(left_s.to_be_bytes());
            }
            (Property::CorrelationId, Value::Text(bytes) | Value::Bytes(bytes)) => {
                self.block.push(properties::CORRELATION_DATA);
                self.put_bytes(bytes)?;
            }
            (Property::CorrelationId, _) => {
                self.block.push(properties::CORRELATION_DATA);
                self.put_string(value)?;
            }
            (Property::ReplyTo, Value::Text(reply_to)) if topic::check_topic(reply_to).is_ok() => {
                self.block.push(properties::RESPONSE_TOPIC);
                self.put_bytes(reply_to)?;
            }
            _ => {
                self.adapted += u64::from(matches!(value, Value::Bytes(_)));
                match carrier_name(property) {
                    Some(name) => self.put_user(name, value)?,
                    None if property == Property::ContentType => {
                        self.block.push(properties::CONTENT_TYPE);
                        self.put_string(value)?;
                    }
                    None => self.adapted += 1,
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn put_user(&mut self, name: &[u8], value: Value<'_>) -> Result<(), TooLong> {
        self.block.push(properties::USER);
        self.put_string(Value::Text(name))?;
        self.put_string(value)
    }

    #[inline]
    fn put_string(&mut self, value: Value<'_>) -> Result<(), TooLong> {
        match value {
            Value::Text(text) if text::is_allowed(text) => self.put_bytes(text),
            _ => self.put_converted(value),
        }
    }

    fn put_converted(&mut self, value: Value<'_>) -> Result<(), TooLong> {
        self.block.extend([0, 0]);
        let start = self.block.len();
        value.write_text(&mut self.block);
        if self.block.len() - start <= FIELD_BYTES_MAX && !text::is_allowed(&self.block[start..]) {
            let raw = self.block.split_off(start);
            text::escape(&raw, &mut self.block);
            self.adapted += 1;
        }
        let length = u16::try_from(self.block.len() - start).map_err(|_| TooLong)?;
        self.block[start - 2..start].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) -> Result<(), TooLong> {
        if bytes.len() > FIELD_BYTES_MAX {
            return Err(TooLong);
        }
        put_field(&mut self.block, bytes);
        Ok(())
    }
}

#[cold]
fn too_long(what: &str, name: &[u8]) -> Reason {
    let name = text::shown(name);
    Reason::new(
        ReasonCode::TooLarge,
        format!("the {what} {name} is longer than the 65,535 bytes that MQTT allows"),
    )
}
