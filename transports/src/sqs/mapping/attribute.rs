//! A typed value as a message attribute.

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::MessageAttributeValue;
use shardbridge_core::message::Value;

use crate::sqs::limits;

/// SQS keeps 38 digits of a number.
const INTEGER_LIMIT: u128 = 10_u128.pow(38);
/// The floats that need no more than that without an exponent.
const FLOAT_MAGNITUDES: std::ops::Range<f64> = 1e-20..1e30;

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    /// `String`, `Number` or `Binary`, and perhaps a label after a dot.
    pub data_type: String,
    pub value: Vec<u8>,
}

impl Attribute {
    pub fn new(data_type: &str, value: impl Into<Vec<u8>>) -> Self {
        Self {
            data_type: data_type.into(),
            value: value.into(),
        }
    }

    /// The attribute that reads back as `value`, if SQS allows one.
    pub fn of(value: Value<'_>) -> Option<Self> {
        let data_type = match value {
            Value::Bytes(bytes) if !bytes.is_empty() => return Some(Self::new("Binary", bytes)),
            Value::Text(text) if limits::as_text(text).is_some() => "String",
            Value::Json(json) if limits::as_text(json).is_some() && is_json(json) => "String.json",
            Value::Bool(_) => "String.bool",
            Value::Int(number) if number.unsigned_abs() < INTEGER_LIMIT => "Number",
            // SQS trims zeros, so only a label can tell 1.0 from 1.
            Value::Float(number)
                if number.to_bits() == 0 || FLOAT_MAGNITUDES.contains(&number.abs()) =>
            {
                if number.fract() == 0.0 {
                    "Number.float"
                } else {
                    "Number"
                }
            }
            _ => return None,
        };
        let mut text = Vec::new();
        value.write_text(&mut text);
        Some(Self::new(data_type, text))
    }

    /// What it holds. A value that is not what its type claims is text.
    pub fn read(&self) -> Value<'_> {
        match (self.data_type.as_str(), &self.value[..]) {
            (_, bytes) if self.is_binary() => Value::Bytes(bytes),
            (_, text) if self.is_number() => self.number().unwrap_or(Value::Text(text)),
            ("String.bool", b"true") => true.into(),
            ("String.bool", b"false") => false.into(),
            ("String.json" | "String.Array", json) if is_json(json) => Value::Json(json),
            (_, text) => Value::Text(text),
        }
    }

    pub fn is_number(&self) -> bool {
        self.data_type.starts_with("Number")
    }

    fn is_binary(&self) -> bool {
        self.data_type.starts_with("Binary")
    }

    /// `None` if neither type would keep its digits.
    fn number(&self) -> Option<Value<'static>> {
        let text = str::from_utf8(&self.value).ok()?;
        if let Ok(integer) = text.parse()
            && self.data_type != "Number.float"
        {
            return Some(Value::Int(integer));
        }
        let float = text.parse().ok().filter(|float: &f64| float.is_finite())?;
        (significant_digits(text) == significant_digits(&format!("{float:e}")))
            .then_some(Value::Float(float))
    }
}

impl From<MessageAttributeValue> for Attribute {
    fn from(attribute: MessageAttributeValue) -> Self {
        let MessageAttributeValue {
            data_type,
            string_value,
            binary_value,
            ..
        } = attribute;
        match binary_value {
            Some(bytes) if data_type.starts_with("Binary") => Self {
                data_type,
                value: bytes.into_inner(),
            },
            _ => Self {
                data_type,
                value: string_value.unwrap_or_default().into(),
            },
        }
    }
}

impl From<&Attribute> for MessageAttributeValue {
    fn from(attribute: &Attribute) -> Self {
        let builder = Self::builder().data_type(&attribute.data_type);
        let builder = if attribute.is_binary() {
            builder.binary_value(Blob::new(&attribute.value[..]))
        } else {
            builder.string_value(String::from_utf8_lossy(&attribute.value))
        };
        builder.build().expect("the data type is set")
    }
}

fn is_json(text: &[u8]) -> bool {
    matches!(text, [b'[' | b'{', ..])
        && serde_json::from_slice::<&serde_json::value::RawValue>(text).is_ok()
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .replace(['+', '-', '.'], "")
        .trim_matches('0')
        .into()
}
