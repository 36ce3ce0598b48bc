//! A YAML value as JSON text.

use serde_json::value::RawValue;

use super::{Content, Node};
use crate::message::json::write_string;

/// Writes `node` as JSON. A number keeps its digits, and is text if its key takes only that.
pub(crate) fn write_value(node: &Node, is_text: bool, out: &mut Vec<u8>) {
    match &node.content {
        Content::Scalar(_) if node.is_null() => out.extend(b"null"),
        Content::Scalar(scalar) => match scalar.text.as_str() {
            text if is_text || scalar.quoted => write_string(text, out),
            "true" | "True" | "TRUE" => out.extend(b"true"),
            "false" | "False" | "FALSE" => out.extend(b"false"),
            text if is_number(text) => out.extend(text.bytes()),
            text => write_string(text, out),
        },
        Content::List(items) => {
            write_sequence(*b"[]", items, out, |item, out| {
                write_value(item, false, out)
            });
        }
        Content::Map(entries) => write_sequence(*b"{}", entries, out, |(key, value), out| {
            write_key(key.scalar().map_or("", |key| &key.text), out);
            write_value(value, false, out);
        }),
    }
}

fn is_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok()
}

pub(crate) fn write_key(name: &str, out: &mut Vec<u8>) {
    write_string(name, out);
    out.push(b':');
}

pub(crate) fn write_sequence<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
    out.push(close);
}
