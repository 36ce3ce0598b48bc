//! From an envelope to a message within SQS's limits.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::{Attribute, ENCODING, SUBJECT, VERSION, carried_property, carrier_name, note};
use crate::edge::Parcel;
use crate::sqs::limits::{self, ATTRIBUTES_MAX};
use crate::sqs::options::SenderOptions;

const VIA: &str = "x-bridge.via";
/// These get attributes first, because consumers that know nothing of the encoding look for them.
const FAVOURED: [&str; 4] = [VIA, SUBJECT, "traceparent", "tracestate"];
/// The group of the messages to a FIFO queue that have nothing else to go by.
const DEFAULT_GROUP: &str = "default";

/// A message that SQS accepts.
#[derive(Debug)]
pub struct Encoded {
    pub body: String,
    pub attributes: Vec<(String, Attribute)>,
    pub group_id: Option<String>,
    pub deduplication_id: Option<String>,
    pub trace_header: Option<String>,
    /// How many headers and properties have no attribute of their own.
    pub fields_adapted: u64,
}

impl Encoded {
    /// The size as SQS counts it.
    pub fn size_bytes(&self) -> usize {
        let size = |(name, attribute): &(String, Attribute)| {
            name.len() + attribute.data_type.len() + attribute.value.len()
        };
        self.body.len() + self.attributes.iter().map(size).sum::<usize>()
    }
}

/// A header or a property.
struct Field<'a> {
    name: String,
    property: Option<Property>,
    value: Value<'a>,
    /// Its own attribute, while it can have one.
    attribute: Option<Attribute>,
}

pub fn encode(
    parcel: &Parcel,
    queue_name: &str,
    sender: &SenderOptions,
) -> Result<Encoded, Reason> {
    let envelope = &parcel.envelope;
    let is_fifo = limits::is_fifo(queue_name);
    let group_id = (is_fifo || sender.group_id.is_some()).then(|| group_id(parcel, sender));
    let mut fields = header_fields(envelope);
    fields.extend(property_fields(envelope, group_id.as_deref()));

    let payload = envelope.payload();
    let (form, body) = match limits::as_text(payload) {
        Some(text) => ("text", text.into()),
        None if payload.is_empty() => ("empty", "-".into()),
        None => ("base64", STANDARD.encode(payload)),
    };
    let is_ordinary = form == "text"
        && fields.len() <= ATTRIBUTES_MAX
        && fields.iter().all(|field| field.attribute.is_some());
    let encoding = (!is_ordinary).then(|| {
        ration_attributes(&mut fields);
        (ENCODING.into(), encoding_attribute(form, &fields))
    });
    let trace_header = envelope
        .annotation(note::TRACE_HEADER)
        .and_then(Value::as_str);
    let encoded = Encoded {
        body,
        group_id,
        deduplication_id: is_fifo.then(|| deduplication_id(parcel, &sender.name)),
        trace_header: trace_header.map(String::from),
        fields_adapted: fields
            .iter()
            .filter(|field| field.attribute.is_none())
            .count() as u64,
        attributes: fields
            .into_iter()
            .filter_map(|field| Some((field.name, field.attribute?)))
            .chain(encoding)
            .collect(),
    };
    let (size_bytes, limit) = (encoded.size_bytes(), sender.message_bytes_max);
    if size_bytes > limit {
        let detail = format!(
            "as {form} with its attributes the message has {size_bytes} bytes, and the sender's `max_message_bytes` is {limit}; SQS takes 1 MiB at most"
        );
        return Err(Reason::new(ReasonCode::TooLarge, detail));
    }
    Ok(encoded)
}

fn header_fields(envelope: &Envelope) -> Vec<Field<'_>> {
    // Of repeated names the last wins, so that one gets the attribute.
    let last_of_name: HashMap<_, _> = envelope.headers().map(|(name, _)| name).zip(0..).collect();
    let field = |(position, (raw_name, value)): (usize, (&[u8], _))| {
        let name = String::from_utf8_lossy(raw_name).into_owned();
        let is_free = last_of_name[raw_name] == position
            && limits::is_attribute_name(&name)
            && name != ENCODING
            && carried_property(&name).is_none();
        let attribute = is_free
            .then(|| header_attribute(envelope, &name, value))
            .flatten();
        Field {
            name,
            property: None,
            value,
            attribute,
        }
    };
    envelope.headers().enumerate().map(field).collect()
}

/// The attribute that the header came from, unless a processor has changed it, and else our own.
fn header_attribute(envelope: &Envelope, name: &str, value: Value<'_>) -> Option<Attribute> {
    let own = Attribute::of(value)?;
    let noted = |prefix: &str| envelope.annotation([prefix, name].concat())?.as_str();
    let original = envelope
        .annotation(note::MESSAGE_ID)
        .and_then(|_| noted(note::DATA_TYPE));
    let Some(data_type) = original else {
        return Some(own);
    };
    let original = Attribute::new(
        data_type,
        noted(note::DIGITS).map_or(&own.value[..], str::as_bytes),
    );
    Some(if original.read() == value {
        original
    } else {
        own
    })
}

