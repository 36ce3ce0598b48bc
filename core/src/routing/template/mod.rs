//! Address templates: parsed at load, and filled in one pass for each message.

mod levels;
mod outline;
mod parse;
mod shape;
mod writer;

use crate::ports::Separator;
use smallvec::SmallVec;

use super::matching::{Digits, Field, text_of};
use crate::message::json::Body;
use crate::message::{Envelope, Value, excerpt, words};
use crate::ports::AddressStyle;
use levels::Levels;
pub(crate) use writer::Writer;

/// A rendered address, as UTF-8.
pub type Address = SmallVec<[u8; 64]>;

/// What an MQTT topic can hold, which is more than any other kind of address can.
const ADDRESS_BYTES_MAX: usize = 65_535;

/// A parsed address.
pub(crate) struct Template {
    /// The text before the first placeholder.
    head: String,
    placeholders: Vec<Placeholder>,
    style: AddressStyle,
}

struct Placeholder {
    /// What stands between the braces.
    written: String,
    field: Field,
    levels: Option<Levels>,
    /// Whether it starts with `+`.
    spans_levels: bool,
    /// The text up to the next placeholder.
    tail: String,
    /// Whether the address ends after it, or goes on with `/`.
    ends_level: bool,
}

impl Template {
    /// Parses `text`. An error gives the cause and the fix.
    pub fn parse(text: &str, style: AddressStyle) -> Result<Self, String> {
        let (head, placeholders) = parse::split(text)?;
        Self {
            head,
            placeholders,
            style,
        }
        .checked()
    }

    /// The address `text`, in which braces mean nothing.
    pub fn fixed(text: &str, style: AddressStyle) -> Result<Self, String> {
        Self {
            head: text.into(),
            placeholders: Vec::new(),
            style,
        }
        .checked()
    }

    /// Stands in for an address that was reported as wrong.
    pub fn empty() -> Self {
        Self {
            head: String::new(),
            placeholders: Vec::new(),
            style: AddressStyle::Plain,
        }
    }

    /// The address, if it is the same for every message.
    #[inline]
    pub fn as_fixed(&self) -> Option<&str> {
        self.placeholders.is_empty().then_some(&self.head)
    }

    /// Whether `{written}` is among the placeholders.
    pub fn has_placeholder(&self, written: &str) -> bool {
        self.placeholders
            .iter()
            .any(|placeholder| placeholder.written == written)
    }

    /// Writes a message's address to the empty `out`. `separator` parts the levels of its source.
    /// An error names the placeholder.
    #[inline]
    pub fn render(
        &self,
        envelope: &Envelope,
        body: &mut Body<'_>,
        separator: Separator,
        out: &mut Address,
    ) -> Result<(), String> {
        let out = &mut Writer::new(out);
        out.append(self.head.as_bytes());
        for placeholder in &self.placeholders {
            let result = match placeholder.field.value(envelope, body) {
                Some(Value::Text(text)) if placeholder.takes_as_it_is(text, out) => {
                    out.append(text);
                    out.append(placeholder.tail.as_bytes());
                    continue;
                }
                Some(value) => placeholder.append(value, self.style, separator, out),
                None => Err(placeholder.absence().into()),
            };
            result.map_err(|cause| format!("`{{{}}}` {cause}", placeholder.written))?;
        }
        Ok(())
    }

    fn checked(self) -> Result<Self, String> {
        let tail_bytes: usize = self.placeholders.iter().map(|it| it.tail.len()).sum();
        if self.head.len() + self.placeholders.len() + tail_bytes > ADDRESS_BYTES_MAX {
            return Err(format!(
                "it is longer than the limit of {ADDRESS_BYTES_MAX} bytes; shorten it"
            ));
        }
        if let AddressStyle::MqttTopic { .. } = self.style {
            // Any letter can stand for a value.
            let tails = self
                .placeholders
                .iter()
                .map(|placeholder| placeholder.tail.as_str());
            let pieces: Vec<_> = [self.head.as_str()].into_iter().chain(tails).collect();
            shape::check_outline(&pieces.join("x"))?;
        }
        Ok(self)
    }
}

