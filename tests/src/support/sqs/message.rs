//! A message as SQS's other clients see it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// A message attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    /// `String`, `Number` or `Binary`, with any custom label.
    pub data_type: String,
    /// The bytes of the value.
    pub value: Vec<u8>,
}

/// A message to send, or one that was received.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The body.
    pub body: String,
    /// The message attributes.
    pub attributes: BTreeMap<String, Attribute>,
    /// The message group.
    pub group_id: Option<String>,
    /// The deduplication id.
    pub deduplication_id: Option<String>,
}

impl Message {
    /// A message without attributes.
    pub fn new(body: impl ToString) -> Self {
        Self {
            body: body.to_string(),
            ..Self::default()
        }
    }

    /// Adds a `String` attribute.
    pub fn header(self, name: &str, value: &str) -> Self {
        self.attribute(name, "String", value)
    }

    /// Adds an attribute of any type.
    pub fn attribute(mut self, name: &str, data_type: &str, value: impl AsRef<[u8]>) -> Self {
        let attribute = Attribute {
            data_type: data_type.into(),
            value: value.as_ref().into(),
        };
        self.attributes.insert(name.into(), attribute);
        self
    }

    /// Sets what a FIFO queue needs.
    pub fn in_group(mut self, group_id: &str, deduplication_id: impl ToString) -> Self {
        self.group_id = Some(group_id.into());
        self.deduplication_id = Some(deduplication_id.to_string());
        self
    }

    /// The value of an attribute, if it is text.
    pub fn header_value(&self, name: &str) -> Option<&str> {
        str::from_utf8(&self.attributes.get(name)?.value).ok()
    }

    /// The body as a number.
    #[track_caller]
    pub fn number(&self) -> usize {
        self.body.trim().parse().expect("a numbered message")
    }

    /// Reads an entry of a `SendMessageBatch`, or a message of a `ReceiveMessage`.
    pub fn from_json(json: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(String::from);
        let system = |name: &str| text(&json[name]).or(text(&json["Attributes"][name]));
        let attribute = |(name, attribute): (&String, &Value)| {
            let value = match attribute["BinaryValue"].as_str() {
                Some(base64) => STANDARD.decode(base64).expect("base64"),
                None => text(&attribute["StringValue"]).expect("a value").into(),
            };
            let data_type = text(&attribute["DataType"]).expect("a type");
            (name.clone(), Attribute { data_type, value })
        };
        let attributes = json["MessageAttributes"].as_object().into_iter().flatten();
        Self {
            body: text(&json["Body"])
                .or(text(&json["MessageBody"]))
                .expect("a body"),
            attributes: attributes.map(attribute).collect(),
            group_id: system("MessageGroupId"),
            deduplication_id: system("MessageDeduplicationId"),
        }
    }

    pub(super) fn to_entry(&self, id: usize) -> Value {
        let mut entry = json!({"Id": id.to_string(), "MessageBody": self.body});
        for (name, Attribute { data_type, value }) in &self.attributes {
            entry["MessageAttributes"][name] = if data_type.starts_with("Binary") {
                json!({"DataType": data_type, "BinaryValue": STANDARD.encode(value)})
            } else {
                json!({"DataType": data_type, "StringValue": str::from_utf8(value).expect("text")})
            };
        }
        if let Some(group_id) = &self.group_id {
            entry["MessageGroupId"] = json!(group_id);
        }
        if let Some(deduplication_id) = &self.deduplication_id {
            entry["MessageDeduplicationId"] = json!(deduplication_id);
        }
        entry
    }
}
