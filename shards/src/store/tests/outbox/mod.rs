//! Tests of the outbox, and a model of what a file should hold.

mod damage;
mod files;
mod fixture;
mod segments;
mod space;

use std::collections::BTreeMap;

use redb::ReadableTableMetadata;

use super::*;
use crate::store::file::StoreFile;
use crate::store::outbox::tables::{PENDING, SEGMENTS, SHARES};
use crate::store::outbox::*;

const NAME: &str = "outbox-1-0of1.redb";
const BINDINGS: [&str; 3] = ["a", "b", "c"];
const ROUTES: [&str; 2] = ["orders", "telemetry"];

/// All that can be seen of a delivery.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    segment: u64,
    record: u32,
    route: String,
    stamp: Stamp,
    address: Vec<u8>,
    envelope: Envelope,
    bytes: u64,
}

/// By binding. None is empty.
pub(super) type Contents = BTreeMap<String, Vec<Seen>>;

/// Makes segments and `Done`s, and tracks what is pending once they are committed.
pub(super) struct Model {
    builder: SegmentBuilder,
    next_serial: u64,
    pub contents: Contents,
}

impl Model {
    pub fn new(file: &OutboxFile) -> Self {
        Self {
            builder: SegmentBuilder::new(file.id(), file.next_segment()),
            next_serial: 0,
            contents: Contents::new(),
        }
    }

    /// `count` messages, each for all of `bindings`.
    pub fn push(&mut self, count: u64, size: u64, bindings: &[&'static str]) -> Vec<Segment> {
        self.push_each((0..count).map(|_| (size, bindings)))
    }

    /// A message for each payload size and its bindings.
    pub fn push_each<'a>(
        &mut self,
        messages: impl Iterator<Item = (u64, &'a [&'static str])>,
    ) -> Vec<Segment> {
        let mut pushed = Contents::new();
        for (size, bindings) in messages {
            let serial = self.next_serial;
            self.next_serial += 1;
            let envelope = message(serial, size);
            let stamp = Stamp {
                serial,
                key: (!serial.is_multiple_of(3)).then_some(u64::MAX - serial),
                received_unix_ns: START_UNIX_MS * 1_000_000 + serial,
            };
            let route = serial as usize % ROUTES.len();
            let address = |binding| format!("{binding}/{serial}").into_bytes();
            let addresses: Vec<_> = bindings.iter().map(address).collect();
            let destinations = bindings.iter().zip(&addresses);
            let destinations = destinations.map(|(binding, address)| Destination {
                target: (route * BINDINGS.len() + binding_index(binding)) as u32,
                route: ROUTES[route],
                binding,
                address,
            });
            self.builder.push(stamp, &envelope, destinations.clone());
            for to in destinations {
                pushed.entry(to.binding.into()).or_default().push(Seen {
                    segment: 0,
                    record: 0,
                    route: to.route.into(),
                    stamp,
                    address: to.address.into(),
                    envelope: envelope.clone(),
                    bytes: delivery_bytes(&envelope),
                });
            }
        }
        let segments = self.builder.take();
        self.place(pushed, &segments);
        segments
    }

    /// Learns where the builder put each delivery, and checks its parts against what was pushed.
    fn place(&mut self, pushed: Contents, segments: &[Segment]) {
        let mut built = Contents::new();
        for (target, part) in segments.iter().flat_map(Segment::parts) {
            let binding = BINDINGS[target as usize % BINDINGS.len()];
            built.entry(binding.into()).or_default().extend(seen(part));
        }
        assert!(built.keys().eq(pushed.keys()));
        for ((binding, built), mut pushed) in built.into_iter().zip(pushed.into_values()) {
            for (pushed, built) in pushed.iter_mut().zip(&built) {
                (pushed.segment, pushed.record) = (built.segment, built.record);
            }
            assert!(built == pushed, "the parts of {binding} differ");
            self.contents.entry(binding).or_default().extend(pushed);
        }
    }

    /// Finishes the deliveries of `binding` whose serials `is_done` picks.
    pub fn finish(&mut self, binding: &str, is_done: impl Fn(u64) -> bool) -> Vec<Done> {
        let pending = self.contents.remove(binding).unwrap_or_default();
        let (done, left): (Vec<_>, Vec<_>) =
            (pending.into_iter()).partition(|seen| is_done(seen.stamp.serial));
        let by_segment = done.chunk_by(|one, next| one.segment == next.segment);
        let done = by_segment.map(|done| Done {
            binding: binding.into(),
            segment: done[0].segment,
            records: match left.iter().any(|left| left.segment == done[0].segment) {
                true => Records::Some {
                    numbers: done.iter().map(|seen| seen.record).collect(),
                    bytes: done.iter().map(|seen| seen.bytes).sum(),
                },
                false => Records::All,
            },
        });
        let done = done.collect();
        if !left.is_empty() {
            self.contents.insert(binding.into(), left);
        }
        done
    }

    pub fn assert_matches(&self, file: &mut OutboxFile) {
        assert!(contents(file).unwrap() == self.contents);
    }

    /// Opens the only file of `disk` again, and checks its backlogs too.
    fn reopen(&self, file: OutboxFile, disk: &Arc<MemoryDisk>) -> OutboxFile {
        drop(file);
        let mut file = open(disk, 1).current.remove(0);
        assert_eq!(file.backlogs(), backlogs(&self.contents));
        self.assert_matches(&mut file);
        file
    }
}

