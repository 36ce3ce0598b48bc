//! The rules that keep a message's values from reshaping an MQTT topic or a routing key.

use super::{Address, Placeholder, Writer};
use crate::message::words;

/// Checks the part of a topic that the config gives.
pub(super) fn check_outline(topic: &str) -> Result<(), &'static str> {
    if topic.is_empty() {
        Err("an MQTT topic cannot be empty; set `address`, or `default_topic` on the sender")
    } else if topic.contains(['+', '#']) {
        Err(
            "`+` and `#` are for subscriptions; to copy levels of the source topic, write \
            `{source[1]}` or `{source[1:]}`",
        )
    } else if topic.contains(is_forbidden) {
        Err("an MQTT topic cannot hold a control character or a non-character; remove it")
    } else {
        Ok(())
    }
}

/// Checks a value that is to follow `before`. An error completes "the value ...".
#[inline]
pub(super) fn check_value(
    placeholder: &Placeholder,
    value: &[u8],
    before: &[u8],
    allow_empty_levels: bool,
) -> Result<(), &'static str> {
    if before.is_empty() && value.starts_with(b"$") && !placeholder.starts_with_source() {
        return Err("would start the topic with `$`, as only the broker's own topics do");
    }
    if words::is_printable_ascii_without(value, *b"+#/") {
        return Ok(());
    }
    let text = str::from_utf8(value).or(Err("is not UTF-8"))?;
    if text.contains(['+', '#']) {
        return Err("holds a wildcard, `+` or `#`, that no MQTT topic may have");
    }
    if text.contains(is_forbidden) {
        return Err("holds a control character or a non-character that no MQTT topic may have");
    }
    if placeholder.reads_source() || !text.contains('/') {
        return Ok(());
    }
    if !placeholder.spans_levels {
        return Err("holds `/` and would add a topic level; to allow that, write `{+name}`");
    }
    let leaves_empty_level = text.contains("//")
        || (text.starts_with('/') && matches!(before.last(), None | Some(b'/')))
        || (text.ends_with('/') && placeholder.ends_level);
    if leaves_empty_level && !allow_empty_levels {
        return Err(
            "leaves a topic level empty; to allow that, set `allow_empty_levels: true` on the sender",
        );
    }
    Ok(())
}

/// Appends a value to a routing key. The levels of the source, which `separator` parts, become the key's.
pub(super) fn append_to_key(
    placeholder: &Placeholder,
    value: &[u8],
    separator: u8,
    out: &mut Writer<'_>,
) -> Result<(), &'static str> {
    // A value that is the whole key has no shape to spoil.
    let is_whole =
        out.written().is_empty() && placeholder.tail.is_empty() && placeholder.ends_level;
    if !placeholder.reads_source() {
        if value.contains(&b'.') && !placeholder.spans_levels && !is_whole {
            return Err(
                "holds `.` and would add a level to the address; to allow that, write `{+name}`",
            );
        }
        out.append(value);
    } else if is_whole && !value.contains(&separator) {
        out.append(value);
    } else {
        out.append(&swap_dots(value, separator));
    }
    Ok(())
}

/// Dots become `separator`, and the reverse, as in RabbitMQ's own MQTT plugin.
pub(super) fn swap_dots(value: &[u8], separator: u8) -> Address {
    let swap = |&byte: &u8| match byte {
        _ if byte == separator => b'.',
        b'.' => separator,
        _ => byte,
    };
    value.iter().map(swap).collect()
}

/// Whether a broker may close the connection over it (MQTT 5, section 1.5.4).
fn is_forbidden(character: char) -> bool {
    let code = u32::from(character);
    character.is_control() || (0xfdd0..=0xfdef).contains(&code) || code & 0xfffe == 0xfffe
}
