//! The data directory: its lock and the replica's name.
//!
//! Whoever opens the stores holds an `flock` on the file `lock`, which the kernel releases however
//! the process ends. The file's text only says who that is.

use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

const LOCK_FILE: &str = "lock";
const INSTANCE_FILE: &str = "instance.json";
const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
const FORMAT_VERSION: u32 = 1;
const RECORD_BYTES_MAX: u64 = 4096;

/// How long a router waits for a command that works on the files.
const COMMAND_WAIT: Duration = Duration::from_secs(10);
/// How long it waits for another router: one may be exiting, or the note be that of a dead one.
const ROUTER_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The process that holds the lock.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Holder {
    version: u32,
    pid: u32,
    command: String,
    /// Whether it holds the lock until it is stopped.
    routes: bool,
}

#[derive(Serialize, Deserialize)]
struct Instance {
    version: u32,
    instance_id: String,
}

/// A data directory that this process alone may use, until this is dropped.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    lock: File,
}

/// The result of [`DataDir::try_visit`].
pub(crate) enum Visit {
    /// The directory is ours.
    Locked(DataDir),
    /// No router has ever run there.
    Unused,
    /// Another process has it.
    Busy(InUse),
}

/// Says who holds a data directory.
#[derive(Debug)]
pub(crate) struct InUse {
    path: PathBuf,
    holder: Option<Holder>,
}

impl fmt::Display for InUse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        write!(formatter, "the data directory {path} is in use by ")?;
        match &self.holder {
            Some(Holder { pid, command, .. }) => {
                write!(formatter, "`shardbridge {command}` (pid {pid})")
            }
            None => write!(formatter, "another process"),
        }
    }
}