impl Placeholder {
    /// Whether `text` is a value that no style of address has a rule about, as nearly all are.
    #[inline(always)]
    fn takes_as_it_is(&self, text: &[u8], out: &Writer<'_>) -> bool {
        self.levels.is_none()
            && text.first().is_some_and(|first| *first != b'$')
            && out.len() + text.len() + self.tail.len() <= ADDRESS_BYTES_MAX
            && words::is_printable_ascii_without(text, *b"+#/.")
    }

    #[inline(never)]
    fn append(
        &self,
        value: Value<'_>,
        style: AddressStyle,
        separator: Separator,
        out: &mut Writer<'_>,
    ) -> Result<(), String> {
        match value {
            Value::Json(_) => return Err("is a list or a table; name one value in it".into()),
            Value::Bytes(bytes) if str::from_utf8(bytes).is_err() => {
                return Err("is binary, but an address is UTF-8 text".into());
            }
            _ => {}
        }
        let mut digits = Digits::default();
        let mut text = text_of(value, &mut digits).ok_or("is null, but needs a value")?;
        if let Some(levels) = self.levels {
            let Some(picked) = levels.of(text, separator.byte()) else {
                return self.append_no_levels(levels, text, style, separator.byte(), out);
            };
            text = picked;
        }
        // A topic's own empty level is as good as any other.
        if text.is_empty() && (self.levels.is_none() || style == AddressStyle::Plain) {
            return Err("is empty, but needs a value".into());
        }
        if out.written().len() + text.len() + self.tail.len() > ADDRESS_BYTES_MAX {
            return Err(format!(
                "makes the address longer than {ADDRESS_BYTES_MAX} bytes"
            ));
        }
        let appended = match style {
            AddressStyle::MqttTopic { allow_empty_levels }
                if separator == Separator::Dot && self.reads_source() =>
            {
                let topic = shape::swap_dots(text, b'/');
                shape::check_value(self, &topic, out.written(), allow_empty_levels)
                    .map(|()| out.append(&topic))
            }
            AddressStyle::MqttTopic { allow_empty_levels } => {
                shape::check_value(self, text, out.written(), allow_empty_levels)
                    .map(|()| out.append(text))
            }
            AddressStyle::RoutingKey => shape::append_to_key(self, text, separator.byte(), out),
            AddressStyle::Plain => {
                out.append(text);
                Ok(())
            }
        };
        appended.map_err(|cause| format!("is {}, which {cause}", excerpt(text)))?;
        out.append(self.tail.as_bytes());
        Ok(())
    }

    /// `a/#` also brings `a`, so the rest of a source may be no level at all. Then it takes a separator with it.
    #[cold]
    fn append_no_levels(
        &self,
        levels: Levels,
        source: &[u8],
        style: AddressStyle,
        separator: u8,
        out: &mut Writer<'_>,
    ) -> Result<(), String> {
        let own = match style {
            AddressStyle::MqttTopic { .. } => Some(b'/'),
            AddressStyle::RoutingKey => Some(b'.'),
            AddressStyle::Plain => None,
        };
        let (own, tail) = (
            own.filter(|_| levels.starts_just_behind(source, separator)),
            self.tail.as_bytes(),
        );
        match (out.written().last().copied(), tail.first().copied()) {
            (last @ Some(_), next) if last == own && (next.is_none() || next == own) => {
                out.pop();
                out.append(tail);
            }
            (None, next @ Some(_)) if next == own => out.append(&tail[1..]),
            _ => {
                return Err(format!(
                    "is missing: the source {} has too few levels",
                    excerpt(source)
                ));
            }
        }
        Ok(())
    }

    fn reads_source(&self) -> bool {
        matches!(self.field, Field::Source | Field::MqttTopic)
    }

    /// Whether its value starts where the source does.
    fn starts_with_source(&self) -> bool {
        self.reads_source()
            && matches!(
                self.levels,
                None | Some(Levels::One(0) | Levels::Range(0, _))
            )
    }

    fn absence(&self) -> &'static str {
        match &self.field {
            Field::Payload(_) => "is missing: the payload has no value at that path",
            Field::Header(_) => "is missing: the message has no such header",
            Field::Source | Field::MqttTopic => "is missing: the message has no source",
            Field::Property(_) => "is missing: the message has no such property",
            Field::Subject => "is missing: the message has no subject",
        }
    }
}
