//! The `headers:` language: the arguments of a binding to RabbitMQ's headers exchange.

use super::number::Number;
use super::probe::{Cover, Form, LookupKey, Origin, Probe};
use super::{Check, Field, describe, shown_bare};
use crate::message::{Envelope, Value, excerpt};
use crate::ports::ReceiverPlan;
use crate::syntax::Setting;

const MODE_KEY: &str = "x-match";

/// Headers of which one must be as given. `x-match: all` makes one of these for each header.
pub(super) struct AnyHeader(Box<[Header]>);

struct Header {
    name: Box<str>,
    form: Form,
    key: LookupKey,
    written: String,
}

impl AnyHeader {
    /// Reads a `headers` map as tests that must all hold.
    pub fn read(map: &Setting<'_>, receiver: &ReceiverPlan) -> Vec<Self> {
        let section = map.section();
        let mode = section.entries().find(|entry| entry.name == MODE_KEY);
        let Some(mode) = mode.as_ref().map_or(Some("all"), read_mode) else {
            return Vec::new();
        };
        let mut headers = Vec::new();
        for entry in section.entries().filter(|entry| entry.name != MODE_KEY) {
            if entry.name.starts_with("x-") && !mode.ends_with("-with-x") {
                entry.warn(format!(
                    "`x-match: {mode}` ignores {}, as it does every key that starts with `x-`; to \
                     test it write `x-match: {mode}-with-x`",
                    excerpt(entry.name.as_bytes())
                ));
            } else {
                headers.extend(Header::read(&entry, receiver));
            }
        }
        if mode.starts_with("all") {
            let alone = |header| Self(Box::new([header]));
            return headers.into_iter().map(alone).collect();
        }
        if section.entries().all(|entry| entry.name == MODE_KEY) {
            map.warn(format!(
                "`x-match: {mode}` with no header matches no message; add headers"
            ));
        }
        vec![Self(headers.into())]
    }

    #[inline]
    pub fn holds(&self, envelope: &Envelope) -> bool {
        self.0.iter().any(|header| {
            envelope
                .header(header.name.as_bytes())
                .is_some_and(|value| {
                    header.form.with_key(value, |key| *key == *header.key) == Some(true)
                })
        })
    }

    pub fn check(&self, envelope: &Envelope) -> Check {
        let saw = |header: &Header| describe(envelope.header(header.name.as_bytes()));
        let join = |part: &dyn Fn(&Header) -> String| {
            self.0.iter().map(part).collect::<Vec<_>>().join(", ")
        };
        let written = join(&|header| header.written.clone());
        let (test, saw) = match &*self.0 {
            [] => ("any of no headers".into(), "nothing".into()),
            [header] => (format!("header {written}"), saw(header)),
            _ => (format!("any header of {written}"), join(&saw)),
        };
        Check {
            test,
            saw,
            holds: self.holds(envelope),
        }
    }

    pub fn cover(&self) -> Cover {
        let keys = self.0.iter().map(|header| {
            let (origin, form) = (
                Origin::Field(Field::Header(header.name.clone())),
                header.form,
            );
            (Probe { origin, form }, header.key.clone())
        });
        Cover::new(keys)
    }
}

impl Header {
    fn read(entry: &Setting<'_>, receiver: &ReceiverPlan) -> Option<Self> {
        let (name, shown) = (excerpt(entry.name.as_bytes()), entry.shown());
        let Some(scalar) = entry.node.scalar() else {
            entry.error(format!(
                "header {name} is given {shown}, but takes one value; for one of several use \
                 `match` with `operator: in`"
            ));
            return None;
        };
        let value = entry.value()?;
        let form = match value {
            Value::Null => Form::Presence,
            Value::Text(_) => Form::String,
            _ => Form::Scalar,
        };
        if form == Form::Scalar && receiver.text_headers {
            entry.warn(format!(
                "{shown} is not read as text, but the headers of receiver {:?} are always text, so \
                 {name} never arrives with that value; put it in quotes",
                receiver.id
            ));
        } else if matches!(value, Value::Float(number) if !Number::is_plain(number, &scalar.text)) {
            entry.warn(format!(
                "{shown} is read as a float, so it equals every other spelling of that float and \
                 no text; put it in quotes to compare text, or write its plain form"
            ));
        }
        let name = entry.name.escape_debug();
        Some(Self {
            name: entry.name.into(),
            form,
            key: form.key(value)?,
            written: match form {
                Form::Presence => format!("{name} is present"),
                Form::String => format!("{name} = {shown}"),
                _ => format!("{name} = {}", shown_bare(entry)),
            },
        })
    }
}

/// Letter case counts, as it does for RabbitMQ.
fn read_mode<'a>(setting: &Setting<'a>) -> Option<&'a str> {
    let mode = setting.text()?;
    if !matches!(mode, "all" | "any" | "all-with-x" | "any-with-x") {
        setting.error(format!(
            "`x-match` is {}, but must be one of all, any, all-with-x, any-with-x",
            setting.shown()
        ));
        return None;
    }
    Some(mode)
}
