//! Where the values of a transform wait between being read and being written.

use std::borrow::Cow;
use std::ops::Range;

use crate::message::{Value, json};

/// More than this is given back after a message.
const KEPT_BYTES_MAX: usize = 256 << 10;

/// Why a mapping has failed.
pub(super) type Cause = Cow<'static, str>;

/// The memory that processors reuse from one message to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) staging: Staging,
    /// For the payload as each mapping finds it.
    pub(super) json: json::Buffers,
    /// By mapping. A removal has none.
    pub(super) values: Vec<Result<Option<Held>, Cause>>,
}

impl Scratch {
    /// Gives back the memory that an unusually large value took.
    pub fn trim(&mut self) {
        self.json.trim();
        if self.staging.capacity_bytes() > KEPT_BYTES_MAX {
            *self = Self::default();
        }
    }
}

/// A value that no longer borrows its message. Ranges lie in the buffer that it was staged in.
#[derive(Clone)]
pub(super) enum Held {
    Scalar(Value<'static>),
    Text(Range<usize>),
    Bytes(Range<usize>),
    Json(Range<usize>),
}

impl Held {
    pub fn value<'a>(&self, staged: &'a [u8]) -> Value<'a> {
        match self.clone() {
            Self::Scalar(value) => value,
            Self::Text(range) => Value::Text(&staged[range]),
            Self::Bytes(range) => Value::Bytes(&staged[range]),
            Self::Json(range) => Value::Json(&staged[range]),
        }
    }

    pub fn copy_of(value: Value<'_>, staged: &mut Vec<u8>) -> Self {
        let mut copy = |bytes: &[u8]| {
            staged.extend_from_slice(bytes);
            staged.len() - bytes.len()..staged.len()
        };
        match value {
            Value::Null => Self::Scalar(Value::Null),
            Value::Bool(flag) => Self::Scalar(Value::Bool(flag)),
            Value::Int(number) => Self::Scalar(Value::Int(number)),
            Value::Float(number) => Self::Scalar(Value::Float(number)),
            Value::Text(text) => Self::Text(copy(text)),
            Value::Bytes(bytes) => Self::Bytes(copy(bytes)),
            Value::Json(json) => Self::Json(copy(json)),
        }
    }
}

/// The memory that values pass through.
#[derive(Default)]
pub(super) struct Staging {
    pub compacted: Vec<u8>,
    pub converted: Vec<u8>,
    /// What [`Held`] values point into.
    pub bytes: Vec<u8>,
}

impl Staging {
    pub fn capacity_bytes(&self) -> usize {
        self.compacted.capacity() + self.converted.capacity() + self.bytes.capacity()
    }
}
