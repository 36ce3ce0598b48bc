//! Making and reading the messages of a test.

use fe2o3_amqp::types::messaging::{AmqpValue, Body, Data};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};

/// A message with any kind of body.
pub type Message = fe2o3_amqp::types::messaging::Message<Body<Value>>;

/// A message of one data section.
pub fn data(payload: impl Into<Vec<u8>>) -> Message {
    Message::from(Body::Data(vec![Data(payload.into().into())].into()))
}

/// A message whose body is a value.
pub fn value(value: impl Into<Value>) -> Message {
    Message::from(Body::Value(AmqpValue(value.into())))
}

/// A message whose payload is its number.
pub fn numbered(number: usize) -> Message {
    data(number.to_string())
}

/// Adds an application property.
pub fn with_header(mut message: Message, name: &str, value: impl Into<SimpleValue>) -> Message {
    let headers = message.application_properties.get_or_insert_default();
    headers.insert(name.into(), value.into());
    message
}

/// The bytes of a message's only data section.
#[track_caller]
pub fn payload_of(message: &Message) -> &[u8] {
    match &message.body {
        Body::Data(sections) if sections.len() == 1 => &sections[0].0,
        other => panic!("{other:?} is not one data section"),
    }
}

/// The number of a [`numbered`] message.
#[track_caller]
pub fn number_of(message: &Message) -> usize {
    let text = String::from_utf8_lossy(payload_of(message));
    text.parse().expect("the payload is a number")
}