fn binding_index(binding: &str) -> usize {
    BINDINGS.iter().position(|name| *name == binding).unwrap()
}

/// The first has every kind of field.
fn message(serial: u64, size: u64) -> Envelope {
    let mut envelope = match serial {
        0 => rich_letter(0).envelope,
        _ => Envelope::default(),
    };
    envelope.set_payload(&pattern(serial, size));
    envelope
}

fn seen(mut part: Part) -> Vec<Seen> {
    let mut all = Vec::new();
    let count = part.remaining();
    while let Some(stored) = part.next() {
        all.push(Seen {
            segment: part.segment(),
            record: stored.record,
            route: part.routes()[stored.route as usize].to_string(),
            stamp: stored.stamp,
            address: stored.address.to_vec(),
            envelope: stored.envelope,
            bytes: stored.bytes,
        });
        assert_eq!(part.remaining(), count - all.len());
    }
    assert_eq!(all.len(), count);
    all
}

/// Everything that is pending, or the first error or damage.
pub(super) fn contents(file: &mut OutboxFile) -> Result<Contents, StoreError> {
    let mut contents = Contents::new();
    for binding in BINDINGS {
        let mut after = None;
        while after != Some(u64::MAX) {
            let mut page = file.read(binding, after, u64::MAX, 100_000)?;
            if let Some(damaged) = page.damaged.pop() {
                return Err(damaged.error);
            }
            assert!(Some(page.through) > after);
            after = Some(page.through);
            for part in page.parts {
                let pending = contents.entry(binding.into()).or_default();
                pending.extend(seen(part));
            }
        }
    }
    Ok(contents)
}

pub(super) fn backlogs(contents: &Contents) -> Vec<Backlog> {
    let backlogs = contents.iter().map(|(binding, pending)| Backlog {
        binding: binding.clone(),
        messages: pending.len() as u64,
        bytes: pending.iter().map(|seen| seen.bytes).sum(),
        newest_segment: pending.last().unwrap().segment,
    });
    backlogs.collect()
}

pub(super) fn open(disk: &Arc<impl Disk + 'static>, shards: usize) -> Outboxes {
    Outboxes::open_on(disk.clone(), shards).unwrap()
}

fn start() -> (Arc<MemoryDisk>, OutboxFile, Model) {
    let disk = Arc::new(MemoryDisk::default());
    let file = open(&disk, 1).current.remove(0);
    let model = Model::new(&file);
    (disk, file, model)
}

/// Of segments, pending rows and shares, in a file that is closed.
pub(super) fn row_counts(disk: &Arc<MemoryDisk>) -> [u64; 3] {
    let counts = StoreFile::new(disk.clone(), NAME.into()).read(|transaction| {
        Ok([
            transaction.open_table(SEGMENTS)?.len()?,
            transaction.open_table(PENDING)?.len()?,
            transaction.open_table(SHARES)?.len()?,
        ])
    });
    counts.unwrap()
}

fn file_bytes(disk: &MemoryDisk) -> Vec<u8> {
    let file = disk.open(NAME).unwrap();
    let mut bytes = vec![0; file.len().unwrap() as usize];
    file.read(0, &mut bytes).unwrap();
    bytes
}

fn disk_of(bytes: &[u8]) -> Arc<MemoryDisk> {
    let disk = MemoryDisk::default();
    let file = disk.create(NAME).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    file.write(0, bytes).unwrap();
    Arc::new(disk)
}
