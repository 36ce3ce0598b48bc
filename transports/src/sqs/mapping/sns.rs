//! The JSON around a message that SNS delivers without raw delivery.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use shardbridge_core::message::Property;

use super::{Attribute, SUBJECT, carrier_name};

const TOPIC_HEADER: &str = "sns.topic_arn";

/// The body and attributes that were published. `None` if `body` is not a whole notification. Of
/// attributes with one name the later counts.
pub fn unwrap(body: &str) -> Option<(String, Vec<(String, Attribute)>)> {
    let wrapper: Value = serde_json::from_str(body).ok()?;
    let text = |key: &str| wrapper.get(key)?.as_str().filter(|text| !text.is_empty());
    if text("Type")? != "Notification" || text("TopicArn").is_none() {
        return None;
    }
    let field = |name: String, key| Some((name, Attribute::new("String", text(key)?)));
    let mut attributes = Vec::from_iter(field(carrier_name(Property::Id), "MessageId"));
    for (name, attribute) in wrapper["MessageAttributes"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let (data_type, value) = (attribute["Type"].as_str()?, &attribute["Value"]);
        let value = match (data_type.split('.').next()?, value) {
            ("Binary", Value::String(base64)) => STANDARD.decode(base64).ok()?,
            ("String" | "Number", Value::String(text)) => text.clone().into(),
            ("Number", Value::Number(number)) => number.to_string().into(),
            _ => return None,
        };
        attributes.push((name.clone(), Attribute::new(data_type, value)));
    }
    attributes.extend(field(SUBJECT.into(), "Subject"));
    attributes.extend(field(TOPIC_HEADER.into(), "TopicArn"));
    Some((wrapper["Message"].as_str()?.into(), attributes))
}
