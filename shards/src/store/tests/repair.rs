//! Checks and repairs of files with flipped bits, lost pages and cut ends.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use redb::TableDefinition;

use super::faults::{Allowance, FillingDisk};
use super::*;
use crate::store::dead_letters::row::Row;
use crate::store::file::{FORMAT_KEY, META, StoreFile};
use crate::store::outbox::{Destination, Done, Outboxes, Records, SegmentBuilder, Stamp};
use crate::store::repair::{FileRepair, StoredFile};

const DLQ: &str = "dlq-0.redb";
const OUTBOX: &str = "outbox-1-0of1.redb";
const BINDINGS: [&str; 2] = ["archive", "pager"];
const PAGE_BYTES: usize = 4096;

/// Payloads by binding and serial.
type Messages = BTreeMap<(&'static str, u64), Vec<u8>>;

/// A file as a kill leaves it.
struct Sample {
    name: &'static str,
    bytes: Vec<u8>,
    live: Messages,
    /// Those that were deleted too.
    ever: Messages,
}

fn payload(serial: u64) -> Vec<u8> {
    let length = if serial == 21 {
        62_000
    } else {
        serial % 5 * 300
    };
    [format!("<{serial}>").into_bytes(), pattern(serial, length)].concat()
}

fn letter_of(serial: u64, payload: Vec<u8>) -> DeadLetter {
    DeadLetter {
        envelope: Envelope::new(payload),
        ..letter(serial)
    }
}

fn dlq_sample(payloads: impl Iterator<Item = Vec<u8>>) -> Sample {
    let disk = Arc::new(MemoryDisk::default());
    let queue = open_on(&disk, 1);
    let letters: Vec<_> = (0..)
        .zip(payloads)
        .map(|it| letter_of(it.0, it.1))
        .collect();
    for batch in letters.chunks(8) {
        queue.append(0, batch).unwrap();
    }
    let ever = messages(&disk_of(DLQ, &contents(&disk, DLQ)), DLQ);
    let deleted: Vec<_> = ids(&queue).into_iter().step_by(4).collect();
    queue.remove(&deleted).unwrap();
    sample(&disk, DLQ, ever)
}

fn outbox_sample() -> Sample {
    let disk = Arc::new(MemoryDisk::default());
    let mut file = Outboxes::open_on(disk.clone(), 1)
        .unwrap()
        .current
        .remove(0);
    let mut builder = SegmentBuilder::new(file.id(), file.next_segment());
    for serial in 0..36 {
        let destinations = (0..).zip(BINDINGS).map(|(target, binding)| Destination {
            target,
            route: "orders",
            binding,
            address: b"plant/a",
        });
        let stamp = Stamp {
            serial,
            ..Stamp::default()
        };
        builder.push(stamp, &Envelope::new(payload(serial)), destinations);
        if serial % 3 == 2 {
            file.commit(&builder.take(), &[]).unwrap();
        }
    }
    let ever = messages(&disk_of(OUTBOX, &contents(&disk, OUTBOX)), OUTBOX);
    let done = |binding: &str, segment, records| Done {
        binding: binding.into(),
        segment,
        records,
    };
    let done = [
        done("archive", 1, Records::All),
        done("pager", 1, Records::All),
        done("pager", 2, Records::All),
        done(
            "pager",
            3,
            Records::Some {
                numbers: vec![0, 2],
                bytes: 0,
            },
        ),
    ];
    file.commit(&[], &done).unwrap();
    sample(&disk, OUTBOX, ever)
}

fn sample(disk: &MemoryDisk, name: &'static str, ever: Messages) -> Sample {
    let bytes = contents(disk, name);
    Sample {
        name,
        live: messages(&disk_of(name, &bytes), name),
        bytes,
        ever,
    }
}

fn samples() -> [Sample; 2] {
    [dlq_sample((0..36).map(payload)), outbox_sample()]
}

/// What a router would find, which must be in the order of arrival.
fn messages(disk: &Arc<MemoryDisk>, name: &str) -> Messages {
    let mut found = Vec::new();
    if name == DLQ {
        let queue = open_on(disk, 1);
        for entry in entries(&queue) {
            let pieces: Vec<_> = queue.payload(&entry).map(Result::unwrap).collect();
            found.push((("", entry.letter.serial), pieces.concat()));
        }
    } else {
        let mut outboxes = Outboxes::open_on(disk.clone(), 1).unwrap();
        for binding in BINDINGS {
            let page = outboxes.current[0].read(binding, None, u64::MAX, usize::MAX);
            let page = page.unwrap();
            assert!(page.damaged.is_empty());
            let stored = page.parts.into_iter().flatten();
            found.extend(
                stored.map(|it| ((binding, it.stamp.serial), it.envelope.payload().to_vec())),
            );
        }
    }
    assert!(found.is_sorted_by(|left, right| left.0 < right.0));
    found.into_iter().collect()
}

fn contents(disk: &MemoryDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let mut bytes = vec![0; file.len().unwrap() as usize];
    file.read(0, &mut bytes).unwrap();
    bytes
}

fn disk_of(name: &str, bytes: &[u8]) -> Arc<MemoryDisk> {
    let disk = MemoryDisk::default();
    let file = disk.create(name).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    file.write(0, bytes).unwrap();
    Arc::new(disk)
}

fn stored(disk: Arc<dyn Disk>) -> StoredFile {
    StoredFile::list_on(disk).unwrap().remove(0)
}

fn places(bytes: &[u8], needle: &[u8]) -> Vec<usize> {
    let found = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(needle));
    found.collect()
}

