//! A message in no protocol's terms, and the samples that the cases send.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// Headers or properties, with the names and values that a message line gives them.
pub type Fields = BTreeMap<String, Value>;

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub payload: Vec<u8>,
    pub headers: Fields,
    /// With `id` and `subject`.
    pub properties: Fields,
}

impl Message {
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self {
            payload: payload.into(),
            ..Self::default()
        }
    }

    /// Messages whose payloads are their numbers.
    pub fn numbered(numbers: Range<usize>) -> Vec<Self> {
        numbers
            .map(|number| Self::new(number.to_string()))
            .collect()
    }

    /// A subject, `traceparent`, and a header of each scalar type.
    pub fn with_typed_headers() -> Self {
        Self {
            headers: fields(&json!({
                "traceparent": TRACEPARENT,
                "region": "Zürich",
                "digits": "007",
                "qty": -5,
                "wide": 9_007_199_254_740_993_i64,
                "ratio": 1.5,
                "rush": true,
                "token": {"$base64": "AP+A"},
            })),
            properties: fields(&json!({"subject": "order.created"})),
            ..Self::new(r#"{"order":1}"#)
        }
    }

    /// The properties that an application sets.
    pub fn with_properties() -> Self {
        Self {
            properties: fields(&json!({
                "id": "m-1",
                "correlation_id": "c-1",
                "content_type": "text/plain",
                "content_encoding": "identity",
                "reply_to": "replies",
                "type": "order",
                "timestamp": 1_700_000_000_000_u64,
                "priority": 7,
                "app_id": "shop",
            })),
            ..Self::new("not JSON:\n\"é\" <&>")
        }
    }

    /// Every sample. Their payloads differ.
    pub fn samples() -> Vec<Self> {
        vec![
            Self::with_typed_headers(),
            Self::with_properties(),
            Self {
                headers: fields(
                    &json!({"none": null, "nested": {"list": [1, "two", {"three": true}]}}),
                ),
                ..Self::new("structured")
            },
            Self::new(Vec::from_iter(0..=u8::MAX)),
            Self::new(""),
        ]
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Adds the field `name` as the `property` that it carries, or else as a header.
    pub fn add(&mut self, name: &str, property: Option<&str>, value: Value) {
        let earlier = match property {
            Some(property) => self.properties.insert(property.into(), value),
            None => self.headers.insert(name.into(), value),
        };
        assert_eq!(earlier, None, "{name} is there twice");
    }

    /// As [`add`](Self::add), where all fields are text.
    pub fn add_text(&mut self, name: &str, property: Option<&str>, text: &str) {
        let value = match property {
            Some("timestamp" | "priority") => text.parse::<i64>().expect("an integer").into(),
            _ => text.into(),
        };
        self.add(name, property, value);
    }

    /// Lengthens a numbered payload.
    pub fn padded_to(mut self, size_bytes: usize) -> Self {
        self.payload.resize(size_bytes, b'.');
        self
    }

    /// The number of a [`numbered`](Self::numbered) message.
    pub fn number(&self) -> usize {
        let digits = self.payload.iter().take_while(|byte| byte.is_ascii_digit());
        let digits = String::from_iter(digits.map(|&byte| char::from(byte)));
        digits.parse().expect("the payload is a number")
    }

    /// The message with each header's value changed by `carried`.
    pub fn through(mut self, carried: fn(&Value) -> Value) -> Self {
        (self.headers.values_mut()).for_each(|value| *value = carried(value));
        self
    }

    pub fn to_line(&self) -> Value {
        let mut properties = self.properties.clone();
        let mut line = json!({"headers": self.headers});
        for name in ["id", "subject"] {
            if let Some(value) = properties.remove(name) {
                line[name] = value;
            }
        }
        if !properties.is_empty() {
            line["properties"] = json!(properties);
        }
        match str::from_utf8(&self.payload) {
            Ok(text) => line["payload_text"] = text.into(),
            Err(_) => line["payload_base64"] = STANDARD.encode(&self.payload).into(),
        }
        line
    }

    pub fn from_line(line: &Value) -> Self {
        let mut properties = fields(&line["properties"]);
        for name in ["id", "subject"] {
            if !line[name].is_null() {
                properties.insert(name.into(), line[name].clone());
            }
        }
        let payload = match (line["payload_text"].as_str(), &line["payload_base64"]) {
            (Some(text), _) => text.into(),
            (_, Value::String(text)) => STANDARD.decode(text).expect("base64"),
            _ => line["payload"].to_string().into(),
        };
        Self {
            payload,
            headers: fields(&line["headers"]),
            properties,
        }
    }
}

fn fields(object: &Value) -> Fields {
    object.as_object().cloned().into_iter().flatten().collect()
}

/// A value as a protocol carries it whose headers are all text.
pub fn as_text(value: &Value) -> String {
    match value.get("$base64").unwrap_or(value) {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The bytes of a value that is tagged as such.
pub fn as_bytes(value: &Value) -> Vec<u8> {
    let text = value["$base64"].as_str().expect("bytes");
    STANDARD.decode(text).expect("base64")
}

pub fn from_bytes(bytes: &[u8]) -> Value {
    json!({"$base64": STANDARD.encode(bytes)})
}

/// Expects each message among `received`, with exactly its headers. A protocol may add properties, such as an id,
/// and Kafka adds a record's place.
#[track_caller]
pub fn assert_kept(expected: &[Message], received: &[Message]) {
    assert_eq!(received.len(), expected.len(), "{received:?}");
    for sent in expected {
        let Some(found) = received.iter().find(|found| found.payload == sent.payload) else {
            panic!("{sent:?} is not among {received:?}");
        };
        let mut headers = found.headers.clone();
        headers.retain(|name, _| name != "kafka.partition" && name != "kafka.offset");
        assert_eq!(headers, sent.headers);
        let mut properties = found.properties.clone();
        properties.retain(|name, _| sent.properties.contains_key(name));
        assert_eq!(properties, sent.properties);
    }
}
