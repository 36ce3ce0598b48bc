//! Properties that travel as headers, where a protocol has no field for them.

use shardbridge_core::message::{Property, PropertyType, Value};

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
