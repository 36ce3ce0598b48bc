//! Reading dead letters out.

pub(crate) mod sheet;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardbridge_core::line;
use shardbridge_core::routing::Redo;
use shardbridge_shards::store::{DeadLetters, Entry, FailedIn, StoreError};

use super::selection::{Faults, Found, Selection, missing};
use crate::base::failure::Output;
use crate::control::asker::Asker;

/// The end of the year 9999, the last that RFC 3339 can write.
const UNIX_MS_MAX: u64 = 253_402_300_799_999;

/// Asks for the selected entries, oldest first.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DlqList {
    pub selection: Selection,
    pub limit: Option<usize>,
    pub form: Form,
}

/// How each entry is written.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    /// A [`DlqEntry`] a line.
    #[default]
    Summary,
    /// The same, with `message`.
    Json,
    /// Everything, for people.
    Text,
    /// The payload's own bytes.
    Payload,
}

/// A line of `dlq list --json`, less its `message`.
#[derive(Serialize, Deserialize)]
pub(crate) struct DlqEntry {
    pub id: String,
    pub time: String,
    pub route: String,
    pub binding: Option<String>,
    pub reason: String,
    pub stage: String,
    pub source: String,
    pub address: String,
    pub attempts: u32,
    pub payload_bytes: u64,
    /// What of its route a letter of stage `delivery` has yet to go through: `all`, `processors` or `nothing`.
    #[serde(default)]
    pub redo: Option<String>,
    #[serde(default)]
    pub edited: bool,
}

impl DlqList {
    /// Lists every entry that can be read, and then fails if any could not.
    pub fn answer(&self, queue: &DeadLetters, asker: &mut Asker<'_>) -> anyhow::Result<()> {
        let (mut listed, mut faults) = (0, Faults::default());
        for found in self.selection.walk(queue) {
            if self.limit == Some(listed) {
                break;
            }
            asker.check()?;
            let entry = match found {
                Found::Entry(entry) => entry,
                Found::Other => continue,
                Found::Missing(id) => {
                    faults.note(missing(id));
                    continue;
                }
                Found::Fault(fault) => {
                    faults.note(fault);
                    continue;
                }
            };
            match self.verify(queue, &entry) {
                Ok(()) => {
                    self.write_entry(queue, &entry, listed == 0, asker.out)?;
                    listed += 1;
                }
                Err(StoreError::Removed(_)) if self.selection.ids.is_empty() => {}
                Err(fault) => faults.note(fault),
            }
        }
        faults.into_result("listed")
    }

    /// Reads a large payload through once, as it cannot be taken back when it is half out.
    fn verify(&self, queue: &DeadLetters, entry: &Entry) -> Result<(), StoreError> {
        if self.form == Form::Summary || entry.is_whole() {
            return Ok(());
        }
        queue.payload(entry).try_for_each(|piece| piece.map(drop))
    }

    fn write_entry(
        &self,
        queue: &DeadLetters,
        entry: &Entry,
        is_first: bool,
        out: &mut dyn Write,
    ) -> anyhow::Result<()> {
        match self.form {
            Form::Summary => write_line(queue, entry, false, out),
            Form::Json => write_line(queue, entry, true, out),
            Form::Text => {
                if !is_first {
                    writeln!(out).map_err(Output::from)?;
                }
                sheet::write(queue, entry, out)
            }
            Form::Payload => write_payload(queue, entry, out),
        }
    }
}

fn write_line(
    queue: &DeadLetters,
    entry: &Entry,
    with_message: bool,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let mut line = serde_json::to_vec(&DlqEntry::from(entry))?;
    if with_message {
        line.pop();
        line.extend_from_slice(br#","message":"#);
        if entry.is_whole() {
            line::write(&entry.letter.envelope, None, &mut line);
        } else {
            out.write_all(&std::mem::take(&mut line))
                .map_err(Output::from)?;
            stream_message(queue, entry, out)?;
        }
        line.push(b'}');
    }
    line.push(b'\n');
    Ok(out.write_all(&line).map_err(Output::from)?)
}

/// Writes a message line whose payload is too large to hold.
fn stream_message(queue: &DeadLetters, entry: &Entry, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut without_payload = Vec::new();
    line::write(&entry.letter.envelope, None, &mut without_payload);
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(&without_payload)?;
    fields.retain(|name, _| !name.starts_with("payload"));
    let opening: String = (fields.iter())
        .map(|(name, value)| format!(r#""{name}":{value},"#))
        .collect();

    write!(out, r#"{{{opening}"payload_base64":""#).map_err(Output::from)?;
    write_base64(queue, entry, out)?;
    Ok(out.write_all(br#""}"#).map_err(Output::from)?)
}

pub(super) fn write_base64(
    queue: &DeadLetters,
    entry: &Entry,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let mut encoder = EncoderWriter::new(WholeWrites(out), &STANDARD);
    write_payload(queue, entry, &mut encoder)?;
    Ok(encoder.finish().map(drop).map_err(Output::from)?)
}

fn write_payload(queue: &DeadLetters, entry: &Entry, out: &mut dyn Write) -> anyhow::Result<()> {
    for piece in queue.payload(entry) {
        out.write_all(&piece?).map_err(Output::from)?;
    }
    Ok(())
}

/// After a short write the encoder reports no progress, which `write_all` takes for an error.
struct WholeWrites<'a>(&'a mut dyn Write);

impl Write for WholeWrites<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl From<&Entry> for DlqEntry {
    fn from(entry: &Entry) -> Self {
        let letter = &entry.letter;
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(letter.unix_ms.min(UNIX_MS_MAX));
        Self {
            id: entry.id.to_string(),
            time: humantime::format_rfc3339_millis(time).to_string(),
            route: letter.route.clone(),
            binding: letter.binding.clone(),
            reason: letter.reason.to_string(),
            stage: letter.stage.name().to_owned(),
            source: String::from_utf8_lossy(letter.envelope.source()).into_owned(),
            address: String::from_utf8_lossy(&letter.address).into_owned(),
            attempts: letter.attempts,
            payload_bytes: entry.payload_bytes,
            redo: (letter.stage == FailedIn::Delivery).then(|| match letter.redo() {
                Some(Redo::All) => "all".into(),
                Some(Redo::Processors) => "processors".into(),
                None => "nothing".into(),
            }),
            edited: letter.is_edited(),
        }
    }
}