impl DataDir {
    /// Creates the directory if need be and locks it for a router, waiting out a short command.
    pub fn claim(path: &Path, command: &str) -> anyhow::Result<Self> {
        let lock = create_lock(path)?;
        let started = Instant::now();
        let mut announced = false;
        while let Some(in_use) = try_lock(&lock, path, command, true)? {
            let routes = in_use.holder.as_ref().is_some_and(|holder| holder.routes);
            if started.elapsed() > if routes { ROUTER_WAIT } else { COMMAND_WAIT } {
                bail!("{in_use}; stop that process, or give this one its own --data-dir");
            }
            if !routes && !std::mem::replace(&mut announced, true) {
                tracing::info!("{in_use}; waiting for it to finish");
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        let path = path.to_owned();
        Ok(Self { path, lock })
    }

    /// Creates the directory if need be, so that a visit finds something to lock.
    pub fn create(path: &Path) -> anyhow::Result<()> {
        create_lock(path).map(drop)
    }

    /// Locks the directory for a short command. Neither waits nor creates anything.
    pub fn try_visit(path: &Path, command: &str) -> anyhow::Result<Visit> {
        let lock = match lock_options().open(path.join(LOCK_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Visit::Unused),
            opened => opened.with_context(|| unusable(path))?,
        };
        Ok(match try_lock(&lock, path, command, false)? {
            Some(in_use) => Visit::Busy(in_use),
            None => {
                let path = path.to_owned();
                Visit::Locked(Self { path, lock })
            }
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Names the lock itself: this file, on this kernel since its boot. An earlier process with the
    /// same name has ended, since we hold the lock. A copy or a snapshot of the directory is another
    /// file, and the kernel gives no other file the numbers of one that is open.
    pub fn lock_id(&self) -> io::Result<String> {
        let (boot_id, file) = (fs::read_to_string(BOOT_ID_FILE), self.lock.metadata()?);
        match boot_id.as_deref().map(str::trim) {
            // Without a boot id nothing is proved, so the name is one that no process had.
            Ok("") | Err(_) => random_id(),
            Ok(boot_id) => Ok(format!("{boot_id}:{:x}:{:x}", file.dev(), file.ino())),
        }
    }

    /// The directory's own name, drawn at random the first time. It is the replica's by default.
    pub fn instance_id(&self) -> anyhow::Result<String> {
        let file = self.path.join(INSTANCE_FILE);
        let name = file.display();
        let record = match read_record(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return (self.create_instance_id()).with_context(|| format!("cannot write {name}"));
            }
            read => read.with_context(|| format!("cannot read {name}"))?,
        };
        match serde_json::from_slice::<Instance>(&record) {
            Ok(instance) if instance.version == FORMAT_VERSION => Ok(instance.instance_id),
            _ => bail!(
                "{name} is damaged or from a newer Shardbridge; \
                 restore it, or remove it to give this replica a new name"
            ),
        }
    }

    fn create_instance_id(&self) -> io::Result<String> {
        let instance = Instance {
            version: FORMAT_VERSION,
            instance_id: random_id()?,
        };
        write_record(&self.path.join(INSTANCE_FILE), &instance)?;
        Ok(instance.instance_id)
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        // The file stays: removing it would let two processes lock two files of one name.
        let _ = self.lock.set_len(0);
    }
}

fn random_id() -> io::Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:016x}", u64::from_ne_bytes(random)))
}

fn create_lock(path: &Path) -> anyhow::Result<File> {
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        lock_options().create(true).open(path.join(LOCK_FILE))
    };
    create().with_context(|| unusable(path))
}

fn lock_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// Takes the lock and signs it, or says who has it.
fn try_lock(
    lock: &File,
    path: &Path,
    command: &str,
    routes: bool,
) -> anyhow::Result<Option<InUse>> {
    match lock.try_lock() {
        Ok(()) => {
            let note = serde_json::to_vec(&Holder {
                version: FORMAT_VERSION,
                pid: std::process::id(),
                command: command.to_owned(),
                routes,
            })?;
            // The note is a courtesy, and a full disk must not keep out the commands that free it.
            let _ = lock.set_len(0).and_then(|()| lock.write_all_at(&note, 0));
            Ok(None)
        }
        Err(TryLockError::WouldBlock) => {
            let note = read_record(&path.join(LOCK_FILE)).unwrap_or_default();
            Ok(Some(InUse {
                path: path.to_owned(),
                holder: serde_json::from_slice(&note).ok(),
            }))
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| unusable(path)),
    }
}

/// Replaces a small JSON file, atomically and durably.
pub(crate) fn write_record(file: &Path, record: &impl Serialize) -> io::Result<()> {
    let draft_path = file.with_extension("new");
    let mut draft = File::create(&draft_path)?;
    writeln!(draft, "{}", serde_json::to_string(record)?)?;
    draft.sync_all()?;
    fs::rename(draft_path, file)?;
    File::open(file.with_file_name("."))?.sync_all()
}

/// Reads the start of a file, as much as any record has.
pub(crate) fn read_record(file: &Path) -> io::Result<Vec<u8>> {
    let mut record = Vec::new();
    File::open(file)?
        .take(RECORD_BYTES_MAX)
        .read_to_end(&mut record)?;
    Ok(record)
}

fn unusable(path: &Path) -> String {
    format!(
        "cannot use the data directory {} (run as its owner, or choose another with --data-dir)",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instance_id_is_drawn_once_per_directory() {
        let scratch = tempfile::tempdir().unwrap();
        let id = |name| {
            let data_dir = DataDir::claim(&scratch.path().join(name), "run").unwrap();
            data_dir.instance_id().unwrap()
        };
        assert_eq!(id("a"), id("a"));
        assert_ne!(id("a"), id("b"));
    }

    #[test]
    fn files_of_version_1_are_read_and_others_are_left_alone() {
        let holder: Holder =
            serde_json::from_str(include_str!("../../tests/fixtures/lock-v1.json")).unwrap();
        assert_eq!((holder.pid, holder.routes), (4242, true));

        let scratch = tempfile::tempdir().unwrap();
        let data_dir = DataDir::claim(scratch.path(), "run").unwrap();
        let file = scratch.path().join(INSTANCE_FILE);
        fs::write(&file, include_str!("../../tests/fixtures/instance-v1.json")).unwrap();
        assert_eq!(data_dir.instance_id().unwrap(), "5f3a9c0d12e47b68");

        let newer = r#"{"version":2,"instance_id":"x"}"#;
        fs::write(&file, newer).unwrap();
        let error = data_dir.instance_id().unwrap_err().to_string();
        assert!(error.contains("instance.json is damaged or from a newer"));
        assert_eq!(fs::read_to_string(&file).unwrap(), newer);
    }
}