impl Sample {
    /// Checks `damaged` and repairs it if need be, and holds the report to what really happened.
    fn mend(&self, damaged: &[u8], case: &str) -> Option<FileRepair> {
        let case = format!("{} with {case}", self.name);
        let disk = disk_of(self.name, damaged);
        let file = stored(disk.clone());
        let check = file.check().expect(&case);
        assert!(contents(&disk, self.name) == damaged, "{case}");
        if check.damage.is_empty() {
            assert!(messages(&disk, self.name) == self.live, "{case}");
            return None;
        }
        let repair = file.repair().expect(&case);
        let original = format!("{}.damaged", self.name);
        assert_eq!(disk.list().unwrap(), [self.name, &original]);
        assert!(contents(&disk, &original) == damaged, "{case}");

        let found = messages(&disk, self.name);
        let allowed = if repair.may_repeat {
            &self.ever
        } else {
            &self.live
        };
        for (key, payload) in &found {
            assert!(allowed.get(key) == Some(payload), "{case}: {key:?}");
        }
        let saved: u64 = repair.saved.iter().map(|saved| saved.messages).sum();
        assert_eq!(saved, found.len() as u64, "{case}");
        let lost = self.live.keys().filter(|key| !found.contains_key(key));
        let lost = lost.count() as u64;
        match repair.may_have_lost_more {
            true => assert!(repair.lost_messages <= lost, "{case}"),
            false => assert_eq!(repair.lost_messages, lost, "{case}"),
        }
        Some(FileRepair {
            lost_messages: lost,
            ..repair
        })
    }

    fn flipped(&self, offset: usize, bit: usize) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        bytes[offset] ^= 1 << bit;
        bytes
    }

    /// The pages that begin a leaf or a branch, and the file's header.
    fn structure(&self) -> impl Iterator<Item = usize> {
        let pages = (0..self.bytes.len()).step_by(PAGE_BYTES);
        pages.filter(|&page| page == 0 || matches!(self.bytes[page..][..4], [1 | 2, _, _, 0]))
    }
}

#[test]
fn a_flipped_bit_costs_at_most_its_page_and_alters_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    for sample in samples() {
        assert!(sample.mend(&sample.bytes, "nothing").is_none());
        let mut offsets: Vec<_> = (0..32).chain((64..320).step_by(23)).collect();
        for page in sample.structure().skip(1) {
            offsets.extend([4, 24, 64, 600].map(|reach| page + random.usize(..reach)));
        }
        let mut repairs = 0;
        for offset in offsets {
            // The lowest bit of byte 9 chooses the commit, so its flip looks like a crash.
            let bit = random.usize(usize::from(offset == 9)..8);
            let case = format!("bit {bit} of {offset} flipped");
            if let Some(repair) = sample.mend(&sample.flipped(offset, bit), &case) {
                assert!(repair.lost_messages <= 12, "{case}: {repair:?}");
                repairs += 1;
            }
        }
        assert!(repairs > 40, "{repairs}");
    }
}

#[test]
fn a_cut_file_keeps_what_lies_before_the_cut() {
    for sample in samples() {
        let used_bytes = sample.bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1;
        let pages: Vec<_> = sample.structure().step_by(2).collect();
        assert!(pages.len() > 5);
        let cuts = pages.iter().map(|page| page + page / PAGE_BYTES % 3 * 50);
        for cut in cuts.chain([5, 100, used_bytes - 1]) {
            let repair = sample.mend(&sample.bytes[..cut], &format!("a cut at {cut}"));
            let starts = places(&sample.bytes[..cut], b"<").into_iter();
            let marks: Vec<_> = starts
                .flat_map(|at| [3, 4].map(|length| &sample.bytes[at..at + length]))
                .collect();
            let is_before = |payload: &&Vec<u8>| {
                let mark = payload
                    .split_inclusive(|byte| *byte == b'>')
                    .next()
                    .unwrap();
                marks.contains(&mark)
            };
            let present = sample.live.values().filter(is_before).count();
            let saved = sample.live.len() - repair.unwrap().lost_messages as usize;
            // The frame that the cut goes through is lost whole.
            assert!(saved + 6 >= present, "{cut}: {saved} of {present}");
        }
        let repair = sample.mend(&sample.bytes[..used_bytes], "its unused end cut");
        assert!(repair.is_none_or(|repair| repair.lost_messages == 0));
    }
}

#[test]
fn a_lost_header_loses_no_message_but_warns() {
    for sample in samples() {
        let mut bytes = sample.bytes.clone();
        bytes[..PAGE_BYTES].fill(0);
        let repair = sample.mend(&bytes, "no header").unwrap();
        assert_eq!((repair.lost_messages, repair.may_repeat), (0, true));
    }
}

