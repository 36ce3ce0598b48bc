//! A message, whatever protocol brought it.
//!
//! An envelope owns one view of the buffer that it was received into, and knows its parts as
//! offsets. An ordinary message therefore costs no allocation and one reference count.

mod draft;
mod layout;
mod pool;
mod property;
mod value;

use std::fmt;

use bytes::Bytes;

pub use draft::Draft;
use layout::{Entry, Role, bit};
use pool::PooledLayout;
pub use pool::release_spares;
pub use property::{Property, PropertyType};
pub use value::Value;

/// A message: payload, source address, ordered typed headers and standard properties.
#[derive(Clone, Default)]
pub struct Envelope {
    buffer: Bytes,
    layout: PooledLayout,
}

impl Envelope {
    /// An envelope with this payload and nothing else.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        let buffer = payload.into();
        let mut layout = PooledLayout::default();
        layout.payload = layout.place(&buffer, &buffer);
        Self { buffer, layout }
    }

    /// An envelope over `frame`, whose parts `decode` points out.
    #[inline]
    pub fn build<E>(
        frame: Bytes,
        decode: impl FnOnce(&mut Draft<'_>) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut envelope = Self {
            buffer: frame,
            layout: PooledLayout::default(),
        };
        decode(&mut Draft {
            frame: &envelope.buffer,
            layout: &mut envelope.layout,
        })?;
        Ok(envelope)
    }

    /// The body.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.layout.bytes(&self.buffer, self.layout.payload)
    }

    /// The topic, routing key or queue that the message came from, as UTF-8. May be empty.
    #[inline]
    pub fn source(&self) -> &[u8] {
        self.layout.bytes(&self.buffer, self.layout.source)
    }

    /// What its receiver gave [`Draft::source_scope`].
    pub(crate) fn source_scope(&self) -> Option<&[u8]> {
        Some(self.layout.bytes(&self.buffer, self.layout.source_scope?))
    }

    /// The value of a header. Of repeated names the last wins.
    #[inline(always)]
    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        match self.layout.ignores_case {
            true => self.header_in_any_case(name),
            false => self.find(Role::Header, name.as_ref()),
        }
    }

    /// As [`header`](Self::header), whatever the letter case of the name.
    #[inline(never)]
    pub fn header_in_any_case(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        let named = self
            .headers()
            .filter(|(own, _)| own.eq_ignore_ascii_case(name.as_ref()));
        Some(named.last()?.1)
    }

    /// Every header, in order.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> + Clone {
        self.named(Role::Header)
    }

    /// What [`Draft::user_properties`] was given, unless a header has changed since.
    #[doc(hidden)]
    #[inline]
    pub fn user_properties(&self) -> Option<&[u8]> {
        Some(
            self.layout
                .bytes(&self.buffer, self.layout.user_properties?),
        )
    }

    #[inline(always)]
    pub(crate) fn header_names(&self) -> impl Iterator<Item = &[u8]> {
        self.entries(Role::Header)
            .map(|entry| self.layout.bytes(&self.buffer, entry.name))
    }

    /// Whether it has more headers than `limit`.
    #[inline(always)]
    pub(crate) fn has_more_headers_than(&self, limit: usize) -> bool {
        self.layout.entries.len() > limit && self.header_names().count() > limit
    }

    /// The value of a property.
    #[inline(always)]
    pub fn property(&self, property: Property) -> Option<Value<'_>> {
        (self.layout.present & bit(property) != 0).then(|| self.present_property(property))
    }

    fn present_property(&self, property: Property) -> Value<'_> {
        let entry = self.entries(Role::Property(property)).next();
        entry.map_or(
            Value::Bool(self.layout.flags & bit(property) != 0),
            |entry| self.layout.value(&self.buffer, entry),
        )
    }

    /// Every property that is set.
    #[inline]
    pub fn properties(&self) -> impl Iterator<Item = (Property, Value<'_>)> {
        self.properties_except([])
    }

    /// Every property that is set, other than `excluded`.
    #[doc(hidden)]
    #[inline]
    pub fn properties_except<const N: usize>(
        &self,
        excluded: [Property; N],
    ) -> impl Iterator<Item = (Property, Value<'_>)> {
        let mut remaining = excluded
            .into_iter()
            .fold(self.layout.present, |present, property| {
                present & !bit(property)
            });
        std::iter::from_fn(move || {
            let property = *Property::ALL.get(remaining.trailing_zeros() as usize)?;
            remaining &= remaining - 1;
            Some((property, self.present_property(property)))
        })
    }

    /// Whether a boolean property is set and true.
    #[inline]
    pub fn is(&self, property: Property) -> bool {
        self.layout.flags & bit(property) != 0
    }

    /// A note from a receiver to senders of the same protocol, such as the wire types of the
    /// headers. Annotations are stored with the message, but routing never sees them.
    pub fn annotation(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.find(Role::Annotation, name.as_ref())
    }

    /// Every annotation, in order.
    pub fn annotations(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> + Clone {
        self.named(Role::Annotation)
    }

    /// Whether the message's time has run out.
    #[inline(always)]
    pub fn is_expired(&self, unix_ms: u64) -> bool {
        matches!(self.property(Property::ExpiresAt), Some(Value::Int(end)) if end <= unix_ms.into())
    }

    /// The bytes that the message holds.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.buffer.len() + self.layout.added.len() + self.layout.original_bytes
    }

    /// The message as it was received, if processors may have changed it since.
    #[inline]
    pub fn original(&self) -> Option<&Self> {
        self.layout.original.as_ref()
    }

    pub(crate) fn keep_original(&mut self, original: Self) {
        let is_shared = std::ptr::eq(&original.buffer[..], &self.buffer[..]);
        self.layout.original_bytes =
            original.size_bytes() - if is_shared { self.buffer.len() } else { 0 };
        self.layout.original = Some(original);
    }

    /// From now on its headers are found, replaced and removed under their names in any letter case.
    pub fn ignore_header_case(&mut self) {
        self.layout.ignores_case = true;
    }

    /// Replaces the body.
    pub fn set_payload(&mut self, payload: &[u8]) {
        self.draft().payload(payload);
    }

    /// A copy with another body, which holds nothing of the receive buffer or of replaced values.
    pub(crate) fn with_payload(&self, payload: Vec<u8>) -> Self {
        let mut copy = Self::new(payload);
        copy.layout.ignores_case = self.layout.ignores_case;
        let mut draft = copy.draft();
        draft.source(self.source());
        self.headers()
            .for_each(|(name, value)| draft.header(name, value));
        self.properties()
            .for_each(|(property, value)| draft.property(property, value));
        self.annotations()
            .for_each(|(name, value)| draft.annotation(name, value));
        copy
    }

    /// Replaces the source address.
    pub fn set_source(&mut self, source: &str) {
        self.draft().source(source.as_bytes());
    }

    /// Appends a header, even if one has that name.
    pub fn push_header<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) {
        self.draft().header(name.as_bytes(), value.into());
    }

    /// Sets a header, in place of all that have that name.
    pub fn set_header<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) {
        self.remove_header(name);
        self.push_header(name, value);
    }

    /// Removes all headers that have this name.
    pub fn remove_header(&mut self, name: &str) {
        let (name, ignores_case) = (name.as_bytes(), self.layout.ignores_case);
        self.retain_headers(|own| own != name && !(ignores_case && own.eq_ignore_ascii_case(name)));
    }

    /// Removes the headers whose names `keep` refuses.
    #[inline]
    pub fn retain_headers(&mut self, mut keep: impl FnMut(&[u8]) -> bool) {
        if self.header_names().all(&mut keep) {
            return;
        }
        let mut entries = std::mem::take(&mut self.layout.entries);
        entries.retain(|entry| {
            entry.role != Role::Header || keep(self.layout.bytes(&self.buffer, entry.name))
        });
        (self.layout.entries, self.layout.user_properties) = (entries, None);
    }

    /// Sets a property.
    pub fn set_property<'a>(&mut self, property: Property, value: impl Into<Value<'a>>) {
        self.draft().property(property, value.into());
    }

    /// Removes a property.
    pub fn remove_property(&mut self, property: Property) {
        self.layout.remove_property(property);
    }

    /// Appends an annotation.
    pub fn annotate<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) {
        self.draft().annotation(name.as_bytes(), value.into());
    }

    /// Copies the message out of its receive buffer, so that keeping it long pins nothing else.
    pub fn detach(&mut self) {
        self.buffer = Bytes::copy_from_slice(&self.buffer);
        self.layout.original.iter_mut().for_each(Self::detach);
    }

    fn draft(&mut self) -> Draft<'_> {
        Draft {
            frame: &self.buffer,
            layout: &mut self.layout,
        }
    }

    #[inline]
    fn entries(&self, role: Role) -> impl DoubleEndedIterator<Item = &Entry> + Clone {
        self.layout
            .entries
            .iter()
            .filter(move |entry| entry.role == role)
    }

    #[inline]
    fn named(&self, role: Role) -> impl Iterator<Item = (&[u8], Value<'_>)> + Clone {
        let (buffer, layout) = (&self.buffer[..], &*self.layout);
        self.entries(role).map(move |entry| {
            (
                layout.bytes(buffer, entry.name),
                layout.value(buffer, entry),
            )
        })
    }

    #[inline(always)]
    fn find(&self, role: Role, name: &[u8]) -> Option<Value<'_>> {
        // `rfind` is not inlined.
        for entry in self.layout.entries.iter().rev() {
            if entry.role == role && self.layout.is_named(&self.buffer, entry, name) {
                return Some(self.layout.value(&self.buffer, entry));
            }
        }
        None
    }
}

