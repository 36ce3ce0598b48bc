//! Power fails after each write and each sync of a run in turn.
//!
//! What is found must be the state after the last call that had returned, or after the one that was
//! under way.

mod journal;

use std::collections::BTreeMap;

use super::outbox::{Contents, Model, backlogs, contents, open};
use super::*;
use crate::store::file::StoreFile;
use crate::store::outbox::{FileId, Outboxes};
use journal::{Event, Fate, JournalDisk, Platter};

/// A run on a journalled disk.
struct Run<State> {
    disk: Arc<JournalDisk>,
    /// What the store held when a call returned, and how many events had happened by then.
    promises: Vec<(usize, State)>,
    recover: fn(Arc<dyn Disk>) -> Result<State, StoreError>,
}

impl<State: Default + PartialEq> Run<State> {
    fn new(recover: fn(Arc<dyn Disk>) -> Result<State, StoreError>) -> Self {
        Self {
            disk: Arc::default(),
            promises: vec![(0, State::default())],
            recover,
        }
    }

    fn promise(&mut self, state: State) {
        self.promises.push((lock(&self.disk.events).len(), state));
    }

    fn compact(&self, name: &str) {
        let mut file = StoreFile::new(self.disk.clone(), name.into());
        file.compact(Default::default()).unwrap();
    }

    /// The first cut that breaks a promise, on a disk that does nothing for the `ignored` events.
    fn first_loss(&self, ignored: fn(&Event) -> bool) -> Option<String> {
        let events = lock(&self.disk.events);
        assert!(events.len() > 50, "the disk was hardly used");
        let mut platter = Platter::default();
        for (index, event) in events.iter().enumerate() {
            if !ignored(event) {
                platter.advance(event);
            }
            let returned = self.promises.partition_point(|(at, _)| *at <= index + 1);
            let allowed = self.promises[returned - 1..].iter().take(2);
            let fates: &[_] = match event {
                // Losing everything gives the same disk until the next sync.
                Event::SyncFile(_) | Event::SyncDirectory => &[Fate::Lost],
                _ => &[Fate::OnlyNewest, Fate::Scrambled { seed: index as u64 }],
            };
            let has_just_returned = self.promises[returned - 1].0 == index + 1;
            for fate in fates.iter().chain(has_just_returned.then_some(&Fate::Lost)) {
                let fault = match (self.recover)(platter.cut_power(*fate)) {
                    Ok(found) if allowed.clone().any(|(_, state)| *state == found) => continue,
                    Ok(_) => "the contents differ".into(),
                    Err(error) => error.to_string(),
                };
                return Some(format!("after event {index}, {fate:?}: {fault}"));
            }
        }
        None
    }

    fn assert_survives_only_thanks_to_syncs(&self) {
        assert_eq!(self.first_loss(|_| false), None);
        let without_file_syncs = self.first_loss(|event| matches!(event, Event::SyncFile(_)));
        assert!(without_file_syncs.is_some());
        let without_directory_syncs =
            self.first_loss(|event| matches!(event, Event::SyncDirectory));
        assert!(without_directory_syncs.is_some());
    }
}

fn recover_outboxes(disk: Arc<dyn Disk>) -> Result<BTreeMap<FileId, Contents>, StoreError> {
    let outboxes = Outboxes::open_on(disk, 2)?;
    let mut found = BTreeMap::new();
    for mut file in outboxes.adopted.into_iter().chain(outboxes.current) {
        let contents = contents(&mut file)?;
        assert_eq!(file.backlogs(), backlogs(&contents));
        if !contents.is_empty() {
            found.insert(file.id(), contents);
        }
    }
    Ok(found)
}

#[test]
fn an_outbox_keeps_every_commit_through_rewrite_compaction_and_adoption() {
    let mut run = Run::new(recover_outboxes);
    let mut file = open(&run.disk, 1).current.remove(0);
    let (old_id, mut old) = (file.id(), Model::new(&file));
    let segments = old.push_each([(10, &["a", "b"][..]), (5000, &["a"][..])].into_iter());
    file.commit(&segments, &[]).unwrap();
    run.promise([(old_id, old.contents.clone())].into());
    let segments = old.push(2, 10, &["a"]);
    let done = old.finish("a", |serial| serial < 3);
    file.commit(&segments, &done).unwrap();
    run.promise([(old_id, old.contents.clone())].into());
    file.tidy().unwrap();
    file.tidy().unwrap();
    drop(file);
    run.compact(&old_id.name());

    let mut outboxes = open(&run.disk, 2);
    let (adopted, file) = (&mut outboxes.adopted[0], &mut outboxes.current[1]);
    let mut new = Model::new(file);
    file.commit(&new.push(1, 10, &["a"]), &[]).unwrap();
    let newer = (file.id(), new.contents);
    run.promise([(old_id, old.contents.clone()), newer.clone()].into());
    let done = ["a", "b"].map(|binding| old.finish(binding, |_| true));
    adopted.commit(&[], &done.concat()).unwrap();
    run.promise([newer].into());
    adopted.tidy().unwrap();
    assert_eq!(run.disk.list().unwrap(), ["outbox-2-1of2.redb"]);
    drop(outboxes);
    run.assert_survives_only_thanks_to_syncs();
}

/// The serial and the payload of each entry.
fn recover_dead_letters(disk: Arc<dyn Disk>) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
    let queue = DeadLetters::open_on(disk, u64::MAX, 1)?;
    let found = queue.list(&Filter::default(), None).map(|entry| {
        let entry = entry?;
        let pieces = queue.payload(&entry).collect::<Result<Vec<_>, _>>()?;
        Ok((entry.letter.serial, pieces.concat()))
    });
    found.collect()
}

#[test]
fn the_dead_letter_queue_keeps_every_commit_through_removal_and_compaction() {
    let mut run = Run::new(recover_dead_letters);
    let letters = [letter(0), scratch_letter(1, 6000), rich_letter(2)];
    let mut state = letters
        .each_ref()
        .map(|letter| (letter.serial, letter.envelope.payload().to_vec()));
    state[1].1 = pattern(7, 6000);

    let queue = open_on(&run.disk, 1);
    queue.append(0, &letters[..2]).unwrap();
    run.promise(state[..2].into());
    queue.append(0, &letters[2..]).unwrap();
    run.promise(state.to_vec());
    queue.remove(&ids(&queue)[..1]).unwrap();
    run.promise(state[1..].into());
    drop(queue);
    run.compact("dlq-0.redb");
    run.assert_survives_only_thanks_to_syncs();
}
