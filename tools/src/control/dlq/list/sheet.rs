//! One dead letter in full, for people.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shardbridge_core::message::Value;
use shardbridge_shards::store::{DeadLetters, Entry};

use super::{DlqEntry, write_base64};
use crate::base::failure::Output;
use crate::base::text;

pub(super) fn write(queue: &DeadLetters, entry: &Entry, out: &mut dyn Write) -> anyhow::Result<()> {
    let (summary, envelope) = (DlqEntry::from(entry), &entry.letter.envelope);
    let mut rows = vec![
        ("id", summary.id),
        ("time", summary.time),
        ("route", summary.route),
        ("binding", summary.binding.unwrap_or_default()),
        ("reason", summary.reason),
        ("stage", summary.stage),
        ("source", summary.source),
        ("address", summary.address),
        ("attempts", summary.attempts.to_string()),
    ];
    let properties = envelope.properties();
    rows.extend(properties.map(|(name, value)| ("property", pair(name.name().as_bytes(), value))));
    rows.extend(
        envelope
            .headers()
            .map(|(name, value)| ("header", pair(name, value))),
    );
    rows.extend(
        envelope
            .annotations()
            .map(|(name, value)| ("annotation", pair(name, value))),
    );

    let payload_text = str::from_utf8(envelope.payload())
        .ok()
        .filter(|_| entry.is_whole());
    let size = text::counted(entry.payload_bytes as usize, "byte");
    let encoding = if payload_text.is_some() {
        ""
    } else {
        ", in base64"
    };
    rows.push(("payload", format!("{size}{encoding}")));
    for (label, value) in rows {
        let value = if value.is_empty() { "-" } else { &value };
        writeln!(out, "{label:12}{}", text::escape(value)).map_err(Output::from)?;
    }

    // Indented, so that no line of a payload can pass for a field.
    let Some(payload_text) = payload_text else {
        write!(out, "    ").map_err(Output::from)?;
        write_base64(queue, entry, out)?;
        return Ok(writeln!(out).map_err(Output::from)?);
    };
    for line in payload_text.split_terminator('\n') {
        writeln!(out, "    {}", text::escape(line)).map_err(Output::from)?;
    }
    Ok(())
}

/// Text is quoted, which tells it from the other types.
fn pair(name: &[u8], value: Value<'_>) -> String {
    let value = match value {
        Value::Null => "null".into(),
        Value::Bytes(bytes) => format!("base64 {}", STANDARD.encode(bytes)),
        _ => {
            let mut written = Vec::new();
            value.write_text(&mut written);
            let written = String::from_utf8_lossy(&written);
            match value.as_str() {
                Some(_) => format!("{written:?}"),
                None => written.into_owned(),
            }
        }
    };
    format!("{} = {value}", String::from_utf8_lossy(name))
}
