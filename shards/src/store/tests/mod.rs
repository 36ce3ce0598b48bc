//! Tests of the store, and the letters that they share.

mod codecs;
mod damage;
mod faults;
mod fixture;
mod outbox;
mod power;
mod queue;
mod repair;

use std::io;
use std::path::Path;
use std::sync::Arc;

use shardbridge_core::message::{Envelope, Property, Reason, ReasonCode, Value};
use shardbridge_core::ports::settings::{Settings, StoreLocation};
use shardbridge_core::ports::{ScratchFile, ScratchRange};

use super::*;

const START_UNIX_MS: u64 = 1_800_000_000_000;
const MIB: u64 = 1 << 20;

/// A small letter that dies `serial` milliseconds after the start.
fn letter(serial: u64) -> DeadLetter {
    DeadLetter {
        route: "orders".into(),
        binding: None,
        stage: FailedIn::Routing,
        address: Vec::new(),
        reason: Reason::new(ReasonCode::TemplateError, "header Region is missing"),
        attempts: 0,
        unix_ms: START_UNIX_MS + serial,
        serial,
        key: None,
        envelope: Envelope::new(format!("payload number {serial:04}")),
        payload: None,
    }
}

/// A letter with every field, type of value and property of format 1.
fn rich_letter(serial: u64) -> DeadLetter {
    let values = [
        Value::Null,
        false.into(),
        true.into(),
        u64::MAX.into(),
        i64::MIN.into(),
        (-0.5).into(),
        "größe".into(),
        Value::Bytes(b"\x00\xff"),
        Value::Json(b"[1,{}]"),
    ];
    let mut envelope = Envelope::new(&b"\x00binary\xff"[..]);
    envelope.set_source("factory/a/events");
    for value in values {
        envelope.push_header("repeated", value);
        envelope.annotate("note", value);
    }
    for (property, value) in Property::ALL[..16].iter().zip(values.iter().cycle()) {
        envelope.set_property(*property, *value);
    }
    DeadLetter {
        route: "telemetry".into(),
        binding: Some("cloud".into()),
        stage: FailedIn::Delivery,
        address: b"plant/a".to_vec(),
        reason: Reason::new(ReasonCode::Refused, "the quota of the template is used up"),
        attempts: 5,
        key: Some(u64::MAX - 1),
        envelope,
        ..letter(serial)
    }
}

/// A scratch file of this many bytes, which repeat with a period that divides no piece.
struct Pattern(u64);

impl ScratchFile for Pattern {
    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        assert!(buffer.len() as u64 <= MIB, "more than a piece is read");
        if offset + buffer.len() as u64 > self.0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer.copy_from_slice(&pattern(offset, buffer.len() as u64));
        Ok(())
    }
}

fn pattern(offset: u64, length: u64) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|step| ((offset + step) % 251) as u8).collect();
    let mut bytes = period.repeat(length as usize / 251 + 1);
    bytes.truncate(length as usize);
    bytes
}

fn scratch_letter(serial: u64, length: u64) -> DeadLetter {
    DeadLetter {
        envelope: Envelope::default(),
        payload: Some(ScratchRange {
            file: Arc::new(Pattern(7 + length)),
            offset: 7,
            length,
        }),
        ..letter(serial)
    }
}

fn settings(directory: &Path) -> Settings {
    Settings {
        dlq: StoreLocation::Directory(directory.to_owned()),
        ..Settings::default()
    }
}

fn open_on(disk: &Arc<impl Disk + 'static>, shards: usize) -> DeadLetters {
    DeadLetters::open_on(disk.clone(), u64::MAX, shards).unwrap()
}

fn entries(queue: &DeadLetters) -> Vec<Entry> {
    let entries = queue.list(&Filter::default(), None);
    entries.map(Result::unwrap).collect()
}

fn ids(queue: &DeadLetters) -> Vec<EntryId> {
    entries(queue).iter().map(|entry| entry.id).collect()
}

fn serials(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.letter.serial).collect()
}

fn assert_holds(queue: &DeadLetters, expected: &[DeadLetter]) {
    let entries = entries(queue);
    assert_eq!(entries.len(), expected.len());
    assert_eq!(queue.totals().entries, expected.len() as u64);
    for (entry, expected) in entries.iter().zip(expected) {
        let circumstances = |letter: &DeadLetter| {
            let letter = letter.clone();
            let names = (letter.route, letter.binding, letter.address, letter.reason);
            let numbers = (letter.attempts, letter.unix_ms, letter.serial, letter.key);
            (names, letter.stage, numbers)
        };
        assert_eq!(circumstances(&entry.letter), circumstances(expected));

        let payload: Vec<_> = queue.payload(entry).map(Result::unwrap).collect();
        assert!(payload.iter().all(|piece| piece.len() as u64 <= MIB));
        let payload = payload.concat();
        assert_eq!(payload.len() as u64, entry.payload_bytes);
        let mut envelope = entry.letter.envelope.clone();
        match &expected.payload {
            Some(range) => assert!(payload == pattern(range.offset, range.length)),
            None => envelope.set_payload(&payload),
        }
        assert!(envelope == expected.envelope, "in {}", expected.serial);
    }
}
