//! The syntax of an address template.

use super::Placeholder;
use super::levels::Levels;
use crate::routing::matching::Field;

/// The text before the first placeholder, and the placeholders.
pub(super) fn split(template: &str) -> Result<(String, Vec<Placeholder>), String> {
    let (head, mut rest) = literal(template)?;
    let mut placeholders = Vec::new();
    while let Some(inside) = rest.strip_prefix('{') {
        let end = closing_brace(inside)
            .ok_or("a `{` is not closed; add `}`, or write `{{` for the brace itself")?;
        let written = &inside[..end];
        let name = written.strip_prefix('+').unwrap_or(written);
        let (field, levels) = parse_name(name)
            .map_err(|cause| format!("placeholder {}: {cause}", placeholders.len() + 1))?;
        let (tail, after) = literal(&inside[end + 1..])?;
        placeholders.push(Placeholder {
            written: written.into(),
            field,
            levels,
            spans_levels: written.starts_with('+'),
            ends_level: tail.starts_with('/') || (tail.is_empty() && after.is_empty()),
            tail,
        });
        rest = after;
    }
    Ok((head, placeholders))
}

/// The text up to the next placeholder with its doubled braces undone, and the rest.
fn literal(mut rest: &str) -> Result<(String, &str), &'static str> {
    let mut text = String::new();
    loop {
        let (plain, from_brace) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
        text.push_str(plain);
        if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
            text.push_str(&from_brace[..1]);
            rest = &from_brace[2..];
        } else if from_brace.starts_with('}') {
            return Err("a `}` closes nothing; write `}}` for the brace itself");
        } else {
            return Ok((text, from_brace));
        }
    }
}

/// Where a placeholder ends. Braces within the quoted names of a path do not count.
fn closing_brace(inside: &str) -> Option<usize> {
    let is_path = inside.starts_with('$') || inside.starts_with("+$");
    let mut open_quote = None;
    let mut bytes = inside.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match (open_quote, byte) {
            (None, b'}') => return Some(position),
            (None, b'{') => return None,
            (None, b'\'' | b'"') if is_path => open_quote = Some(byte),
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(quote), _) if quote == byte => open_quote = None,
            _ => {}
        }
    }
    None
}

fn parse_name(name: &str) -> Result<(Field, Option<Levels>), String> {
    for (opening, field) in [
        ("source[", Field::Source),
        ("mqtt.topic[", Field::MqttTopic),
    ] {
        if let Some(levels) = name.strip_prefix(opening) {
            return Ok((field, Some(Levels::parse(levels)?)));
        }
    }
    match Field::parse(name)? {
        // The subject is never a destination.
        Field::Subject => Ok((Field::Header(name.into()), None)),
        field => Ok((field, None)),
    }
}
