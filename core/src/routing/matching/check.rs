//! A test and its result, in words.

use serde::Serialize;

use crate::message::{Value, excerpt};
use crate::syntax::{Content, Setting};

/// One test that was run on a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    /// The test, such as `$.qty gt 3`.
    pub test: String,
    /// The value that it saw, shortened and in a form that shows its type, or `missing`.
    pub saw: String,
    /// Whether the test holds.
    pub holds: bool,
}

/// A scalar of the config for [`Check::test`]: on one line, and with its variables unexpanded.
pub(super) fn shown_bare(setting: &Setting<'_>) -> String {
    const SHOWN_BYTES_MAX: usize = 400;
    let Some(scalar) = setting.node.scalar() else {
        return setting.shown();
    };
    let text = scalar.written.as_deref().unwrap_or(&scalar.text).trim();
    let end = text.floor_char_boundary(SHOWN_BYTES_MAX);
    let mut shown = String::new();
    for symbol in text[..end].chars() {
        match symbol {
            '\n' => shown.push(' '),
            '"' | '\'' | '\\' => shown.push(symbol),
            _ => shown.extend(symbol.escape_debug()),
        }
    }
    shown + if end < text.len() { "..." } else { "" }
}

/// A value of the config for [`Check::test`]. Text is in quotes, and a long list is cut short.
pub(super) fn shown_typed(setting: &Setting<'_>) -> String {
    const SHOWN_ITEMS_MAX: usize = 8;
    match &setting.node.content {
        Content::List(_) => {
            let items = setting.list();
            let mut shown: Vec<_> = items
                .iter()
                .take(SHOWN_ITEMS_MAX)
                .map(shown_typed)
                .collect();
            if items.len() > SHOWN_ITEMS_MAX {
                shown.push(format!("and {} more", items.len() - SHOWN_ITEMS_MAX));
            }
            format!("[{}]", shown.join(", "))
        }
        Content::Scalar(_) if !matches!(setting.value(), Some(Value::Text(_))) => {
            shown_bare(setting)
        }
        _ => setting.shown(),
    }
}

/// A value for [`Check::saw`]: 1, 1.0 and "1" all look different, and none can harm a terminal.
pub(crate) fn describe(value: Option<Value<'_>>) -> String {
    match value {
        None => "missing".into(),
        Some(Value::Null) => "null".into(),
        Some(Value::Bool(flag)) => flag.to_string(),
        Some(Value::Int(number)) => number.to_string(),
        Some(Value::Float(number)) => format!("{number:?}"),
        Some(Value::Text(text)) => excerpt(text),
        Some(Value::Bytes(bytes)) => format!("bytes {}", excerpt(bytes)),
        Some(Value::Json(text)) => format!("JSON {}", excerpt(text)),
    }
}
