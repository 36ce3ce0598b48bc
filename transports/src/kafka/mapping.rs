//! Between records and messages. What only Kafka has becomes headers, which rules can read and processors change.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ptr;

use bytes::BytesMut;
use rdkafka::Message;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as SUCCESS;
use shardbridge_core::message::{Envelope, Property, Value};

use crate::common::carrier;

const BUFFER_BYTES: usize = 16 << 10;
const KEY: &str = "kafka.key";
pub const PARTITION: &str = "kafka.partition";
const OFFSET: &str = "kafka.offset";
const TOMBSTONE: &str = "kafka.tombstone";
const OWN: [&str; 4] = [KEY, PARTITION, OFFSET, TOMBSTONE];

/// The message, and how many of its header names had to be re-encoded.
pub fn decode(record: &BorrowedMessage<'_>, buffer: &mut BytesMut) -> (Envelope, u64) {
    let payload = record.payload().unwrap_or_default();
    if buffer.capacity() < payload.len() {
        *buffer = BytesMut::with_capacity(payload.len().max(BUFFER_BYTES));
    }
    buffer.extend_from_slice(payload);
    let mut envelope = Envelope::new(buffer.split().freeze());
    let mut adapted = 0;
    envelope.set_source(record.topic());
    envelope.set_property(Property::Durable, true);
    if let Some(unix_ms) = record.timestamp().to_millis() {
        envelope.set_property(Property::Timestamp, unix_ms);
    }
    for (name, value) in headers(record) {
        let name = match str::from_utf8(name) {
            // It must not pass for the record's own key.
            Ok(name) if OWN.contains(&name) => [carrier::PREFIX, name].concat().into(),
            Ok(name) => Cow::from(name),
            Err(_) => percent_encoding::percent_encode(name, percent_encoding::CONTROLS)
                .to_string()
                .into(),
        };
        adapted += u64::from(matches!(name, Cow::Owned(_)));
        carrier::receive(
            &mut envelope,
            &name,
            value.map_or(Value::Null, Value::text_or_bytes),
        );
    }
    if let Some(key) = record.key() {
        envelope.push_header(KEY, Value::text_or_bytes(key));
    }
    envelope.push_header(PARTITION, i64::from(record.partition()));
    envelope.push_header(OFFSET, record.offset());
    if record.payload().is_none() {
        envelope.push_header(TOMBSTONE, true);
    }
    (envelope, adapted)
}

/// The crate's own reader panics on a name that is not UTF-8, which any producer can write.
#[allow(unsafe_code)]
fn headers<'a>(
    record: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let mut list = ptr::null_mut();
    // SAFETY: the record is alive, and owns the list that this points `list` to.
    let has_any = unsafe { rd_kafka_message_headers(record.ptr(), &mut list) } == SUCCESS;
    (0..).map_while(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: `list` is valid if `has_any`. On success `name` ends with a NUL, and `value` is null or has `size`
        // bytes. Both belong to the record, which is borrowed for `'a` and never changed.
        unsafe {
            (has_any
                && rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size)
                    == SUCCESS)
                .then(|| {
                    let value =
                        (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
                    (CStr::from_ptr(name).to_bytes(), value)
                })
        }
    })
}

/// What a message gives its record.
pub struct Parts<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    /// None for a tombstone.
    pub value: Option<&'a [u8]>,
    pub timestamp: Option<i64>,
    pub headers: Option<OwnedHeaders>,
    /// Where it was in the topic that it came from.
    pub source_partition: Option<u64>,
    /// How many headers have lost their type.
    pub adapted: u64,
}

pub fn encode(envelope: &Envelope) -> Parts<'_> {
    let mut parts = Parts {
        key: None,
        value: Some(envelope.payload()),
        timestamp: None,
        headers: None,
        source_partition: None,
        adapted: 0,
    };
    for (name, value) in envelope.headers() {
        match str::from_utf8(name).unwrap_or_default() {
            KEY => parts.key = bytes_of(value),
            PARTITION => parts.source_partition = value.as_u64(),
            OFFSET => {}
            // It is text after a protocol whose headers have no types.
            TOMBSTONE if matches!(value, Value::Bool(true) | Value::Text(b"true")) => {
                parts.value = parts.value.filter(|payload| !payload.is_empty());
            }
            TOMBSTONE => {}
            name => {
                parts.adapted += u64::from(!matches!(
                    value,
                    Value::Text(_) | Value::Bytes(_) | Value::Null
                ));
                let displaced = name
                    .strip_prefix(carrier::PREFIX)
                    .filter(|rest| OWN.contains(rest));
                parts.add_header(displaced.unwrap_or(name), value);
            }
        }
    }
    for (property, value) in carrier::for_stream(envelope) {
        match (
            property,
            value.as_u64().and_then(|it| i64::try_from(it).ok()),
        ) {
            // To the library, 0 means the present.
            (Property::Timestamp, Some(unix_ms @ 1..)) => parts.timestamp = Some(unix_ms),
            _ => parts.add_header(&[carrier::PREFIX, property.name()].concat(), value),
        }
    }
    parts
}

impl Parts<'_> {
    fn add_header(&mut self, key: &str, value: Value<'_>) {
        let (headers, bytes) = (self.headers.take().unwrap_or_default(), bytes_of(value));
        self.headers = Some(headers.insert(Header {
            key,
            value: bytes.as_deref(),
        }));
    }
}

fn bytes_of(value: Value<'_>) -> Option<Cow<'_, [u8]>> {
    match value {
        Value::Null => None,
        Value::Text(bytes) | Value::Bytes(bytes) | Value::Json(bytes) => Some(bytes.into()),
        _ => {
            let mut text = Vec::new();
            value.write_text(&mut text);
            Some(text.into())
        }
    }
}
