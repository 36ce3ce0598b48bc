//! The payload of a message as its route reads it: JSON, plain text, or JSON within what the message declares.

use std::sync::LazyLock;

use super::document::{Buffers, Document, KEPT_PAYLOAD_BYTES_MAX, split_member};
use super::flaw::Flaw;
use super::path::{Path, Step};
use super::trimmed;
use crate::message::encoding::{DecodeError, Encoding};
use crate::message::{Envelope, Limits, Value};

/// The members of an SNS notification. Any other path leads into the message that it carries.
const SNS_KEYS: [&str; 14] = [
    "Type",
    "MessageId",
    "TopicArn",
    "Subject",
    "Message",
    "Timestamp",
    "SignatureVersion",
    "Signature",
    "SigningCertURL",
    "UnsubscribeURL",
    "MessageAttributes",
    "SequenceNumber",
    "SigningCertUrl",
    "UnsubscribeUrl",
];
pub(super) static SNS_PATHS: LazyLock<[Path; 3]> = LazyLock::new(|| {
    ["Type", "TopicArn", "Message"].map(|name| Path::new(vec![Step::Name(name.into())]))
});

/// What holds for one message, through all the payloads that processors give it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    /// When it arrived.
    pub unix_ms: u64,
    /// What is left of `max_expression_work`.
    pub work_left: usize,
    /// Whether the paths of an unreadable payload count as missing.
    pub is_lenient: bool,
}

/// The memory that a [`Body`] reuses from one message to the next.
#[derive(Default)]
pub(crate) struct BodyBuffers {
    json: Buffers,
    inner: Vec<u8>,
    pub terms: Terms,
}

impl BodyBuffers {
    /// Gives back the memory that an unusually large payload took.
    #[inline(always)]
    pub fn trim(&mut self) {
        self.json.trim();
        if self.inner.capacity() > KEPT_PAYLOAD_BYTES_MAX {
            self.inner = Vec::new();
        }
    }
}

/// What lies around the content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wrapping {
    Unknown,
    None,
    Encoded,
    Sns,
}

/// Content that is no sound JSON.
#[derive(Clone, Copy)]
struct Other {
    /// `None` for plain text, which just has no fields.
    flaw: Option<Flaw>,
    is_text: bool,
}