/// The properties that a receiver would not get from SQS itself, or assume.
fn property_fields<'a>(
    envelope: &'a Envelope,
    group_id: Option<&str>,
) -> impl Iterator<Item = Field<'a>> {
    let is_implied = move |property, value| match property {
        // The next queue gives its own.
        Property::Id => envelope.annotation(note::MESSAGE_ID) == Some(value),
        Property::Timestamp => envelope.annotation(note::SENT_AT) == Some(value),
        Property::GroupId => group_id.is_some() && group_id == value.as_str(),
        Property::Durable => value == Value::Bool(true),
        Property::Retain => value == Value::Bool(false),
        _ => false,
    };
    (envelope.properties())
        .filter(move |(property, value)| !is_implied(*property, *value))
        .map(|(property, value)| Field {
            name: carrier_name(property),
            property: Some(property),
            value,
            attribute: Attribute::of(value),
        })
}

/// Takes attributes away until there is one for the encoding, and one for the loop marker.
fn ration_attributes(fields: &mut [Field<'_>]) {
    let mut holders: Vec<_> = fields
        .iter_mut()
        .filter(|field| field.attribute.is_some() && field.name != VIA)
        .collect();
    holders.sort_by_key(|field| !FAVOURED.contains(&field.name.as_str()));
    for field in holders.into_iter().skip(ATTRIBUTES_MAX - 2) {
        field.attribute = None;
    }
}

fn encoding_attribute(form: &str, fields: &[Field<'_>]) -> Attribute {
    let mut value = format!("{VERSION};{form}").into_bytes();
    let mut rest = None::<Envelope>;
    for field in fields.iter().filter(|field| field.attribute.is_none()) {
        let rest = rest.get_or_insert_default();
        match field.property {
            Some(property) => rest.set_property(property, field.value),
            None => rest.push_header(&field.name, field.value),
        }
    }
    if let Some(rest) = rest {
        value.push(b';');
        line::write(&rest, None, &mut value);
    }
    // JSON leaves U+FFFE and U+FFFF unescaped.
    let data_type = if limits::as_text(&value).is_some() {
        "String"
    } else {
        "Binary"
    };
    Attribute::new(data_type, value)
}

fn group_id(parcel: &Parcel, sender: &SenderOptions) -> String {
    let hash = match (
        parcel.envelope.property(Property::GroupId),
        &sender.group_id,
    ) {
        (Some(Value::Text(own) | Value::Bytes(own)), _) => match str::from_utf8(own) {
            Ok(own) if limits::is_group_id(own) => return own.into(),
            _ => Some(xxh3_64(own)),
        },
        (_, Some(configured)) => return configured.clone(),
        (_, None) => parcel.key,
    };
    hash.map_or_else(|| DEFAULT_GROUP.into(), |hash| format!("{hash:016x}"))
}

/// The same for every sending of one message, and for its redeliveries if its source gave it an id.
/// Producers reuse ids, so the content counts too: a false match would lose a message.
fn deduplication_id(parcel: &Parcel, sender_name: &str) -> String {
    let envelope = &parcel.envelope;
    let (mut hasher, mut text) = (Xxh3Default::new(), Vec::new());
    let mut add = |value: Value<'_>| {
        text.clear();
        value.write_text(&mut text);
        hasher.update(&(text.len() as u64).to_le_bytes());
        hasher.update(&text);
    };
    let id = envelope
        .annotation(note::MESSAGE_ID)
        .or(envelope.property(Property::Id));
    add(id
        .filter(|id| *id != Value::Text(b""))
        .unwrap_or(parcel.serial.into()));
    for part in [
        sender_name.as_bytes(),
        &parcel.address,
        envelope.source(),
        envelope.payload(),
    ] {
        add(Value::Text(part));
    }
    // An expiry may be worked out anew at each delivery.
    let properties = envelope
        .properties()
        .filter(|(property, _)| *property != Property::ExpiresAt);
    let properties = properties.map(|(property, value)| (property.name().as_bytes(), value));
    let headers = (envelope.headers()).filter(|(name, _)| !differs_by_delivery(name));
    for (name, value) in headers.chain(properties) {
        add(Value::Text(name));
        add(value);
    }
    format!("{:032x}", hasher.digest128())
}

/// Whether a broker or a router sets this header anew each time that it delivers a message.
fn differs_by_delivery(name: &[u8]) -> bool {
    name.starts_with(b"x-bridge.")
        || matches!(
            name,
            b"x-delivery-count" | b"x-acquired-count" | b"JMSXDeliveryCount"
        )
}