#[test]
fn a_damaged_payload_is_named_and_brings_back_nothing() {
    for (sample, lost) in samples().into_iter().zip([1, 6]) {
        let mut bytes = sample.bytes.clone();
        for at in places(&bytes, b"<21>") {
            bytes[at + 9] ^= 1;
        }
        let repair = sample.mend(&bytes, "a damaged payload").unwrap();
        assert_eq!(repair.lost_messages, lost);
        assert!(!repair.may_repeat && !repair.may_have_lost_more);
        assert!(!repair.losses.is_empty());
    }
}

#[test]
fn a_file_within_a_payload_stays_a_payload() {
    // Later ids than the outer file's, so that they fall into the gap behind its last letter.
    let disk = Arc::new(MemoryDisk::default());
    let inner: Vec<_> = (100..104).map(|it| letter_of(it, payload(it))).collect();
    open_on(&disk, 1).append(0, &inner).unwrap();
    let inner = contents(&disk, DLQ);
    let pages = inner.chunks(PAGE_BYTES).filter(|page| page[0] != 0);
    let inner: Vec<u8> = pages.flatten().copied().collect();
    let wrapped = |padding| {
        let outer = [vec![b'x'; padding], inner.clone()].concat();
        dlq_sample([pattern(0, 5000), pattern(1, 5000), outer].into_iter())
    };
    let start = |sample: &Sample| places(&sample.bytes, b"xredb\x1a")[0] + 1;
    let sample = wrapped(PAGE_BYTES * 2 - start(&wrapped(PAGE_BYTES)) % PAGE_BYTES);
    assert_eq!(start(&sample) % PAGE_BYTES, 0);

    let leaf = places(&sample.bytes, &[b'x'; 64])[0] / PAGE_BYTES * PAGE_BYTES;
    for offset in (leaf..leaf + 36).chain([leaf + 2000]) {
        let mut bytes = sample.flipped(offset, offset % 8);
        sample.mend(&bytes, &format!("{offset} flipped"));
        bytes[..PAGE_BYTES].fill(0);
        let repair = sample.mend(&bytes, &format!("{offset} flipped and no header"));
        assert!(repair.is_some());
    }
    let mut bytes = sample.bytes.clone();
    bytes[leaf..][..PAGE_BYTES].fill(0);
    assert!(sample.mend(&bytes, "its first page lost").is_some());
}

#[test]
fn the_frames_of_another_file_are_not_adopted() {
    for (sample, name) in samples().iter().zip(["dlq-1.redb", "outbox-2-0of1.redb"]) {
        let file = stored(disk_of(name, &sample.bytes));
        assert!(!file.check().unwrap().damage.is_empty());
        assert_eq!(file.repair().unwrap().saved, []);
    }
}

#[test]
fn a_bad_frame_in_sound_pages_is_found_and_a_later_format_is_left_alone() {
    let sample = dlq_sample((0..3).map(payload));
    let disk = disk_of(DLQ, &sample.bytes);
    let mut file = StoreFile::new(disk.clone(), DLQ.into());
    let written = file.write(|transaction| {
        let rows = TableDefinition::<u64, &[u8]>::new("dead_letters");
        let frame = Row::encode(EntryId(2048), &letter(9)).unwrap().frame;
        transaction.open_table(rows)?.insert(1024, &*frame)?;
        Ok(())
    });
    written.unwrap();
    let repaired = disk_of(DLQ, &contents(&disk, DLQ));
    let check = stored(repaired.clone()).check().unwrap();
    assert!(check.damage[0].starts_with(&format!("dead letter {}", EntryId(1024))));
    assert_eq!(stored(repaired.clone()).repair().unwrap().lost_messages, 1);
    assert!(messages(&repaired, DLQ) == sample.live);

    let written = file.write(|transaction| {
        transaction.open_table(META)?.insert(FORMAT_KEY, 2)?;
        Ok(())
    });
    written.unwrap();
    drop(file);
    let error = stored(disk.clone()).repair().unwrap_err();
    assert!(matches!(error, StoreError::NewerFormat { .. }));
    assert_eq!(disk.list().unwrap(), [DLQ]);
}

#[test]
fn a_repair_that_stops_at_any_step_can_be_run_again() {
    let sample = dlq_sample((0..4).map(payload));
    let damaged = sample.flipped(0, 0);
    let finishes = |steps| {
        let disk = disk_of(DLQ, &damaged);
        let allowance = Allowance(Arc::new(AtomicU64::new(steps)));
        let first = stored(Arc::new(FillingDisk(disk.clone(), allowance))).repair();
        if contents(&disk, DLQ) == damaged {
            stored(disk.clone()).repair().unwrap();
        }
        assert!(messages(&disk, DLQ) == sample.live, "{steps}");
        let names = disk.list().unwrap();
        assert!(names.iter().all(|name| !name.contains("repairing")));
        assert!(names.iter().any(|name| contents(&disk, name) == damaged));
        first.is_ok()
    };
    assert!((0..1000).position(finishes).unwrap() > 10);
}
