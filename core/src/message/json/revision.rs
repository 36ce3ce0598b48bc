//! The changes that a transform makes to a payload.

use super::body::{Body, SNS_PATHS, Wrapping};
use super::document::{Buffers, Document};
use super::find::Miss;
use super::path::Path;
use super::splice::{NOT_JSON, remove, splice};
use super::{trimmed, write_string};
use crate::message::Envelope;
use crate::message::encoding::Encoding;

/// A payload under change. The message keeps its own until the end.
pub(crate) struct Revision<'a, 'b> {
    body: &'a mut Body<'b>,
    buffers: &'a mut Buffers,
    /// The changed payload, and the changed content within its wrapping.
    outer: Option<Vec<u8>>,
    inner: Option<Vec<u8>>,
    /// Whether nothing of the old payload is left.
    is_replaced: bool,
}

impl<'a, 'b> Revision<'a, 'b> {
    pub fn new(body: &'a mut Body<'b>, buffers: &'a mut Buffers) -> Self {
        Self {
            body,
            buffers,
            outer: None,
            inner: None,
            is_replaced: false,
        }
    }

    /// The size of what has been written.
    pub fn size_bytes(&self) -> usize {
        [&self.outer, &self.inner]
            .into_iter()
            .flatten()
            .map(Vec::len)
            .sum()
    }

    /// Puts the JSON text `value` at `path`. At `$` it may be any bytes.
    pub fn set(
        &mut self,
        envelope: &Envelope,
        path: &Path,
        value: &[u8],
    ) -> Result<(), &'static str> {
        if path.is_root() {
            (self.outer, self.inner, self.is_replaced) = (Some(value.to_vec()), None, true);
            return Ok(());
        }
        self.change(envelope, path, |json, content| {
            splice(json, content, path, value).map(Some)
        })
    }

    /// Removes what is at `path`, if anything is.
    pub fn remove(&mut self, envelope: &Envelope, path: &Path) -> Result<(), &'static str> {
        if path.is_root() {
            return self.set(envelope, path, b"");
        }
        self.change(envelope, path, |json, content| {
            match trimmed(content).is_empty() {
                true => Ok(None),
                false => remove(json, content, path),
            }
        })
    }

    /// Whether it is certain that nothing is at `path`.
    pub fn lacks(&mut self, envelope: &Envelope, path: &Path) -> bool {
        let mut lacks = false;
        let looked = self.change(envelope, path, |json, content| {
            lacks = trimmed(content).is_empty()
                || (!matches!(json.find(content, path), Ok(_) | Err(Miss::Malformed))
                    && json.hidden(content, path).is_empty());
            Ok(None)
        });
        looked.is_ok() && lacks
    }

    /// Gives the message the changed payload. False if there is none.
    pub fn finish(self, envelope: &mut Envelope) -> Result<bool, &'static str> {
        let payload = match (self.inner, self.outer) {
            (None, None) => return Ok(false),
            (Some(inner), outer) if self.body.wrapping == Wrapping::Sns => {
                let (outer, mut quoted) =
                    (outer.as_deref().unwrap_or(envelope.payload()), Vec::new());
                write_string(str::from_utf8(&inner).or(Err(NOT_JSON))?, &mut quoted);
                splice(
                    &mut Document::new(self.buffers, usize::MAX),
                    outer,
                    &SNS_PATHS[2],
                    &quoted,
                )?
            }
            (Some(payload), _) | (None, Some(payload)) => payload,
        };
        *envelope = envelope.with_payload(payload);
        if self.is_replaced || self.body.wrapping == Wrapping::Encoded {
            let payload = envelope.payload();
            let is_json = matches!(payload.first(), Some(b'{' | b'['));
            if let Some(encoding) = envelope
                .declared_encoding()
                .filter(|_| is_json || str::from_utf8(payload).is_ok())
            {
                envelope.undeclare(encoding);
            }
            if is_json && envelope.declares_form() {
                envelope.undeclare(Encoding::Form);
            }
        }
        Ok(true)
    }

    /// Shows `edit` the text in which `path` is looked up, and keeps what it gives.
    fn change(
        &mut self,
        envelope: &Envelope,
        path: &Path,
        edit: impl FnOnce(&mut Document<'_>, &[u8]) -> Result<Option<Vec<u8>>, &'static str>,
    ) -> Result<(), &'static str> {
        let is_inside = !self.is_replaced && {
            self.body
                .content(envelope, path)
                .ok_or("the payload cannot be decoded")?;
            self.body.is_inside
        };
        let changed = if is_inside {
            &mut self.inner
        } else {
            &mut self.outer
        };
        let content = (changed.as_deref()).or_else(|| self.body.content(envelope, path));
        // The limit on depth is for what is read.
        let edited = edit(
            &mut Document::new(self.buffers, usize::MAX),
            content.unwrap_or_default(),
        )?;
        *changed = edited.or(changed.take());
        Ok(())
    }
}
