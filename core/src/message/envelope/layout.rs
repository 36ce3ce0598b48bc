//! Where an envelope's parts lie: offsets into its receive buffer, or into bytes added since.

use smallvec::SmallVec;

use crate::message::{Envelope, Property, Value};

/// Set in the start of a span that lies in the added bytes. Messages are limited to 1 GiB.
const ADDED: u32 = 1 << 31;

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    length: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Header,
    Annotation,
    Property(Property),
}

#[derive(Clone, Copy)]
enum Kind {
    Null,
    Bool,
    Signed,
    Unsigned,
    Float,
    Text,
    Bytes,
    Json,
}

/// A header, a property or an annotation. A number lies in the bits of `value` itself.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub name: Span,
    value: Span,
    kind: Kind,
    pub role: Role,
}

#[derive(Default)]
pub(super) struct Layout {
    pub payload: Span,
    pub source: Span,
    pub source_scope: Option<Span>,
    /// All headers in their wire form, for as long as none has changed.
    pub user_properties: Option<Span>,
    pub entries: SmallVec<[Entry; 8]>,
    pub added: SmallVec<[u8; 24]>,
    /// A bit per property that is set, so that a miss costs no search.
    pub present: u16,
    /// The values of the boolean properties, which nearly every message has and need no entry.
    pub flags: u16,
    /// Whether a header is also found under its name in another letter case.
    pub ignores_case: bool,
    /// The message as it was received, and what keeping that costs.
    pub original: Option<Envelope>,
    pub original_bytes: usize,
}

pub(super) const fn bit(property: Property) -> u16 {
    1 << property as u8
}

impl Layout {
    /// Whether it is small enough to be recycled with the memory that it has grown.
    #[inline]
    pub fn is_worth_keeping(&self) -> bool {
        self.entries.capacity() <= 16 && self.added.capacity() <= 256
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.payload, self.source, self.present, self.flags) = Default::default();
        (self.source_scope, self.user_properties) = (None, None);
        self.entries.clear();
        self.added.clear();
        (self.ignores_case, self.original, self.original_bytes) = (false, None, 0);
    }

    /// Makes a cleared layout a copy of `other`.
    pub fn fill_from(&mut self, other: &Self) {
        (self.payload, self.source) = (other.payload, other.source);
        (self.source_scope, self.user_properties) = (other.source_scope, other.user_properties);
        (self.present, self.flags) = (other.present, other.flags);
        self.entries.extend_from_slice(&other.entries);
        self.added.extend_from_slice(&other.added);
        (self.ignores_case, self.original_bytes) = (other.ignores_case, other.original_bytes);
        self.original.clone_from(&other.original);
    }

    #[inline(always)]
    pub fn bytes<'a>(&'a self, buffer: &'a [u8], span: Span) -> &'a [u8] {
        let home = if span.start & ADDED == 0 {
            buffer
        } else {
            &self.added
        };
        let start = (span.start & !ADDED) as usize;
        &home[start..start + span.length as usize]
    }

    #[inline(always)]
    pub fn is_named(&self, buffer: &[u8], entry: &Entry, name: &[u8]) -> bool {
        entry.name.length as usize == name.len()
            && crate::message::words::equal(self.bytes(buffer, entry.name), name)
    }

    #[inline(always)]
    pub fn value<'a>(&'a self, buffer: &'a [u8], entry: &Entry) -> Value<'a> {
        let bits = u64::from(entry.value.start) << 32 | u64::from(entry.value.length);
        match entry.kind {
            Kind::Text => Value::Text(self.bytes(buffer, entry.value)),
            Kind::Bytes => Value::Bytes(self.bytes(buffer, entry.value)),
            Kind::Json => Value::Json(self.bytes(buffer, entry.value)),
            Kind::Null => Value::Null,
            Kind::Bool => Value::Bool(bits != 0),
            Kind::Signed => Value::Int(bits.cast_signed().into()),
            Kind::Unsigned => Value::Int(bits.into()),
            Kind::Float => Value::Float(f64::from_bits(bits)),
        }
    }

    /// Points at `bytes` if they lie within `buffer`, and copies them otherwise.
    #[inline(always)]
    pub fn place(&mut self, buffer: &[u8], bytes: &[u8]) -> Span {
        let offset = bytes.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr());
        if offset <= buffer.len() && bytes.len() <= buffer.len() - offset {
            return Span {
                start: offset as u32,
                length: bytes.len() as u32,
            };
        }
        self.add(bytes)
    }

    fn add(&mut self, bytes: &[u8]) -> Span {
        let start = self.added.len() as u32 | ADDED;
        self.added.extend_from_slice(bytes);
        Span {
            start,
            length: bytes.len() as u32,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, buffer: &[u8], role: Role, name: Span, value: Value<'_>) {
        let inline = |bits: u64| Span {
            start: (bits >> 32) as u32,
            length: bits as u32,
        };
        let (kind, value) = match value {
            Value::Text(text) => (Kind::Text, self.place(buffer, text)),
            Value::Bytes(bytes) => (Kind::Bytes, self.place(buffer, bytes)),
            Value::Json(json) => (Kind::Json, self.place(buffer, json)),
            Value::Null => (Kind::Null, Span::default()),
            Value::Bool(flag) => (Kind::Bool, inline(flag.into())),
            Value::Float(number) => (Kind::Float, inline(number.to_bits())),
            Value::Int(number) => match (i64::try_from(number), u64::try_from(number)) {
                (Ok(signed), _) => (Kind::Signed, inline(signed.cast_unsigned())),
                (_, Ok(unsigned)) => (Kind::Unsigned, inline(unsigned)),
                // No protocol has a wider integer, so its digits travel as text.
                _ => (Kind::Text, self.add(number.to_string().as_bytes())),
            },
        };
        self.entries.push(Entry {
            name,
            value,
            kind,
            role,
        });
    }

    #[inline(always)]
    pub fn set_property(&mut self, buffer: &[u8], property: Property, value: Value<'_>) {
        if self.present & bit(property) != 0 {
            self.remove_property(property);
        }
        self.present |= bit(property);
        match value {
            Value::Bool(true) => self.flags |= bit(property),
            Value::Bool(false) => {}
            _ => self.push(buffer, Role::Property(property), Span::default(), value),
        }
    }

    pub fn remove_property(&mut self, property: Property) {
        self.present &= !bit(property);
        self.flags &= !bit(property);
        self.entries
            .retain(|entry| entry.role != Role::Property(property));
    }
}
