//! Making entries of the config that nobody wrote.

use serde_json::Value;

use crate::syntax::{Content, Node, Position, Scalar};

/// `value` as if it stood at `position`. Its text is never expanded.
pub fn node(value: &Value, position: Position) -> Node {
    let scalar = |text: String, quoted| {
        Content::Scalar(Scalar {
            text,
            quoted,
            ..Scalar::default()
        })
    };
    let content = match value {
        Value::Object(members) => {
            let key = |key: &String| Node {
                position,
                content: scalar(key.clone(), false),
            };
            Content::Map(
                members
                    .iter()
                    .map(|(name, value)| (key(name), node(value, position)))
                    .collect(),
            )
        }
        Value::Array(items) => {
            Content::List(items.iter().map(|item| node(item, position)).collect())
        }
        Value::String(text) => scalar(text.clone(), true),
        other => scalar(other.to_string(), false),
    };
    Node { position, content }
}

/// Adds `addition` to `base`: maps are merged and lists joined. Otherwise `base` stays.
pub fn merge(base: &mut Node, addition: Node) {
    if base.is_null() {
        return *base = addition;
    }
    match (&mut base.content, addition.content) {
        (Content::List(items), Content::List(more)) => items.extend(more),
        (Content::Map(entries), Content::Map(more)) => {
            for (key, value) in more {
                let name = key.scalar().map(|key| &key.text);
                match entries
                    .iter_mut()
                    .find(|(own, _)| own.scalar().map(|key| &key.text) == name)
                {
                    Some((_, own)) => merge(own, value),
                    None => entries.push((key, value)),
                }
            }
        }
        _ => {}
    }
}

/// A map of one key.
pub fn entry(key: &str, value: Node) -> Node {
    let position = value.position;
    Node {
        position,
        content: Content::Map(vec![(node(&key.into(), position), value)]),
    }
}
