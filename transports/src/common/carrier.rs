//! Properties that travel as headers, where a protocol has no field for them.

use shardbridge_core::message::{Envelope, Property, PropertyType, Value};

/// What the name of such a header starts with. The property's name follows.
pub const PREFIX: &str = "shardbridge.";

/// The property that a header of this name carries.
#[inline]
pub fn property(name: &[u8]) -> Option<Property> {
    Property::from_name(name.strip_prefix(PREFIX.as_bytes())?)
}

/// `value` as the type that `property` has. `None` if it is not one, and so stays a header.
pub fn typed(property: Property, value: Value<'_>) -> Option<Value<'_>> {
    match (property.value_type(), value) {
        (PropertyType::Text, Value::Text(_) | Value::Bytes(_))
        | (PropertyType::Int, Value::Int(_))
        | (PropertyType::Bool, Value::Bool(_)) => Some(value),
        (PropertyType::Int, _) => Some(value.as_str()?.parse::<i64>().ok()?.into()),
        (PropertyType::Bool, _) => Some(value.as_str()?.parse::<bool>().ok()?.into()),
        (PropertyType::Text, _) => None,
    }
}

/// Adds a received header, as the property that it carries if it does.
pub fn receive(envelope: &mut Envelope, name: &str, value: Value<'_>) {
    match property(name.as_bytes()).and_then(|property| Some((property, typed(property, value)?))) {
        Some((property, value)) => envelope.set_property(property, value),
        None => envelope.push_header(name, value),
    }
}

/// The properties that need a header in a stream. All of its messages are durable, and a flag that is off says nothing.
pub fn for_stream(envelope: &Envelope) -> impl Iterator<Item = (Property, Value<'_>)> {
    (envelope.properties_except([Property::Durable]))
        .filter(|(_, value)| *value != Value::Bool(false))
}
