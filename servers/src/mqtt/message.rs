//! An application message, as a test publishes or receives it.

use bytes::Bytes;
use rumqttc::v5::mqttbytes::qos;
use rumqttc::v5::mqttbytes::v5::{Publish, PublishProperties};

/// A message. Its properties are empty over MQTT 3.1.1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The topic.
    pub topic: String,
    /// The payload.
    pub payload: Bytes,
    /// 0, 1 or 2.
    pub qos: u8,
    /// The retain flag.
    pub retain: bool,
    /// The MQTT 5 properties.
    pub properties: PublishProperties,
}

impl Message {
    /// A QoS 1 message without properties.
    pub fn new(topic: &str, payload: impl AsRef<[u8]>) -> Self {
        Self {
            topic: topic.to_owned(),
            payload: Bytes::copy_from_slice(payload.as_ref()),
            qos: 1,
            retain: false,
            properties: PublishProperties::default(),
        }
    }

    /// A message whose payload is a number, by which tests check that all arrived, and in which order.
    pub fn numbered(topic: &str, number: usize) -> Self {
        Self::new(topic, number.to_string())
    }

    /// Fills the payload up with spaces.
    pub fn padded_to(mut self, size_bytes: usize) -> Self {
        let padding = b" ".repeat(size_bytes - self.payload.len());
        self.payload = [&self.payload[..], &padding].concat().into();
        self
    }

    /// Appends a user property.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.properties
            .user_properties
            .push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets the QoS.
    pub fn at_qos(mut self, qos: u8) -> Self {
        self.qos = qos;
        self
    }

    /// Sets the retain flag.
    pub fn retained(mut self) -> Self {
        self.retain = true;
        self
    }

    /// Sets the Message Expiry Interval.
    pub fn expiring_in(mut self, seconds: u32) -> Self {
        self.properties.message_expiry_interval = Some(seconds);
        self
    }

    /// The payload as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).expect("the payload is text")
    }

    /// The number of a [`numbered`](Self::numbered) message.
    pub fn number(&self) -> usize {
        let digits = self
            .payload
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let digits = str::from_utf8(&self.payload[..digits]).expect("digits are text");
        digits.parse().expect("the payload is a number")
    }

    /// The value of the first user property called `name`.
    pub fn header_value(&self, name: &str) -> Option<&str> {
        let mut headers = self.properties.user_properties.iter();
        headers
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// As a packet.
    pub fn into_publish(self) -> Publish {
        let level = qos(self.qos).expect("QoS is 0, 1 or 2");
        Publish {
            retain: self.retain,
            ..Publish::new(self.topic, level, self.payload, Some(self.properties))
        }
    }
}

impl From<Publish> for Message {
    fn from(publish: Publish) -> Self {
        Self {
            topic: String::from_utf8_lossy(&publish.topic).into_owned(),
            payload: publish.payload,
            qos: publish.qos as u8,
            retain: publish.retain,
            properties: publish.properties.unwrap_or_default(),
        }
    }
}
