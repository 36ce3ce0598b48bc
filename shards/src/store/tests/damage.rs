//! Files that were changed behind the store's back.

use std::fs;

use redb::{ReadableTable, TableDefinition};

use super::*;
use crate::store::file::{FORMAT_KEY, META, StoreFile};

const NAME: &str = "dlq-0.redb";
const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("dead_letters");
const PIECES: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("dead_letter_pieces");

/// Changes values in a way that redb's own checksums cover, which leaves it to the frames to notice.
fn edit(disk: &Arc<MemoryDisk>, change: impl FnOnce(&redb::WriteTransaction)) {
    let result = StoreFile::new(disk.clone(), NAME.into()).write(|transaction| {
        change(transaction);
        Ok(())
    });
    result.unwrap();
}

fn disk_with(letters: &[DeadLetter]) -> (Arc<MemoryDisk>, Vec<EntryId>) {
    let disk = Arc::new(MemoryDisk::default());
    let queue = open_on(&disk, 1);
    queue.append(0, letters).unwrap();
    (disk, ids(&queue))
}

fn contents(disk: &MemoryDisk) -> Vec<u8> {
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

#[test]
fn a_damaged_row_is_named_hides_no_other_and_can_be_removed() {
    let (disk, ids) = disk_with(&[letter(0), letter(1), letter(2), letter(3)]);
    edit(&disk, |transaction| {
        let mut rows = transaction.open_table(ROWS).unwrap();
        let mut row = rows.get(ids[1].0).unwrap().unwrap().value().to_vec();
        rows.insert(ids[2].0, &*row).unwrap();
        *row.last_mut().unwrap() ^= 1;
        rows.insert(ids[1].0, &*row).unwrap();
    });
    let queue = open_on(&disk, 1);
    let listed = queue.list(&Filter::default(), None).map(|item| match item {
        Ok(entry) => Ok(entry.id),
        Err(StoreError::DamagedEntry { id, .. }) => Err(id),
        Err(error) => panic!("{error}"),
    });
    assert!(listed.eq([Ok(ids[0]), Err(ids[1]), Err(ids[2]), Ok(ids[3])]));
    assert!(queue.get(ids[1]).unwrap_err().to_string().contains(NAME));
    assert_eq!(queue.remove(&ids[1..3]).unwrap(), 2);
    assert_holds(&queue, &[letter(0), letter(3)]);
}

#[test]
fn a_misplaced_or_missing_piece_is_never_given_out() {
    let (disk, ids) = disk_with(&[scratch_letter(0, 2 * MIB)]);
    edit(&disk, |transaction| {
        let mut pieces = transaction.open_table(PIECES).unwrap();
        let piece = pieces.remove((ids[0].0, 1)).unwrap();
        let piece = piece.map(|piece| piece.value().to_vec()).unwrap();
        pieces.insert((ids[0].0, 0), &*piece).unwrap();
    });
    let queue = open_on(&disk, 1);
    let entry = queue.get(ids[0]).unwrap().unwrap();
    let damaged =
        (queue.payload(&entry)).map(|piece| matches!(piece, Err(StoreError::DamagedEntry { .. })));
    assert!(damaged.eq([true, true, false]));
    queue.remove(&ids).unwrap();
    assert_eq!(queue.totals(), Totals::default());
    drop(queue);
    edit(&disk, |transaction| {
        let pieces = transaction.open_table(PIECES).unwrap();
        assert!(pieces.first().unwrap().is_none());
    });
}

#[test]
fn a_flipped_bit_is_reported_or_harmless_even_in_the_last_commit_before_a_kill() {
    let letters = [letter(0), rich_letter(1)];
    let (disk, _) = disk_with(&letters[..1]);
    let running = open_on(&disk, 1);
    running.append(0, &letters[1..]).unwrap();
    let bytes = contents(&disk);
    let mut refusals = 0;
    let in_use = (0..bytes.len()).filter(|&offset| bytes[offset] != 0);
    let of_header = (0..64 * 8).map(|bit| (bit / 8, bit % 8));
    for (offset, bit) in of_header.chain(in_use.step_by(17).map(|offset| (offset, offset % 8))) {
        let mut flipped = bytes.clone();
        flipped[offset] ^= 1 << bit;
        match DeadLetters::open_on(disk_of(&flipped), u64::MAX, 1) {
            Ok(queue) => assert_holds(&queue, &letters),
            Err(StoreError::Damaged { path, .. }) if path.ends_with(NAME) => refusals += 1,
            Err(error) => panic!("at {offset}: {error}"),
        }
    }
    assert!(refusals > 10);
}

#[test]
fn a_cut_or_foreign_file_is_refused_and_left_untouched() {
    let bytes = contents(&disk_with(&[letter(0)]).0);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(NAME);
    let cuts = [0, 5, 100, 4096, 8192, bytes.len() - 1].map(|length| &bytes[..length]);
    for contents in cuts.into_iter().chain([&b"SQLite format 3\0..."[..]]) {
        fs::write(&path, contents).unwrap();
        let error = DeadLetters::open(&settings(directory.path()), 1).err();
        let error = error.unwrap().to_string();
        assert!(error.contains("dlq-0.redb\" is damaged"), "{error}");
        assert!(fs::read(&path).unwrap() == contents, "{}", contents.len());
    }
}

#[test]
fn a_file_ruined_while_open_hides_no_other_and_can_be_moved_away() {
    let disk = Arc::new(MemoryDisk::default());
    let queue = open_on(&disk, 2);
    // More than the cache holds, so that the listing has to read the ruined pages.
    let bulky = DeadLetter {
        envelope: Envelope::new(pattern(0, 50_000)),
        ..letter(0)
    };
    queue.append(0, &vec![bulky; 100]).unwrap();
    queue.append(1, &[letter(1)]).unwrap();
    let file = disk.open(NAME).unwrap();
    let ruin = vec![0xff; file.len().unwrap() as usize - 4096];
    file.write(4096, &ruin).unwrap();

    let items: Vec<_> = queue.list(&Filter::default(), None).collect();
    let errors: Vec<_> = items
        .iter()
        .filter_map(|item| item.as_ref().err())
        .collect();
    assert!(
        matches!(errors[..], [StoreError::Damaged { .. }]),
        "{errors:?}"
    );
    assert_eq!(items.last().unwrap().as_ref().unwrap().letter.serial, 1);
    assert!(queue.append(0, &[letter(2)]).is_err());

    disk.rename(NAME, "aside").unwrap();
    queue.append(0, &[letter(2)]).unwrap();
    assert_holds(&queue, &[letter(1), letter(2)]);
}

#[test]
fn a_newer_format_is_refused() {
    let (disk, _) = disk_with(&[letter(0)]);
    edit(&disk, |transaction| {
        let mut meta = transaction.open_table(META).unwrap();
        meta.insert(FORMAT_KEY, 2).unwrap();
    });
    let error = DeadLetters::open_on(disk, u64::MAX, 1).err().unwrap();
    assert!(matches!(error, StoreError::NewerFormat { version: 2, .. }));
}