/// One payload. It does not borrow its message, so every call must be given that same message.
pub(crate) struct Body<'a> {
    json: Document<'a>,
    inner: &'a mut Vec<u8>,
    pub terms: &'a mut Terms,
    bytes_max: usize,
    pub(super) wrapping: Wrapping,
    /// Whether `json` is of `inner`.
    pub(super) is_inside: bool,
    other: Option<Other>,
    flaw: Option<Flaw>,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn new(buffers: &'a mut BodyBuffers, limits: &Limits) -> Self {
        Self {
            json: Document::new(&mut buffers.json, limits.max_json_depth),
            inner: &mut buffers.inner,
            terms: &mut buffers.terms,
            bytes_max: limits.max_message_bytes,
            wrapping: Wrapping::Unknown,
            is_inside: false,
            other: None,
            flaw: None,
        }
    }

    /// The value at `path`. An array or an object is written out as compact JSON, and `$` of plain text is that text.
    #[inline]
    pub fn get<'v>(&'v mut self, envelope: &'v Envelope, path: &Path) -> Option<Value<'v>> {
        if !self.is_json(envelope, path) {
            return self.plain_text(envelope, path).map(Value::Text);
        }
        let content = if self.is_inside {
            &self.inner[..]
        } else {
            envelope.payload()
        };
        self.json.get(content, path)
    }

    /// As [`get`](Self::get), with all JSON as it is written, and valid only if `is_checked`.
    #[inline]
    pub fn raw<'v>(
        &'v mut self,
        envelope: &'v Envelope,
        path: &Path,
        is_checked: bool,
    ) -> Option<Value<'v>> {
        if !self.is_json(envelope, path) {
            return self.plain_text(envelope, path).map(Value::Text);
        }
        let content = if self.is_inside {
            &self.inner[..]
        } else {
            envelope.payload()
        };
        let found = match is_checked {
            true => self.json.raw(content, path),
            false => self.json.unchecked(content, path),
        };
        found.map(Value::Json)
    }

    /// Whether there is a value at `path`, valid or not.
    pub fn has(&mut self, envelope: &Envelope, path: &Path) -> bool {
        self.raw(envelope, path, false).is_some()
    }

    /// The bytes in which `path` is looked up, unless they cannot be had.
    pub fn content<'v>(&'v mut self, envelope: &'v Envelope, path: &Path) -> Option<&'v [u8]> {
        self.turn_to(envelope, path);
        let flaw = self.other.and_then(|other| other.flaw);
        if let Some(flaw @ (Flaw::Undecodable(_) | Flaw::TooLarge)) = flaw {
            self.note(flaw);
            return None;
        }
        Some(if self.is_inside {
            &self.inner[..]
        } else {
            envelope.payload()
        })
    }

    /// Records what has kept a decision from a value.
    pub fn note(&mut self, flaw: Flaw) {
        self.flaw = self.flaw.max(Some(flaw));
    }

    /// What has kept a lookup from its value since the last call, other than that there is none.
    #[inline(always)]
    pub fn take_flaw(&mut self) -> Option<Flaw> {
        let flaw = match (self.flaw.take(), self.json.take_flaw()) {
            (None, None) => return None,
            (own, of_json) => own.max(of_json),
        };
        flaw.filter(|flaw| flaw.is_limit() || !self.terms.is_lenient)
    }

    /// Runs `look` so that it has no effect on the decision, as for an explanation.
    pub fn aside<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        let (flaw, terms) = (self.take_flaw(), *self.terms);
        let seen = look(self);
        self.take_flaw();
        (self.flaw, *self.terms) = (flaw, terms);
        seen
    }

    #[inline(always)]
    fn is_json(&mut self, envelope: &Envelope, path: &Path) -> bool {
        self.turn_to(envelope, path);
        self.other.is_none()
            && self.json.is_sound(if self.is_inside {
                &self.inner[..]
            } else {
                envelope.payload()
            })
    }

    #[inline(always)]
    fn turn_to(&mut self, envelope: &Envelope, path: &Path) {
        match (self.wrapping, envelope.payload()) {
            (Wrapping::None | Wrapping::Encoded, _) => {}
            // No encoding starts so, and the keys of a notification start with a capital.
            (Wrapping::Unknown, [b'{', b'"', first, ..]) if !first.is_ascii_uppercase() => {
                self.wrapping = Wrapping::None
            }
            _ => self.unwrap(envelope, path),
        }
    }

    #[inline(never)]
    fn unwrap(&mut self, envelope: &Envelope, path: &Path) {
        if self.wrapping == Wrapping::Unknown {
            self.wrapping = self.find_wrapping(envelope).unwrap_or_else(|flaw| {
                self.other = Some(Other {
                    flaw: Some(flaw),
                    is_text: false,
                });
                Wrapping::None
            });
            self.is_inside = self.wrapping == Wrapping::Encoded;
        }
        let is_inside =
            !matches!(path.steps(), [Step::Name(name), ..] if SNS_KEYS.contains(&&**name));
        if self.wrapping == Wrapping::Sns
            && is_inside != std::mem::replace(&mut self.is_inside, is_inside)
        {
            self.json.reset();
            self.other = None;
        }
    }

    /// Leaves what is within the wrapping in `inner`.
    fn find_wrapping(&mut self, envelope: &Envelope) -> Result<Wrapping, Flaw> {
        let payload = envelope.payload();
        self.inner.clear();
        match &payload[trimmed(payload)] {
            [b'{', rest @ ..] if starts_with_sns_key(rest) => {
                return Ok(self.open_sns(payload));
            }
            [] | [b'{' | b'[', ..] => return Ok(Wrapping::None),
            _ => {}
        }
        let decode = |encoding: Encoding, input: &[u8], out: &mut Vec<u8>| {
            encoding
                .decode(input, self.bytes_max, out)
                .map_err(|error| match error {
                    DecodeError::TooLarge => Flaw::TooLarge,
                    DecodeError::Broken => Flaw::Undecodable(encoding),
                })
        };
        let encoding = envelope.declared_encoding();
        encoding
            .map(|encoding| decode(encoding, payload, self.inner))
            .transpose()?;
        let content = if encoding.is_some() {
            &self.inner[..]
        } else {
            payload
        };
        // curl declares a form for whatever it is given.
        if envelope.declares_form() && content.contains(&b'=') && !looks_like_json(content) {
            let mut fields = Vec::new();
            decode(Encoding::Form, content, &mut fields)?;
            *self.inner = fields;
            return Ok(Wrapping::Encoded);
        }
        Ok(encoding.map_or(Wrapping::None, |_| Wrapping::Encoded))
    }

    fn open_sns(&mut self, payload: &[u8]) -> Wrapping {
        let [kind, topic, message] = &*SNS_PATHS;
        if self.json.get(payload, kind) == Some("Notification".into())
            && self.json.has(payload, topic)
            && let Some(Value::Text(text)) = self.json.get(payload, message)
        {
            self.inner.extend_from_slice(text);
            return Wrapping::Sns;
        }
        if self.json.is_sound(payload) {
            self.json.take_flaw();
        }
        Wrapping::None
    }

    /// For content that is no sound JSON.
    #[cold]
    fn plain_text<'v>(&'v mut self, envelope: &'v Envelope, path: &Path) -> Option<&'v [u8]> {
        let content = if self.is_inside {
            &self.inner[..]
        } else {
            envelope.payload()
        };
        let (text, of_json) = (&content[trimmed(content)], self.json.take_flaw());
        let Other { flaw, is_text } = *self.other.get_or_insert_with(|| {
            let is_text = str::from_utf8(text).is_ok()
                && text
                    .iter()
                    .all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
            let flaw = match of_json {
                Some(Flaw::TooDeep) => of_json,
                _ if text.is_empty() => None,
                _ if !is_text && !text.starts_with(b"{") => Some(Flaw::Binary),
                _ => (looks_like_json(text) || envelope.declares_json()).then_some(Flaw::NotJson),
            };
            Other {
                flaw,
                is_text: is_text && !text.is_empty() && flaw != Some(Flaw::TooDeep),
            }
        });
        if is_text && path.is_root() {
            return Some(text);
        }
        self.flaw = self.flaw.max(flaw);
        None
    }
}

fn starts_with_sns_key(members: &[u8]) -> bool {
    split_member(members.trim_ascii_start()).is_some_and(|(key, _)| {
        SNS_KEYS
            .iter()
            .any(|known| known.as_bytes() == &key[1..key.len() - 1])
    })
}

fn looks_like_json(content: &[u8]) -> bool {
    matches!(&content[trimmed(content)], [b'{' | b'[', ..] | [.., b'}'])
}
