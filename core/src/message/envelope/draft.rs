//! Building an envelope over a received frame without copying it.

use super::layout::{Layout, Role};
use crate::message::{Property, Value};

/// An envelope under construction; see [`Envelope::build`](crate::message::Envelope::build).
///
/// Slices of [`frame`](Self::frame) are kept as offsets. Any other slice is copied.
pub struct Draft<'a> {
    pub(super) frame: &'a [u8],
    pub(super) layout: &'a mut Layout,
}

impl<'a> Draft<'a> {
    /// The bytes that the envelope will own.
    #[inline]
    pub fn frame(&self) -> &'a [u8] {
        self.frame
    }

    /// Sets the payload.
    #[inline]
    pub fn payload(&mut self, payload: &[u8]) {
        self.layout.payload = self.layout.place(self.frame, payload);
    }

    /// Sets the source address, which must be UTF-8.
    #[inline]
    pub fn source(&mut self, source: &[u8]) {
        self.layout.source = self.layout.place(self.frame, source);
    }

    /// Sets what the source is an address in, such as an exchange. Only the loop marker reads it,
    /// and it is not stored.
    #[inline]
    pub fn source_scope(&mut self, scope: &[u8]) {
        self.layout.source_scope = Some(self.layout.place(self.frame, scope));
    }

    /// Appends a header. Names are UTF-8 and may repeat.
    #[inline(always)]
    pub fn header(&mut self, name: &[u8], value: Value<'_>) {
        let name = self.layout.place(self.frame, name);
        self.layout.push(self.frame, Role::Header, name, value);
        self.layout.user_properties = None;
    }

    /// Notes that `bytes` are exactly the headers so far, as MQTT 5 user properties that any broker accepts.
    #[doc(hidden)]
    #[inline]
    pub fn user_properties(&mut self, bytes: &[u8]) {
        self.layout.user_properties = Some(self.layout.place(self.frame, bytes));
    }

    /// Sets a property.
    #[inline(always)]
    pub fn property(&mut self, property: Property, value: Value<'_>) {
        self.layout.set_property(self.frame, property, value);
    }

    /// Appends an annotation; see [`Envelope::annotation`](crate::message::Envelope::annotation).
    pub fn annotation(&mut self, name: &[u8], value: Value<'_>) {
        let name = self.layout.place(self.frame, name);
        self.layout.push(self.frame, Role::Annotation, name, value);
    }
}