/// Envelopes are equal when their contents are, wherever those lie.
impl PartialEq for Envelope {
    fn eq(&self, other: &Self) -> bool {
        self.payload() == other.payload()
            && self.source() == other.source()
            && self.headers().eq(other.headers())
            && self.properties().eq(other.properties())
            && self.annotations().eq(other.annotations())
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headers = self
            .headers()
            .map(|(name, value)| (String::from_utf8_lossy(name), value));
        formatter
            .debug_struct("Envelope")
            .field("source", &String::from_utf8_lossy(self.source()))
            .field("headers", &headers.collect::<Vec<_>>())
            .field("properties", &self.properties().collect::<Vec<_>>())
            .field("payload", &String::from_utf8_lossy(self.payload()))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_the_frame_are_not_copied_and_survive_detaching() {
        let frame = Bytes::from_static(b"topic|key|value|body");
        let Ok(mut envelope) =
            Envelope::build::<std::convert::Infallible>(frame.clone(), |draft| {
                let frame = draft.frame();
                draft.source(&frame[..5]);
                draft.header(&frame[6..9], Value::Text(&frame[10..15]));
                draft.payload(&frame[16..]);
                Ok(())
            });
        assert_eq!(envelope.size_bytes(), frame.len());
        envelope.detach();
        assert_eq!(envelope.source(), b"topic");
        assert_eq!(envelope.header("key"), Some("value".into()));
        assert_eq!(envelope.payload(), b"body");
    }

    #[test]
    fn values_keep_their_type_and_the_last_of_a_name_wins() {
        let mut envelope = Envelope::new("body");
        let values = [
            Value::Null,
            true.into(),
            i64::MIN.into(),
            u64::MAX.into(),
            0.5.into(),
            Value::Bytes(b"\xff"),
        ];
        for value in values {
            envelope.push_header("n", value);
            assert_eq!(envelope.header("n"), Some(value));
        }
        assert!(envelope.headers().map(|(_, value)| value).eq(values));
        envelope.set_header("n", "only");
        assert_eq!(envelope.headers().count(), 1);
    }

    #[test]
    fn a_property_has_one_value() {
        let mut envelope = Envelope::default();
        envelope.set_property(Property::Retain, true);
        envelope.set_property(Property::Id, "first");
        envelope.set_property(Property::Retain, false);
        envelope.set_property(Property::Id, "second");
        let expected = [
            (Property::Id, "second".into()),
            (Property::Retain, false.into()),
        ];
        assert!(envelope.properties().eq(expected));
    }
}
