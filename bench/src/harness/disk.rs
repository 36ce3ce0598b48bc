//! The disk under the scratch directories: its room, its kind, and what plain appends cost on it.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;

use super::stub::Load;
use super::subject::RouterOptions;
use super::table;
use super::watch::Watch;

/// A trial of the floor ends early at this size, so that a fast disk is not filled.
pub const FLOOR_BYTES_MAX: u64 = 1 << 30;

/// The numbers by which `statfs` names tmpfs and ramfs.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
const SYNC_NS_MAX: u64 = 3600 * 1_000_000_000;

/// The file system that a run writes to.
#[derive(Serialize)]
pub struct Disk {
    directory: String,
    free_bytes: u64,
    is_in_memory: bool,
}

impl Disk {
    /// Fails unless `needed_bytes` are free. Warns at once if the files would be in memory.
    pub fn check(router: &RouterOptions, needed_bytes: u64) -> Result<Self> {
        let scratch = router.scratch()?;
        let space = rustix::fs::statvfs(scratch.path())?;
        let kind = rustix::fs::statfs(scratch.path())?.f_type;
        let disk = Self {
            directory: router.scratch_parent().display().to_string(),
            free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
            is_in_memory: MEMORY_FILE_SYSTEMS.contains(&(kind as u32)),
        };
        ensure!(
            disk.free_bytes >= needed_bytes,
            "{} has {} free, and this run needs {}; free some space, or choose another place with --data-dir",
            disk.directory,
            table::mebibytes(disk.free_bytes),
            table::mebibytes(needed_bytes)
        );
        if let Some(warning) = disk.warning() {
            eprintln!("warning: {warning}");
        }
        Ok(disk)
    }

    /// Whether a sync reaches a device, without which no target is judged.
    pub fn is_durable(&self) -> bool {
        !self.is_in_memory
    }

    /// Why figures from this place mislead, if they do.
    pub fn warning(&self) -> Option<String> {
        self.is_in_memory.then(|| {
            format!(
                "{} is on tmpfs or ramfs, where a sync costs nothing; name a directory on a disk with --data-dir.",
                self.directory
            )
        })
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let free = bytesize::ByteSize(self.free_bytes);
        write!(formatter, "Disk:   {}, {free} free", self.directory)
    }
}

/// The size of all files under a directory.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Footprint {
    /// The sum of their lengths.
    pub length_bytes: u64,
    /// What they take of the disk, which is less if they have holes.
    pub allocated_bytes: u64,
}

impl Footprint {
    /// Measures a directory that may be in use, without the stores' reserves, whose size is fixed.
    pub fn read(directory: &Path) -> Result<Self> {
        let mut footprint = Self::default();
        footprint
            .add(directory)
            .with_context(|| format!("cannot measure the files in {}", directory.display()))?;
        Ok(footprint)
    }

    fn add(&mut self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let metadata = match entry.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                metadata => metadata?,
            };
            if metadata.is_dir() {
                self.add(&entry.path())?;
            } else if entry.path().extension() != Some("reserve".as_ref()) {
                self.length_bytes += metadata.len();
                self.allocated_bytes += metadata.blocks() * 512;
            }
        }
        Ok(())
    }
}

/// One trial of the outbox's floor: a window of records is appended to a file and synced, in a loop.
pub struct Floor {
    /// Records that were synced.
    pub records_per_second: f64,
    /// The time of each `fdatasync`.
    pub sync_ns: Histogram<u64>,
}

impl Floor {
    /// Appends records of the size of the load's messages, for `duration` or [`FLOOR_BYTES_MAX`].
    pub fn measure(
        router: &RouterOptions,
        load: Load,
        duration: Duration,
        watch: &Watch,
    ) -> Result<Self> {
        let scratch = router.scratch()?;
        let path = scratch.path().join("floor");
        let failure = || format!("cannot append to {}", path.display());
        let mut file = File::create(&path).with_context(failure)?;
        // Random, so that a disk which compresses or skips zeros gains nothing.
        let mut batch = vec![0; load.message_bytes() * usize::from(load.window)];
        fastrand::Rng::with_seed(0).fill(&mut batch);
        let mut sync_ns = Histogram::new_with_max(SYNC_NS_MAX, 3)?;
        watch.set_status("appending".to_owned());
        let started = Instant::now();
        for _ in 0..FLOOR_BYTES_MAX / batch.len() as u64 {
            watch.check_not_cancelled()?;
            file.write_all(&batch).with_context(failure)?;
            let written = Instant::now();
            file.sync_data().with_context(failure)?;
            sync_ns.saturating_record(written.elapsed().as_nanos() as u64);
            if started.elapsed() >= duration {
                break;
            }
        }
        let records = sync_ns.len() * u64::from(load.window);
        let records_per_second = records as f64 / started.elapsed().as_secs_f64();
        watch.advance(duration);
        Ok(Self {
            records_per_second,
            sync_ns,
        })
    }
}
