//! One event of the log, and its two forms.

use std::fmt::{self, Write};
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::LIFECYCLE;
use crate::base::text;

const FIELD_CHARACTERS_MAX: usize = 2048;

/// Its texts are escaped, so they are safe on a terminal even after `jq -r`.
#[derive(Clone)]
pub(super) struct Record {
    pub time: SystemTime,
    pub level: Level,
    pub is_lifecycle: bool,
    pub message: String,
    pub fields: Vec<(&'static str, Value)>,
}

impl Record {
    pub fn of_line(level: Level, message: String) -> Self {
        Self {
            time: SystemTime::now(),
            level,
            is_lifecycle: false,
            message,
            fields: Vec::new(),
        }
    }

    pub fn of_event(event: &Event<'_>) -> Self {
        let mut record = Self::of_line(*event.metadata().level(), String::new());
        record.is_lifecycle = event.metadata().target() == LIFECYCLE;
        event.record(&mut record);
        record
    }

    /// Whether only the time differs.
    pub fn repeats(&self, other: &Self) -> bool {
        (self.level, &self.message, &self.fields) == (other.level, &other.message, &other.fields)
    }

    pub fn text(&self, colour: bool) -> String {
        let time = humantime::format_rfc3339_micros(self.time);
        let (level, message) = (self.level, &self.message);
        let code = match level {
            Level::ERROR => 31,
            Level::WARN => 33,
            Level::INFO => 32,
            _ => 34,
        };
        let mut line = if colour {
            format!("\u{1b}[2m{time}\u{1b}[0m \u{1b}[{code}m{level:>5}\u{1b}[0m {message}")
        } else {
            format!("{time} {level:>5} {message}")
        };
        for (name, value) in &self.fields {
            let _ = match value {
                Value::String(text) => write!(line, " {name}={text}"),
                other => write!(line, " {name}={other}"),
            };
        }
        line + "\n"
    }

    pub fn json(&self) -> String {
        let mut object = Map::new();
        object.insert(
            "time".into(),
            humantime::format_rfc3339_micros(self.time)
                .to_string()
                .into(),
        );
        object.insert("level".into(), self.level.as_str().to_lowercase().into());
        object.insert("message".into(), self.message.as_str().into());
        for (name, value) in &self.fields {
            object.entry(*name).or_insert_with(|| unquoted(value));
        }
        format!("{}\n", Value::Object(object))
    }
}

/// Names are logged in quotes, which JSON has of its own.
fn unquoted(value: &Value) -> Value {
    let inner = value
        .as_str()
        .and_then(|text| text.strip_prefix('"')?.strip_suffix('"'));
    inner.map_or_else(|| value.clone(), Value::from)
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let value = text::excerpt(&format!("{value:?}"), FIELD_CHARACTERS_MAX);
        match field.name() {
            "message" => self.message = value,
            name => self.fields.push((name, value.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}
