//! An application message, as a test publishes or receives it.

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

const PERSISTENT: u8 = 2;

/// A string as a field value.
pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// A field table, for arguments and nested headers.
pub fn table<'a>(fields: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

/// A message.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The exchange. The empty name is the default exchange, where the routing key names a queue.
    pub exchange: String,
    /// The routing key.
    pub routing_key: String,
    /// The body.
    pub payload: Vec<u8>,
    /// The properties, with the headers among them.
    pub properties: BasicProperties,
}

impl Message {
    /// A persistent message for the default exchange.
    pub fn new(routing_key: &str, payload: impl AsRef<[u8]>) -> Self {
        Self {
            exchange: String::new(),
            routing_key: routing_key.to_owned(),
            payload: payload.as_ref().to_vec(),
            properties: BasicProperties::default().with_delivery_mode(PERSISTENT),
        }
    }

    /// A message whose payload is a number, by which tests check that all arrived, and in which order.
    pub fn numbered(routing_key: &str, number: usize) -> Self {
        Self::new(routing_key, number.to_string())
    }

    /// Fills the payload up with spaces.
    pub fn padded_to(mut self, size_bytes: usize) -> Self {
        self.payload.resize(size_bytes, b' ');
        self
    }

    /// Sets the exchange.
    pub fn via(mut self, exchange: &str) -> Self {
        exchange.clone_into(&mut self.exchange);
        self
    }

    /// Sets a string header.
    pub fn header(self, name: &str, value: &str) -> Self {
        self.typed_header(name, text(value))
    }

    /// Sets a header of any type.
    pub fn typed_header(self, name: &str, value: impl Into<AMQPValue>) -> Self {
        let mut headers = self.headers();
        headers.insert(name.into(), value.into());
        self.with(|properties| properties.with_headers(headers))
    }

    /// Changes properties: `with(|properties| properties.with_priority(4))`.
    pub fn with(mut self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        self.properties = change(self.properties);
        self
    }

    /// The payload as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).expect("the payload is text")
    }

    /// The number of a [`numbered`](Self::numbered) message.
    pub fn number(&self) -> usize {
        let digits = self.text().trim_end();
        digits.parse().expect("the payload is a number")
    }

    /// All headers.
    pub fn headers(&self) -> FieldTable {
        self.properties.headers().clone().unwrap_or_default()
    }

    /// The header called `name`.
    pub fn header_value(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    /// The header called `name`, if it is a string.
    pub fn header_text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.header_value(name)?.as_long_string()?.as_bytes()).ok()
    }
}

impl From<Delivery> for Message {
    fn from(delivery: Delivery) -> Self {
        Self {
            exchange: delivery.exchange.into(),
            routing_key: delivery.routing_key.into(),
            payload: delivery.data,
            properties: delivery.properties,
        }
    }
}
