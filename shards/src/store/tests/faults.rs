//! A disk that starts to refuse changes at each step of a run in turn.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use redb::{BackendError, StorageBackend};

use super::*;

/// How many more changes and syncs succeed.
#[derive(Clone, Debug)]
pub(super) struct Allowance(pub Arc<AtomicU64>);

impl Allowance {
    fn spend(&self) -> io::Result<()> {
        let left = self.0.load(Relaxed).checked_sub(1);
        self.0
            .store(left.ok_or(io::ErrorKind::StorageFull)?, Relaxed);
        Ok(())
    }
}

pub(super) struct FillingDisk(pub Arc<MemoryDisk>, pub Allowance);

impl Disk for FillingDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>> {
        self.1.spend()?;
        self.0.create(name)?;
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>> {
        Ok(Arc::new(FillingFile(self.0.open(name)?, self.1.clone())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.1.spend().and_then(|()| self.0.rename(from, to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.1.spend().and_then(|()| self.0.remove(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.1.spend()
    }

    fn path(&self) -> PathBuf {
        self.0.path()
    }
}

#[derive(Debug)]
struct FillingFile(Arc<dyn StorageBackend>, Allowance);

impl StorageBackend for FillingFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.1.spend()?;
        self.0.set_len(length)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.1.spend()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.1.spend()?;
        self.0.write(offset, bytes)
    }
}

/// Fails each step from the file's creation to the second commit, then lets `recover` give back a
/// queue on a disk with room. It must hold what was accepted, and the failed batch whole or not at all.
fn fail_at_every_step(recover: impl Fn(DeadLetters, &FillingDisk) -> DeadLetters) {
    let letters = [
        letter(0),
        rich_letter(1),
        scratch_letter(2, 200_000),
        letter(3),
    ];
    for steps in 0..1000 {
        let allowance = Allowance(Arc::new(steps.into()));
        let disk = Arc::new(FillingDisk(Arc::default(), allowance));
        let queue = open_on(&disk, 1);
        let failure = letters.chunks(2).enumerate().find_map(|(index, batch)| {
            let error = queue.append(0, batch).err()?;
            Some((2 * index, error.to_string()))
        });
        let Some((accepted, error)) = failure else {
            assert!(steps > 20, "the disk was hardly used");
            return;
        };
        let is_clear = error.contains("dlq-0.redb") && error.contains("free some space");
        assert!(is_clear, "step {steps}: {error}");
        assert!(queue.append(0, &[letter(9)]).is_err());

        let queue = recover(queue, &disk);
        queue.append(0, &[letter(4)]).unwrap();
        let kept = queue.totals().entries as usize - 1;
        assert!([accepted, accepted + 2].contains(&kept), "step {steps}");
        assert_holds(&queue, &[&letters[..kept], &[letter(4)]].concat());
        assert_eq!(disk.list().unwrap(), ["dlq-0.redb"]);
    }
    panic!("the run never succeeded");
}

#[test]
fn a_full_disk_is_survived_without_a_restart() {
    fail_at_every_step(|queue, FillingDisk(_, allowance)| {
        allowance.0.store(u64::MAX, Relaxed);
        queue
    });
}

#[test]
fn an_outbox_commit_that_met_a_full_disk_can_be_repeated() {
    use outbox::{Model, open};
    for steps in 0..1000 {
        let allowance = Allowance(Arc::new(steps.into()));
        let disk = Arc::new(FillingDisk(Arc::default(), allowance.clone()));
        let mut file = open(&disk, 1).current.remove(0);
        let mut model = Model::new(&file);
        let first = (model.push(3, 100, &["a", "b"]), vec![]);
        let second = (model.push(2, 100, &["b"]), model.finish("a", |_| true));
        let mut has_failed = false;
        for (segments, done) in [first, second] {
            if let Err(error) = file.commit(&segments, &done) {
                let error = error.to_string();
                assert!(error.contains("outbox-1-0of1.redb") && error.contains("free some space"));
                has_failed = true;
                allowance.0.store(u64::MAX, Relaxed);
                file.commit(&segments, &done).unwrap();
            }
        }
        model.assert_matches(&mut file);
        if !has_failed {
            assert!(steps > 20, "the disk was hardly used");
            return;
        }
        file.commit(&[], &model.finish("b", |_| true)).unwrap();
        drop(file);
        assert_eq!(outbox::row_counts(&disk.0), [0; 3], "step {steps}");
    }
    panic!("the run never succeeded");
}

#[test]
fn a_kill_at_any_step_leaves_a_queue_that_opens() {
    fail_at_every_step(|queue, FillingDisk(files, _)| {
        drop(queue);
        open_on(files, 1)
    });
}
