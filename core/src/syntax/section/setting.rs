//! Reading one value of the config as the type that its reader wants.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytesize::ByteSize;

use super::with_owner;
use crate::message::Value;
use crate::syntax::report::excerpt;
use crate::syntax::{Content, Node, Report, Section, Severity, closest};

/// A value of the config. Each reader returns `None` after it has reported why.
#[derive(Clone)]
pub struct Setting<'a> {
    /// Its key, or that of the list that it is in.
    pub name: &'a str,
    /// The value.
    pub node: &'a Node,
    pub(in crate::syntax) owner: Rc<str>,
    pub(crate) report: &'a Report,
}

impl<'a> Setting<'a> {
    /// The value as it was written, whatever it looks like.
    pub fn text(&self) -> Option<&'a str> {
        let text = self.node.scalar().map(|scalar| scalar.text.as_str());
        self.or_expected(text, || {
            "text; put it in quotes if it starts with `{` or `[`".into()
        })
    }

    /// A whole number within `range`.
    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: std::str::FromStr + PartialOrd + std::fmt::Display,
    {
        self.parse(
            |text| text.parse().ok().filter(|number| range.contains(number)),
            || format!("a whole number from {} to {}", range.start(), range.end()),
        )
    }

    /// A number within `range`.
    pub fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        self.parse(
            |text| text.parse().ok().filter(|number| range.contains(number)),
            || format!("a number from {} to {}", range.start(), range.end()),
        )
    }

    /// `true` or `false`, or one of YAML 1.1's words for them.
    pub fn flag(&self) -> Option<bool> {
        let read = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        };
        self.parse(read, || "`true` or `false`".into())
    }

    /// A time with a unit.
    pub fn duration(&self) -> Option<Duration> {
        self.parse(
            |text| humantime::parse_duration(text).ok(),
            || "a time with a unit, such as `500ms` or `30s`".into(),
        )
    }

    /// A time with a unit, or a bare number of seconds where the protocol counts in those.
    pub fn seconds(&self) -> Option<Duration> {
        let bare = self
            .node
            .scalar()
            .and_then(|scalar| scalar.text.trim().parse().ok());
        bare.map(Duration::from_secs).or_else(|| self.duration())
    }

    /// A number of bytes within `range`, with or without a unit.
    pub fn size(&self, range: RangeInclusive<u64>) -> Option<u64> {
        let read = |text: &str| {
            Some(text.parse::<bytesize::ByteSize>().ok()?.0).filter(|size| range.contains(size))
        };
        self.parse(read, || {
            let (least, most) = (
                bytesize::ByteSize(*range.start()),
                bytesize::ByteSize(*range.end()),
            );
            format!("a size from {least} to {most}, written like `64KiB` or `16MiB`")
        })
    }

    /// The value that goes with one of the words of `choices`.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let words = || choices.iter().map(|(word, _)| *word);
        let read = |text: &str| {
            choices
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(text))
                .map(|choice| choice.1)
        };
        self.parse(read, || {
            let all = format!("one of {}", words().collect::<Vec<_>>().join(", "));
            match self
                .node
                .scalar()
                .and_then(|scalar| closest(&scalar.text, words()))
            {
                Some(likely) => format!("{all}; did you mean `{likely}`?"),
                None => all,
            }
        })
    }

    /// A path, which starts at the file that it stands in if it is relative.
    pub fn path(&self) -> Option<PathBuf> {
        let mut directory = self.report.file_of(self.node.position);
        directory.pop();
        let read = |text: &str| (!text.is_empty()).then(|| directory.join(text));
        self.parse(read, || "a path".into())
    }

    /// A value whose type is the user's choice. Only what JSON would take for a number or a boolean
    /// is one, so `007` and `no` are text. So is an integer too long for any protocol.
    pub fn value(&self) -> Option<Value<'a>> {
        let text = self.text()?;
        if self.node.is_null() {
            return Some(Value::Null);
        }
        if self.node.scalar()?.quoted {
            return Some(text.into());
        }
        let is_integer = text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'-');
        Some(match (text, text.parse::<serde_json::Number>()) {
            ("true" | "True" | "TRUE", _) => true.into(),
            ("false" | "False" | "FALSE", _) => false.into(),
            (_, Ok(number)) if is_integer => number.as_i128().map_or(text.into(), Value::Int),
            (_, Ok(_)) => text.parse().map_or(text.into(), Value::Float),
            _ => text.into(),
        })
    }

    /// The items of a list. Anything else is reported, and has none.
    pub fn list(&self) -> Vec<Self> {
        let items = match &self.node.content {
            Content::List(items) => Some(
                items
                    .iter()
                    .map(|node| Self {
                        node,
                        ..self.clone()
                    })
                    .collect(),
            ),
            _ => None,
        };
        self.or_expected(items, || "a list: `[a, b]`, or one `- item` a line".into())
            .unwrap_or_default()
    }

    /// A map. Anything else but null is reported, and is empty.
    pub fn section(&self) -> Section<'a> {
        let entries = match &self.node.content {
            Content::Map(entries) => Some(entries.as_slice()),
            _ => self.node.is_null().then_some(&[][..]),
        };
        let entries = self
            .or_expected(entries, || "a map of `key: value` lines".into())
            .unwrap_or_else(|| {
                // That the map's keys are missing too is no news.
                self.report.silence(self.node.position);
                &[]
            });
        Section {
            entries,
            position: self.node.position,
            owner: self.owner.clone(),
            report: self.report,
        }
    }

    /// The value for use in a message: quoted, short, and with its variables unexpanded.
    pub fn shown(&self) -> String {
        match &self.node.content {
            Content::Scalar(scalar) => {
                let text = scalar.written.as_deref().unwrap_or(&scalar.text);
                let end = text.floor_char_boundary(80);
                format!(
                    "{:?}{}",
                    &text[..end],
                    if end < text.len() { "..." } else { "" }
                )
            }
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a map".into(),
        }
    }

    /// Reports an error at the value.
    pub fn error(&self, message: impl Into<String>) {
        self.add(Severity::Error, message.into());
    }

    /// Reports a likely mistake at the value.
    pub fn warn(&self, message: impl Into<String>) {
        self.add(Severity::Warning, message.into());
    }

    /// Reports something worth knowing at the value.
    pub fn notice(&self, message: impl Into<String>) {
        self.add(Severity::Notice, message.into());
    }

    /// Reports a problem at an offset into the value's text, or else at the value.
    pub(crate) fn report_within(&self, severity: Severity, offset_bytes: usize, message: String) {
        let position = (self.node.position_within(offset_bytes))
            .filter(|_| !self.report.is_condemned(self.node.position))
            .unwrap_or(self.node.position);
        let message = with_owner(&self.owner, message);
        self.report.add(severity, position, message);
    }

    fn add(&self, severity: Severity, message: String) {
        self.report.add(
            severity,
            self.node.position,
            with_owner(&self.owner, message),
        );
    }

    fn parse<T>(
        &self,
        read: impl FnOnce(&str) -> Option<T>,
        expected: impl FnOnce() -> String,
    ) -> Option<T> {
        self.or_expected(
            self.node
                .scalar()
                .and_then(|scalar| read(scalar.text.trim())),
            expected,
        )
    }

    fn or_expected<T>(&self, value: Option<T>, expected: impl FnOnce() -> String) -> Option<T> {
        if value.is_none() {
            // A scalar where a map or list belongs may be a misplaced secret, so it is not shown.
            let expected = expected();
            let wants_structure = expected.starts_with("a map") || expected.starts_with("a list");
            let found = if wants_structure && self.node.scalar().is_some() {
                "a single value".into()
            } else {
                self.shown()
            };
            self.error(format!(
                "`{}` is {found}, but must be {expected}",
                excerpt(self.name)
            ));
        }
        value
    }
}

impl<'a> Setting<'a> {
    /// The text of a selector, a field, a template or a pattern, if there is room to compile it.
    pub(crate) fn text_to_compile(&self) -> Option<&'a str> {
        let text = self.text()?;
        self.charge(text.len() * COMPILED_BYTES_PER_BYTE)?;
        Some(text)
    }

    /// Counts memory that this value compiles to. Only the first value that has no room is reported.
    pub(crate) fn charge(&self, size_bytes: usize) -> Option<()> {
        let mut budget = self.report.budget.get();
        if budget.is_exceeded() {
            return None;
        }
        budget.used_bytes += size_bytes as u64;
        self.report.budget.set(budget);
        if budget.is_exceeded() {
            self.error(format!(
                "the regular expressions, selectors, fields and addresses up to here compile to more than the limit of {}; shorten them, or raise `bridge.limits.max_compiled_bytes`",
                ByteSize(budget.bytes_max)
            ));
            return None;
        }
        Some(())
    }
}

/// What a byte of a selector, a path or a template takes when it is all operators or steps.
const COMPILED_BYTES_PER_BYTE: usize = 32;
