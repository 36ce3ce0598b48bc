//! From a received message to an envelope.

use std::collections::BTreeMap;

use aws_sdk_sqs::types::{Message, MessageSystemAttributeName as System};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shardbridge_core::line;
use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use shardbridge_core::ports::Fault;

use super::{Attribute, ENCODING, VERSION, carried_property, note, sns};
use crate::common::carrier;

/// A message whose encoding cannot be read keeps its body and attributes as they came, and has a fault.
pub fn decode(message: Message, queue_name: &str, sns_unwrap: bool) -> (Envelope, Option<Fault>) {
    let mut body = message.body.unwrap_or_default();
    // Sorted, because SQS keeps no order and a redelivery should look the same.
    let attributes = message.message_attributes.into_iter().flatten();
    let mut attributes: BTreeMap<_, _> = attributes
        .map(|(name, value)| (name, Attribute::from(value)))
        .collect();
    if sns_unwrap && let Some((inner_body, inner_attributes)) = sns::unwrap(&body) {
        body = inner_body;
        attributes.extend(inner_attributes);
    }
    let (mut envelope, fault) = match attributes
        .get(ENCODING)
        .map(|encoding| unpack(&encoding.value, &body))
    {
        None => (Envelope::new(body), None),
        Some(Ok(envelope)) => {
            attributes.remove(ENCODING);
            (envelope, None)
        }
        Some(Err(cause)) => {
            let reason = Reason::new(
                ReasonCode::Malformed,
                format!("the attribute `{ENCODING}` {cause}"),
            );
            (
                Envelope::new(body),
                Some(Fault {
                    reason,
                    payload: None,
                }),
            )
        }
    };
    envelope.set_source(queue_name);
    for (name, attribute) in &attributes {
        add_attribute(&mut envelope, name, attribute);
    }

    let system = |name| Some(message.attributes.as_ref()?.get(&name)?.as_str());
    let sent_at = system(System::SentTimestamp).and_then(|text| text.parse::<i64>().ok());
    for (property, annotation, value) in [
        (
            Some(Property::Id),
            Some(note::MESSAGE_ID),
            message.message_id.as_deref().map(Value::from),
        ),
        (
            Some(Property::Timestamp),
            Some(note::SENT_AT),
            sent_at.map(Value::from),
        ),
        (
            Some(Property::GroupId),
            None,
            system(System::MessageGroupId).map(Value::from),
        ),
        (Some(Property::Durable), None, Some(true.into())),
        (
            None,
            Some(note::TRACE_HEADER),
            system(System::AwsTraceHeader).map(Value::from),
        ),
    ] {
        let Some(value) = value else { continue };
        if let Some(property) = property.filter(|property| envelope.property(*property).is_none()) {
            envelope.set_property(property, value);
        }
        if let Some(annotation) = annotation {
            envelope.annotate(annotation, value);
        }
    }
    (envelope, fault)
}

/// The payload, and the fields that have no attribute. An error completes "the attribute ...".
fn unpack(encoding: &[u8], body: &str) -> Result<Envelope, String> {
    let mut parts = encoding.splitn(3, |byte| *byte == b';');
    if parts.next() != Some(VERSION.as_bytes()) {
        return Err(format!(
            "does not start with `{VERSION};`; upgrade this router if a newer one wrote it"
        ));
    }
    let mut envelope = Envelope::new(match parts.next() {
        Some(b"text") => body.into(),
        Some(b"empty") => Vec::new(),
        Some(b"base64") => STANDARD
            .decode(body)
            .or(Err("says `base64`, but the body is not"))?,
        _ => return Err("must name the body's form: `text`, `base64` or `empty`".into()),
    });
    if let Some(rest) = parts.next() {
        let rest =
            line::parse(rest).map_err(|error| format!("holds a bad message line: {error}"))?;
        for (name, value) in rest.headers() {
            envelope.push_header(&String::from_utf8_lossy(name), value);
        }
        for (property, value) in rest.properties() {
            envelope.set_property(property, value);
        }
    }
    Ok(envelope)
}

fn add_attribute(envelope: &mut Envelope, name: &str, attribute: &Attribute) {
    let value = attribute.read();
    if let Some(property) = carried_property(name)
        && let Some(value) = carrier::typed(property, value).filter(|value| fits_a_property(*value))
    {
        return envelope.set_property(property, value);
    }
    envelope.push_header(name, value);
    if Attribute::of(value).is_some_and(|own| own != *attribute) {
        envelope.annotate(
            &[note::DATA_TYPE, name].concat(),
            attribute.data_type.as_str(),
        );
        if attribute.is_number() {
            envelope.annotate(
                &[note::DIGITS, name].concat(),
                Value::Text(&attribute.value),
            );
        }
    }
}

fn fits_a_property(value: Value<'_>) -> bool {
    !matches!(value, Value::Int(number) if i64::try_from(number).is_err() && u64::try_from(number).is_err())
}
